#!/usr/bin/env bash
# images.sh FOLDER BUSYBOX: builds the images that the node needs, as FOLDER/*.tar. It pulls nothing.
# Ours is built as the manual says, from the static binaries in BIN_DIR or else from the test build.
set -euo pipefail

folder=${1:?usage: images.sh FOLDER BUSYBOX}
busybox=${2:?usage: images.sh FOLDER BUSYBOX}
# On the file system of target/debug, for the hard links.
work=$(mktemp -d "$PWD/target/images.XXXXXX")
trap 'rm -rf "$work"' EXIT

# image NAME CONTAINERFILE CONTEXT
image() {
  local builder=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
  "${builder[@]}" build --quiet --isolation chroot --pull-never -f "$2" -t "$1" "$3" >/dev/null
  "${builder[@]}" push --quiet "$1" "docker-archive:$folder/$(basename "$3").tar:$1"
}

# program NAME FILE ENTRYPOINT: an image of one program with its libraries.
program() {
  local context library
  context=$work/$(basename "$2")
  install -D "$2" "$context/$(basename "$2")"
  for library in $(ldd "$2" 2>/dev/null | grep -o '/[^ ]*'); do
    cp --dereference --parents "$library" "$context"
  done
  printf 'FROM scratch\nCOPY . /\nENTRYPOINT %s\n' "$3" >"$work/Containerfile"
  image "$1" "$work/Containerfile" "$context"
}

[[ -n ${BIN_DIR:-} ]] || testbed/kubernetes/link-static.sh "$work/static"
kubernetes/stage.sh "${BIN_DIR:-$work/static/debug}" "$work/simuscale"
if [[ -e $work/simuscale/lib ]]; then
  echo "The programs are not static." >&2
  exit 1
fi
image localhost/simuscale:test kubernetes/Containerfile "$work/simuscale"
program localhost/pause:test "$busybox" '["/busybox", "sleep", "inf"]'
# The distribution's server, under the name that the chart asks for.
nats=$(sed -n 's/^  image: \(nats:.*\)/\1/p' kubernetes/chart/values.yaml)
program "docker.io/library/$nats" "$(testbed/get-nats.sh)" '["/nats-server"]'
