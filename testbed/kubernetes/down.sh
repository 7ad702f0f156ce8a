#!/usr/bin/env bash
# down.sh DIR: stops what up.sh started there. Safe to repeat.
set -euo pipefail

dir=$(realpath -m "${1:?usage: down.sh DIR}")
for program in kube-scheduler kube-controller-manager kube-apiserver etcd; do
  pid_file=$dir/$program.pid
  [[ -f $pid_file ]] || continue
  pid=$(<"$pid_file")
  # An old pid may belong to another process by now; ours run in DIR.
  if [[ $(readlink "/proc/$pid/cwd") == "$dir" ]]; then
    # The state is thrown away, so a graceful stop would only cost seconds.
    kill -KILL "$pid"
    timeout 3 tail --sleep-interval 0.05 --pid "$pid" --follow /dev/null || true
  fi
  rm "$pid_file"
done
