#!/bin/sh
# venv.sh NAME prints the path of a Python that has what testbed/NAME/requirements.txt lists.
set -eu

testbed=$(dirname "$(dirname "$(realpath "$0")")")
venv=$(realpath -m "${SIMUSCALE_TOOLS:-$testbed/../target/tools}/$1")
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$testbed/$1/requirements.txt" >&2
echo "$venv/bin/python"
