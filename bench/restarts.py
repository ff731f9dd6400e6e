"""How long a fault keeps a script from training, beside restarts that are put together by hand."""

import json
import os
import pickle
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from delay_line import FAR, DelayLine
from harness import TOOLS, Spotter, free_port, wait_until, write
from movers import PROGRAMS, SPOTTER, fill
from overheads import PYTHON, user
from stores import Minio
from table import DEADLINE_S, Row, timed

KIB = 1 << 10
INPUTS = [16 * KIB] * 10_000
SAVE_MIB = 1024
ROUND_TRIP_S = 0.02
ROUNDS = 3
CASES = {"stored": "the save is stored", "fresh": "2 s after the save"}
TORCH = TOOLS / "torch/bin"

# Each attempt checks what it has found, saves once, and crashes when its turn says so.
CRASHER = """
    import time
    started = time.monotonic()
    import array, json, os, sys
    from pathlib import Path

    notes, size_mib, turns = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    number = len(list(notes.glob("start-*")))
    (notes / f"start-{number}").write_text(str(started))
    path = Path(os.environ["SPOTTER_CHECKPOINT_DIR"], "model.safetensors")
    block_of = lambda step: array.array("f", range(step, step + (1 << 18))).tobytes()
    if number > 0:
        with open(path, "rb") as file:
            file.seek(-1 << 20, os.SEEK_END)
            assert file.read() == block_of(number - 1)
        assert len(os.listdir(os.environ["SM_CHANNEL_TRAIN"])) == 10_000

    def wait(name):
        while not (notes / f"{name}-{number}").exists():
            time.sleep(0.05)

    if number < len(turns):
        wait("save")
        tensor = {"dtype": "F32", "shape": [size_mib << 18], "data_offsets": [0, size_mib << 20]}
        header = json.dumps({"w": tensor}).encode().ljust(120)
        with open(path, "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            block = block_of(number)
            for _ in range(size_mib):
                file.write(block)
        time.sleep(2) if turns[number] == "fresh" else wait("crash")
        (notes / f"crashed-{number}").write_text(str(time.monotonic()))
        raise RuntimeError("a fault")
"""

# It handles SIGTERM as training scripts do, by a flag that a hung script never reads.
TRAINER = """
    import json, os, signal, sys, time
    from pathlib import Path
    import torch

    notes, folder = Path(sys.argv[1]), Path(sys.argv[2])
    FAULTS = {300: "crash", 600: "hang", 900: "preemption"}
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(4)))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    first = 0
    if (folder / "last.pt").exists():
        saved = torch.load(folder / "last.pt")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        first = saved["step"] + 1

    def note(name, **more):
        with open(notes / "events", "a") as file:
            print(json.dumps({"name": name, "time": time.monotonic(), **more}), file=file)

    note("training", step=first)
    for step in range(first, 1000):
        fault = FAULTS.get(step - 10)
        if fault and not (notes / fault).exists():
            note(fault, step=step, pid=os.getpid())
            (notes / fault).touch()
            if fault == "crash":
                raise RuntimeError("a fault")
            while fault == "hang":
                time.sleep(1000)
            while not stopping:
                time.sleep(0.01)
        batch = torch.randn(8, 1024)
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"step {step} loss {loss.item():.5f}", flush=True)
        if step % 100 == 0 or stopping:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
            torch.save(state, folder / "last.tmp")
            os.replace(folder / "last.tmp", folder / "last.pt")
        if stopping:
            sys.exit(143)
"""
FAULTS = ["crash", "hang", "preemption"]
RCLONE_EVERY_S = 10


def peer_env(folder: Path, store: Minio, endpoint: str) -> dict[str, str]:
    return dict(store.env) | {
        "PATH": "/usr/bin:/bin",
        "HOME": str(folder),
        "OMP_NUM_THREADS": "1",
        "AWS_ENDPOINT_URL": endpoint,
        "S3_ENDPOINT_URL": endpoint,
        "RCLONE_S3_ENDPOINT": endpoint,
        "RCLONE_S3_ENV_AUTH": "true",
        "RCLONE_S3_PROVIDER": "Minio",
    }


