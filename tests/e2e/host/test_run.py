"""What a script sees under `spotter run`, and what becomes of its files."""

import json
import os
import subprocess
import uuid

import pytest
from harness import untar, write
from prefixes import FolderPrefix

SHOW = """
    import json, os, socket, sys
    print(json.dumps({"argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ),
                      "uid": os.getuid(), "code": sorted(
                          os.path.join(d, n)[2:] for d, _, names in os.walk(".") for n in names)}))
"""


def seen(spotter, *args, **options):
    return json.loads(spotter("run", *args, **options).stdout)


def job_file(spotter, **request):
    request.setdefault("HyperParameters", {"sagemaker_program": "train.py"})
    return ["--source-dir", ".", "--job", write(spotter.folder / "job.json", json.dumps(request))]


def test_the_script_gets_its_parameters_variables_and_arguments(spotter):
    spotter.script(SHOW)
    options = ["--name", "a", "-p", "lr=1e-3", "-p", "note=a b; $HOME", "-e", "X=y=z"]
    job = seen(spotter, *options, "train.py", "--do_eval", "model=small", "-d", "")
    assert job["argv"] == [
        *("--lr", "0.001", "--note", "a b; $HOME"),
        *("--do_eval", "model=small", "-d", ""),
    ]
    assert job["cwd"] == "/opt/ml/code"
    expected = {
        "SM_MODEL_DIR": "/opt/ml/model",
        "SM_CURRENT_HOST": "algo-1",
        "TRAINING_JOB_NAME": "a",
        "SPOTTER_ATTEMPT": "1",
        "SPOTTER_CHECKPOINT_DIR": "/opt/ml/checkpoints",
        "SPOTTER_TENSORBOARD_DIR": "/opt/ml/output/tensorboard",
        "X": "y=z",
    }
    assert {name: job["env"].get(name) for name in expected} == expected


@pytest.mark.parametrize("user", ["spotter", "unprivileged"])
def test_local_inputs_are_mounted_read_only(request, user):
    spotter = request.getfixturevalue(user)
    data = write(spotter.folder / "day=1/a.txt", "first").parent
    data.chmod(0o777)
    inode = (data / "a.txt").stat().st_ino
    single = write(spotter.folder / "b.txt", "second")
    spotter.script(f"""
        import errno, os, socket
        assert os.stat("/opt/ml/input/data/training/a.txt").st_ino == {inode}
        assert open(os.environ["SM_CHANNEL_TEST"] + "/b.txt").read() == "second"
        assert socket.gethostbyname("algo-1") == "127.0.0.1"
        try:
            open("/opt/ml/input/data/training/new", "w")
        except OSError as error:
            print(errno.errorcode[error.errno], os.getuid())
    """)
    result = spotter("run", "-i", data, "-i", f"test=file://{single}", "train.py")
    assert result.stdout == f"EROFS {spotter.popen_options.get('user', os.getuid())}\n"


def test_code_channels_are_writable_copies(spotter):
    drivers = write(spotter.folder / "drivers/go.sh", "echo $SM_HPS; touch $0.ran ../code/x").parent
    code = write(spotter.folder / "code/a.py", "").parent
    command = "cd /opt/ml/input/data/sm_drivers && sh -e go.sh"
    request = {
        "HyperParameters": {"epochs": "3"},
        "AlgorithmSpecification": {
            "ContainerEntrypoint": ["sh"],
            "ContainerArguments": ["-c", command],
        },
    }
    job = write(spotter.folder / "job.json", json.dumps(request))
    result = spotter("run", "-i", f"sm_drivers={drivers}", "-i", f"code={code}", "--job", job)
    assert result.stdout == '{"epochs":3}\n'
    assert os.listdir(drivers) == ["go.sh"] and os.listdir(code) == ["a.py"]


@pytest.mark.parametrize("user", ["spotter", "unprivileged"])
@pytest.mark.parametrize("place", ["absent", "below-existing", "existing"])
def test_a_local_path_outside_opt_ml_exists_only_in_the_job(request, user, place):
    spotter = request.getfixturevalue(user)
    host_file = write(spotter.folder / "host/kept", "host's")
    path = {
        "absent": f"/state-{uuid.uuid4().hex}",
        "below-existing": f"{host_file.parent}/new/deep",
        "existing": str(host_file.parent),
    }[place]
    spotter.script(f"""
        import os
        assert os.environ["SPOTTER_CHECKPOINT_DIR"] == "{path}"
        assert os.listdir("{path}") == ["board"]
        assert os.path.exists("{host_file}") == {place != "existing"}
        open("{path}/save", "w").write("saved")
        open("{path}/board/events", "w").write("seen")
    """)
    options = job_file(
        spotter,
        CheckpointConfig={"LocalPath": path},
        TensorBoardOutputConfig={"LocalPath": f"{path}/board"},
    )
    spotter("run", "--name", "a", *options)
    assert spotter.stored("a", "checkpoints/save").read_text() == "saved"
    assert spotter.stored("a", "tensorboard-output/events").read_text() == "seen"
    assert os.listdir(host_file.parent) == ["kept"]
    assert place == "existing" or not os.path.exists(path)


