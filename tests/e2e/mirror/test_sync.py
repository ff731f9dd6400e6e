"""`spotter sync` and `spotter restore`: what goes up comes down, and what is refused."""

import json
import os
import shutil
import signal
import sys

import pytest
from harness import BINARY, wait_until, write
from prefixes import HEAD, FolderPrefix, S3Prefix, crc32c, snapshot, stop, torch_like


def test_everything_round_trips(spotter, prefix):
    src, dst = spotter.work / "src", spotter.work / "dst"
    names = [
        "a b+c%41.pt",
        "d/\u00e9\u4e16",
        "new\nline",
        "q?#&=",
        "d.z",
        "-",
        "back\\slash",
        "n" * 255,
    ]
    for name in [*names, os.fsdecode(b"latin\xe9"), "/".join(["long" * 50] * 6)]:
        write(src / name, f"{name!a}")
    (src / "large").write_bytes(os.urandom(17 << 20))
    (src / "nothing").touch()
    (src / "empty/inner").mkdir(parents=True)
    write(src / "run.sh", "true").chmod(0o750)
    write(src / "private/key", "secret").chmod(0o400)
    (src / "private").chmod(0o700)
    (src / "last.ckpt").symlink_to("d.z")
    (src / "dangling").symlink_to("nowhere")
    (src / "outside").symlink_to(write(spotter.folder / "elsewhere/file", "not ours").parent)
    for age, name in enumerate(["d", "empty", "large", "last.ckpt"]):
        os.utime(src / name, ns=(0, 10**18 + age), follow_symlinks=False)
    expected = snapshot(src)
    os.mkfifo(src / "pipe")

    spotter("sync", "--once", src, prefix.uri)
    spotter("restore", prefix.uri, dst)

    assert snapshot(dst) == expected
    assert all(prefix.read(name) == (src / name).read_bytes() for name in [*names, "large"])
    assert not [key for key in prefix.keys() if key.startswith("outside")]


def test_changes_and_deletes_follow_and_a_name_may_change_its_kind(spotter, prefix):
    src = spotter.work / "src"
    for step, name in enumerate(["x", "x/y", "x"]):
        shutil.rmtree(src / "x", ignore_errors=True)
        (src / "x").unlink(missing_ok=True)
        (src / f"step-{step - 1}.pt").unlink(missing_ok=True)
        for each in (name, "model", f"step-{step}.pt"):
            write(src / each, f"{each} {step}")
        spotter("sync", "--once", src, prefix.uri)
        assert prefix.plain() == sorted([name, "model", f"step-{step}.pt"])
        assert prefix.read("model") == f"model {step}".encode()
        assert prefix.restored() == snapshot(src)


def test_a_file_may_take_the_place_of_a_folder_that_it_never_held(spotter, prefix):
    write(spotter.work / "a/x/y/z", "old")
    write(spotter.work / "b/x", "new")
    for folder in "ab":
        spotter("sync", "--once", folder, prefix.uri)
    assert (prefix.files(), prefix.files(save=1)) == ({"x": b"new"}, {"x/y/z": b"old"})


def test_a_prefix_of_another_tool_is_taken_as_it_is_without_markers(spotter, prefix):
    for key in ("old/model.pt", "old/model.pt.sagemaker-uploaded", "x.sagemaker-uploading"):
        prefix.put(key, b"theirs")
    script = "ls old; echo ours > new.pt; touch new.pt.sagemaker-uploaded"
    done = spotter("sync", "ckpt", prefix.uri, "--", "sh", "-c", f"cd ckpt; {script}")
    assert done.stdout == "model.pt\n"
    assert "new.pt.sagemaker-uploaded" not in prefix.keys()
    assert sorted(prefix.restored()) == ["new.pt", "old", "old/model.pt"]


def test_an_empty_or_wrong_folder_never_empties_a_prefix(spotter, prefix):
    prefix.put("theirs.pt", b"theirs")
    write(spotter.work / "a/model.pt", "ours")
    write(spotter.work / "wrong/notes.txt", "notes")
    spotter("sync", "a", prefix.uri, "--", "rm", "a/theirs.pt", "a/model.pt")
    assert sorted(prefix.restored()) == ["model.pt", "theirs.pt"]
    write(spotter.work / "a/model.pt", "ours")
    spotter("sync", "a", prefix.uri, "--", "true")
    spotter("sync", "--once", "wrong", prefix.uri)
    shutil.rmtree(spotter.work / "a")
    write(spotter.work / "a/other.pt", "a new folder with the old name")
    spotter("sync", "--once", "a", prefix.uri)
    assert sorted(prefix.restored()) == ["model.pt", "notes.txt", "other.pt", "theirs.pt"]


