"""However a script ends, `run`, `train`, `sync` and a container come to the same result."""

import os
from dataclasses import dataclass

import pytest
from container import Container
from harness import TOOLS, write

# The store has step-1 at the start. Each script goes on to save step-2, whole or in part.
PRELUDE = """#!/bin/sh
cd "$SPOTTER_CHECKPOINT_DIR"
half() { mkdir -p step-2; echo a > step-2/a; }
whole() { half; echo b > step-2/b; }
train() { echo ready; while :; do sleep 0.05; done; }
"""


@dataclass
class Ending:
    script: str
    exit_code: int
    last_save: int
    is_stopped: bool = False


ENDINGS = {
    "exit 0": Ending("whole", 0, 2),
    "exception": Ending("half; echo 'ValueError: no' >&2; exit 1", 1, 1),
    "signal": Ending("half; kill -9 $$", 137, 1),
    "child that outlives the script": Ending(
        "half; sleep 1000 > step-2/b & until [ -e step-2/b ]; do sleep 0.05; done", 0, 1
    ),
    "stop with a handler that raises it again": Ending(
        "trap 'whole; trap - TERM; kill $$' TERM; train", 143, 2, True
    ),
    "stop without a handler": Ending("half; echo ready; exec sleep 1000", 143, 1, True),
    "stop with a handler": Ending("trap 'whole; exit 0' TERM; train", 0, 2, True),
    "stop that is ignored": Ending("trap '' TERM; half; train", 137, 1, True),
    "saver that outlives a stop": Ending(
        """
        save_aside() { trap '' TERM; half; exec sleep 1000; }
        trap 'save_aside & until [ -e step-2/a ]; do :; done; exit 0' TERM
        train
        """,
        0,
        1,
        True,
    ),
    # Like torchrun, this launcher kills its rank at a signal, so the rank must get it instead.
    "launcher": Ending(
        """
        [ -z "$TORCHELASTIC_RUN_ID" ] || { trap 'sleep 0.3; whole; exit 0' TERM; train; }
        TORCHELASTIC_RUN_ID=1 sh "$0" &
        trap "kill -9 $!; exit 1" TERM
        wait $!
        """,
        0,
        2,
        True,
    ),
}
GRACE = "2s"


def start_run(spotter, text, store, *options):
    options = options or [spotter.script(text, "train.sh")]
    return spotter.start("run", "--name=j", "--checkpoints", store, "--stop-grace", GRACE, *options)


def start_train(spotter, text, store):
    ml = Container(spotter)
    ml.job("train.sh", text.replace('"$0"', str(ml.code / "train.sh")))
    return ml.start({"SPOTTER_CHECKPOINTS": str(store), "SPOTTER_STOP_GRACE": GRACE})


def start_sync(spotter, text, store):
    live = spotter.work / "live"
    command = ["sh", spotter.script(text, "train.sh")]
    env = {"SPOTTER_CHECKPOINT_DIR": str(live)}
    return spotter.start("sync", "--stop-grace", GRACE, live, store, "--", *command, env=env)


def check(spotter, ending, start, is_job):
    store = spotter.work / "store"
    for name in "ab":
        write(spotter.work / "first/step-1" / name, f"{name}\n")
    spotter("sync", "--once", "first", store)

    child = start(spotter, PRELUDE + ending.script, store)
    if ending.is_stopped:
        assert child.stdout.readline() == "ready\n"
        spotter("stop", "j") if is_job else child.terminate()
    errors = child.communicate()[1]
    if is_job and ending.is_stopped:
        assert spotter.describe("j")["TrainingJobStatus"] == "Stopped"
    else:
        assert child.returncode == ending.exit_code, errors

    spotter("restore", store, "got")
    got = spotter.work / "got"
    files = sorted(str(path.relative_to(got)) for path in got.glob("*/*"))
    steps = range(1, ending.last_save + 1)
    assert files == [f"step-{step}/{name}" for step in steps for name in "ab"], errors


def in_code_folder(start):
    """A job's script is at a path that holds after it has changed its folder."""
    return lambda spotter, text, store: start(
        spotter, text.replace('"$0"', "/opt/ml/code/train.sh"), store
    )


@pytest.mark.parametrize("name", ENDINGS)
@pytest.mark.parametrize("way", ["run", "train", "sync"])
def test_on_the_host(spotter, way, name):
    start = {"run": in_code_folder(start_run), "train": start_train, "sync": start_sync}[way]
    check(spotter, ENDINGS[name], start, is_job=way == "run")


@pytest.mark.full
@pytest.mark.parametrize("name", ENDINGS)
def test_in_a_container(box, name):
    def start(spotter, text, store):
        return start_run(spotter, text, store, "--image", box.image(files={"bin/train": text}))

    check(box.spotter, ENDINGS[name], start, is_job=True)


@pytest.mark.full
def test_sync_lets_the_ranks_of_a_real_torchrun_save(spotter):
    script = spotter.script("""
        import os, pathlib, signal, time
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready", flush=True)
        sender = signal.sigwaitinfo([signal.SIGTERM]).si_pid
        pathlib.Path("live", os.environ["RANK"]).write_text(str(sender))
        """)
    torchrun = [TOOLS / "torch/bin/torchrun", "--standalone", "--nproc_per_node=1", script]
    child = spotter.start("sync", "live", "store", "--", *torchrun)
    assert child.stdout.readline() == "ready\n"
    child.terminate()
    child.communicate()
    assert child.returncode == os.EX_OK
    assert (spotter.work / "store/0").read_text() == str(child.pid)
