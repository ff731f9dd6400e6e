import csv
import io
import json
import math
import os
import signal
import textwrap

import pytest
from harness import TOOLS, wait_until, write
from metric_points import EVENT_WRITER, points, scalars

# Enough of TensorBoard's format for scripts that must start quickly.


def test_output_is_recorded_plotted_and_exported_across_attempts(spotter):
    spotter.script("""
        import os, sys
        first = os.environ["SPOTTER_ATTEMPT"] == "1"
        for loss in [4, 2, 1] if first else [0.1, float("nan")]:
            print(f"loss={loss}")
        print("acc: 0.75", end="", file=sys.stderr)
        sys.exit(first)
    """)
    metrics = ["loss=loss=([0-9.]+)", r'val/a,"b"=acc: (\S+)', r"f1=f1=(\S+)"]
    flags = [f"--metric={metric}" for metric in metrics]
    spotter("run", "--name", "job", "--retries", "1", *flags, "train.py")

    losses = [(point["Attempt"], point["Value"]) for point in points(spotter, "job", "loss")]
    assert losses == [(1, 4), (1, 2), (1, 1), (2, 0.1), (2, "NaN")]
    rows = csv.DictReader(io.StringIO(spotter("metrics", "--csv", "job", "val/*").stdout))
    assert [(row["Metric"], row["Step"], row["Value"]) for row in rows] == 2 * [
        ('val/a,"b"', "", "0.75")
    ]

    overview = spotter("metrics", "job", env={"COLUMNS": "44"})
    assert overview.stdout.startswith("loss  last NaN, 5 points, regex\n")
    assert "× 1 NaN or infinite" in overview.stdout and "┊ attempt 2" in overview.stdout
    assert max(map(len, overview.stdout.splitlines())) == 44
    assert r"f1 has no points; its regex is f1=(\S+)" in overview.stderr
    assert spotter("metrics", "job", "loss", env={"LANG": "C"}).stdout.isascii()
    assert "did you mean 'loss'?" in spotter("metrics", "job", "los", code=2).stderr
    assert "has no host" in spotter("metrics", "--host", "algo-2", "job", code=2).stderr

    (file,) = spotter.home.rglob("algo-1.metrics")
    file.write_text("spotter-metrics 003\n")
    assert "newer Spotter" in spotter("metrics", "job", code=1).stderr
    file.unlink()
    assert spotter("metrics", "--json", "job").stdout == ""


@pytest.mark.parametrize(
    ("flag", "words"),
    [("loss", "takes NAME=REGEX"), ("loss=a**b", "at <HERE> in a*<HERE>*b")],
)
def test_a_bad_metric_is_refused(spotter, flag, words):
    spotter.script("")
    assert words in spotter("run", "--metric", flag, "train.py", code=2).stderr


def test_a_requests_bad_regex_costs_only_its_metric(spotter):
    definitions = [{"Name": "bad", "Regex": "("}, {"Name": "good", "Regex": r"=(\d)"}]
    algorithm = {"TrainingInputMode": "File", "MetricDefinitions": definitions}
    request = {"HyperParameters": {"sagemaker_program": "train.sh"}}
    job = write(
        spotter.folder / "job.json", json.dumps(request | {"AlgorithmSpecification": algorithm})
    )
    spotter.script("echo good=1", "train.sh")
    errors = spotter("run", "--name", "job", "--source-dir", ".", "--job", job).stderr
    assert "(<HERE>; that metric is not recorded" in errors
    assert [point["Value"] for point in points(spotter, "job", "good")] == [1]


def test_slow_regexes_give_way_to_an_interruption(spotter):
    spotter.script("""
        import os, signal, time
        def flood(*_):
            print(("a" * 16 + "=12\\n") * 200000, end="", flush=True)
            os._exit(0)
        if os.environ["SPOTTER_ATTEMPT"] == "1":
            signal.signal(signal.SIGTERM, flood)
            print("begun")
            time.sleep(600)
    """)
    spotter("run", "-d", "--name", "job", "--metric", r"m=^(?:a+)+=(\d)$", "train.py")
    spotter.wait_for_output("job", "begun")
    os.kill(spotter.pid_of("_agent"), signal.SIGUSR1)
    spotter("wait", "job")
    assert "the rest of the output within 500ms" in spotter("logs", "job").stderr


def test_each_host_has_its_own_metrics(spotter):
    spotter.script("import os; print('x', os.environ['SM_CURRENT_HOST'][-1])")
    spotter("run", "--name", "job", "--hosts", "2", r"--metric=x=^x (\d)", "train.py")
    assert [point["Value"] for point in points(spotter, "--host", "algo-2", "job", "x")] == [2]
    table = spotter("metrics", "job").stdout
    assert "x on algo-1" in table and "x on algo-2" in table


