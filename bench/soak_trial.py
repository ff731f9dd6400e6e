"""Sees one plan through to a completed job, killing its processes on the way."""

import io
import json
import os
import random
import shutil
import signal
import subprocess
import tarfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import soak_script
import soak_writer
from botocore.exceptions import BotoCoreError
from harness import untar, wait_until
from serving import ROLE
from soak_judge import RETRIES, Job, Story, judge
from soak_script import Plan, digest, digests
from soak_store import PATIENCE_S, Store
from soak_writer import PERIOD_S

SOURCES = [Path(soak_writer.__file__), Path(soak_script.__file__)]
SCRIPT = SOURCES[1].name
OF_A_JOB = ["script", "train", "agent", "agent", "keeper", "all", "stop"]
VICTIMS = {
    "job": OF_A_JOB,
    "pair": OF_A_JOB,
    "api": [*OF_A_JOB, "server", "server"],
    "sync": ["script", "sync", "all"],
}
POLL_S = 0.05
DESCRIBE_EVERY_S = 0.7
LONGEST_GAP_S = 12  # between two blows
MOST_JOBS = 6
PREFLIGHT_S = 8  # for which `run` and `resume` wait for a store


@dataclass
class Site:
    """A home, with its server. A harness.Spotter and a serving.Serving."""

    spotter: Any
    server: Any
    store: Store

    def install(self) -> None:
        """Puts the script where `run` and the server will look for it."""
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            for source in SOURCES:
                archive.add(shutil.copy(source, self.spotter.work), source.name)
        client = self.store.minio.client
        client.put_object(Bucket=self.store.bucket, Key="code.tar.gz", Body=packed.getvalue())

    def call(self, *args: Any, code: int | None = 0) -> Any:
        return self.spotter(*args, code=code, timeout=PATIENCE_S)


def role_of(argv: list[str]) -> str:
    roles = {"_keeper": "keeper", "_agent": "agent", "train": "train", "sync": "sync"}
    return roles.get("".join(argv[1:2])) or ("script" if SCRIPT in argv[1:2] else "other")


