"""Fits y = 3x, and reports to Weights & Biases. A resumed job goes on with the same W&B run."""

import argparse
import json
import os
import uuid
from pathlib import Path

import wandb

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=3)
epochs = parser.parse_args().epochs

checkpoint = Path(os.environ.get("SPOTTER_CHECKPOINT_DIR", "."), "state.json")
new = {"run_id": uuid.uuid4().hex, "epoch": 0, "weight": 0.0}
state = json.loads(checkpoint.read_text() if checkpoint.exists() else json.dumps(new))
run = wandb.init(
    project="spotter-example",
    id=state["run_id"],
    resume="allow",
    settings=wandb.Settings(sagemaker_disable=True),
    dir=os.environ.get("SM_OUTPUT_DATA_DIR"),
)

while state["epoch"] < epochs:
    state["epoch"] += 1
    state["weight"] -= 0.5 * (state["weight"] - 3)
    scores = {"epoch": state["epoch"], "loss": round((state["weight"] - 3) ** 2, 4)}
    run.log(scores)
    print(scores)
    checkpoint.write_text(json.dumps(state))
run.finish()
