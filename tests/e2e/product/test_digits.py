"""The example, from start to model, also through a kill in the middle of a save."""

import io
import json
import shutil
import zipfile

import pytest
from harness import ROOT, Spotter, untar, write

# Loaded into the unchanged script. In its first attempt it writes half of the sixth checkpoint,
# once the test has seen a commit, and dies.
KILL_IN_A_SAVE = """
    import io, os, signal, sys, time

    if os.environ.get("SPOTTER_ATTEMPT") == "1" and "train.py" in sys.orig_argv:
        import numpy

        savez = numpy.savez

        def dying_savez(path, **arrays):
            if arrays["epoch"] < 6:
                return savez(path, **arrays)
            while not os.path.exists(os.environ["GO"]):
                time.sleep(0.01)
            whole = io.BytesIO()
            savez(whole, **arrays)
            with open(path, "wb", buffering=0) as out:
                out.write(whole.getvalue()[: whole.tell() // 2])
                os.kill(os.getpid(), signal.SIGKILL)

        numpy.savez = dying_savez
"""


def example(spotter):
    return shutil.copytree(ROOT / "examples/digits", spotter.work / "digits") / "train.py"


def weights(model_archive):
    """The arrays' bytes, without the times that their zip file records."""
    with zipfile.ZipFile(io.BytesIO(untar(model_archive)["model.npz"])) as arrays:
        return {name: arrays.read(name) for name in arrays.namelist()}


def train(spotter):
    result = spotter("run", "--name", "digits", example(spotter))
    metrics = untar(spotter.stored("digits", "output/output.tar.gz"))["metrics.json"]
    assert json.loads(metrics)["accuracy"] >= 0.95
    assert str(spotter.stored("digits", "output/model.tar.gz")) in result.stderr
    return result


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    spotter = Spotter(tmp_path_factory.mktemp("unbroken"))
    train(spotter)
    spotter.close()
    return weights(spotter.stored("digits", "output/model.tar.gz"))


def kill_in_a_save(spotter, *options):
    hooks = write(spotter.folder / "hooks/sitecustomize.py", KILL_IN_A_SAVE).parent
    go = spotter.folder / "go"
    variables = ["-e", f"PYTHONPATH={hooks}", "-e", f"GO={go}"]
    spotter("run", "-d", "--name", "broken", "--retries", 1, *variables, *options, example(spotter))
    spotter.wait_for_output("broken", "epoch 5 ")
    spotter.wait_for_commit("broken")
    go.touch()
    spotter("wait", "broken")
    logs = spotter("logs", "broken")
    assert "killed by SIGKILL" in logs.stderr
    assert "resuming after epoch" in logs.stdout
    assert spotter.describe("broken")["Spotter"]["Attempt"] == 2


def test_a_kill_in_a_save_changes_no_weight(spotter, unbroken):
    kill_in_a_save(spotter)
    assert weights(spotter.stored("broken", "output/model.tar.gz")) == unbroken


@pytest.mark.full
def test_a_kill_in_a_save_changes_no_weight_on_minio(spotter, unbroken, minio):
    spotter.env |= minio.env
    bucket = minio.bucket()
    kill_in_a_save(spotter, f"--checkpoints=s3://{bucket}/saves", f"--output=s3://{bucket}/jobs/")
    model = minio.client.get_object(Bucket=bucket, Key="jobs/broken/output/model.tar.gz")
    assert weights(model["Body"]) == unbroken


def test_it_trains_without_privileges(unprivileged):
    assert "namespaces" not in train(unprivileged).stderr


def test_it_trains_where_namespaces_are_refused(confined):
    assert train(confined).stderr.count("allows no namespaces") == 1
