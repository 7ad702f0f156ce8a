#!/usr/bin/env bash
# up.sh DIR
# Starts etcd, the API server, the controller manager and the scheduler on free loopback ports.
# Leaves DIR/kubeconfig, DIR/ca.{crt,key}, and a log and a pid file for each; down.sh DIR stops them.
# There is no kubelet: a test creates Node objects and reports pod status itself. A new Node gets
# no not-ready taint, so pods are scheduled on it at once.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
dir=$(realpath -m "${1:?usage: up.sh DIR}")
bin=$("$here/install.sh")
export PATH=$bin:$PATH KUBECONFIG=$dir/kubeconfig

if [[ -e $dir/etcd ]]; then
  echo "$dir has held a control plane before; use a new folder" >&2
  exit 1
fi
mkdir -p "$dir"
cd "$dir"
trap '"$here/down.sh" "$dir"' EXIT

start() {
  "$@" >"$1.log" 2>&1 </dev/null &
  echo $! >"$1.pid"
}

# await PROGRAM COMMAND...: waits until COMMAND succeeds, for as long as PROGRAM lives.
await() {
  local program=$1 deadline=$((SECONDS + 120))
  shift
  until "$@" >/dev/null 2>&1; do
    if ((SECONDS > deadline)) || ! kill -0 "$(<"$program.pid")" 2>/dev/null; then
      echo "$program did not become ready:" >&2
      tail -n 20 "$program.log" >&2
      return 1
    fi
    sleep 0.3
  done
}

certificate() {
  local name=$1
  shift
  openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 \
    -subj "/CN=testbed-$name" -keyout "$name.key" -out "$name.crt" "$@" 2>>openssl.log
}

umask 077
certificate ca
certificate server -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
  -addext subjectAltName=DNS:localhost,IP:127.0.0.1
openssl genrsa -out accounts.key 2048 2>>openssl.log
token=$(openssl rand -hex 24)
echo "$token,admin,admin,system:masters" >tokens.csv

read -r api_port client_port peer_port < <(python3 -c '
import socket
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
print(*(each.getsockname()[1] for each in held))')
api=https://127.0.0.1:$api_port
etcd_clients=http://127.0.0.1:$client_port
etcd_peers=http://127.0.0.1:$peer_port

cat >kubeconfig <<EOF
apiVersion: v1
kind: Config
current-context: testbed
contexts: [{name: testbed, context: {cluster: testbed, user: admin}}]
clusters: [{name: testbed, cluster: {server: "$api", certificate-authority-data: "$(base64 -w0 ca.crt)"}}]
users: [{name: admin, user: {token: "$token"}}]
EOF

start etcd --data-dir etcd --initial-cluster "default=$etcd_peers" \
  --listen-client-urls "$etcd_clients" --advertise-client-urls "$etcd_clients" \
  --listen-peer-urls "$etcd_peers" --initial-advertise-peer-urls "$etcd_peers"
start kube-apiserver --etcd-servers "$etcd_clients" \
  --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$api_port" \
  --tls-cert-file server.crt --tls-private-key-file server.key \
  --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-account-issuer "$api" --service-account-key-file accounts.key \
  --service-account-signing-key-file accounts.key \
  --service-cluster-ip-range 127.96.0.0/16 --endpoint-reconciler-type none \
  --disable-admission-plugins TaintNodesByCondition
await kube-apiserver kubectl get --raw /readyz

client=(--kubeconfig kubeconfig --secure-port 0 --leader-elect=false --kube-api-qps 200 --kube-api-burst 400)
start kube-scheduler "${client[@]}"
# The node lifecycle controller would evict every pod, since no kubelet sends heartbeats.
start kube-controller-manager "${client[@]}" --controllers '*,-node-lifecycle-controller' \
  --service-account-private-key-file accounts.key --root-ca-file ca.crt \
  --flex-volume-plugin-dir "$dir/flex"
await kube-controller-manager kubectl get serviceaccount default
trap - EXIT
