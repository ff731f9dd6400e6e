"""Runs jobs under random kills and store faults, and judges that nothing is lost or leaked.

docs/internals/hardening.md has the method. Needs tests/e2e/support on PYTHONPATH. Exits with 1 on
any fault, and then keeps its folder.
"""

import argparse
import itertools
import os
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from harness import RELEASE_BINARY, Spotter, wait_until
from paging import Page
from serving import Serving
from soak_judge import judge_growth, quarters, reported_save
from soak_script import Plan
from soak_store import FAULTS, PATIENCE_S, Store
from soak_trial import Site, Trial
from soak_writer import SCENARIOS

LANES = [["job", "sync"], ["pair"], ["api", "sync", "job"]]  # each plays its kinds in turn
SAMPLE_EVERY_S = 5


def measure_process(pid: int) -> dict[str, int]:
    proc = Path(f"/proc/{pid}")
    status = dict(re.findall(r"(\w+):\s+(\d+)", (proc / "status").read_text()))
    infos, watches = list((proc / "fdinfo").iterdir()), 0
    for info in infos:
        with suppress(OSError):
            watches += info.read_text().count("inotify wd:")
    return {
        "memory KiB": sum(int(status[name]) for name in ["RssAnon", "RssShmem", "VmSwap"]),
        "descriptors": len(infos),
        "threads": int(status["Threads"]),
        "inotify watches": watches,
    }


