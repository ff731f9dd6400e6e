"""Several hosts on one checkpoint prefix, as lone `train`s and as one job."""

import ast
import json
import os
import shlex
import shutil
import signal

import pytest
from container import Container
from harness import DEADLINE_S, wait_until, write
from prefixes import HEAD, FolderPrefix, crc32c

# Runs each line of its host's FIFO as Python, in the checkpoint folder.
PUPPET = """
import os, pathlib, shutil, signal, sys, time
orders = os.path.abspath("../orders")
os.chdir(os.environ["SPOTTER_CHECKPOINT_DIR"])
def save(path, text="x"):
    pathlib.Path(path).parent.mkdir(exist_ok=True)
    pathlib.Path(path).write_text(text)
print(sorted(str(path) for path in pathlib.Path().rglob("*") if path.is_file()))
for line in open(orders):
    exec(line)
    print("done")
"""


class Host:
    def __init__(self, spotter, prefix, number, count, job):
        names = [f"algo-{n + 1}" for n in range(count)]
        self.ml = Container(spotter, f"{job}-{len(spotter.children)}")
        self.ml.hosts(names.pop(number), *names)
        self.ml.job("train.py", PUPPET)
        os.mkfifo(self.ml.base / "orders")
        self.env = {
            "SPOTTER_CHECKPOINTS": prefix.uri,
            "SM_STUDIO_LOCAL_MODE": "true",
            "TRAINING_JOB_NAME": job,
        }
        self.child = self.ml.start(env=self.env)

    def await_script(self):
        line = self.child.stdout.readline()
        assert line, self.child.stderr.read()
        self.restored = ast.literal_eval(line)
        self.orders = (self.ml.base / "orders").open("w", buffering=1)

    def do(self, code):
        print(code, file=self.orders)
        assert self.child.stdout.readline() == "done\n"

    def end(self, code=0):
        with self.orders:
            print(f"sys.exit({code})", file=self.orders)
        errors = self.child.communicate(timeout=DEADLINE_S)[1]
        assert self.child.returncode == code, errors
        return errors

    def stop(self):
        self.child.terminate()
        with self.orders:
            return self.child.communicate(timeout=DEADLINE_S)[1]

    def kill(self):
        self.child.kill()
        self.child.wait()
        self.orders.close()


def start(spotter, prefix, count, job="job"):
    hosts = [Host(spotter, prefix, number, count, job) for number in range(count)]
    for host in hosts:
        host.await_script()
    return hosts


def shards(step, count):
    return [f"step-{step}/rank{rank}.pt" for rank in range(count)]


def save_shards(hosts, step):
    for host, path in zip(hosts, shards(step, len(hosts)), strict=True):
        host.do(f"save({path!r})")


def test_a_save_replaces_the_last_only_when_every_host_has_stored_its_part(spotter, prefix):
    hosts = start(spotter, prefix, 3)
    save_shards(hosts, 1)
    wait_until(lambda: prefix.plain() == shards(1, 3), "the first save")
    save_shards(hosts[:2], 2)
    hosts[0].do("shutil.rmtree('step-1')")
    wait_until(lambda: prefix.states()[0] == "unfinished", "a part")
    wait_until(lambda: set(shards(2, 2)) <= set(prefix.unfinished()), "two parts")
    assert sorted(prefix.files()) == prefix.plain() == shards(1, 3)
    hosts[2].do("save('step-2/rank2.pt')")
    wait_until(lambda: prefix.plain() == shards(2, 3), "the second save")
    for host in hosts:
        host.end()
    assert (prefix.plain(), prefix.states()) == (shards(2, 3), ["whole", "whole"])
    assert sorted(prefix.files(save=1)) == shards(1, 3)


@pytest.mark.parametrize("count", [1, 3])
def test_any_number_of_hosts_resumes_from_the_last_whole_save(spotter, folder_prefix, count):
    prefix = folder_prefix
    first, second = start(spotter, prefix, 2)
    save_shards([first, second], 1)
    wait_until(lambda: prefix.plain() == shards(1, 2), "the first save")
    second.kill()
    first.do("save('step-2/rank0.pt', '{}'); shutil.rmtree('step-1')")
    first.end(1)

    hosts = start(spotter, prefix, count)
    assert [host.restored for host in hosts] == [shards(1, 2)] * count
    assert prefix.unfinished()["step-2/rank0.pt"] == b"{}"
    save_shards(hosts, 2)
    hosts[0].do("shutil.rmtree('step-1')")
    wait_until(lambda: prefix.plain() == shards(2, count), "the next save")
    for host in hosts:
        host.end()
    assert prefix.files() == dict.fromkeys(shards(2, count), b"x")


