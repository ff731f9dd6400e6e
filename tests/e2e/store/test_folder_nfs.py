"""The folder store on an imitation of NFS, which programs/nfs_shim.c describes."""

import subprocess

import pytest
from harness import DEADLINE_S, PROGRAMS, wait_until, write


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "nfs.so"
    argv = ["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, PROGRAMS / "nfs_shim.c"]
    subprocess.run(argv, check=True)
    return library


@pytest.fixture
def nfs(spotter, folder_prefix, shim):
    """A prefix on NFS. `events()` gives what the shim has done."""
    log = write(spotter.folder / "nfs.log", "")
    spotter.env |= {"LD_PRELOAD": str(shim), "NFS_ROOT": folder_prefix.uri, "NFS_LOG": str(log)}
    spotter.env["ASAN_OPTIONS"] += ":verify_asan_link_order=0"
    folder_prefix.events = lambda: log.read_text().split()
    return folder_prefix


def contents(prefix):
    return {name: item.content for name, item in prefix.restored().items()}


def save_twice(spotter, prefix):
    for text in ("one", "two"):
        done = spotter("sync", "in", prefix.uri, "--", "sh", "-c", f"printf {text} > in/model")
        assert "warning" not in done.stderr
    assert contents(prefix) == {"model": b"two"}
    assert prefix.read("model") == b"two"
    assert not [key for key in prefix.keys() if ".spotter-draft" in key or ".nfs" in key]


def test_a_writer_does_not_hold_open_what_it_replaces(spotter, nfs):
    save_twice(spotter, nfs)
    assert not nfs.events()


def test_a_stale_handle_is_looked_up_again(spotter, nfs):
    spotter.env["NFS_STALE"] = "1"
    save_twice(spotter, nfs)
    assert "stale" in nfs.events()


def test_a_reader_waits_for_a_name_that_is_being_replaced(spotter, nfs):
    write(spotter.work / "in/model", "old")
    (spotter.work / "in/latest").symlink_to("model")  # only Spotter's records hold a link
    spotter("sync", "--once", "in", nfs.uri)
    write(spotter.work / "in/other", "new")
    earlier = len(nfs.events())
    sync = spotter.start(
        "sync", "--once", "in", nfs.uri, env={"NFS_BUSY": "1", "NFS_GAP_MS": "800"}
    )
    wait_until(lambda: len(nfs.events()) > earlier, "a rename to take its first step")
    assert contents(nfs).items() >= {"model": b"old", "latest": "model"}.items()
    assert sync.wait(DEADLINE_S) == 0


def test_several_hosts_go_on_committing(spotter, nfs):
    script = spotter.script(
        "echo $SM_CURRENT_HOST > /opt/ml/checkpoints/$SM_CURRENT_HOST", "run.sh"
    )
    done = spotter("run", "--hosts", 3, "--checkpoints", nfs.uri, script, env={"NFS_BUSY": "1"})
    assert contents(nfs) == {f"algo-{n}": b"algo-%d\n" % n for n in (1, 2, 3)}, done.stderr
    assert "gap" in nfs.events()
