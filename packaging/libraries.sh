#!/usr/bin/env bash
# usage: libraries.sh LIBRARY...
# Builds those of the named libraries (as -l takes them) for which Debian has no usable static
# archive, from its newest source packages, and prints the prefix of each, one a line. A prefix
# holds lib/, include/, the package's `copyright`, and its name and version in `source`.
#
# Prefixes are kept below $SPOTTER_TOOLS/static, by version and by the text of this script. apt
# gets lists of its own there, so this needs no root and leaves the system's settings alone.
set -euo pipefail

cache=${SPOTTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/spotter-dev}/static
recipe=$(sha256sum <"$0" | cut -c1-8)
cflags="-O2 -fPIE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -ffunction-sections -fdata-sections"
declare -A source_of=([curl]=curl [isal]=libisal [microhttpd]=libmicrohttpd)
unset MAKEFLAGS

die() {
    echo "libraries: $*" >&2
    exit 1
}

# Debian's archive needs Kerberos, which has no static one.
build_curl() {
    local patch
    for patch in debian/patches/{99_nss,90_gnutls}.patch; do
        if [ -f "$patch" ]; then
            patch --reverse --strip=1 --input="$patch"
        fi
    done
    cmake -B out -G Ninja -DCMAKE_C_FLAGS="$cflags" -DBUILD_SHARED_LIBS=OFF -DBUILD_CURL_EXE=OFF \
        -DBUILD_TESTING=OFF -DHTTP_ONLY=ON -DCURL_USE_OPENSSL=ON -DCURL_USE_LIBPSL=OFF \
        -DCURL_USE_LIBSSH2=OFF -DUSE_LIBIDN2=OFF -DCURL_ZLIB=OFF -DENABLE_THREADED_RESOLVER=ON \
        -DCURL_DISABLE_{COOKIES,NETRC,NTLM,DOH,ALTSVC,HSTS,OPENSSL_AUTO_LOAD_CONFIG}=ON \
        -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none
    cmake --build out
    install -D out/lib/libcurl.a "$1/lib/libcurl.a"
    install -D -t "$1/include/curl" include/curl/*.h
}

# Debian has no archive.
build_libisal() {
    make -j "$(nproc)" -f Makefile.unx units="crc igzip" CC=gcc CFLAGS_gcc="$cflags" lib
    install -D bin/isa-l.a "$1/lib/libisal.a"
    install -D -t "$1/include/isa-l" include/*.h
}

# Debian's archive needs GnuTLS, and that p11-kit, which has no static one.
build_libmicrohttpd() {
    ./configure CFLAGS="$cflags" --disable-{https,shared,doc,examples,dauth,curl} --enable-static
    make -j "$(nproc)" -C src/microhttpd libmicrohttpd.la
    install -D -t "$1/lib" src/microhttpd/.libs/libmicrohttpd.a
    install -D -t "$1/include" src/include/microhttpd.h
}

# Derives deb-src entries from the system's entries for Debian itself.
update_lists() {
    local codename keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    mkdir -p "$cache/apt/lists/partial"
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE) $(COMPONENT)' |
        sed -nE "/ ($codename|(old)?stable)(-updates|-security)? main$/s|^|deb-src [signed-by=$keyring] |p" |
        sort -u >"$cache/apt/sources.list"
    if ! grep -qx ID=debian /etc/os-release || [ ! -s "$cache/apt/sources.list" ]; then
        die "the static build needs Debian, with its main component among apt's sources"
    fi
    cat >"$cache/apt/config" <<EOF
Dir::Etc::SourceList "$cache/apt/sources.list";
Dir::Etc::SourceParts "-";
Dir::State::Lists "$cache/apt/lists";
Dir::Cache "$cache/apt";
#clear APT::Update;
EOF
    apt-get -c "$cache/apt/config" -qq update --error-on=any >"$cache/apt/log" 2>&1 ||
        echo "libraries: the list of sources may be out of date; see $cache/apt/log" >&2
}

newest_version() {
    local newest=0 version
    while read -r version; do
        if dpkg --compare-versions "$version" gt "$newest"; then
            newest=$version
        fi
    done < <(apt-cache -c "$cache/apt/config" showsrc --only-source "$1" | sed -n 's/^Version: //p')
    [ "$newest" != 0 ] || die "apt knows no source package $1; see $cache/apt/log"
    echo "$newest"
}

# The prefix appears only when it is whole. After a failure the folder `work` stays, for a look.
build() {
    local package=$1 version=$2 prefix=$3 work=$cache/work
    echo "libraries: building $package $version" >&2
    rm -rf "$work"
    mkdir -p "$work/prefix"
    # In the background, because a subshell whose status is tested ignores `set -e`.
    (
        cd "$work"
        apt-get -c "$cache/apt/config" source --only-source "$package=$version"
        cd "$package"-*/
        "build_$package" "$work/prefix"
        cp debian/copyright "$work/prefix"
        echo "$package $version" >"$work/prefix/source"
    ) >"$work/log" 2>&1 &
    wait $! || die "$package did not build; $work/log ends with:"$'\n'"$(tail "$work/log")"
    mv "$work/prefix" "$prefix"
    rm -rf "$work"
}

mkdir -p "$cache"
cache=$(readlink -f "$cache")
exec 9>"$cache.lock"
flock 9
update_lists
for library in "$@"; do
    package=${source_of[$library]:-}
    if [ -n "$package" ]; then
        version=$(newest_version "$package")
        prefix=$cache/${package}_${version}_$recipe
        [ -d "$prefix" ] || build "$package" "$version" "$prefix"
        echo "$prefix"
    fi
done
