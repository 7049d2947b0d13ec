#!/bin/bash
# A real Kubernetes of one node, for a sealed test: cluster.sh TOOLS STATE CGROUP
# It runs in the test's network namespace until the test ends. TOOLS is what scripts/fixtures.sh has unpacked. STATE
# gets admin.conf, containerd.sock and the logs. CGROUP names the test's own cgroups, below this process's.
#
# The node is 10.88.0.1, pods are in 10.88.0.0/24 and Services in 10.96.0.0/24. There is no cluster DNS, and
# NetworkPolicies are accepted but not enforced.
set -euo pipefail

TOOLS=$1 STATE=$2 CGROUP=$3 NODE_IP=10.88.0.1 POD_CIDR=10.88.0.0/24 SVC_CIDR=10.96.0.0/24
# Those of cgroup v1. On v2 the kubelet uses the controllers that it finds.
CONTROLLERS=(cpu cpuacct cpuset devices freezer memory pids blkio)
export PATH=$TOOLS/conda/bin:$TOOLS/deb/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=$STATE

wait_for() {
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < 300)) || { echo "gave up waiting for: $*" >&2 && exit 1; }
    sleep 0.2
  done
}

write_credentials() (
  cd "$STATE"
  key() { openssl genpkey -quiet -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out "$1.key"; }
  cert() { # NAME SUBJECT EXTENSIONS
    key "$1"
    openssl req -new -key "$1.key" -subj "$2" |
      openssl x509 -req -CA ca.crt -CAkey ca.key -days 30 -extfile <(printf '%b\n' "$3") -out "$1.crt" 2>/dev/null
  }
  client() { # NAME SUBJECT
    cert "$1" "$2" extendedKeyUsage=clientAuth
    cat >"$1.conf" <<END
apiVersion: v1
kind: Config
current-context: test
clusters: [{name: test, cluster: {server: "https://$NODE_IP:6443", certificate-authority: $STATE/ca.crt}}]
users: [{name: test, user: {client-certificate: $STATE/$1.crt, client-key: $STATE/$1.key}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
END
  }
  key ca
  openssl req -x509 -key ca.key -subj /CN=test-ca -days 30 -out ca.crt
  key sa
  openssl pkey -in sa.key -pubout -out sa.pub
  cert server /CN=server "extendedKeyUsage=serverAuth\nsubjectAltName=IP:$NODE_IP,IP:10.96.0.1,DNS:kubernetes.default.svc"
  client admin /O=system:masters/CN=admin
  client node /O=system:nodes/CN=system:node:node1
)

write_configs() {
  mkdir -p "$STATE/cni"
  cat >"$STATE/cni/10-test.conflist" <<END
{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "ranges": [[{"subnet": "$POD_CIDR", "gateway": "$NODE_IP"}]]}}]}
END
  cat >"$STATE/containerd.toml" <<END
version = 2
root = "$STATE/containerd"
state = "/run/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs",
  "io.containerd.snapshotter.v1.btrfs", "io.containerd.snapshotter.v1.devmapper", "io.containerd.snapshotter.v1.zfs"]
grpc.address = "$STATE/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:dev"
restrict_oom_score_adj = true # lowering it needs CAP_SYS_RESOURCE
disable_apparmor = true
cni.bin_dir = "$TOOLS/deb/usr/lib/cni"
cni.conf_dir = "$STATE/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
privileged_without_host_devices = true
options.BinaryName = "$TOOLS/conda/bin/runc"
END
  cat >"$STATE/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$STATE/containerd.sock
authentication: {x509: {clientCAFile: $STATE/ca.crt}}
tlsCertFile: $STATE/server.crt
tlsPrivateKeyFile: $STATE/server.key
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
resolvConf: ""
volumePluginDir: $STATE/volume-plugins
# The disk is shared; collected images could not be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 100Mi}
END
  cat >"$STATE/kube-proxy.yaml" <<END
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
clientConnection: {kubeconfig: $STATE/admin.conf}
mode: iptables
clusterCIDR: $POD_CIDR
oomScoreAdj: 0
# Zeroes leave the conntrack sysctls, some of them machine-wide, alone.
conntrack: {maxPerCore: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
END
}

is_cgroup_v2() {
  [[ -e /sys/fs/cgroup/cgroup.controllers ]]
}

# Moves this shell to a cgroup below the test's in each hierarchy.
enter_cgroups_v1() {
  local c own file
  for c in "${CONTROLLERS[@]}"; do
    own=/sys/fs/cgroup/$c$(sed -En "s/^[0-9]+:([^:]*,)?$c(,[^:]*)?://p" /proc/self/cgroup)
    # Two controllers may share a hierarchy.
    mkdir -p "$own/$CGROUP/cluster" "$STATE/cgroup/$c"
    if [[ $c == cpuset ]]; then
      for file in cpuset.cpus cpuset.mems; do tee "$own/$CGROUP/"{,cluster/}"$file" <"$own/$file" >/dev/null; done
    fi
    echo $$ >"$own/$CGROUP/cluster/cgroup.procs"
    mount --bind "$own/$CGROUP/cluster" "$STATE/cgroup/$c"
  done
}

