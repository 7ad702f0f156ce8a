#!/usr/bin/env bash
# Unpacks Debian's prometheus and promtool, once, and prints their folder. It installs no service.
set -euo pipefail

folder=$(realpath -m "${SIMUSCALE_TOOLS:-target/tools}/prometheus")
if [[ ! -x $folder/usr/bin/promtool ]]; then
  mkdir -p "$folder"
  cd "$folder"
  apt-cache show prometheus >/dev/null 2>&1 || apt-get -qq update >&2
  apt-get -qq download prometheus >&2
  # From Debian 13 on, promtool is a package of its own.
  if apt-cache show promtool 2>/dev/null | grep -q .; then apt-get -qq download promtool >&2; fi
  for package in ./*.deb; do
    dpkg-deb --extract "$package" .
    rm "$package"
  done
fi
echo "$folder/usr/bin"
