"""A command in a real terminal of its own, with a user at the keys."""

import fcntl
import os
import select
import termios

from harness import wait_until


def take_terminal():
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class Terminal:
    def __init__(self, spotter, *args):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (30, 111))
        self.modes = termios.tcgetattr(self.slave)
        self.unread = ""
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self.slave)
        self.child = spotter.start(
            *args, env={"TERM": "dumb"}, start_new_session=True, preexec_fn=take_terminal, **streams
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        os.close(self.slave)

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.unread += os.read(self.master, 65536).decode(errors="replace")
        return self.unread

    def shows(self, text):
        """Waits for the text, and returns what came before it."""
        try:
            wait_until(lambda: text in self.read(), repr(text), timeout=60)
        except AssertionError as error:
            raise AssertionError(f"{error}, and saw:\n{self.unread}") from None
        before, _, self.unread = self.unread.partition(text)
        return before

    def type(self, keys):
        os.write(self.master, keys.encode())

    def is_as_it_was(self):
        return termios.tcgetattr(self.slave) == self.modes

    def ends(self, code):
        wait_until(lambda: (self.read(), self.child.poll())[1] is not None, "the command to end")
        assert self.child.returncode == code, self.read()
        assert self.is_as_it_was()