def test_without_namespaces_the_variables_hold_real_paths(confined):
    data = write(confined.folder / "data/a.txt", "first").parent
    confined.script("""
        import os, sys
        print(open(os.environ["SM_CHANNEL_TRAINING"] + "/a.txt").read(), os.environ["SM_MODEL_DIR"])
        sys.exit(os.environ["SPOTTER_ATTEMPT"] == "1")
    """)
    result = confined("run", "--name", "a", "--retries", 1, "-i", data, "train.py")
    assert result.stdout.startswith(f"first {confined.home}/")
    assert result.stderr.count("allows no namespaces") == 1
    confined("rm", "a")
    assert (data / "a.txt").read_text() == "first"


def test_without_namespaces_an_outside_local_path_is_refused(confined):
    confined.script("")
    result = confined("run", *job_file(confined, CheckpointConfig={"LocalPath": "/state"}), code=2)
    assert "/state needs a mount namespace" in result.stderr
    checks = {
        check["Name"]: check
        for check in json.loads(
            confined("doctor", "--json", env={"SLURM_CONF": "/dev/null"}).stdout
        )["Checks"]
    }
    assert (
        not checks["namespaces"]["Ok"] and "max_user_namespaces" in checks["namespaces"]["Detail"]
    )


def test_the_copy_of_the_code_leaves_out_what_is_not_code(spotter):
    spotter.script(SHOW, "src/train.py")
    for name in ["lib.py", "big.bin", "cache/x", "data/x", "env/pyvenv.cfg", "../shared.py"]:
        write(spotter.work / name, "")
    write(spotter.work / ".gitignore", "*.bin\ncache/\nsrc/\n")
    (spotter.work / "link.py").symlink_to("../shared.py")
    write(spotter.work / "src/sitecustomize.py", "")
    subprocess.run(["git", "init", "-q"], cwd=spotter.work, env=spotter.env, check=True)
    job = seen(spotter, "--source-dir", ".", "-i", "data", "src/train.py")
    assert job["code"] == [
        ".gitignore",
        "lib.py",
        "link.py",
        "src/sitecustomize.py",
        "src/train.py",
    ]


@pytest.mark.parametrize("code", [0, 3])
def test_results_are_stored_and_files_beside_the_code_stay(spotter, code):
    spotter.script(f"""
        import os
        os.makedirs("/opt/ml/model/sub")
        for path in ["model/sub/w", "output/data/d", "output/tensorboard/t", "checkpoints/c.json",
                     "code/note"]:
            with open("/opt/ml/" + path, "w") as out:
                out.write('["%s"]' % path[0])
        raise SystemExit({code})
    """)
    places = ["--output", "../out", "--checkpoints", "../saves", "--tensorboard", "../board"]
    spotter("run", "--name", "a", *places, "train.py", code=code)
    assert untar(spotter.folder / "out/a/output/model.tar.gz") == {"sub/w": b'["m"]'}
    assert untar(spotter.folder / "out/a/output/output.tar.gz") == {"d": b'["o"]'}
    assert (spotter.folder / "board/a/tensorboard-output/t").read_text() == '["o"]'
    saves = FolderPrefix(spotter, spotter.folder / "saves")
    assert saves.states() == ["unfinished" if code else "whole"]
    assert [path.name for path in spotter.home.rglob("note")] == ["note"]
    assert os.listdir(spotter.work) == ["train.py"]
    spotter("rm", "a")
    assert not list(spotter.home.rglob("note"))
    assert (spotter.folder / "out/a/output/model.tar.gz").exists()
    assert saves.files(save=1) == {"c.json": b'["c"]'}


def test_a_second_run_on_the_same_checkpoints_resumes(spotter):
    spotter.script("""
        import os
        print(os.listdir("/opt/ml/checkpoints"))
        open("/opt/ml/checkpoints/save", "w").write("x")
    """)
    assert spotter("run", "--checkpoints", "../saves", "train.py").stdout == "[]\n"
    assert spotter("run", "--checkpoints", "../saves", "train.py").stdout == "['save']\n"


