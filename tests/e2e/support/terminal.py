"""A command that runs on a terminal."""

import os
import pty
import termios


class Terminal:
    def __init__(self, spotter, *args, env=None, columns=0):
        self.fd, inner = pty.openpty()
        termios.tcsetwinsize(inner, (0, columns))
        spotter.prefix = ["setsid", "--ctty", *spotter.prefix]
        self.child = spotter.start(*args, env=env, stdin=inner, stdout=inner, stderr=inner)
        spotter.prefix = spotter.prefix[2:]
        os.close(inner)
        self.text = ""

    def read_until(self, text):
        while text not in self.text:
            self.text += os.read(self.fd, 4096).decode()
        return self.text
