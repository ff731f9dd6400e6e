"""What File inputs cost: the bytes of a second job, and the time of a first beside `restore`."""

import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from delay_line import FAR, DelayLine
from harness import Spotter
from movers import PROGRAMS, SPOTTER, checksums, fill
from overheads import run, seconds, user
from stores import Minio
from table import Cost, Row, medians, timed

KIB, GIB = 1 << 10, 1 << 30
ROUND_TRIP_S = 0.02

# It notes when it began, and then what it was given.
SCRIPT = """
    import time
    began = time.monotonic()
    import os, subprocess, sys
    folder = os.environ["SM_CHANNEL_TRAINING"]
    with open(sys.argv[1], "w") as report:
        print(began, file=report, flush=True)
        subprocess.run(["cksum", *sorted(os.listdir(folder))], cwd=folder, stdout=report)
"""


def s5cmd(store: Minio, *args: object) -> Cost:
    return timed([PROGRAMS["s5cmd"], *args], env=store.env | {"S3_ENDPOINT_URL": store.endpoint})


def until_script(spotter: Spotter, uri: str, expected: bytes) -> Cost:
    """A job's cost, with the time from the command to the script's first line as its wall time."""
    report = spotter.folder / "report"
    script = spotter.script(SCRIPT).name
    launched = time.monotonic()
    cost = run(spotter, "-i", uri, script, report)
    began, found = report.read_bytes().split(b"\n", 1)
    if found != expected:
        raise RuntimeError("the script did not get what was stored")
    return replace(cost, wall_s=float(began) - launched)


def bytes_on_the_line() -> int:
    """In both directions, with every header."""
    (line,) = [line for line in Path("/proc/net/dev").read_text().splitlines() if "far:" in line]
    return int(line.split(":")[1].split()[0])


def run_twice_from_afar(folder: Path) -> None:
    DelayLine(ROUND_TRIP_S)
    data = fill(folder / "data", [16 * KIB] * 10_000)
    expected = checksums(data)
    jobs = []
    with Minio(folder / "minio") as store, user(folder) as spotter:
        uri = f"s3://{store.bucket()}/data/"
        s5cmd(store, "cp", f"{data}/", uri)
        spotter.prefix = [SPOTTER]
        spotter.env |= store.env | {"AWS_ENDPOINT_URL": f"http://{FAR}:{store.port}"}
        for _ in range(2):
            before = bytes_on_the_line()
            cost = until_script(spotter, uri, expected)
            jobs.append([bytes_on_the_line() - before, cost.wall_s])
    json.dump(jobs, sys.stdout)


def second_job(folder: Path) -> Iterator[Row]:
    """The jobs run in a network namespace of their own: see `run_twice_from_afar`."""
    argv = ["unshare", "--net", "--map-root-user", sys.executable, __file__, str(folder)]
    first, second = jobs = json.loads(subprocess.check_output(argv))
    detail = "; then ".join(f"{size / 1e6:.1f} MB, the script after {s:.2f} s" for size, s in jobs)
    work = "A second job on the same 10,000 x 16 KiB, 20 ms away"
    yield Row(work, "% of the first job's bytes", 100 * second[0] / first[0], 2, detail=detail)


def file_mode(folder: Path) -> Iterator[Row]:
    """`restore` can only fetch what Spotter has stored, which has a CRC. Inputs seldom have one."""
    data = fill(folder / "data", [GIB])
    expected = checksums(data)
    copy = folder / "copy"
    with Minio(folder / "minio") as store, user(folder) as spotter:
        spotter.prefix = [SPOTTER]
        spotter.env |= store.env
        bucket = f"s3://{store.bucket()}"
        spotter("sync", "--once", data, f"{bucket}/crc")
        s5cmd(store, "cp", f"{data}/", f"{bucket}/md5/")
        shutil.rmtree(data)

        def from_scratch(turn: partial[Cost]) -> Cost:
            shutil.rmtree(copy, ignore_errors=True)
            spotter("prune")
            subprocess.run(["sync", "--file-system", folder], check=True)
            return turn()

        jobs = {
            "File mode, with a CRC": partial(until_script, spotter, f"{bucket}/crc/", expected),
            "File mode, with MD5s": partial(until_script, spotter, f"{bucket}/md5/", expected),
        }
        turns = jobs | {
            "restore": partial(timed, [SPOTTER, "restore", f"{bucket}/crc", copy], env=spotter.env),
            "s5cmd": partial(s5cmd, store, "cp", f"{bucket}/md5/*", f"{copy}/"),
        }
        costs = medians(3, {name: partial(from_scratch, turn) for name, turn in turns.items()})
    for name in jobs:
        ratio = costs[name].wall_s / costs["restore"].wall_s
        shown = {key: costs[key] for key in (name, "restore", "s5cmd")}
        yield Row(
            f"1 GiB in {name}", "time to the script / restore's", ratio, 1, True, seconds(shown)
        )


if __name__ == "__main__":
    run_twice_from_afar(Path(sys.argv[1]))
