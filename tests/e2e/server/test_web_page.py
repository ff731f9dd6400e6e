"""The web page in headless Chromium, reached through another port as by a tunnel."""

from urllib.parse import urlsplit

import pytest
from browser import END, ENTER, HOME, SPACE, TAB, Browser, loopback_only
from harness import untar, wait_until
from loopback import Service, forward_to
from pipelines import create_pipeline, shell_step, start_pipeline
from serving import Serving
from stalls import WITH_PACKAGES, marked_line

pytestmark = pytest.mark.full

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b></div>"
LOSS = ["--metric", r"loss=loss (\S+)"]
LIVE = f"""
    import os, signal, sys, time

    def save(*_):
        open("/opt/ml/model/weights", "w").write("saved")
        sys.exit(0)

    signal.signal(signal.SIGTERM, save)
    open("/opt/ml/checkpoints/1.ckpt", "w").write("safe")
    print("\\x1b[31m" + {MARKUP!r} + "\\x1b[0m")
    print("loss 2\\nloss 1")
    while not os.path.exists(sys.argv[1]):
        time.sleep(0.05)
    print("loss nan\\nloss 0.25")
    time.sleep(600)
"""


@pytest.fixture
def browser(spotter):
    """Signed in, at the list of jobs."""
    with loopback_only():
        server = Serving(spotter)
        link = urlsplit(server.link())
        with Service(forward_to(link.port)) as tunnel, Browser(spotter.folder / "web") as browser:
            browser.open(f"http://localhost:{tunnel.port}/ui/")
            browser.find("h1", "Sign in")
            browser.open(link._replace(netloc=f"localhost:{tunnel.port}").geturl())
            browser.find(".empty", "No jobs yet")
            assert browser.run("return [location.hash, document.cookie]") == ["#/", ""]
            browser.server = server
            yield browser
            assert browser.complaints() == []
            assert not any(link.fragment[4:] in request.target for request in tunnel.requests)
            browser.click("button", "Sign out")
            browser.find("h1", "Sign in")
            assert link.fragment[4:] not in browser.run("return JSON.stringify(localStorage)")
        server.stop()


def saved(browser, label, name):
    browser.click(".download", label)
    wait_until((browser.downloads / name).exists, name)
    return browser.downloads / name


def test_a_live_job_is_followed_stopped_and_compared(spotter, browser):
    script, go = spotter.script(LIVE), spotter.folder / "go"
    spotter("run", "-d", "--name", "live", *LOSS, "--rule", "ExplodingTensor", script, go)
    browser.click("td a", "live")
    browser.find(".line", MARKUP)
    assert MARKUP in browser.texts(".line .text") and not browser.texts("main img, .log b")
    browser.find(".facts .figure", " ago")
    browser.find(".reading", "1")
    browser.find(".rules li", "ExplodingTensorIn progress")
    go.touch()
    browser.find(".line", "loss 0.25")
    browser.find(".reading", "0.25")
    browser.find(".alarm h2", "The rule ExplodingTensor has fired")
    browser.focus(".plot")
    browser.press(HOME)
    assert browser.texts(".reading")[0] == "2"

    browser.focus("button", "Stop")
    browser.press(ENTER + ENTER)  # the dialog starts on "Keep running"
    assert spotter.describe("live")["TrainingJobStatus"] == "InProgress"
    browser.press(ENTER + TAB + ENTER)
    browser.find(".heading .badge", "Stopped")
    assert untar(saved(browser, "model.tar.gz", "live-model.tar.gz")) == {"weights": b"saved"}
    assert MARKUP in saved(browser, "Log", "live.log").read_text()
    assert ",0.25\n" in saved(browser, "Metrics", "live-metrics.csv").read_text()
    browser.find("[aria-label=Resources]", "Memory")

    spotter("run", "--name", "other", "-p", "lr=<i>", *LOSS, spotter.script("print('loss 7')"))
    browser.click("a", "Jobs")
    for name in ["live", "other"]:
        browser.focus(f"[aria-label='Compare {name}']")
        browser.press(SPACE)
    browser.click("button", "Compare 2")
    browser.find(".runs code", "<i>")
    browser.focus(".plot")
    browser.press(END)
    browser.find(".tip li", "live0.25")
    assert browser.texts(".tip b") == ["7", "0.25"]
    browser.click("a", "Jobs")
    browser.click(".tabs button", "Stopped1")
    wait_until(lambda: browser.texts("td a") == ["live"], "the filter")
    browser.press("/oth")
    browser.find(".empty", "No job matches")


