#!/usr/bin/env bash
# Installs Keystone and Heat, once (about 400 MB). Prints the virtual environment's folder.
set -euo pipefail

venv=$(realpath -m "${SIMUSCALE_TOOLS:-target/tools}/heat/venv")
if [[ ! -x $venv/bin/heat-manage ]]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet keystone==30.0.0 openstack-heat==27.0.1 waitress==3.0.2 PyMySQL==1.2.4 >&2
fi
echo "$venv"
