"""`spotter tune`, and the controller that runs a search."""

import json
import os
import signal
from contextlib import suppress

import pytest
from harness import untar, wait_until
from metric_points import EVENT_WRITER
from terminal import Terminal

BOWL = """
    #!/bin/sh
    echo "$TRAINING_JOB_NAME $*" >> "$STARTS"
    echo "$*" > /opt/ml/model/arguments
    echo "Val loss: 99"
    awk -v x="$SM_HP_X" 'BEGIN { print "epoch 2, Val loss: " (x - 0.3) ^ 2 }'
"""
GATED = """
    #!/bin/sh
    echo "$TRAINING_JOB_NAME $PLAIN $MY_TOKEN $OTHER" >> "$STARTS"
    until [ -e "$STARTS.go" ]; do sleep 0.05; done
    echo "val_loss=$SM_HP_X"
"""
SEARCH = ["tune", "--name", "s", "--minimize", "val_loss", "--space", "x=0:1"]
SECRET = {"PLAIN": "first", "MY_TOKEN": "hunter2hunter2"}
HELD = "No further trial can start without MY_TOKEN"


@pytest.fixture(autouse=True)
def starts(spotter):
    """Gives the lines that the trials' scripts have written as they began."""
    (path := spotter.folder / "starts").touch()
    spotter.env["STARTS"] = str(path)
    return lambda: path.read_text().splitlines()


def trials(spotter, name="s"):
    return spotter.describe(name)["Spotter"]["Trials"]


def result(trial):
    return trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"]


def kill_controllers(spotter):
    for pid, argv in spotter.processes().items():
        if argv[1:2] == ["_controller"]:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def test_a_search_finds_the_bottom_and_stands_for_its_best_trial(spotter):
    script = spotter.script(BOWL, "bowl.sh")
    ran = spotter(*SEARCH, "--trials", 10, "--seed", 1, "--tag", "a=b", script)
    search = spotter.describe("s")
    best = search["BestTrainingJob"]
    x = best["TunedHyperParameters"]["x"]
    assert abs(float(x) - 0.3) < 0.01 and result(best) == min(map(result, trials(spotter)))
    assert search["TrainingJobStatusCounters"]["Completed"] == 10
    model = spotter.stored(best["TrainingJobName"], "output/model.tar.gz")
    assert ran.stdout.splitlines()[1].startswith(best["TrainingJobName"])
    assert f"parameters   x={x}\n" in ran.stderr and f"model        {model}\n" in ran.stderr
    assert untar(model) == {"arguments": f"-x {x}\n".encode()}
    spotter("get", "s", "best")
    assert (spotter.work / "best/arguments").read_text() == f"-x {x}\n"
    trial = spotter.describe(best["TrainingJobName"])
    assert trial["TuningJobArn"] == search["HyperParameterTuningJobArn"]
    assert len(spotter("ls", "--tag", "a=b").stdout.splitlines()) == 1 + 11
    assert "name one of its trials" in spotter("exec", "s", "true", code=2).stderr

    again = ["--name", "again", "--trials", 7, "--seed", 1]
    spotter(*SEARCH, *again, script)
    values = [[t["TunedHyperParameters"] for t in trials(spotter, name)] for name in ("s", "again")]
    assert values[0][:7] == values[1]

    spotter(*SEARCH, "--name", "warm", "--warm-start", "s", "--trials", 1, script)
    assert result(spotter.describe("warm")["OverallBestTrainingJob"]) <= result(best)
    assert result(trials(spotter, "warm")[0]) < 0.001

    spotter("rm", "s", "again", "warm")
    assert list((spotter.home / "jobs").iterdir()) == [] and not model.exists()


def test_a_grid_gives_each_point_once_to_a_command_in_its_own_spelling(spotter, starts):
    script = spotter.script('echo "$*" >> "$STARTS"; echo "{\'acc\': 0.5}"', "grid.sh")
    spaces = ["--space", "opt.kind=choice:a b,$c", "--space", "n=int:1:2", "--strategy", "grid"]
    spotter("tune", "--maximize", "acc", *spaces, "--parallel", 2, "--", "sh", script, "opt.kind=z")
    assert sorted(starts()) == [f"opt.kind={kind} --n={n}" for kind in ("$c", "a b") for n in "12"]


