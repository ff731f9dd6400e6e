"""Fits y = 3x with nothing but Python's standard library, and misbehaves when it is asked to."""

import argparse
import json
import os
import signal
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--lr", type=float, default=0.002)
parser.add_argument("--kill-at", type=int, help="die in the middle of this epoch's save")
parser.add_argument("--hang-at", type=int, help="deadlock in this epoch")
parser.add_argument("--crash-at", type=int, help="raise an exception in this epoch")
args = parser.parse_args()

checkpoint = Path(os.environ.get("SPOTTER_CHECKPOINT_DIR", "/opt/ml/checkpoints"), "state.json")
lock = threading.Lock()


def load_batches(epoch: int) -> list[float]:
    time.sleep(1)  # real training takes a while
    if epoch == args.crash_at:
        raise ValueError("a batch has no labels")
    if epoch == args.hang_at:
        with lock:
            lock.acquire()
    return [n / 100 for n in range(200)]


def save(epoch: int, weight: float) -> None:
    """Overwrites the one checkpoint in place, as many scripts do."""
    text = json.dumps({"epoch": epoch, "weight": weight})
    if epoch == args.kill_at:
        checkpoint.write_text(text[: len(text) // 2])
        os.kill(os.getpid(), signal.SIGKILL)
    checkpoint.write_text(text)


done, weight = 0, 0.0
if checkpoint.exists():
    state = json.loads(checkpoint.read_text())
    done, weight = state["epoch"], state["weight"]
    print(f"resuming after epoch {done}")

for epoch in range(done + 1, args.epochs + 1):
    for x in load_batches(epoch):
        weight -= args.lr * (weight * x - 3 * x) * x
    print({"epoch": epoch, "loss": round((weight - 3) * (weight - 3), 4)})
    save(epoch, weight)

if "SM_MODEL_DIR" in os.environ:
    Path(os.environ["SM_MODEL_DIR"], "model.json").write_text(json.dumps({"weight": weight}))
