"""What Spotter adds to a script's own time: starting, logging, packing and mirroring beside it."""

import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from container import Container
from harness import ROOT, TOOLS, Spotter, write
from stores import Minio
from table import Cost, Row, medians, timed

STATIC_BINARY = ROOT / "build/static/spotter"
PYTHON = "/usr/bin/python3"

REPORT_PARENT = "import os; print(open(f'/proc/{os.getppid()}/status').read())"
LOG_LINES = 2_000_000
LOG_LINE = (
    "epoch {i // 5000:3} step {i:7} loss 0.123456789 lr 0.000300 grad_norm 1.2345 tokens/s 181000 "
    "eta 01:02:03"
)
LOGGERS = {
    "a `print` for each": f"""
        for i in range({LOG_LINES}):
            print(f"{LOG_LINE}")
    """,
    "written in blocks": f"""
        import sys
        block = "".join(f"{LOG_LINE}\\n" for i in range(1000))
        for _ in range({LOG_LINES // 1000}):
            sys.stdout.write(block)
    """,
}
MAKE_WEIGHTS = """
import numpy, sys
numpy.random.default_rng(0).standard_normal(128 << 20, numpy.float32).tofile(sys.argv[1])
"""
SAVE_MODEL = """
    import os, shutil, sys, time
    shutil.copy(sys.argv[1], os.environ["SM_MODEL_DIR"])
    os.sync()
    open(sys.argv[2], "w").write(str(time.monotonic()))
"""
TIME_DIGITS = """
    import os, time, train
    start = time.perf_counter()
    train.main()
    open(os.environ["SECONDS_FILE"], "w").write(str(time.perf_counter() - start))
"""
DIGITS_EPOCHS = 10


@contextmanager
def user(folder: Path) -> Iterator[Spotter]:
    with closing(Spotter(folder)) as spotter:
        spotter.prefix = [STATIC_BINARY]
        yield spotter


def run(spotter: Spotter, *args: object, **env: str) -> Cost:
    return timed([*spotter.prefix, "run", *args], env=spotter.env | env, cwd=spotter.work)


def milliseconds(costs: dict[str, Cost]) -> str:
    return ", ".join(f"{name} {cost.wall_s * 1000:.1f} ms" for name, cost in costs.items())


def seconds(costs: dict[str, Cost]) -> str:
    return ", ".join(f"{name} {cost.wall_s:.2f} s" for name, cost in costs.items())


def compare_starts(ml: Container, interpreter: str, name: str) -> dict[str, Cost]:
    ml.job(name, "")
    options: dict[str, Any] = {"env": ml.spotter.env | ml.env}
    runs = {
        "script alone": lambda: timed([interpreter, ml.code / name], **options),
        "toolkit": lambda: timed([TOOLS / "toolkit/bin/train"], **options),
        "`train`": lambda: timed([STATIC_BINARY, "train"], **options),
        "`run`": lambda: run(ml.spotter, ml.code / name),
    }
    return medians(21, runs)


def start_up(folder: Path) -> Iterator[Row]:
    """All use the toolkit's Python, whose own start is most of our time. A shell's is not."""
    with user(folder) as spotter:
        spotter.env["PATH"] = f"{TOOLS}/toolkit/bin:{spotter.env['PATH']}"
        spotter.env["AWS_DEFAULT_REGION"] = "us-east-1"
        ml = Container(spotter)
        starts = {
            "Python": compare_starts(ml, "python", "train.py"),
            "shell": compare_starts(ml, "sh", "train.sh"),
        }
        ml.job("train.py", REPORT_PARENT)
        peak_kib = int(ml.run().stdout.split("VmHWM:")[1].split()[0])
    for language, costs in starts.items():
        speed = costs["toolkit"].wall_s / costs["`train`"].wall_s
        work = f"`train`, trivial {language} script"
        yield Row(work, "the toolkit's time / ours", speed, 30, False, milliseconds(costs))
    yield Row("`train`", "resident MiB", peak_kib / 1024, 8)
    share = starts["Python"]["`run`"].wall_s / starts["Python"]["toolkit"].wall_s
    yield Row("`spotter run`, trivial Python script", "time / the toolkit's `train`", share, 1 / 3)


