"""The mirror beside a writer that is alive, slow, hasty or dying."""

import os
import select
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness import BINARY, RELEASE_BINARY, wait_until, write
from prefixes import S3Prefix, crc32c, snapshot, stop, torch_like
from stores import Minio

EVENTS = "events.out.tfevents.1.host"
KIB_PER_FILE = 2.5  # as docs/reference/checkpoints.md states


@pytest.fixture
def ckpt(spotter):
    (spotter.work / "ckpt").mkdir()
    return spotter.work / "ckpt"


def start(spotter, prefix):
    child = spotter.start("sync", "ckpt", prefix.uri)
    child.said = wait_to_hear(child, "mirroring")
    return child


def run_script(spotter, prefix, script, wait=True, **options):
    write(spotter.work / "train.py", script)
    words = ["sync", "ckpt", prefix.uri, "--", sys.executable, "train.py"]
    return (spotter if wait else spotter.start)(*words, **options)


def wait_to_hear(child, text):
    heard = bytearray()

    def has_said():
        if select.select([child.stderr], [], [], 0)[0]:
            heard.extend(os.read(child.stderr.fileno(), 4096))
        return text.encode() in heard

    wait_until(has_said, repr(text))
    return heard.decode()


def let_it_look(prefix, ckpt):
    """Returns once the mirror has passed over all that was written before, for over two seconds."""
    text = f"{time.monotonic()}\n"
    prefix.wait_for("tick.log", write(ckpt / "tick.log", text).read_bytes())


def save_like_trainer(folder, step, state=True):
    folder.mkdir()
    for name in ("model.safetensors", "training_args.bin", "optimizer.pt"):
        (folder / name).write_bytes(torch_like(step))
    if state:
        write(folder / "trainer_state.json", f'{{"global_step": {step}}}')


def test_a_save_without_its_marker_waits_and_is_not_resumed_from(spotter, prefix, ckpt):
    save_like_trainer(ckpt / "checkpoint-10", 10)
    child = run_script(spotter, prefix, "import signal; signal.pause()", wait=False)
    prefix.wait_for("checkpoint-10/trainer_state.json", b'{"global_step": 10}')
    save_like_trainer(ckpt / "checkpoint-20", 20, state=False)
    let_it_look(prefix, ckpt)
    assert "checkpoint-20" not in prefix.restored()

    assert "stored as unfinished" in stop(child, code=143)
    assert prefix.unfinished()["checkpoint-20/optimizer.pt"] == torch_like(20)
    for folder in ("ckpt", "elsewhere"):
        listing = spotter("sync", folder, prefix.uri, "--", "ls", folder).stdout
        assert listing.split() == ["checkpoint-10", "tick.log"]


def test_a_pause_between_fixed_names_commits_no_half(spotter, folder_prefix, ckpt):
    (ckpt / "model.pt").write_bytes(torch_like(1))
    (ckpt / "optimizer.pt").write_bytes(torch_like(1))
    child = start(spotter, folder_prefix)
    folder_prefix.wait_for("optimizer.pt", torch_like(1))
    (ckpt / "model.pt").write_bytes(torch_like(2))
    let_it_look(folder_prefix, ckpt)
    assert folder_prefix.read("model.pt") == torch_like(1)
    (ckpt / "optimizer.pt").write_bytes(torch_like(2))
    folder_prefix.wait_for("model.pt", torch_like(2))
    assert folder_prefix.restored()["optimizer.pt"].content == torch_like(2)
    stop(child)


