"""Licence notices for the static binary, from what its link map says went in."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

COMMON_LICENSES = Path("/usr/share/common-licenses")

PREFACE = """\
Spotter is licensed under Apache-2.0. Its static binary also holds code from the Debian source
packages below, each under the terms that follow. `apt-get source NAME=VERSION` fetches one, and
https://snapshot.debian.org/ keeps the versions that Debian has since replaced.

{packages}

Some of them, such as glibc, are under the GNU Lesser General Public License. You may change them
and link Spotter with your versions: see "Relinking" in docs/internals/packaging.md of Spotter's
source.
"""


@dataclass(frozen=True, order=True)
class Source:
    name: str
    version: str
    copyright: str


def dpkg_query(*args: str) -> str:
    return subprocess.check_output(["dpkg-query", *args], encoding="utf-8")


def source_of(archive: Path) -> Source:
    """The archive is either in a prefix that libraries.sh made, or from an installed package."""
    folder = archive.parents[1]
    if (folder / "source").is_file():
        origin = (folder / "source").read_text()
    else:
        package = dpkg_query("--search", str(archive)).partition(": ")[0]
        origin = dpkg_query("--show", "--showformat=${source:Package} ${source:Version}", package)
        folder = Path("/usr/share/doc", package.partition(":")[0])
    name, version = origin.split()
    return Source(name, version, (folder / "copyright").read_text("utf-8"))


def linked_sources(link_map: Path) -> list[Source]:
    archives = set(re.findall(r"^(/.*?\.a)\(", link_map.read_text(), re.M))
    return sorted({source_of(Path(archive).resolve()) for archive in archives})


def text(sources: list[Source]) -> str:
    sections = [(f"{source.name} {source.version}", source.copyright) for source in sources]
    # Debian's copyright files only point to the common licences, which other systems lack.
    terms = "".join(source.copyright for source in sources)
    for name in sorted(set(re.findall(rf"{COMMON_LICENSES}/([\w.-]*\w)", terms))):
        sections.append((str(COMMON_LICENSES / name), (COMMON_LICENSES / name).read_text("utf-8")))
    packages = "\n".join(f"    {source.name}={source.version}" for source in sources)
    rule = "=" * 79
    return PREFACE.format(packages=packages) + "".join(
        f"\n{rule}\n{title}\n{rule}\n\n{body}" for title, body in sections
    )
