"""usage: dist.py BUILD OUT

Makes the folder OUT and puts the release files in it, from the static build in BUILD.
"""

import gzip
import hashlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import completions
import manual
import notices
import oci
import usage
import wheels
from wheels import MAINTAINER, ROOT, SUMMARY

DESCRIPTION = """\
 Spotter runs training jobs written for Amazon SageMaker, unchanged, and needs
 no account, daemon, container or root. It mirrors checkpoints while a job
 runs, and can replace the training toolkit in a container image.
"""


def deb_files(binary: Path, notice: Path) -> dict[str, bytes]:
    help = usage.read(binary)
    doc = "usr/share/doc/spotter"
    files = {
        "usr/bin/spotter": binary.read_bytes(),
        "usr/share/man/man1/spotter.1.gz": gzip.compress(manual.page(help).encode(), mtime=0),
        "usr/share/bash-completion/completions/spotter": completions.bash(help).encode(),
        "usr/share/zsh/vendor-completions/_spotter": completions.zsh(help).encode(),
        "usr/share/fish/vendor_completions.d/spotter.fish": completions.fish(help).encode(),
        f"{doc}/copyright": notice.read_bytes(),
        "usr/share/spotter/apparmor-profile": (ROOT / "packaging/spotter.apparmor").read_bytes(),
    }
    for page in [*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")]:
        files[f"{doc}/{page.relative_to(ROOT)}"] = page.read_bytes()
    for path in ROOT.glob("packaging/*.service"):
        unit = path.read_bytes()
        manager = "user" if b"WantedBy=default.target" in unit else "system"
        files[f"usr/lib/systemd/{manager}/{path.name}"] = unit
    return files


def write_deb(out: Path, files: dict[str, bytes], sources: list[notices.Source]) -> None:
    fields = {
        "Package": "spotter",
        "Version": wheels.version(),
        "Architecture": subprocess.check_output(["dpkg", "--print-architecture"]).decode().strip(),
        "Maintainer": MAINTAINER,
        "Installed-Size": sum(len(content) // 1024 + 1 for content in files.values()),
        "Recommends": "ca-certificates, python3, python3-pip",
        "Suggests": "podman | docker.io",
        "Static-Built-Using": ", ".join(f"{item.name} (= {item.version})" for item in sources),
        "Section": "science",
        "Priority": "optional",
        "Description": SUMMARY,
    }
    control = "".join(f"{name}: {value}\n" for name, value in fields.items()) + DESCRIPTION
    sums = "".join(f"{hashlib.md5(data).hexdigest()}  {name}\n" for name, data in files.items())
    members = files | {"DEBIAN/control": control.encode(), "DEBIAN/md5sums": sums.encode()}
    scripts = {f"DEBIAN/{name}": ROOT / f"packaging/{name}.sh" for name in ("postinst", "prerm")}
    members |= {name: path.read_bytes() for name, path in scripts.items()}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "root")
        for name, content in members.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content)
        for name in ("usr/bin/spotter", *scripts):
            (root / name).chmod(0o755)
        command = ["dpkg-deb", "--root-owner-group", "--build", str(root), str(out)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def main(build: Path, out: Path) -> None:
    os.umask(0o022)
    out.mkdir()
    binary, notice = out / "spotter", out / "NOTICES"
    subprocess.run(["strip", "-o", binary, build / "spotter"], check=True)
    sources = notices.linked_sources(build / "spotter.map")
    notice.write_text(notices.text(sources), "utf-8")
    write_deb(out, deb_files(binary, notice), sources)
    # A static binary suits any C library, so these name the oldest that pip still looks for.
    tags = [f"{libc}_{platform.machine()}" for libc in ("manylinux2014", "musllinux_1_1")]
    licences = [ROOT / "LICENSE", notice]
    wheels.write(out, binary, tags, licences)
    oci.write_spotter(out / "spotter-image.tar", binary, licences)
    for path in sorted(out.iterdir()):
        print(f"{path.stat().st_size / 1e6:5.1f} MB  {path}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
