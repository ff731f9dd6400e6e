"""Types the commands of a page into a shell, in what looks like a clone after `make`."""

import re
import shutil
import subprocess

from harness import ROOT, wait_until

# What make would build is there already, and `make test` is what runs this.
PRELUDE = 'make() { command make --old-file=all --old-file=dist --old-file=test "$@"; }\n'
# Where the usual port is free, and AWS is out of reach.
OWN_NETWORK = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
# A reader who does not yet see what the page shows would type these again.
ONLY_LOOKS = re.compile(r"spotter (ls|describe|logs|checkpoints|stacks|metrics)\b")
# Dates and times, durations, sizes, process ids and commits differ between runs.
VARYING = re.compile(
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?|\b(\d[\d.]*(ms|s|m|h) ?)+\b|\d[\d.]* (B|[KMG]iB)\b"
    r"|\bpid \d+|(?<![\w.])[0-9a-f]{12,}\b"
)


def blocks(page):
    """The fenced blocks, as pairs of the words after the fence and the text."""
    return re.findall(r"^```([^\n]*)\n(.*?)^```$", page.read_text(), re.M | re.S)


def exchanges(page):
    """Pairs of a command and the lines that the page shows as its output."""
    session = "".join(text for words, text in blocks(page) if words == "console")
    found = re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", session, re.M)
    return [(command, shown.splitlines()) for command, shown in found]


def make_clone(spotter):
    clone = spotter.work
    for name in ("examples", "scripts"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "Makefile", clone)
    (clone / "build").mkdir()
    (clone / "build/spotter").symlink_to(spotter.prefix[-1])


def steady(line):
    return " ".join(VARYING.sub(" # ", line).split())


def missing_lines(shown, printed):
    """The lines of `shown` that `printed` lacks, or has in another order. In `shown`, "..." stands
    for any text. Spotter's own lines are on another stream, so they have an order of their own."""
    lines = [steady(line) for line in printed.splitlines()]
    rest = {True: iter(lines), False: iter(lines)}
    missing = []
    for line in shown:
        pattern = ".*".join(re.escape(steady(part)) for part in line.split("..."))
        matches = (re.fullmatch(pattern, other) for other in rest[line.startswith("spotter:")])
        if line.strip(" .") and not any(matches):
            missing.append(line)
    return missing


class Reader:
    """One shell, in which a page's commands follow each other."""

    def __init__(self, spotter, env=None, before=()):
        make_clone(spotter)
        *enter, binary = spotter.prefix
        spotter.prefix = [*enter, *before, "bash"]
        self.shell = spotter.start(env=env, stdin=subprocess.PIPE, stderr=subprocess.STDOUT)
        spotter.prefix = [*enter, binary]
        self.spotter = spotter
        self.typed = 0
        self.type(PRELUDE + 'export PATH="$PWD/build:$PATH"')

    def type(self, command):
        """Returns the exit code, and the output with the paths that the manual uses."""
        self.typed += 1
        log = self.spotter.work.parent / f"tmp/typed-{self.typed}"
        self.shell.stdin.write(f"{{ {command}\n}} </dev/null >{log} 2>&1; echo $?\n")
        self.shell.stdin.flush()
        code = int(self.shell.stdout.readline())
        printed = log.read_text().replace(str(self.spotter.home), "/home/me/.local/share/spotter")
        return code, printed.replace(str(self.spotter.work), "/home/me/spotter")

    def follow(self, page):
        assert exchanges(page)
        for command, shown in exchanges(page):
            if ONLY_LOOKS.match(command):
                self.repeat(command, shown)
            else:
                code, printed = self.type(command)
                assert not missing_lines(shown, printed), f"$ {command}\n{printed}"
                fails = any(re.match("spotter: (error|.* (failed|stopped))", it) for it in shown)
                fails &= not command.startswith("spotter stop")
                assert (code != 0) == fails, f"$ {command}\n{printed}exit {code}"

    def repeat(self, command, shown):
        def is_as_shown():
            code, printed = self.type(command)
            print(f"$ {command}\n{printed}", missing_lines(shown, printed))
            return code == 0 and not missing_lines(shown, printed)

        wait_until(is_as_shown, f"{command} to print what the page shows")
