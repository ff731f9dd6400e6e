"""Train a small neural network on scikit-learn's handwritten digits.

An ordinary SageMaker script: hyperparameters come as arguments, the model goes to SM_MODEL_DIR,
and it resumes from /opt/ml/checkpoints. It overwrites its one checkpoint in place, as many scripts
do, so a kill during a save leaves a broken file on the disk.

The data is the UCI set "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak.
"""

import argparse
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

Array = NDArray[np.float64]
Labels = NDArray[np.int64]
Weights = dict[str, Array]


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--hidden", type=int, default=128)
    parser.add_argument("--lr", type=float, default=0.3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--model-dir", type=Path, default=os.environ["SM_MODEL_DIR"])
    parser.add_argument("--output-dir", type=Path, default=os.environ["SM_OUTPUT_DATA_DIR"])
    parser.add_argument(
        "--checkpoint-dir",
        type=Path,
        default=os.environ.get("SPOTTER_CHECKPOINT_DIR", "/opt/ml/checkpoints"),
    )
    return parser.parse_args()


def initial_weights(hidden: int, seed: int) -> Weights:
    random = np.random.default_rng(seed)
    return {
        "w1": random.normal(0, (2 / 64) ** 0.5, (64, hidden)),
        "b1": np.zeros(hidden),
        "w2": random.normal(0, (2 / hidden) ** 0.5, (hidden, 10)),
        "b2": np.zeros(10),
    }


def forward(weights: Weights, images: Array) -> tuple[Array, Array]:
    hidden = np.maximum(images @ weights["w1"] + weights["b1"], 0)
    scores = hidden @ weights["w2"] + weights["b2"]
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return hidden, odds / odds.sum(axis=1, keepdims=True)


def train_step(weights: Weights, images: Array, labels: Labels, lr: float) -> float:
    hidden, chances = forward(weights, images)
    score_error = (chances - np.eye(10)[labels]) / len(labels)
    hidden_error = (score_error @ weights["w2"].T) * (hidden > 0)
    weights["w2"] -= lr * hidden.T @ score_error
    weights["b2"] -= lr * score_error.sum(axis=0)
    weights["w1"] -= lr * images.T @ hidden_error
    weights["b1"] -= lr * hidden_error.sum(axis=0)
    return float(-np.log(chances[np.arange(len(labels)), labels]).mean())


def save(path: Path, weights: Weights, epoch: int) -> None:
    arrays: dict[str, Any] = {"epoch": epoch, **weights}
    np.savez(path, **arrays)


def main() -> None:
    args = parse_args()
    images, labels = load_digits(return_X_y=True)
    train_x, test_x, train_y, test_y = train_test_split(
        images / 16, labels, test_size=0.25, random_state=0, stratify=labels
    )

    weights, done = initial_weights(args.hidden, args.seed), 0
    checkpoint = args.checkpoint_dir / "checkpoint.npz"
    args.checkpoint_dir.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            weights, done = {name: saved[name] for name in weights}, int(saved["epoch"])
        print(f"resuming after epoch {done}")

    for epoch in range(done + 1, args.epochs + 1):
        # Seeded by the epoch, so that a resumed run sees the batches of an unbroken one.
        order = np.random.default_rng([args.seed, epoch]).permutation(len(train_y))
        batches = np.array_split(order, max(len(order) // args.batch_size, 1))
        losses = [train_step(weights, train_x[rows], train_y[rows], args.lr) for rows in batches]
        save(checkpoint, weights, epoch)
        print(f"epoch {epoch} loss={np.mean(losses):.4f}")

    accuracy = float((forward(weights, test_x)[1].argmax(axis=1) == test_y).mean())
    print(f"test accuracy={accuracy:.4f}")
    save(args.model_dir / "model.npz", weights, args.epochs)
    (args.output_dir / "metrics.json").write_text(json.dumps({"accuracy": accuracy}))


if __name__ == "__main__":
    main()
