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
    sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$@"
}

install_apt() {
    local missing=() sudo=() package
    if ! command -v dpkg-query >/dev/null; then
        echo "setup: this is not Debian; assuming the equivalents of $* are installed" >&2
        return
    fi
    while read -r package; do
        if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
            missing+=("$package")
        fi
    done < <(entries "$@" | sort -u)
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

# Compiling would take most of the time, and few of the modules are ever imported.
install_pip() {
    /usr/bin/python3 -m venv "$2"
    "$2/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile -r "$1"
}

install_conda() {
    local packages
    command -v micromamba >/dev/null ||
        die "$1 comes from conda-forge; put micromamba on PATH and run this again"
    mapfile -t packages < <(entries "$1")
    local verb=create
    [ ! -d "$2/conda-meta" ] || verb=install
    # One at a time, since they share a cache of packages.
    flock "$tools/conda.lock" micromamba "$verb" --quiet --yes --prefix "$2" --override-channels \
        --channel conda-forge "${packages[@]}"
}

# The prefix keeps a copy of the list it was made from. The lock lets checkouts share it.
install_prefix() {
    local list=$1 kind=${1##*.} prefix
    prefix=$tools/$(basename "${list%.*}")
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

debian=()
prefixes=()
for name in "$@"; do
    compgen -G "$needs/$name.*" >/dev/null || die "no set named $name in $needs"
    for list in "$needs/$name".*; do
        case $list in
        *.apt) debian+=("$list") ;;
        *.conda | *.pip) prefixes+=("$list") ;;
        esac
    done
done

if [ ${#debian[@]} -gt 0 ]; then
    install_apt "${debian[@]}"
fi
if [ ${#prefixes[@]} -gt 0 ]; then
    export tools
    export -f die entries install_pip install_conda install_prefix
    # shellcheck disable=SC2016
    printf '%s\0' "${prefixes[@]}" | xargs -0 -n 1 -P 4 bash -euc 'install_prefix "$1"' setup
fi
