"""The agent's end of the channel on which `train` reports."""

import json
import socket
from contextlib import suppress


class Channel:
    """From now on, each command of `spotter` inherits the other end."""

    def __init__(self, spotter):
        self.ours, self.theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.ours.setblocking(False)
        self.heard = {}
        fd = self.theirs.fileno()
        spotter.prefix = ["/bin/bash", "-c", f'exec "$@" 3<&{fd}', "agent", *spotter.prefix]
        spotter.popen_options = {"pass_fds": [fd]}

    def messages(self):
        """Those that have come so far, by event."""
        with suppress(BlockingIOError):
            while True:
                message = json.loads(self.ours.recv(1 << 16))
                self.heard.setdefault(message.pop("Event"), []).append(message)
        return self.heard
