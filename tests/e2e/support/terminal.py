"""A command that runs on a terminal."""

import os
import pty
import termios


class Terminal:
    def __init__(self, spotter, *args, env=None, columns=0):
        self.fd, inner = pty.openpty()
        termios.tcsetwinsize(inner, (0, columns))
        usual = spotter.prefix
        spotter.prefix = ["env", "--default-signal", "setsid", "--ctty", *usual]  # even under nohup
        self.child = spotter.start(*args, env=env, stdin=inner, stdout=inner, stderr=inner)
        spotter.prefix = usual
        os.close(inner)
        self.text = ""

    def read_until(self, text):
        while text not in self.text:
            self.text += os.read(self.fd, 4096).decode()
        return self.text
