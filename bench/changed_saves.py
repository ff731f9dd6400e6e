"""What a save costs when the store has the one before: bytes on the wire, beside rclone's.

docs/internals/benchmarks.md has the methods. Needs tests/e2e/support on PYTHONPATH.
"""

import filecmp
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import targets
from harness import TOOLS
from movers import PEERS, PREFIX, PROGRAMS, REST_S, arguments, environment
from stores import Minio
from table import Cost, Row, medians, timed

MIB = 1 << 20
TRAINER = [TOOLS / "torch/bin/python", Path(__file__).with_name("changed_trainer.py")]
ROUNDS = 5


class Wire:
    """Relays connections to the store, and counts the bytes of both directions."""

    def __init__(self, port: int) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.endpoint = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        self.pieces: list[int] = []
        threading.Thread(target=self.accept, args=[port], daemon=True).start()

    def accept(self, port: int) -> None:
        while True:
            near = self.listener.accept()[0]
            far = socket.create_connection(("127.0.0.1", port))
            for ends in ((near, far), (far, near)):
                threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(MIB):
                self.pieces.append(len(data))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)


@contextmanager
def training(kind: str, form: str) -> Iterator[Callable[[Path], None]]:
    """Gives a function that takes a step, and saves in a folder."""
    with subprocess.Popen(
        [*TRAINER, kind, form],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=os.environ | {"HF_HUB_OFFLINE": "1"},
    ) as trainer:

        def save(folder: Path) -> None:
            assert trainer.stdin and trainer.stdout
            folder.mkdir(parents=True, exist_ok=True)
            print(folder, file=trainer.stdin, flush=True)
            if trainer.stdout.readline() != "saved\n":
                raise RuntimeError("the trainer has failed")
            time.sleep(REST_S)

        yield save


def empty(store: Minio, bucket: str) -> None:
    """A delete would only move the objects to MinIO's trash."""
    shutil.rmtree(store.folder / "data" / bucket / PREFIX)


def bytes_of_change(folder: Path, change: Callable[[], object]) -> dict[str, int]:
    """Each tool stores `folder`/saves before and after the change. Returns the second's bytes."""
    saves = folder / "saves"
    with Minio(folder / "minio") as store:
        wire = Wire(store.port)
        env = environment(store, wire.endpoint, folder / "home")
        buckets = {tool: store.bucket() for tool in ("rclone", "spotter")}

        def upload(tool: str) -> int:
            wire.pieces.clear()
            uri = f"s3://{buckets[tool]}/{PREFIX}"
            timed([PROGRAMS[tool], *arguments(tool, str(saves), uri)], env=env)
            return sum(wire.pieces)

        for tool in buckets:
            upload(tool)
        change()
        counts = {"rclone": upload("rclone")}
        empty(store, buckets["rclone"])
        counts["spotter"] = upload("spotter")
        uri = f"s3://{buckets['spotter']}/{PREFIX}"
        timed([PROGRAMS["spotter"], "restore", uri, folder / "copy"], env=env)
    names = os.listdir(saves)
    if filecmp.cmpfiles(saves, folder / "copy", names, shallow=False)[0] != names:
        raise RuntimeError("the restore did not bring back what was stored")
    return counts


def in_words(counts: dict[str, int]) -> str:
    return ", ".join(f"{tool} {counts[tool] / MIB:.2f} MiB" for tool in ("spotter", "rclone"))


def next_save(folder: Path, work: str, kind: str, form: str) -> Iterator[Row]:
    with training(kind, form) as save:
        save(folder / "saves")
        counts = bytes_of_change(folder, partial(save, folder / "saves"))
    ratio = counts["spotter"] / counts["rclone"]
    yield Row(work, "bytes / rclone's", ratio, 0.2, detail=in_words(counts))


def lora_torch(folder: Path) -> Iterator[Row]:
    return next_save(folder, "LoRA, `torch.save`", "lora", "torch")


def lora_safetensors(folder: Path) -> Iterator[Row]:
    return next_save(folder, "LoRA, safetensors", "lora", "safetensors")


def frozen_torch(folder: Path) -> Iterator[Row]:
    return next_save(folder, "Frozen backbone, `torch.save`", "frozen", "torch")


def frozen_safetensors(folder: Path) -> Iterator[Row]:
    return next_save(folder, "Frozen backbone, safetensors", "frozen", "safetensors")


def best_copy(folder: Path) -> Iterator[Row]:
    """No data is read as less than one block, which leaves room for the requests and records."""
    saves = folder / "saves"
    with training("frozen", "torch") as save:
        save(saves)
    counts = bytes_of_change(folder, partial(shutil.copy, saves / "last.pt", saves / "best.pt"))
    work = "`best.pt` copied from `last.pt`"
    yield Row(work, "whole MiB on the wire", counts["spotter"] // MIB, 0, detail=in_words(counts))


def full_fine_tune(folder: Path) -> Iterator[Row]:
    """The second save goes to a prefix that has the first, or to one with nothing to search."""
    first, second, saves = folder / "first", folder / "second", folder / "saves"
    with training("full", "safetensors") as save:
        save(first)
        save(second)
    size = sum(path.stat().st_size for path in second.iterdir())
    read: dict[str, int] = {}
    with Minio(folder / "minio") as store:
        env = environment(store, store.endpoint, folder / "home")
        counted = ["sh", "-c", '"$@" && grep rchar /proc/$$/io > "$0"', folder / "io"]

        def turn(name: str) -> Cost:
            tool = name if name in PEERS else "spotter"
            bucket = store.bucket()
            argv = [PROGRAMS[tool], *arguments(tool, str(saves), f"s3://{bucket}/{PREFIX}")]
            if tool == "spotter":
                lacking = shutil.ignore_patterns("*.safetensors") if name == "absent" else None
                shutil.copytree(first, saves / "step-1", ignore=lacking, copy_function=os.link)
                timed(argv, env=env)
            shutil.copytree(second, saves / "step-2")
            subprocess.run(["sync", "--file-system", folder], check=True)
            time.sleep(REST_S)
            cost = timed([*counted, *argv], env=env)
            read[name] = int((folder / "io").read_text().split()[1])
            shutil.rmtree(saves)
            empty(store, bucket)
            return cost

        costs = medians(
            ROUNDS, {name: partial(turn, name) for name in ["spotter", "absent", *PEERS]}
        )
    work, ours, absent = "A full fine-tune", costs["spotter"], costs["absent"]
    detail = (
        f"{read['spotter'] / MIB:.1f} MiB; {read['absent'] / MIB:.1f}; the save {size / MIB:.1f}"
    )
    ratio = read["spotter"] / read["absent"]
    yield Row(work, "bytes read / those with nothing to search", ratio, 1.01, detail=detail)
    detail = f"{ours.wall_s:.2f} s; {absent.wall_s:.2f}. CPU {ours.cpu_s:.2f} s; {absent.cpu_s:.2f}"
    ratio = ours.wall_s / absent.wall_s
    yield Row(work, "time / that with nothing to search", ratio, 1, detail=detail)
    detail = ", ".join(f"{tool} {costs[tool].wall_s:.2f} s" for tool in ["spotter", *PEERS])
    ratio = ours.wall_s / min(costs[tool].wall_s for tool in PEERS)
    yield Row(work, "time / the best peer's", ratio, 1, detail=detail)


BENCHMARKS = [
    lora_torch,
    lora_safetensors,
    frozen_torch,
    frozen_safetensors,
    best_copy,
    full_fine_tune,
]

if __name__ == "__main__":
    targets.main(BENCHMARKS, __doc__)
