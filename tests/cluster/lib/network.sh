# shellcheck shell=bash
# One bridge, in the control plane's network namespace, joins the machines and the host. Nothing routes outside.

CP_NETNS=/run/netns/berth-cp

in_control_plane() { nsenter --net=$CP_NETNS "$@"; }

make_network() {
  ip netns add berth-cp
  cat /proc/sys/kernel/random/boot_id >"$DIR/run/boot-id"
  ip -n berth-cp link set lo up
  ip -n berth-cp link add br0 address 02:00:00:00:00:01 type bridge
  ip -n berth-cp addr add "$NET.1/24" dev br0
  ip -n berth-cp link set br0 up
  ip link add berth0 type veth peer name host netns berth-cp
  ip -n berth-cp link set host master br0 up
  ip addr add "$NET.254/24" dev berth0
  ip link set berth0 up
}

# Network and cgroup names are host-wide. After a reboot of the host they may belong to a cluster in another directory.
owns_host_names() { [[ $(cat "$DIR/run/boot-id" 2>/dev/null) == "$(</proc/sys/kernel/random/boot_id)" ]]; }

remove_network() {
  ip link del berth0 2>/dev/null || true
  ip netns del berth-cp 2>/dev/null || true
}

plug_in() { # MACHINE
  local ns=berth-m$1 peer
  ip netns add "$ns"
  # A fixed hardware address keeps the neighbours' ARP entries right across a reboot.
  ip -n "$ns" link add eth0 address "02:00:00:00:00:1$1" type veth peer name "m$1" netns berth-cp
  ip -n berth-cp link set "m$1" master br0 up
  ip -n "$ns" addr add "$NET.1$1/24" dev eth0
  ip -n "$ns" link set eth0 up
  ip -n "$ns" link set lo up
  ip -n "$ns" route add "$SERVICE_NET.0/24" dev eth0
  for peer in {1..9}; do
    ((peer == $1)) || ip -n "$ns" route add "$POD_NET.$peer.0/24" via "$NET.1$peer"
  done
  ip -n berth-cp route replace "$POD_NET.$1.0/24" via "$NET.1$1"
}

unplug() { # MACHINE
  [[ -e /run/netns/berth-m$1 ]] || return 0
  ip -n berth-cp link del "m$1" 2>/dev/null || true
  ip netns del "berth-m$1"
}

set_link() { ip -n berth-cp link set "m$1" "$2"; } # MACHINE up|down
