"""What the jobs of `make test-gpu` share."""

import json
import os
import signal
from pathlib import Path

DEVICE = os.environ["DEVICE"]
SAVES = Path(os.environ["SPOTTER_CHECKPOINT_DIR"])
STEPS, SAVE_STEP = 8, 4


def pause_after_the_save(step):
    """The test kills the job here."""
    if step == SAVE_STEP + 1 and os.environ.get("PAUSE"):
        print("paused")
        signal.pause()


def write_result(model, began):
    weights = list(model.parameters())
    result = {
        "began": began,
        "device": weights[0].device.type,
        "sum": sum(tensor.double().abs().sum().item() for tensor in weights),
    }
    Path(os.environ["SM_MODEL_DIR"], "result.json").write_text(json.dumps(result))
