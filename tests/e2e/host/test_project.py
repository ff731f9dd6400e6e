"""What a job installs from pyproject.toml, what it imports, and what is recorded of both."""

import json

from container import Container, wheel
from harness import write
from projects import User

DEMO = "import demo; demo.main()"

# Builds the project with no index at hand, as an editable wheel for src/.
BACKEND = """
import os, zipfile
def build_editable(folder, config_settings=None, metadata_directory=None):
    name, info = "my_lab-1-py3-none-any.whl", "my_lab-1.dist-info"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("my_lab.pth", os.path.abspath("src"))
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: my-lab\\nVersion: 1\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr(f"{info}/RECORD", "")
    return name
"""
BUILD = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def test_dependencies_are_installed_with_the_pins_of_requirements_and_cached(user):
    wheel(user.index, "demo", "1")
    wheel(user.index, "demo", "2")
    user.project("demo>=1")
    first = user.run(DEMO)
    assert (first.stdout, "installing pyproject.toml" in first.stderr) == ("demo 2\n", True)
    user.project("demo>=1", more="[tool.ruff]\nline-length = 100")
    assert "installing" not in user.run(DEMO).stderr
    write(user.code / "pins.txt", "demo==1")
    assert user.run(DEMO, "-c pins.txt").stdout == "demo 1\n"


def test_nothing_is_installed_that_is_not_asked_for_or_is_there(spotter):
    user = User(spotter, pip=False)
    write(user.site / "Demo-1.5.dist-info/METADATA", "")
    for text in ["[tool.ruff]", '\ufeff[project]\r\nname = "a"\r\ndependencies = ["demo>=1,<2"]']:
        write(user.code / "pyproject.toml", text)
        assert "install" not in user.run("").stderr
    write(user.code / "pyproject.toml", "[project]\nname = {{ name }}")
    assert "nothing is installed from pyproject.toml: line 2 is not valid" in user.run("").stderr


def test_under_train_a_failed_install_names_the_way_around(user, spotter):
    ml = Container(spotter)
    ml.job("train.py", "print('ran')")
    write(ml.code / "pyproject.toml", '[project]\nname = "a"\ndependencies = ["absent"]')
    reason = ml.fails()
    assert "install pyproject.toml: No matching distribution found for absent" in reason
    assert "SPOTTER_INSTALL=requirements" in reason
    assert ml.run({"SPOTTER_INSTALL": "requirements"}).stdout == "ran\n"
    assert "use auto, pip, requirements or none" in ml.fails(env={"SPOTTER_INSTALL": "no"})


def test_without_uv_a_lock_is_never_passed_over_in_silence(user, spotter):
    write(user.code / "uv.lock", "version = 1")
    user.project("pip")
    assert "the versions in uv.lock are not installed" in user.run("").stderr
    user.project("absent")
    assert "is installed with uv, which is not on PATH" in user.run("", code=1).stderr


def test_requirements_install_the_jobs_copy_and_cache_the_rest(user):
    wheel(user.index, "demo")
    user.project(more=BUILD)
    write(user.code / "backend.py", BACKEND)
    write(user.code / "setup.py", "")
    write(user.code / "src/lab.py", "")
    script = "import demo, lab, os; print(lab.__file__, 'cache/python' in demo.__file__)\n"
    script += "assert not [name for name in os.listdir() if name.startswith('.')]"
    assert user.run(script, "demo\n-e .  # mine").stdout == "/opt/ml/code/src/lab.py True\n"


def test_an_isolated_build_sees_none_of_the_users_packages(user):
    wheel(user.index, "tool", "2")
    write(user.site / "tool.py", "VERSION = '1'")
    user.project(more=BUILD.replace("[]", '["tool>=2"]'))
    write(user.code / "backend.py", f"import tool; assert tool.VERSION == '2'\n{BACKEND}")
    assert user.run("import tool; print(tool.VERSION)", "-e .").stdout == "1\n"


