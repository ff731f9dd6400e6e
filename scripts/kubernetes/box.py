"""usage: unshare --mount --pid box.py SETUP COMMAND [ARG...]

Runs the program SETUP and then COMMAND in the new pid namespace, and ends all that they leave.
This process stays outside that namespace, where the caller can signal it.
"""

import contextlib
import os
import signal
import subprocess
import sys
from typing import NoReturn

PASSED_ON = {
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
AWAITED = PASSED_ON | {signal.SIGCHLD}
SI_KERNEL = 0x80
SETUP_FAILED = 125


def be_init(lifeline: int) -> NoReturn:
    """Reaps orphans until the parent is gone. The kernel then kills the rest of the namespace."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    os.read(lifeline, 1)
    os._exit(0)


def unblock() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, AWAITED)


def set_up(program: str) -> int:
    """The daemons get a session of their own, so that the terminal's signals miss them."""
    child = subprocess.Popen(
        [program], stdin=subprocess.DEVNULL, stdout=2, start_new_session=True, preexec_fn=unblock
    )
    while child.poll() is None:
        if (number := signal.sigwaitinfo(AWAITED).si_signo) != signal.SIGCHLD:
            return 128 + number
    return SETUP_FAILED if child.returncode else 0


def run(command: list[str]) -> int:
    try:
        child = subprocess.Popen(command, close_fds=False, preexec_fn=unblock)
    except OSError as error:
        print(f"with-kubernetes: {command[0]}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
    while (code := child.poll()) is None:
        info = signal.sigwaitinfo(AWAITED)
        # The terminal has already sent a key's signal to the whole process group.
        typed = info.si_code == SI_KERNEL and info.si_signo != signal.SIGHUP
        if info.si_signo in PASSED_ON and not typed:
            child.send_signal(info.si_signo)
    return code if code >= 0 else 128 - code


def reclaim_terminal() -> None:
    """An interactive shell cannot hand the terminal back to a group outside its pid namespace."""
    with contextlib.suppress(OSError):
        try:
            os.killpg(os.tcgetpgrp(0), 0)
        except ProcessLookupError:
            signal.signal(signal.SIGTTOU, signal.SIG_IGN)
            os.tcsetpgrp(0, os.getpgrp())


def main(setup: str, command: list[str]) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, AWAITED)
    lifeline, held = os.pipe()
    if os.fork() == 0:
        os.close(held)
        be_init(lifeline)
    code = set_up(setup) or run(command)
    os.close(held)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()
    reclaim_terminal()
    return code


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], sys.argv[2:]))