def test_the_best_of_a_sweep_is_found_and_compared(spotter, browser):
    trial = spotter.script("""
        import sys
        rate = float(sys.argv[2])
        for step in range(1, 201):
            print("loss", 1 + 10**step if rate > 1 else 1 / step + rate + step % 2 / 10)
        print("accuracy", 0 if rate > 1 else 1 - rate, "size", 3 * rate)
    """)
    metrics = [*LOSS, "--metric", r"accuracy=accuracy (\S+)", "--metric", r"size=size (\S+)"]
    for name, rate in [("mid", 0.25), ("low", 0.125), ("wild", 2)]:
        spotter("run", "--name", name, *metrics, trial, "--lr", rate, "--seed", 1)

    def wait_for_rows(*names):
        wait_until(lambda: browser.texts("td.name > a") == list(names), names)

    wait_for_rows("wild", "low", "mid")
    assert browser.texts("th[data-id*=':']") == ["lr", "loss", "accuracy", "size"]
    browser.click("th button", "accuracy")
    wait_for_rows("low", "mid", "wild")
    assert browser.texts("[aria-sort=descending]") == ["accuracy"]
    browser.press(ENTER)
    wait_for_rows("wild", "mid", "low")
    browser.click("summary", "Columns")
    browser.click(".menu label", "seed")
    browser.find("th", "seed")
    browser.command("/refresh")
    browser.find("th", "seed")
    wait_for_rows("wild", "mid", "low")

    browser.click("thead input")
    browser.click("button", "Compare 3")
    browser.find(".best")
    assert (
        browser.texts(".runs tr:last-child .best")
        == browser.texts(".best")
        == ["★ 0.1300", "★ 0.8750"]
    )
    browser.find(".trace")
    assert browser.texts("[aria-label=Metrics] figcaption > :first-child") == ["loss"]
    assert browser.texts(".key") == ["wildmidlow"]
    ticks = browser.texts("[aria-label=Metrics] text[text-anchor=end]")
    assert ticks and all(float(tick) < 20 for tick in ticks)

    def length():
        return browser.run("return document.querySelector('.c1 .trace:not(.raw)').getTotalLength()")

    browser.click(".key button", "wild")
    assert not browser.texts("[aria-label=Metrics] g.c0")
    browser.focus("[type=range]")
    browser.press(HOME)
    measured = length()
    browser.press(END)
    assert length() < measured * 0.6 and browser.texts(".raw")

    browser.click(".runs a", "low")
    browser.find(".numbers", "accuracy0.875")
    assert browser.texts("[aria-label=Metrics] figcaption > :first-child") == ["loss"]
    assert browser.texts("section.card h2")[:2] == ["Metrics", "Log"]
    browser.find(".settings", "lr=0.125")
    browser.click("a", "Jobs")
    wait_for_rows("wild", "mid", "low")
    browser.press("/lr=0.25")
    wait_for_rows("mid")
    browser.resize(360, 700)
    assert browser.run("return document.documentElement.scrollWidth") <= 360


