"""Plays draws on real processes, under Spotter or a peer, and judges what a restore then gives.

docs/internals/hardening.md has the method. Needs tests/e2e/support on PYTHONPATH, for its S3
server. Exits with 1 if a trial of Spotter's goes wrong.
"""

import argparse
import json
import os
import re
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

import save_player
from harness import RELEASE_BINARY, TOOLS, wait_until
from save_draws import Draw, draw
from save_judge import Verdict, judge
from stores import Minio, Server

PEERS = ["rclone", "aws"]
DEADLINE_S = 300
SLACK_MS = 1500  # for the next line of output, the upload and the commit
UNWRITTEN_S = 5  # a power cut empties the files that are younger
REPEAT = ["sh", "-c", 'while :; do "$@"; sleep 0.5; done', "sh"]
MACHINE = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]


@dataclass(frozen=True)
class Result:
    tool: str
    draw: Draw
    verdict: Verdict

    @property
    def failed(self) -> bool:
        return bool(self.verdict.broken) or self.verdict.lost


class Trial:
    def __init__(
        self, tool: str, seed: int, server: Server, bucket: str, root: Path, spotter: Path
    ):
        self.tool, self.draw, self.spotter = tool, draw(seed), str(spotter)
        self.folder = root / f"{tool}-{seed}"
        self.saves = self.folder / "saves"
        self.uri = f"s3://{bucket}/{self.folder.name}/"
        self.env = server.env | {
            "PATH": f"{TOOLS}/peers/bin:/usr/bin:/bin",
            "HOME": str(self.folder),
            "SPOTTER_HOME": str(self.folder / "home"),
            "SPOTTER_ENGINE": "none",
            "RCLONE_S3_ENDPOINT": server.endpoint,
            "RCLONE_S3_ENV_AUTH": "true",
            "RCLONE_S3_PROVIDER": "Minio",
        }

    def copy_command(self, source: str, target: str) -> list[str]:
        if self.tool == "rclone":
            return ["rclone", "sync", *(x.replace("s3://", ":s3:") for x in (source, target))]
        if self.tool == "aws":
            return ["aws", "s3", "sync", "--delete", "--no-progress", source, target]
        verb = ["restore"] if source == self.uri else ["sync", "--once"]
        return [self.spotter, *verb, source, target]

    @contextmanager
    def running(self, argv: list[str]) -> Iterator[subprocess.Popen[bytes]]:
        """Ends with kill -9 for the command and its children."""
        with open(self.folder / "log", "ab") as log:
            child = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *argv],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()

    def run(self, argv: list[str]) -> bool:
        with self.running(argv) as child:
            return child.wait(DEADLINE_S) == 0

    def see_to_its_end(self, child: subprocess.Popen[bytes]) -> None:
        ending, hosts = self.draw.ending, self.draw.hosts
        wanted = {"stop": hosts, "kill-all": 1, "power-cut": 1}.get(ending)
        if wanted:
            marks = f"{ending}-*"
            wait_until(lambda: len(list(self.folder.glob(marks))) == wanted, marks, DEADLINE_S)
        if ending == "stop" and hosts > 1:
            self.run([self.spotter, "stop", "job"])
        elif ending == "stop":
            child.terminate()
        if ending not in ("kill-all", "power-cut"):
            child.wait(DEADLINE_S)

    def cut_power(self) -> None:
        for path in self.saves.rglob("*"):
            st = path.stat()
            if path.is_file() and time.time() - st.st_mtime < UNWRITTEN_S:
                os.truncate(path, 0)
                os.utime(path, ns=(st.st_atime_ns, st.st_mtime_ns))
        for ledger in self.folder.glob("home/sync/*/ledger"):
            ledger.write_text(re.sub('"boot":"[^"]*"', '"boot":"another"', ledger.read_text()))

    def train(self) -> None:
        file = self.folder / "draw.json"
        file.write_text(json.dumps([self.draw.hosts, self.draw.steps]))
        player = [str(shutil.copy(save_player.__file__, self.folder / "code")), str(file)]
        script = [sys.executable, "-S", *player, str(self.saves)]
        is_lost = self.draw.ending in ("kill-all", "power-cut")
        if self.draw.hosts > 1:
            job = ["--name", "job", "--hosts", str(self.draw.hosts), "--checkpoints", self.uri]
            with self.running([*MACHINE * is_lost, self.spotter, "run", *job, *player]) as child:
                self.see_to_its_end(child)
            return
        if self.tool == "spotter":
            sync = [self.spotter, "sync", str(self.saves), self.uri, "--"]
            with self.running([*MACHINE * is_lost, *sync, *script]) as child:
                self.see_to_its_end(child)
        else:
            with self.running(REPEAT + self.copy_command(str(self.saves), self.uri)):
                with self.running(script) as child:
                    self.see_to_its_end(child)
        if self.draw.ending == "power-cut":
            self.cut_power()
        # Half of the lost machines come back, and their folders are then stored.
        if self.draw.seed % 2 if is_lost else self.tool != "spotter":
            self.run(self.copy_command(str(self.saves), self.uri))

    def play(self) -> Result:
        self.saves.mkdir(parents=True)
        (self.folder / "code").mkdir()
        self.train()
        target = self.folder / "restored"
        self.env["SPOTTER_HOME"] = str(self.folder / "new-home")
        is_restored = self.run(self.copy_command(self.uri, str(target)))
        found = {
            str(path.relative_to(target)): save_player.identify(path.read_bytes())
            for path in target.rglob("*")
            if path.is_file()
        }
        verdict = judge(self.draw, found, SLACK_MS)
        result = Result(
            self.tool, self.draw, verdict if is_restored else Verdict(0, "failed", True)
        )
        if result.failed and self.tool == "spotter":
            self.run([self.spotter, "checkpoints", self.uri])
            said = re.sub(r"(?m)^.*step \d+\n", "", (self.folder / "log").read_text())
            print(
                self.draw.seed, result.verdict, self.draw.hosts, self.draw.traits, file=sys.stderr
            )
            print(said, file=sys.stderr)
        shutil.rmtree(self.folder)
        return result


