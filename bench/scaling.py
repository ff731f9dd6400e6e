"""Prints how CPU time and peak memory grow at ten times the usual files, log lines, jobs and hosts.

docs/internals/benchmarks.md has the method. Needs tests/e2e/support on PYTHONPATH.
"""

import argparse
import ctypes
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from harness import RELEASE_BINARY, Spotter, write
from many_hosts import simulate
from paging import copy_job
from serving import Serving
from table import Cost, Row, medians, show, timed

GROWTH = 10
ROUNDS = 3
STEADY = 1.5  # the target where the work does not grow: room for noise alone
PR_SET_CHILD_SUBREAPER = 36
GROUP = {"logGroupName": "/aws/sagemaker/TrainingJobs"}

# What is done, whether that work grows with the size, and one measurement of it.
Step = tuple[str, bool, Callable[[], Cost]]
Scenario = Callable[[Spotter, int], Iterator[Step]]


def command(spotter: Spotter, *args: object) -> Cost:
    """Counts the keeper and the agents too, which are orphans and so our children."""
    cost = timed([RELEASE_BINARY, *args], cwd=spotter.work, env=spotter.env)
    with suppress(ChildProcessError):
        while True:
            usage = os.wait4(-1, 0)[2]
            cpu_s = cost.cpu_s + usage.ru_utime + usage.ru_stime
            cost = Cost(cost.wall_s, cpu_s, max(cost.peak_mib, usage.ru_maxrss / 1024))
    return cost


def served(spotter: Spotter, ask: Callable[[Serving], None]) -> Cost:
    """What a new server spends on `ask`."""
    server = Serving(spotter, "--images", "host")
    cpu_clock = ~server.child.pid << 3 | 2  # as clock_getcpuclockid makes it
    wall_s, cpu_s = time.perf_counter(), time.clock_gettime(cpu_clock)
    ask(server)
    wall_s, cpu_s = time.perf_counter() - wall_s, time.clock_gettime(cpu_clock) - cpu_s
    status = Path(f"/proc/{server.child.pid}/status").read_text()
    server.stop()
    return Cost(wall_s, cpu_s, int(status.split("VmHWM:")[1].split()[0]) / 1024)


def fill(folder: Path, count: int) -> None:
    """Half of the files lie side by side, and half in folders of a hundred."""
    for n in range(count):
        write(folder / (f"part-{n // 200}" if n % 2 else "") / f"shard-{n}.bin", f"{n:<1024}")


def files(spotter: Spotter, count: int) -> Iterator[Step]:
    """Each round has new folders: ext4 is slow to make files where many have just been deleted."""
    data = spotter.folder / "data"
    prefixes: list[str] = []
    fill(data, count)
    script = spotter.script("", "run.sh")

    def sync(afresh: bool) -> Cost:
        if afresh:
            prefixes.append(tempfile.mkdtemp(dir=spotter.folder))
        write(data / "latest.bin", str(time.time()))
        return command(spotter, "sync", "--once", data, prefixes[-1])

    def restore() -> Cost:
        return command(spotter, "restore", prefixes[-1], tempfile.mkdtemp(dir=spotter.folder))

    def job(*args: object) -> Callable[[], Cost]:
        return lambda: command(spotter, "run", *args)

    yield "checkpoint files: `sync`", True, lambda: sync(afresh=True)
    yield "checkpoint files: a further `sync`", True, lambda: sync(afresh=False)
    yield "checkpoint files: `restore`", True, restore
    spotter.env["SPOTTER_EMBEDDED_STORE"] = str(spotter.folder)
    yield "objects in an input channel: `run`", True, job("-i", "s3://data/", script)
    saver = spotter.script(f"cp -rl {data}/. $SM_MODEL_DIR || cp -r {data}/. $SM_MODEL_DIR", "a.sh")
    yield "model files: `run`", True, job(saver)
    yield "source files: `run`", True, job(write(data / "run.sh", ""))


