#!/usr/bin/env bash
# Installs Kubernetes, its DNS server, kubectl and helm from conda-forge, once (about 700 MB).
# Prints the folder that holds the programs.
set -euo pipefail

prefix=$(realpath -m "${SIMUSCALE_TOOLS:-target/tools}/kubernetes")
mkdir -p "$(dirname "$prefix")"
# Two suites may ask at once.
exec 9>"$prefix.lock"
flock 9

is_installed() {
  for program in etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy \
    coredns kubectl helm; do
    [[ -x $prefix/bin/$program ]] || return 1
  done
}

is_installed || micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge \
  kubernetes-server=1.34.3 kubernetes-node=1.34.3 coredns kubernetes-client etcd kubernetes-helm >&2
echo "$prefix/bin"
