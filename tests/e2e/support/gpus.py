"""A stand-in for nvidia-smi. A GPU's lock is the machine's, so each test has its own UUIDs."""

import uuid

from harness import write


def with_gpus(spotter, count, instances=0, uuids=None):
    """Returns the UUIDs. With `instances`, the last GPU is split, and theirs take its place."""
    uuids = uuids or [f"GPU-{uuid.uuid4()}" for _ in range(count)]
    parts = [f"MIG-{uuid.uuid4()}" for _ in range(instances)]
    lines = [f"GPU {number}: NVIDIA A100 (UUID: {name})" for number, name in enumerate(uuids)]
    lines += [f"  MIG 1g.5gb     Device  {n}: (UUID: {name})" for n, name in enumerate(parts)]
    script = "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines)
    write(spotter.folder / "bin/nvidia-smi", script).chmod(0o755)
    spotter.env["PATH"] += f":{spotter.folder}/bin"
    return uuids[:-1] + parts if parts else uuids


def numbered(text, uuids):
    """The text with each GPU's number in the place of its UUID, as in #0."""
    for number, name in enumerate(uuids):
        text = text.replace(name, f"#{number}")
    return text