def lines(spotter: Spotter, count: int) -> Iterator[Step]:
    script = spotter.script(f"seq -f 'epoch 3 lr 0.0003 tokens/s 181000 loss %.0f' {count}", "a.sh")

    def run() -> Cost:
        spotter("rm", "a", code=None)
        return command(spotter, "run", "--name", "a", "--metric", r"loss=loss (\S+)", script)

    def read_all(server: Serving) -> None:
        (stream,) = server.logs.describe_log_streams(**GROUP)["logStreams"]
        query = GROUP | {"logStreamName": stream["logStreamName"], "startFromHead": True}
        read = 0
        while (page := server.logs.get_log_events(**query))["events"]:
            read += len(page["events"])
            query["nextToken"] = page["nextForwardToken"]
        assert read >= count

    yield "log lines: `run` with a metric", True, run
    yield "log lines: `logs`", True, lambda: command(spotter, "logs", "a")
    yield "log lines: `metrics`", True, lambda: command(spotter, "metrics", "a")
    yield "log lines: all pages of GetLogEvents", True, lambda: served(spotter, read_all)


def jobs(spotter: Spotter, count: int) -> Iterator[Step]:
    script = spotter.script("echo line", "run.sh")
    command(spotter, "run", "--name", "seed", script)
    copy_job(spotter, "seed", count - 1)
    for n in range(count - 1):
        (spotter.home / f"jobs/copy-{n}").symlink_to("seed")

    def listing(order: str, most: int) -> Callable[[], Cost]:
        def ask(server: Serving) -> None:
            pages = server.sagemaker.get_paginator("list_training_jobs").paginate(
                SortBy=order, PaginationConfig={"PageSize": 100, "MaxItems": most}
            )
            assert len(pages.build_full_result()["TrainingJobSummaries"]) == most

        return lambda: served(spotter, ask)

    def list_streams(server: Serving) -> None:
        pages = server.logs.get_paginator("describe_log_streams").paginate(**GROUP)
        assert len(pages.build_full_result()["logStreams"]) >= count

    yield "jobs: `ls`", True, lambda: command(spotter, "ls")
    yield "jobs: `describe`", False, lambda: command(spotter, "describe", "seed")
    yield "jobs: one more `run`", False, lambda: command(spotter, "run", script)
    yield "jobs: a page of ListTrainingJobs", False, listing("CreationTime", 100)
    yield "jobs: all pages of ListTrainingJobs, by status", True, listing("Status", count)
    yield "jobs: all pages of DescribeLogStreams", True, lambda: served(spotter, list_streams)


def hosts(spotter: Spotter, count: int) -> Iterator[Step]:
    script = spotter.script("echo line", "run.sh")
    yield "hosts: `run`", True, lambda: command(spotter, "run", "--hosts", count, script)


def simulated_hosts(spotter: Spotter, count: int) -> Iterator[Step]:
    def keep() -> Cost:
        shutil.rmtree(spotter.home, ignore_errors=True)
        cost = simulate(spotter, count, seconds=1)
        usage = os.wait4(-1, 0)[2]
        return Cost(cost.verdict_s, usage.ru_utime + usage.ru_stime, cost.peak_mib)

    yield "simulated hosts: the keeper, to its verdict", True, keep


def compare(scenario: Scenario, usual: int) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="spotter-usual-") as small,
        tempfile.TemporaryDirectory(prefix="spotter-grown-") as large,
        closing(Spotter(Path(small))) as first,
        closing(Spotter(Path(large))) as second,
    ):
        first.prefix = second.prefix = [RELEASE_BINARY]
        steps = zip(scenario(first, usual), scenario(second, GROWTH * usual), strict=True)
        for (work, grows, at_usual), (_, _, at_grown) in steps:
            a, b = medians(ROUNDS, {"usual": at_usual, "grown": at_grown}).values()
            work = f"{usual:,} to {GROWTH * usual:,} {work}"
            target = GROWTH if grows else STEADY
            times = f"{a.cpu_s * 1000:,.0f} ms, {b.cpu_s * 1000:,.0f} ms"
            yield Row(work, "growth of CPU time", b.cpu_s / a.cpu_s, target, detail=times)
            peaks = f"{a.peak_mib:.0f} MiB, {b.peak_mib:.0f} MiB"
            yield Row(work, "growth of peak memory", b.peak_mib / a.peak_mib, target, detail=peaks)


def main() -> None:
    usual = {files: 1000, lines: 50_000, jobs: 1000, hosts: 6, simulated_hosts: 100}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[scenario.__name__ for scenario in usual])
    only = parser.parse_args().only
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    chosen = [scenario for scenario in usual if only in (None, scenario.__name__)]
    show(row for scenario in chosen for row in compare(scenario, usual[scenario]))


if __name__ == "__main__":
    main()
