"""Wheels that carry the binary, and the PEP 517 back end with which pip builds one from source.

That build links the system's shared libraries, and installs and downloads nothing.
"""

from __future__ import annotations

import base64
import hashlib
import io
import os
import re
import shutil
import stat
import subprocess
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

import completions
import manual
import usage

ROOT = Path(__file__).resolve().parents[1]
MAINTAINER = "Spotter maintainers <maintainers@users.noreply.spotter.example>"
SUMMARY = "Run SageMaker training jobs on your own machines"
SOURCES = ["CMakeLists.txt", "LICENSE", "packaging", "pyproject.toml", "scripts/needs", "src"]


def version() -> str:
    project = (ROOT / "CMakeLists.txt").read_text("utf-8")
    return str(re.findall(r"project\(spotter VERSION (\S+)", project)[0])


def metadata() -> bytes:
    return (
        f"Metadata-Version: 2.2\nName: spotter\nVersion: {version()}\nSummary: {SUMMARY}\n"
        f"Maintainer-email: {MAINTAINER}\nLicense: Apache-2.0\n"
    ).encode()


def record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def write(folder: Path, binary: Path, platforms: list[str], licences: list[Path]) -> Path:
    stem = f"spotter-{version()}"
    program, share, info = f"{stem}.data/scripts", f"{stem}.data/data/share", f"{stem}.dist-info"
    help = usage.read(binary)
    tags = "".join(f"Tag: py3-none-{platform}\n" for platform in platforms)
    files = {
        f"{program}/spotter": binary.read_bytes(),
        f"{share}/man/man1/spotter.1": manual.page(help).encode(),
        f"{share}/bash-completion/completions/spotter": completions.bash(help).encode(),
        f"{share}/zsh/site-functions/_spotter": completions.zsh(help).encode(),
        f"{share}/fish/vendor_completions.d/spotter.fish": completions.fish(help).encode(),
        **{f"{info}/licenses/{path.name}": path.read_bytes() for path in licences},
        f"{info}/METADATA": metadata(),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}".encode(),
    }
    records = "".join(record(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()
    path = folder / f"{stem}-py3-none-{'.'.join(platforms)}.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            mode = 0o755 if name.startswith(program) else 0o644
            entry.external_attr = (stat.S_IFREG | mode) << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return path


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    platform = re.sub(r"[-.]", "_", sysconfig.get_platform())
    with tempfile.TemporaryDirectory() as build:
        flags = ["-DCMAKE_C_FLAGS=-O2 -D_FORTIFY_SOURCE=2", "-DCMAKE_EXE_LINKER_FLAGS=-s"]
        configure = ["cmake", "-S", os.fspath(ROOT), "-B", build, "-G", "Ninja", *flags]
        if not shutil.which("cmake") or subprocess.run(configure).returncode != 0:
            packages = re.sub(r"#.*", "", (ROOT / "scripts/needs/build.apt").read_text()).split()
            raise SystemExit(f"Building Spotter needs, by Debian's names: {' '.join(packages)}")
        subprocess.run(["cmake", "--build", build], check=True)
        binary = Path(build, "spotter")
        return write(Path(wheel_directory), binary, [platform], [ROOT / "LICENSE"]).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    def unless_cache(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if entry.name.endswith("__pycache__") else entry

    stem = f"spotter-{version()}"
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in SOURCES:
            archive.add(ROOT / name, f"{stem}/{name}", filter=unless_cache)
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(metadata())
        archive.addfile(entry, io.BytesIO(metadata()))
    return f"{stem}.tar.gz"