@pytest.mark.parametrize(
    ("script", "count", "cause"),
    [
        ("raise KeyError('labels')", 5, "KeyError: 'labels' (train.py:1)"),
        ("print('accuracy 0.5')", 2, "never reported val_loss"),
        ("print('val_loss=nan')", 5, "val_loss was not finite"),
    ],
)
def test_a_broken_script_ends_the_search_early_with_the_cause(spotter, script, count, cause):
    ran = spotter(*SEARCH, "--trials", 100, spotter.script(script), code=1)
    assert cause in spotter.describe("s")["FailureReason"] and cause in ran.stderr
    assert len(trials(spotter)) == count


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--space", "y=1:0"], "the range of y: it starts at 1, above its end 0"),
        (["--space", "y=log:0:1"], "a logarithmic range must start above 0"),
        (["--space", "y=int:1:2.5"], "'2.5' is not a whole number"),
        (["--space", "y=a,b"], "write the range as"),
        (["--space", "x=0:2"], "x has two ranges"),
        (["-p", "x=1"], "x has both a range and a fixed value"),
        (["--strategy", "grid"], "a grid needs its values listed"),
        (["--maximize", "acc"], "name one metric"),
        (["--metric", "val_loss=("], "the regex of the metric val_loss"),
        (["--warm-start", "absent"], "there is no job called 'absent'"),
        (["-i", "absent"], "input training"),
    ],
)
def test_a_bad_search_starts_nothing(spotter, words, cause):
    assert cause in spotter(*SEARCH, *words, spotter.script(BOWL, "bowl.sh"), code=2).stderr
    assert json.loads(spotter("ls", "--json").stdout) == {"TrainingJobSummaries": []}


@pytest.mark.parametrize("rule", [["--strategy", "hyperband"], ["--stop-early"]])
def test_a_trial_that_is_behind_is_stopped_and_keeps_its_checkpoint(spotter, rule):
    """The first trial is good. The second waits, after a poor value, until it is stopped."""
    script = """
        #!/bin/sh
        [ ! -e /opt/ml/checkpoints/state ] || exec echo resumed
        case $TRAINING_JOB_NAME in
        s-001-*) exec printf 'val_loss=%s\\n' 3 2 1 ;;
        esac
        trap 'echo saved > /opt/ml/checkpoints/state; exit 0' TERM
        echo val_loss=4
        while :; do sleep 0.05; done
    """
    options = ["--trials", 2, "--checkpoints", "saves"]
    ran = spotter(*SEARCH, *rule, *options, spotter.script(script, "steps.sh"))
    first, second = trials(spotter)
    assert [result(first), result(second), second["TrainingJobStatus"]] == [1, 4, "Stopped"]
    name = second["TrainingJobName"]
    assert "Stopped early" in ran.stdout and "by its tuning job" in spotter("describe", name).stdout
    assert (spotter.work / "saves" / name / "state").read_text() == "saved\n"
    assert spotter("resume", name).stdout == "resumed\n"


def test_a_controller_that_is_killed_again_and_again_starts_no_trial_twice(spotter, starts):
    script = spotter.script(BOWL, "bowl.sh")
    spotter(*SEARCH, "--detach", "--trials", 12, "--parallel", 3, script)
    script.write_text("exit 1")
    jobs = spotter.home / "jobs"
    for count in range(2, 12):
        # A trial's folder is made first, so these kills fall in the middle of its start.
        wait_until(lambda n=count: len(list(jobs.iterdir())) > n or not spotter("ls"), "a trial")
        kill_controllers(spotter)
    spotter("wait", "s")
    ended = trials(spotter)
    assert len(ended) == 12 and all(trial["TrainingJobStatus"] == "Completed" for trial in ended)
    assert sorted(starts()) == [
        f"{trial['TrainingJobName']} -x {trial['TunedHyperParameters']['x']}" for trial in ended
    ]


def test_a_revived_controller_has_its_own_variables_and_finds_unrecorded_trials(spotter, starts):
    spotter(*SEARCH, "--detach", "--trials", 3, spotter.script(GATED, "gated.sh"), env=SECRET)
    wait_until(starts, "the first trial")
    kill_controllers(spotter)
    assert b"hunter2" not in (spotter.home / "jobs/s/variables").read_bytes()
    (spotter.home / "jobs/s/trials").write_text("")
    (spotter.folder / "starts.go").touch()
    wait_until(lambda: len(starts()) == 3, "the first trial's keeper to revive the controller")
    assert [line.split()[1:] for line in starts()] == [["first", "hunter2hunter2"]] * 3
    spotter("wait", "s")


