"""Spotter as somebody without privileges, and on a machine that forbids namespaces."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, Spotter

NOBODY = 65534

# The limit belongs to the user namespace that this makes; the machine's own is not touched.
FORBID_NAMESPACES = [
    *("unshare", "--user", "--map-root-user", "sh", "-c"),
    "echo 0 > /proc/sys/user/max_user_namespaces && "
    "echo 0 > /proc/sys/user/max_mnt_namespaces && "
    'exec "$@"',
    "sh",
]


@pytest.fixture
def unprivileged():
    """Not below pytest's folder or the checkout, which another user may be unable to reach."""
    with tempfile.TemporaryDirectory(prefix="spotter-user-") as name:
        folder = Path(name)
        driver = Spotter(folder)
        driver.prefix = [shutil.copy(BINARY, folder)]
        if os.geteuid() == 0:
            driver.popen_options = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            for path in [folder, *folder.iterdir()]:
                os.chown(path, NOBODY, NOBODY)
        yield driver
        driver.close()


@pytest.fixture
def confined(spotter):
    spotter.prefix = [*FORBID_NAMESPACES, BINARY]
    return spotter
