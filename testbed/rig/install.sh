#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu

# Suites run side by side, and apt-get does not wait for another.
exec 9<"$0"
flock 9

for package in "$@"; do
    if [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" != installed ]; then
        apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >&2 9<&-
        exit
    fi
done