def hold_search(spotter, starts):
    """Starts a search, and has a command without its secret revive the controller."""
    spotter(*SEARCH, "--detach", "--trials", 3, spotter.script(GATED, "gated.sh"), env=SECRET)
    wait_until(starts, "the first trial")
    kill_controllers(spotter)
    wait_until(
        lambda: HELD in spotter("logs", "s", env={"OTHER": "x"}).stderr,
        "a command to revive the controller",
    )


def test_a_trials_keeper_gives_a_revived_controller_the_secret_that_it_lacks(spotter, starts):
    hold_search(spotter, starts)
    (spotter.folder / "starts.go").touch()
    spotter("wait", "s")
    assert [line.split()[1:] for line in starts()] == [["first", "hunter2hunter2"]] * 3


@pytest.mark.parametrize(
    ("value", "expected"),
    [("renewed-secret", ["first", "renewed-secret"]), ("unset", ["first"]), (None, None)],
)
def test_no_trial_starts_without_a_secret_of_the_search(spotter, starts, value, expected):
    hold_search(spotter, starts)
    first = starts()[0].split()[0]
    (keeper,) = [pid for pid, argv in spotter.processes().items() if argv[1:] == ["_keeper", first]]
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: "trial 1 failed" in spotter("logs", "s").stderr, "the trial's record")
    assert HELD in spotter("describe", "s", env={"MY_TOKEN": ""}).stdout
    assert "Stalled" in spotter("ls", "s").stdout
    assert len(trials(spotter)) == 1

    (spotter.folder / "starts.go").touch()
    if value is None:
        spotter("stop", "s")
        spotter("wait", "s", code=143)
        assert len(trials(spotter)) == 1
        return
    assert HELD not in spotter("describe", "s", env={"MY_TOKEN": value}).stdout
    spotter("wait", "s")
    assert [line.split()[1:] for line in starts()[1:]] == [expected] * 2
    record = (spotter.home / "jobs/s/variables").read_bytes().split(b"\0")
    assert [item for item in record if b"MY_TOKEN" in item] == [b"MY_TOKEN"] * (value != "unset")


def test_a_terminal_shows_the_trials_live_and_ctrl_c_stops_them(spotter, starts):
    script = spotter.script(GATED, "gated.sh")
    terminal = Terminal(spotter, *SEARCH, "--parallel", 2, script, columns=100)
    terminal.read_until("s-002-")
    terminal.read_until("0 of 20 trials have ended")
    wait_until(lambda: len(starts()) == 2, "both trials")
    os.write(terminal.fd, b"\x03")
    assert "2 of 20 trials have ended" in terminal.read_until("s stopped after")
    assert terminal.child.wait() == 143
    assert [trial["TrainingJobStatus"] for trial in trials(spotter)] == ["Stopped"] * 2


def test_only_the_searchs_own_end_is_notified(spotter):
    told = spotter.folder / "told"
    hook = spotter.script(f"#!/bin/sh\ncat >> {told}; echo >> {told}", "hook")
    hook.chmod(0o755)
    spotter(*SEARCH, "--trials", 2, "--notify", hook, spotter.script(BOWL, "bowl.sh"))
    spotter.wait_for_no_process()
    assert [json.loads(line)["text"] for line in told.read_text().split("\n") if line] == [
        "s: Completed"
    ]


def test_rm_counts_all_trials_together_and_removes_none_if_it_refuses(spotter):
    script = "head -c 400000 /dev/urandom > /opt/ml/model/weights; echo val_loss=1"
    spotter(*SEARCH, "--trials", 3, spotter.script(script, "big.sh"))
    assert "spotter rm --force s'" in spotter("rm", "s", code=2).stderr
    assert len(list((spotter.home / "jobs").iterdir())) == 4
    spotter("rm", trials(spotter)[0]["TrainingJobName"])
    assert len(trials(spotter)) == 3
    spotter("rm", "--force", "s")
    assert list((spotter.home / "jobs").iterdir()) == []


