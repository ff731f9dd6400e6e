"""Writes the two pages of the reference that are made from the binary's help.

usage: reference.py BINARY FOLDER
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

import usage

NOTICE = "<!-- `make docs` writes this page from the binary's help. Do not edit it. -->"
# Help has no markup, so options, variables and paths are told by their looks.
LITERAL = re.compile(r"`[^`]*`|(?<![\w/-])(?:--?[a-z][\w-]*|[$~.]?[\w:.@]*[/_=][\w/:.=*@-]*[\w/*])")


def prose(text: str) -> str:
    marked = LITERAL.sub(lambda found: f"`{found[0].strip('`')}`", text)
    return re.sub(r"`[^`]*`|[<*]", lambda found: "\\" * (len(found[0]) == 1) + found[0], marked)


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def table(headings: tuple[str, str], rows: list[tuple[str, str]]) -> str:
    return "\n".join([row(*headings), "|---|---|", *(row(*cells) for cells in rows)])


def block(language: str, lines: list[str]) -> str:
    return "\n".join([f"```{language}", *lines, "```"])


def describe(command: usage.Command) -> Iterator[str]:
    yield f"## {command.name}"
    if command.forms:
        yield block("", command.forms)
    for paragraph in command.about.split("\n\n"):
        lines = paragraph.splitlines()
        is_laid_out = any(line.startswith(" ") for line in lines)
        yield block("", lines) if is_laid_out else prose(paragraph)
    options = [
        (f"`{', '.join(option.spellings)} {option.value}".rstrip() + "`", prose(option.help))
        for option in command.options
        if option.name != "help"
    ]
    if options:
        yield table(("Option", "Meaning"), options)
    yield block("sh", command.examples)


def commands_page(help: usage.Usage) -> Iterator[str]:
    yield "# Commands and options"
    yield NOTICE
    yield "`spotter COMMAND --help` prints the same text."
    summaries = [(f"[`{it.name}`](#{it.name})", prose(it.summary)) for it in help.commands]
    yield table(("Command", "Use it to"), summaries)
    for command in help.commands:
        yield from describe(command)


def variables_page(help: usage.Usage) -> Iterator[str]:
    yield "# Variables"
    yield NOTICE
    yield (
        "`spotter help variables` prints the same text. A TIME is like `90s`, `5m` or `1h30m`.\n"
        "Other pages have [the `AWS_*` variables](s3.md) that Spotter reads, and\n"
        "[the `SM_*` variables](train.md#variables) that a script gets."
    )
    for heading, variables in help.variables.items():
        yield f"## {heading}"
        rows = [(f"`{it.name}={it.value}`", prose(it.help)) for it in variables]
        yield table(("Variable", "Meaning"), rows)


def main() -> None:
    binary, folder = map(Path, sys.argv[1:])
    help = usage.read(binary.absolute())
    for name, page in (("commands.md", commands_page), ("variables.md", variables_page)):
        (folder / name).write_text("\n\n".join(page(help)) + "\n")


if __name__ == "__main__":
    main()
