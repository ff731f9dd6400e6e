"""MPI in containers, with real Podman: Spotter's launcher, and SDK v3's driver with its sshd."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TOOLS
from listening import LISTEN
from reduction import MPI, hosts_of, ranks_in, ranks_of, run
from sdks import CLIENTS, Client
from serving import Serving

pytestmark = pytest.mark.full


def mpi_image(box):
    """Debian's Python, Open MPI and OpenSSH, with one key for all, as in AWS's images."""
    key = box.folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    python = Path("/usr/bin/python3").resolve()
    site = Path("/usr/lib/python3/dist-packages")
    modules = ["mpi4py", "paramiko", "cryptography*", "_cffi*", "nacl", "bcrypt", "six.py"]
    (libraries,) = Path("/usr/lib").glob("*/openmpi")
    folders = [Path("/usr/lib", python.name), libraries / "lib/openmpi3", "/usr/share/openmpi"]
    folders += [libraries.parent / "pmix2/lib/pmix", *(p for m in modules for p in site.glob(m))]
    pam = [libraries.parent / f"security/pam_{name}.so" for name in ("env", "permit")]
    folders += [libraries.parent / "ossl-modules", *pam]
    programs = [f"/usr/bin/{name}" for name in "bash python3 mpirun orted ssh".split()]
    programs += ["/usr/sbin/sshd"]
    unused = re.compile(r"/(tests?|config-.*|mca_\w*(ucx|ofi|psm2?|openib|opencl)\.so)$")

    def add(archive):
        for path in folders:
            archive.add(path, filter=lambda item: None if unused.search(item.name) else item)
        plugins = [f"/{name}" for name in archive.getnames() if name.endswith(".so")]
        listing = subprocess.run(
            ["ldd", *programs, *plugins], capture_output=True, text=True
        ).stdout
        for path in {*programs, *re.findall(r"\s(/(?:usr/)?lib\S+) \(", listing)}:
            archive.add(os.path.realpath(path), path)
        archive.add("/usr/bin/bash", "bin/bash")
        archive.add(key, "root/.ssh/id_ed25519")
        archive.add(f"{key}.pub", "root/.ssh/authorized_keys")

    files = {
        "etc/passwd": "root:*:0:0::/root:/bin/sh\nsshd:*:100:100::/:/bin/false\n",
        "etc/ssh/sshd_config": "HostKey /root/.ssh/id_ed25519\nUsePAM yes\n",
        "etc/pam.d/sshd": f"auth required {pam[1]}\naccount required {pam[1]}\n"
        f"session required {pam[0]}\n",
        "etc/security/pam_env.conf": "",
        "etc/ssh/ssh_config": "StrictHostKeyChecking no\n",
        "run/sshd/.keep": "",
        "bin/pip": "",
        # SDK v3's driver looks for its other hosts only every 30 s.
        f"etc/{python.name}/sitecustomize.py": "import time\n"
        "time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 1))",
        "bin/train": "#!/bin/sh\nexit 9",
    }
    return box.image("ENV PATH=/usr/bin:/bin", files=files, add=add)


def test_our_launcher_takes_the_place_of_the_images_train(box):
    run(box.spotter, "job", "--image", mpi_image(box), *MPI)
    assert hosts_of(ranks_of(box.spotter, "job")) == ["algo-1", "algo-2"]


def test_sdk_v3s_driver_gets_a_network_of_its_own(box):
    """So it does not wait for port 7777."""
    spotter = box.spotter
    image = mpi_image(box)
    assert box.start(sys.executable, "-uc", LISTEN, spotter.folder).stdout.readline()
    client = [TOOLS / "sdk3/bin/python", CLIENTS / "sdk_mpi.py", "3", image]
    Client(Serving(spotter), "sdk", *box.enter, *client).output()
    (job,) = json.loads(spotter("ls", "--json").stdout)["TrainingJobSummaries"]
    name = job["TrainingJobName"]
    spotter("wait", name)
    model = spotter.describe(name)["ModelArtifacts"]["S3ModelArtifacts"].removeprefix("s3://")
    ranks = ranks_in(spotter.home / "store" / model)
    assert hosts_of(ranks) == ["algo-1", "algo-2"]
    assert box.podman("network", "ls", "--quiet").split() == ["podman"]
