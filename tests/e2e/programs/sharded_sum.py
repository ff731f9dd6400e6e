"""Adds up the steps to 6, and saves after each as two files for each host.

In the step that /shared/hold-HOST names, that host waits between its two files until it is ended.
"""

import itertools
import json
import os
import random
import time
from pathlib import Path

me = os.environ["SM_CURRENT_HOST"]
folder = Path("/opt/ml/checkpoints", me)
folder.mkdir(exist_ok=True)
parts = [folder / "weights.json", folder / "optimizer.json"]
states = [json.loads(part.read_text()) if part.exists() else [0, 0] for part in parts]
assert states[0] == states[1], f"half a save was restored: {states}"
step, total = states[0]
print(f"{me} goes on from step {step}")
while step < 6:
    step += 1
    total += step
    parts[0].write_text(json.dumps([step, total]))
    hold = Path(f"/shared/hold-{me}")
    if hold.exists() and hold.read_text() == str(step):
        hold.unlink()
        Path(f"/shared/held-{me}").touch()
        time.sleep(1000)
    parts[1].write_text(json.dumps([step, total]))
    print(f"{me} step {step} loss={1 / step}")
    for batch in itertools.count():
        if Path(f"/shared/go-{step}").exists():
            break
        print(f"batch {batch} accuracy {random.random():.3f}")
        time.sleep(0.2)
Path(os.environ["SM_MODEL_DIR"], me).write_text(str(total))