def test_the_first_host_commits_alone_if_no_other_saves(spotter, folder_prefix):
    folder_prefix.put("old.pt", b"old")
    first, ended, silent = start(spotter, folder_prefix, 3)
    ended.do("os.remove('old.pt'); os.mkdir('step-1')")
    ended.end()
    first.do("save('step-1/model.pt')")
    folder_prefix.wait_for("step-1/model.pt", b"x")
    silent.end()
    first.end()
    assert folder_prefix.plain() == ["old.pt", "step-1/model.pt"]


def test_other_writers_are_refused_while_any_host_lives(spotter, folder_prefix):
    first, second = start(spotter, folder_prefix, 2)
    first.end()
    refusal = f"another writer (pid {second.child.pid} on"
    assert refusal in spotter("sync", "--once", ".", folder_prefix.uri, code=1).stderr
    for number, job in [(0, "other"), (1, "job")]:
        intruder = Host(spotter, folder_prefix, number, 2, job).child
        assert refusal in intruder.communicate(timeout=DEADLINE_S)[1]
    second.end()
    assert folder_prefix.saves() == []


def test_shards_under_fixed_names_are_never_mixed(spotter, folder_prefix):
    hosts = start(spotter, folder_prefix, 2)
    for rank, host in enumerate(hosts):
        # Each save opens its file twice.
        host.do(f"save('rank{rank}', ''); time.sleep(0.1); save('rank{rank}', '[1]')")
    wait_until(lambda: folder_prefix.plain() == ["rank0", "rank1"], "the first save")
    hosts[0].do("time.sleep(2); save('rank0', '[2]')")
    hosts[1].do("save('rank1', '[2]')")
    folder_prefix.wait_for("rank0", b"[2]")
    hosts[1].do("save('rank1', '[3]')")
    hosts[0].kill()
    hosts[1].end(1)
    assert folder_prefix.files() == {"rank0": b"[2]", "rank1": b"[2]"}

    # A folder that outlasts its container must not resume from its own part.
    again = hosts[1].ml
    again.job("train.py", "print(open('../checkpoints/rank1').read())")
    assert again.run(env=hosts[1].env).stdout == "[2]\n"


def test_the_printed_command_finishes_one_hosts_part(spotter, folder_prefix):
    first, second = start(spotter, folder_prefix, 2)
    first.do("save('step-1/rank0.pt')")
    first.end()
    away = folder_prefix.root.with_name("away")
    folder_prefix.root.rename(away)
    folder_prefix.root.touch()
    second.do("save('step-1/rank1.pt')")
    second.orders.close()
    errors = second.child.communicate(timeout=DEADLINE_S)[1]
    folder_prefix.root.unlink()
    away.rename(folder_prefix.root)
    assert folder_prefix.files() == {}
    spotter(*shlex.split(errors.split("finish with: spotter ")[1].splitlines()[0]))
    assert folder_prefix.plain() == shards(1, 2)


def on_sigterm(host, code):
    host.do(f"signal.signal(signal.SIGTERM, lambda *_: ({code}, os._exit(0)))")


def test_a_stop_that_finds_the_hosts_at_different_steps_keeps_the_last_whole_save(
    spotter, folder_prefix
):
    hosts = start(spotter, folder_prefix, 2)
    for rank, host in enumerate(hosts):
        host.do(f"save('step-1/rank{rank}.pt')")
        on_sigterm(host, f"save('step-{rank + 2}/rank{rank}.pt'), shutil.rmtree('step-1')")
    wait_until(lambda: folder_prefix.plain() == shards(1, 2), "the first save")
    hosts[0].stop()
    assert "it lacks the part of host" in hosts[1].stop()
    assert sorted(folder_prefix.files()) == shards(1, 2)
    assert {"step-2/rank0.pt", "step-3/rank1.pt"} <= set(folder_prefix.unfinished())


def test_a_first_save_by_rank_0_alone_at_a_stop_is_committed(spotter, folder_prefix):
    hosts = start(spotter, folder_prefix, 2)
    on_sigterm(hosts[0], "save('model_rank0.pt')")
    for host in hosts:
        host.stop()
    assert folder_prefix.files() == {"model_rank0.pt": b"x"}


def test_the_last_flush_sends_again_what_something_has_deleted(spotter, folder_prefix):
    hosts = start(spotter, folder_prefix, 2)
    save_shards(hosts, 1)
    wait_until(lambda: folder_prefix.plain() == shards(1, 2), "the first save")
    for copy in folder_prefix.extras():
        (folder_prefix.root / copy).unlink(missing_ok=True)
    (folder_prefix.root / "step-1/rank1.pt").unlink()
    assert "sending them again" not in hosts[0].end()
    assert "sending them again" in hosts[1].end()
    assert sorted(folder_prefix.files()) == folder_prefix.plain() == shards(1, 2)