# Goes on in namespaces of its own. The root of the cgroup namespace is a cgroup below the test's.
enter() {
  local root namespaces=(--mount --pid --uts --ipc --kill-child --mount-proc --propagation private)
  [[ $(ip -o link | wc -l) == 1 ]] || { echo "the test cluster runs only in a sealed test" >&2 && exit 1; }
  mkdir -p "$STATE"/{var-lib,var-log}
  if ! is_cgroup_v2; then
    enter_cgroups_v1
    exec unshare --cgroup "${namespaces[@]}" "$0" "$@"
  fi
  # The test's cgroup is beside the leaf that as-root.sh made.
  root=/sys/fs/cgroup$(dirname "$(sed -n 's/^0:://p' /proc/self/cgroup)")/$CGROUP/cluster
  mkdir -p "$root/init"
  echo $$ >"$root/cgroup.procs"
  # runc enables controllers from that root down, which works only while the root has no process. So this one moves to
  # a leaf as soon as the namespace exists, before `unshare` forks.
  # shellcheck disable=SC2016 # The inner shell expands them.
  exec unshare --cgroup bash -ec 'echo $$ >"$0/init/cgroup.procs"; exec "$@"' "$root" unshare "${namespaces[@]}" "$0" "$@"
}

# Shows only the cluster's own cgroups, and a sysfs that belongs to this network namespace.
mount_sys() {
  local c is_v2=
  if is_cgroup_v2; then is_v2=1; fi
  umount -l /sys
  mount -t sysfs sysfs /sys
  if [[ $is_v2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    sed -E 's/\S+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for c in "${CONTROLLERS[@]}"; do
    mkdir "/sys/fs/cgroup/$c"
    mount --move "$STATE/cgroup/$c" "/sys/fs/cgroup/$c"
  done
}

# Every mount here is private, and ends with the namespaces.
isolate() {
  local setting
  mount -t tmpfs tmpfs /run # The shims' socket paths are fixed.
  mount --bind "$STATE/var-lib" /var/lib
  mount --bind "$STATE/var-log" /var/log
  mount --bind /dev/null /dev/kmsg
  mount_sys

  ip link add cni0 address 02:00:0a:58:00:01 type bridge
  ip addr add "$NODE_IP/24" dev cni0
  ip link set cni0 up
  ip route add "$SVC_CIDR" dev cni0
  hostname node1
  for setting in ipv4/ip_forward bridge/bridge-nf-call-iptables; do echo 1 >"/proc/sys/net/$setting"; done
  mount --make-rshared /
  mount --make-private /proc
}

# The kubelet insists on setting sysctls of the whole machine, kernel.panic among them. It gets plain files for them.
run_kubelet() {
  local pair file
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp /run/sysctl.XXXXXX)
    echo "${pair#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${pair%=*}"
  done
  exec kubelet --config kubelet.yaml --kubeconfig node.conf --node-ip "$NODE_IP"
}

is_usable() {
  kubectl get node node1 -o json |
    jq -e '.spec.taints == null and any(.status.conditions[]; .type == "Ready" and .status == "True")' &&
    kubectl get serviceaccount/default configmap/kube-root-ca.crt
}

run() {
  start() { "${@:2}" >"$1.log" 2>&1 & }
  write_credentials
  write_configs
  isolate
  cd "$STATE"
  export KUBECONFIG=$STATE/admin.conf
  start containerd containerd --config containerd.toml
  start etcd etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  start apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
    --advertise-address "$NODE_IP" --service-cluster-ip-range "$SVC_CIDR" \
    --tls-cert-file server.crt --tls-private-key-file server.key --client-ca-file ca.crt \
    --service-account-key-file sa.pub --service-account-signing-key-file sa.key \
    --service-account-issuer https://kubernetes.default.svc \
    --authorization-mode Node,RBAC --allow-privileged \
    --kubelet-client-certificate admin.crt --kubelet-client-key admin.key \
    --kubelet-certificate-authority ca.crt --kubelet-preferred-address-types InternalIP
  wait_for kubectl get --raw /readyz
  start controller-manager kube-controller-manager --kubeconfig admin.conf --leader-elect=false \
    --secure-port 0 --service-account-private-key-file sa.key --root-ca-file ca.crt \
    --flex-volume-plugin-dir "$STATE/volume-plugins"
  start scheduler kube-scheduler --kubeconfig admin.conf --leader-elect=false --secure-port 0
  start kubelet unshare --mount --propagation unchanged "$0" "$@" kubelet
  wait_for kubectl get node node1
  start kube-proxy kube-proxy --config kube-proxy.yaml

  # The image of each pod's sandbox.
  mkdir pause
  tar -C / -chf pause/layer.tar bin/busybox
  jq -n --arg id "sha256:$(sha256sum <pause/layer.tar | cut -d' ' -f1)" --arg architecture "$(dpkg --print-architecture)" \
    '{$architecture, os: "linux", config: {Cmd: ["/bin/busybox", "sleep", "2147483647"]}, rootfs: {type: "layers", diff_ids: [$id]}}' \
    >pause/config.json
  echo '[{"Config": "config.json", "RepoTags": ["localhost/pause:dev"], "Layers": ["layer.tar"]}]' >pause/manifest.json
  tar -C pause -c manifest.json config.json layer.tar | ctr -a containerd.sock -n k8s.io images import - >/dev/null
  wait_for is_usable
  echo ready
  wait
}

if [[ ${4:-} == kubelet ]]; then
  run_kubelet
elif [[ $$ == 1 ]]; then
  run "$@"
else
  enter "$@"
fi
