"""The man page."""

from __future__ import annotations

from collections.abc import Iterator

from usage import Command, Usage

ESCAPES = str.maketrans({"\\": r"\e", "-": r"\-", "'": r"\(aq", "`": r"\(ga", "~": r"\(ti"})

CLOSING = r""".SS For S3
.TP
.B AWS_*
Credentials, region and endpoint for S3, as the AWS CLI reads them.
.SH EXIT STATUS
A wrong call exits 2 and starts nothing.
A command that sees a job through exits 0 if it completed, 143 if it was stopped,
and with the script's code, else 1, if it failed.
.SH SEE ALSO
The manual is the folder
.I docs
of the source, which the Debian package puts in
.IR /usr/share/doc/spotter .
"""


def text(words: str) -> str:
    return r"\&" + words.translate(ESCAPES)


def verbatim(lines: list[str]) -> Iterator[str]:
    yield from (".PP", ".RS 2", ".EX", *map(text, lines), ".EE", ".RE")


def section(command: Command) -> Iterator[str]:
    yield f".SS {command.name}"
    for form in command.forms:
        yield from (rf"\fB{text(form)}\fR", ".br")
    for paragraph in command.about.split("\n\n"):
        lines = paragraph.splitlines()
        if any(line.startswith(" ") for line in lines):
            yield from verbatim(lines)
        else:
            yield from (".PP", *map(text, lines))
    for option in command.options:
        if option.name != "help":
            names = text(", ".join(option.spellings))
            yield from (".TP", rf"\fB{names}\fR \fI{text(option.value)}\fR", text(option.help))
    yield from (".PP", "Examples:", *verbatim(command.examples))


def page(usage: Usage) -> str:
    lines = [
        ".nr HY 0",  # no hyphenation, which would split options
        f'.TH SPOTTER 1 "" "Spotter {usage.version}"',
        *(".SH NAME", r"spotter \- run SageMaker training jobs on your own machines"),
        *(".SH SYNOPSIS", r"\fBspotter\fR \fICOMMAND\fR [\fIOPTION\fR...] [\fIARG\fR...]"),
        *(".SH DESCRIPTION", text(usage.summary), r"Every command takes \fB\-\-help\fR."),
    ]
    for command in usage.commands:
        lines += [".TP 12", f".B {command.name}", text(command.summary)]
    lines.append(".SH COMMANDS")
    for command in usage.commands:
        lines += section(command)
    lines.append(".SH ENVIRONMENT")
    for heading, variables in usage.variables.items():
        lines.append(f".SS {text(heading)}")
        for variable in variables:
            setting = rf"\fB{text(variable.name)}\fR=\fI{text(variable.value)}\fR"
            lines += [".TP", setting, text(variable.help)]
    return "\n".join([*lines, CLOSING])
