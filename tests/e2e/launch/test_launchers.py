"""The real torchrun and the real TensorFlow."""

import json
import shutil
import signal

import pytest
from harness import ROOT, untar
from ranks import ends, make_hosts, on_path

pytestmark = pytest.mark.full

SAVER = """
    import os, signal, sys, time
    def save(*_):
        os.write(1, b"saving\\n")
        while not os.path.exists(os.environ["GO"]):
            time.sleep(0.02)
        os.write(1, b"saved\\n")
        sys.exit(0)
    signal.signal(signal.SIGUSR1, lambda *_: os.write(1, b"warned\\n"))
    if os.environ["RANK"] in os.environ["SAVERS"]:
        signal.signal(signal.SIGTERM, save)
    os.write(1, b"ready\\n")
    while True:
        time.sleep(0.05)
"""

# Where torchrun would allow 30 s after a signal, it now allows none. So a save of any length stands
# for one of 45 s.
IMPATIENT = on_path("torch") | {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "0", "GO": "go"}


def test_ddp_on_two_hosts_gives_the_result_of_one_process(spotter):
    script = shutil.copy(ROOT / "examples/ddp/train.py", spotter.work)
    spotter("run", "--name", "one", script, env=on_path("torch"))
    options = ["--hosts", 2, "--launcher", "torchrun"]
    done = spotter("run", "--name", "two", *options, script, env=on_path("torch"))
    one, two = (
        json.loads(untar(spotter.stored(name, "output/model.tar.gz"))["weights.json"])
        for name in ("one", "two")
    )
    assert two == pytest.approx(one, abs=1e-12)
    assert one == pytest.approx([2, -1, 0.5, 3], abs=0.1)
    assert "[algo-2] [rank 1] step 20" in done.stdout


def test_signals_and_a_long_save_under_torchrun(spotter):
    (host,) = make_hosts(spotter, 1, "torch_distributed", SAVER, IMPATIENT, procs=2)
    host.launch({"SPOTTER_STOP_GRACE": "120s", "SAVERS": "0"}).wait_for("ready", 2)
    host.child.send_signal(signal.SIGUSR1)
    host.wait_for("warned", 2)
    host.child.terminate()
    host.wait_for("killed by SIGTERM")
    host.tell("go")
    host.finish()
    assert ends(host.errors)[0] == "exited with code 0, after it was asked to stop"
    assert host.out.count("saving") == 1
    assert "closing signal" not in host.errors


def test_a_stop_bypasses_a_torchrun_that_the_job_brought(spotter):
    (host,) = make_hosts(spotter, 1, "no_launcher", SAVER, IMPATIENT)
    host.job("run.sh", "torchrun --standalone --nproc_per_node 2 train.py\necho goes on\n")
    host.launch({"SAVERS": "0 1"}).wait_for("ready", 2)
    host.child.terminate()
    host.wait_for("saving", 2)
    host.tell("go")
    host.finish()
    assert sorted(host.out.split()) == ["ready", "ready", "saved", "saved", "saving", "saving"]


def test_tensorflow_workers_train_together(spotter):
    script = spotter.script("""
        import json, os
        import tensorflow as tf
        strategy = tf.distribute.MultiWorkerMirroredStrategy()
        target = [1.0, 5.0][json.loads(os.environ["TF_CONFIG"])["task"]["index"]]
        with strategy.scope():
            weight = tf.Variable(0.0, aggregation=tf.VariableAggregation.MEAN)
        def step():
            with tf.GradientTape() as tape:
                loss = (weight - target) ** 2
            weight.assign_sub(0.25 * tape.gradient(loss, weight))
        for _ in range(20):
            strategy.run(step)
        print(f"weight {weight.numpy():.3f}")
    """)
    options = ["--hosts", 2, "--launcher", "tf-mirrored"]
    out = spotter("run", *options, script, env=on_path("keras")).stdout
    assert "[rank 0] weight 3.000" in out
    assert "[rank 1] weight 3.000" in out


def test_a_parameter_server_outlives_its_worker_and_ends_with_the_master(spotter):
    script = """
        import json, os, time
        config = json.loads(os.environ["TF_CONFIG"])
        if config["task"]["type"] == "master":
            import tensorflow.compat.v1 as tf
            tf.disable_eager_execution()
            server = tf.distribute.Server(config["cluster"], job_name="master", task_index=0)
            while not os.path.exists("go"):
                time.sleep(0.02)
            with tf.device("/job:ps/task:1"):
                total = tf.Variable(40)
            only = tf.ConfigProto(device_filters=["/job:ps", "/job:master"])
            with tf.Session(server.target, config=only) as session:
                session.run(total.initializer)
                print("total", session.run(total.assign_add(2)))
    """
    master, worker = make_hosts(spotter, 2, "parameter_server", script, on_path("keras"))
    master.launch()
    worker.launch().wait_for("rank 1 on 127.0.0.2 exited with code 0")
    master.tell("go")
    master.finish()
    worker.finish()
    assert master.out == "[rank 0] total 42\n"
    spotter.wait_for_no_process()


@pytest.mark.parametrize("box", ["podman"], indirect=True)
def test_a_launcher_runs_in_an_image_that_has_none_of_our_libraries(box):
    script = box.spotter.script('echo "$TF_CONFIG"', "train.sh")
    done = box.spotter("run", "--image", box.image(), "--launcher", "tf-mirrored", script)
    assert json.loads(done.stdout.removeprefix("[rank 0] "))["task"] == {
        "index": 0,
        "type": "worker",
    }