class Trial:
    def __init__(self, plan: Plan, site: Site, dice: random.Random, blows: int):
        self.plan, self.site, self.dice, self.blows = plan, site, dice, blows
        self.store = site.store
        self.story = Story(plan.hosts, heads=self.store.heads[plan.name])
        self.folder = Path(plan.diary).parent
        self.base = f"s3://{self.store.bucket}/{plan.name}"
        self.uri = f"{self.base}/checkpoints"
        self.variable = json.dumps(asdict(plan))
        self.sync: subprocess.Popen[str] | None = None

    def processes(self) -> dict[int, str]:
        """Pid to role. The keeper and agents of a server's job lack the plan's variable."""
        names = {job.name for job in self.story.jobs}
        mark = f"SOAK={self.variable}".encode()
        found = {}
        for pid, argv in self.site.spotter.processes().items():
            with suppress(OSError):
                role = role_of(argv)
                is_named = role in ("keeper", "agent") and Path(argv[2]).name in names
                if is_named or mark in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                    found[pid] = role
        return found

    def strike(self, job: Job) -> None:
        victim = self.dice.choice(VICTIMS[self.plan.kind])
        if victim == "stop":
            self.site.call("stop", "-d", job.name, code=None)
        elif victim == "server":
            self.site.server.kill()
            self.site.server.start()
        else:
            pids = [pid for pid, role in self.processes().items() if victim in (role, "all")]
            if not pids:
                return
            for pid in pids if victim == "all" else [self.dice.choice(pids)]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        job.blows.append(victim)
        self.blows -= 1

    def restore(self) -> dict[str, str]:
        target, began = self.folder / "restored", time.time()
        self.site.call("restore", self.uri, target)
        self.story.restores.append((began, self.plan.newest_save(target)))
        files = digests(target)
        shutil.rmtree(target)
        return files

    def seed(self) -> None:
        """Save 0, so that every restore has a whole save to give."""
        for root in self.plan.roots(self.folder / "first"):
            self.plan.writer.write(root, 0)
        self.site.call("sync", "--once", self.folder / "first", self.uri)

    def start_sync(self, job: Job) -> None:
        """As a scheduler would: in the old folder, or on a new machine."""
        saves = self.folder / self.dice.choice(["saves", job.name])
        env = {"SOAK": self.variable, "TRAINING_JOB_NAME": job.name, "SPOTTER_ATTEMPT": "1"}
        env |= {"SPOTTER_CHECKPOINT_DIR": str(saves)}
        with open(self.folder / "output", "w") as output:
            command = ["sync", saves, self.uri, "--", "python3", SCRIPT]
            self.sync = self.site.spotter.start(*command, env=env, stdout=output, stderr=output)

    def submit(self, job: Job) -> None:
        """The server may be killed as it takes the request, and the client then asks again."""
        server = self.site.server
        request = {
            "TrainingJobName": job.name,
            "RoleArn": ROLE,
            "AlgorithmSpecification": {"TrainingImage": "any:1", "TrainingInputMode": "File"},
            "HyperParameters": {
                "sagemaker_program": json.dumps(SCRIPT),
                "sagemaker_submit_directory": f'"s3://{self.store.bucket}/code.tar.gz"',
            },
            "Environment": {"SOAK": self.variable},
            "CheckpointConfig": {"S3Uri": self.uri},
            "OutputDataConfig": {"S3OutputPath": self.base},
            "ResourceConfig": {"InstanceType": "ml.m5.large", "InstanceCount": 1},
            "StoppingCondition": {"MaxRuntimeInSeconds": 3600},
            "RetryStrategy": {"MaximumRetryAttempts": RETRIES},
        }
        client = server.sagemaker
        if self.blows and self.dice.random() < 0.5:
            (killer := threading.Timer(self.dice.uniform(0, 0.05), server.kill)).start()
            with suppress(BotoCoreError, client.exceptions.ClientError):
                client.create_training_job(**request)
            killer.join()
            server.start()
            job.blows.append("server")

        def is_taken() -> bool:
            began = time.time()
            try:
                client.create_training_job(**request)
            except (BotoCoreError, client.exceptions.ClientError) as error:
                if "ResourceInUse" not in str(error):
                    self.excuse(began, str(error))
                    return False
            return True

        wait_until(is_taken, f"the server to take {job.name}", PATIENCE_S)

    def excuse(self, began: float, refusal: str) -> None:
        """A job may be refused while its store is away, or seems so on a starved machine."""
        assert not self.store.was_calm(began) or time.time() - began > PREFLIGHT_S, refusal

    def start(self, job: Job) -> None:
        command: list[Any] = ["run", "--hosts", self.plan.hosts, "--retries", RETRIES]
        command += ["--checkpoints", self.uri, "--output", self.base, "-e", f"SOAK={self.variable}"]
        command += ["--metric", r"loss=loss: (\S+)", "-d", "--name", job.name, SCRIPT]
        if len(self.story.jobs) > 1:
            command = ["resume", "-d", "--name", job.name, self.story.jobs[-2].name]
        elif self.plan.kind == "api":
            return self.submit(job)

        def is_taken() -> bool:
            began = time.time()
            if (result := self.site.call(*command, code=None)).returncode != 0:
                self.excuse(began, result.stderr)
            return bool(result.returncode == 0)

        wait_until(is_taken, f"{job.name} to start", PATIENCE_S)

    def has_ended(self, job: Job) -> bool:
        if self.sync:
            if (code := self.sync.poll()) is not None:
                job.status = "Failed" if code else "Completed"
                job.reason = f"exit {code}".replace("137", "SIGKILL").replace("-9", "SIGKILL")
                self.story.reported.add(time.time())
            return code is not None
        answer = json.loads(self.site.call("describe", "--json", job.name).stdout)
        job.status, job.reason = answer["TrainingJobStatus"], answer.get("FailureReason", "")
        job.attempts = answer["Spotter"]["Attempt"]
        self.story.reported.add(answer["Spotter"]["Mirror"]["LastCommitTime"] or 0)
        return job.status not in ("InProgress", "Stopping")

    def watch(self, job: Job, until: float) -> None:
        """Strikes at any moment, and more often in the short time of the last uploads."""
        now = time.monotonic()
        gap_s = min(LONGEST_GAP_S, max((until - now) / 2, PERIOD_S))
        strike_at, describe_at = now + self.dice.uniform(0, gap_s), now
        deadline, finishes = max(now, until) + PATIENCE_S, 0
        while (now := time.monotonic()) < describe_at or not self.has_ended(job):
            assert now < deadline, f"{job.name} does not end"
            describe_at = describe_at if now < describe_at else now + DESCRIBE_EVERY_S
            if not self.blows or (now > until and any(each.blows for each in self.story.jobs)):
                time.sleep(DESCRIBE_EVERY_S)
                continue
            if (count := Path(self.plan.diary).read_text().count('"finished"')) > finishes:
                finishes, strike_at = count, now + self.dice.uniform(0, 0.3)
            if now >= strike_at:
                self.strike(job)
                strike_at = now + self.dice.uniform(0, self.dice.choice([1, gap_s]))
            time.sleep(POLL_S)

    def conclude(self, job: Job) -> None:
        """A dead keeper's agents go on storing for a while, and no other process may stay."""
        if self.dice.random() < 0.3:
            self.restore()
        wait_until(lambda: not self.processes(), f"the processes of {job.name} to end", PATIENCE_S)
        if self.sync:
            job.log = (self.folder / "output").read_text()
            return
        said = job.status, job.reason
        assert self.has_ended(job) and said == (job.status, job.reason), f"{job} was {said}"
        logs = self.site.call("logs", job.name)
        job.log = logs.stdout + logs.stderr

    def inspect_store(self) -> None:
        story, store, name = self.story, self.store, self.plan.name
        story.restored = self.restore()
        prefix = f"{name}/checkpoints/"
        records = store.needed(prefix)
        for key in store.keys(prefix):
            if not key.startswith(".spotter/"):
                story.plain[key] = digest(store.read(prefix + key))
            elif key not in records:
                story.left.append(f"the record {key}")
        story.left += [f"an upload of {key}" for key in store.open_uploads(name)]
        output = f"{name}/{story.jobs[-1].name}/output/"
        for key in store.keys(output):
            if key == "model.tar.gz":
                files = untar(io.BytesIO(store.read(output + key)))
                story.model = {path: digest(data) for path, data in files.items()}
            elif key != "output.tar.gz":
                story.left.append(f"the object {output}{key}")

    def inspect_disk(self) -> None:
        """The last attempt keeps no copy of what it has stored."""
        last = self.story.jobs[-1]
        attempt = self.site.spotter.home / f"jobs/{last.name}/attempt-{last.attempts}"
        copies = [
            *attempt.rglob("*.bin"),
            *attempt.glob("*/mirror-*"),
            *attempt.glob("*/uploads-*"),
        ]
        self.story.left += [f"the file {path}" for path in copies]

    def begin(self) -> Job:
        self.story.jobs.append(job := Job(f"{self.plan.name}-{len(self.story.jobs) + 1}"))
        (self.start_sync if self.plan.kind == "sync" else self.start)(job)
        return job

    def verdict(self) -> list[str]:
        """Keeps the evidence of a fault."""
        self.story.notes = self.plan.notes()
        self.inspect_store()
        self.inspect_disk()
        faults = judge(self.story, 0 if self.sync else RETRIES)
        if faults:
            (self.folder / "story").write_text(repr(self.story).replace("\\n", "\n"))
            return faults
        if not self.sync:
            self.site.call("rm", *(job.name for job in self.story.jobs))
        self.store.forget(self.plan.name)
        shutil.rmtree(self.folder)
        return []

    def play(self, until: float) -> list[str]:
        """After `until`, only a first blow may fall."""
        self.seed()
        while len(self.story.jobs) < MOST_JOBS:
            self.watch(job := self.begin(), until)
            self.conclude(job)
            if job.status == "Completed":
                break
        return self.verdict()
