"""The job database and the commands that read it."""

import contextlib
import json
import os
import sqlite3

from harness import BINARY

SAVE_AND_FAIL = """
    import os, time
    print(sorted(os.listdir("/opt/ml/checkpoints")))
    with open(f"/opt/ml/checkpoints/{os.environ['TRAINING_JOB_NAME']}.json", "w") as out:
        out.write("{}")
    time.sleep(0.5)  # longer than the --save-gap that it is given
    exit(1)
"""


def names(spotter):
    summaries = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    return [summary["TrainingJobName"] for summary in summaries]


def test_describe_has_the_fields_of_the_api_and_ours(spotter):
    spotter.script("for f in 'checkpoints', 'model': open(f'/opt/ml/{f}/a', 'w').write('x')")
    assert spotter("run", "-d", "--name", "a", "-p", "lr=0.1", "train.py").stdout == "a\n"
    job = json.loads(spotter("wait", "--json", "a").stdout)
    assert job == spotter.describe("a")
    steps = [step["Status"] for step in job["SecondaryStatusTransitions"]]
    assert steps == ["Starting", "Downloading", "Training", "Uploading", "Completed"]
    model = spotter.stored("a", "output/model.tar.gz")
    assert job["ModelArtifacts"]["S3ModelArtifacts"] == f"file://{model}"
    ours = job["Spotter"]
    assert job["CreationTime"] <= ours["Mirror"].pop("LastCommitTime") <= job["TrainingEndTime"]
    assert job["CreationTime"] <= ours["Mirror"].pop("SafeSaveTime") <= job["TrainingEndTime"]
    settled = {"PendingBytes": 0, "LagSeconds": 0, "LastError": None}
    assert ours["Mirror"] == settled | {"SafeSave": 1, "NaN": False, "Folder": None}
    assert (ours["Attempt"], ours["Stall"], ours["Diagnosis"]) == (1, None, None)
    text = spotter("describe", "a").stdout
    assert "Completed" in text and "lr=0.1" in text and str(model) in text
    assert "Completed" in spotter("ls").stdout
    assert "has completed" in spotter("resume", "a", code=2).stderr
    assert "name a is taken" in spotter("run", "--name", "a", "train.py", code=2).stderr
    assert "already ended" in spotter("stop", "a").stderr


def test_many_commands_at_once(spotter):
    spotter.script("true", "run.sh")
    runs = [spotter.start("run", "run.sh") for _ in range(8)]
    rivals = [spotter.start("run", "--name", "same", "run.sh") for _ in range(4)]
    readers = [spotter.start("ls") for _ in range(8)]
    assert [child.wait() for child in runs + readers] == [0] * 16
    assert sorted(child.wait() for child in rivals) == [0, 2, 2, 2]
    everything = names(spotter)
    assert len(set(everything)) == 9
    removers = [spotter.start("rm", *everything) for _ in range(3)]
    assert {child.wait() for child in removers} <= {0, 2}
    assert names(spotter) == []
    assert not list(spotter.home.glob("jobs/*")) and not list(spotter.home.glob("store/*/*"))


def test_checkpoints_stay_until_their_last_job_is_removed(spotter):
    spotter.script(SAVE_AND_FAIL)
    spotter("run", "--name", "a", "--save-gap", "200ms", "train.py", code=1)
    assert spotter("resume", "a", code=1).stdout == "['a.json']\n"
    assert "a-resumed uses" in spotter("rm", "a").stderr
    assert spotter("run", "--name", "a", "train.py", code=1).stdout == "[]\n"
    assert spotter("resume", "a-resumed", code=1).stdout == "['a-resumed.json', 'a.json']\n"
    assert names(spotter) == ["a-resumed-2", "a", "a-resumed"]
    spotter("rm", "a", "a-resumed", "a-resumed-2")
    assert not list(spotter.home.glob("store/*/*"))


def test_rm_spares_a_named_uri_even_in_the_embedded_store(spotter):
    spotter.script(SAVE_AND_FAIL)
    saves = spotter.stored("a", "checkpoints")
    spotter("run", "--name", "a", "--checkpoints", saves, "--save-gap", "200ms", "train.py", code=1)
    spotter("rm", "a")
    assert (saves / "a.json").exists()


def test_resume_takes_the_fixed_code_or_else_the_old(spotter):
    script = spotter.script("print('old'); exit(1)")
    spotter("run", "--name", "a", "train.py", code=1)
    spotter.script("import sys; print('fixed', *sys.argv[1:])")
    assert spotter("resume", "-p", "lr=2", "a").stdout == "fixed --lr 2\n"
    script.unlink()
    assert spotter("resume", "a", code=1).stdout == "old\n"


def test_a_database_from_a_newer_release_is_refused(spotter):
    spotter("ls")
    with contextlib.closing(sqlite3.connect(spotter.home / "spotter.db")) as db:
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        db.execute("PRAGMA user_version = 1000")
    assert "newer Spotter" in spotter("ls", code=1).stderr


def test_a_job_that_fills_the_disk_still_gets_its_verdict(spotter):
    spotter.script("cat /dev/zero > /opt/ml/code/fill; exit 5", "run.sh")
    spotter.home.mkdir()
    on_small_disk = 'mount -t tmpfs -o size=8m none "$SPOTTER_HOME" && exec "$@"'
    spotter.prefix = ["unshare", "-Urm", "sh", "-c", on_small_disk, "sh", BINARY]
    result = spotter("run", "--name", "a", "run.sh", code=5)
    assert "a failed after" in result.stderr and "No space left" in result.stderr


def test_jobs_can_be_listed_and_removed_on_a_full_disk(spotter):
    spotter.script("", "run.sh")
    spotter.home.mkdir()
    # Removing b waits for the keepers, whose exit would free space.
    steps = """
        mount -t tmpfs -o size=8m none "$SPOTTER_HOME"
        for name in a b; do "$0" run --name $name run.sh; done
        "$0" rm b
        cat /dev/zero > "$SPOTTER_HOME/fill" || "$0" ls && "$0" rm a
    """
    spotter.prefix = ["unshare", "-Urm", "sh", "-ec", steps, BINARY]
    assert "Completed" in spotter().stdout


def test_doctor_tells_what_works(spotter):
    spotter.env["SLURM_CONF"] = os.devnull  # or sbatch asks DNS for its cluster
    checks = json.loads(spotter("doctor", "--json").stdout)["Checks"]
    works = {check["Name"] for check in checks if check["Ok"]}
    assert {"home", "python", "pip", "namespaces", "stacks", "inotify"} <= works
    assert all("; " in check["Detail"] for check in checks if not check["Ok"])  # the fix
    blocked = {"SPOTTER_HOME": str(spotter.script("") / "home")}
    assert "set SPOTTER_HOME" in spotter("doctor", env=blocked, code=1).stdout


def test_doctor_tells_of_a_small_or_full_disk_and_a_broken_driver(spotter):
    spotter.env["SLURM_CONF"] = os.devnull
    spotter.home.mkdir()
    spotter.script(
        "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18", "nvidia-smi"
    ).chmod(0o755)
    steps = """
        mount -t tmpfs -o size=8m none "$SPOTTER_HOME"
        PATH=$PWD:$PATH "$0" doctor
        cat /dev/zero > "$SPOTTER_HOME/fill" || "$0" doctor
    """
    spotter.prefix = ["unshare", "-Urm", "sh", "-ec", steps, BINARY]
    small, full = spotter(code=1).stdout.split("\nno  home")
    assert "run 'spotter prune'" in small and "version mismatch" in small
    assert "No space left on device; make room" in full.splitlines()[0]
