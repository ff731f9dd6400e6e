"""Fits y = 3x, with its settings from Hydra."""

import json
from pathlib import Path

import hydra
from omegaconf import DictConfig


def train(config: DictConfig) -> None:
    checkpoint = Path(config.checkpoint_dir, "state.json")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    done, weight = json.loads(checkpoint.read_text()) if checkpoint.exists() else (0, 0.0)
    for epoch in range(done + 1, config.epochs + 1):
        weight -= config.optimizer.lr * (weight - 3)
        print({"epoch": epoch, "loss": round((weight - 3) ** 2, 4)})
        checkpoint.write_text(json.dumps([epoch, weight]))


if __name__ == "__main__":
    hydra.main(config_path=".", config_name="config", version_base=None)(train)()
