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


@pytest.mark.parametrize(
    "backend, settings",
    [
        ("setuptools.build_meta", "[tool.setuptools_scm]"),
        ("hatchling.build", '# hatch-vcs\n[tool.hatch.version]\nsource = "vcs"'),
        ("pdm.backend", '[tool.pdm.version]\nsource = "scm"'),
    ],
)
def test_a_version_from_git_is_known_in_the_copy(user, backend, settings):
    (backends,) = TOOLS.glob("uv/lib/python*/site-packages")
    write(user.code / "src/my_lab/__init__.py", "")
    head = '[project]\nname = "my-lab"\ndynamic = ["version"]\n[build-system]\nrequires = []\n'
    write(user.code / "pyproject.toml", f'{head}build-backend = "{backend}"\n{settings}')
    user.git("init", "-q")
    user.git("commit", "-qm", "first", "--allow-empty")
    user.git("tag", "v1.2")
    user.git("commit", "-qm", "second", "--allow-empty")
    script = "import importlib.metadata as m; print(m.version('my-lab'))"
    write(user.site / "_backends.pth", str(backends))
    done = user.run(script, "-e .", env={"UV_NO_BUILD_ISOLATION": "1"})
    assert done.stdout.startswith(f"1.3.dev1+g{user.git('rev-parse', '--short', 'HEAD')}")


def test_a_member_of_a_workspace_gets_a_copy_of_the_others(user, spotter):
    root = '[tool.uv.workspace]\nmembers = ["packages/*"]\n[tool.uv.sources]\n'
    write(user.code / "pyproject.toml", root + "core = { workspace = true }")
    for name, needs in [("core", []), ("app", ["core"])]:
        head = f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {needs}\n'
        write(user.code / f"packages/{name}/pyproject.toml", head + UV_BUILD)
        write(user.code / f"packages/{name}/src/{name}/__init__.py", "")
    app = user.code / "packages/app"
    for folder in (app, app / "scripts"):
        write(folder / "train.py", "import core; print(*core.__path__)")
    user.uv("sync", "--all-packages")
    before = {path: path.read_text() for path in user.code.glob(".venv/**/*.pth")}
    for name, words, cwd in [
        ("a", ["--", "uv", "run", "train.py"], app),
        ("b", ["train.py"], app),
        ("c", ["--", "uv", "run", "train.py"], app / "scripts"),
    ]:
        done = spotter("run", "--name", name, *words, cwd=cwd)
        assert done.stdout == f"{spotter.home}/jobs/{name}/project/packages/core/src/core\n"
    assert before == {path: path.read_text() for path in before}
