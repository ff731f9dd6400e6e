"""Times the web page in headless Chromium, with 10,000 jobs and a job of a million log lines.

docs/internals/web-page.md has the method. Needs root, and tests/e2e/support on PYTHONPATH.
"""

import statistics
import tempfile
from contextlib import closing
from pathlib import Path

from browser import Browser, loopback_only
from harness import RELEASE_BINARY, Spotter
from paging import copy_job
from serving import Serving

JOBS, LINES, ROUNDS = 10_000, 1_000_000, 5
LOSS = ["--metric", r"loss=loss (\S+)"]
SCRIPT = f"""
    import sys
    for n in range(0, {LINES}, 1000):
        sys.stdout.write("".join(
            f"epoch {{i // 5000:3}} step {{i:7}} loss {{1 / (1 + i):.9f}} lr 0.000300 "
            "tokens/s 181000 eta 01:02:03\\n" for i in range(n, n + 1000)))
"""
# From the action until the frame after that in which the element shows the text.
STOPWATCH = """
    const [selector, text, done] = arguments;
    const type = (words) => {
        const box = document.querySelector("input[type=search]");
        box.value = words;
        box.dispatchEvent(new Event("input"));
    };
    const click = (label) =>
        [...document.querySelectorAll("button")].find((b) => b.textContent == label).click();
    const start = performance.now();
    ACTION;
    const look = () => requestAnimationFrame(
        document.querySelector(selector)?.textContent.includes(text)
            ? () => done(performance.now() - start) : look);
    look();
"""
STEPS = [
    ("open the list", "location.hash = '#/'", "footer", f"of {JOBS:,} jobs"),
    ("turn its page", "click('Next')", "footer", "51–100"),
    ("sort it by a metric", "click('loss')", "[aria-sort]", "loss"),
    ("search it", "type('copy-77')", "footer", "of 111 jobs"),
    (
        "open the job, until its last line and its chart",
        "location.hash = '#/job/long'",
        ".job:has(.trace) .log",
        "step  999999",
    ),
    ("go to its first line", "click('Start')", ".log", "step       0"),
    ("search all lines for one", "type('step      17 ')", "[aria-label=Log] .dim", "1 of 1,000"),
]


def fill(spotter: Spotter) -> None:
    arguments = [f"--option-{n}={n}" for n in range(10)]
    spotter("run", "--name", "seed", *LOSS, spotter.script("print('loss 1')"), *arguments)
    copy_job(spotter, "seed", JOBS - 2)
    spotter("run", "-d", "--name", "long", *LOSS, spotter.script(SCRIPT))
    spotter("wait", "long")


def measure(browser: Browser, action: str, *goal: str) -> float:
    script = STOPWATCH.replace("ACTION", action)
    return float(browser.command("/execute/async", script=script, args=goal))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, loopback_only():
        with closing(Spotter(Path(folder))) as spotter, Browser(Path(folder, "web")) as browser:
            spotter.prefix = [RELEASE_BINARY]
            fill(spotter)
            browser.open(Serving(spotter).link())
            rounds = []
            for _ in range(1 + ROUNDS):
                measure(browser, "location.hash = '#/job/seed'", "h1", "seed")
                rounds.append([measure(browser, *step[1:]) for step in STEPS])
    for (label, *_), first, *later in zip(STEPS, *rounds, strict=True):
        print(f"{label:50} first {first:5.0f} ms, then {statistics.median(later):5.0f} ms")


if __name__ == "__main__":
    main()
