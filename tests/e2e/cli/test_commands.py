"""`run -- COMMAND`, and the options that say what a job is given."""

import json
import os
import subprocess

import pytest
from harness import TOOLS, untar, write
from refusals import assert_refused

SHOW = """
    import json, os, sys
    print(json.dumps({"argv": sys.argv[1:], "cwd": os.getcwd(), "env": dict(os.environ),
                      "files": sorted(os.listdir())}))
    sys.exit(int(os.environ.get("CODE", 0)))
"""


def shown(result):
    return json.loads(result.stdout)


def test_a_command_gets_its_words_exactly_and_once(spotter):
    spotter.script(SHOW, "lab/train.py")
    words = [
        "--lr",
        "0.1",
        "+opt.name=adam w",
        "",
        "$HOME; *",
        "--",
        "-d",
        "x" * 5000,
        "hf_token=swordfish",
    ]
    result = spotter("run", "-p", "seed=3", "--", "python3", "-m", "lab.train", *words)
    job = shown(result)
    assert (job["argv"], job["cwd"], job["files"]) == (words, "/opt/ml/code", ["lab"])
    assert job["env"]["SM_HPS"] == '{"seed":3}'
    name = job["env"]["TRAINING_JOB_NAME"]
    assert name.startswith("lab-train-2")
    parameters = {
        "seed": "3",
        "lr": "0.1",
        "opt.name": "adam w",
        "d": "x" * 5000,
        "hf_token": "<hidden>",
    }
    assert spotter.describe(name)["HyperParameters"] == parameters
    assert "python3 -m lab.train --lr 0.1 " in spotter("describe", name).stdout


def test_resume_changes_a_commands_arguments(spotter):
    spotter.script(SHOW)
    spotter("run", "--name", "j", "-e", "CODE=1", "--", "python3", "train.py", "lr=1", "a", code=1)
    for call, argv in [
        ("j", ["lr=1", "a"]),
        ("-p lr=2 j", ["lr=2", "a"]),
        ("j -- b --lr 3", ["b", "--lr", "3"]),
        ("j -- python3 -u train.py c", ["c"]),
        ("j -- env python3 train.py d", ["d"]),
    ]:
        assert shown(spotter("resume", *call.split(), code=1))["argv"] == argv


def test_a_script_after_the_dashes_is_still_an_entry(spotter):
    script = spotter.script(
        "#!/usr/bin/env python3\n" + SHOW.replace("\n    ", "\n"), "src/train.py"
    )
    job = shown(spotter("run", "-p", "lr=1", "--", "src/train.py", "b"))
    assert (job["argv"], job["files"]) == (["--lr", "1", "b"], ["train.py"])
    script.chmod(0o755)
    job = shown(spotter("run", "-p", "lr=1", "--", "src/train.py", "b"))
    assert (job["argv"], job["files"]) == (["--lr", "1", "b"], ["src"])


def test_a_program_that_is_not_copied_is_found_where_it_is(spotter):
    subprocess.run(
        ["/usr/bin/python3", "-m", "venv", "--without-pip", spotter.work / ".venv"], check=True
    )
    (site,) = spotter.work.glob(".venv/lib/python*/site-packages")
    module = write(site / "own.py", "print(__file__)")
    assert spotter("run", "--", ".venv/bin/python", "-m", "own").stdout == f"{module}\n"


def test_the_script_of_a_command_is_copied_although_git_ignores_it(spotter):
    subprocess.run(["git", "init", "-q", spotter.work], check=True)
    write(spotter.work / ".gitignore", "scratch*")
    spotter.script("print('ran')", "scratch.py")
    assert spotter("run", "--", "python3", "./scratch.py").stdout == "ran\n"


def test_a_missing_program_is_the_reason(spotter):
    spotter("run", "--name", "j", "--", "acelerate", "launch", code=1)
    assert "acelerate: not found on PATH" in spotter.describe("j")["FailureReason"]


def test_variables(spotter):
    spotter.script(SHOW)
    text = (
        '\ufeff# keys\r\nexport A="one\r\ntwo" # why\r\nB=file\r\nC=${HERE}/c\r\nLONG=' + "x" * 600
    )
    (spotter.folder / "a.env").write_text(text, newline="")
    options = ["-e", "B=flag", "--env-file", "../a.env", "-e", "HERE", "-e", "CODE=1"]
    spotter("run", "--name", "j", *options, "train.py", env={"HERE": "a=b"}, code=1)
    env = shown(spotter("resume", "j", code=1))["env"]
    expected = {"A": "one\ntwo", "B": "flag", "C": "a=b/c", "HERE": "a=b", "LONG": "x" * 600}
    assert {name: env[name] for name in expected} == expected