def test_the_last_flush_fails_if_the_prefix_was_emptied(spotter, folder_prefix):
    host, _ = start(spotter, folder_prefix, 2)
    host.do("save('model.pt')")
    folder_prefix.wait_for("model.pt", b"x")
    shutil.move(folder_prefix.root, spotter.folder / "trash")
    host.orders.close()
    errors = host.child.communicate(timeout=DEADLINE_S)[1]
    assert host.child.returncode != 0
    assert "finish with: spotter" in errors


@pytest.mark.full
def test_a_host_that_froze_elsewhere_in_mid_commit_is_replaced_for_good(spotter, folder_prefix):
    prefix = folder_prefix
    first, frozen = start(spotter, prefix, 2)
    save_shards([first, frozen], 1)
    wait_until(lambda: prefix.plain() == shards(1, 2), "the first save")
    first.end(1)
    frozen.child.send_signal(signal.SIGSTOP)
    write(frozen.ml.base / "checkpoints/step-2/rank1.pt", "stale")
    head, body = map(json.loads, prefix.read(HEAD).splitlines())
    head["writer"] = body["run"]["seats"][1]["writer"]
    head["writer"]["pid_space"] = "elsewhere"
    text = json.dumps(body).encode() + b"\n"
    prefix.put(HEAD, json.dumps(head | {"crc32c": crc32c(text)}).encode() + b"\n" + text)

    hosts = start(spotter, prefix, 2, "next")
    assert [host.restored for host in hosts] == [shards(1, 2)] * 2
    hosts[0].do("save('step-2/rank0.pt')")
    frozen.child.send_signal(signal.SIGCONT)
    assert "has taken over" in frozen.stop()
    hosts[1].do("save('step-2/rank1.pt')")
    assert all("waiting up to 30s" in host.end() for host in hosts)
    assert prefix.files() == dict.fromkeys(shards(1, 2) + shards(2, 2), b"x")
    assert prefix.plain() == [*shards(1, 2), *shards(2, 2)]


def test_a_job_shows_the_wait_as_lag_and_keeps_each_hosts_events(spotter):
    script = """
        import os, pathlib, time
        host = os.environ["SM_CURRENT_HOST"]
        pathlib.Path(os.environ["SPOTTER_TENSORBOARD_DIR"], f"events.out.tfevents.1.{host}").touch()
        while host == "algo-2" and not os.path.exists(os.environ["GO"]):
            time.sleep(0.02)
        pathlib.Path(os.environ["SPOTTER_CHECKPOINT_DIR"], f"rank{host[-1]}.pt").write_text(host)
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.02)
    """
    go = spotter.folder / "go"
    spotter("run", "-d", "--name", "a", "--hosts", 2, "-e", f"GO={go}", spotter.script(script))
    prefix = FolderPrefix(spotter, spotter.stored("a", "checkpoints"))

    def mirror():
        return spotter.describe("a")["Spotter"]["Mirror"]

    wait_until(lambda: prefix.states() == ["unfinished"], "a part")
    wait_until(lambda: mirror()["LagSeconds"] >= 2, "the lag to grow")
    assert (mirror()["PendingBytes"], mirror()["LastCommitTime"]) == (6, None)
    go.touch()
    spotter("wait", "a")
    assert prefix.plain() == ["rank1.pt", "rank2.pt"]
    assert (mirror()["LagSeconds"], mirror()["PendingBytes"]) == (0, 0)
    assert len(list(spotter.stored("a").rglob("*tfevents*"))) == 2


def test_a_crash_keeps_each_hosts_share_of_the_save_that_it_has_just_deleted(
    spotter, folder_prefix
):
    """Each host still has its copy of the other's first save, which is in no commit any more."""
    for rank in range(2):
        folder_prefix.put(f"rank{rank}/step-1/model", b"1")
    hosts = start(spotter, folder_prefix, 2)
    second = [f"rank{rank}/step-2/model" for rank in range(2)]
    for rank, host in enumerate(hosts):
        host.do(f"save({second[rank]!r}, '[2]'); shutil.rmtree('rank{rank}/step-1')")
    wait_until(lambda: folder_prefix.plain() == second, "the second save")
    hosts[1].do("shutil.rmtree('rank1/step-2')")
    for host in hosts:
        host.end(1)
    assert folder_prefix.files() == dict.fromkeys(second, b"[2]")
