"""Kills a training job and the tool that uploads its checkpoints, and judges what the store has.

docs/hardening.md has the method. Needs tests/e2e/support on PYTHONPATH, for its S3 servers.
Exits with 1 if a trial of Spotter's goes wrong.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import kill_writer
from harness import RELEASE_BINARY, TOOLS
from kill_writer import SCENARIOS, Writer
from stores import Minio, SeaweedFS, Server

STORES = {"minio": Minio, "seaweedfs": SeaweedFS}
TOOL_NAMES = ["spotter", "rclone", "s5cmd", "aws"]
VICTIMS = ["both", "writer"]
DEADLINE_S = 120
KILL_WITHIN_S = 5
REPEAT = ["sh", "-c", 'while :; do "$@"; sleep 0.5; done', "sh"]


@dataclass(frozen=True)
class Trial:
    tool: str
    victim: str
    scenario: str
    store: str
    number: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.tool}-{self.victim}-{self.scenario}-{self.store}-{self.number}"

    @property
    def dice(self) -> str:
        """The same for every tool."""
        return f"{self.seed} {self.victim} {self.scenario} {self.store} {self.number}"


@dataclass(frozen=True)
class Result:
    trial: Trial
    stalled: bool  # no new version of the large file reached the store in time
    torn: bool  # some object is no whole version of its file
    broken: bool  # the restore failed, or its newest save is not whole
    restored: int | None  # the newest whole save in the restore
    written: int  # the last save that the writer completed

    @property
    def failed(self) -> bool:
        return self.stalled or self.torn or self.broken


class Rig:
    """One trial's folder, prefix and processes."""

    def __init__(self, trial: Trial, server: Server, bucket: str, root: Path, spotter: Path):
        self.trial = trial
        self.writer = Writer(trial.scenario, trial.number)
        self.server = server
        self.bucket = bucket
        self.spotter = str(spotter)
        self.folder = root / trial.name
        self.saves = self.folder / "saves"
        self.uri = f"s3://{bucket}/{trial.name}/"
        self.env = server.env | {
            "PATH": f"{TOOLS}/peers/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "S3_ENDPOINT_URL": server.endpoint,
            "RCLONE_S3_ENDPOINT": server.endpoint,
            "RCLONE_S3_ENV_AUTH": "true",
            "RCLONE_S3_PROVIDER": {"minio": "Minio", "seaweedfs": "SeaweedFS"}[trial.store],
        }

    def upload_command(self) -> list[str]:
        saves = f"{self.saves}/"
        return {
            "spotter": [self.spotter, "sync", "--once", saves, self.uri],
            "rclone": ["rclone", "sync", saves, self.uri.replace("s3://", ":s3:")],
            "s5cmd": ["s5cmd", "sync", "--delete", saves, self.uri],
            "aws": ["aws", "s3", "sync", "--delete", "--no-progress", saves, self.uri],
        }[self.trial.tool]

    def restore_command(self, target: Path) -> list[str]:
        return {
            "spotter": [self.spotter, "restore", self.uri, str(target)],
            "rclone": ["rclone", "sync", self.uri.replace("s3://", ":s3:"), str(target)],
            "s5cmd": ["s5cmd", "cp", f"{self.uri}*", f"{target}/"],
            "aws": ["aws", "s3", "sync", "--no-progress", self.uri, str(target)],
        }[self.trial.tool]

    @contextmanager
    def running(self, argv: list[str], output: str = "log") -> Iterator[subprocess.Popen[bytes]]:
        """Ends with kill -9 for the command and its children."""
        with open(self.folder / output, "ab") as out, open(self.folder / "log", "ab") as log:
            child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=log,
                process_group=0,
            )
        try:
            yield child
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()

    def run(self, argv: list[str]) -> bool:
        with self.running(argv) as child:
            return child.wait(DEADLINE_S) == 0

    def objects(self) -> dict[str, str]:
        """Key to ETag, for what any S3 client would take for the checkpoints."""
        pages = self.server.client.get_paginator("list_objects_v2").paginate(
            Bucket=self.bucket, Prefix=f"{self.trial.name}/"
        )
        return {
            item["Key"]: item["ETag"]
            for page in pages
            for item in page.get("Contents", [])
            if "/.spotter/" not in item["Key"] and not item["Key"].endswith("/")
        }

    def await_kill_time(self, first: dict[str, str]) -> bool:
        """Counts from the tool's first large upload, so that a slow start spares no tool."""
        large = next(iter(self.writer.files))
        deadline = time.monotonic() + DEADLINE_S
        while not any(key.endswith(large) for key, _ in self.objects().items() - first.items()):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.25)
        time.sleep(random.Random(self.trial.dice).uniform(0, KILL_WITHIN_S))
        return True

    def writer_output(self) -> list[int]:
        return [int(line) for line in (self.folder / "writer").read_text().split()]

    def train_and_kill(self) -> bool:
        """Returns whether the tool got as far as its first large upload."""
        trial = self.trial
        first = self.objects()
        writer = [sys.executable, str(kill_writer.__file__), str(self.saves)]
        writer += [trial.scenario, str(trial.number), trial.dice]
        sync = [self.spotter, "sync", str(self.saves), self.uri]
        if trial.tool == "spotter" and trial.victim == "writer":
            with self.running([*sync, "--", *writer], "writer") as child:
                moved = self.await_kill_time(first)
                os.kill(self.writer_output()[0], signal.SIGKILL)
                child.wait(DEADLINE_S)
            return moved
        mirror = sync if trial.tool == "spotter" else REPEAT + self.upload_command()
        with self.running(writer, "writer"), self.running(mirror):
            moved = self.await_kill_time(first)
        if trial.victim == "writer":
            self.run(self.upload_command())
        return moved

    def is_torn(self, key: str) -> bool:
        # A request that was on its way at the kill may still delete it.
        with suppress(self.server.client.exceptions.NoSuchKey):
            return self.writer.save_of(Path(key).name, self.server.read(self.bucket, key)) is None
        return False

    def judge(self, moved: bool) -> Result:
        target = self.folder / "restored"
        self.env["HOME"] = str(self.folder / "new-machine")
        succeeded = self.run(self.restore_command(target))
        steps = sorted(target.glob("step-*"), key=lambda step: int(step.name.split("-")[1]))
        saves = [self.writer.whole_save(folder) for folder in steps or [target]]
        return Result(
            self.trial,
            stalled=not moved,
            torn=any(map(self.is_torn, self.objects())),
            broken=not succeeded or saves[-1] is None,
            restored=max((save for save in saves if save is not None), default=None),
            written=len(self.writer_output()) - 1,
        )

    def play(self) -> Result:
        self.writer.write(self.saves, 0)
        if not self.run(self.upload_command()):
            raise RuntimeError(f"the first upload failed:\n{(self.folder / 'log').read_text()}")
        result = self.judge(self.train_and_kill())
        keys = self.server.keys(self.bucket, f"{self.trial.name}/")
        if result.failed and self.trial.tool == "spotter":
            print(result, *keys, (self.folder / "log").read_text(), sep="\n", file=sys.stderr)
        for key in keys:
            self.server.client.delete_object(Bucket=self.bucket, Key=key)
        shutil.rmtree(self.folder)
        return result


