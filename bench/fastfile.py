"""How soon a script has its data in FastFile mode, beside other mounts and File mode."""

import json
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import time
import zlib
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path

from delay_line import FAR, DelayLine
from harness import TOOLS, wait_until
from movers import SPOTTER, fill
from stores import ACCESS_KEY, SECRET_KEY, Minio
from table import DEADLINE_S, Row

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
FILES, FILE_BYTES = 10_000, 16 * KIB
ROUND_TRIP_S = 0.02
CHANNEL_GIB = 8
ROUNDS = 3
SAMPLE_S = 10  # a peer's epoch is projected from this much of it
PYTHON = "/usr/bin/python3"
PEERS = TOOLS / "peers/bin"
READER = Path(__file__).with_name("read_epochs.py")

READ_FIRST_MIB = """
import os, time, zlib
with open(os.environ["SM_CHANNEL_TRAINING"] + "/file-0.bin", "rb") as file:
    data = file.read(1 << 20)
print(time.time(), zlib.crc32(data))
"""


@dataclass(frozen=True)
class Epochs:
    first_s: float  # from the launch
    second_s: float
    is_projected: bool


@dataclass
class Bucket:
    folder: Path
    store: Minio
    host: str

    def __post_init__(self) -> None:
        self.name = self.store.bucket()
        self.endpoint = f"http://{self.host}:{self.store.port}"
        self.runs = 0

    def upload(self, source: Path) -> None:
        argv = [PEERS / "s5cmd", "--log=error", "cp", f"{source}/", f"s3://{self.name}/data/"]
        env = self.store.env | {"S3_ENDPOINT_URL": self.store.endpoint}
        subprocess.run(list(map(str, argv)), env=env, check=True, timeout=DEADLINE_S)

    def fresh_home(self) -> tuple[Path, dict[str, str]]:
        """No run finds the cache of another, or pays for its dirty pages."""
        self.runs += 1
        home = self.folder / f"home-{self.runs}"
        (home / "work").mkdir(parents=True)
        subprocess.run(["sync", "--file-system", home], check=True)
        return home, self.store.env | {
            "PATH": "/usr/bin:/bin",
            "HOME": str(home),
            "SPOTTER_ENGINE": "none",
            "AWS_ENDPOINT_URL": self.endpoint,
            "RCLONE_S3_ENDPOINT": self.endpoint,
            "RCLONE_S3_ENV_AUTH": "true",
            "RCLONE_S3_PROVIDER": "Minio",
            "AWSACCESSKEYID": ACCESS_KEY,
            "AWSSECRETACCESSKEY": SECRET_KEY,
        }

    def job(self, mode: str, *command: object) -> tuple[float, str, Path]:
        """Returns when it was launched, what it printed, and its home."""
        home, env = self.fresh_home()
        argv = [
            SPOTTER,
            "run",
            "--input-mode",
            mode,
            "-i",
            f"s3://{self.name}/data/",
            "--",
            *command,
        ]
        launched = time.time()
        result = subprocess.run(
            list(map(str, argv)),
            env=env,
            cwd=home / "work",
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        if result.returncode or "downloaded first" in result.stderr:
            raise RuntimeError(f"the job in {mode} mode said:\n{result.stderr}")
        return launched, result.stdout, home


def judge(launched: float, printed: str, source: Path) -> Epochs:
    """Checks what was read. Only the reading is projected, and not the start or the listing."""
    first, second = epochs = [json.loads(line) for line in printed.splitlines()]
    for epoch in epochs:
        if epoch["sum"] != sum(zlib.crc32((source / name).read_bytes()) for name in epoch["names"]):
            raise RuntimeError("the bytes that were read are not those that were stored")
    whole_s = [(e["ended"] - e["began"]) * FILES / len(e["names"]) for e in epochs]
    return Epochs(first["began"] - launched + whole_s[0], whole_s[1], len(second["names"]) < FILES)


def through_spotter(bucket: Bucket, source: Path) -> Epochs:
    command = [PYTHON, READER, "/opt/ml/input/data/training", 2, DEADLINE_S]
    launched, printed, _ = bucket.job("FastFile", *command)
    return judge(launched, printed, source)


def mount_command(peer: str, bucket: Bucket, home: Path) -> list[object]:
    """Each is read-only, and may keep all data on disk and all attributes for an hour."""
    point, cache = home / "work", home / "cache"
    if peer == "rclone":
        options = ["--read-only", "--vfs-cache-mode=full", f"--cache-dir={cache}"]
        options += ["--dir-cache-time=1h", "--attr-timeout=1h", "--use-server-modtime"]
        return [PEERS / "rclone", "mount", f":s3:{bucket.name}/data", point, *options]
    options = [f"url={bucket.endpoint}", "use_path_request_style", "ro", f"use_cache={cache}"]
    options += ["stat_cache_expire=3600", "kernel_cache", "compat_dir"]
    return [PEERS / "s3fs", "-f", f"{bucket.name}:/data", point, "-o", ",".join(options)]


def through_peer(peer: str, bucket: Bucket, source: Path) -> Epochs:
    home, env = bucket.fresh_home()
    point = home / "work"
    argv = list(map(str, mount_command(peer, bucket, home)))
    launched = time.time()
    with (
        open(home / "log", "w") as log,
        subprocess.Popen(argv, env=env, stdout=log, stderr=log) as mount,
    ):
        try:
            wait_until(lambda: os.path.ismount(point) or mount.poll() is not None, "the mount")
            if mount.returncode is not None:
                raise RuntimeError(f"{peer} did not mount:\n{(home / 'log').read_text()}")
            command = [PYTHON, str(READER), str(point), "2", str(SAMPLE_S)]
            printed = subprocess.check_output(command, text=True, timeout=DEADLINE_S)
        finally:
            mount.kill()  # the mount goes with our namespace
    subprocess.run(["umount", "--lazy", point], check=True)
    return judge(launched, printed, source)


def race_from_afar(folder: Path) -> dict[str, Epochs]:
    DelayLine(ROUND_TRIP_S)
    source = fill(folder / "data", [FILE_BYTES] * FILES)
    with Minio(folder / "minio") as store:
        bucket = Bucket(folder, store, FAR)
        bucket.upload(source)
        found = {peer: through_peer(peer, bucket, source) for peer in ["rclone", "s3fs"]}
        ours = [through_spotter(bucket, source) for _ in range(ROUNDS)]
    first_s = statistics.median(epochs.first_s for epochs in ours)
    second_s = statistics.median(epochs.second_s for epochs in ours)
    return {"spotter": Epochs(first_s, second_s, False)} | found


def shuffled_epochs(folder: Path) -> Iterator[Row]:
    """The race runs in namespaces of its own, for the delay line and the peers' mounts."""
    argv = ["unshare", "--net", "--mount", "--map-root-user", sys.executable, __file__, str(folder)]
    found = {tool: Epochs(*values) for tool, values in pickle.loads(subprocess.check_output(argv))}
    work = f"FastFile, 10,000 x 16 KiB, shuffled, {ROUND_TRIP_S * 1000:.0f} ms away"
    for epoch, target in [("first", 10), ("second", 5)]:
        seconds = {tool: getattr(epochs, f"{epoch}_s") for tool, epochs in found.items()}
        detail = ", ".join(
            f"{tool} {'~' if found[tool].is_projected else ''}{took:.2f} s"
            for tool, took in seconds.items()
        )
        ours = seconds.pop("spotter")
        figure = "speed / the better of rclone mount's and s3fs's"
        yield Row(
            f"{work}: {epoch} epoch", figure, min(seconds.values()) / ours, target, False, detail
        )


def first_mebibyte(folder: Path) -> Iterator[Row]:
    """The channel is made of objects of 1 GiB, uploaded from one file to spare the disk."""
    source = fill(folder / "data", [GIB])
    with open(source / "file-0.bin", "rb") as file:
        expected = zlib.crc32(file.read(MIB))
    for number in range(1, CHANNEL_GIB):
        os.link(source / "file-0.bin", source / f"file-{number}.bin")
    with Minio(folder / "minio") as store:
        bucket = Bucket(folder, store, "127.0.0.1")
        bucket.upload(source)
        shutil.rmtree(source)

        def first_s(mode: str) -> float:
            launched, printed, home = bucket.job(mode, PYTHON, "-c", READ_FIRST_MIB)
            shutil.rmtree(home)
            read_at, crc = printed.split()
            if int(crc) != expected:
                raise RuntimeError(f"{mode} mode did not give the bytes that were stored")
            return float(read_at) - launched

        fast_s = statistics.median(first_s("FastFile") for _ in range(ROUNDS))
        file_s = first_s("File")
    work = f"FastFile, the first MiB of {CHANNEL_GIB} GiB"
    detail = f"FastFile {fast_s:.2f} s, File {file_s:.2f} s"
    yield Row(work, "time from the launch / File mode's", fast_s / file_s, 0.05, detail=detail)


if __name__ == "__main__":
    results = race_from_afar(Path(sys.argv[1]))
    pickle.dump([(tool, astuple(epochs)) for tool, epochs in results.items()], sys.stdout.buffer)
