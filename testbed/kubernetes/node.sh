# shellcheck shell=bash
# Process 1 of the node that on-node.sh makes. It starts Kubernetes, and then runs its arguments.
set -euo pipefail

if (($$ != 1)); then
  echo "This mounts over /etc and /usr. Run on-node.sh, which gives it namespaces." >&2
  exit 1
fi
cd "$NODE_DIR"
export HOME=$NODE_DIR KUBECONFIG=$NODE_DIR/kubeconfig
address=192.0.2.1
hostname node-1.example.net

# The kubelet may change the network's settings, which are ours, and none of the machine's.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
mount -t tmpfs none /run
# It exits unless it reads these values.
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
umount -R /sys
mount -t sysfs -o ro none /sys
mount -t tmpfs none /sys/fs/cgroup
while IFS=: read -r _ controller _; do
  [[ -n $controller ]] || continue
  mkdir "/sys/fs/cgroup/${controller#name=}"
  mount -t cgroup -o "$controller" none "/sys/fs/cgroup/${controller#name=}"
done </proc/self/cgroup
mkdir -p bin etc/cni/net.d lib/volume log
cp -a /etc/{passwd,group,alternatives,ld.so.cache} etc
printf '%s\n' 'icmp 1' 'tcp 6' 'udp 17' >etc/protocols
mount --bind etc /etc
mount --bind lib /var/lib
mount --bind log /var/log
mount -t overlay none -o "lowerdir=$RUNTIME/usr:/usr" /usr
mount --make-rshared /
echo "nameserver $address" >/etc/resolv.conf
echo "127.0.0.1 localhost" >/etc/hosts
openssl rand -hex 16 >/etc/machine-id
for name in {ip,ip6}tables{,-save,-restore}; do ln -s /usr/sbin/xtables-nft-multi "bin/$name"; done

ip -batch - <<END
link set lo up
link add eth0 up type veth peer name eth1
link set eth1 up
address add $address/24 dev eth0
route add default dev eth0
END
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "dataDir": "/run/ipam"}}]}
END
# A bridge without an address of its own changes it as pods come and go.
ip link add cni0 address 02:00:00:00:00:01 type bridge
cat >containerd.toml <<END
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
oomScoreAdj: 0
maxOpenFiles: 4096
clusterDNS: [$address]
clusterDomain: cluster.local
volumePluginDir: /var/lib/flex
authentication: {x509: {clientCAFile: ca.crt}}
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
# The disk is the machine's, and no image could be pulled again.
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
END
cat >Corefile <<END
. {
  bind $address
  kubernetes cluster.local {
    kubeconfig kubeconfig node
  }
}
END

certificate() {
  openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 7 \
    -keyout "$1.key" -out "$1.crt" "${@:2}" 2>>openssl.log
}
signed=(-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE)
certificate ca -subj /CN=ca -addext basicConstraints=critical,CA:TRUE
certificate admin -subj /O=system:masters/CN=admin "${signed[@]}"
certificate server -subj /CN=api "${signed[@]}" -addext "subjectAltName=IP:$address,IP:10.96.0.1"
openssl genrsa -out accounts.key 2048 2>>openssl.log
cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: node
contexts: [{name: node, context: {cluster: node, user: admin}}]
clusters: [{name: node, cluster: {server: "https://$address:6443", certificate-authority: $PWD/ca.crt}}]
users: [{name: admin, user: {client-certificate: $PWD/admin.crt, client-key: $PWD/admin.key}}]
END

start() { "$@" >"$1.log" 2>&1 & }
await() {
  local deadline=$((SECONDS + 180))
  until "$@" >await.log 2>&1; do
    if ((SECONDS > deadline)); then
      echo "The node did not start: $*" >&2
      tail -n 5 ./*.log >&2
      exit 1
    fi
    sleep 1
  done
}
start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$address" \
  --service-cluster-ip-range 10.96.0.0/16 --authorization-mode RBAC --client-ca-file ca.crt \
  --tls-cert-file server.crt --tls-private-key-file server.key \
  --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
  --kubelet-preferred-address-types InternalIP --service-account-issuer "https://$address:6443" \
  --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
for image in images/*.tar; do await ctr --namespace k8s.io images import "$image"; done
await kubectl get --raw /readyz
client=(--kubeconfig kubeconfig --leader-elect=false --secure-port 0)
start kube-controller-manager "${client[@]}" --kube-api-qps 200 --kube-api-burst 400 \
  --service-account-private-key-file accounts.key --root-ca-file ca.crt --flex-volume-plugin-dir /var/lib/flex
start kube-scheduler "${client[@]}"
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$address"
start kube-proxy --kubeconfig kubeconfig --cluster-cidr 10.244.0.0/24 --oom-score-adj 0 \
  --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
start coredns
await kubectl wait --for condition=Ready "node/$(hostname)"
await kubectl get serviceaccount default

# Not exec: process 1 has the containers' orphans to reap.
"$@"
exit
