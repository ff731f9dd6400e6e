"""Times a search of 1,000 trials that take no time, and its page. Needs root."""

import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from browser import Browser, loopback_only
from harness import Spotter
from overheads import STATIC_BINARY
from serving import Serving
from table import Row, show, timed
from web_page import ROUNDS, measure

TRIALS = 1000
SCRIPT = """
    #!/bin/sh
    echo loss=1; echo "loss=$SM_HP_X"
"""
SEARCH = ["--minimize", "loss", "--space", "x=0.0:1.0", "--space", "y=log:0.001:1"]


def search(spotter: Spotter) -> Row:
    options = ["--name", "long", "--trials", TRIALS, *SEARCH, spotter.script(SCRIPT, "trial.sh")]
    cost = timed([STATIC_BINARY, "tune", *options], env=spotter.env, cwd=spotter.work)
    assert spotter.describe("long")["TrainingJobStatusCounters"]["Completed"] == TRIALS
    each_ms = cost.wall_s * 1000 / TRIALS
    return Row(f"{TRIALS:,} trivial trials, one at a time", "ms a trial", each_ms, 100)


def opening_ms(browser: Browser) -> float:
    measure(browser, "location.hash = '#/'", "footer", "jobs")
    return measure(browser, "location.hash = '#/job/long'", ".job:has(.leader)", "long-")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, loopback_only():
        with closing(Spotter(Path(folder))) as spotter:
            spotter.prefix = [STATIC_BINARY]
            trials = search(spotter)
            with Browser(Path(folder, "web")) as browser:
                browser.open(Serving(spotter).link())
                times = [opening_ms(browser) for _ in range(ROUNDS)]
    detail = f"the first time {times[0]:.0f} ms"
    show([trials, Row("Its page", "ms to open", statistics.median(times), 1000, detail=detail)])


if __name__ == "__main__":
    main()
