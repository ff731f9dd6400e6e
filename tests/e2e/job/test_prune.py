"""spotter prune."""

import json

from container import wheel
from harness import write

SIZE = 100_000

# Makes three saves of two files, and waits for each to be whole.
SAVES = f"""
    import json, os, pathlib, subprocess, sys, time
    folder = pathlib.Path("/opt/ml/checkpoints")
    path = folder / "state.bin"
    step = path.read_bytes()[0] if path.exists() else 0
    print("from", step)

    def newest():
        ask = [sys.argv[1], "checkpoints", "--json", os.environ["TRAINING_JOB_NAME"]]
        saves = json.loads(subprocess.check_output(ask))["Saves"]
        return max((save["Number"] for save in saves if save["State"] == "whole"), default=0)

    for step in range(step + 1, step + 1 + int(os.environ.get("STEPS", 3))):
        before = newest()
        path.write_bytes(bytes([step]) * {SIZE})
        while newest() == before:
            time.sleep(0.05)
    print("saved", flush=True)
    time.sleep(int(os.environ.get("SLEEP", 0)))
    open("/opt/ml/model/weights", "w").write("weights")
    sys.exit(1)
"""


def train(spotter, name, *options, code=1):
    spotter.script(SAVES)
    options += ("--name", name, "--save-gap", "100ms", "-e", f"SPOTTER_HOME={spotter.home}")
    return spotter("run", *options, "train.py", spotter.prefix[0], code=code)


def saves(spotter, name):
    listing = json.loads(spotter("checkpoints", "--json", name).stdout)
    return [save["Number"] for save in listing["Saves"]]


def prune(spotter, *options):
    items = json.loads(spotter("prune", "--json", *options).stdout)["Items"]
    return {(item["Kind"], item["Job"]): item["KeptAs"] or item["Bytes"] for item in items}


def sizes(folder):
    return {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}


def test_old_saves_go_and_the_job_can_still_be_resumed(spotter):
    train(spotter, "a")
    before = sizes(spotter.home / "store") | sizes(spotter.home / "jobs")
    assert prune(spotter, "--dry-run", "--older-than", "0")["OldSaves", "a"] == 2 * SIZE
    assert set(prune(spotter, "--older-than", "1h").values()) == {"TooNew"}
    assert sizes(spotter.home / "store") | sizes(spotter.home / "jobs") == before
    assert "--older-than 0" in spotter("prune").stdout and saves(spotter, "a") == [3, 2, 1]

    assert prune(spotter, "--older-than", "0") == {("OldSaves", "a"): 2 * SIZE}
    assert saves(spotter, "a") == [3] and prune(spotter, "--older-than", "0") == {}
    assert sum(sizes(spotter.stored("a", "checkpoints")).values()) // SIZE == 1
    assert spotter.stored("a", "checkpoints/state.bin").read_bytes() == b"\3" * SIZE
    assert spotter("get", "a").stdout == "a\n" and "saved" in spotter("logs", "a").stdout

    assert "from 3" in spotter("resume", "-e", "STEPS=2", "a", code=1).stdout
    assert prune(spotter, "--older-than", "0")["OldSaves", "a-resumed"] == SIZE
    assert saves(spotter, "a") == [5, 3]  # each job's last
    spotter("rm", "a", "a-resumed")
    assert not list(spotter.home.glob("store/*/*"))


def test_saves_stay_that_are_in_use_or_started_from_or_at_a_named_place(spotter):
    named = spotter.stored("named", "checkpoints")
    train(spotter, "named", "-d", "--checkpoints", named, code=0)
    train(spotter, "a")
    train(spotter, "b", "-d", "--from", "a@1", "-e", "SLEEP=600", "-e", "STEPS=2", code=0)
    spotter.wait_for_output("b", "saved")
    spotter("wait", "named", code=1)
    running = saves(spotter, "b")
    items = prune(spotter, "--older-than", "0")
    assert items["OldSaves", "a"] == "InUse" and not any(job == "b" for _, job in items)
    assert saves(spotter, "a") == [3, 2, 1] and saves(spotter, "b") == running
    spotter("stop", "b")
    spotter("prune", "--older-than", "0")
    assert saves(spotter, "a") == [3, 1] and saves(spotter, "named") == [3, 2, 1]


def test_only_copies_go_from_a_jobs_folder(spotter):
    write(spotter.work / "data.txt", "data")
    spotter.script("echo mine > result.txt; echo more >> data.txt", "run.sh")
    for name in ("a", "unstored", "linked"):
        spotter("run", "-d", "--name", name, "run.sh")
    spotter("wait", "a", "unstored", "linked")
    spotter.wait_for_no_process()
    a, unstored, linked = (
        spotter.home / "jobs" / name / "attempt-1/algo-1" for name in ("a", "unstored", "linked")
    )
    write(unstored / "unstored", "")
    (linked / "ml/code").rename(linked / "ml/moved")
    (linked / "ml/code").symlink_to(spotter.work)
    before = sizes(unstored) | sizes(spotter.work)
    spotter("prune")
    assert {path.name for path in (a / "ml/code").iterdir()} == {"result.txt", "data.txt"}
    assert not (a / "python").exists() and (spotter.home / "jobs/a/source/run.sh").exists()
    assert sizes(unstored) | sizes(spotter.work) == before


def test_a_cache_stays_while_a_job_uses_it(spotter):
    spotter.env["PIP_FIND_LINKS"] = str(wheel(spotter.folder / "index", "late").parent)
    write(spotter.work / "requirements.txt", "late")
    go = spotter.folder / "go"
    spotter.script(f"""
        import os, time
        print("begun")
        while not os.path.exists("{go}"):
            time.sleep(0.02)
        import late
    """)
    spotter("run", "-d", "--name", "a", "train.py")
    spotter.wait_for_output("a", "begun")
    unused = write(spotter.home / "cache/python/v1-0/ready", "").parent
    items = json.loads(spotter("prune", "--json").stdout)["Items"]
    assert [item["KeptAs"] for item in items] == [None, "InUse"] and not unused.exists()
    go.touch()
    spotter("wait", "a")
    spotter.wait_for_no_process()
    assert prune(spotter, "--older-than", "1h")["Cache", None] == "TooNew"
    assert prune(spotter)["Cache", None] > 0
    assert not [path for path in spotter.home.glob("cache/python/*") if path.is_dir()]
    assert "installing" in spotter("run", "train.py").stderr
