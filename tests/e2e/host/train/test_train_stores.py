"""What `train` alone fetches and stores: code, checkpoints and intermediate output."""

import io
import signal
import tarfile

import pytest
from container import Container
from harness import wait_until, write

COUNTS = """
import os, pathlib
count = pathlib.Path(os.environ["SPOTTER_CHECKPOINT_DIR"], "count")
count.write_text((count.read_text() if count.exists() else "") + "x")
print(count.read_text())
"""


@pytest.fixture
def ml(spotter):
    return Container(spotter)


def archive(files, mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return packed.getvalue()


@pytest.mark.parametrize("source", ["src", "src/train.py", "src.tar.gz", "src.tar", "file://"])
def test_local_code(ml, spotter, source):
    files = {"train.py": "print('ran')"}
    write(spotter.work / "src/train.py", files["train.py"])
    (spotter.work / "src.tar.gz").write_bytes(archive(files))
    (spotter.work / "src.tar").write_bytes(archive(files, "w"))
    place = f"file://{spotter.work}/src" if source == "file://" else spotter.work / source
    ml.job("train.py", sagemaker_submit_directory=str(place))
    assert ml.run().stdout == "ran\n"


@pytest.mark.parametrize(
    "content",
    [archive({"train.py": "", "../outside": ""}), archive({"train.py": "#" * 9999})[:-30], b"text"],
    ids=["escaping", "cut", "no-archive"],
)
def test_a_bad_archive_is_refused_and_leaves_nothing(ml, spotter, content):
    source = spotter.work / "sourcedir.tar.gz"
    source.write_bytes(content)
    ml.job("train.py", sagemaker_submit_directory=str(source))
    assert f"fetch the code from {source}" in ml.fails()
    assert not list(ml.code.iterdir())
    assert not (ml.base / "outside").exists()


def test_checkpoints_carry_over_to_the_next_container(spotter):
    for name, count in {"first": "x\n", "second": "xx\n"}.items():
        ml = Container(spotter, name)
        ml.job("train.py", COUNTS)
        assert ml.run(env={"SPOTTER_CHECKPOINTS": str(spotter.work / "store")}).stdout == count
        assert [path.name for path in (ml.base / "checkpoints").iterdir()] == ["count"]
    assert ml.run(env={"SPOTTER_CHECKPOINTS": str(spotter.work / "store")}).stdout == "xxx\n"


def test_what_is_saved_on_a_stop_is_stored(ml, spotter):
    script = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready")
        signal.sigwait([signal.SIGTERM])
        open("../checkpoints/last", "w").write("saved")
    """
    ml.job("train.py", script)
    store = spotter.work / "store"
    child = ml.start(env={"SPOTTER_CHECKPOINTS": str(store), "SPOTTER_STOP_GRACE": "120"})
    assert child.stdout.readline() == "ready\n"
    child.send_signal(signal.SIGTERM)
    assert "after a stop the script has 1m30s" in child.communicate()[1]
    assert (child.returncode, (store / "last").read_text()) == (0, "saved")


def test_a_flush_that_fails_fails_the_job(ml, spotter):
    store = spotter.work / "store"
    ml.job("run.sh", f"rm -rf {store}; touch {store}; echo 1 > ../checkpoints/last")
    reason = ml.fails(env={"SPOTTER_CHECKPOINTS": str(store), "SPOTTER_UPLOAD_TIMEOUT": "300ms"})
    assert "the last checkpoints were not stored" in reason
    assert f"spotter sync --once {ml.base}/checkpoints {store}" in reason


def test_a_folder_that_sagemaker_syncs_too_is_warned_of(ml, spotter):
    ml.job("train.py", COUNTS)
    ml.configure("checkpointconfig.json", {"LocalPath": f"{ml.base}/state"})
    env = {"SPOTTER_CHECKPOINTS": str(spotter.work / "store")}
    assert f"warning: SageMaker syncs {ml.base}/state too" in ml.run(env=env).stderr
    assert "warning" not in ml.run(env=env | {"SPOTTER_CHECKPOINT_DIR": "other"}).stderr


def test_intermediate_output_goes_up_while_the_job_runs(ml, spotter):
    script = """
        cd "$SM_OUTPUT_INTERMEDIATE_DIR"
        mkdir deep; echo early > ../draft; mv ../draft deep/renamed
        until [ -e ../go-on ]; do sleep 0.05; done
        ls -A; echo late > last
    """
    ml.job("run.sh", script, sagemaker_s3_output=str(spotter.work / "store"))
    child = ml.start(env={"TRAINING_JOB_NAME": "job"})
    stored = spotter.work / "store/job/output/intermediate"
    wait_until((stored / "deep/renamed").exists, "the first file to be stored")
    write(ml.output / "go-on", "")
    assert child.communicate()[0] == "deep\n"
    assert (stored / "last").read_text() == "late\n"


@pytest.mark.full
def test_a_job_on_s3(ml, minio):
    bucket = minio.bucket()
    script = COUNTS + "open('../output/intermediate/note', 'w').write('so far')"
    code = archive({"train.py": script})
    minio.client.put_object(Bucket=bucket, Key="job/sourcedir.tar.gz", Body=code)
    ml.env |= {name: value for name, value in minio.env.items() if name != "AWS_ENDPOINT_URL"}
    ml.env |= {"S3_ENDPOINT_URL": minio.endpoint, "TRAINING_JOB_NAME": "job"}

    ml.job("train.py", sagemaker_submit_directory=f"s3://{bucket}/job/missing.tar.gz")
    assert f"fetch the code from s3://{bucket}/job/missing.tar.gz" in ml.fails()

    ml.job(
        "train.py",
        sagemaker_submit_directory=f'"s3://{bucket}/job/sourcedir.tar.gz"',
        sagemaker_s3_output=f"s3://{bucket}/out/",
    )
    assert ml.run(env={"SPOTTER_CHECKPOINTS": f"s3://{bucket}/ckpt"}).stdout == "x\n"
    assert minio.read(bucket, "ckpt/count") == b"x"
    assert minio.read(bucket, "out/job/output/intermediate/note") == b"so far"