def is_at_rest(spotter: Spotter, store: Minio, bucket: str, saves: int) -> bool:
    """Whether that many saves are stored, and the prefix is tidy."""
    mirror = spotter.describe("job")["Spotter"]["Mirror"]
    if (mirror["SafeSave"] or 0) < saves:
        return False
    plain = store.client.list_objects_v2(Bucket=bucket, Prefix="saves/model").get("Contents", [])
    return saves == 0 or any(
        item["LastModified"].timestamp() >= mirror["SafeSaveTime"] for item in plain
    )


def spotter_restarts(folder: Path, store: Minio, endpoint: str, bucket: str) -> dict[str, float]:
    turns = [case for _ in range(ROUNDS) for case in CASES]
    notes = folder / "notes"
    notes.mkdir()
    with user(folder) as spotter:
        spotter.prefix = [SPOTTER]
        spotter.env |= store.env | {"AWS_ENDPOINT_URL": endpoint}
        places = ["-i", f"train=s3://{bucket}/inputs", "--checkpoints", f"s3://{bucket}/saves"]
        options = ["--detach", "--name", "job", "--retries", len(turns), "--keep", 1, *places]
        spotter("run", *options, spotter.script(CRASHER), notes, SAVE_MIB, *turns)

        def go_on(name: str, saves: int) -> None:
            wait_until(lambda: is_at_rest(spotter, store, bucket, saves), "rest", DEADLINE_S)
            os.sync()
            (notes / name).touch()

        for number, turn in enumerate(turns):
            go_on(f"save-{number}", number)
            if turn == "stored":
                go_on(f"crash-{number}", number + 1)
            wait_until((notes / f"start-{number + 1}").exists, "a restart", DEADLINE_S)
        spotter("wait", "job", timeout=DEADLINE_S)

    def gap(number: int) -> float:
        crashed, started = notes / f"crashed-{number}", notes / f"start-{number + 1}"
        return float(started.read_text()) - float(crashed.read_text())

    return {
        case: statistics.median(gap(n) for n, turn in enumerate(turns) if turn == case)
        for case in CASES
    }


def s5cmd_restart(folder: Path, env: dict[str, str], bucket: str) -> float:
    """Fetches the save and the inputs side by side, and starts Python."""
    lines = [f"cp s3://{bucket}/inputs/* inputs/", f"cp s3://{bucket}/saves/model.safetensors ."]
    orders = write(folder / "orders", "\n".join(lines) + "\n")
    os.sync()
    fetch = timed([PROGRAMS["s5cmd"], "run", orders], env=env, cwd=folder)
    assert (folder / "model.safetensors").stat().st_size > SAVE_MIB << 20
    assert len(os.listdir(folder / "inputs")) == len(INPUTS)
    (folder / "model.safetensors").unlink()
    return fetch.wall_s + timed([PYTHON, "-c", "pass"]).wall_s


def race(folder: Path, host: str) -> dict[str, float]:
    with Minio(folder / "minio") as store:
        bucket, endpoint = store.bucket(), f"http://{host}:{store.port}"
        upload = ["cp", f"{fill(folder / 'inputs', INPUTS)}/", f"s3://{bucket}/inputs/"]
        timed([PROGRAMS["s5cmd"], *upload], env=peer_env(folder, store, store.endpoint))
        seconds = spotter_restarts(folder, store, endpoint, bucket)
        env = peer_env(folder, store, endpoint)
        peers = [s5cmd_restart(folder / f"peer-{n}", env, bucket) for n in range(ROUNDS)]
    shutil.rmtree(folder)
    return seconds | {"s5cmd": statistics.median(peers)}


def restart(folder: Path) -> Iterator[Row]:
    far = ["unshare", "--net", "--map-root-user", sys.executable, __file__, str(folder / "far")]
    for place in ["near", f"{ROUND_TRIP_S * 1000:.0f} ms away"]:
        if place == "near":
            seconds = race(folder / "near", "127.0.0.1")
        else:
            seconds = pickle.loads(subprocess.check_output(far))
        for case, words in CASES.items():
            work = f"Crash to the next start, 1 GiB and 10,000 inputs, {place}; {words}"
            detail = f"spotter {seconds[case]:.2f} s, s5cmd {seconds['s5cmd']:.2f} s"
            yield Row(work, "seconds", seconds[case], 1)
            yield Row(work, "time / s5cmd's", seconds[case] / seconds["s5cmd"], 0.2, detail=detail)


def events_of(notes: Path) -> list[dict[str, Any]]:
    path = notes / "events"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def await_fault(notes: Path, fault: str) -> None:
    wait_until((notes / fault).exists, f"the {fault}", DEADLINE_S)


