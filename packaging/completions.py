"""Completions for bash, zsh and fish. What a value completes to follows from its name in --help."""

from __future__ import annotations

import re
from collections.abc import Iterator
from shlex import quote

from usage import Command, Option, Usage

PATH = re.compile(r"\b(DIR|ENTRY|FILE|PATH|URI)\b")
# Follows the program's name, and prints the jobs' names.
LIST_JOBS = "ls 2>/dev/null | sed -e 1d -e 's/ .*//'"


def choices(option: Option) -> str:
    """The literal words of a value such as `warn|restart|fail` or `N|all`."""
    return " ".join(word for word in option.value.split("|") if re.fullmatch(r"[a-z][\w-]*", word))


def takes_jobs(command: Command) -> bool:
    return any(re.search(r"\bNAME\b", form) for form in command.forms)


def takes_paths(command: Command) -> bool:
    return any(PATH.search(form) for form in command.forms)


def bash_command(command: Command) -> Iterator[str]:
    for option in command.options:
        if option.value:
            pattern = " | ".join(f"{command.name},{name},*" for name in option.spellings)
            action = "paths=1" if PATH.search(option.value) else f"words={quote(choices(option))}"
            yield f"{pattern}) {action} ;;"
    names = " ".join(f"--{option.name}" for option in command.options)
    yield f"{command.name},*,-*) words={quote(names)} ;;"
    if takes_jobs(command):
        paths = " paths=1" * takes_paths(command)
        yield f'{command.name},*) words=$("${{1/#\\~/$HOME}}" {LIST_JOBS}){paths} ;;'
    elif takes_paths(command):
        yield f"{command.name},*) paths=1 ;;"


def bash(usage: Usage) -> str:
    names = " ".join(command.name for command in usage.commands)
    cases = "\n    ".join(line for command in usage.commands for line in bash_command(command))
    return f"""\
_spotter() {{
    local current=$2 previous=$3 command=${{COMP_WORDS[1]}} words= paths=
    ((COMP_CWORD > 1)) || command=
    # Bash splits --name=value into three words.
    [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
    case $command,$previous,$current in
    ,*,-*) words='--help --version' ;;
    ,* | help,help,*) words='help {names}' ;;
    {cases}
    esac
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    [[ -z $paths ]] || compopt -o default
}}
complete -F _spotter spotter
"""


def zsh_option(option: Option, name: str) -> str:
    help = re.sub(r"[\[\]\\:]", r"\\\g<0>", option.help)
    if not option.value:
        return f"{name}[{help}]"
    words = choices(option)
    action = "_files" if PATH.search(option.value) else f"({words})" if words else " "
    label = option.value.replace(":", r"\:")
    return f"*{name}{'=' if name.startswith('--') else '+'}[{help}]:{label}:{action}"


def zsh_command(command: Command) -> str:
    specs = [zsh_option(option, name) for option in command.options for name in option.spellings]
    if takes_jobs(command):
        specs.append("*:job:_spotter_jobs" + "_or_files" * takes_paths(command))
    elif takes_paths(command):
        specs.append("*:file:_files")
    arguments = " \\\n    ".join(map(quote, specs))
    return f"{command.name}) _arguments -s -S : \\\n    {arguments} ;;"


def zsh(usage: Usage) -> str:
    commands = "\n    ".join(quote(f"{item.name}:{item.summary}") for item in usage.commands)
    cases = "\n".join(map(zsh_command, usage.commands))
    return f"""\
#compdef spotter

_spotter_jobs() {{
    compadd "$@" -- $(${{~program}} {LIST_JOBS})
}}

_spotter_jobs_or_files() {{
    _spotter_jobs "$@" || _files
}}

local program=$words[1]
local -a commands=(
    {commands}
)
if ((CURRENT == 2)) || [[ $CURRENT,$words[2] == 3,help ]]; then
    _describe command commands
    return
fi
shift words
((CURRENT--))
case $words[1] in
{cases}
esac
"""


def fish_quote(text: str) -> str:
    return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'"


def fish_command(command: Command) -> Iterator[str]:
    for condition in ("__fish_use_subcommand", "'__spotter_using help'"):
        yield f"-n {condition} -a {command.name} -d {fish_quote(command.summary)}"
    using = f"-n '__spotter_using {command.name}'"
    for option in command.options:
        line = f"{using} -l {option.name} -d {fish_quote(option.help)}"
        if option.letter:
            line += f" -s {option.letter}"
        if option.value:
            line += " -r -F" if PATH.search(option.value) else f" -x -a '{choices(option)}'"
        yield line
    if takes_jobs(command):
        yield f"{using} -a '(__spotter_jobs)'"
    if takes_paths(command):
        yield f"{using} -F"


def fish(usage: Usage) -> str:
    lines = (line for command in usage.commands for line in fish_command(command))
    rules = "\n".join(f"complete -c spotter {line}" for line in lines)
    return f"""\
function __spotter_using
    set -l words (commandline -opc)
    test "$words[2]" = $argv[1]
end

function __spotter_jobs
    set -l words (commandline -opc)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    $program {LIST_JOBS}
end

complete -c spotter -f
{rules}
"""
