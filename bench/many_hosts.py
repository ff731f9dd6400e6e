"""Drives one keeper with the event streams of many simulated hosts, and prints what it cost.

Slurm's commands are stand-ins, and this program plays the nodes. docs/internals/benchmarks.md has
the method. Needs tests/e2e/support on PYTHONPATH.
"""

import argparse
import json
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import RELEASE_BINARY, Spotter, wait_until, write

NAME = "many"
STAND_INS = {
    "sbatch": "echo 1",
    "sinfo": "echo 'all* infinite'",
    "squeue": f"echo >> \"$0.calls\"; printf 'RUNNING\\nNone\\n{NAME}\\n'",
    "scancel": "true",
}
CAUSE = "AlgorithmError: ValueError: bad batch"


@dataclass(frozen=True)
class Cost:
    events: int
    busy_cpu_s: float
    idle_cpu_s: float
    peak_mib: float
    controller_calls: int
    verdict_s: float


class Cluster:
    def __init__(self, spotter: Spotter, hosts: int) -> None:
        self.tools = spotter.folder / "bin"
        for name, text in STAND_INS.items():
            write(self.tools / name, f"#!/bin/sh\n{text}\n").chmod(0o755)
        spotter.env["PATH"] = f"{self.tools}:{spotter.env['PATH']}"
        spotter.script("")
        spotter("run", "-d", "--name", NAME, "--backend", "slurm", "--hosts", hosts, "train.py")
        wait_until(lambda: spotter.describe(NAME)["Spotter"].get("SlurmJobId"), "the submission")
        self.keeper: int = spotter.pid_of("_keeper")
        self.attempt: Path = spotter.home / "jobs" / NAME / "attempt-1"
        self.numbers = [0] * hosts
        write(self.attempt / "mailbox/started", "")
        for host in range(hosts):
            (self.attempt / f"algo-{host + 1}").mkdir()

    def tell(self, host: int, kind: str, **fields: Any) -> None:
        self.numbers[host] += 1
        event = {"Number": self.numbers[host], "TimeMs": now_ms(), "Type": kind, **fields}
        with (self.attempt / f"algo-{host + 1}/events").open("a") as events:
            events.write(json.dumps(event) + "\n")

    def tell_all(self, kind: str, **fields: Any) -> None:
        for host in range(len(self.numbers)):
            self.tell(host, kind, **fields)

    def fail(self, guilty: int) -> None:
        """Every other host reports a lost connection, some of them before the guilty one."""
        for host in range(len(self.numbers)):
            reason = CAUSE if host == guilty else "AlgorithmError: Connection closed by peer"
            diagnosis = {
                "Kind": "exception" if host == guilty else "effect",
                "Reason": f"{reason} (on algo-{host + 1})",
                "Cause": reason,
                "Clue": {"Grade": "error" if host == guilty else "link"},
                "Host": f"algo-{host + 1}",
                "TimeMs": now_ms(),
                "Traceback": '  File "train.py", line 1, in <module>\n' * 50,
            }
            self.tell(host, "Reading", Name="Diagnosis", Value=diagnosis)
            self.tell(host, "Ended", Outcome="Failed", ExitCode=1, Reason=diagnosis["Reason"])
        write(self.attempt / "ended", "{}").rename(self.attempt / "mailbox/ended")


def cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    """0 once the process has ended."""
    try:
        return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    except (OSError, IndexError):
        return 0


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def simulate(spotter: Spotter, hosts: int, seconds: int) -> Cost:
    """Each host reports on its mirror every second, then none does for as long, then one fails."""
    cluster = Cluster(spotter, hosts)
    began = time.monotonic()
    cluster.tell_all("Phase", Status="Downloading", Message="")
    cluster.tell_all("Phase", Status="Training", Message="")
    for second in range(1, seconds + 1):
        reading = {"LastCommitMs": now_ms(), "PendingBytes": second}
        cluster.tell_all("Reading", Name="Mirror", Value=reading)
        time.sleep(max(began + second - time.monotonic(), 0))
    busy_cpu_s = cpu_s(cluster.keeper)
    time.sleep(seconds)
    idle_cpu_s = cpu_s(cluster.keeper) - busy_cpu_s
    wait_until(
        lambda: spotter.describe(NAME)["Spotter"]["Mirror"]["PendingBytes"] == hosts * seconds,
        "the sum of all hosts' readings",
    )

    peaks = [peak_mib(cluster.keeper)]
    guilty = hosts * 3 // 4
    cluster.fail(guilty)
    failed = time.monotonic()
    while peaks[-1] > 0:
        assert time.monotonic() - failed < 120, "the keeper does not end"
        peaks.append(peak_mib(cluster.keeper))
        time.sleep(0.001)
    verdict_s = time.monotonic() - failed
    reason = spotter.describe(NAME)["FailureReason"]
    assert reason.startswith(f"{CAUSE} (on algo-{guilty + 1})"), reason
    calls = cluster.tools / "squeue.calls"
    asked = calls.stat().st_size if calls.exists() else 0
    return Cost(sum(cluster.numbers), busy_cpu_s, idle_cpu_s, max(peaks), asked, verdict_s)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--seconds", type=int, default=30)
    args = parser.parse_args()
    print(
        "| Hosts | Events | CPU, busy | CPU, quiet | Peak memory | squeue calls | Verdict after |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|")
    for hosts in args.hosts:
        with tempfile.TemporaryDirectory(prefix="spotter-hosts-") as folder:
            spotter = Spotter(Path(folder))
            spotter.prefix = [RELEASE_BINARY]
            try:
                cost = simulate(spotter, hosts, args.seconds)
            finally:
                spotter.close()
        print(
            f"| {hosts:,} | {cost.events:,} | {cost.busy_cpu_s / args.seconds:.1%} "
            f"| {cost.idle_cpu_s / args.seconds:.1%} | {cost.peak_mib:.0f} MiB "
            f"| {cost.controller_calls} | {cost.verdict_s:.1f} s |"
        )


if __name__ == "__main__":
    main()
