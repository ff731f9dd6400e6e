"""Measures Spotter against its peers, and prints each figure beside its target.

docs/internals/benchmarks.md has the methods. Needs tests/e2e/support on PYTHONPATH.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import fastfile
import inputs
import overheads
import restarts
import transfers
import watching
from table import Row, show

# Each gets an empty folder of its own.
BENCHMARKS: list[Callable[[Path], Iterator[Row]]] = [
    transfers.large_file,
    transfers.small_files,
    transfers.huge_file,
    transfers.far_store,
    transfers.transfer_memory,
    inputs.second_job,
    inputs.file_mode,
    fastfile.shuffled_epochs,
    fastfile.first_mebibyte,
    overheads.start_up,
    overheads.log_lines,
    overheads.packing,
    watching.commit_delay,
    watching.resting_files,
    overheads.training,
    restarts.restart,
    restarts.goodput,
]


def measure(benchmarks: Iterable[Callable[[Path], Iterator[Row]]]) -> Iterator[Row]:
    for benchmark in benchmarks:
        with tempfile.TemporaryDirectory(prefix="spotter-bench-") as folder:
            yield from benchmark(Path(folder))


def main(benchmarks: Iterable[Callable[[Path], Iterator[Row]]], description: str | None) -> None:
    known = {benchmark.__name__: benchmark for benchmark in benchmarks}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(known)}")
    names = parser.parse_args().names or list(known)
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no benchmark is called {unknown[0]}; choose from {', '.join(known)}")
    show(measure(known[name] for name in names))


if __name__ == "__main__":
    main(BENCHMARKS, __doc__)
