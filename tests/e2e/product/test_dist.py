"""What `make dist` leaves, and a git URL, each installed outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from harness import ROOT, untar, write

pytestmark = pytest.mark.full

DIST = ROOT / "dist"

# Starts the shell $1 on a terminal and sets it up with $2. Then it types $LINE, Tab, and Ctrl-T,
# which the set-up binds to showing the line.
ON_A_TERMINAL = r"""
zmodload zsh/zpty
zpty shell "$1"
zpty -w shell "$2"
zpty -r shell seen '*READY*'
zpty -w -n shell "$LINE"$'\t\C-t'
zpty -r shell seen '*END*'
zpty -d shell
print -r -- "${${seen##*BEGIN}%END*}"
"""
BASH = r"""
. $SHARE/bash-completion/completions/spotter
bind -x '"\C-t": printf "BEG%sN %s E%sD" I "$READLINE_LINE" N'; PS1=REA''DY
"""
ZSH = r"""
fpath=($SHARE/zsh/vendor-completions $fpath); autoload compinit; compinit -u; bindkey -e
show() { printf "BEG%sN %s E%sD" I "$BUFFER" N }; zle -N show; bindkey '^T' show; PS1=REA''DY
"""
FISH = "source $SHARE/fish/vendor_completions.d/spotter.fish; complete -C $LINE"


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result


def only(pattern):
    (path,) = DIST.glob(pattern)
    return path


def trains_digits(spotter, program):
    spotter.prefix = [program]
    example = shutil.copytree(ROOT / "examples/digits", spotter.work / "digits")
    spotter("run", "--name", "digits", example / "train.py")
    metrics = untar(spotter.stored("digits", "output/output.tar.gz"))["metrics.json"]
    assert json.loads(metrics)["accuracy"] >= 0.95


def pip_install(folder, requirement, **variables):
    """Returns the new environment's bin."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    run(*pip, "install", "--no-index", requirement, cwd=folder, env=os.environ | variables)
    return folder / "bin"


def back_end(call, **options):
    """Calls a PEP 517 hook, as a build front end does."""
    command = [sys.executable, "-c", f"import wheels; print(wheels.{call})"]
    return subprocess.run(
        command, cwd=ROOT / "packaging", capture_output=True, text=True, **options
    )


@pytest.fixture(scope="module")
def usr(tmp_path_factory):
    """/usr of a private root into which dpkg has installed the package."""
    root = tmp_path_factory.mktemp("deb")
    write(root / "var/lib/dpkg/status", "")
    write(root / "etc/apparmor.d/abi/4.0", "")
    dpkg = ["unshare", "--user", "--map-root-user", "dpkg", f"--root={root}", f"--log={root}/log"]
    dpkg.append("--force-script-chrootless")
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    run(*dpkg, "--install", only("*.deb"), env=env)
    assert run(*dpkg, "--verify", "spotter", env=env).stdout == ""
    return root / "usr"


def test_the_deb_trains(spotter, usr):
    assert (usr / "bin/spotter").read_bytes() == only("spotter").read_bytes()
    units = {path.name for path in usr.glob("lib/systemd/*/*")}
    assert units == {path.name for path in ROOT.glob("packaging/*.service")}
    trains_digits(spotter, usr / "bin/spotter")


def test_the_deb_installs_its_apparmor_profile_only_where_it_can_be_parsed(usr, tmp_path):
    profile = (usr.parent / "etc/apparmor.d/spotter").read_text()
    assert "profile spotter /usr/bin/spotter " in profile and "userns," in profile
    write(tmp_path / "etc/apparmor.d/abi/3.0", "")
    link = tmp_path / "etc/apparmor.d/spotter"
    run(ROOT / "packaging/postinst.sh", "configure", env={"DPKG_ROOT": str(tmp_path)})
    assert not link.is_symlink()
    link.symlink_to("elsewhere")
    run(ROOT / "packaging/prerm.sh", "remove", env={"DPKG_ROOT": str(tmp_path)})
    assert not link.is_symlink()


def test_the_wheel_trains(spotter, tmp_path):
    programs = pip_install(tmp_path / "venv", only("*.whl"))
    assert (programs / "spotter").read_bytes() == only("spotter").read_bytes()
    assert (programs / "../share/man/man1/spotter.1").is_file()
    trains_digits(spotter, programs / "spotter")


def test_the_image_runs_and_is_reproducible(box, tmp_path):
    archive, binary = only("spotter-image.tar"), only("spotter")
    licences = [ROOT / "LICENSE", only("NOTICES")]
    version = run(binary, "--version").stdout
    name = f"localhost/spotter:{version.split()[1]}"
    box.podman("load", "--input", archive)
    assert box.podman("run", "--rm", "--pull=never", "--network=none", name, "--version") == version
    (image,) = json.loads(box.podman("image", "inspect", name))
    assert image["Config"]["User"] == "65532:65532"

    (layer,) = image["RootFS"]["Layers"]
    with tarfile.open(archive) as blobs:
        with tarfile.open(fileobj=blobs.extractfile(f"blobs/{layer.replace(':', '/')}")) as tar:
            files = {item.name: tar.extractfile(item).read() for item in tar if item.isfile()}
    expected = {f"licenses/{path.name}": path.read_bytes() for path in licences}
    assert files == expected | {"spotter": binary.read_bytes()}

    again = tmp_path / "again.tar"
    run(sys.executable, ROOT / "packaging/oci.py", shutil.copy(binary, tmp_path), again, *licences)
    assert again.read_bytes() == archive.read_bytes()


