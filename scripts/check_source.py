"""Hold C files to the include layers of docs/internals/architecture.md, and keep banned calls out.

Of Python files, it checks that no test imports another.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

# A folder of src/ includes only from itself and from the rows above its own.
LAYERS = [
    ["base"],
    ["sys"],
    ["formats", "http", "net", "search"],
    ["aws", "spec"],
    ["store", "contract", "pipeline"],
    ["mirror", "launch", "observe", "cache"],
    ["host", "db"],
    ["backend"],
    ["job"],
    ["server"],
    ["cli"],
]

# Inside these folders, a sub-folder includes only from itself and from the rows above its own.
# Files directly in the folder are its last row.
SUB_LAYERS = {
    "backend": [["stream"], ["core"], ["local"], ["slurm", "kubernetes"]],
    "host": [
        ["process", "peer", "handoff", "attempt", "fastfile"],
        ["watchdog", "input", "ranks", "serving"],
        ["runner", "output"],
        ["train"],
        ["sandbox"],
        ["metrics"],
        ["agent"],
    ],
    "job": [
        ["record"],
        ["status", "queue"],
        ["notify"],
        ["keeper"],
        ["abroad", "manage"],
        ["tuning"],
    ],
    "mirror": [
        ["naming"],
        ["remote"],
        ["local", "commit"],
        ["settle"],
        ["upload"],
        ["watch"],
        ["restore"],
    ],
    "observe": [["text", "system", "stack"], ["stall", "failure", "metrics", "rules"]],
    "server": [["core"], ["sagemaker"], ["serving"], ["pipelines"], ["s3", "monitoring", "web"]],
}

INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]*)"', re.MULTILINE)
TEST_IMPORT = re.compile(r"^\s*(?:from|import) (test_\w+)", re.MULTILINE)
BANNED = re.compile(r"\b(strcpy|strcat|sprintf|strtok|atoi|system|popen|setlocale)\s*\(")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)


def line_of(match: re.Match[str]) -> int:
    return match.string.count("\n", 0, match.end()) + 1


def row_of(name: str, rows: list[list[str]]) -> int | None:
    return next((index for index, row in enumerate(rows) if name in row), None)


def level_of(folder: PurePath) -> tuple[int, int] | None:
    """The row of a folder below src/, and its row inside that. None if it has none."""
    top, *below = folder.parts or [""]
    rows = SUB_LAYERS.get(top, [])
    layer = row_of(top, LAYERS)
    sub_layer = row_of("/".join(below), rows) if below else len(rows)
    return None if layer is None or sub_layer is None else (layer, sub_layer)


def layer_faults(folder: PurePath, text: str) -> Iterator[tuple[int, str]]:
    own = level_of(folder)
    if own is None:
        yield 1, f"src/{folder} is in no layer"
        return
    for match in INCLUDE.finditer(text):
        used = PurePath(match[1]).parent
        level = level_of(used)
        if level is None:
            yield line_of(match), f"name {match[1]} by its path below src/"
            continue
        is_lower = level < own if used.parts[0] == folder.parts[0] else level[0] < own[0]
        if used != folder and not is_lower:
            yield line_of(match), f"{folder}/ may not include {match[1]}"


def header_faults(path: Path, text: str) -> Iterator[tuple[int, str]]:
    if not text.startswith(f"/* {path.stem}: "):
        yield 1, f"open with '/* {path.stem}: ' and a sentence on what the module does"


def banned_calls(text: str) -> Iterator[tuple[int, str]]:
    code = COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), text)
    for match in BANNED.finditer(code):
        yield line_of(match), f"{match[1]} is banned"


def imported_tests(text: str) -> Iterator[tuple[int, str]]:
    for match in TEST_IMPORT.finditer(text):
        yield line_of(match), f"move what is shared with {match[1]} to tests/e2e/support"


def main(paths: list[str]) -> int:
    failed = False
    for path in map(Path, paths):
        text = path.read_text(encoding="utf-8")
        faults = list(imported_tests(text) if path.suffix == ".py" else banned_calls(text))
        if path.parts[0] == "src":
            faults += layer_faults(path.parent.relative_to("src"), text)
            faults += header_faults(path, text) if path.suffix == ".h" else []
        for line, message in faults:
            print(f"{path}:{line}: {message}", file=sys.stderr)
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
