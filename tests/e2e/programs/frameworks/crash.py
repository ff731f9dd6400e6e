"""What the framework jobs share: dying in the middle of a save, and judging the resumption.

A job's arguments are its variant and the number of the fatal save. Its first attempt dies. Its
second resumes, trains once more from scratch, and reports both.
"""

import json
import os
import resource
import signal
import sys
import tempfile
from pathlib import Path

import history

CHECKPOINTS = Path(os.environ["SPOTTER_CHECKPOINT_DIR"])
DOOMED = os.environ["SPOTTER_ATTEMPT"] == "1"
VARIANT = sys.argv[1]
FATAL_SAVE = int(sys.argv[2])
SAVES = 5

last_whole = 0


def approach(save):
    """Called ahead of each save. Trains on until the one before is whole; True for the fatal."""
    global last_whole
    if DOOMED and save > 1:
        last_whole = history.await_newest("whole", last_whole, is_training=True)
    return DOOMED and save == FATAL_SAVE


def await_half():
    """Pauses inside the fatal save until the mirror has stored what there is of it."""
    history.await_newest("unfinished", last_whole, is_training=False)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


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


def report(is_empty, resumed, same_weights):
    print(json.dumps({"began_empty": is_empty, "resumed": resumed, "same_weights": same_weights}))


def main(train):
    """`train(folder)` returns the number of saves that it resumed from, and its final weights."""
    is_empty = not any(CHECKPOINTS.iterdir())
    resumed, weights = train(CHECKPOINTS)
    with tempfile.TemporaryDirectory() as folder:
        _, expected = train(Path(folder))
    report(is_empty, resumed, weights == expected)
