"""The job that the kill trials kill. It saves every 2 s, and every byte of a save can be checked.

usage: soak_writer.py FOLDER SCENARIO NUMBER SEED
Prints its pid, then the number of each save that it completes.
"""

import io
import itertools
import os
import random
import re
import shutil
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

PERIOD_S = 2.0
CHUNK_S = 0.02
LONGEST_PAUSE_S = 0.3  # between two files of a save

# The files of a save, largest first, and their sizes in chunks.
SCENARIOS = {
    "in-place": {"checkpoint.bin": 24},
    "rotating": {"model.bin": 18, "optimizer.bin": 5, "state.bin": 1},
    "fixed-names": {"model.bin": 18, "optimizer.bin": 5, "scheduler.bin": 1},
}


class Writer:
    def __init__(self, scenario: str, number: int):
        self.files = SCENARIOS[scenario]
        self.rotates = scenario == "rotating"
        # A zip, which is what torch.save writes, shows when it is cut short. Raw bytes do not.
        self.zips = number % 2 == 0
        # With the larger chunks, Spotter and the AWS CLI send the first file in parts.
        self.chunk = 1 << 20 if number % 3 == 0 else 1 << 17

    def content(self, name: str, save: int) -> bytes:
        label = f"save {save};".encode()
        # With a length that is prime, a block in the wrong place shows.
        block = label + random.Random(f"{name} {save}").randbytes(65521 - len(label))
        data = block * (self.files[name] * self.chunk // len(block))
        if not self.zips:
            return data
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as writer:
            writer.writestr(zipfile.ZipInfo("data"), data)
        return archive.getvalue()

    def save_of(self, name: str, data: bytes) -> int | None:
        """The save of which `data` is the whole file `name`, if there is one."""
        label = re.search(rb"save (\d+);", data[:100])
        return int(label[1]) if label and data == self.content(name, int(label[1])) else None

    def whole_save(self, folder: Path) -> int | None:
        """The one save that all the files in `folder` are of, if there is one."""
        paths = [folder / name for name in self.files]
        saves = {self.save_of(p.name, p.read_bytes()) if p.exists() else None for p in paths}
        return saves.pop() if len(saves) == 1 else None

    def write(self, root: Path, save: int, pause: Callable[[float], None] = lambda _: None) -> None:
        folder = root / f"step-{save}" if self.rotates else root
        contents = {name: self.content(name, save) for name in self.files}
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in contents.items():
            pause(random.uniform(0, LONGEST_PAUSE_S))
            with open(folder / name, "wb") as file:
                for start in range(0, len(data), self.chunk):
                    file.write(data[start : start + self.chunk])
                    pause(CHUNK_S)
        if self.rotates and save > 0:
            shutil.rmtree(root / f"step-{save - 1}")


def main() -> None:
    folder, scenario, number, seed = sys.argv[1:]
    random.seed(seed)
    print(os.getpid(), flush=True)
    for save in itertools.count(1):
        began = time.monotonic()
        Writer(scenario, int(number)).write(Path(folder), save, time.sleep)
        print(save, flush=True)
        time.sleep(max(began + PERIOD_S - time.monotonic(), PERIOD_S / 4))


if __name__ == "__main__":
    main()
