"""Fits a line with DistributedDataParallel, to the same weights on any number of ranks.

spotter run train.py
spotter run --hosts 2 --launcher torchrun train.py
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

SAMPLES = 240  # the number of ranks must divide this


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=20)
    steps = parser.parse_args().steps

    torch.manual_seed(0)
    inputs = torch.randn(SAMPLES, 3, dtype=torch.float64)
    targets = inputs @ torch.tensor([[2.0], [-1.0], [0.5]], dtype=torch.float64) + 3
    line = torch.nn.Linear(3, 1, dtype=torch.float64)

    model: torch.nn.Module = line
    rank, ranks = 0, 1
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
        rank, ranks = dist.get_rank(), dist.get_world_size()
        model = DistributedDataParallel(line)

    for step in range(1, steps + 1):
        loss = torch.nn.functional.mse_loss(model(inputs[rank::ranks]), targets[rank::ranks])
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.1 * parameter.grad
        if step % 10 == 0:
            print(f"step {step} loss {loss.item():.6f}")

    if rank == 0:
        weights = [*line.weight[0].tolist(), line.bias.item()]
        print("weights", *(f"{weight:.6f}" for weight in weights))
        Path(os.environ["SM_MODEL_DIR"], "weights.json").write_text(json.dumps(weights))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
