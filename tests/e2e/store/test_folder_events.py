"""TensorBoard's event files in a folder store."""

import struct
import subprocess

import pytest
from harness import TOOLS
from prefixes import crc32c

NAME = "events.out.tfevents.1.host"


def record(data):
    def checked(part):
        crc = crc32c(part)
        return part + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)

    return checked(struct.pack("<Q", len(data))) + checked(data)


def test_a_reader_that_keeps_an_event_file_open_gets_what_is_added(spotter, folder_prefix):
    def log(data):
        with open(spotter.work / "in" / NAME, "ab") as events:
            events.write(record(data))
        spotter("sync", "--once", "in", folder_prefix.uri)

    (spotter.work / "in").mkdir()
    log(b"first")
    with open(folder_prefix.root / NAME, "rb", buffering=0) as reader:
        assert reader.read() == record(b"first")
        for data in (b"second", b"third"):
            log(data)
            assert reader.read() == record(data)
    assert folder_prefix.restored()[NAME].content == (spotter.work / "in" / NAME).read_bytes()


FOLLOW = """
import subprocess, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.event_file_writer import EventFileWriter

writer, reader = EventFileWriter("in"), EventAccumulator(sys.argv[1])
for step in range(3):
    writer.add_event(Event(step=step, summary={"value": [{"tag": "loss", "simple_value": 1}]}))
    writer.flush()
    subprocess.run(sys.argv[2:], check=True)
    print(len(reader.Reload().Scalars("loss")))
"""


@pytest.mark.full
def test_tensorboard_follows_a_folder_store(spotter, folder_prefix):
    sync = [*spotter.prefix, "sync", "--once", "in", folder_prefix.uri]
    argv = [TOOLS / "torch/bin/python", "-c", FOLLOW, folder_prefix.root, *sync]
    counts = subprocess.check_output(argv, cwd=spotter.work, env=spotter.env, text=True)
    assert counts.split() == ["1", "2", "3"]
