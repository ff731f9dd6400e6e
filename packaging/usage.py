"""What the binary says in its --help: the source of the man page, completions and reference."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

COMMAND = re.compile(r"  ([a-z][a-z-]*) +(\S.*)")
OPTION = re.compile(r"  (?:-(\w), |    )--([\w-]+) (\S*) +(\S.*)")
VARIABLE = re.compile(r"^  (\w+)=(\S+)\n((?:      .*\n?)+)", re.M)
COMMAND_HELP = re.compile(r"(?:Usage:(.*?)\n)?\n(.*)\n\nOptions:\n(.*)\n\nExamples:\n(.*)", re.S)


@dataclass(frozen=True)
class Option:
    letter: str  # empty if it has none
    name: str
    value: str  # what help calls the value; empty if it takes none
    help: str

    @property
    def spellings(self) -> list[str]:
        return [f"-{self.letter}"] * bool(self.letter) + [f"--{self.name}"]


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    forms: list[str]
    about: str
    options: list[Option]
    examples: list[str]


@dataclass(frozen=True)
class Variable:
    name: str
    value: str  # what help calls the value
    help: str


@dataclass(frozen=True)
class Usage:
    version: str
    summary: str
    commands: list[Command]
    variables: dict[str, list[Variable]]  # by the heading of their group


def match(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    found = pattern.fullmatch(text)
    if not found:
        raise ValueError(f"--help no longer has the layout that {__file__} reads:\n{text}")
    return found.groups("")


def stripped_lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines()]


def ask(binary: Path, *args: str) -> str:
    return subprocess.check_output([binary, *args], encoding="utf-8", timeout=60)


def read_command(binary: Path, name: str, summary: str) -> Command:
    forms, about, table, examples = match(COMMAND_HELP, ask(binary, name, "--help"))
    options = [Option(*match(OPTION, line)) for line in table.splitlines()]
    return Command(name, summary, stripped_lines(forms), about, options, stripped_lines(examples))


def read_variables(binary: Path) -> dict[str, list[Variable]]:
    groups = {}
    for group in ask(binary, "help", "variables").split("\n\n")[1:]:
        heading, _, entries = group.partition(":\n")
        groups[heading] = [
            Variable(name, value, " ".join(help.split()))
            for name, value, help in VARIABLE.findall(entries)
        ]
    return groups


def read(binary: Path) -> Usage:
    text = ask(binary, "--help")
    table = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    commands = [read_command(binary, *match(COMMAND, line)) for line in table.split("\n")]
    version = ask(binary, "--version").split()[1]
    return Usage(version, text.splitlines()[0], commands, read_variables(binary))
