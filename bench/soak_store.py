"""MinIO behind a relay, with the faults of both. The relay notes what the judge needs to know."""

import http.client
import json
import os
import random
import re
import signal
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from loopback import Reply, Service, forward_to, refusal
from prefixes import HEAD, JOURNAL
from stores import Minio

FAULTS = ["frozen", "restarted", "refusing", "cutting"]
PATIENCE_S = 600

T = TypeVar("T")


class Store:
    def __init__(self, folder: Path, seed: int):
        self.dice = random.Random(seed)
        self.minio = Minio(folder)
        self.bucket = self.minio.bucket()
        self.forward = forward_to(self.minio.port)
        self.fault: str | None = None
        self.share = 0.0  # of the requests that the relay spoils
        self.calm_since = time.time()
        self.counts: Counter[str] = Counter()
        # By the first part of the key: when each head was acknowledged, with the times of
        # its safe save's files; and those in each segment.
        self.heads: dict[str, list[tuple[float, set[int]]]] = defaultdict(list)
        self.segments: dict[str, dict[str, set[int]]] = defaultdict(dict)
        self.uploads: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.relay = Service(self.respond)
        self.relay.requests = deque(maxlen=0)
        self.relay.handle_error = lambda *_: None  # clients are killed in mid-request
        self.env = self.minio.env | {"AWS_ENDPOINT_URL": self.relay.url}

    def close(self) -> None:
        self.relay.__exit__()
        self.minio.kill()

    def suffer(self, fault: str, seconds: float) -> None:
        """On the main thread, since MinIO dies with the thread that starts it."""
        self.fault, self.share = fault, self.dice.choice([0.2, 0.5, 1])
        self.counts[f"store {fault}"] += 1
        if fault == "frozen":
            os.kill(self.minio.pid, signal.SIGSTOP)
        elif fault == "restarted":
            self.minio.kill()
        time.sleep(seconds)
        if fault == "frozen":
            os.kill(self.minio.pid, signal.SIGCONT)
        elif fault == "restarted":
            self.minio.restart()
        self.calm_since, self.fault = time.time(), None

    def was_calm(self, since: float) -> bool:
        return not self.fault and self.calm_since < since

    def respond(self, request: Any) -> Any:
        self.counts["requests"] += 1
        fault = self.fault if self.dice.random() < self.share else None
        if len(request.body) < int(request.headers.get("content-length", 0)):
            return Reply(0)
        if fault == "refusing":
            self.counts["spoiled"] += 1
            return self.dice.choice(
                [refusal(500, "InternalError"), refusal(503, "SlowDown"), Reply(0)]
            )
        try:
            reply = self.forward(request)
        except (OSError, http.client.HTTPException):
            return Reply(0)
        key = request.path.removeprefix(f"/{self.bucket}/")
        name = key.split("/")[0]
        if request.method == "POST" and (upload := re.search(rb"<UploadId>(.+?)<", reply.body)):
            self.uploads[name].append((key, upload[1].decode()))
            self.counts["multipart uploads"] += 1
        if request.method == "PUT" and JOURNAL in key:
            times = re.findall(rb'"mtime_ns":(\d+)', request.body)
            self.segments[name][key.rpartition("/")[2]] = set(map(int, times))
        if fault == "cutting":  # the store has done it, and the client is not told
            self.counts["spoiled"] += 1
            reply.cut_at = self.dice.randrange(len(reply.body) or 1)
            return reply if reply.body else Reply(0)
        if (request.method, reply.status, key) == ("PUT", 200, f"{name}/checkpoints/{HEAD}"):
            self.note_head(name, request.body)
        return reply

    def note_head(self, name: str, text: bytes) -> None:
        """A save that is provisional may yet be retracted."""
        saves = json.loads(re.findall(rb'^\{"last_number".*', text, re.MULTILINE)[0])["saves"]
        sure = [save for save in saves if save["state"] == "whole" and not save["provisional"]]
        segments = [
            self.segments[name][ref["name"]] for save in sure[-1:] for ref in save["journal"]
        ]
        self.heads[name].append((time.time(), set[int]().union(*segments)))

    def ask(self, question: Callable[[], T]) -> T:
        """For the judge's own requests, which go past the relay and wait out the other faults."""
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return question()
            except (BotoCoreError, ClientError):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.5)

    def keys(self, prefix: str) -> list[str]:
        keys = self.ask(lambda: self.minio.keys(self.bucket, prefix))
        return [key.removeprefix(prefix) for key in keys]

    def read(self, key: str) -> bytes:
        return self.ask(lambda: bytes(self.minio.read(self.bucket, key)))

    def needed(self, prefix: str) -> set[str]:
        """The keys below `prefix` of the records and side copies that its head may need."""
        names = re.findall(r'"name":"([^"]+)"', self.read(prefix + HEAD).decode())
        segments = {JOURNAL + name for name in names}
        text = b"".join(self.read(prefix + key) for key in segments).decode()
        sides = re.findall(r'"side":"([^"]+)"', text)
        return {HEAD, *segments, *(HEAD.replace("head", f"side/{name}") for name in sides)}

    def open_uploads(self, name: str) -> list[str]:
        """By their ids, since MinIO cannot list them by prefix."""
        client = self.minio.client

        def is_open(key: str, upload: str) -> bool:
            try:
                client.list_parts(Bucket=self.bucket, Key=key, UploadId=upload)
            except client.exceptions.NoSuchUpload:
                return False
            return True

        return self.ask(lambda: [key for key, upload in self.uploads[name] if is_open(key, upload)])

    def forget(self, name: str) -> None:
        doomed = {"Objects": [{"Key": f"{name}/{key}"} for key in self.keys(f"{name}/")]}
        self.ask(lambda: self.minio.client.delete_objects(Bucket=self.bucket, Delete=doomed))
