#!/bin/sh
# Undoes postinst.sh. A profile that the administrator has put in the link's place stays.
set -e
profile=$DPKG_ROOT/etc/apparmor.d/spotter
if [ "$1" = remove ] && [ -L "$profile" ]; then
    if [ -z "$DPKG_ROOT" ] && aa-enabled --quiet 2>/dev/null; then
        apparmor_parser --remove "$profile" || true
    fi
    rm "$profile"
fi
