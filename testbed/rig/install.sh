#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu

for package in "$@"; do
    if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive exec apt-get -qq install --no-install-recommends "$@" >&2
    fi
done
