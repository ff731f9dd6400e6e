"""What train.sh does, for an image that has Python and no shell."""

import os
from pathlib import Path

saved = Path(os.environ["SPOTTER_CHECKPOINT_DIR"], f"step-of-{os.environ['SM_CURRENT_HOST']}")
last = int(saved.read_text()) if saved.exists() else 0
for step in range(last + 1, last + 4):
    saved.write_text(f"{step}\n")
    print("step", step)
Path(os.environ["SM_MODEL_DIR"], "model.txt").write_text(saved.read_text())
