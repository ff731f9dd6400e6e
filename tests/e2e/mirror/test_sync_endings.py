"""A death that is heard of late or not at all, and folders that have fallen behind their prefix."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from harness import DEADLINE_S, write
from prefixes import HEAD, FolderPrefix, contents, put, snapshot, torch_like


def trainer_save(step):
    weights = {f"checkpoint-{step}/training_args.bin": torch_like(step)}
    return weights, weights | {f"checkpoint-{step}/trainer_state.json": b'{"global_step": 1}'}


@pytest.mark.parametrize("command", ["sync", "run"])
def test_leftovers_of_a_dead_script_give_its_torn_file_no_time_to_settle(
    spotter, folder_prefix, command
):
    write(spotter.folder / "first/model", "a whole save")
    spotter("sync", spotter.folder / "first", folder_prefix.uri, "--", "true")
    folder = "ckpt" if command == "sync" else "/opt/ml/checkpoints"
    script = f"""
        import os, subprocess, time
        subprocess.Popen(["sleep", "60"])
        with open("{folder}/model", "w") as file:
            file.write("half a")
        time.sleep(0.3)
        os.kill(os.getpid(), 9)
    """
    write(spotter.work / "train.py", script)
    if command == "sync":
        spotter("sync", "ckpt", folder_prefix.uri, "--", sys.executable, "train.py", code=137)
    else:
        spotter("run", "--checkpoints", folder_prefix.uri, "train.py", code=137)
    assert folder_prefix.files() == {"model": b"a whole save"}


@pytest.mark.parametrize(
    ("first", "second", "code"),
    [
        ({"a.pt": torch_like(1), "b.pt": torch_like(1)}, {"a.pt": torch_like(2)}, 1),
        ({"a-1.pt": torch_like(1), "b-1.pt": torch_like(1)}, {"a-2.pt": torch_like(2)}, 1),
        ({"a.pt": torch_like(1)}, {"a.pt": torch_like(2)[:2000]}, 0),
        ({"a-1.pt": torch_like(1)}, {"a-2.pt": torch_like(2)[:2000]}, 0),
        (trainer_save(1)[1], trainer_save(2)[0], 0),
    ],
    ids=["fixed names", "numbered names", "0 but cut", "0 but next cut", "0 but no marker"],
)
def test_half_a_save_stays_out_whoever_comes_next(spotter, folder_prefix, first, second, code):
    put(spotter.work / "ckpt", first)
    put(spotter.work / "next", second)
    spotter("sync", "ckpt", folder_prefix.uri, "--", "true")
    script = f"cp -r next/* ckpt; exit {code}"
    told = spotter("sync", "ckpt", folder_prefix.uri, "--", "sh", "-c", script, code=code).stderr
    assert "save 2 is stored as unfinished" in told and "a restore gives save 1" in told
    assert folder_prefix.unfinished() == first | second
    spotter("sync", "--once", "ckpt", folder_prefix.uri)
    assert folder_prefix.files() == first
    spotter("restore", folder_prefix.uri, "ckpt")
    assert contents(snapshot(spotter.work / "ckpt")) == first


def test_the_command_that_a_failed_job_prints_finishes_its_flush(spotter, folder_prefix):
    first = {"a.pt": torch_like(1), "b.pt": torch_like(1)}
    put(spotter.folder / "first", first)
    spotter("sync", spotter.folder / "first", folder_prefix.uri, "--", "true")
    put(spotter.folder / "next", {"a.pt": torch_like(2), "eval/c.pt": torch_like(3)})
    store = folder_prefix.root
    script = f"""
        mv {store} {store}.away && touch {store}
        cp -r {spotter.folder}/next/* /opt/ml/checkpoints
        exit 1
    """
    write(spotter.work / "train.sh", script)
    words = ["--checkpoints", store, "--upload-timeout", "1s", "train.sh"]
    told = spotter("run", *words, code=1).stderr
    store.unlink()
    os.rename(f"{store}.away", store)
    command = shlex.split(re.search("spotter (sync --once .*)", told)[1])
    assert "stored as unfinished" in spotter(*command).stderr
    assert folder_prefix.files() == first
    assert folder_prefix.unfinished() == first | contents(snapshot(spotter.folder / "next"))


def test_the_last_flush_sends_again_what_the_store_has_lost(spotter, folder_prefix):
    put(spotter.work / "ckpt", trainer_save(1)[1] | {"best.pt": torch_like(0)})
    spotter("sync", "ckpt", folder_prefix.uri, "--", "true")
    script = f"cd {folder_prefix.root}; rm checkpoint-1/*.bin; echo > best.pt; exit 1"
    told = spotter("sync", "ckpt", folder_prefix.uri, "--", "sh", "-c", script, code=1).stderr
    assert "deleted or changed 2 of the stored files" in told
    assert folder_prefix.restored() == snapshot(spotter.work / "ckpt")
    assert folder_prefix.read("best.pt") == torch_like(0)
    assert (folder_prefix.states(), folder_prefix.extras()) == (["whole"], [])


def test_a_flush_fails_if_the_store_has_lost_its_journal(spotter, folder_prefix):
    put(spotter.work / "ckpt", {f"{number:0200}": b"x" for number in range(70)})
    spotter("sync", "ckpt", folder_prefix.uri, "--", "true")
    journal = (folder_prefix.root / HEAD).with_name("journal")
    told = spotter("sync", "ckpt", folder_prefix.uri, "--", "rm", "-r", journal, code=1).stderr
    assert f"something has deleted {journal}" in told


def test_a_save_that_was_unfinished_and_then_completed_is_newer_work(spotter, folder_prefix):
    half, whole = trainer_save(1)
    put(spotter.work / "next", half)
    spotter(
        "sync", "ckpt", folder_prefix.uri, "--", "sh", "-c", "cp -r next/* ckpt; exit 1", code=1
    )
    assert folder_prefix.unfinished() == half
    put(spotter.work / "ckpt", dict(whole.items() - half.items()))
    spotter("restore", folder_prefix.uri, "ckpt")
    assert contents(snapshot(spotter.work / "ckpt")) == whole


def test_an_old_folder_does_not_overwrite_later_work(spotter, folder_prefix):
    os.utime(write(spotter.work / "a/model", "day 1"), (1000, 1000))
    spotter("sync", "a", folder_prefix.uri, "--", "true")
    spotter("sync", "b", folder_prefix.uri, "--", "sh", "-c", "echo day 2 > b/model")
    assert "has a later model" in spotter("sync", "--once", "a", folder_prefix.uri, code=1).stderr
    assert folder_prefix.read("model") == b"day 2\n"

    # A script may go back on purpose, and the later file is then in the history.
    spotter("sync", "c", folder_prefix.uri, "--", "cp", "-p", "a/model", "c/model")
    spotter("restore", folder_prefix.uri, "b")
    assert (spotter.work / "b/model").read_text() == "day 1"
    assert folder_prefix.files(save=2) == {"model": b"day 2\n"}


def test_the_command_gets_what_the_last_writer_committed_as_it_left(spotter, folder_prefix):
    write(spotter.work / "a/model", "early")
    spotter("sync", "a", folder_prefix.uri, "--", "true")
    busy = FolderPrefix(spotter, spotter.folder / "busy")
    shutil.copytree(folder_prefix.root, busy.root)
    header, records = busy.read(HEAD).split(b"\n", 1)
    claimed = json.loads(header) | {"writer": {"id": "1", "host": "elsewhere"}}
    busy.put(HEAD, json.dumps(claimed).encode() + b"\n" + records)
    spotter("sync", "a", folder_prefix.uri, "--", "sh", "-c", "printf last > a/model")

    child = spotter.start("sync", "b", busy.uri, "--", "cat", "b/model")
    assert any("is still alive" in line for line in child.stderr)
    for key in sorted(folder_prefix.keys(), key=lambda key: key == HEAD):
        (busy.root / key).parent.mkdir(exist_ok=True)
        os.replace(folder_prefix.root / key, busy.root / key)
    assert child.communicate(timeout=DEADLINE_S)[0] == "last"
    assert busy.read("model") == b"last"
