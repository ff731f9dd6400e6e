"""The job that the kill trials kill. It saves every 2 s, and every byte of a save can be checked.

usage: kill_writer.py FOLDER SCENARIO FORMAT SEED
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

MIB = 1 << 20
PERIOD_S = 2.0
SECONDS_PER_MIB = 0.02
LONGEST_PAUSE_S = 0.3  # between two files of a save

# Files of over 16 MiB go up in parts.
SCENARIOS = {
    "in-place": {"checkpoint.bin": 24 * MIB},
    "rotating": {"model.bin": 18 * MIB, "optimizer.bin": 5 * MIB, "state.bin": 4096},
    "fixed-names": {"model.bin": 18 * MIB, "optimizer.bin": 5 * MIB, "scheduler.bin": MIB},
}
# A zip, which is what torch.save writes, shows when it is cut short. Raw bytes do not.
FORMATS = ["zip", "raw"]


def content(scenario: str, form: str, name: str, save: int) -> bytes:
    label = f"save {save};".encode()
    # With a length that is prime, a block in the wrong place shows.
    block = label + random.Random(f"{name} {save}").randbytes(65521 - len(label))
    size = SCENARIOS[scenario][name]
    data = (block * (size // len(block) + 1))[:size]
    if form == "raw":
        return data
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as writer:
        writer.writestr(zipfile.ZipInfo("data"), data)
    return archive.getvalue()


def save_of(scenario: str, form: str, name: str, data: bytes) -> int | None:
    """The save of which `data` is the whole file `name`, if there is one."""
    label = re.search(rb"save (\d+);", data[:100])
    return int(label[1]) if label and data == content(scenario, form, name, int(label[1])) else None


def write_save(
    root: Path, scenario: str, form: str, save: int, pause: Callable[[float], None]
) -> None:
    folder = root / f"step-{save}" if scenario == "rotating" else root
    files = {name: content(scenario, form, name, save) for name in SCENARIOS[scenario]}
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        pause(random.uniform(0, LONGEST_PAUSE_S))
        with open(folder / name, "wb") as file:
            for start in range(0, len(data), MIB):
                file.write(data[start : start + MIB])
                pause(SECONDS_PER_MIB)
    if scenario == "rotating" and save > 0:
        shutil.rmtree(root / f"step-{save - 1}")


def main() -> None:
    folder, scenario, form, seed = sys.argv[1:]
    random.seed(seed)
    print(os.getpid(), flush=True)
    for save in itertools.count(1):
        began = time.monotonic()
        write_save(Path(folder), scenario, form, save, time.sleep)
        print(save, flush=True)
        time.sleep(max(began + PERIOD_S - time.monotonic(), PERIOD_S / 4))


if __name__ == "__main__":
    main()
