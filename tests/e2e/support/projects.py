"""A user's Python environment and project, for tests of what a job installs and imports."""

import os
import subprocess

import pytest
from container import virtualenv
from harness import TOOLS, write

UV = TOOLS / "uv/bin/uv"


class User:
    """Someone with a virtual environment, an index of packages and a folder of code."""

    def __init__(self, spotter, pip=True):
        self.spotter = spotter
        self.venv = spotter.folder / "my venv"
        self.index = spotter.folder / "index"
        self.code = spotter.work / "code"
        self.index.mkdir()
        self.code.mkdir()
        spotter.env |= virtualenv(self.venv, pip) | {"PIP_FIND_LINKS": str(self.index)}
        (self.site,) = self.venv.glob("lib/python*/site-packages")

    def install(self, *words):
        command = ["python", "-m", "pip", "install", "--quiet", *words]
        subprocess.run(command, env=self.spotter.env, check=True)

    def files(self):
        return {path for path in self.venv.rglob("*") if "__pycache__" not in path.parts}

    def run(self, script, requirements=None, **options):
        return self.spotter("run", self.write(script, requirements), **options)

    def write(self, script, requirements=None):
        if requirements:
            write(self.code / "requirements.txt", requirements)
        return write(self.code / "train.py", script)

    def project(self, *dependencies, more=""):
        head = f'[project]\nname = "my-lab"\nversion = "1"\ndependencies = {list(dependencies)}\n'
        write(self.code / "pyproject.toml", head + more)

    def get_uv(self):
        folder = self.spotter.folder / "uv bin"
        folder.mkdir()
        (folder / "uv").symlink_to(UV)
        path = f"{self.spotter.env['PATH']}{os.pathsep}{folder}"
        self.spotter.env |= {"PATH": path, "UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}

    def uv(self, *words):
        subprocess.run([UV, "--quiet", *words], cwd=self.code, env=self.spotter.env, check=True)

    def git(self, *words):
        command = ["git", "-c", "user.name=u", "-c", "user.email=u@example.com", *words]
        said = subprocess.check_output(command, cwd=self.code, env=self.spotter.env, text=True)
        return said.strip()


@pytest.fixture
def user(spotter):
    return User(spotter)
