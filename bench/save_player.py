"""Plays one host's steps of a draw on real files: save_player.py DRAW_FILE FOLDER.

The draw's folder also holds the marks by which the hosts and their caller wait for each other.
"""

import io
import json
import os
import re
import shutil
import signal
import struct
import sys
import time
import zipfile
from pathlib import Path

ENDS = {"kill", "kill-all", "power-cut", "raise", "stop"}


def content(kind: str, save: int, size: int) -> bytes:
    """Begins with what `identify` needs."""
    label = f"save={save};kind={kind};size={size};"
    if kind == "json":
        return json.dumps([label, " " * size]).encode()
    if kind == "csv":
        return f"{label}\n".encode() + b"0.5,0.25\n" * (size // 9)
    if kind == "safetensors":
        tensor = {"dtype": "F32", "shape": [size // 4], "data_offsets": [0, size // 4 * 4]}
        header = json.dumps({"__metadata__": {"label": label}, "w": tensor}).encode()
        return struct.pack("<Q", len(header)) + header + bytes(size // 4 * 4)
    data = b"\x01\x02" + label.encode() + bytes([save % 256]) * size
    return zipped(data) if kind == "zip" else data


def zipped(data: bytes) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), data)
    return out.getvalue()


def identify(data: bytes) -> tuple[int, bool]:
    """The number of a file's save, and whether the file is whole."""
    if found := re.search(rb"save=(-?\d+);kind=(\w+);size=(\d+);", data[:200]):
        return int(found[1]), data == content(found[2].decode(), int(found[1]), int(found[3]))
    return (-1, True) if data.startswith(b"step ") else (0, False)


class Player:
    def __init__(self, marks: Path, host: int, hosts: int):
        self.marks, self.host, self.hosts = marks, host, hosts
        self.files: dict[str, tuple[io.FileIO, bytes]] = {}
        self.abandoned: list[io.FileIO] = []
        self.log: io.FileIO | None = None
        self.lines = 0

    def meet(self, name: str) -> None:
        (self.marks / f"{name}-{self.host}").write_text(str(os.getpid()))
        while not all((self.marks / f"{name}-{host}").exists() for host in range(self.hosts)):
            time.sleep(0.01)

    def write(self, verb: str, path: str, kind: str, save: int, size: int) -> None:
        if verb == "open":
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            if path in self.files:  # a handler has interrupted its writer
                self.abandoned.append(self.files[path][0])
            self.files[path] = (io.FileIO(path, "w"), content(kind, save, size))
            return
        file, data = self.files[path]
        file.write(data[file.tell() : len(data) // 2 if verb == "half" else None])
        if verb == "close":
            self.files.pop(path)[0].close()

    def append(self, path: str, stays_open: bool) -> None:
        self.log = self.log or io.FileIO(path, "a")
        self.log.write(f"step {time.time()}\n".encode())
        if not stays_open:
            self.log.close()
            self.log = None

    def unwind(self) -> None:
        """A zip's writer closes its archive properly, with what it has."""
        for file, data in self.files.values():
            if data.startswith(b"PK"):
                stump = zipped(data[34 : max(file.tell(), 34)])
                file.seek(0)
                file.write(stump)
            file.close()
        print("Traceback (most recent call last):\nRuntimeError: drawn", file=sys.stderr)

    def end(self, verb: str) -> None:
        if verb == "raise":
            self.unwind()
        elif verb == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        else:
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
            (self.marks / f"{verb}-{self.host}").touch()
            signal.sigwait([signal.SIGTERM])

    def exit(self, how: str) -> None:
        if how == "raise":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
            os.kill(os.getpid(), signal.SIGTERM)
        os._exit(int(how))

    def do(self, verb: str, path: str, word: str, save: int, size: int) -> None:
        if verb == "print":
            self.lines += 1
            print(f"step {self.lines}", flush=True)
        elif verb == "append":
            self.append(path, word == "open-log")
        elif verb == "rename":
            os.rename(path, word)
        elif verb == "remove" and os.path.isfile(path):
            os.remove(path)
        elif verb == "remove":
            shutil.rmtree(path, ignore_errors=True)
        elif verb == "exit":
            self.exit(word)
        elif verb in ENDS:
            self.end(verb)
        elif verb != "saved":
            self.write(verb, path, word, save, size)


def main() -> None:
    path = Path(sys.argv[1])
    hosts, steps = json.loads(path.read_text())
    os.chdir(os.environ.get("SPOTTER_CHECKPOINT_DIR") or sys.argv[2])
    player = Player(path.parent, int(os.environ.get("SM_CURRENT_HOST", "-1")[-1]) - 1, hosts)
    last = min(index for index, step in enumerate(steps) if step[2] in ENDS)
    player.meet("start")
    done_ms = 0
    for index, (ms, host, verb, *rest) in enumerate(steps):
        # A busy machine stretches the steps. It must not shorten the training between them.
        if (host == player.host or index == last) and ms - done_ms >= 5:
            time.sleep((ms - done_ms) / 1000)
            done_ms = ms
        if index == last:
            player.meet("end")
        if host == player.host:
            player.do(verb, *rest)
    signal.pause()


if __name__ == "__main__":
    main()