def test_a_failure_and_a_stall_come_first_and_a_long_log_is_searched(spotter, browser):
    failing = f"""
        import os
        for n in range(1000):
            print(os.environ["SM_CURRENT_HOST"], "line", n)
        if os.environ["SM_CURRENT_HOST"] == "algo-2":
            raise ValueError({MARKUP!r})
    """
    spotter("run", "--name", "bad", "--hosts", 2, "--retries", 1, spotter.script(failing), code=1)
    browser.click("td a", "bad")
    browser.find(".subtitle + .alarms h2", f"ValueError: {MARKUP}")
    browser.find(".alarm pre", "raise ValueError")
    browser.find(".bars", "Attempt 2")
    assert not browser.texts("main img, .alarm b")

    def numbers():
        return [int(text) for text in browser.texts(".line .number")]

    browser.find(".line", "line 999")  # either host may have printed last
    last = numbers()[-1]
    browser.focus(".log")
    browser.press(HOME)
    wait_until(lambda: numbers()[0] == 1, "the log's start")
    scroll = "document.querySelector('.log').scrollBy(0, arguments[0])"
    for pixels, edge, goal in [(1e6, -1, last), (-1e6, 0, 1)]:
        wait_until(lambda: browser.run(scroll, pixels) or numbers()[edge] == goal, goal)  # noqa: B023
        shown = numbers()
        assert shown == list(range(shown[0], shown[-1] + 1)) and len(shown) < last / 2
    browser.press(END + "/LINE 777")
    wait_until(lambda: len(browser.texts("mark")) == 4, "the line of each host and attempt")
    browser.press(TAB + END)
    wait_until(lambda: browser.texts(".line .text") == ["algo-2 line 777"] * 2, "one host")
    browser.click("button.number")
    browser.find(".line[aria-current] + .line", "algo-2 line 778")

    stuck = spotter.script("import time\ntime.sleep(600)  # here")
    spotter("run", "-d", "--name", "stuck", "--stall-after", 1, stuck, env=WITH_PACKAGES)
    browser.click("a", "Jobs")
    browser.find(".tabs .alert", "Failed1")
    browser.click(".tabs .alert", "Stalled1")
    wait_until(lambda: browser.texts("td .badge") == ["Stalled"], "the filter")
    browser.click("td a", "stuck")
    browser.find(".alarm h2", "Stalled: no progress")
    browser.find(".alarm pre", f"train.py:{marked_line(stuck)}")

    def background():
        return browser.run("return getComputedStyle(document.body).backgroundColor")

    light = background()
    browser.prefer("dark")
    assert background() != light
    browser.click("#theme")
    assert background() == light
    browser.resize(360, 700)
    assert browser.run("return document.documentElement.scrollWidth") <= 360


def test_a_search_is_plotted_while_it_runs(spotter, browser):
    script = """
        #!/bin/sh
        case $TRAINING_JOB_NAME in
        s-002-*) echo "$MARKUP" >&2; exit 1 ;;
        s-006-*) echo loss=9; until [ -e "$GO" ]; do sleep 0.05; done ;;
        esac
        echo loss=8; echo "loss=$SM_HP_X"
    """
    go = spotter.folder / "go"
    spaces = ["--space", "x=log:0.001:1", "--space", "kind=choice:<b>bold</b>,plain"]
    options = [
        "-d",
        "--name",
        "s",
        "--minimize",
        "loss",
        "--trials",
        6,
        "-e",
        f"GO={go}",
        "-e",
        f"MARKUP={MARKUP}",
    ]
    spotter("tune", *options, *spaces, spotter.script(script, "trial.sh"))
    browser.open(browser.run("return location.href") + "job/s")
    browser.find(".facts .figure", "5 of 6")
    browser.find("tr[data-trial='6']", "Training")
    go.touch()
    browser.find(".facts .figure", "6 of 6")
    best = spotter.describe("s")["BestTrainingJob"]["TrainingJobName"]
    assert browser.texts("tbody tr a")[0] == best and not browser.texts("main img, .axis b")
    assert browser.texts(".axis .name") == ["x", "kind", "loss"]
    assert len(browser.texts(".trial")) == 3 * 5 and len(browser.texts(".leader")) == 3
    browser.click("tbody a", best)
    browser.click(".subtitle a", "s")
    browser.find(".search .best")


def test_an_execution_is_a_graph_that_leads_to_its_jobs(browser):
    server = browser.server
    failing = shell_step("Second", "exit 3", DependsOn=["First"])
    last = shell_step("Third", "true", DependsOn=["Second"])
    create_pipeline(server, shell_step("First", "true"), failing, last)
    start_pipeline(server)
    browser.click("a", "Pipelines")
    browser.click("td a", "p · ")
    browser.find(".pipeline-reason", "Step Second failed")
    assert browser.texts(".step .badge") == ["Succeeded", "Failed", "Not run"]
    assert len(browser.texts(".graph path")) == 2
    browser.click(".step a", "Second")
    browser.find("h1", "-Second-")