def test_a_program_named_by_its_path_imports_the_copy(user, spotter):
    write(user.code / "src/lab.py", "print(__file__)")
    write(user.site / "lab.pth", str(user.code / "src"))
    program = write(
        user.venv / "bin/lab",
        f"#!/bin/sh\n'''exec' '{user.venv}/bin/python' \"$0\"\n' '''\nimport lab",
    )
    program.chmod(0o755)
    for command in (["../../my venv/bin/python", "-m", "lab"], [program]):
        done = spotter("run", "--", *command, cwd=user.code, env={"PATH": "/usr/bin:/bin"})
        assert done.stdout == "/opt/ml/code/src/lab.py\n"


def test_a_file_that_the_copy_lacks_is_named(user, spotter):
    for path in ("conf/local.yaml", "data/rows", "../other/rows"):
        write(user.code / path, "")
    write(user.code / ".gitignore", "local.yaml")
    user.git("init", "-q")
    for path, hint in [
        ("/opt/ml/code/conf/local.yaml", "conf/local.yaml was not copied with the code"),
        ("data/rows", "SM_CHANNEL_TRAINING"),
        ("../other/rows", "outside the source folder"),
        ("absent/rows", None),
    ]:
        told = spotter("run", "-i", "code/data", user.write(f"open({path!r})"), code=1).stderr
        assert hint in told if hint else "hint" not in told
    assert "spotter run --interactive" in user.run("breakpoint()\nprint()", code=1).stderr


def test_a_shell_script_is_not_said_to_have_run_our_python(user, spotter):
    spotter("run", "--name", "shell", "--", "sh", "-c", "sleep 100 & true", cwd=user.code)
    assert "1 process that it left running (sleep)" in spotter("logs", "shell").stderr
    told = spotter("describe", "shell").stdout
    assert "chosen by the command" in told and "the script left nothing in /opt/ml/model" in told
    spotter("run", "--name", "python", "--", "python", "-c", "", cwd=user.code)
    assert "OnlyDefault" not in spotter.describe("python")["Spotter"]["Python"]


def test_variables_that_will_not_count_are_warned_of(user, spotter):
    write(spotter.work / ".env", "SM_MODEL_DIR=out\nAWS_ACCESS_KEY_ID=a")
    words = ["run", "--env-file", ".env"]
    told = spotter(*words, user.write("")).stderr
    assert "Spotter sets SM_MODEL_DIR" in told and "AWS" not in told
    told = spotter(*words, "--checkpoints", "s3://bucket/a", user.write(""), code=2).stderr
    assert "export AWS_ACCESS_KEY_ID" in told


def test_a_src_layout_needs_no_install_and_beats_an_older_one(user):
    user.project()
    write(user.code / "src/my_lab/__init__.py", "")
    script = "import my_lab; print(my_lab.__file__)"
    assert user.run(script).stdout == "/opt/ml/code/src/my_lab/__init__.py\n"
    write(user.site / "my_lab/__init__.py", "")
    write(user.site / "my_lab-0.dist-info/METADATA", "")
    assert user.run(script).stdout == "/opt/ml/code/src/my_lab/__init__.py\n"


def test_paths_into_the_source_folder_lead_into_the_copy(user, spotter):
    write(user.code / "src/lab/__init__.py", "from . import _version")
    write(user.code / "src/lab/_version.py", "")
    write(user.code / "tools/tool.py", "")
    write(user.code / ".gitignore", "_version.py")
    user.git("init", "-q")
    (spotter.folder / "link").symlink_to(user.code)
    write(user.site / "lab.pth", f"{spotter.folder}/link/src")
    script = "import lab, tool; print(*lab.__path__, tool.__file__)"
    done = user.run(script, env={"PYTHONPATH": str(user.code / "tools")})
    assert done.stdout == "/opt/ml/code/src/lab /opt/ml/code/tools/tool.py\n"