def test_event_files_and_the_machine_are_followed_while_the_job_runs(spotter):
    table = "0, GPU-a, 99, 1, 2\n1, GPU-b, 70, 256, 1024\n2, GPU-c, [N/A], 512, 1024"
    write(spotter.folder / "bin/nvidia-smi", f"#!/bin/sh\necho '{table}'").chmod(0o755)
    env = {"PATH": f"{spotter.folder}/bin:/usr/bin:/bin", "CUDA_VISIBLE_DEVICES": "1,2"}
    go = spotter.folder / "go"
    spotter.script(EVENT_WRITER, "writer.py")
    spotter.script(f"""
        from writer import *
        folder, second = "runs/Jan31_14-05-09_algo-1", scalar("loss", 2, 0.25)
        append(folder, scalar("loss", 1, 0.5) + second[:20])
        while not os.path.exists("{go}"):
            time.sleep(0.02)
        huge = 20 << 20
        append(folder, second[20:] + header(huge) + bytes(huge + 4))
        append(folder, scalar("loss", 3, 9).replace(b"loss", b"toss") + scalar("loss", 4, 0.125))
        append("runs/Jan31_14-05-10_algo-1", scalar("loss", 1, 7))
    """)
    spotter("run", "-d", "--name", "job", "train.py", env=env)

    def last_values():
        last = {point["Metric"]: point["Value"] for point in points(spotter, "job")}
        return len(last) == 6 and last

    last = wait_until(last_values, "six metrics")
    assert (last["loss"], last["GPUUtilization"], last["GPUMemoryUtilization"]) == (0.5, 70, 75)
    assert 0 <= last["CPUUtilization"] <= 100 * os.cpu_count()
    assert 0 <= last["MemoryUtilization"] < 50 and 0 < last["DiskUtilization"] <= 100
    go.touch()
    spotter("wait", "job")
    assert scalars(spotter, "job") == {
        "loss": [(1, 0.5), (2, 0.25), (4, 0.125)],
        "runs/Jan31_14-05-10_algo-1/loss": [(1, 7)],
    }


def test_restored_and_copied_event_files_count_once(spotter):
    spotter.script(EVENT_WRITER, "writer.py")
    spotter.script("""
        import subprocess
        from writer import *
        attempt = int(os.environ["SPOTTER_ATTEMPT"])
        folder = os.environ["SPOTTER_CHECKPOINT_DIR"] + "/logs"
        append(folder, scalar("loss", attempt, attempt), f"events.out.tfevents.{attempt}.host")
        assert len(os.listdir(folder)) == attempt
        subprocess.run(["cp", "-r", folder, os.environ["SPOTTER_TENSORBOARD_DIR"]], check=True)
        raise SystemExit(attempt == 1)
    """)
    spotter("run", "--name", "job", "--retries", "1", "train.py")
    assert scalars(spotter, "job") == {"loss": [(1, 1), (2, 2)]}


def test_a_job_without_metrics_says_how_to_get_them(spotter):
    spotter.script("true", "train.sh")
    spotter("run", "--name", "job", "train.sh")
    assert "--metric" in spotter("metrics", "job").stderr


WRITE_WITH_TORCH = """
    import torch
    from torch.utils.tensorboard import SummaryWriter

    def write(folder):
        with SummaryWriter(folder) as writer:
            writer.add_image("picture", torch.rand(3, 64, 64), 0)
            writer.add_histogram("weights", torch.rand(100), 0)
            writer.add_text("note", "hello", 0)
            for step, value in enumerate(VALUES):
                writer.add_scalar("loss", value, step)
                writer.add_scalar("new/é", value, step << 33, new_style=True)
                writer.add_scalar("fine", value, step, new_style=True, double_precision=True)
"""

WRITE_WITH_TENSORFLOW = """
    import tensorflow as tf

    def write(folder):
        writer = tf.summary.create_file_writer(folder)
        with writer.as_default():
            tf.summary.image("picture", tf.random.uniform([1, 64, 64, 3]), 0)
            tf.summary.histogram("weights", tf.random.uniform([100]), 0)
            tf.summary.text("note", "hello", 0)
            for step, value in enumerate(VALUES):
                tf.summary.scalar("loss", value, step)
                tf.summary.scalar("new/é", value, step << 33)
                tf.summary.scalar("fine", -value, step)
        writer.close()
"""

