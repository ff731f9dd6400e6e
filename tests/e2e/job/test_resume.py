"""What `resume` keeps of a job, and what its options change."""

import shutil
import subprocess

from harness import untar, write


def test_the_job_keeps_its_python_in_any_shell(spotter):
    venv = spotter.folder / "venv"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", venv], check=True)
    write(next(venv.glob("lib/*/site-packages")) / "mine.py", "")
    write(spotter.folder / "extra/more.py", "")
    spotter.script("import mine, more; print('found'); exit(3)")
    own = {"PATH": f"{venv}/bin:/usr/bin:/bin", "PYTHONPATH": str(spotter.folder / "extra")}
    spotter("run", "--name", "a", "train.py", env=own, code=3)
    assert f"using {venv}/bin/python, as a did" in spotter("resume", "a", code=3).stderr
    spotter("resume", "a-resumed", env={"PATH": own["PATH"]}, code=3)
    assert "'mine'" in spotter("resume", "-e", "PATH=/usr/bin", "a", code=1).stderr
    shutil.rmtree(venv)
    assert "which is gone; using /usr/bin/python" in spotter("resume", "a", code=1).stderr


def test_a_new_parameter_is_never_lost_to_an_old_argument(spotter):
    spotter.script('echo "$@"; exit 3', "run.sh")
    spotter("run", "--name", "a", "run.sh", "--lr", "1", "--sizes", "8", "4", code=3)
    assert spotter("resume", "-p", "lr=2", "a", code=3).stdout == "--lr 2 --sizes 8 4\n"
    assert spotter("resume", "a", "--", code=3).stdout == "\n"
    assert "--sizes would undo" in spotter("resume", "-p", "sizes=2", "a", code=2).stderr
    assert "by another name" in spotter("resume", "-p", "rate=2", "a", code=3).stderr
    assert spotter("resume", "-p", "sizes=2", "a", "--", "-v", code=3).stdout == "--sizes 2 -v\n"


def test_a_parameter_is_changed_where_it_was_given(spotter):
    spotter.script('echo "$@"; exit 3', "run.sh")
    spotter(
        "run", "--name", "a", "-p", "bs=1", "run.sh", "lr=1", "bs=1", "--fast", "in.txt", code=3
    )
    done = spotter("resume", "-p", "lr=2", "-p", "bs=3", "a", code=3)
    assert done.stdout == "--bs 3 lr=2 bs=3 --fast in.txt\n"
    assert "--fast would undo" in spotter("resume", "-p", "fast=false", "a", code=2).stderr


def test_new_arguments_reach_a_command_or_are_refused(spotter):
    spotter.script('echo "$@"; exit 3', "run.sh")
    spotter("run", "--name", "a", "--", "sh", "run.sh", "--lr", 1, code=3)
    assert spotter("resume", "a", "--", "run.sh", "--lr", 2, code=3).stdout == "--lr 2\n"
    spotter("run", "--name", "b", "--", "sh", "-c", "sh run.sh --lr 1", code=3)
    assert "whole command" in spotter("resume", "b", "--", "--lr", 2, code=2).stderr
    assert "only in SM_HPS" in spotter("resume", "-p", "lr=2", "b", code=3).stderr


def test_a_job_keeps_its_store_in_any_shell(spotter, minio):
    bucket = minio.bucket()
    script = """
        cd /opt/ml
        cat checkpoints/* && echo m > model/m && exit
        echo '"saved"' > checkpoints/last.json
    """
    spotter.script(script, "run.sh")
    places = ["--checkpoints", f"s3://{bucket}/saves", "--output", f"s3://{bucket}/out"]
    spotter("run", "--name", "a", *places, "run.sh", env=minio.env)
    assert "S3 store     127.0.0.1:" in spotter("describe", "a").stdout
    other = spotter.folder / "other"
    (other / bucket).mkdir(parents=True)
    elsewhere = {**minio.env, "AWS_ENDPOINT_URL": "", "SPOTTER_EMBEDDED_STORE": str(other)}
    assert "last safe" in spotter("checkpoints", "a", env=elsewhere).stdout
    assert spotter("resume", "--name", "b", "--save", 1, "a", env=elsewhere).stdout == '"saved"\n'
    spotter("get", "b", spotter.folder / "model", env=elsewhere)
    assert (spotter.folder / "model/m").read_text() == "m\n"
    for use in (["--from", "a"], ["-i", "base=job:b"]):
        refusal = spotter("run", *use, "run.sh", env=elsewhere, code=2).stderr
        assert f"wrote to 127.0.0.1:{minio.port}" in refusal


def test_the_options_of_run_change_the_job(spotter):
    script = """
        cd /opt/ml
        cat input/data/*/* checkpoints/* | tee model/seen
        echo '"'$TRAINING_JOB_NAME'"' > checkpoints/last.json
    """
    spotter.script(script, "run.sh")
    for name in ("old/x", "new/x", "more/x"):
        write(spotter.folder / name, f"{name}\n")
    rule = "LossNotDecreasing:num_steps="
    spotter("run", "--name", "a", "-i", "../old", "--rule", f"{rule}5", "run.sh")
    options = ["-i", "../new", "-i", "extra=../more", "--rule", f"{rule}9", "--gpus", 0]
    places = ["--output", spotter.stored("named"), "--checkpoints", spotter.stored("saves")]
    spotter("resume", "--save", 1, "--name", "b", *options, *places, "a")
    (configured,) = spotter.describe("b")["DebugRuleConfigurations"]
    assert configured["RuleParameters"]["num_steps"] == "9"
    spotter("rm", "b")
    model = untar(spotter.stored("named", "b/output/model.tar.gz"))
    assert model == {"seen": b'more/x\nnew/x\n"a"\n'}
    assert spotter.stored("saves", "last.json").read_text() == '"b"\n'
    assert spotter.stored("a", "checkpoints/last.json").read_text() == '"a"\n'