def test_a_second_writer_is_told_and_a_killed_one_holds_nobody_up(spotter, prefix):
    write(spotter.work / "a/model.pt", "first")
    write(spotter.work / "b/model.pt", "second")
    first = spotter.start("sync", "a", prefix.uri)
    prefix.wait_for("model.pt", b"first")
    told = spotter("sync", "--once", "b", prefix.uri, code=1).stderr
    assert f"another writer (pid {first.pid} on " in told
    assert "another writer" in spotter("sync", "a", prefix.uri, code=2).stderr
    assert prefix.read("model.pt") == b"first"
    first.kill()
    wait_until(lambda: first.pid not in spotter.processes(), "the first writer to die")
    assert "waiting" not in spotter("sync", "--once", "b", prefix.uri).stderr
    assert prefix.read("model.pt") == b"second"


def test_a_writer_elsewhere_is_judged_by_its_renewals(spotter, folder_prefix):
    prefix = folder_prefix
    write(spotter.work / "a/model.pt", "first")
    write(spotter.work / "b/model.pt", "second")
    first = spotter.start("sync", "a", prefix.uri)
    prefix.wait_for("model.pt", b"first")
    spotter.prefix = ["unshare", "-rpf", "--mount-proc", BINARY]
    assert "another writer" in spotter("sync", "--once", "b", prefix.uri, code=1).stderr

    first.send_signal(signal.SIGSTOP)
    os.utime(prefix.root / HEAD, (0, 0))
    spotter("sync", "--once", "b", prefix.uri)
    write(spotter.work / "a/model.pt", "late")
    first.send_signal(signal.SIGCONT)
    assert "has taken over" in stop(first, code=1)
    assert prefix.restored()["model.pt"].content == prefix.read("model.pt") == b"second"


def test_restore_keeps_newer_work_and_shelters_older(spotter, folder_prefix):
    src, dst = spotter.work / "src", spotter.work / "dst"
    for name in ("newer", "older", "missing"):
        os.utime(write(src / name, "committed"), (2000, 2000))
    spotter("sync", src, folder_prefix.uri, "--", "true")
    write(dst / "newer", "local")
    write(dst / "extra", "local")
    os.utime(write(dst / "older", "local"), (1000, 1000))
    told = spotter("restore", folder_prefix.uri, dst).stderr
    found = {name: item.content for name, item in snapshot(dst).items()}
    assert found == {
        "newer": b"local",
        "extra": b"local",
        "older": b"committed",
        "missing": b"committed",
    }
    [sheltered] = spotter.home.glob("sync/*/displaced/*/older")
    assert sheltered.read_text() == "local"
    assert str(sheltered.parent) in told


def test_a_copied_store_restores_and_a_damaged_one_is_named(spotter, folder_prefix):
    src = spotter.work / "src"
    write(src / "a", "sound")
    (src / "model.pt").write_bytes(torch_like(1))
    spotter("sync", src, folder_prefix.uri, "--", "true")
    copy = FolderPrefix(spotter, spotter.folder / "copy")
    shutil.copytree(folder_prefix.root, copy.root, copy_function=shutil.copyfile)
    copy.put("stranger", b"added by hand")
    assert "such as stranger, belong to no save" in spotter("restore", copy.uri, "ok").stderr
    assert snapshot(spotter.work / "ok") == snapshot(src)

    flipped = bytearray(copy.read("model.pt"))
    flipped[500] ^= 1
    copy.put("model.pt", flipped)
    done = spotter("sync", "dst", copy.uri, "--", "echo", "trained", code=1)
    assert "model.pt is damaged" in done.stderr
    assert (done.stdout, os.listdir(spotter.work / "dst")) == ("", [])


def head_of(records, version=1):
    text = "".join(json.dumps(record) + "\n" for record in records).encode()
    first = {"format": version, "commit": 1, "turn": 1, "journal": [], "records": len(records)}
    return json.dumps(first | {"crc32c": crc32c(text)}).encode() + b"\n" + text


def test_a_manifest_cannot_write_outside_the_folder(spotter, folder_prefix):
    outside = spotter.folder / "outside"
    outside.mkdir()
    folder_prefix.put("link/file", b"x")
    file = {"type": "file", "mode": 0o644, "size": 1}
    for records, complaint in [
        ([file | {"path": "../../outside/file"}], "not a path inside"),
        ([file | {"path": f"{outside}/file"}], "not a path inside"),
        ([file | {"path": "file", "side": "../../../link/file"}], "a field is missing or wrong"),
        (
            [
                {"path": "link", "type": "link", "target": str(outside)},
                file | {"path": "link/file"},
            ],
            "link/file",
        ),
    ]:
        folder_prefix.put(HEAD, head_of(records))
        assert complaint in spotter("restore", folder_prefix.uri, "dst", code=1).stderr
        assert not os.listdir(outside)


