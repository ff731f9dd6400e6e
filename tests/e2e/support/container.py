"""A stand-in for /opt/ml, for running `train` alone, and packages to install in it."""

import json
import os
import venv
import zipfile

from harness import write

# Leaves what it was given in seen.json, beside the base folder.
PROBE = """
import json, os, sys
with open(os.path.join(os.environ["SM_INPUT_DIR"], "../../seen.json"), "w") as out:
    json.dump({"argv": sys.argv[1:], "env": dict(os.environ), "cwd": os.getcwd()}, out)
"""


class Container:
    def __init__(self, spotter, name="ml"):
        self.spotter = spotter
        self.base = spotter.work / name
        self.code = self.base / "code"
        self.output = self.base / "output"
        self.env = {"SAGEMAKER_BASE_DIR": str(self.base)}
        self.configure("inputdataconfig.json", {})
        self.hosts("localhost")
        self.job("train.py")

    def configure(self, name, value):
        path = self.base / "input/config" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(value, ensure_ascii=False))

    def hosts(self, current, *others):
        hosts = sorted([current, *others])
        self.configure("resourceconfig.json", {"current_host": current, "hosts": hosts})

    def job(self, program, text=None, **hyperparameters):
        self.configure("hyperparameters.json", {"sagemaker_program": program} | hyperparameters)
        if text is not None:
            write(self.code / program, text)

    def run(self, env=None, **options):
        return self.spotter("train", env=self.env | (env or {}), **options)

    def start(self, env=None, **options):
        return self.spotter.start("train", env=self.env | (env or {}), **options)

    def fails(self, code=1, **options):
        """Runs a job that must fail, and returns the reason."""
        self.run(code=code, **options)
        assert not (self.output / "success").exists()
        return (self.output / "failure").read_text()

    def seen(self):
        path = self.base.parent / "seen.json"
        seen = json.loads(path.read_text())
        path.unlink()
        return seen


def wheel(folder, name, version="1", text="", requires=()):
    """A package with one module, and a command of the same name that calls its `main`."""
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    files = {
        f"{module}.py": f"VERSION = {version!r}\ndef main(): print('{name}', VERSION)\n{text}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        + "".join(f"Requires-Dist: {other}\n" for other in requires),
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {module}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{module}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, content in files.items():
            archive.writestr(member, content)
    return path


def virtualenv(folder, pip=True):
    """A user's environment. It borrows Debian's pip and setuptools, as installing them is slow."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    write(site / "README", "Without a plain file here, `pip uninstall` removes the whole folder.")
    for name in os.listdir("/usr/lib/python3/dist-packages") if pip else []:
        if name.startswith(("pip", "setuptools", "pkg_resources", "_distutils_hack", "wheel")):
            (site / name).symlink_to(f"/usr/lib/python3/dist-packages/{name}")
    return {"PATH": f"{folder}/bin:/usr/bin:/bin"}