@pytest.mark.timeout(900)
def test_a_git_url_trains(spotter, tmp_path):
    """The repository is made from the working tree, so that uncommitted changes are tested."""
    repository = tmp_path / "spotter.git"
    run("git", "init", "--bare", repository)
    git = ["git", f"--git-dir={repository}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all", cwd=ROOT)
    run(*git, "-c", "user.name=test", "-c", "user.email=test@spotter.test", "commit", "-m", "Test")
    for name in ("apt", "apt-get", "sudo"):
        write(tmp_path / "traps" / name, f"#!/bin/sh\ntouch {tmp_path}/called\n").chmod(0o755)
    path = f"{tmp_path}/traps:/usr/bin:/bin"
    programs = pip_install(tmp_path / "venv", f"git+file://{repository}", PATH=path)
    assert not (tmp_path / "called").exists()
    trains_digits(spotter, programs / "spotter")


def test_a_build_without_the_libraries_names_them(tmp_path):
    result = back_end(
        f"build_wheel('{tmp_path}')", env=os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)}
    )
    assert result.returncode == 1
    assert "libisal-dev" in result.stderr.splitlines()[-1]


def test_the_source_archive_can_be_configured(tmp_path):
    name = back_end(f"build_sdist('{tmp_path}')", check=True).stdout.strip()
    with tarfile.open(tmp_path / name) as archive:
        archive.extractall(tmp_path)
    source = tmp_path / name.removesuffix(".tar.gz")
    assert "Requires-Dist" not in (source / "PKG-INFO").read_text()
    run("cmake", "-G", "Ninja", "-S", source, "-B", tmp_path / "build")


def test_every_package_carries_the_notices(usr):
    notices = only("NOTICES").read_text()
    named = set(re.findall(r"^    (\S+)=\S+$", notices, re.M))
    assert {"curl", "fuse3", "glibc", "libarchive", "libisal", "openssl", "sqlite3"} <= named
    assert "GNU LESSER GENERAL PUBLIC LICENSE" in notices and "Relinking" in notices
    assert (usr / "share/doc/spotter/copyright").read_text() == notices
    with zipfile.ZipFile(only("*.whl")) as wheel:
        (name,) = [name for name in wheel.namelist() if name.endswith("/NOTICES")]
        assert wheel.read(name).decode() == notices


def test_the_man_page_has_every_command_and_option(usr):
    page = usr / "share/man/man1/spotter.1.gz"
    shown = run("man", "--warnings=w", "-l", page, env={"PATH": "/usr/bin", "LANG": "C.UTF-8"})
    assert shown.stderr == ""
    overview = run(usr / "bin/spotter", "--help").stdout
    commands = re.findall(r"^  (\S+)", overview.partition("Examples:")[0], re.M)
    assert {"run", "train"} <= set(commands)
    for command in commands:
        (section,) = re.findall(rf"^   {command}\n(.*?)^ {{0,3}}\S", shown.stdout, re.M | re.S)
        for option in re.findall(r"--[\w-]+", run(usr / "bin/spotter", command, "--help").stdout):
            assert option in section or option == "--help"


def complete(shell, line, spotter, usr):
    """The line after one Tab."""
    variables = {"LINE": line, "SHARE": str(usr / "share"), "TERM": "dumb"}
    env = spotter.env | variables | {"PATH": f"{usr}/bin:/usr/bin:/bin"}
    if shell == "fish":
        found = run("fish", "--no-config", "-c", FISH, env=env, cwd=spotter.work).stdout
        words = [candidate.split("\t")[0] for candidate in found.splitlines()]
        return f"{line.rpartition(' ')[0]} {words[0]}" if len(words) == 1 else line
    start, setup = {"bash": ("bash --norc -i", BASH), "zsh": ("zsh -f -i", ZSH)}[shell]
    setup = "; ".join(setup.strip().splitlines())
    command = ["zsh", "-f", "-c", ON_A_TERMINAL, "zsh", start, setup]
    return run(*command, env=env, cwd=spotter.work).stdout.strip()


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_tab_completes(shell, spotter, usr):
    spotter.prefix = [usr / "bin/spotter"]
    spotter("run", "--name", "baseline", spotter.script("true", "train.sh"))
    write(spotter.work / "request.json", "{}")
    for typed, rest in [
        ("desc", "ribe"),
        ("help desc", "ribe"),
        ("run --source-d", "ir"),
        ("run tra", "in.sh"),
        ("run --job req", "uest.json"),
        ("run --job=req", "uest.json"),
        ("run --retries req", ""),
        ("run --gpus a", "ll"),
        ("logs -f ba", "seline"),
        ("rm other ba", "seline"),
        ("resume --name ba", ""),
        ("stop tra", ""),
        ("get ba", "seline"),
        ("get baseline req", "uest.json"),
    ]:
        completed = complete(shell, f"spotter {typed}", spotter, usr)
        assert completed.rstrip("=") == f"spotter {typed}{rest}"
