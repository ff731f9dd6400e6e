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
    assert spotter("resume", "-p", "lr=2", "a", code=3).stdout == "--lr 2 --lr 2 --sizes 8 4\n"
    assert "--sizes would undo" in spotter("resume", "-p", "sizes=2", "a", code=2).stderr
    assert "by another name" in spotter("resume", "-p", "rate=2", "a", code=3).stderr
    assert spotter("resume", "-p", "sizes=2", "a", "--", "-v", code=3).stdout == "--sizes 2 -v\n"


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
