#!/bin/sh
# stage.sh BIN_DIR FOLDER: fills a new FOLDER with all that the image holds.
# BIN_DIR is what `cargo build --profile dist` makes; docs/kubernetes.md has the commands.
set -eu

binaries=${1:?usage: stage.sh BIN_DIR FOLDER}
folder=${2:?usage: stage.sh BIN_DIR FOLDER}
mkdir "$folder"
mkdir -m 1777 "$folder/tmp"
for program in simuscale simuscale-agent; do
    strip -o "$folder/$program" "$binaries/$program"
    # None for a static binary.
    for library in $(ldd "$binaries/$program" 2>/dev/null | grep -o '/[^ ]*'); do
        cp --dereference --parents "$library" "$folder"
    done
done
# Schedules need time zones, and a NATS server with a public certificate needs the authorities.
cp --recursive --parents /usr/share/zoneinfo /etc/ssl/certs/ca-certificates.crt "$folder"
chmod -R a+rX "$folder"
