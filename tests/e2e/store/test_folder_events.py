"""TensorBoard's event files in a folder store."""

import struct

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
