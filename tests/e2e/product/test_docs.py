"""The pages lead to each other, and agree with the binary and its source."""

import re
import subprocess
import sys

from harness import BINARY, ROOT

INDEX = ROOT / "docs/README.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
VARIABLE = re.compile(r"\bSPOTTER_[A-Z0-9_]*[A-Z0-9]\b")
# Spotter's processes pass these to each other. The last is a macro.
INTERNAL_VARIABLES = {"SPOTTER_HANDOFF", "SPOTTER_MPI_DEPOT", "SPOTTER_VERSION"}
INTERNAL_VARIABLES |= {"SPOTTER_MODEL_SOCKET"}
INTERNAL_VARIABLES |= {f"SPOTTER_POD{rest}" for rest in ("", "_ADDRESS", "_FOLDERS", "_NODE")}
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_and_anchors_resolve():
    broken = []
    for page in [*PAGES, *ROOT.glob("tests/**/README.md")]:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(ROOT)}: {path}#{anchor}")
    assert not broken


def test_the_index_leads_to_every_page():
    reached = {(INDEX.parent / path).resolve() for path, _ in links(INDEX)}
    assert set(ROOT.glob("docs/**/*.md")) - reached == {INDEX}


def test_the_code_names_only_pages_that_exist():
    folders = ("src", "bench", "packaging", "scripts")
    sources = [path for name in folders for path in ROOT.glob(f"{name}/**/*.[chps]*")]
    text = "".join(path.read_text() for path in sources if path.suffix != ".pyc")
    named = set(re.findall(r"docs/[\w/-]+\.md", text))
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_generated_pages_are_up_to_date(tmp_path):
    generate = [sys.executable, "-B", ROOT / "packaging/reference.py", BINARY, tmp_path]
    subprocess.run(generate, check=True)
    for name in ("commands.md", "variables.md"):
        committed = (ROOT / "docs/reference" / name).read_text()
        assert committed == (tmp_path / name).read_text(), "run `make docs`"


def test_help_lists_the_variables_that_the_source_uses(spotter):
    listed = set(VARIABLE.findall(spotter("help", "variables").stdout))
    sources = [path for path in ROOT.glob("src/**/*.[ch]") if path.stem != "help_variables"]
    used = set(VARIABLE.findall("".join(path.read_text() for path in sources)))
    assert listed == used - INTERNAL_VARIABLES

    for_users = [page for page in PAGES if page.parent.name != "internals"]
    assert set(VARIABLE.findall("".join(page.read_text() for page in for_users))) <= listed


def test_examples_use_only_commands_and_options_that_exist(spotter):
    commands = re.findall(r"^  ([a-z]+)  ", spotter("--help").stdout, re.M)
    flags = {name: set(FLAG.findall(spotter(name, "--help").stdout)) for name in commands}
    assert "--retries" in flags["run"]
    text = "\n".join(page.read_text() for page in PAGES)
    assert set(re.findall(r"(?:`|^|^\$ )spotter ([a-z]+)\b", text, re.M)) <= {*commands, "help"}

    # Spotter's options end with the line, at " -- ", or at the script.
    ending = r"(?:(?<= )-- |\.py |\.sh |`|$)"
    for name, words in re.findall(rf"\bspotter ([a-z]+) (?=-)([^`\n]*?){ending}", text, re.M):
        assert set(FLAG.findall(words)) <= flags[name], f"spotter {name} {words}"
