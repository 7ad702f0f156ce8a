#!/bin/sh
# Prints the path of a nats-server of version 2.10 or later. If PATH has none, it unpacks a
# package into ${SIMUSCALE_TOOLS:-target/tools}/nats. It needs no root and installs nothing.
set -eu

is_recent() {
    "$1" -v 2>/dev/null | grep -Eq 'v(2\.[1-9][0-9]|[3-9]\.)'
}

finish_if_recent() {
    if is_recent "$1"; then
        echo "$1"
        exit 0
    fi
}

# Runs apt-get on a source list and an index of our own.
private_apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o "Dir::Etc::SourceParts=$PWD/none" \
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD/cache" -o Acquire::Languages=none "$@" >&2
}

finish_if_recent "$(command -v nats-server || true)"

folder="${SIMUSCALE_TOOLS:-$(dirname "$0")/../target/tools}/nats"
mkdir -p "$folder"
cd "$folder"
# Several test binaries may ask at once.
exec 9>lock
flock 9 || true
finish_if_recent "$PWD/nats-server"

if ! command -v apt-get >/dev/null; then
    echo "Put nats-server 2.10 or later on PATH; it can be fetched only where there is apt." >&2
    exit 1
fi

# Debian 12's server is too old for our client's key-value calls, and Ubuntu has a recent one from 24.04.
if grep -qi ubuntu /etc/os-release; then
    keyring=ubuntu-archive-keyring release=noble component=universe
else
    keyring=debian-archive-keyring release=trixie component=main
fi
mirror=$(apt-get --print-uris update | sed -En "s#^'(.*/(debian|ubuntu|ubuntu-ports))/dists/.*#\1#p" | grep -v security | head -n 1)
mirror=${mirror:-$(apt-get --print-uris update | sed -En "1s#^'(.*)/dists/.*#\1#p")}
echo "deb [signed-by=/usr/share/keyrings/$keyring.gpg] $mirror $release $component" >sources.list
mkdir -p lists/partial cache none
private_apt update
private_apt download "nats-server/$release"
dpkg-deb --extract nats-server_*.deb unpacked
mv "$(find unpacked -type f -path '*bin/nats-server')" nats-server
rm -rf lists cache none unpacked sources.list nats-server_*.deb

finish_if_recent "$PWD/nats-server"
echo "The server in $PWD does not run here; put nats-server 2.10 or later on PATH." >&2
exit 1
