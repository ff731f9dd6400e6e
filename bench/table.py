"""Measures commands, and prints figures beside their targets."""

import os
import resource
import select
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass
from subprocess import DEVNULL
from typing import Any

DEADLINE_S = 1800


@dataclass(frozen=True)
class Cost:
    wall_s: float
    cpu_s: float  # of the command and the descendants that were waited for
    peak_mib: float  # resident, of the largest of them


@dataclass(frozen=True)
class Row:
    work: str
    figure: str  # what `measured` and `target` are, such as "wall time / the best peer's"
    measured: float
    target: float
    at_most: bool = True
    detail: str = ""  # the medians behind a ratio

    @property
    def met(self) -> bool:
        return self.measured <= self.target if self.at_most else self.measured >= self.target


def timed(argv: Sequence[object], **options: Any) -> Cost:
    """Runs a command that must succeed. `options` are those of `subprocess.Popen`."""
    with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile("w+") as errors:
        # A child's peak counts the memory of whoever forked it, so a small program does that.
        meter = ["/usr/bin/time", "--format=%M", f"--output={peak.name}"]
        streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": DEVNULL, "stderr": errors}
        start = time.perf_counter()
        child = subprocess.Popen([*meter, *map(str, argv)], **(streams | options))
        usage = wait(child)
        wall_s = time.perf_counter() - start
        if child.returncode:
            errors.seek(0)
            raise RuntimeError(f"{argv} ended with {child.returncode}:\n{errors.read()[-4000:]}")
        return Cost(wall_s, usage.ru_utime + usage.ru_stime, int(peak.read()) / 1024)


def wait(child: "subprocess.Popen[Any]") -> resource.struct_rusage:
    """Unlike `Popen.wait` with a timeout, does not poll, which would round the time up."""
    ended = os.pidfd_open(child.pid)
    try:
        if not select.select([ended], [], [], DEADLINE_S)[0]:
            child.kill()
    finally:
        os.close(ended)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return usage


def median(costs: Iterable[Cost]) -> Cost:
    return Cost(*map(statistics.median, zip(*map(astuple, costs), strict=True)))


def medians(rounds: int, runs: Mapping[str, Callable[[], Cost]]) -> dict[str, Cost]:
    """Each round has one turn of every run, and starts with another, so drift hits all alike."""
    names = list(runs)
    costs: dict[str, list[Cost]] = {name: [] for name in names}
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            costs[name].append(runs[name]())
    return {name: median(found) for name, found in costs.items()}


def show(rows: Iterable[Row]) -> None:
    """Prints a Markdown table, each row as soon as it is measured."""
    print("| Work | Figure | Measured | Target | | Medians |")
    print("|---|---|--:|--:|---|---|", flush=True)
    for row in rows:
        target = f"{'≤' if row.at_most else '≥'} {row.target:.3g}"
        verdict = "met" if row.met else "**missed**"
        cells = [row.work, row.figure, f"{row.measured:.3g}", target, verdict, row.detail]
        print(f"| {' | '.join(cells)} |", flush=True)
