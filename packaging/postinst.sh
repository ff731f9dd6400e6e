#!/bin/sh
# Installs and loads the AppArmor profile where AppArmor can parse it. Before version 4 it cannot,
# and a profile that fails to load would fail its service at each boot.
set -e
profile=$DPKG_ROOT/etc/apparmor.d/spotter
if [ "$1" = configure ] && [ -e "$DPKG_ROOT/etc/apparmor.d/abi/4.0" ]; then
    if [ ! -e "$profile" ] && [ ! -L "$profile" ]; then
        ln -s ../../usr/share/spotter/apparmor-profile "$profile"
    fi
    if [ -z "$DPKG_ROOT" ] && aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --replace --write-cache "$profile" ||
            echo "spotter: the AppArmor profile did not load; see 'spotter doctor'" >&2
    fi
fi
