"""`train`s on several hosts, without an agent, act as one job."""

import signal

import pytest
from ranks import make_hosts

SCRIPT = """
    import os, signal, sys, time
    signal.signal(signal.SIGTERM, lambda *_: (print("saved"), sys.exit(0)))
    print("running")
    while not os.path.exists("finish"):
        if os.path.exists("raise"):
            raise ValueError("bad batch")
        time.sleep(0.02)
"""
INSIST = {"SPOTTER_SECRET": "known to both"}


def plain_hosts(spotter, env, script=SCRIPT):
    hosts = make_hosts(spotter, 2, "torch_distributed", script, env)
    for host in hosts:
        host.job("train.py")
    return hosts


def running(spotter, env=INSIST):
    hosts = [host.launch() for host in plain_hosts(spotter, env)]
    for host in hosts:
        host.wait_for("running")
    return hosts


def failure(host):
    assert not (host.output / "success").exists()
    return (host.output / "failure").read_text()


@pytest.mark.parametrize("index", [0, 1])
def test_a_host_that_never_starts_is_named(spotter, index):
    host = plain_hosts(spotter, {"SPOTTER_START_TIMEOUT": "1s"})[index].launch()
    host.finish(1)
    assert f"host 127.0.0.{2 - index} did not join the job within 1s" in failure(host)
    assert ("Connection refused" if index else "never called") in failure(host)


@pytest.mark.parametrize("index", [0, 1])
def test_unless_asked_a_plain_job_needs_no_other_host(spotter, index):
    host = plain_hosts(spotter, {})[index]
    host.tell("finish")
    host.launch().finish()


@pytest.mark.parametrize("first", [0, 1])
def test_a_host_that_ends_well_leaves_the_other_running(spotter, first):
    hosts = plain_hosts(spotter, INSIST)
    hosts[first].tell("finish")
    hosts[first].launch().wait_for("running")
    hosts[1 - first].launch().wait_for("running")
    hosts[1 - first].tell("finish")
    for host in hosts:
        host.finish()
        assert "saved" not in host.out


@pytest.mark.parametrize("guilty", [0, 1])
def test_every_host_fails_with_the_same_reason(spotter, guilty):
    hosts = running(spotter)
    hosts[guilty].tell("raise")
    for host in hosts:
        host.finish(1)
    assert "saved" in hosts[1 - guilty].out
    assert failure(hosts[0]) == failure(hosts[1])
    assert failure(hosts[0]).startswith("AlgorithmError: ValueError: bad batch")
    assert f"127.0.0.{guilty + 1}" in failure(hosts[0])


def test_a_host_that_cannot_start_its_script_tells_the_others_why(spotter):
    hosts = plain_hosts(spotter, INSIST)
    (hosts[1].code / "train.py").unlink()
    hosts[0].tell("finish")
    hosts[0].launch().wait_for("running")
    hosts[1].launch()
    for host in hosts:
        host.finish(1)
        assert "the entry point train.py is not in" in failure(host)


def test_a_stop_of_one_reaches_the_others_while_it_saves(spotter):
    script = """
        import glob, os, signal, sys, time
        def save(*_):
            open(os.path.expandvars("$TMPDIR/part-$SM_CURRENT_HOST"), "w").close()
            while len(glob.glob(os.path.expandvars("$TMPDIR/part-*"))) < 2:
                time.sleep(0.02)
            sys.exit()
        signal.signal(signal.SIGTERM, save)
        print("running")
        time.sleep(600)
    """
    hosts = plain_hosts(spotter, INSIST, script)
    for host in [host.launch() for host in hosts]:
        host.wait_for("running")
    hosts[1].child.send_signal(signal.SIGTERM)
    for host in hosts:
        host.finish()


def test_a_stop_of_all_is_no_failure(spotter):
    hosts = running(spotter)
    for host in hosts:
        host.child.send_signal(signal.SIGTERM)
    for host in hosts:
        host.finish()
        assert "saved" in host.out
