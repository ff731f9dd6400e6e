"""The training script of the soak. It keeps a diary outside its job, which is the judge's truth.

$SOAK is a Plan as JSON. The script goes on from the save that it is given, until the plan's last
save or until a file named like the diary and `.enough` appears. Hosts keep in step by the diary.
"""

import hashlib
import json
import os
import random
import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from soak_writer import PERIOD_S, Writer

LINES_PER_SAVE = 40
LINE = "run {run} line {number} loss: {loss:.4f}"

Note = dict[str, Any]


@dataclass(frozen=True)
class Plan:
    name: str
    kind: str  # job, pair (a job on two hosts), api (one of the server's) or sync
    scenario: str
    zips: bool
    large: bool  # its largest file and its model go up in parts
    saves: int
    diary: str

    @property
    def hosts(self) -> int:
        return 2 if self.kind == "pair" else 1

    @property
    def writer(self) -> Writer:
        writer = Writer(self.scenario, 0)
        writer.zips, writer.chunk = self.zips, 1 << (20 if self.large else 16)
        return writer

    def roots(self, folder: Path) -> list[Path]:
        """Where each host saves."""
        return [folder / f"rank{n}" for n in range(self.hosts)] if self.hosts > 1 else [folder]

    def newest_save(self, folder: Path) -> int | None:
        """None unless it is whole, on all hosts."""
        saves = {self.writer.whole_save((steps(root) or [root])[-1]) for root in self.roots(folder)}
        return saves.pop() if len(saves) == 1 else None

    def notes(self) -> list[Note]:
        return [json.loads(line) for line in Path(self.diary).read_text().split("\n")[:-1]]


def steps(root: Path) -> list[Path]:
    return sorted(root.glob("step-*"), key=lambda step: int(step.name.removeprefix("step-")))


def digest(data: bytes) -> str:
    return hashlib.sha1(data).hexdigest()


def digests(folder: Path, below: Path | None = None) -> dict[str, str]:
    files = [path for path in (below or folder).rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): digest(path.read_bytes()) for path in files}


class Script:
    def __init__(self, plan: Plan):
        self.plan = plan
        self.folder = Path(os.environ["SPOTTER_CHECKPOINT_DIR"])
        self.host = int(os.environ.get("SM_CURRENT_HOST", "algo-1").removeprefix("algo-")) - 1
        self.root = plan.roots(self.folder)[self.host]
        self.attempt = [os.environ["TRAINING_JOB_NAME"], int(os.environ["SPOTTER_ATTEMPT"])]
        self.run = f"{self.attempt[0]}/{self.attempt[1]}/{self.host}"
        self.lines = 0

    def note(self, event: str, **fields: Any) -> None:
        fields |= {"event": event, "time": time.time(), "run": self.run, "lines": self.lines}
        fields |= {"attempt": self.attempt, "host": self.host}
        with open(self.plan.diary, "ab", buffering=0) as diary:
            diary.write(json.dumps(fields).encode() + b"\n")

    def await_hosts(self, save: int) -> None:
        def arrived() -> int:
            notes = self.plan.notes()
            return sum(n["attempt"] == self.attempt and n.get("save") == save for n in notes)

        while self.plan.hosts > 1 and arrived() < self.plan.hosts:
            time.sleep(0.05)

    def train(self) -> None:
        for _ in range(LINES_PER_SAVE):
            self.lines += 1
            line = LINE.format(run=self.run, number=self.lines, loss=self.lines**-0.5)
            os.write(1, f"{line}\n".encode())
        if self.plan.hosts == 1:
            with open(self.folder / "train.log", "a") as log:
                print(line, file=log)

    def save(self, save: int) -> None:
        writer = self.plan.writer
        writer.write(self.root, save, time.sleep)
        *older, newest = steps(self.root) or [self.root]
        mtime_ns = (newest / next(iter(writer.files))).stat().st_mtime_ns
        self.note("saved", save=save, mtime_ns=mtime_ns)
        for step in older:
            shutil.rmtree(step)

    def finish(self) -> None:
        model = {}
        if folder := os.environ.get("SM_MODEL_DIR"):
            data = random.randbytes(10 << 20 if self.plan.large else 1 << 16)
            Path(folder, f"weights-{self.host}.bin").write_bytes(data)
            model = digests(Path(folder))
        self.note("finished", files=digests(self.folder, self.root), model=model)

    def main(self) -> None:
        save = self.plan.newest_save(self.folder)
        self.note("started", save=save, pid=os.getpid(), found=sorted(digests(self.folder)))
        if save is None:
            raise SystemExit("what was restored is no whole save")
        self.await_hosts(save)
        while save < self.plan.saves and not os.path.exists(f"{self.plan.diary}.enough"):
            began = time.monotonic()
            self.train()
            self.save(save := save + 1)
            self.await_hosts(save)
            if save < self.plan.saves:
                time.sleep(max(began + PERIOD_S - time.monotonic(), PERIOD_S * 0.6))
        self.finish()


if __name__ == "__main__":
    Script(Plan(**json.loads(os.environ["SOAK"]))).main()