def measure_disk(*paths: Path) -> dict[str, int]:
    """Less the log, the metrics, the events and the script's files, which grow by design."""
    files = [path for path in paths if path.is_file()]
    for folder, folders, names in itertools.chain(*map(os.walk, paths)):
        folders[:] = set(folders) - {"logs", "ml"}
        files += [Path(folder, name) for name in names if name != "events"]
    sizes = []
    for file in files:
        with suppress(OSError):
            sizes.append(file.lstat().st_size)
    return {"disk KiB": sum(sizes) // 1024, "files": len(sizes)}


class Soak:
    def __init__(self, folder: Path, binary: Path, seed: int, stack: ExitStack):
        self.folder, self.binary, self.seed, self.stack = folder, binary, seed, stack
        self.store = Store(folder / "minio", seed)
        stack.callback(self.store.close)
        self.calm = self.open_site("calm")  # its server is never killed
        self.rough = self.open_site("rough")
        self.until = 0.0
        self.faults: list[str] = []
        self.trials: list[Trial] = []
        self.samples: dict[tuple[str, str], list[int]] = defaultdict(list)
        self.questions = 0

    def open_site(self, name: str) -> Site:
        (self.folder / name).mkdir()
        spotter = Spotter(self.folder / name)
        self.stack.callback(spotter.close)
        spotter.prefix = [self.binary]
        spotter.env |= self.store.env
        server = Serving(spotter, "--images", "host", "--s3-endpoint", self.store.relay.url)
        site = Site(spotter, server, self.store)
        site.install()
        return site

    def new_trial(self, name: str, kind: str, is_steady: bool = False) -> Trial:
        dice = random.Random(f"{self.seed} {name}")
        (diary := self.folder / name / "diary").parent.mkdir()
        diary.touch()
        scenario = "rotating" if kind == "pair" or is_steady else dice.choice(list(SCENARIOS))
        zips, large = dice.random() < 0.5, dice.random() < 0.15 and not is_steady
        saves = sys.maxsize if is_steady else dice.randint(2, 3 if large else 5)
        plan = Plan(name, kind, scenario, zips, large, saves, str(diary))
        site = self.rough if kind == "api" else self.calm
        trial = Trial(plan, site, dice, blows=0 if is_steady else dice.randint(1, 4))
        self.trials.append(trial)
        return trial

    def attend(self, name: str, work: Callable[[], list[str]]) -> None:
        try:
            faults = work()
        except Exception:
            faults = [traceback.format_exc()]
        for fault in faults:
            self.faults.append(f"{name}: {fault}")
            print(time.strftime("%T"), self.faults[-1], file=sys.stderr)

    def play_lane(self, lane: int) -> None:
        for number, kind in enumerate(itertools.cycle(LANES[lane])):
            if time.monotonic() > self.until:
                return
            trial = self.new_trial(f"{kind}-{lane}x{number}", kind)
            self.attend(trial.plan.name, partial(trial.play, self.until))

    def ask_server(self, page: Page, name: str) -> None:
        server = self.calm.server
        token = (self.calm.spotter.home / "prometheus-token").read_text().strip()
        assert server.describe(name)["TrainingJobStatus"] == "InProgress"
        server.sagemaker.list_training_jobs()
        group = "/aws/sagemaker/TrainingJobs"
        server.logs.filter_log_events(logGroupName=group, logStreamNamePrefix=name, limit=100)
        assert page.send("/metrics", {"Authorization": f"Bearer {token}"}).status == 200
        page("ListJobs")
        page("ReadLog", Name=name, Start=0)
        page("ReadCharts", Name=name, Ids=page("ReadCharts", Name=name)["Ids"][:4])
        self.questions += 8

    def sample(self, trial: Trial, pids: dict[str, int]) -> None:
        home = self.calm.spotter.home
        measures = {role: measure_process(pid) for role, pid in pids.items()}
        measures["job's folder"] = measure_disk(home / "jobs" / trial.story.jobs[0].name)
        measures["database"] = measure_disk(home / "spotter.db")
        measures["database"]["WAL KiB"] = measure_disk(home / "spotter.db-wal")["disk KiB"]
        measures["prefix"] = {"objects": len(self.store.keys(f"{trial.plan.name}/"))}
        for whose, values in measures.items():
            for measure, value in values.items():
                self.samples[whose, measure].append(value)

    def play_steady(self) -> list[str]:
        """The job and the server that are never killed."""
        trial = self.new_trial("steady", "job", is_steady=True)
        trial.seed()
        job = trial.begin()
        wait_until(trial.plan.notes, "the steady job's script", PATIENCE_S)
        pids = {role: pid for pid, role in trial.processes().items() if role != "script"}
        pids["server"] = self.calm.server.child.pid
        page = Page(self.calm.server)
        for number in itertools.count(1):
            assert not trial.has_ended(job), job
            self.ask_server(page, job.name)
            self.sample(trial, pids)
            if number % 12 == 0:
                trial.restore()
            if (left_s := self.until - time.monotonic()) <= 0:
                break
            time.sleep(min(SAMPLE_EVERY_S, left_s))
        Path(f"{trial.plan.diary}.enough").touch()
        trial.watch(job, self.until)
        trial.conclude(job)
        return trial.verdict()

    def plague_store(self, seconds: float) -> None:
        """One fault in ten outlasts a writer's claim on its prefix."""
        dice = random.Random(self.seed)
        scale = min(seconds / 60, 1)
        while (left_s := self.until - time.monotonic()) > 0:
            time.sleep(min(calm_s := dice.uniform(3, 25) * scale, left_s))
            fault_s = (40 if dice.random() < 0.1 else dice.uniform(1, 10)) * scale
            if calm_s < left_s:
                self.store.suffer(dice.choice(FAULTS), min(fault_s, left_s - calm_s))

    def leftovers(self) -> Iterator[str]:
        for site in [self.calm, self.rough]:
            site.server.stop()
            spotter = site.spotter
            yield from (f"the process {argv}" for argv in spotter.processes().values())
            left = [*(spotter.folder / "tmp").iterdir(), *spotter.home.glob("store/*/*")]
            if not self.faults:  # or they are evidence
                left += spotter.home.glob("jobs/*")
            left += [
                path
                for path in spotter.home.glob("sync/*/*")
                if path.name not in ("ledger", "displaced", "uploads")
            ]
            yield from (f"the file {path}" for path in left)

    def run(self, seconds: float) -> None:
        self.until = time.monotonic() + seconds
        with ThreadPoolExecutor(len(LANES) + 1) as pool:
            lanes = [pool.submit(self.play_lane, lane) for lane in range(len(LANES))]
            lanes.append(pool.submit(self.attend, "steady", self.play_steady))
            self.plague_store(seconds)
        for lane in lanes:
            lane.result()
        self.attend("left behind", lambda: list(self.leftovers()))
        self.attend("growth", lambda: list(judge_growth(self.samples)))

    def counts(self) -> Counter[str]:
        counts = self.store.counts + Counter({"questions to the server": self.questions})
        for trial in self.trials:
            story = trial.story
            counts[f"plans of kind {trial.plan.kind}"] += 1
            counts["saves"] += len(story.events("saved"))
            for began, _ in story.all_restores():
                counts["restores"] += 1
                counts["restores after a reported save"] += reported_save(story, began) > 0
            for job in story.jobs:
                counts.update([f"jobs {job.status}", *(f"blows to {blow}" for blow in job.blows)])
                counts["attempts"] += job.attempts
                counts["lines of log"] += job.log.count(" loss: ")
        return counts

    def report(self) -> None:
        print("| Count of | |\n|---|--:|")
        for what, count in [*sorted(self.counts().items()), ("faults", len(self.faults))]:
            print(f"| {what} | {count:,} |")
        print("\n| Of | Measure | Second quarter | Last quarter | Most |\n|---|---|--:|--:|--:|")
        for (whose, measure), values in self.samples.items():
            figures = [f"{value:,}" for value in [*quarters(values), max(values)]]
            if max(values):
                print("|", " | ".join([whose, measure, *figures]), "|")


def soak(folder: Path, binary: Path, seed: int, seconds: float) -> Soak:
    with ExitStack() as stack:
        (run := Soak(folder, binary, seed, stack)).run(seconds)
    return run


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="of kills and faults (30)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--spotter", type=Path, default=RELEASE_BINARY)
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="soak-"))
    run = soak(folder, args.spotter.resolve(), args.seed, args.minutes * 60)
    run.report()
    if run.faults:
        print(f"the evidence is in {folder}", file=sys.stderr)
        return 1
    shutil.rmtree(folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
