"""A checkpoint prefix, in a folder or in MinIO, as a test looks at it from outside."""

import io
import itertools
import json
import os
import random
import stat
import zipfile
from typing import NamedTuple

import pytest
from harness import DEADLINE_S, wait_until

HEAD = ".spotter/hosts/main/head"
JOURNAL = ".spotter/hosts/main/journal/"


class Item(NamedTuple):
    mode: int
    mtime_ns: int
    content: object


def snapshot(root):
    """Path to Item, for all below `root`."""
    found = {}
    for folder, folders, files in os.walk(root):
        for name in folders + files:
            path = os.path.join(folder, name)
            st = os.lstat(path)
            content = os.readlink(path) if stat.S_ISLNK(st.st_mode) else None
            if stat.S_ISREG(st.st_mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, root)] = Item(st.st_mode, st.st_mtime_ns, content)
    return found


def contents(found):
    """A snapshot's files and links, with their content alone."""
    return {path: item.content for path, item in found.items() if item.content is not None}


def put(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def torch_like(step, size=4096):
    """A zip archive, as torch.save writes, that is the same for the same step."""
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), random.Random(step).randbytes(size))
    return out.getvalue()


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def stop(child, code=0):
    """Ends a `spotter sync` by SIGTERM, and returns what it said."""
    child.terminate()
    _, errors = child.communicate(timeout=DEADLINE_S)
    assert child.returncode == code, errors
    return errors


class Prefix:
    """`read` gives None for a missing key."""

    numbers = itertools.count()

    def restored(self, save=None):
        folder = self.spotter.folder / f"restored-{next(self.numbers)}"
        self.spotter("restore", *(["--save", save] if save else []), self.uri, folder)
        return snapshot(folder)

    def files(self, save=None):
        return contents(self.restored(save))

    def saves(self):
        """Newest first."""
        return json.loads(self.spotter("checkpoints", "--json", self.uri).stdout)["Saves"]

    def states(self):
        return [save["State"] for save in self.saves()]

    def unfinished(self):
        """The files of the newest save, which must be unfinished."""
        newest = self.saves()[0]
        assert newest["State"] == "unfinished"
        return self.files(newest["Number"])

    def plain(self):
        return [key for key in self.keys() if not key.startswith(".spotter/") and key[-1] != "/"]

    def extras(self):
        """The objects that are neither plain nor records of saves, such as earlier versions."""
        own = (key for key in self.keys() if key.startswith(".spotter/") and key[-1] != "/")
        return [key for key in own if key != HEAD and not key.startswith(JOURNAL)]

    def wait_for(self, key, content):
        """Waits until both the plain copy and a restore have `key`."""

        def is_committed():
            if self.read(key) != content:
                return False
            return key in (found := self.restored()) and found[key].content == content

        wait_until(is_committed, f"{key} to be committed")


class FolderPrefix(Prefix):
    def __init__(self, spotter, root):
        self.spotter, self.root, self.uri = spotter, root, str(root)

    def keys(self):
        return sorted(
            os.path.relpath(os.path.join(folder, name), self.root)
            for folder, _, names in os.walk(self.root)
            for name in names
        )

    def read(self, key):
        try:
            return (self.root / key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, key, content):
        (self.root / key).parent.mkdir(parents=True, exist_ok=True)
        (self.root / key).write_bytes(content)


class S3Prefix(Prefix):
    def __init__(self, spotter, server):
        self.spotter, self.server, self.bucket = spotter, server, server.bucket()
        self.uri = f"s3://{self.bucket}/run"
        spotter.env |= server.env

    def keys(self):
        return [key.removeprefix("run/") for key in self.server.keys(self.bucket, "run/")]

    def read(self, key):
        try:
            return self.server.read(self.bucket, f"run/{key}")
        except self.server.client.exceptions.NoSuchKey:
            return None

    def put(self, key, content):
        self.server.client.put_object(Bucket=self.bucket, Key=f"run/{key}", Body=content)


@pytest.fixture
def folder_prefix(spotter):
    return FolderPrefix(spotter, spotter.folder / "store")


@pytest.fixture(params=["folder", pytest.param("minio", marks=pytest.mark.full)])
def prefix(request, spotter):
    if request.param == "folder":
        return request.getfixturevalue("folder_prefix")
    return S3Prefix(spotter, request.getfixturevalue("minio"))
