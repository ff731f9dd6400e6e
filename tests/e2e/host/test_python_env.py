"""The job's own Python environment under `spotter run`."""

import os
import signal
import subprocess

from container import wheel
from harness import wait_until, write
from projects import User

INSTALLING = "spotter: installing requirements.txt"

# A .pth file in the user's environment that holds pip up for as long as a file exists.
HOLD = (
    "import os, sys, time; hold = {hold!r}; 'install' in sys.orig_argv and os.path.exists(hold) "
    "and [open(hold + '.' + str(os.getpid()), 'w'), "
    "exec('while os.path.exists(hold): time.sleep(0.02)', dict(globals(), **locals()))]\n"
)


def hold_pip(user):
    hold = write(user.spotter.folder / "hold", "")
    write(user.site / "hold.pth", HOLD.format(hold=str(hold)))
    return hold


def test_the_users_packages_stay_importable(user, spotter):
    write(user.site / "plain.py", "")
    write(spotter.folder / "editable/by_path.py", "")
    write(user.site / "editable.pth", f"{spotter.folder}/editable\nimport sys; sys.hooked = 1")
    assert user.run("import plain, by_path, sys; print(sys.hooked)").stdout == "1\n"


def test_the_system_and_user_sites_stay_importable(spotter):
    ask = ["python3", "-c", "import site; print(site.getusersitepackages(), end='')"]
    site = subprocess.check_output(ask, env=spotter.env, text=True)
    write(spotter.folder / site / "mine.py", "")
    script = "import mine, pip, sys; print(sys.prefix != sys.base_prefix)"
    assert spotter("run", write(spotter.work / "train.py", script)).stdout == "True\n"


def test_no_way_of_calling_pip_changes_the_users_environment(user, spotter):
    for name in ("one", "two", "mine"):
        wheel(user.index, name)
    user.install("mine")
    wheel(user.index, "mine", "2")
    before = user.files()
    script = """
        set -e
        pip install -q one
        pip3 install -q two
        python -m pip install -q mine==2
        one; two; mine
    """
    write(spotter.folder / "user/.config/pip/pip.conf", f"[install]\ntarget = {user.site}")
    done = spotter("run", write(user.code / "run.sh", script), env={"PIP_USER": "1"})
    assert done.stdout == "one 1\ntwo 1\nmine 2\n"
    assert user.files() == before


def test_a_package_goes_into_the_jobs_environment(user):
    wheel(user.index, "needed")
    before = user.files()
    write(user.code / "lib/helper.py", "import needed")
    setup = "import setuptools; setuptools.setup(name='t', package_dir={'': 'lib'})"
    write(user.code / "setup.py", setup)
    assert user.run("import helper; print(__spec__.name)", "needed").stdout == "train\n"
    assert user.files() == before


def test_requirements_are_cached_until_something_changes(user):
    wheel(user.index, "demo", "1")
    wheel(user.index, "demo", "2")
    script = "import os; os.system('demo')"
    write(user.code / "more/pins.txt", "demo==1")

    def run():
        done = user.run(script, "-r more/pins.txt")
        return done.stdout, INSTALLING in done.stderr

    assert run() == ("demo 1\n", True)
    assert run() == ("demo 1\n", False)
    write(user.code / "more/pins.txt", "demo==2")
    assert run() == ("demo 2\n", True)


def test_a_cached_layer_does_not_outlive_the_packages_it_relied_on(user, spotter):
    user.install(wheel(user.index, "base"))
    wheel(user.index, "demo", text="import base", requires=["base"])
    user.run("import demo", "demo")
    subprocess.run(["python", "-m", "pip", "uninstall", "-qy", "base"], env=spotter.env, check=True)
    assert INSTALLING in user.run("import demo").stderr


def test_the_users_commands_see_the_requirements(user):
    user.install(wheel(user.index, "launcher", text="import demo; demo.main()"))
    wheel(user.index, "demo")
    done = user.run("import os; os.system('launcher')", "demo")
    assert done.stdout == "demo 1\nlauncher 1\n"


def test_a_local_wheel_is_never_stale(user):
    for word in ("old", "new"):
        built = wheel(user.code, "demo", text=f"print('{word}')")
        assert user.run("import demo", f"./{built.name}").stdout == f"{word}\n"


def test_a_requirement_that_does_not_exist_is_the_reason(user, spotter):
    spotter("run", "--name", "job", user.write("print('started')", "demo-pkg==9"), code=1)
    assert "demo-pkg==9" in spotter.describe("job")["FailureReason"]
    assert "started" not in spotter("logs", "job").stdout


def test_jobs_that_start_together_install_once(user, spotter):
    wheel(user.index, "demo")
    hold = hold_pip(user)
    script = user.write("import demo; demo.main()", "demo")
    first = spotter.start("run", script)
    wait_until(lambda: list(spotter.folder.glob("hold.*")), "pip to start")
    second = spotter.start("run", script)
    assert any("waiting for another job" in line for line in second.stderr)
    hold.unlink()
    assert [job.communicate()[0] for job in (first, second)] == ["demo 1\n"] * 2
    assert len(list(spotter.folder.glob("hold.*"))) == 1


def test_a_kill_in_mid_install_leaves_nothing_that_is_used(user, spotter):
    wheel(user.index, "demo")
    hold = hold_pip(user)
    job = spotter.start("run", user.write("import demo; demo.main()", "demo"))
    (mark,) = wait_until(lambda: list(spotter.folder.glob("hold.*")), "pip to start")
    pip = int(mark.suffix[1:])
    python = spotter.processes()[pip][0]
    (site,) = spotter.folder.joinpath(python).parents[1].glob("lib/python*/site-packages")
    write(site / "demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
    train = int(subprocess.check_output(["ps", "-o", "ppid=", str(pip)]))
    os.kill(train, signal.SIGKILL)
    job.communicate()
    assert job.returncode != 0
    hold.unlink()
    assert user.run("import demo; demo.main()").stdout == "demo 1\n"


def test_a_python_without_pip_runs_scripts_and_names_the_fix_for_requirements(spotter):
    user = User(spotter, pip=False)
    assert user.run("print('ran')").stdout == "ran\n"
    assert "python -m ensurepip" in user.run("", "demo", code=1).stderr


def test_a_shell_script_needs_no_python(spotter):
    script = write(spotter.work / "run.sh", 'echo "$@"')
    done = spotter("run", "-p", "lr=0.1", script, env={"PATH": "/nowhere"})
    assert done.stdout == "--lr 0.1\n"


def test_python3_serves_when_python_is_broken(spotter):
    shim = write(spotter.folder / "shims/python", "#!/bin/sh\necho not installed >&2; exit 127")
    shim.chmod(0o755)
    script = write(spotter.work / "train.py", "print('ran')")
    assert spotter("run", script, env={"PATH": f"{shim.parent}:/usr/bin"}).stdout == "ran\n"
    done = spotter("run", script, env={"PATH": str(shim.parent)}, code=None)
    assert done.returncode != 0
    assert "is not a working Python 3: it exited with code 127: not installed" in done.stderr
