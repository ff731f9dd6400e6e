"""Compares what Spotter said and stored with the scripts' diaries. No I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from soak_script import Note

RETRIES = 2

# What each measure of a long-lived process may gain from the second quarter of a run to the last.
SLACK = {
    "memory KiB": 1024,
    "descriptors": 4,
    "threads": 2,
    "inotify watches": 2,
    "disk KiB": 256,
    "WAL KiB": 256,
    "files": 10,
    "objects": 6,
}
BY_DESIGN = {"WAL KiB": 4096}  # SQLite fills 1,000 pages before it starts the file again
MIN_SAMPLES = 40


@dataclass
class Job:
    """One `run`, `resume` or `sync`."""

    name: str
    blows: list[str] = field(default_factory=list)  # the victims, or "stop"
    status: str = ""
    reason: str = ""
    attempts: int = 1
    log: str = ""


@dataclass
class Story:
    """One plan, from its first job to the one that completed."""

    hosts: int
    jobs: list[Job] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    heads: list[tuple[float, set[int]]] = field(default_factory=list)  # as in soak_store
    reported: set[float] = field(default_factory=set)  # the times of commits
    restores: list[tuple[float, int | None]] = field(default_factory=list)  # ours, from when
    restored: dict[str, str] = field(default_factory=dict)  # at the end, as digests
    plain: dict[str, str] = field(default_factory=dict)
    model: dict[str, str] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)

    def events(self, event: str) -> list[Note]:
        return [note for note in self.notes if note["event"] == event]

    def all_restores(self) -> list[tuple[float, int | None]]:
        """Spotter's for each script, and ours."""
        return [(note["time"], note["save"]) for note in self.events("started")] + self.restores


def reported_save(story: Story, before: float) -> int:
    """The save in the last commit that had been reported by then."""
    reported = max((time for time in story.reported if time <= before), default=0)
    heads = [times for acknowledged, times in story.heads if acknowledged <= reported + 0.001]
    saves = [n["save"] for n in story.events("saved") if heads and n["mtime_ns"] in heads[-1]]
    return int(max(saves, default=0))


def judge_restores(story: Story) -> Iterator[str]:
    for time, save in story.all_restores():
        if save is None:
            yield f"the restore at {time:.3f} is no whole save"
        elif save < (reported := reported_save(story, time)):
            yield f"the restore at {time:.3f} gave save {save}, after {reported} was reported"


def judge_results(story: Story) -> Iterator[str]:
    last = story.jobs[-1]
    ends = [n for n in story.events("finished") if n["attempt"] == [last.name, last.attempts]]
    if last.status != "Completed" or len(ends) != story.hosts:
        yield f"{last.name} is {last.status}, and {len(ends)} of its scripts finished"
        return
    for what, stored, kind in [
        ("the restore", story.restored, "files"),
        ("the plain copy", story.plain, "files"),
        ("the model", story.model, "model"),
    ]:
        written = {path: digest for end in ends for path, digest in end[kind].items()}
        if wrong := {path for path, _ in stored.items() ^ written.items()}:
            yield f"{what} differs from what the script wrote in {sorted(wrong)}"


def is_explained(job: Job, retries: int) -> bool:
    kills = [blow for blow in job.blows if blow not in ("stop", "server")]
    if job.attempts - 1 > len(kills):
        return False
    if job.status == "Stopped":
        return "stop" in job.blows
    if job.status != "Failed":
        return job.status == "Completed"
    if "keeper" in job.reason:  # a server may die between a job's row and its keeper
        return bool({"keeper", "all", "server"} & set(job.blows))
    is_spent = job.attempts > retries and len(kills) >= job.attempts
    return "SIGKILL" in job.reason and (is_spent or kills.count("agent") > 1 or "all" in kills)


def judge_log(story: Story, job: Job) -> Iterator[str]:
    lines: dict[str, list[int]] = {}
    for run, number in re.findall(r"run (\S+) line (\d+) loss: \d\.\d{4}$", job.log, re.MULTILINE):
        lines.setdefault(run, []).append(int(number))
    # What is in the pipe when its reader is killed dies with it. That is at most one save's lines.
    may_lose_last = bool({"agent", "sync", "all"} & set(job.blows))
    for run in {note["run"] for note in story.notes if note["attempt"][0] == job.name}:
        notes = [note for note in story.notes if note["run"] == run]
        counts = sorted({0, *(note["lines"] for note in notes)})
        due = counts[-2] if may_lose_last and len(counts) > 1 else counts[-1]
        found = lines.get(run, [])
        if found != list(range(1, max(len(found), due) + 1)):
            yield f"the log of {run} has {len(found)} of {due} lines, or has them out of order"


def judge(story: Story, retries: int = RETRIES) -> list[str]:
    faults = [*judge_restores(story), *judge_results(story)]
    for job in story.jobs:
        faults += judge_log(story, job)
        if not is_explained(job, retries):
            faults.append(
                f"{job.name} is {job.status} ({job.reason}) in attempt {job.attempts}, "
                f"after {job.blows}"
            )
    return faults + [f"left behind: {what}" for what in story.left]


def quarters(samples: list[int]) -> tuple[int, int]:
    """The least of the second and of the last, which a leak raises and a busy moment does not."""
    size = max(len(samples) // 4, 1)
    return min(samples[size : 2 * size] or samples), min(samples[-size:])


def judge_growth(samples: dict[tuple[str, str], list[int]]) -> Iterator[str]:
    for (whose, measure), values in samples.items():
        early, late = quarters(values)
        most = max(early, BY_DESIGN.get(measure, 0)) + SLACK[measure]
        if len(values) >= MIN_SAMPLES and late > most:
            yield f"{whose}: {measure} grew from {early} to {late}"
