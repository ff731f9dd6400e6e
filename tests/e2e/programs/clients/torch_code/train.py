"""Fits y = 2x, with a checkpoint each epoch. With --pause-at it waits there to be interrupted."""

import argparse
import os
import signal
from pathlib import Path

import torch

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int)
parser.add_argument("--pause-at", type=int)
args = parser.parse_args()

data = Path(os.environ["SM_CHANNEL_TRAINING"], "points.csv").read_text().split()
x, y = torch.tensor([[float(cell) for cell in row.split(",")] for row in data]).split(1, dim=1)
weight, first = torch.zeros(1, requires_grad=True), 1

checkpoints = Path("/opt/ml/checkpoints")
if (checkpoints / "last.pt").exists():
    weight, done = torch.load(checkpoints / "last.pt")
    first = done + 1
    print(f"resuming after epoch {done}")

for epoch in range(first, args.epochs + 1):
    ((weight * x - y) ** 2).mean().backward()
    weight = (weight - 0.05 * weight.grad).detach().requires_grad_()
    print(f"epoch {epoch} ends")
    if args.pause_at:
        torch.save((weight, epoch), checkpoints / "last.pt")
        with open(f"/opt/ml/output/tensorboard/from-{first}.txt", "a") as progress:
            print(epoch, file=progress)
    if epoch == args.pause_at:
        print("pausing", flush=True)
        signal.pause()

Path(os.environ["SM_MODEL_DIR"], "weight.txt").write_text(f"{weight.item():.2f}")