@pytest.mark.parametrize(
    ("first", "second", "length", "kept"),
    [
        (torch_like(1), torch_like(2), 2000, False),
        (torch_like(1), torch_like(2), 0, False),
        (torch_like(1), torch_like(2), None, True),
        (b"\1" * 9000, b"\2" * 9000, 5000, False),
    ],
    ids=["cut zip", "truncated", "whole zip", "unknown format"],
)
def test_a_dying_writer_commits_only_what_is_provably_whole(
    spotter, folder_prefix, ckpt, first, second, length, kept
):
    (ckpt / "model").write_bytes(first)
    run_script(spotter, folder_prefix, "")
    (spotter.work / "next").write_bytes(second[:length])
    script = """
        import os
        os.write(os.open("ckpt/model", os.O_WRONLY | os.O_TRUNC), open("next", "rb").read())
        os.kill(os.getpid(), 9)
    """
    run_script(spotter, folder_prefix, script, code=137)
    spotter("sync", "--once", "ckpt", folder_prefix.uri)
    expected = second if kept else first
    assert folder_prefix.restored()["model"].content == expected
    assert folder_prefix.states() == ["whole" if kept else "unfinished", "whole"]
    assert folder_prefix.files(save=2) == {"model": second[:length]}
    run_script(spotter, folder_prefix, "")
    assert (ckpt / "model").read_bytes() == expected


@pytest.mark.parametrize("flush_first", [False, True])
def test_a_torn_file_is_not_resumed_from_after_sync_itself_was_killed(
    spotter, folder_prefix, ckpt, flush_first
):
    write(ckpt / "model", "a whole save")
    run_script(spotter, folder_prefix, "")
    script = """
        import os, signal
        os.write(os.open("ckpt/model", os.O_WRONLY | os.O_TRUNC), b"half a")
        os.kill(os.getppid(), 9)
        signal.pause()
    """
    run_script(spotter, folder_prefix, script, code=-9)
    if flush_first:
        assert "as unfinished" in spotter("sync", "--once", "ckpt", folder_prefix.uri).stderr
    assert ("displaced" in run_script(spotter, folder_prefix, "").stderr) != flush_first
    assert (ckpt / "model").read_text() == "a whole save"


def test_after_a_clean_exit_every_file_is_stored(spotter, folder_prefix, ckpt):
    save_like_trainer(ckpt / "checkpoint-1", 1, state=False)
    (ckpt / ".tmpAbC123").write_bytes(torch_like(1)[:100])
    run_script(spotter, folder_prefix, "")
    assert folder_prefix.restored() == snapshot(ckpt)


@pytest.mark.parametrize("names", [["model"], ["a", "b", "c"]], ids=["one file", "a set"])
def test_a_writer_that_never_rests_still_gets_whole_commits(spotter, folder_prefix, ckpt, names):
    for order, name in enumerate(names):
        (ckpt / name).write_bytes(b"%016d" % 0 * 4096)
        os.utime(ckpt / name, (order, order))
    run_script(spotter, folder_prefix, "")
    script = f"""
        import itertools, time
        for step in itertools.count(1):
            for name in {names}:
                with open("ckpt/" + name, "wb") as file:
                    file.write(b"%016d" % step * 4096)
                time.sleep(0.005)
    """
    child = run_script(spotter, folder_prefix, script, wait=False)
    before = folder_prefix.read(names[0])
    wait_until(lambda: folder_prefix.read(names[0]) != before, "a commit")
    stop(child, code=143)
    [content] = {item.content for item in folder_prefix.restored().values()}
    assert content == content[:16] * 4096 != before


def test_saves_that_are_rotated_away_at_once_still_get_commits(spotter, folder_prefix, ckpt):
    script = """
        import itertools, os, shutil, time
        for step in itertools.count(1):
            os.mkdir(f"ckpt/step-{step}")
            for name in "abc":
                with open(f"ckpt/step-{step}/{name}", "w") as file:
                    file.write(f"step-{step}")
            shutil.rmtree(f"ckpt/step-{step - 1}", ignore_errors=True)
            time.sleep(0.2)
    """
    child = run_script(spotter, folder_prefix, script, wait=False)
    wait_until(lambda: "whole" in folder_prefix.states(), "a whole save")
    stop(child, code=143)
    found = folder_prefix.restored()
    saves = [name for name in found if "/" not in name]
    assert saves
    assert all(found[f"{save}/{name}"].content == save.encode() for save in saves for name in "abc")