def losses(notes: Path) -> dict[str, float]:
    """From each fault until the script has loaded its save again."""
    events = events_of(notes)
    lost = {}
    for fault, after in zip(events[1::2], events[2::2], strict=True):
        assert after["name"] == "training" and 0 <= fault["step"] + 1 - after["step"] <= 100
        lost[fault["name"]] = after["time"] - fault["time"]
    assert list(lost) == FAULTS
    return lost


def spotter_losses(folder: Path, store: Minio) -> dict[str, float]:
    notes = folder / "notes"
    notes.mkdir(parents=True)
    with user(folder) as spotter:
        spotter.prefix = [SPOTTER]
        spotter.env |= store.env | {"PATH": f"{TORCH}:/usr/bin:/bin"}
        options = ["--name", "job", "--checkpoints", f"s3://{store.bucket()}", "--retries", 2]
        script = [spotter.script(TRAINER), notes, "/opt/ml/checkpoints"]
        spotter("run", "--detach", *options, "--on-stall", "restart", *script)
        await_fault(notes, "preemption")
        os.kill(spotter.pid_of("_keeper"), signal.SIGUSR1)
        spotter("wait", "job", timeout=DEADLINE_S)
    return losses(notes)


def torchrun_losses(folder: Path, store: Minio) -> dict[str, float]:
    """A preemption ends torchrun, and a batch script copies the folder, fetches it and starts anew.

    torchrun does not notice a hang, so the hung worker is killed for it, at once.
    """
    notes, saves, remote = folder / "notes", folder / "saves", f":s3:{store.bucket()}"
    notes.mkdir(parents=True)
    env = peer_env(folder, store, store.endpoint)
    script = write(folder / "train.py", TRAINER)
    argv = [TORCH / "torchrun", "--nnodes=1", "--master-addr=127.0.0.1", "--max-restarts=2"]
    upload = [PROGRAMS["rclone"], "copy", "--exclude=*.tmp", saves, remote]

    def start() -> "subprocess.Popen[bytes]":
        shutil.rmtree(saves, ignore_errors=True)
        saves.mkdir()
        timed([PROGRAMS["rclone"], "copy", remote, saves], env=env)
        quiet = subprocess.DEVNULL
        port = f"--master-port={free_port()}"
        return subprocess.Popen(
            [*argv, port, script, notes, saves], env=env, stdout=quiet, stderr=quiet
        )

    def copy_until(fault: str) -> None:
        due = time.monotonic() + RCLONE_EVERY_S
        deadline = time.monotonic() + DEADLINE_S
        copier = None
        while not (notes / fault).exists():
            assert time.monotonic() < deadline, f"the {fault} never came"
            if time.monotonic() > due and (not copier or copier.poll() is not None):
                copier = subprocess.Popen(upload, env=env, stderr=subprocess.DEVNULL)
                due = time.monotonic() + RCLONE_EVERY_S
            time.sleep(0.02)
        if copier:
            copier.kill()
            copier.wait()

    launcher = start()
    try:
        copy_until("hang")
        os.kill(events_of(notes)[-1]["pid"], signal.SIGKILL)
        copy_until("preemption")
        launcher.terminate()
        launcher.wait(DEADLINE_S)
        timed(upload, env=env)
        launcher = start()
        assert launcher.wait(DEADLINE_S) == 0
    finally:
        launcher.terminate()
        launcher.wait(DEADLINE_S)
    return losses(notes)


def goodput(folder: Path) -> Iterator[Row]:
    with Minio(folder / "minio") as store:
        ours = spotter_losses(folder / "spotter", store)
        theirs = torchrun_losses(folder / "torchrun", store)
    detail = "; ".join(
        f"{name}: " + ", ".join(f"{fault} {seconds:.1f} s" for fault, seconds in lost.items())
        for name, lost in {"spotter": ours, "torchrun and rclone": theirs}.items()
    )
    detail += " (it never notices the hang: that figure counts from a kill by hand)"
    work = "A PyTorch job with a crash, a hang and a preemption"
    yield Row(work, "seconds lost to a fault", statistics.mean(ours.values()), 36, detail=detail)


if __name__ == "__main__":
    DelayLine(ROUND_TRIP_S)
    pickle.dump(race(Path(sys.argv[1]), FAR), sys.stdout.buffer)
