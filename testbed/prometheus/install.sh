#!/usr/bin/env bash
# Unpacks Debian's prometheus and promtool, once, and prints their folder.
set -euo pipefail

apt-cache show prometheus >/dev/null 2>&1 || apt-get -qq update >&2
packages=(prometheus)
# From Debian 13 on, promtool is a package of its own.
if apt-cache show promtool 2>/dev/null | grep -q .; then packages+=(promtool); fi
folder=$("$(dirname "$0")/../rig/unpack.sh" prometheus "${packages[@]}")
echo "$folder/usr/bin"
