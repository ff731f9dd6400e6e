#!/usr/bin/env bash
# Installs what is missing from the named sets in scripts/needs/, and nothing if all is there.
#
#   NAME.apt    Debian packages, through sudo when not root
#   NAME.pip    PyPI packages, into the virtual environment $SPOTTER_TOOLS/NAME
#   NAME.conda  conda-forge packages, into the prefix $SPOTTER_TOOLS/NAME
set -euo pipefail

needs=$(dirname "$(readlink -f "$0")")/needs
tools=${SPOTTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/spotter-dev}

die() {
    echo "setup: $*" >&2
    exit 1
}

entries() {
    sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$1"
}

install_apt() {
    local missing=() sudo=() package
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: this is not Debian; assuming the equivalents of $1 are installed" >&2
        return
    fi
    while read -r package; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done < <(entries "$1")
    [ ${#missing[@]} -gt 0 ] || return 0
    if [ "$(id -u)" -ne 0 ]; then
        command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
        sudo=(sudo)
    fi
    echo "setup: installing ${missing[*]}" >&2
    "${sudo[@]}" apt-get -qq update
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 \
        install -y --no-install-recommends "${missing[@]}" >/dev/null
}

install_pip() {
    /usr/bin/python3 -m venv "$2"
    "$2/bin/python" -m pip install --quiet --disable-pip-version-check -r "$1"
}

install_conda() {
    local packages
    command -v micromamba >/dev/null ||
        die "$1 comes from conda-forge; put micromamba on PATH and run this again"
    mapfile -t packages < <(entries "$1")
    local verb=create
    [ ! -d "$2/conda-meta" ] || verb=install
    micromamba "$verb" --quiet --yes --prefix "$2" --override-channels --channel conda-forge \
        "${packages[@]}"
}

# The prefix keeps a copy of the list it was made from. The lock lets checkouts share it.
install_prefix() {
    local kind=$1 list=$2 prefix=$3
    mkdir -p "$tools"
    (
        flock 9
        if ! cmp -s "$list" "$prefix/installed.$kind"; then
            echo "setup: installing $(basename "$list") into $prefix" >&2
            "install_$kind" "$list" "$prefix"
            cp "$list" "$prefix/installed.$kind"
        fi
    ) 9>"$prefix.lock"
}

for name in "$@"; do
    compgen -G "$needs/$name.*" >/dev/null || die "no set named $name in $needs"
    if [ -f "$needs/$name.apt" ]; then
        install_apt "$needs/$name.apt"
    fi
    for kind in conda pip; do
        if [ -f "$needs/$name.$kind" ]; then
            install_prefix "$kind" "$needs/$name.$kind" "$tools/$name"
        fi
    done
done
