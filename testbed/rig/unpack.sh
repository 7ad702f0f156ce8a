#!/bin/sh
# unpack.sh NAME PACKAGE... unpacks Debian's packages, once, and prints their folder. It installs no service.
set -eu

folder=$(realpath -m "${SIMUSCALE_TOOLS:-target/tools}/$1")
shift
mkdir -p "$folder"
cd "$folder"
# Suites run side by side.
exec 9>.lock
flock 9
if [ ! -e .unpacked ]; then
    apt-cache show "$1" >/dev/null 2>&1 || apt-get -qq update >&2
    apt-get -qq download "$@" >&2
    for package in ./*.deb; do
        dpkg-deb --extract "$package" .
        rm "$package"
    done
    touch .unpacked
fi
echo "$folder"
