#!/usr/bin/env bash
# on-node.sh MODULE [ARGUMENT...] runs a Python module of testbed/ on a new Kubernetes node, which has
# namespaces and cgroups of its own. Nothing of it outlives the module. It needs root and cgroup v1.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ $(id -u) != 0 || ! -d /sys/fs/cgroup/cpu ]]; then
  echo "Run this as root, on a machine with cgroup v1: it makes namespaces and cgroups." >&2
  exit 1
fi
testbed/rig/install.sh binutils buildah ca-certificates iproute2 openssl tzdata
runtime=$(testbed/rig/unpack.sh runtime containerd runc containernetworking-plugins busybox-static \
  iptables libip4tc2 libip6tc2 libxtables12 libnftnl11 libnetfilter-conntrack3 libnfnetlink0 libmnl0)
tools=$(testbed/kubernetes/install.sh):$(testbed/prometheus/install.sh)
python=$(python3 -c 'import sys; print(sys.executable)')

dir=$(mktemp -d -t simuscale-node-XXXXXX)
cgroups=()
clean_up() {
  local status=$?
  # With its process 1, every process and mount of the node goes.
  [[ -z ${node:-} ]] || kill -KILL "$node" 2>/dev/null || true
  for _ in {1..100}; do
    for cgroup in "${cgroups[@]}"; do
      [[ ! -d $cgroup ]] || find "$cgroup" -depth -type d -delete 2>/dev/null || { sleep 0.3 && continue 2; }
    done
    break
  done
  rm -rf "${dir:?}"/{lib,images}
  if ((status == 0)); then rm -rf "$dir"; else echo "The node's and the pods' logs are in $dir" >&2; fi
}
trap clean_up EXIT
mkdir "$dir/images"
testbed/kubernetes/images.sh "$dir/images" "$runtime/bin/busybox"

while IFS=: read -r _ controller path; do
  controller=${controller#name=}
  cgroup=/sys/fs/cgroup/${controller:-unified}${path%/}/$(basename "$dir")
  mkdir "$cgroup"
  cgroups+=("$cgroup")
  case $controller in
  cpuset) for file in cpus mems; do cat "$cgroup/../cpuset.$file" >"$cgroup/cpuset.$file"; done ;;
  # Its hundred processes would otherwise weigh as much as one outside.
  cpu | cpu,cpuacct) echo 16384 >"$cgroup/cpu.shares" ;;
  esac
done </proc/self/cgroup

(
  for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
  exec env -i NODE_DIR="$dir" RUNTIME="$runtime" PYTHONPATH="$PWD/testbed" \
    SIMUSCALE_BIN="$(realpath "${SIMUSCALE_BIN:-target/debug}")" PATH="$dir/bin:$tools:/usr/sbin:/usr/bin" \
    unshare --mount --pid --net --ipc --uts --cgroup --fork --kill-child --mount-proc \
    bash "$PWD/testbed/kubernetes/node.sh" "$python" -Bum "$@"
) &
node=$!
wait "$node"