WRITE_THREE_RUNS = """
    import json, os, pathlib, sys
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
    from tensorboard.util.tensor_util import make_ndarray
    import writer

    writer.VALUES = [0.0, 0.1, -2.5e30, float("nan"), float("inf"), 1e-30, 3.0]
    expected = {}
    for run in "whole", "cut", "damaged":
        draft = pathlib.Path(os.environ["TMPDIR"], run)
        writer.write(str(draft))
        (file,) = draft.iterdir()
        data = bytearray(file.read_bytes())
        data[-6] ^= run == "damaged"
        folder = pathlib.Path(os.environ["SPOTTER_TENSORBOARD_DIR"], run)
        folder.mkdir()
        (folder / file.name).write_bytes(data[:-6] if run == "cut" else data)
        reader = EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
        for tag in reader.PluginTagToContent("scalars"):
            expected[f"{run}/{tag}"] = [
                (event.wall_time, event.step, make_ndarray(event.tensor_proto).item())
                for event in reader.Tensors(tag)
            ]
    pathlib.Path(sys.argv[1]).write_text(json.dumps(expected))
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("tools", "writer"),
    [("torch", WRITE_WITH_TORCH), ("keras", WRITE_WITH_TENSORFLOW)],
    ids=["torch", "tensorflow"],
)
def test_scalars_are_those_that_tensorboard_reads(spotter, tools, writer):
    spotter.script(writer, "writer.py")
    spotter.script(WRITE_THREE_RUNS)
    answer = spotter.folder / "expected.json"
    env = {"PATH": f"{TOOLS / tools}/bin:/usr/bin:/bin"}
    spotter("run", "--name", "job", "train.py", answer, env=env)

    expected = json.loads(answer.read_text())
    assert [len(expected[f"{run}/fine"]) for run in ("whole", "cut", "damaged")] == [7, 6, 6]
    found = [point for point in points(spotter, "job") if point["Source"] == "tensorboard"]
    assert {point["Metric"] for point in found} == set(expected)
    for name, events in expected.items():
        assert [
            (round(point["Time"] * 1000), point["Step"], repr(float(point["Value"])))
            for point in found
            if point["Metric"] == name
        ] == [(math.floor(time * 1000), step, repr(value)) for time, step, value in events]


@pytest.mark.full
@pytest.mark.parametrize("box", ["podman"], indirect=True)
def test_a_containers_own_command_is_measured(box):
    writer = {}
    exec(textwrap.dedent(EVENT_WRITER), writer)
    record = "".join(f"\\{byte:03o}" for byte in writer["scalar"]("loss", 1, 0.5))
    train = f"""
        #!/bin/sh
        printf '{record}' > /opt/ml/model/events.out.tfevents.1.host
        while :; do :; done
    """
    box.spotter("run", "-d", "--name", "job", "--image", box.image(files={"bin/train": train}))

    def seen():
        return {point["Metric"] for point in points(box.spotter, "job") if point["Value"] > 0}

    wait_until(lambda: seen() >= {"loss", "CPUUtilization"}, "a scalar and a busy CPU")
    box.spotter("stop", "job")


PRINT_WITH_TORCH = """
    import lightning, torch, transformers
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))
        def forward(self, labels):
            return {"loss": self.weight.sum() * 0 + 0.25}
        def training_step(self, batch, index):
            self.log("batch_loss", index + 0.5, prog_bar=True)
            return self.weight.sum()
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)
    data = [{"labels": 0}] * 16
    options = transformers.TrainingArguments(
        "out", logging_steps=1, num_train_epochs=1, save_strategy="no", use_cpu=True
    )
    transformers.Trainer(Model(), options, train_dataset=data).train()
    bar = lightning.pytorch.callbacks.TQDMProgressBar()
    lightning.Trainer(max_epochs=1, callbacks=bar, logger=False, accelerator="cpu").fit(
        Model(), torch.utils.data.DataLoader(data, batch_size=16)
    )
"""
PRINT_WITH_KERAS = """
    import keras, numpy
    model = keras.Sequential([keras.layers.Dense(1, use_bias=False)])
    model.compile("sgd", "mse")
    model.fit(numpy.zeros((4, 1)), numpy.ones(4) / 2, epochs=2, validation_split=0.5)
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("tools", "script", "expected"),
    [
        ("torch", PRINT_WITH_TORCH, [("loss", 0.25), ("train_loss", 0.25), ("batch_loss", 0.5)]),
        ("keras", PRINT_WITH_KERAS, [("loss", 0.25), ("val_loss", 0.25)]),
    ],
    ids=["torch", "keras"],
)
def test_printed_losses_need_no_regex(spotter, tools, script, expected):
    spotter.script(script)
    spotter("run", "--name", "job", "train.py", env={"PATH": f"{TOOLS / tools}/bin:/usr/bin:/bin"})
    found = [point for point in points(spotter, "job") if point["Source"] == "printed"]
    assert {(point["Metric"], point["Value"]) for point in found} == set(expected)