def compare_logging(spotter: Spotter, script: Path) -> dict[str, Cost]:
    log = spotter.folder / "log"

    def piped() -> Cost:
        log.unlink(missing_ok=True)
        pipeline = ["sh", "-c", '"$0" "$1" | cat > "$2"', PYTHON, script, log]
        return timed(pipeline, env=spotter.env | {"PYTHONUNBUFFERED": "1"})

    def stored() -> Cost:
        cost = run(spotter, "--name", "talker", script)
        assert spotter("logs", "talker").stdout.count("eta 01:02:03\n") == LOG_LINES
        spotter("rm", "talker")
        return cost

    return medians(3, {"spotter": stored, "`cat`": piped})


def log_lines(folder: Path) -> Iterator[Row]:
    with user(folder) as spotter:
        for manner, text in LOGGERS.items():
            costs = compare_logging(spotter, spotter.script(text))
            ratio = costs["spotter"].wall_s / costs["`cat`"].wall_s
            work = f"200 MB of log lines, {manner}"
            yield Row(work, "time / that through `cat`", ratio, 2, detail=seconds(costs))


def packing(folder: Path) -> Iterator[Row]:
    weights, ended, archive = (folder / name for name in ("weights", "ended", "model.tar.gz"))
    subprocess.run([PYTHON, "-c", MAKE_WEIGHTS, weights], check=True)
    with user(folder) as spotter, Minio(folder / "minio") as store:
        bucket = store.bucket()
        options = ["--name", "packer", "--output", f"s3://{bucket}"]

        def packed() -> Cost:
            cost = run(spotter, *options, spotter.script(SAVE_MODEL), weights, ended, **store.env)
            since_exit_s = time.monotonic() - float(ended.read_text())
            spotter("rm", "packer", env=store.env)
            return replace(cost, wall_s=since_exit_s)

        tar = ["tar", "czf", archive, "-C", folder, weights.name]
        costs = medians(3, {"spotter": packed, "`tar czf`": lambda: timed(tar)})
        ours = store.client.head_object(Bucket=bucket, Key="packer/output/model.tar.gz")
    work = "`model.tar.gz` of 512 MiB of float32"
    speed = costs["`tar czf`"].wall_s / costs["spotter"].wall_s
    yield Row(work, "the time of `tar czf` / ours", speed, 10, False, seconds(costs))
    size = ours["ContentLength"] / archive.stat().st_size
    yield Row(work, "size / that from `tar czf`", size, 1.02)


def training(folder: Path) -> Iterator[Row]:
    """The example saves after each epoch, so its network is made as large as takes a second."""
    with user(folder) as spotter, Minio(folder / "minio") as store:
        write(spotter.work / "train.py", (ROOT / "examples/digits/train.py").read_text())
        script = spotter.script(TIME_DIGITS, "stopwatch.py")
        spotter.env |= store.env | {"SECONDS_FILE": str(folder / "seconds")}

        def own_time(cost: Cost) -> Cost:
            return replace(cost, wall_s=float((folder / "seconds").read_text()))

        def bare(*args: object) -> Cost:
            places = {"SM_MODEL_DIR": str(folder), "SM_OUTPUT_DATA_DIR": str(folder)}
            argv = [PYTHON, script, *args, "--checkpoint-dir", folder]
            (folder / "checkpoint.npz").unlink(missing_ok=True)
            return own_time(timed(argv, env=spotter.env | places))

        def watched(*args: object) -> Cost:
            prefix = f"s3://{store.bucket()}"
            return own_time(run(spotter, "--checkpoints", prefix, script, *args))

        sizing = ["--lr", 0.003, "--batch-size", 1, "--hidden"]
        hidden = 2048
        for _ in range(3):  # the time is not quite in proportion to the size
            hidden = round(hidden * 3 / bare(*sizing, hidden, "--epochs", 3).wall_s)
        args = [*sizing, hidden, "--epochs", DIGITS_EPOCHS]
        costs = medians(7, {"spotter": lambda: watched(*args), "bare": lambda: bare(*args)})
    ratio = costs["spotter"].wall_s / costs["bare"].wall_s
    detail = f"{DIGITS_EPOCHS} saves: {seconds(costs)}"
    yield Row("The digits example, saving every second", "time / bare", ratio, 1.02, detail=detail)
