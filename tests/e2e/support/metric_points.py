"""A writer of event files for scripts, and the points that `spotter metrics` prints."""

import json

EVENT_WRITER = """
    import os, struct, time

    def masked_crc(data):
        crc = 0xFFFFFFFF
        for byte in data:
            crc ^= byte
            for _ in range(8):
                crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
        crc ^= 0xFFFFFFFF
        return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)

    def header(length):
        return struct.pack("<Q", length) + masked_crc(struct.pack("<Q", length))

    def scalar(tag, step, number):
        nest = lambda key, data: bytes([key, len(data)]) + data
        value = nest(10, tag.encode()) + struct.pack("<Bf", 21, number)
        event = struct.pack("<BdBB", 9, time.time(), 16, step) + nest(42, nest(10, value))
        return header(len(event)) + event + masked_crc(event)

    def append(folder, data, name="events.out.tfevents.1.host"):
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, name), "ab") as file:
            file.write(data)
"""


def points(spotter, *args):
    lines = spotter("metrics", "--json", *args, code=None).stdout.splitlines()
    return [json.loads(line) for line in lines]


def scalars(spotter, name):
    found = {}
    for point in points(spotter, name):
        if point["Source"] == "tensorboard":
            found.setdefault(point["Metric"], []).append((point["Step"], float(point["Value"])))
    return found
