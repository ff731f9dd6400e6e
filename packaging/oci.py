"""usage: oci.py BINARY ARCHIVE [LICENCE...]

Packs the static BINARY as the image localhost/spotter:VERSION, and prints that name.
The same files always give the same ARCHIVE, and no container engine is needed.
"""

import hashlib
import io
import json
import platform
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
MEDIA = "application/vnd.oci.image"
USER = "65532:65532"


class Entry(NamedTuple):
    """A file, or a folder if it has no content."""

    content: bytes | None
    mode: int = 0o644


def tar(entries: Mapping[str, Entry]) -> bytes:
    """Adds the missing parent folders. Everything belongs to root and has the time zero."""
    parents = {str(parent) for name in entries for parent in PurePosixPath(name).parents[:-1]}
    members = {**dict.fromkeys(parents, Entry(None, 0o755)), **entries}
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, (content, mode) in sorted(members.items()):
            member = tarfile.TarInfo(name)
            member.type = tarfile.DIRTYPE if content is None else tarfile.REGTYPE
            member.mode = mode
            member.size = len(content or b"")
            archive.addfile(member, io.BytesIO(content or b""))
    return buffer.getvalue()


def encode(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def write(path: Path, name: str, files: Mapping[str, Entry], config: Mapping[str, object]) -> None:
    """Writes an image of one layer. `config` has the settings, such as User and Entrypoint."""
    members = {"oci-layout": Entry(encode({"imageLayoutVersion": "1.0.0"}))}

    def location(descriptor: Mapping[str, object]) -> str:
        return f"blobs/{descriptor['digest']}".replace(":", "/")

    def add(kind: str, content: bytes) -> dict[str, object]:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        descriptor = {"mediaType": f"{MEDIA}.{kind}", "digest": digest, "size": len(content)}
        members[location(descriptor)] = Entry(content)
        return descriptor

    target = {"os": "linux", "architecture": ARCHITECTURES[platform.machine()]}
    layer = add("layer.v1.tar", tar(files))
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    image = add("config.v1+json", encode({**target, "config": config, "rootfs": rootfs}))
    header = {"schemaVersion": 2, "mediaType": f"{MEDIA}.manifest.v1+json"}
    manifest = add("manifest.v1+json", encode({**header, "config": image, "layers": [layer]}))
    names = {"io.containerd.image.name": name, "org.opencontainers.image.ref.name": name}
    index = {
        "schemaVersion": 2,
        "mediaType": f"{MEDIA}.index.v1+json",
        "manifests": [{**manifest, "platform": target, "annotations": names}],
    }
    members["index.json"] = Entry(encode(index))
    # Docker's classic image store reads this file instead of the index.
    docker = {"Config": location(image), "Layers": [location(layer)], "RepoTags": [name]}
    members["manifest.json"] = Entry(encode([docker]))
    path.write_bytes(tar(members))


def write_spotter(path: Path, binary: Path, licences: list[Path]) -> str:
    """Returns the image's name."""
    version = subprocess.check_output([binary.resolve(), "--version"], text=True).split()[1]
    name = f"localhost/spotter:{version}"
    files = {f"licenses/{licence.name}": Entry(licence.read_bytes()) for licence in licences}
    files["spotter"] = Entry(binary.read_bytes(), 0o755)
    write(path, name, files, {"User": USER, "Entrypoint": ["/spotter"]})
    return name


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    print(write_spotter(Path(sys.argv[2]), Path(sys.argv[1]), list(map(Path, sys.argv[3:]))))
