"""Lets a job, whose steps take no time, go at the pace of its mirror."""

import itertools
import json
import os
import subprocess
import time

DEADLINE_S = 60
ticks = itertools.count(1)


def saves():
    """Newest first."""
    command = [os.environ["SPOTTER_BINARY"], "checkpoints", "--json", os.environ["STORED_SAVES"]]
    listing = subprocess.run(command, capture_output=True, check=False).stdout
    return json.loads(listing)["Saves"] if listing else []


def await_newest(state, after, is_training):
    """Returns the newest save's number, once that is above `after` and the save has this state.

    Between saves a script prints its progress, and inside one it is silent.
    """
    deadline = time.monotonic() + DEADLINE_S
    while True:
        time.sleep(0.4)
        seen = saves()
        if seen and seen[0]["Number"] > after and seen[0]["State"] == state:
            return seen[0]["Number"]
        if time.monotonic() > deadline:
            raise TimeoutError(f"no {state} save followed save {after}: {seen}")
        if is_training:
            print(f"batch {next(ticks)}", flush=True)