def test_a_script_in_a_subfolder_imports_its_editable_project_as_it_was(user, spotter):
    user.project()
    module = write(user.code / "src/lab.py", "WORD = 'submitted'")
    write(user.code / "data/rows", "3")
    write(user.code / ".gitignore", "data")
    user.git("init", "-q")
    write(user.site / "lab.pth", str(module.parent))
    script = f"""
        import pathlib
        pathlib.Path({str(module)!r}).write_text("WORD = 'edited'")
        import lab
        print(lab.WORD, (pathlib.Path(lab.__file__).parents[1] / "data/rows").read_text())
    """
    done = spotter("run", "--name", "job", write(user.code / "scripts/train.py", script))
    assert done.stdout == "submitted 3\n"
    spotter("rm", "job")
    assert (user.code / "data/rows").exists()


def test_an_ignored_module_is_named_but_a_folder_of_logs_is_not(user, spotter):
    write(user.code / "lab/data/loader.py", "")
    write(user.code / "lab/__init__.py", "")
    write(user.code / "wandb/debug.log", "")
    write(user.code / ".gitignore", "data/\nwandb/")
    user.git("init", "-q")
    done = spotter("run", "--name", "job", user.write("import lab.data.loader"), code=1)
    assert "git ignores lab/data, so it was not copied" in done.stderr
    assert "git add -f lab/data" in spotter.describe("job")["Spotter"]["Diagnosis"]["Hint"]
    assert "git ignores" not in user.run("import wandb", code=1).stderr


def test_the_commit_is_recorded_at_each_submission(user, spotter):
    def git_of(name, *command):
        spotter(command[0], "--name", name, command[1], code=1)
        return spotter.describe(name)["Spotter"]["Git"]

    script = user.write("exit(1)")
    user.git("init", "-qb", "topic")
    assert git_of("none", "run", script) is None
    user.git("add", ".")
    user.git("commit", "-qm", "first")
    commit = user.git("rev-parse", "HEAD")
    assert git_of("clean", "run", script) == {"Commit": commit, "Branch": "topic", "Dirty": False}
    user.git("checkout", "-q", "--detach")
    write(user.code / "new.py", "")
    assert git_of("dirty", "resume", "clean") == {"Commit": commit, "Branch": None, "Dirty": True}


def test_the_recorded_packages_are_those_that_the_script_sees(user, spotter):
    for number in range(300):
        write(user.site / f"Many_{number}-1.dist-info/METADATA", f"Name: many-{number}\nVersion: 1")
    write(user.site / "old.egg-info/PKG-INFO", "Name: old\nVersion: 0.3\n")
    write(user.site / "demo-1.dist-info/METADATA", "Name: demo\nVersion: 1\n")
    wheel(user.index, "demo", "2")
    script = """
        import importlib.metadata as m, json, platform
        seen = {d.name: m.version(d.name) for d in m.distributions()}
        print(json.dumps({"Version": platform.python_version(), "Packages": seen}))
    """
    seen = json.loads(spotter("run", "--name", "job", user.write(script, "demo==2")).stdout)
    assert seen["Packages"]["demo"] == "2"
    assert spotter.describe("job")["Spotter"]["Python"] == seen | {
        "Path": f"{user.venv}/bin/python"
    }


def test_a_framework_that_is_not_the_images_is_said_once(server, spotter):
    image = "763104351884.dkr.ecr.us-east-1.amazonaws.com/pytorch-training:2.1-cpu-py310"
    site = spotter.folder / "site"
    write(site / "torch-2.5.1+cpu.dist-info/METADATA", "")
    request = server.request("job", Environment={"PYTHONPATH": str(site)})
    request["AlgorithmSpecification"]["TrainingImage"] = image
    request["ResourceConfig"]["InstanceCount"] = 2
    server.sagemaker.create_training_job(**request)
    spotter("wait", "job")
    log = spotter("logs", "job")
    assert (log.stdout + log.stderr).count("has torch 2.1, but this job has 2.5.1+cpu") == 1
