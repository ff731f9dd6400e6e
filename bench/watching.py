"""How soon the mirror commits a save, and what it costs to watch a folder at rest."""

import json
import statistics
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import wait_until
from overheads import user
from prefixes import HEAD
from stores import Minio
from table import Row

FEW, MANY = 1_000, 100_000
REST_S = 180  # long enough for a few of the full scans that check on the file events
CHANGES = 21
POLL_S = 0.02
FIRST_COMMIT_S = 900
IDLER = """
    import itertools, os, sys, time
    folder = os.environ["SPOTTER_CHECKPOINT_DIR"]
    for i in range(int(sys.argv[1])):
        os.makedirs(f"{folder}/part{i // 1000}", exist_ok=True)
        with open(f"{folder}/part{i // 1000}/file{i}", "w") as file:
            file.write("at rest")
    print("ready", os.getpid())
    for step in itertools.count():
        print("step", step)
        time.sleep(5)
"""


class Job:
    """A job whose script fills its checkpoint folder, and then only logs. We change the files."""

    def __init__(self, stack: ExitStack, folder: Path, store: Minio, files: int) -> None:
        folder.mkdir()
        self.spotter = spotter = stack.enter_context(user(folder))
        self.store, self.bucket, self.files = store, store.bucket(), files
        options = ["-d", "--name", "idle", "--checkpoints", f"s3://{self.bucket}"]
        spotter("run", *options, spotter.script(IDLER), files, env=store.env)
        spotter.wait_for_output("idle", "ready")
        script = int(spotter("logs", "idle").stdout.split("ready")[1].split()[0])
        self.folder = Path(f"/proc/{script}/root/opt/ml/checkpoints")
        self.pids = spotter.processes().keys() - {script}
        wait_until(self.has_caught_up, "the first commit", FIRST_COMMIT_S)

    def safe_save(self) -> dict[str, Any]:
        head = self.store.read(self.bucket, HEAD).splitlines()[1]
        whole = [save for save in json.loads(head)["saves"] if save["state"] == "whole"]
        return whole[-1] if whole else {"files": 0, "bytes": 0}

    def has_caught_up(self) -> bool:
        mirror = self.spotter.describe("idle")["Spotter"]["Mirror"]
        is_tidy = not json.loads(self.store.read(self.bucket, HEAD).splitlines()[1])["untidy"]
        return self.safe_save()["files"] >= self.files and is_tidy and not mirror["PendingBytes"]

    def await_save(self, before: dict[str, Any]) -> None:
        deadline = time.monotonic() + FIRST_COMMIT_S
        while self.safe_save()["bytes"] == before["bytes"]:
            assert time.monotonic() < deadline, "the save never became whole"
            time.sleep(POLL_S)

    def cpu_s(self) -> float:
        """Of the keeper, the agent and `train`, by the ids that clock_getcpuclockid(3) gives."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)

    def change_one_file(self, size: int) -> float:
        """The CPU time until the change is a whole save, and of 3 s more for tidying up."""
        before, save = self.cpu_s(), self.safe_save()
        (self.folder / "part0/file0").write_bytes(bytes(size))
        self.await_save(save)
        time.sleep(3)
        return self.cpu_s() - before

    def save_like_a_trainer(self, step: int) -> float:
        """The time from the last close to the commit. The layout is Hugging Face Trainer's."""
        save = self.folder / f"checkpoint-{step}"
        before = self.safe_save()
        save.mkdir()
        for name in ("pytorch_model.bin", "training_args.bin", "optimizer.pt"):
            with zipfile.ZipFile(save / name, "w") as archive:
                archive.writestr("data", bytes(1 << 20))
        (save / "trainer_state.json").write_text(json.dumps({"global_step": step}))
        closed = time.monotonic()
        self.await_save(before)
        return time.monotonic() - closed


def commit_delay(folder: Path) -> Iterator[Row]:
    with Minio(folder / "minio") as store, ExitStack() as stack:
        job = Job(stack, folder / "job", store, 0)
        delays = [job.save_like_a_trainer(step) for step in range(1, 16)]
    work, detail = "A small save of a known layout", f"the longest {max(delays):.2f} s"
    yield Row(work, "seconds from close to commit", statistics.median(delays), 2, detail=detail)


def resting_files(folder: Path) -> Iterator[Row]:
    with Minio(folder / "minio") as store, ExitStack() as stack:
        few, many = (Job(stack, folder / str(files), store, files) for files in (FEW, MANY))
        changes = [
            [job.change_one_file(size) for job in (few, many)] for size in range(9, 9 + CHANGES)
        ]
        before = [job.cpu_s() for job in (few, many)]
        time.sleep(REST_S)
        few_use, many_use = (
            100 * (job.cpu_s() - start) / REST_S
            for job, start in zip((few, many), before, strict=True)
        )
    work = f"Watching {MANY:,} resting files"
    yield Row(work, "% of a core", many_use, 0.5, detail=f"{few_use:.2f}% with {FEW:,}")
    few_s, many_s = map(statistics.median, zip(*changes, strict=True))
    detail = f"{many_s * 1000:.1f} ms, and {few_s * 1000:.1f} ms"
    yield Row(work, f"CPU for one change / that with {FEW:,}", many_s / few_s, 1, detail=detail)
