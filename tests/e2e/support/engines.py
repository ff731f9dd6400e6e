"""Real Podman, and the Docker client on Podman's service, each test's in a box of its own.

The box has its own mounts, pids and network, so the machine's engines, sockets and cgroups are out
of reach, and ending its first process ends all else. Making one takes root.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, TOOLS, Spotter, wait_until, write
from users import NOBODY

# crun refuses to run beside hybrid cgroups, and none may be written to in any case.
SETUP = """
    ip link set lo up
    ip link add eth0 type veth peer name eth1
    for folder in /run /dev/shm /var/lib; do mount -t tmpfs -o mode=1777 box $folder; done
    for point in $(findmnt -rn -o TARGET -R /sys/fs/cgroup); do
        mount -o remount,bind,ro $point
    done
    if mountpoint -q /sys/fs/cgroup/unified; then umount /sys/fs/cgroup/unified; fi
    echo nobody:200000:65536 > /run/subids
    mount --bind /run/subids /etc/subuid
    mount --bind /run/subids /etc/subgid
    install -d -o nobody -m 700 /run/user
    echo ready
    while :; do sleep 1000 & wait; done
"""

CONFIG = {
    "CONTAINERS_CONF": """
        [containers]
        cgroups = "disabled"
        default_ulimits = []
        log_driver = "k8s-file"
        [engine]
        runtime = "crun"
        cgroup_manager = "cgroupfs"
        events_logger = "file"
        [network]
        network_backend = "netavark"
        network_config_dir = "/run/networks"
    """,
    "CONTAINERS_STORAGE_CONF": """
        [storage]
        driver = "overlay"
        graphroot = "/var/lib/images"
        rootless_storage_path = "{folder}/images"
        runroot = "/run/user/containers"
    """,
    "CONTAINERS_REGISTRIES_CONF": """
        [[registry]]
        location = "127.0.0.1:5000"
        insecure = true
    """,
}

SOCKET = "/run/engine.sock"
AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


class Box:
    """`kind` is podman (as root), rootless, or docker (a root engine, and a caller who is not)."""

    def __init__(self, folder, kind):
        assert os.geteuid() == 0, "the container tests need root, to make their box"
        self.folder = folder
        self.spotter = Spotter(folder)
        self.first = subprocess.Popen(
            [*"unshare -nmuipf --kill-child --mount-proc sh -ec".split(), SETUP],
            stdout=subprocess.PIPE,
        )
        assert self.first.stdout.readline() == b"ready\n"
        pid = Path(f"/proc/{self.first.pid}/task/{self.first.pid}/children").read_text().strip()
        self.root = Path(f"/proc/{pid}/root")
        self.enter = ["nsenter", "-t", pid, "-n", "-m", "-u", "-i", "-p"]
        self.as_engine = self.enter + (AS_NOBODY if kind == "rootless" else [])
        self.engine_env = {"PATH": "/usr/sbin:/usr/bin:/bin", "TMPDIR": "/var/lib"}
        self.engine_env["HOME"] = str(folder / "user") if kind == "rootless" else "/run"
        for name, text in CONFIG.items():
            self.engine_env[name] = str(write(folder / name, text.format(folder=folder)))
        if kind == "rootless":
            self.engine_env["XDG_RUNTIME_DIR"] = "/run/user"
        self.background = []

        self.spotter.prefix = [
            *self.enter,
            *(AS_NOBODY if kind != "podman" else []),
            *("env", "-C", self.spotter.work),
            BINARY if kind == "podman" else shutil.copy(BINARY, folder),
        ]
        del self.spotter.env["SPOTTER_ENGINE"]
        if kind != "podman":
            for path in [folder, *folder.iterdir()]:
                os.chown(path, NOBODY, NOBODY)
        if kind == "docker":
            self.serve_docker()
        else:
            self.spotter.env |= self.engine_env

    def serve_docker(self):
        self.start("podman", "system", "service", "-t", "0", f"unix://{SOCKET}")
        socket = self.root / SOCKET[1:]
        wait_until(socket.exists, "Podman's service")
        socket.chmod(0o666)
        self.spotter.env["SPOTTER_ENGINE"] = shutil.copy(
            TOOLS / "containers/bin/docker", self.folder
        )
        self.spotter.env["DOCKER_HOST"] = f"unix://{SOCKET}"

    def start(self, *command):
        child = subprocess.Popen(
            [*self.enter, *command], env=self.engine_env, stdout=subprocess.PIPE, text=True
        )
        self.background.append(child)
        return child

    def podman(self, *args):
        command = [*self.as_engine, "podman", *map(str, args)]
        result = subprocess.run(command, env=self.engine_env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def containers(self):
        return self.podman("ps", "--all", "--quiet").split()

    def image(self, *changes, files=None, name="localhost/image", add=None):
        """BusyBox, `files` as scripts, and whatever `add` puts in the archive."""
        root = Path(tempfile.mkdtemp(dir=self.folder))
        root.chmod(0o755)
        (root / "bin").mkdir()
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        shutil.copy("/bin/busybox", root / "bin")
        for applet in subprocess.check_output(["/bin/busybox", "--list"], text=True).split():
            if applet != "busybox":
                (root / "bin" / applet).symlink_to("busybox")
        for path, text in (files or {}).items():
            write(root / path, text).chmod(0o755)
        with tarfile.open(f"{root}.tar", "w") as archive:
            archive.add(root, ".")
            if add:
                add(archive)
        options = [f"--change={change}" for change in changes]
        self.podman("import", "--quiet", *options, f"{root}.tar", name)
        return name

    def toolkit_image(self, *changes):
        """Debian's Python with the toolkit from PyPI, less what the toolkit never loads."""
        venv = TOOLS / "toolkit"
        python = (venv / "bin/python").resolve()
        stdlib = Path("/usr/lib") / python.name
        unused = re.compile(
            r"/(numpy|scipy|gevent|tzdata|pip|tests?|config-.*|botocore/data)(\.libs)?$"
        )

        def add(archive):
            for path in [venv, python, "/usr/bin/python3", stdlib]:
                archive.add(path, filter=lambda item: None if unused.search(item.name) else item)
            programs = [python, *stdlib.glob("lib-dynload/*.so"), *venv.rglob("*.abi3.so")]
            listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
            for library in set(re.findall(r"\s(/lib\S+) \(", listing)):
                archive.add(os.path.realpath(library), library)

        return self.image(f"ENV PATH={venv}/bin:/bin", *changes, add=add)

    def registry(self, image, *options):
        """Serves the image, which the engine then lacks, and returns its name there."""
        self.podman("push", "--quiet", image, f"dir:{self.folder}/registry")
        self.podman("rmi", image)
        script = Path(__file__).with_name("registry.py")
        server = self.start(sys.executable, script, self.folder / "registry", *options)
        assert server.stdout.readline() == "listening\n"
        return "127.0.0.1:5000/image:latest"

    def close(self):
        with self.first:
            self.first.kill()
        for child in self.background:
            with child:
                child.kill()
        self.spotter.close()


@pytest.fixture
def box(request):
    """Not below pytest's folder, which another user may be unable to reach."""
    with tempfile.TemporaryDirectory(prefix="spotter-box-") as name:
        made = Box(Path(name), getattr(request, "param", "podman"))
        try:
            yield made
            assert not made.containers()
        finally:
            made.close()