def play_all(
    trials: list[tuple[str, int]], server: Server, spotter: Path, width: int
) -> list[Result]:
    """`trials` are pairs of a tool and a seed."""
    bucket = server.bucket()
    with tempfile.TemporaryDirectory() as root, ThreadPoolExecutor(width) as pool:
        rigs = [Trial(*trial, server, bucket, Path(root), spotter) for trial in trials]
        return list(pool.map(Trial.play, rigs))


def print_row(label: str, results: list[Result]) -> None:
    verdicts = [result.verdict for result in results]
    broken = sum(bool(verdict.broken) for verdict in verdicts)
    whole = sum(verdict.restored > 0 and not verdict.broken for verdict in verdicts)
    lost = sum(verdict.lost for verdict in verdicts)
    print(f"| {label} | {len(verdicts)} | {whole} | {broken} | {lost} |")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000, help="of Spotter's (1000)")
    parser.add_argument(
        "--compared", type=int, default=100, help="of each peer's, with one host (100)"
    )
    parser.add_argument(
        "--at-once", type=int, default=12, help="trials of Spotter's; 2 of a peer's"
    )
    parser.add_argument("--seed", type=int, default=1, help="of the first")
    parser.add_argument("--spotter", type=Path, default=RELEASE_BINARY)
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.trials)
    compared = [seed for seed in seeds if draw(seed).hosts == 1][: args.compared]
    spotter = args.spotter.resolve()
    with tempfile.TemporaryDirectory() as folder, Minio(folder) as server:
        own = play_all([("spotter", seed) for seed in seeds], server, spotter, args.at_once)
        print("| Tool | Trials | Gave a save | Broken restore | Lost a save |")
        print("|---|--:|--:|--:|--:|")
        print_row("Spotter, all draws", own)
        print_row("Spotter", [result for result in own if result.draw.seed in compared])
        for peer in PEERS:
            print_row(peer, play_all([(peer, seed) for seed in compared], server, spotter, 2))
    return any(result.failed for result in own)


if __name__ == "__main__":
    sys.exit(main())
