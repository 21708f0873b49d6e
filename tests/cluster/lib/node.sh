# shellcheck shell=bash
# What runs inside a machine: its pid 1.

# Each machine has its own copy of these, which survives a power-off.
PERSISTENT_DIRS=(/var/lib /var/log /mnt)

mount_private_files() { # MACHINE
  local home=$DIR/machines/$1 dir key copy
  mount -t tmpfs -o mode=755 tmpfs /run
  for dir in "${PERSISTENT_DIRS[@]}"; do
    mkdir -p "$home$dir" "$dir"
    mount --bind "$home$dir" "$dir"
  done
  [[ -e /etc/machine-id ]] || touch /etc/machine-id
  mount --bind "$home/machine-id" /etc/machine-id
  # The kubelet rewrites these host-wide settings, and tells a reboot by the boot ID.
  for key in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \
    kernel/keys/root_maxkeys kernel/keys/root_maxbytes kernel/random/boot_id; do
    [[ -e /proc/sys/$key ]] || continue
    copy=/run/${key//\//.}
    cat "/proc/sys/${key/boot_id/uuid}" >"$copy"
    mount --bind "$copy" "/proc/sys/$key"
  done
  mount --make-rshared /
}

write_node_config() { # MACHINE LEASE-SECONDS STATS-PERIOD CGROUP-DRIVER
  local by_systemd=false
  if [[ $4 == systemd ]]; then by_systemd=true; fi
  mkdir -p /run/cni-config
  cat >/run/cni-config/10-bridge.conflist <<JSON
{"cniVersion": "0.4.0", "name": "berth-test", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
 "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$POD_NET.$1.0/24", "dataDir": "/run/ipam"}}]}
JSON
  cat >/run/containerd.toml <<TOML
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/run/cni-config"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = $by_systemd}
TOML
  cat >/run/kubelet.yaml <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: "$DIR/pki/ca.crt"}}
volumePluginDir: /run/flex-volumes
nodeLeaseDurationSeconds: $2
volumeStatsAggPeriod: $3
cgroupDriver: $4
failSwapOn: false
failCgroupV1: false
resolvConf: ""
oomScoreAdj: 0
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi, nodefs.available: "0%", imagefs.available: "0%"}
YAML
}

# A stamp with the archive's time saves importing it again at the next boot.
import_new_images() { # MACHINE [COMMAND-PREFIX...]
  local image stamps=$DIR/machines/$1/var/lib/containerd/imported
  mkdir -p "$stamps"
  for image in "$DIR"/images/*.tar; do
    [[ $image -nt $stamps/${image##*/} ]] || continue
    "${@:2}" ctr -n k8s.io images import "$image" >/dev/null
    touch -r "$image" "$stamps/${image##*/}"
  done
}

supervise() { # NAME MACHINE COMMAND...
  while :; do
    "${@:3}" >>"$DIR/log/$1-$2.log" 2>&1 &
    echo $! >"/run/$1.pid"
    wait $! || true
    sleep 0.5
  done
}

node_init() { # MACHINE NAME
  echo "$2" >/proc/sys/kernel/hostname
  remount_cgroups
  mount_private_files "$1"
  write_node_config "$1" 8 5s cgroupfs
  supervise containerd "$1" containerd --config /run/containerd.toml &
  until_true 60 test -S /run/containerd/containerd.sock
  until_true 60 ctr version
  import_new_images "$1"
  # The zeros keep kube-proxy away from host-wide settings.
  supervise proxy "$1" kube-proxy --kubeconfig "$DIR/admin.conf" --hostname-override "$2" --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 &
  supervise kubelet "$1" kubelet --config /run/kubelet.yaml --kubeconfig "$DIR/kubelet-$1.conf" --node-ip "$NET.1$1" &
  wait
}
