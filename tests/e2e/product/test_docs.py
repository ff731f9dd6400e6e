"""The pages lead to each other, and agree with --help."""

import re

from harness import ROOT

README = ROOT / "README.md"
PAGES = sorted(ROOT.glob("docs/*.md"))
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
    for page in [README, *PAGES, *ROOT.glob("tests/**/README.md")]:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def test_the_readme_leads_to_every_page():
    assert set(PAGES) <= {ROOT / path for path, _ in links(README)}


def test_commands_and_flags_are_those_of_help(spotter):
    commands = re.findall(r"^  ([a-z]+)  ", spotter("--help").stdout, re.M)
    flags = {name: set(FLAG.findall(spotter(name, "--help").stdout)) for name in commands}
    assert "--retries" in flags["run"]
    text = "\n".join(page.read_text() for page in PAGES)
    listing = (ROOT / "docs/commands.md").read_text()
    assert [name for name in commands if not re.search(rf"`{name}\b", listing)] == []
    assert set().union(*flags.values()) - set(FLAG.findall(text)) == set()

    # In an example, up to the end of the line or the command that follows " -- ".
    for name, words in re.findall(r"\bspotter ([a-z]+) (-[^`\n]*?)(?: -- |`|$)", text, re.M):
        assert set(FLAG.findall(words)) <= flags[name], f"spotter {name} {words}"
