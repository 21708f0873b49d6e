# shellcheck shell=bash
# Pid 1 of the virtual machine until it hands over to systemd, and then its one service. $NODE comes from the kernel's command line.

home=${0%/*}
machine=${home##*/}
export PATH=$BERTH_TOOLS_DIR/bin:/usr/sbin:/usr/bin
source "$home/settings.sh"
source "$home/node.sh"

mount_kernel_files() {
  mkdir -p /proc /sys /dev /run /tmp /etc/alternatives /var/lib /var/log
  mount -t proc proc /proc
  mount -t sysfs sysfs /sys
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  mount -t tmpfs -o mode=755 tmpfs /run
  mount -t devtmpfs devtmpfs /dev
  mkdir /dev/pts /dev/shm
  mount -t devpts devpts /dev/pts
  ln -s /proc/self/fd /dev/fd
  ln -s /run /var/run
}

load_modules() {
  printf '#!/bin/sh\nexec /usr/sbin/modprobe -d %q "$@"\n' "$TOOLS/kernel" >/run/modprobe
  chmod +x /run/modprobe
  echo /run/modprobe >/proc/sys/kernel/modprobe
  /run/modprobe -a virtio_blk virtio_net crc32c_generic quota_v2 ext4 xfs btrfs loop overlay
}

write_etc() {
  local name
  for name in iptables iptables-save iptables-restore; do ln -s /usr/sbin/xtables-nft-multi "/etc/alternatives/$name"; done
  ln -s /usr/bin/mawk /etc/alternatives/awk
  ln -s /proc/self/mounts /etc/mtab
  cp "$home/machine-id" /usr/lib/os-release /etc
  echo root:x:0:0::/:/bin/sh >/etc/passwd
  touch /etc/{group,hosts,resolv.conf}
  echo "$NODE" >/proc/sys/kernel/hostname
  cp /proc/sys/kernel/random/boot_id /run/kernel.random.boot_id
}

mount_disks() {
  mkdir -p /mnt/{xfs,ext4,btrfs}
  mount -t ext4 /dev/vda /var/lib
  # A loss of power can leave an empty file in CNI's cache, and that pod would never start again.
  mount --mkdir -t tmpfs tmpfs /var/lib/cni
  mount -t xfs -o prjquota /dev/vdb /mnt/xfs
  mount -t ext4 -o prjquota /dev/vdc /mnt/ext4
  mount -t btrfs /dev/vdd /mnt/btrfs
  btrfs quota enable /mnt/btrfs
  mount --make-rshared /
}

join_network() {
  local peer
  ip link set lo up
  ip addr add "$NET.1$machine/24" dev eth0
  ip link set eth0 up
  for peer in {1..8}; do ip route add "$POD_NET.$peer.0/24" via "$NET.1$peer"; done
  # kube-proxy would cost too much here, so the API server's is the only Service.
  iptables -t nat -A PREROUTING -d "$SERVICE_NET.1" -p tcp --dport 443 -j DNAT --to-destination "$NET.1:6443"
}

serve_jobs() {
  local name
  stty raw -echo
  touch "$home/listening"
  while read -r name; do
    (
      cd "$home/jobs/$name" || exit
      (cd / && exec bash "$home/jobs/$name/command") </dev/null >output 2>errors
      echo $? >status
    ) &
  done
}

# It sees none of the host's units.
become_systemd() {
  mkdir /run/units
  cat >/run/units/node.service <<UNIT
[Unit]
DefaultDependencies=no
[Service]
Environment="BERTH_CLUSTER_DIR=$BERTH_CLUSTER_DIR" "BERTH_TOOLS_DIR=$BERTH_TOOLS_DIR"
ExecStart=/bin/bash "$0" serve
StandardOutput=tty
Delegate=yes
LimitNOFILE=1048576
TasksMax=infinity
OOMPolicy=continue
UNIT
  SYSTEMD_UNIT_PATH=/run/units:/run/systemd/transient:/run/systemd/system.control SYSTEMD_GENERATOR_PATH=/run/none \
    exec /usr/lib/systemd/systemd --system --unit node.service --log-target console
}

serve() {
  serve_jobs </dev/ttyS1 &
  supervise containerd "$machine" containerd --config /run/containerd.toml &
  until [[ -S /run/containerd/containerd.sock ]]; do sleep 1; done
  import_new_images "$machine"
  sync
  supervise kubelet "$machine" kubelet --config /run/kubelet.yaml --kubeconfig "$DIR/kubelet-$machine.conf" \
    --node-ip "$NET.1$machine" --housekeeping-interval 1m &
  wait
}

if [[ ${1:-} == serve ]]; then
  serve
else
  set -e
  mount_kernel_files
  load_modules
  write_etc
  mount_disks
  join_network
  write_node_config "$machine" 16 1m systemd
  become_systemd
fi
