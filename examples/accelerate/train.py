"""Fits a line with Hugging Face's Accelerate."""

import argparse
import os
from pathlib import Path

import torch
from accelerate import Accelerator

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=2)
epochs = parser.parse_args().epochs

torch.manual_seed(0)
accelerator = Accelerator()
line = torch.nn.Linear(3, 1)
model, optimizer, loader = accelerator.prepare(
    line,
    torch.optim.SGD(line.parameters(), lr=0.05),
    torch.utils.data.DataLoader(torch.randn(64, 3), batch_size=8),
)

folder = Path(os.environ.get("SPOTTER_CHECKPOINT_DIR", "checkpoints"))
done = max((int(path.name.removeprefix("epoch-")) for path in folder.glob("epoch-*")), default=0)
if done:
    accelerator.load_state(folder / f"epoch-{done}")

for epoch in range(done + 1, epochs + 1):
    for batch in loader:
        loss = torch.nn.functional.mse_loss(model(batch), batch.sum(1, keepdim=True))
        optimizer.zero_grad()
        accelerator.backward(loss)
        optimizer.step()
    accelerator.print(f"epoch {epoch} loss={loss.item():.4f}")
    accelerator.save_state(folder / f"epoch-{epoch}")

accelerator.save_model(model, os.environ.get("SM_MODEL_DIR", "model"))
accelerator.end_training()