def play_all(trials: list[Trial], server: Server, spotter: Path, width: int) -> list[Result]:
    bucket = server.bucket()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(width) as pool:
        return list(
            pool.map(Rig.play, [Rig(t, server, bucket, Path(root), spotter) for t in trials])
        )


def print_table(results: list[Result]) -> None:
    rows: dict[tuple[str, str, str], list[Result]] = {}
    for result in results:
        trial = result.trial
        rows.setdefault((trial.victim, trial.scenario, trial.tool), []).append(result)
    print(
        "| Killed | Scenario | Tool | Trials | Torn object | Broken restore | No whole save "
        "| Stalled | Advanced | Most saves lost |\n|---|---|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for labels, row in rows.items():
        counts = [
            len(row),
            sum(r.torn for r in row),
            sum(r.broken for r in row),
            sum(r.restored is None for r in row),
            sum(r.stalled for r in row),
            sum(bool(r.restored) for r in row),
            max(
                (max(r.written - r.restored, 0) for r in row if r.restored is not None), default="-"
            ),
        ]
        print("|", " | ".join(map(str, [*labels, *counts])), "|")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    choices = {"tools": TOOL_NAMES, "kill": VICTIMS, "scenarios": SCENARIOS, "stores": STORES}
    for option, names in choices.items():
        parser.add_argument(f"--{option}", nargs="+", choices=list(names), default=list(names))
    parser.add_argument("--trials", type=int, default=4, help="of each combination (4)")
    parser.add_argument("--at-once", type=int, default=4, help="trials side by side (4)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--spotter", type=Path, default=RELEASE_BINARY)
    args = parser.parse_args()
    results = []
    for store in args.stores:
        cases = itertools.product(args.kill, args.scenarios, args.tools, range(args.trials))
        trials = [Trial(tool, kill, what, store, n, args.seed) for kill, what, tool, n in cases]
        print(f"{len(trials)} trials on {store}", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder, STORES[store](folder) as server:
            results += play_all(trials, server, args.spotter.resolve(), args.at_once)
    print_table(results)
    return any(result.failed for result in results if result.trial.tool == "spotter")


if __name__ == "__main__":
    sys.exit(main())