def test_a_file_that_is_never_closed_holds_up_no_others(spotter, folder_prefix, ckpt):
    script = """
        import time
        for number in range(10):
            open(f"ckpt/still-{number}", "w").write("still")
        with open("ckpt/busy", "wb", buffering=0) as file:
            while True:
                file.write(bytes(1))
                time.sleep(0.01)
    """
    child = run_script(spotter, folder_prefix, script, wait=False)
    folder_prefix.wait_for("still-9", b"still")
    assert set(folder_prefix.restored()) - {"busy"} == {f"still-{number}" for number in range(10)}
    stop(child, code=143)


def event(number):
    length = struct.pack("<Q", 8)
    crc = crc32c(length)
    masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
    return length + struct.pack("<IQI", masked, number, 0)


def test_an_open_event_file_goes_up_as_valid_prefixes(spotter, prefix, ckpt):
    child = start(spotter, prefix)
    with open(ckpt / EVENTS, "wb", buffering=0) as file:
        file.write(event(0) + event(1)[:10])
        (ckpt / "model.pt").write_bytes(torch_like(1))
        prefix.wait_for("model.pt", torch_like(1))
        prefix.wait_for(EVENTS, event(0))
        file.write(event(1)[10:] + event(2)[:20])
        prefix.wait_for(EVENTS, event(0) + event(1))
    stop(child)
    assert prefix.read(EVENTS) == event(0) + event(1)


def test_a_script_sees_only_its_own_files_as_they_come_and_go(spotter, folder_prefix, ckpt):
    script = f"""
        import itertools, os, time
        open("ckpt/model", "w").write("saved")
        for step in itertools.count():
            name = f"scratch-{{step}}.tmp"
            os.mkdir("ckpt/work")
            open("ckpt/" + name, "w").write("x")
            assert sorted(os.listdir("ckpt")) == ["model", name, "work"]
            [os.stat("ckpt/" + each) for each in os.listdir("ckpt")]
            os.remove("ckpt/" + name)
            os.rmdir("ckpt/work")
            time.sleep(0.002)
            if os.path.exists("{folder_prefix.root}/model"):
                break
    """
    assert run_script(spotter, folder_prefix, script).stderr == ""
    assert (folder_prefix.plain(), folder_prefix.extras()) == (["model"], [])


def test_the_folder_may_be_removed_and_made_again(spotter, folder_prefix, ckpt):
    child = start(spotter, folder_prefix)
    for step in (1, 2):
        shutil.rmtree(ckpt)
        write(ckpt / f"step-{step}.pt", "save")
        folder_prefix.wait_for(f"step-{step}.pt", b"save")
    stop(child)
    assert folder_prefix.plain() == ["step-2.pt"]


@pytest.mark.parametrize("limit", ["watches", "instances"])
def test_changes_are_found_without_events(spotter, folder_prefix, ckpt, limit):
    # The limit is that of a user namespace, which is the test's own.
    script = f'echo 0 > /proc/sys/user/max_inotify_{limit} && exec "$@"'
    spotter.prefix = ["unshare", "-r", "sh", "-c", script, "sh", BINARY]
    child = start(spotter, folder_prefix)
    for text in ("one", "two"):
        write(ckpt / "deep/model", text)
        folder_prefix.wait_for("deep/model", text.encode())
    assert (child.said + stop(child)).count("found by scanning") == 1


def test_changes_are_found_after_events_were_lost(spotter, folder_prefix, ckpt):
    noise = [write(ckpt / name, "noise") for name in "ab"]
    child = start(spotter, folder_prefix)
    folder_prefix.wait_for("b", b"noise")
    child.send_signal(signal.SIGSTOP)
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 10):
        noise[number % 2].chmod(0o644)
    write(ckpt / "new/model", "unannounced")
    child.send_signal(signal.SIGCONT)
    folder_prefix.wait_for("new/model", b"unannounced")
    stop(child)


