"""What the framework jobs share: dying in the middle of the third save, and judging the resumption.

A job's first attempt dies. Its second resumes, trains once more from scratch, and reports both.
"""

import json
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

CHECKPOINTS = Path(os.environ["SPOTTER_CHECKPOINT_DIR"])
STORED = Path(os.environ["STORED_CHECKPOINTS"])
DOOMED = os.environ["SPOTTER_ATTEMPT"] == "1"
VARIANT = sys.argv[1]
FATAL_SAVE = 3
SAVES = 5
LONGER_THAN_QUIET_S = 2.5  # long enough for a mirror that went by quiet time to commit half a save


def files(root):
    paths = [path for path in root.rglob("*") if ".spotter" not in path.parts]
    return {
        p.relative_to(root): p.read_bytes() for p in paths if p.is_file() and not p.is_symlink()
    }


def await_upload():
    while True:
        try:
            if files(CHECKPOINTS).items() <= files(STORED).items():
                return
        except FileNotFoundError:
            pass
        time.sleep(0.1)


def die_at_byte(offset):
    """Has the kernel end this process, as abruptly as SIGKILL, when a file is written that far."""
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (offset, offset))


def before(event, name, action):
    """Calls `action` when the framework is about to do `event` to the checkpoint file `name`."""

    def hook(seen, args):
        if seen == event and str(CHECKPOINTS / name) in map(str, args):
            action()

    sys.addaudithook(hook)


def main(train):
    """`train(folder)` returns the number of saves that it resumed from, and its final weights."""
    resumed, weights = train(CHECKPOINTS)
    with tempfile.TemporaryDirectory() as folder:
        _, expected = train(Path(folder))
    print(json.dumps({"resumed": resumed, "same_weights": weights == expected}))
