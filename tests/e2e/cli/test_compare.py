"""Picking the best of many runs: ls, and metrics, wait and stop on several jobs."""

import csv
import io
import json
import re

import pytest
from harness import Spotter, write
from metric_points import EVENT_WRITER
from terminal import Terminal

TOKEN = "hf_" + "aB3" * 12
RUNS = {  # name: the last loss, the last accuracy, and a tag
    "lr-1": ("0.5", "0.7", "a"),
    "lr-2": ("0.25", "0.6", "a"),
    "lr-3": ("nan", "0.9", "b"),
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    spotter = Spotter(tmp_path_factory.mktemp("study"))
    spotter.script("echo loss=2; echo loss=$4; echo acc=$2; echo gap=$2", "run.sh")
    metrics = [rf"--metric={name}={name}=(\S+)" for name in ("loss", "acc", "gap")]
    spotter.script("exit 3", "broken.sh")
    spotter("run", "-d", "--name", "broken", "broken.sh", "--hf-token", TOKEN)
    for name, (loss, accuracy, tag) in RUNS.items():
        request = {
            "Tags": [{"Key": "study", "Value": tag}],
            "HyperParameters": {
                "sagemaker_program": "run.sh",
                "rate": loss,
                "depth": accuracy,
                "same": "1",
            },
        }
        job = write(spotter.folder / "job.json", json.dumps(request))
        spotter("run", "-d", "--name", name, "--source-dir", ".", "--job", job, *metrics)
    spotter("wait", "broken", *RUNS, code=3)
    yield spotter
    spotter.close()


def listed(spotter, *args):
    jobs = json.loads(spotter("ls", "--json", *args).stdout)["TrainingJobSummaries"]
    rows = spotter("ls", *args).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == [job["TrainingJobName"] for job in jobs]
    return [job["TrainingJobName"] for job in jobs]


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("--status Failed", "broken"),
        ("--status running,stopped", ""),
        ("--tag study=a", "lr-2 lr-1"),
        ("--tag study --status completed LR-[13]", "lr-3 lr-1"),
        ("--tag stud", ""),
        ("rok", "broken"),
        ("r_2", "lr-2"),
        ("--sort loss", "lr-2 lr-1 lr-3 broken"),
        ("--sort loss --reverse", "lr-1 lr-2 lr-3 broken"),
        ("--sort ACC", "lr-3 lr-1 lr-2 broken"),
    ],
)
def test_ls_filters_and_sorts(study, words, names):
    assert listed(study, *words.split()) == names.split()


def test_ls_shows_the_parameters_that_differ_and_no_secret(study):
    heading, best, *_ = study("ls", "--sort", "loss", "lr").stdout.splitlines()
    assert heading.split()[4:] == ["loss", "rate", "depth"]
    assert best.split()[-3:] == ["0.25", "0.25", "0.6"]
    for shown in (study("ls"), study("ls", "--json"), study("metrics", "lr-1", "broken")):
        assert "<hidden>" in shown.stdout and TOKEN not in shown.stdout
    jobs = json.loads(study("ls", "--json", "--sort", "loss").stdout)["TrainingJobSummaries"]
    assert [job["Spotter"]["SortValue"] for job in jobs] == [0.25, 0.5, "NaN", None]
    assert jobs[0]["Spotter"]["Tags"] == {"study": "a"}
    assert jobs[0]["Spotter"]["Metrics"]["acc"] == 0.6
    assert re.search(r"Tags +study=a\n", study("describe", "lr-1").stdout)


def test_ls_fits_a_narrow_terminal(study):
    text = Terminal(study, "ls", env={"NO_COLOR": "1"}, columns=50).read_until("--json")
    *rows, note = text.splitlines()
    assert max(map(len, rows)) <= 50 and " ago" in rows[1]
    assert "no room for" in note and "hf-token" in note


def test_ls_does_not_guess_in_silence(study):
    assert "add --reverse" in study("ls", "--sort", "gap").stderr
    assert "did you mean 'loss'?" in study("ls", "--sort", "los", code=2).stderr
    assert "name one of them" in study("ls", "--sort", "*a*", code=2).stderr
    assert "'done' is no status" in study("ls", "--status", "done", code=2).stderr


def test_metrics_compares_jobs(study):
    plot, table = study("metrics", *RUNS).stdout.split("\n\n")
    assert plot.startswith("loss\n") and "1 NaN or infinite" in plot
    assert [row.split()[:5] for row in table.splitlines()] == [
        ["#", "NAME", "STATUS", "loss", "acc"],
        ["1", "lr-2", "Completed", "*0.25", "0.6"],
        ["2", "lr-1", "Completed", "0.5", "0.7"],
        ["3", "lr-3", "Completed", "NaN", "*0.9"],
    ]
    lowest = next(line for line in plot.splitlines() if line.strip().startswith("0.25"))
    assert lowest.endswith("1")
    rows = csv.DictReader(io.StringIO(study("metrics", "--csv", "lr-1", "lr-2", "acc").stdout))
    assert [(row["Job"], row["Value"]) for row in rows] == [("lr-1", "0.7"), ("lr-2", "0.6")]
    lines = study("metrics", "--json", "broken", "lr-3", "acc").stdout.splitlines()
    assert [json.loads(line)["Job"] for line in lines] == ["lr-3"]
    assert "'lr-4' is no job" in study("metrics", "lr-1", "lr-2", "lr-4", code=2).stderr


def test_a_metric_is_found_whatever_its_runs_folder_and_among_many(spotter):
    spotter.script(EVENT_WRITER, "writer.py")
    spotter.script("""
        import sys
        from writer import *
        os.chdir("/opt/ml/output/tensorboard")
        data = b"".join(scalar(f"layer/{number}", 1, 0) for number in range(50))
        for step in (1, 2):
            data += scalar("train/loss", step, 9) + scalar("eval/loss", step, float(sys.argv[1]))
        append(f"runs/{sys.argv[1]}", data)
    """)
    for name, loss in (("good", 1), ("loss", 2)):
        spotter("run", "-d", "--name", name, "train.py", loss)
    spotter("wait", "good", "loss")
    assert listed(spotter, "--sort", "eval/loss") == ["good", "loss"]
    assert "'train/loss' or 'eval/loss'" in spotter("ls", "--sort", "loss", code=2).stderr
    assert re.search(r"STATUS +eval/loss +train/loss", spotter("metrics", "loss", "good").stdout)
    # A word that the first job has as a metric is no job's name.
    assert "STATUS" not in spotter("metrics", "good", "loss").stdout


def test_wait_and_stop_take_several_jobs(spotter):
    spotter.script("echo begun; sleep 600", "run.sh")
    spotter.script("exit 3", "broken.sh")
    spotter("run", "-d", "--name", "broken", "broken.sh")
    for name in "ab":
        spotter("run", "-d", "--name", name, "run.sh")
        spotter.wait_for_output(name, "begun")
    waiting = spotter.start("wait", "a", "b", "broken")
    assert "no job called 'c'" in spotter("stop", "a", "c", code=2).stderr
    assert listed(spotter, "--status", "InProgress", "[ab]") == ["b", "a"]
    said = spotter("stop", "a", "b", "a").stderr
    assert said.index("stopping a") < said.index("b stopped") and said.count("a stopped") == 1
    assert waiting.wait() == 3
    assert spotter("wait", "--json", "a", "b", code=143).stdout.count('"TrainingJobName"') == 2
