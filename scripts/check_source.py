"""Hold C files to the include layers of docs/architecture.md, and keep banned calls out."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# A folder of src/ includes only from itself and from the rows above its own.
LAYERS = [
    ["base"],
    ["sys"],
    ["formats", "http", "net"],
    ["aws", "spec"],
    ["store", "contract"],
    ["mirror", "launch", "observe"],
    ["host", "db"],
    ["backend"],
    ["job"],
    ["server"],
    ["cli"],
]
ROW = {folder: row for row, folders in enumerate(LAYERS) for folder in folders}

INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]*)"', re.MULTILINE)
BANNED = re.compile(r"\b(strcpy|strcat|sprintf|strtok|atoi|system|popen|setlocale)\s*\(")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.end()) + 1


def layer_faults(folder: str, text: str) -> Iterator[tuple[int, str]]:
    if folder not in ROW:
        yield 1, f"src/{folder} is in no layer"
        return
    for match in INCLUDE.finditer(text):
        used = match[1].split("/")[0]
        if used not in ROW:
            yield line_of(match), f"name {match[1]} by its path below src/"
        elif used != folder and ROW[used] >= ROW[folder]:
            yield line_of(match), f"{folder}/ may not include {match[1]}"


def banned_calls(text: str) -> Iterator[tuple[int, str]]:
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), text)
    for match in BANNED.finditer(code):
        yield line_of(match), f"{match[1]} is banned"


def main(paths: list[str]) -> int:
    failed = False
    for path in map(Path, paths):
        text = path.read_text(encoding="utf-8")
        faults = list(banned_calls(text))
        if path.parts[0] == "src":
            faults += layer_faults(path.parts[1], text)
        for line, message in faults:
            print(f"{path}:{line}: {message}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
