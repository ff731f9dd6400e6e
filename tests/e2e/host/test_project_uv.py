"""Installs through the real uv, and editable installs by real build back ends."""

import pytest
from container import Container, wheel
from harness import TOOLS, write

pytestmark = pytest.mark.full

DEMO = "import demo; demo.main()"
UV_BUILD = '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'


@pytest.fixture(autouse=True)
def with_uv(user):
    user.get_uv()


def lock(user, *dependencies, more=""):
    """Locks demo 1, and then lets version 2 appear."""
    wheel(user.index, "demo", "1")
    settings = f'[tool.uv]\nno-index = true\nfind-links = ["{user.index}"]\n'
    user.project(*dependencies, more=more + settings)
    user.uv("lock")
    wheel(user.index, "demo", "2")


def test_uv_builds_on_the_users_packages_and_follows_pips_settings(user):
    for name in ("big", "old"):
        user.uv("pip", "install", "--python", user.venv, wheel(user.spotter.folder / "gone", name))
    wheel(user.index, "big", "2")
    wheel(user.index, "old", "2")
    wheel(user.index, "demo", requires=["big", "old>=2"])
    before = user.files()
    script = """
        import big, old, importlib.metadata as m
        print(big.VERSION, old.VERSION, "big.py" in map(str, m.files("big")))
    """
    done = user.run(script, "demo")
    assert done.stdout == "1 2 True\n"
    assert "installing requirements.txt with uv" in done.stderr and "pip" not in done.stderr
    assert user.files() == before


def test_pip_takes_over_unless_uv_has_an_index_of_its_own(user, spotter):
    wheel(user.index, "demo")
    config = write(spotter.folder / "user/.config/pip/pip.conf", "[install]\npre = true")
    assert "with pip, because uv does not follow pip's setting pre" in user.run(DEMO, "demo").stderr
    config.unlink()
    # pip builds this with the user's setuptools, which uv would have to fetch.
    setup = write(user.code / "setup.py", "import setuptools; setuptools.setup(name='t')")
    assert "uv has failed, so installing setup.py and requirements.txt" in user.run(DEMO).stderr
    setup.unlink()
    done = user.run(DEMO, "absent==9", env={"UV_FIND_LINKS": str(user.index)}, code=1)
    assert "with pip" not in done.stderr
    assert "install requirements.txt: No solution found" in done.stderr


def test_a_lock_gives_its_versions_once_and_the_project_each_time(user):
    write(user.code / "src/my_lab/__init__.py", "")
    lock(user, "demo", more=UV_BUILD)
    script = f"{DEMO}; import my_lab, importlib.metadata as m\n"
    script += "print(*my_lab.__path__, m.version('my-lab'))"
    for installs in (True, False):
        done = user.run(script)
        assert done.stdout == "demo 1\n/opt/ml/code/src/my_lab 1\n"
        assert done.stderr.count("+ demo") == installs
        assert "cannot confirm" not in done.stderr
    assert user.run(DEMO, env={"SPOTTER_INSTALL": "pip"}).stdout == "demo 2\n"
    pyproject = user.code / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("'demo'", "'demo>=2'"))
    assert "uv cannot confirm that uv.lock matches" in user.run(DEMO).stderr


def test_a_synced_project_needs_neither_activation_nor_an_index(user, spotter):
    write(user.code / "src/my_lab/__init__.py", "")
    lock(user, "demo", more=UV_BUILD)
    user.uv("sync")
    spotter.env["PATH"] = spotter.env["PATH"].split(":", 1)[1]
    (user.index / "demo-1-py3-none-any.whl").unlink()
    script = user.write(f"{DEMO}; import my_lab; print(*my_lab.__path__)")
    done = spotter("run", "--name", "job", script, env={"UV_NO_CACHE": "1"})
    assert done.stdout == "demo 1\n/opt/ml/code/src/my_lab\n"
    assert "installing the project" not in done.stderr
    assert spotter.describe("job")["Spotter"]["Python"]["Path"].startswith(f"{user.code}/.venv/")


def test_uv_run_shares_the_cached_environment(user, spotter):
    wheel(user.index, "more")
    lock(user, "demo", more='[project.optional-dependencies]\ngpu = ["more"]\n')
    user.write(f"{DEMO}; import more")
    for installs in (True, False):
        done = spotter("run", "--", "uv", "run", "--extra", "gpu", "train.py", cwd=user.code)
        assert (done.stdout, "+ demo" in done.stderr) == ("demo 1\n", installs)
        assert "warning" not in done.stderr
    (user.code / "uv.lock").unlink()
    done = spotter("run", "--", "uv", "run", "--all-extras", "demo", cwd=user.code)
    assert done.stdout == "demo 2\n"
    done = spotter("run", "--", "uv", "run", "--no-progress", "demo", cwd=user.code)
    assert done.stdout == "demo 2\n"
    assert not (user.code / "uv.lock").exists()


def test_train_installs_a_lock_in_place(user, spotter):
    ml = Container(spotter)
    user.code = ml.code
    ml.job("train.py", DEMO)
    lock(user, "demo")
    assert ml.run().stdout == "demo 1\n"
    assert (user.site / "demo.py").exists() and (user.site / "pip").exists()


@pytest.mark.parametrize(
    "backend, folder, settings",
    [
        ("setuptools.build_meta", "src", ""),
        ("setuptools.build_meta", "lib", '[tool.setuptools.package-dir]\nmy_lab = "lib/my_lab"'),
        ("hatchling.build", "src", ""),
        ("hatchling.build", "src", "[tool.hatch.build]\ndev-mode-exact = true"),
        ("poetry.core.masonry.api", "src", ""),
    ],
)
def test_an_editable_project_is_imported_from_the_copy(user, spotter, backend, folder, settings):
    (backends,) = TOOLS.glob("uv/lib/python*/site-packages")
    write(user.site / "_backends.pth", str(backends))
    write(user.code / folder / "my_lab/__init__.py", "")
    user.project(more=f'[build-system]\nrequires = []\nbuild-backend = "{backend}"\n{settings}')
    user.uv("pip", "install", "--python", user.venv, "--no-build-isolation", "--no-deps", "-e", ".")
    done = user.run("import my_lab; print(*my_lab.__path__)", "-e .")
    assert done.stdout == f"/opt/ml/code/{folder}/my_lab\n"
    assert "installing" not in done.stderr
