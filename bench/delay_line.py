"""Gives 127.0.0.1 a second address, FAR, that is a long way off.

Packets for FAR leave by a TUN device, wait here, and come back with their two addresses swapped,
which leaves their checksums right. So the kernel's own TCP sees the delay, in its handshakes, slow
start and windows. Nothing is lost or reordered, and there is no limit on bandwidth.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from pathlib import Path

FAR = "127.0.0.2"
DEVICE = "far"

# From linux/if_tun.h. With these offloads a packet is up to 64 KiB of 1,500-byte segments.
TUNSETIFF, TUNSETOFFLOAD = 0x400454CA, 0x400454D0
IFF_TUN, IFF_NO_PI, IFF_VNET_HDR = 0x1, 0x1000, 0x4000
TUN_F_CSUM, TUN_F_TSO4 = 0x1, 0x2
HEADER_BYTES = 10
SOURCE, DESTINATION = (slice(HEADER_BYTES + at, HEADER_BYTES + at + 4) for at in (12, 16))
PACKET_BYTES = HEADER_BYTES + 65535


class DelayLine:
    """Lasts as long as the process, which must be root in a network namespace of its own."""

    def __init__(self, round_trip_s: float) -> None:
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("the delay line needs a new network namespace")
        self.delay_s = round_trip_s / 2
        self.tun = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        flags = IFF_TUN | IFF_NO_PI | IFF_VNET_HDR
        fcntl.ioctl(self.tun, TUNSETIFF, struct.pack("16sH22x", DEVICE.encode(), flags))
        fcntl.ioctl(self.tun, TUNSETOFFLOAD, TUN_F_CSUM | TUN_F_TSO4)
        Path(f"/proc/sys/net/ipv4/conf/{DEVICE}/route_localnet").write_text("1")
        script = f"""
            link set lo up
            address add 127.0.0.1/32 dev lo
            address del 127.0.0.1/8 dev lo
            link set {DEVICE} txqueuelen 30000 up
            route add {FAR} dev {DEVICE} src 127.0.0.1
        """
        subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
        threading.Thread(target=self.carry, daemon=True).start()

    def carry(self) -> None:
        waiting: deque[tuple[float, bytearray, int]] = deque()  # no more than TCP's windows
        spare: list[bytearray] = []
        while True:
            while waiting and waiting[0][0] <= time.monotonic():
                _, packet, size = waiting.popleft()
                os.write(self.tun, memoryview(packet)[:size])
                spare.append(packet)
            packet = spare.pop() if spare else bytearray(PACKET_BYTES)
            try:
                size = os.readv(self.tun, [packet])
            except BlockingIOError:
                spare.append(packet)
                patience_s = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
                select.select([self.tun], [], [], patience_s)
                continue
            packet[SOURCE], packet[DESTINATION] = packet[DESTINATION], packet[SOURCE]
            waiting.append((time.monotonic() + self.delay_s, packet, size))