def test_without_leases_close_events_serve_and_that_is_said_once(spotter, folder_prefix, ckpt):
    write(ckpt / "first", "whole")
    give_away = [] if os.geteuid() == 0 else ["sudo", "-n"]
    with open(write(ckpt / "model", "old"), "r+b", buffering=0) as file:
        subprocess.run([*give_away, "chown", "65534", ckpt / "first", ckpt / "model"], check=True)
        spotter.prefix = ["unshare", "-r", BINARY]
        child = start(spotter, folder_prefix)
        folder_prefix.wait_for("model", b"old")
        file.write(b"half")
        let_it_look(folder_prefix, ckpt)
        assert folder_prefix.read("model") == b"old"
        file.write(b" and half")
    folder_prefix.wait_for("model", b"half and half")
    assert (child.said + stop(child)).count("no file leases") == 1


@pytest.mark.full
def test_twenty_thousand_files_arrive_in_little_memory(spotter, folder_prefix, ckpt):
    spotter.prefix = ["prlimit", "--nofile=256", RELEASE_BINARY]
    child = start(spotter, folder_prefix)

    def peak_kib():
        status = Path(f"/proc/{child.pid}/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0])

    def add(first, count):
        for number in range(first, first + count, 2):
            (ckpt / f"{EVENTS}.{number}").write_bytes(event(number))
            (ckpt / f"step-{number}.pt").write_bytes(b"%d" % number)
        wait_until(lambda: len(os.listdir(folder_prefix.root)) > first + count, "every file", 280)
        let_it_look(folder_prefix, ckpt)
        (ckpt / "tick.log").unlink()

    add(0, 200)
    before_kib, descriptors = peak_kib(), len(os.listdir(f"/proc/{child.pid}/fd"))
    add(200, 20_000)
    assert peak_kib() - before_kib < 20_000 * KIB_PER_FILE
    wait_until(lambda: len(os.listdir(f"/proc/{child.pid}/fd")) <= descriptors, "idle descriptors")
    stop(child)
    assert folder_prefix.restored() == snapshot(ckpt)


def holds_lease(child):
    return f" {child.pid} " in "".join(
        line for line in Path("/proc/locks").read_text().splitlines() if "LEASE" in line
    )


@pytest.mark.full
def test_a_frozen_store_stops_no_training_and_is_reported(spotter, ckpt):
    with Minio(spotter.folder / "minio") as server:
        prefix = S3Prefix(spotter, server)
        versions = [torch_like(step, 64 << 20) for step in range(3)]
        (ckpt / "model.pt").write_bytes(versions[0])
        child = start(spotter, prefix)
        prefix.wait_for("model.pt", versions[0])

        os.kill(server.pid, signal.SIGSTOP)
        thaw_at = time.monotonic() + 60
        (ckpt / "model.pt").write_bytes(versions[1])
        wait_to_hear(child, "lagging by")
        assert holds_lease(child)
        (ckpt / "model.pt").write_bytes(versions[2])
        assert time.monotonic() < thaw_at, "the writer waited for the store"
        time.sleep(thaw_at - time.monotonic())
        os.kill(server.pid, signal.SIGCONT)
        server.client.close()  # MinIO now drops the connections that were idle

        def has_newest():
            found = prefix.read("model.pt")
            assert found in versions
            return found == versions[2]

        wait_until(has_newest, "the newest version")
        wait_to_hear(child, "caught up")
        stop(child)
        assert prefix.plain() == ["model.pt"]


@pytest.mark.full
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "silent"])
def test_with_the_store_gone_a_stop_ends_and_says_how_to_finish(spotter, ckpt, fate):
    with Minio(spotter.folder / "minio") as server:
        prefix = S3Prefix(spotter, server)
        write(ckpt / "step-1.pt", "old")
        child = spotter.start("sync", "--upload-timeout", "3s", "ckpt", prefix.uri)
        prefix.wait_for("step-1.pt", b"old")
        os.kill(server.pid, fate)
        write(ckpt / "step-2.pt", "new")
        (ckpt / "step-1.pt").unlink()
        assert f"finish with: spotter sync --once {ckpt} {prefix.uri}" in stop(child, code=1)
        server.restart()
        spotter("sync", "--once", "ckpt", prefix.uri)
        assert prefix.plain() == ["step-2.pt"]