@pytest.mark.parametrize(
    "script, code, reason",
    [
        ("raise SystemExit(7)", 7, "AlgorithmError: train.py exited with code 7"),
        ("import os; os.kill(os.getpid(), 9)", 137, "AlgorithmError: killed by SIGKILL"),
        ("open('/opt/ml/output/failure', 'w').write('bad labels'); exit(1)", 1, "bad labels"),
    ],
)
def test_a_failure_gives_its_code_and_reason(spotter, script, code, reason):
    spotter.script(script)
    assert reason in spotter("run", "--name", "a", "train.py", code=code).stderr
    job = spotter.describe("a")
    assert job["TrainingJobStatus"] == "Failed" and reason in job["FailureReason"]
    spotter("wait", "a", code=code)


def test_retries_run_out_and_keep_what_earlier_attempts_made(spotter):
    spotter.script("""
        import os
        attempt = os.environ["SPOTTER_ATTEMPT"]
        print(attempt, os.listdir("/opt/ml/model"))
        open("/opt/ml/model/from-" + attempt, "w")
        exit(4)
    """)
    result = spotter("run", "--name", "a", "--retries", 2, "train.py", code=4)
    assert result.stdout == "1 []\n2 []\n3 []\n"
    assert list(untar(spotter.stored("a", "output/model.tar.gz"))) == ["from-3"]
    assert sorted(path.name for path in spotter.home.rglob("from-*"))[:2] == ["from-1", "from-2"]


def test_results_that_cannot_be_stored_fail_the_job_and_are_kept(spotter):
    out = spotter.folder / "out"
    spotter.script(f"""
        open("/opt/ml/model/precious", "w").write("weights")
        open("{out}", "w")
    """)
    spotter("run", "--name", "a", "--output", out, "--upload-timeout", "1s", "train.py", code=1)
    assert "store model: " in spotter.describe("a")["FailureReason"]
    assert "never stored" in spotter("rm", "a", code=2).stderr
    assert [path.read_text() for path in spotter.home.rglob("precious")] == ["weights"]
    spotter("rm", "--force", "a")


def test_a_job_file_from_windows_reads_like_a_clean_one(spotter):
    spotter.script(SHOW)
    request = {
        "TrainingJobName": "from-file",
        "RoleArn": "arn:aws:iam::000000000000:role/any",
        "HyperParameters": {"sagemaker_program": '"train.py"', "mode": '"fast"'},
        "OutputDataConfig": {"CompressionType": "NONE"},
    }
    text = "\ufeff" + json.dumps(request, indent=2).replace("\n", "\r\n")
    (spotter.folder / "job.json").write_bytes(text.encode())
    assert seen(spotter, "--source-dir", ".", "--job", "../job.json")["argv"] == ["--mode", "fast"]
    assert spotter.describe("from-file")["HyperParameters"]["mode"] == '"fast"'


@pytest.mark.full
def test_every_place_can_be_on_s3(spotter, minio):
    spotter.env |= minio.env
    bucket = minio.bucket()
    minio.client.put_object(Bucket=bucket, Key="data/sub/a b.txt", Body=b"input")
    spotter.script("""
        import shutil
        for folder in ["model", "checkpoints", "output/tensorboard", "input/data/training/sub"]:
            shutil.copy("/opt/ml/input/data/training/sub/a b.txt", f"/opt/ml/{folder}/copy")
    """)
    places = [f"--{flag}=s3://{bucket}/{flag}" for flag in ["output", "checkpoints", "tensorboard"]]
    spotter("run", "--name", "a", "-i", f"s3://{bucket}/data", *places, "train.py")

    def body(key):
        return minio.client.get_object(Bucket=bucket, Key=key)["Body"]

    assert untar(body("output/a/output/model.tar.gz")) == {"copy": b"input"}
    assert body("checkpoints/copy").read() == b"input"
    assert body("tensorboard/a/tensorboard-output/copy").read() == b"input"
    assert not list((spotter.home / "jobs").rglob("a b.txt")), "the download is cleared away"
    assert len(list(spotter.home.rglob("copy"))) == 1, "but not what the script put beside it"

    missing = spotter("run", "--output", "s3://no-such-bucket/x", "train.py", code=2)
    assert "no-such-bucket" in missing.stderr
    assert (
        f"{bucket}/none" in spotter("run", "-i", f"s3://{bucket}/none", "train.py", code=2).stderr
    )