def test_the_metric_is_found_as_scripts_print_it(spotter):
    printed = {
        "Val-Loss: 0.5, train loss: 7": 0.5,
        "{'val_loss': np.float64(1e-05)}": 1e-05,
        "val loss: tensor([-0.25], grad_fn=<Mse>)": -0.25,
        "val_loss: tensor(nan, grad_fn=<Mse>)": None,
        "│  val_loss  │  0.75  │": 0.75,
        "Val loss: 9812/10000 (98%)": 98,
        "interval_loss=3 val_loss_step=4": 1,
    }
    spotter.script("\n".join(printed), "lines")
    script = spotter.script('echo val_loss=1; sed -n "${SM_HP_N}p" lines', "print.sh")
    grid = ["--strategy", "grid", "--space", f"n=int:1:{len(printed)}", "--parallel", 2]
    spotter(*SEARCH[:-2], *grid, script)
    found = sorted(trials(spotter), key=lambda trial: trial["TunedHyperParameters"]["n"])
    results = [result(t) if t["ObjectiveStatus"] == "Succeeded" else None for t in found]
    assert results == list(printed.values())


@pytest.mark.parametrize(
    ("lines", "values"),
    [
        ("train loss: 1\nval loss: 2", {"train/loss": 1, "val/loss": 2}),
        ("Train Loss: 1, Val Loss: 2", {"train/loss": 1, "val/loss": 2}),
        ("[val] epoch 1 | loss 2\n[train] epoch 2 | loss 1", {"train/loss": 1, "val/loss": 2}),
        ("Train: Loss: 1\nTest set: Average loss: 2", {"test_average/loss": 2, "train/loss": 1}),
        ("top-1 loss 1 top-5 loss 2", {"top-1/loss": 1, "top-5/loss": 2}),
    ],
)
def test_a_metric_that_may_mean_two_series_ends_the_search_with_names_that_work(
    spotter, lines, values
):
    spotter.script(lines, "lines")
    search = ["tune", "--space", "x=0:1", "--trials", 1, "--minimize"]
    script = spotter.script("cat lines; echo", "print.sh")
    spotter(*search, "loss", "--name", "s", "--trials", 9, script, code=1)
    one, other = values
    assert spotter.describe("s")["FailureReason"] == (
        f"'loss' may be '{one}' or '{other}'; name one of them, as in --minimize {other}"
    )
    assert [trial["ObjectiveStatus"] for trial in trials(spotter)] == ["Failed"]
    for number, (name, value) in enumerate(values.items()):
        spotter(*search, name, "--name", f"s{number}", script)
        assert result(trials(spotter, f"s{number}")[0]) == value


def test_the_exact_name_wins_and_one_longer_name_stands_in(spotter):
    search = ["tune", "--minimize", "loss", "--space", "x=0:1", "--trials", 1, "--name"]
    for name, lines in {
        "exact": "'train loss: 1' 'val loss: 2, loss: 3' 'best loss: 4'",
        "longer": "'epoch 1 Val loss: 9' 'epoch 2 val loss: 3'",
        "counted": "'epoch1 loss: 9' 'opt=sgd loss: 8' 'train.py:3 epoch2 loss: 3'",
    }.items():
        spotter(*search, name, spotter.script(f"printf '%s\\n' {lines}", "print.sh"))
        assert result(trials(spotter, name)[0]) == 3


@pytest.mark.parametrize(("plain", "code"), [("other", 1), ("loss", 0)])
def test_scalars_of_two_series_are_not_mixed_either(spotter, plain, code):
    tags = f"""
    events = scalar("train/loss", 1, 1) + scalar("val/loss", 1, 2) + scalar("{plain}", 1, 3)
    append("/opt/ml/output/tensorboard/run", events)
    """
    script = spotter.script(EVENT_WRITER + tags)
    ran = spotter(*SEARCH, "--minimize", "loss", "--trials", 1, script, code=code)
    if code:
        assert "'loss' may be 'train/loss' or 'val/loss'" in ran.stderr
    else:
        assert result(trials(spotter)[0]) == 3


def test_a_trial_that_hangs_is_reported_and_is_not_the_best(spotter):
    script = """
        case $TRAINING_JOB_NAME in s-001-*) exec echo val_loss=2;; esac
        echo val_loss=1; exec sleep 600
    """
    limits = ["--trials", 2, "--stall-after", "1s", "--max-run", "8s"]
    ran = spotter(*SEARCH, *limits, spotter.script(script, "hang.sh"))
    assert "warning: trial 2: Stalled" in ran.stderr and "The time limit was reached" in ran.stderr
    assert result(spotter.describe("s")["BestTrainingJob"]) == 2
