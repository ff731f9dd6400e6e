"""Reads a folder's files in shuffled epochs, with four processes, and prints a JSON line for each.

usage: read_epochs.py FOLDER EPOCHS LIMIT_S

An epoch that reaches the limit is cut short. All epochs then keep to the files that the first read.
"""

import json
import multiprocessing
import os
import random
import sys
import time
import zlib

READERS = 4


def read(paths: list[str], deadline: float) -> dict[str, int]:
    sums = {}
    for path in paths:
        if time.time() > deadline:
            break
        with open(path, "rb") as file:
            sums[path] = zlib.crc32(file.read())
    return sums


def main(folder: str, epochs: str, limit_s: str) -> None:
    os.chdir(folder)
    paths = sorted(os.listdir())
    with multiprocessing.get_context("fork").Pool(READERS) as pool:
        for epoch in range(int(epochs)):
            random.Random(epoch).shuffle(paths)
            began = time.time()
            shares = [(paths[reader::READERS], began + float(limit_s)) for reader in range(READERS)]
            parts = pool.starmap(read, shares, chunksize=1)
            ended = time.time()
            sums = {path: crc for part in parts for path, crc in part.items()}
            print(
                json.dumps(
                    {"began": began, "ended": ended, "sum": sum(sums.values()), "names": list(sums)}
                )
            )
            paths = sorted(sums)


if __name__ == "__main__":
    main(*sys.argv[1:])