def test_a_link_in_the_folder_is_not_written_through(spotter, folder_prefix):
    outside = spotter.folder / "outside"
    outside.mkdir()
    folder_prefix.put("d/file", b"x")
    (spotter.work / "dst").mkdir()
    (spotter.work / "dst/d").symlink_to(outside)
    spotter("restore", folder_prefix.uri, "dst")
    assert not os.listdir(outside)
    assert (spotter.work / "dst/d/file").read_text() == "x"


def test_a_newer_format_is_refused(spotter, folder_prefix):
    folder_prefix.put(HEAD, head_of([], version=4))
    for words in (["restore", folder_prefix.uri, "d"], ["sync", "--once", "d", folder_prefix.uri]):
        assert "upgrade Spotter" in spotter(*words, code=1).stderr


def test_a_full_disk_is_named_in_both_directions(spotter, folder_prefix):
    (spotter.work / "small").mkdir()
    (spotter.work / "src").mkdir()
    (spotter.work / "src/model.pt").write_bytes(torch_like(1, 4 << 20))
    spotter("sync", "src", folder_prefix.uri, "--", "true")
    script = 'mount -t tmpfs -o size=1m tmpfs small && exec "$@"'
    spotter.prefix = ["unshare", "-rm", "sh", "-c", script, "sh", BINARY]
    assert "No space left" in spotter("restore", folder_prefix.uri, "small/d", code=1).stderr
    told = spotter("sync", "src", "small/s", "--", "true", code=1).stderr
    assert "is full" in told
    assert f"finish with: spotter sync --once {spotter.work}/src small/s" in told


def test_a_file_that_cannot_be_read_is_named_and_the_rest_is_stored(spotter, folder_prefix):
    write(spotter.work / "src/open", "fine")
    write(spotter.work / "src/shut", "secret").chmod(0)
    spotter.prefix = ["unshare", "--user", BINARY]
    told = spotter("sync", "src", folder_prefix.uri, "--", "true", code=1).stderr
    assert "shut cannot be read: Permission denied" in told
    assert sorted(folder_prefix.restored()) == ["open"]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (["true"], 0),
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -9 $$"], 137),
        (["no-such"], 127),
    ],
)
def test_the_exit_code_is_the_commands(spotter, folder_prefix, command, code):
    spotter("sync", "ckpt", folder_prefix.uri, "--", *command, code=code)
    assert os.listdir(spotter.work / "ckpt") == []
    assert folder_prefix.keys() == []


def test_a_signal_reaches_the_command_and_its_last_save_is_stored(spotter, folder_prefix):
    script = """
        import signal, sys
        def save(*_):
            open("ckpt/model", "w").write("last words")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("ready", flush=True)
        signal.pause()
    """
    write(spotter.work / "train.py", script)
    child = spotter.start("sync", "ckpt", folder_prefix.uri, "--", sys.executable, "train.py")
    assert child.stdout.readline() == "ready\n"
    stop(child)
    assert folder_prefix.read("model") == b"last words"


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["sync", "--once", "missing", "store"], "there is no folder missing"),
        (["sync", "--once", ".", "../store", "--", "true"], "--once runs no command"),
        (["sync", "a", "a/copy"], "overlap"),
        (["sync", "..", "s3://bucket/x"], "set SPOTTER_HOME"),
        (["sync", "s3://bucket/x", "a"], "is not a local folder"),
        (["restore", "a", "s3://bucket/x"], "is not a local folder"),
    ],
)
def test_a_wrong_call_is_refused(spotter, words, complaint):
    assert complaint in spotter(*words, code=2).stderr


@pytest.mark.full
def test_a_missing_bucket_is_no_empty_prefix(spotter, minio):
    spotter.env |= minio.env
    done = spotter("sync", "d", "s3://no-such-bucket/x", "--", "echo", "trained", code=1)
    assert "no-such-bucket" in done.stderr
    assert done.stdout == ""


@pytest.mark.full
def test_seaweedfs_holds_commits_too(spotter, seaweedfs):
    prefix = S3Prefix(spotter, seaweedfs)
    src = spotter.work / "src"
    for step in range(2):
        write(src / f"step-{step}/weights", f"step {step}")
        (src / "large").write_bytes(torch_like(step, 17 << 20))
        spotter("sync", src, prefix.uri, "--", "rm", "-rf", src / f"step-{step - 1}")
        assert prefix.restored() == snapshot(src)
    assert prefix.plain() == ["large", "step-1/weights"]


def test_the_object_with_which_a_dead_writer_tested_the_store_is_deleted(spotter, minio):
    bucket, stray = minio.bucket(), "run/.spotter/probe-0123456789abcdef"
    minio.client.put_object(Bucket=bucket, Key=stray, Body=b"")
    write(spotter.work / "src/weights", "1")
    spotter("sync", "--once", "src", f"s3://{bucket}/run", env=minio.env)
    assert "run/weights" in minio.keys(bucket) and stray not in minio.keys(bucket)
