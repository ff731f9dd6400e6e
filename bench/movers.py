"""Races Spotter and its peers with one folder, to MinIO and back, and checks what arrives."""

import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

from harness import TOOLS
from overheads import STATIC_BINARY
from stores import Minio
from table import DEADLINE_S, Cost, median, timed

SPOTTER = Path(os.environ.get("SPOTTER_BINARY", STATIC_BINARY))
PEERS = ["s5cmd", "aws", "rclone"]
PROGRAMS = {"spotter": SPOTTER} | {name: TOOLS / "peers/bin" / name for name in PEERS}
NOISE_BYTES = 16_777_259  # a prime, so that no two parts of a file are alike
LAPPED = 1.1  # times the best peer's time
REST_S = 1  # `sync --once` lets a younger file rest, in case its writer is not done
PREFIX = "saves"

# A tool's run, or None if it was stopped at the time limit.
Turn = Callable[[str, float], Cost | None]
Results = dict[str, Cost | None]


def fill(folder: Path, sizes: list[int]) -> Path:
    """Makes a folder of files that do not compress."""
    folder.mkdir(parents=True)
    noise = memoryview(random.Random(0).randbytes(NOISE_BYTES))
    at = 0
    for number, size in enumerate(sizes):
        with open(folder / f"file-{number}.bin", "wb") as file:
            while left := size - file.tell():
                at = (at + file.write(noise[at : at + left])) % NOISE_BYTES
    time.sleep(REST_S)
    return folder


def checksums(folder: Path) -> bytes:
    names = sorted(path.name for path in folder.glob("file-*"))
    return subprocess.check_output(["cksum", *names], cwd=folder, stdin=subprocess.DEVNULL)


def arguments(tool: str, source: str, target: str) -> list[str]:
    is_up = target.startswith("s3://")
    return {
        "spotter": ["sync", "--once", source, target] if is_up else ["restore", source, target],
        "s5cmd": ["cp", f"{source}/" if is_up else f"{source}/*", f"{target}/"],
        "aws": ["s3", "cp", "--recursive", "--only-show-errors", source, target],
        "rclone": ["copy", *(place.replace("s3://", ":s3:") for place in (source, target))],
    }[tool]


def environment(store: Minio, endpoint: str, home: Path) -> dict[str, str]:
    return dict(store.env) | {
        "PATH": "/usr/bin:/bin",
        "HOME": str(home),
        "AWS_ENDPOINT_URL": endpoint,
        "S3_ENDPOINT_URL": endpoint,
        "RCLONE_S3_ENDPOINT": endpoint,
        "RCLONE_S3_ENV_AUTH": "true",
        "RCLONE_S3_PROVIDER": "Minio",
    }


def race(turn: Turn, rounds: int, kept: Collection[str]) -> Results:
    """Each tool's median. A peer that is lapped in the first round is out, unless it is `kept`.

    The order rotates, and Spotter has the last turn of all.
    """
    costs: dict[str, list[Cost]] = {}
    best_s = float(DEADLINE_S)
    for tool in [*PEERS, "spotter"]:
        if cost := turn(tool, DEADLINE_S if tool in ("spotter", *kept) else LAPPED * best_s):
            costs[tool] = [cost]
            best_s = min(best_s, cost.wall_s)
    tools = list(costs)
    for number in range(1, rounds):
        first = (rounds - 1 - number) % len(tools)
        for tool in tools[first:] + tools[:first]:
            cost = turn(tool, DEADLINE_S)
            assert cost, f"{tool} took over {DEADLINE_S} s"
            costs[tool].append(cost)
    return {tool: median(costs[tool]) if tool in costs else None for tool in PROGRAMS}


@dataclass
class Course:
    """What every tool has to move, and where the store is for it."""

    source: Path
    store: Minio
    endpoint: str

    def __post_init__(self) -> None:
        self.expected = checksums(self.source)
        self.files = len(self.expected.splitlines())
        self.numbers = count()
        self.bucket = ""
        # Deleting many files slows ext4's next creates, so only a large one makes room.
        self.is_frugal = self.files == 1

    def both_ways(self, rounds: int, kept: Collection[str] = ()) -> dict[str, Results]:
        ups = race(self.upload, rounds, kept)
        return {"up": ups, "down": race(partial(self.download, self.bucket), rounds, kept)}

    def upload(self, tool: str, limit_s: float) -> Cost | None:
        if self.is_frugal and self.bucket:
            # A delete would only move the objects to MinIO's trash.
            for place in (f"{self.bucket}/{PREFIX}", ".minio.sys/multipart"):
                shutil.rmtree(self.store.folder / "data" / place, ignore_errors=True)
        self.bucket = self.store.bucket()
        # rclone drops what it has read from the page cache, and the next tool would pay for that.
        checksums(self.source)
        cost = self.run(tool, str(self.source), f"s3://{self.bucket}/{PREFIX}", limit_s)
        stored = (self.store.folder / "data" / self.bucket / PREFIX).glob("file-*")
        if cost and len(list(stored)) != self.files:
            raise RuntimeError(f"{tool} did not store every file")
        return cost

    def download(self, bucket: str, tool: str, limit_s: float) -> Cost | None:
        copy = self.source.with_name(f"{self.source.name}-{next(self.numbers)}")
        copy.mkdir()
        cost = self.run(tool, f"s3://{bucket}/{PREFIX}", str(copy), limit_s)
        if cost and checksums(copy) != self.expected:
            raise RuntimeError(f"{tool} did not bring back what was stored")
        if self.is_frugal:
            shutil.rmtree(copy)
        return cost

    def run(self, tool: str, source: str, target: str, limit_s: float) -> Cost | None:
        env = environment(self.store, self.endpoint, self.source.with_name("home"))
        # No run pays for the dirty pages of the one before.
        subprocess.run(["sync", "--file-system", self.source], check=True)
        limit = ["timeout", "--foreground", "--signal=KILL", limit_s]
        start = time.monotonic()
        try:
            return timed([*limit, PROGRAMS[tool], *arguments(tool, source, target)], env=env)
        except RuntimeError:
            if time.monotonic() - start < limit_s:
                raise
            return None
