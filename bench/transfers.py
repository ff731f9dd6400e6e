"""How fast Spotter moves bytes beside s5cmd, rclone and the AWS CLI, and in how much memory."""

import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from delay_line import FAR, DelayLine
from harness import Spotter
from movers import PEERS, SPOTTER, Course, Results, fill
from overheads import user
from stores import Minio
from table import DEADLINE_S, Row

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FOLDERS = {"1 GiB": [GIB], "3,000 x 4 KiB": [4 * KIB] * 3000, "8 GiB": [8 * GIB]}
CPU_PEERS = ["s5cmd", "rclone"]
ROUND_TRIP_S = 0.05
MEMORY_MIB = 64
MEMORY_BYTES = 128 * MIB  # enough to keep every connection busy
SAMPLE_S = 0.05

SAVE_MODEL = """
    import os, shutil, sys
    shutil.copy(sys.argv[1], os.environ["SM_MODEL_DIR"])
"""
SAVE_CHECKPOINT = """
    import os, shutil, sys, time
    shutil.copy(sys.argv[1], os.environ["SPOTTER_CHECKPOINT_DIR"])
    while not os.path.exists(sys.argv[2]):
        time.sleep(0.05)
"""


def race(folder: Path, name: str, rounds: int, kept: list[str], host: str) -> dict[str, Results]:
    with Minio(folder / "minio") as store:
        course = Course(fill(folder / "data", FOLDERS[name]), store, f"http://{host}:{store.port}")
        return course.both_ways(rounds, kept)


def compare(results: Results, field: str, peers: list[str]) -> tuple[float, str]:
    """Our figure over the least of the peers', and all the figures in words."""
    seconds = {tool: getattr(cost, field) for tool, cost in results.items() if cost}
    words = [
        f"{tool} {seconds[tool]:.2f} s" if tool in seconds else f"{tool} lapped"
        for tool in ["spotter", *peers]
    ]
    best = min(seconds[tool] for tool in peers if tool in seconds)
    return seconds["spotter"] / best, ", ".join(words)


def memory_row(work: str, ways: dict[str, Results]) -> Row:
    peaks = {way: cost.peak_mib for way, results in ways.items() if (cost := results["spotter"])}
    detail = ", ".join(f"{way} {peak:.1f}" for way, peak in peaks.items())
    return Row(work, "resident MiB", max(peaks.values()), MEMORY_MIB, detail=detail)


def time_and_cpu(folder: Path, name: str, cpu_targets: dict[str, float]) -> Iterator[Row]:
    ways = race(folder, name, 3, CPU_PEERS, "127.0.0.1")
    for way, results in ways.items():
        ratio, detail = compare(results, "wall_s", PEERS)
        yield Row(f"{name} {way}", "time / the best peer's", ratio, 1, detail=detail)
        ratio, detail = compare(results, "cpu_s", CPU_PEERS)
        figure = "CPU / the less of s5cmd's and rclone's"
        yield Row(f"{name} {way}", figure, ratio, cpu_targets[way], detail=detail)
    yield memory_row(name, ways)


def throughput(name: str, ways: dict[str, Results], note: str = "") -> Iterator[Row]:
    for way, results in ways.items():
        ratio, detail = compare(results, "wall_s", PEERS)
        yield Row(f"{name} {way}{note}", "speed / the best peer's", 1 / ratio, 0.9, False, detail)
    yield memory_row(name + note, ways)


def large_file(folder: Path) -> Iterator[Row]:
    return time_and_cpu(folder, "1 GiB", {"up": 0.5, "down": 0.8})


def small_files(folder: Path) -> Iterator[Row]:
    return time_and_cpu(folder, "3,000 x 4 KiB", {"up": 0.4, "down": 0.4})


def huge_file(folder: Path) -> Iterator[Row]:
    return throughput("8 GiB", race(folder, "8 GiB", 1, [], "127.0.0.1"))


def far_store(folder: Path) -> Iterator[Row]:
    """The races run in a network namespace of their own: see `race_from_afar`."""
    for number, name in enumerate(["1 GiB", "3,000 x 4 KiB"]):
        namespace = ["unshare", "--net", "--map-root-user"]
        argv = [*namespace, sys.executable, __file__, str(folder / str(number)), name]
        ways = pickle.loads(subprocess.check_output(argv))
        yield from throughput(name, ways, f", {ROUND_TRIP_S * 1000:.0f} ms away")


def race_from_afar(folder: str, name: str) -> None:
    DelayLine(ROUND_TRIP_S)
    pickle.dump(race(Path(folder), name, 3, [], FAR), sys.stdout.buffer)


def memory_mib(process: Path) -> float:
    """The peak of resident memory, and the files in memory that it has now, which that omits."""
    peak = int((process / "status").read_text().split("VmHWM:")[1].split()[0]) * KIB
    for fd in (process / "fd").iterdir():
        with suppress(OSError):
            if str(fd.readlink()).startswith("/memfd:"):
                peak += fd.stat().st_blocks * 512
    return peak / MIB


def sample(spotter: Spotter, *args: object) -> Iterator[float]:
    """While a command runs, gives the memory of the largest of Spotter's processes."""
    child = spotter.start(*args)
    deadline = time.monotonic() + DEADLINE_S
    while child.poll() is None:
        assert time.monotonic() < deadline, f"{args} did not end"
        sizes = [0.0]
        for process in (Path(f"/proc/{pid}") for pid in spotter.processes()):
            with suppress(OSError, IndexError):  # it has ended
                if (process / "exe").samefile(SPOTTER):
                    sizes.append(memory_mib(process))
        yield max(sizes)
        time.sleep(SAMPLE_S)
    assert child.returncode == 0, child.communicate()


def peaks_of(folder: Path, size: int) -> dict[str, float]:
    (data,) = fill(folder / "data", [size]).iterdir()
    with user(folder) as spotter, Minio(folder / "minio") as store:
        spotter.prefix = [SPOTTER]
        spotter.env |= store.env
        bucket, done = store.bucket(), folder / "done"
        uri = f"s3://{bucket}"

        def job(script: str, *options: str) -> Iterator[float]:
            yield from sample(spotter, "run", *options, spotter.script(script), data, done)

        def until_stored(samples: Iterator[float]) -> Iterator[float]:
            for mib in samples:
                if not done.exists() and store.keys(bucket, f"live/{data.name}"):
                    done.touch()
                yield mib

        transfers = {
            "`sync --once`": sample(spotter, "sync", "--once", data.parent, f"{uri}/saves"),
            "`restore`": sample(spotter, "restore", f"{uri}/saves", folder / "copy"),
            "A job's input": job("pass", "-i", f"{uri}/saves/"),
            "A job's model": job(SAVE_MODEL, "--output", uri),
            "The live mirror": until_stored(job(SAVE_CHECKPOINT, "--checkpoints", f"{uri}/live")),
        }
        peaks = {name: max(samples) for name, samples in transfers.items()}
    shutil.rmtree(folder)
    return peaks


def transfer_memory(folder: Path) -> Iterator[Row]:
    less, more = (peaks_of(folder / str(times), times * MEMORY_BYTES) for times in (1, 10))
    for name, peak in more.items():
        work, detail = f"{name}, 128 MiB and 1.25 GiB", f"{less[name]:.1f} and {peak:.1f} MiB"
        yield Row(work, "MiB of memory", max(less[name], peak), MEMORY_MIB)
        yield Row(work, "memory at ten times the bytes", peak / less[name], 1.1, detail=detail)


if __name__ == "__main__":
    race_from_afar(*sys.argv[1:])
