#!/usr/bin/env bash
# isolated.sh MODULE [ARGUMENT...] runs a Python module of testbed/ with a network, mounts and
# process table of its own: every port is free, and nothing that it starts outlives it.
set -euo pipefail

if [ "$(id -u)" != 0 ]; then
    echo "Run this as root: it makes namespaces." >&2
    exit 1
fi
testbed=$(dirname "$(dirname "$(realpath "$0")")")
NATS_SERVER=$("$testbed/get-nats.sh")
export NATS_SERVER PYTHONPATH=$testbed
# The shell stays as process 1, to reap the replicas that a killed agent leaves.
exec unshare --net --mount --pid --mount-proc --kill-child \
    bash -c 'ip link set lo up && python3 -Bum "$@"; exit $?' isolated "$@"
