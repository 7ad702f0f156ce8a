#!/usr/bin/env bash
# link-static.sh FOLDER: links the test build's two programs again, statically, into FOLDER/debug.
# Cargo works on hard links to target/debug, so it builds no library again and replaces no program there.
set -euo pipefail

# Cargo runs this script in rustc's place.
if [[ ${RUSTC_WRAPPER:-} == "$0" ]]; then
  [[ ${CARGO_BIN_NAME:-} != simuscale* ]] || set -- "$@" -C target-feature=+crt-static
  exec "$@"
fi

folder=${1:?usage: link-static.sh FOLDER}
mkdir -p "$folder/debug"
# Clippy's temporary files may vanish meanwhile. Cargo builds whatever is missing.
cp -al target/debug/{build,deps,examples} "$folder/debug" || true
cp -a target/debug/.fingerprint "$folder/debug" || true
rm -f "$folder"/debug/deps/simuscale{,_agent}-*
# --examples brings in the features of the tests' dependencies, as `cargo test` has them.
RUSTC_WRAPPER=$(realpath "$0") cargo build --locked --workspace --profile test --bins --examples \
  --target-dir "$folder"
