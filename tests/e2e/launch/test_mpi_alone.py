"""MPI between two `train`s without an agent, by a secret or by the real sshd."""

import subprocess
from pathlib import Path

import pytest
from harness import wait_until
from pairs import SECRET, ends
from reduction import hosts_of

pytestmark = pytest.mark.full

BRIEF = {"SPOTTER_STOP_GRACE": "2s"}
IMPATIENT = {"SPOTTER_START_TIMEOUT": "1s"}


def hide_sshd(pair):
    subprocess.run([*pair.enter, "mount", "-t", "tmpfs", "none", "/usr/sbin"], check=True)


def test_a_secret_takes_the_place_of_sshd(pair):
    hide_sshd(pair)
    assert pair.run({}) == [1, 1]
    assert "needs /usr/sbin/sshd" in pair.failure(0) and "SPOTTER_SECRET" in pair.failure(0)

    assert pair.run(SECRET) == [0, 0]
    assert hosts_of(pair.ranks()) == ["algo-1", "algo-2"]
    assert SECRET["SPOTTER_SECRET"] not in str(pair.ranks())


def test_without_a_secret_the_images_sshd_serves(pair):
    """With Docker's privileges, which do not reach to the host's name."""
    assert pair.run({}, before=["setpriv", "--bounding-set=-sys_admin"]) == [0, 0]
    assert [rank["names"][1:] for rank in pair.ranks()] == [["algo-1"] * 2, ["algo-2"] * 2]
    assert not list(pair.hosts[0].output.rglob("*secret*"))
    networks = [*pair.enter, "ip", "netns", "pids"]
    for name in ("algo-1", "algo-2"):
        wait_until(lambda n=name: not subprocess.check_output([*networks, n]), "sshd to end")


def test_a_login_that_is_refused_is_the_reason(pair):
    Path(pair.spotter.folder, "ssh/key.pub").write_text("")
    master = pair.start(0, {})
    listening = [*pair.enter, "ss", "-N", "algo-1", "-Hltn", "sport = 22"]
    wait_until(lambda: subprocess.check_output(listening), "sshd")
    assert ends([pair.start(1, {"SPOTTER_START_TIMEOUT": "3s"}), master]) == [1, 1]
    for reason in map(pair.failure, (0, 1)):
        assert "no login to host algo-1 within 3s" in reason and "Permission denied" in reason


def test_a_wrong_secret_is_refused(pair):
    master = pair.start(0, SECRET)
    listening = [*pair.enter, "ss", "-N", "algo-1", "-Hltn"]
    wait_until(lambda: subprocess.check_output(listening), "the master")
    assert ends([pair.start(1, {"SPOTTER_SECRET": "another"} | IMPATIENT)]) == [1]
    assert "algo-1" in pair.failure(1) and "secret" in pair.failure(1)
    assert ends([master, pair.start(1, SECRET)]) == [0, 0]


def test_a_worker_that_never_comes_is_named(pair):
    assert ends([pair.start(0, SECRET | IMPATIENT)]) == [1]
    assert "host algo-2 did not join the job within 1s" in pair.failure(0)


@pytest.mark.parametrize("guilty", [0, 1])
def test_both_hosts_fail_with_either_rank(pair, guilty):
    pair.job(f"""
        from mpi4py import MPI
        MPI.COMM_WORLD.barrier()
        assert MPI.COMM_WORLD.rank != {guilty}, "bad batch"
        MPI.COMM_WORLD.barrier()
    """)
    assert 0 not in pair.run(SECRET | BRIEF)
    assert all("AssertionError: bad batch" in pair.failure(index) for index in (0, 1))


@pytest.mark.parametrize("dead", [0, 1])
def test_a_host_that_dies_is_named(pair, dead):
    env = SECRET | BRIEF | {"GATE": "/nowhere"}
    trains = [pair.start(0, env), pair.start(1, env)]
    wait_until(lambda: len(list(pair.spotter.work.glob("*/model/rank-*"))) == 2, "both ranks")
    trains[dead].kill()
    assert 0 not in ends(trains)
    assert f"host algo-{dead + 1} has died" in pair.failure(1 - dead)
