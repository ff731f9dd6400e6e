"""usage: images.py OUT

Puts the test cluster's image archives in the folder OUT. It needs packaging/ on PYTHONPATH, and
the variables of with-kubernetes.sh.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import oci

PYTHON = Path("/usr/bin/python3")
STDLIB = Path(sysconfig.get_path("stdlib"))
UNUSED = re.compile(r"/(test|config-[^/]*|ensurepip|idlelib|lib2to3|tkinter)/|sitecustomize")


def python_files() -> list[Path]:
    """Has all of glibc's libraries, for programs that a test mounts from the machine."""
    modules = [path for path in STDLIB.rglob("*") if not UNUSED.search(str(path))]
    programs = [PYTHON, *STDLIB.glob("lib-dynload/*.so")]
    linked = subprocess.check_output(["ldd", *programs], text=True)
    packaged = subprocess.check_output(["dpkg-query", "-L", "libc6", "libgcc-s1"], text=True)
    libraries = re.findall(r"\s(/\S+) \(", linked) + re.findall(r"(?m)^/.*\.so\.\d+$", packaged)
    return sorted(path for path in {PYTHON, *modules, *map(Path, libraries)} if path.is_file())


def entry(path: Path) -> oci.Entry:
    content = path.read_bytes()
    if path.suffix == ".pyc":
        # Bytecode is used only if it has its source's time, which is zero in the image.
        content = content[:8] + bytes(4) + content[12:]
    return oci.Entry(content, 0o644 if path.is_relative_to(STDLIB) else 0o755)


def cache_key(name: str, paths: list[Path]) -> str:
    stamps = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
    recipe = [Path(module).read_text("utf-8") for module in (__file__, oci.__file__)]
    return hashlib.sha256(oci.encode([name, stamps, recipe])).hexdigest()[:16]


def write_python(out: Path, name: str, cache: Path) -> None:
    """Copies the archive from `cache`, where it is made anew if any of its sources has changed."""
    paths = python_files()
    archive = cache / f"{cache_key(name, paths)}.tar"
    cache.mkdir(exist_ok=True)
    with open(f"{cache}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not archive.exists():
            for stale in cache.iterdir():
                stale.unlink()
            files = {str(path.relative_to("/")): entry(path) for path in paths}
            files["tmp"] = oci.Entry(None, 0o1777)
            config = {"User": "1000:1000", "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]}
            oci.write(cache / "new", name, files, config)
            (cache / "new").rename(archive)
        shutil.copy(archive, out)


def write_pause(out: Path) -> None:
    """This image holds a pod's namespaces. Its shell reaps orphans, if the pod shares its pids."""
    files = {"busybox": entry(Path("/bin/busybox"))}
    command = ["/busybox", "sh", "-c", "while :; do /busybox sleep 1d; done"]
    oci.write(out, "localhost/pause:test", files, {"User": oci.USER, "Entrypoint": command})


def main(out: Path) -> None:
    cache = Path(os.environ["SPOTTER_TOOLS"], "kubernetes-image")
    write_python(out / "python.tar", os.environ["TEST_IMAGE"], cache)
    write_pause(out / "pause.tar")
    oci.write_spotter(out / "spotter.tar", Path(os.environ["SPOTTER_STATIC"]), [])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