@pytest.mark.parametrize(
    "call, words",
    [
        ("-e UNSET train.py", "--env UNSET: it is not set here"),
        ("--env-file none train.py", "none: No such file"),
        ("--env-file bad.env train.py", "bad.env: line 2: write it as NAME=VALUE"),
        ("--tag best train.py", "KEY=VALUE"),
        ("-i model=job:none train.py", "no job called 'none'"),
        ("python3 train.py", "spotter run -- python3"),
        ("-- A=1 python3 train.py", "variables with -e"),
        ("-- missing.py", "no script missing.py"),
        ("--launcher torchrun -- python3 train.py", "not a command"),
    ],
)
def test_refusals(spotter, call, words):
    spotter.script("")
    write(spotter.work / "bad.env", "A=1\nB: 2\n")
    assert_refused(spotter, ["run", *call.split()], words)


def test_tags_and_names(server):
    spotter = server.spotter
    spotter.script("echo 1 > /opt/ml/checkpoints/a; echo hello; exit ${CODE:-0}", "a.sh")
    spotter("run", "--name", "_lr_0.1", "--tag", "a=1", "--tag", "b=x=y", "a.sh")
    assert spotter.describe("_lr_0.1")["TrainingJobName"] == "lr-0-1"
    assert "is taken" in spotter("run", "--name", "lr.0.1", "a.sh", code=2).stderr
    spotter("run", "--name", "next", "--from", "lr_0.1@1", "a.sh")
    spotter("resume", "--name", "again", "--save", "1", "--tag", "a=2", "lr_0.1")
    arn = spotter.describe("again")["TrainingJobArn"]
    tags = server.client("sagemaker").list_tags(ResourceArn=arn)["Tags"]
    assert {tag["Key"]: tag["Value"] for tag in tags} == {"a": "2", "b": "x=y"}
    assert "again" in spotter("ls", "--tag", "a=2").stdout
    spotter("rm", "lr_0.1")
    spotter("describe", "lr-0-1", code=2)


SAVE_MODEL = "mkdir /opt/ml/model/sub; echo weights > /opt/ml/model/sub/w"
READ_MODEL = ["--", "sh", "-c", 'cat "$SM_CHANNEL_MODEL/sub/w"; exit 1']


def test_a_jobs_model_is_an_input_that_rm_keeps(spotter):
    spotter("run", "--name", "base_1", "--", "sh", "-c", SAVE_MODEL)
    call = ["run", "--name", "j", "-i", "model=job:base_1", *READ_MODEL]
    assert spotter(*call, code=1).stdout == "weights\n"
    assert "which j uses" in spotter("rm", "base_1").stderr
    assert spotter("resume", "j", code=1).stdout == "weights\n"
    write(spotter.folder / "other/sub/w", "other")
    assert spotter("resume", "-i", "model=../other", "j", code=1).stdout == "other"

    spotter("run", "-d", "--name", "runs", "--", "sleep", "600")
    assert "still running" in spotter("run", "-i", "job:runs", *READ_MODEL, code=2).stderr


@pytest.mark.parametrize("compression", ["GZIP", "NONE"])
def test_the_model_of_a_servers_job(server, compression):
    output = server.request("base")["OutputDataConfig"] | {"CompressionType": compression}
    server.submit("base", SAVE_MODEL, OutputDataConfig=output)
    server.wait("base")
    assert server.spotter("run", "-i", "model=job:base", *READ_MODEL, code=1).stdout == "weights\n"


TORCH = {"PATH": f"{TOOLS}/torch/bin{os.pathsep}/usr/bin:/bin"}


@pytest.mark.full
def test_accelerate_launch_saves_on_a_stop_and_fails_with_the_cause(spotter):
    spotter.script("""
        import os, signal, sys, time
        saved = "/opt/ml/checkpoints/step"
        if os.path.exists(saved):
            raise ValueError(f"resumed at {open(saved).read()} with {sys.argv[1:]}")
        def save(*_):
            open(saved, "w").write("7")
            sys.exit(0)
        signal.signal(signal.SIGTERM, save)
        print("ready")
        time.sleep(600)
    """)
    command = "accelerate launch --num_processes 1 --cpu train.py --lr 0.1".split()
    spotter("run", "-d", "--name", "j", "--", *command, env=TORCH)
    spotter.wait_for_output("j", "ready")
    spotter("stop", "j")
    spotter("resume", "--name", "k", "j", code=1)
    job = spotter.describe("k")
    assert "ValueError: resumed at 7 with ['--lr', '0.1']" in job["FailureReason"]
    assert "Parameters   lr=0.1\n" in spotter("describe", "k").stdout


@pytest.mark.full
def test_torchrun_as_a_command_joins_the_hosts(spotter):
    spotter.script("""
        import torch.distributed as dist
        dist.init_process_group("gloo")
        open(f"/opt/ml/model/{dist.get_rank()}", "w").write(str(dist.get_world_size()))
        dist.barrier()  # Gloo fails a rank that is still connecting when another leaves
        dist.destroy_process_group()
    """)
    spotter("run", "--name", "j", "--hosts", "2", "--", "torchrun", "train.py", env=TORCH)
    assert untar(spotter.stored("j", "output/model.tar.gz")) == {"0": b"2", "1": b"2"}
