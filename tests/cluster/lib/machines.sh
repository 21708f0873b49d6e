# shellcheck shell=bash
# Machines as the host sees them: power, commands and images.

running_machines() {
  local machine
  for machine in {1..9}; do
    if is_running "m$machine"; then echo "$machine"; fi
  done
}

init_pid() { # MACHINE
  local parent
  parent=$(pid_of "m$1") && pgrep -P "$parent"
}

on() { # MACHINE COMMAND...
  local pid
  if is_vm "$1"; then
    on_vm "${@:2}"
    return
  fi
  pid=$(init_pid "$1") || die "machine $1 is off"
  nsenter -t "$pid" -m -n -p -u -i -C "${@:2}"
}

boot() { # MACHINE [NODE-NAME]
  local name=${2:-node$1} patience=120 home=$DIR/machines/$1 boot_id
  [[ $name =~ ^[a-z0-9]([a-z0-9.-]{0,50}[a-z0-9])?$ ]] || die "'$name' is not a node name of up to 52 characters"
  if is_running "m$1"; then die "machine $1 is running"; fi
  # A machine that died by itself leaves its network and cgroups behind.
  poweroff "$1"
  mkdir -p "$home"
  [[ -f $home/machine-id ]] || openssl rand -hex 16 >"$home/machine-id"
  write_kubeconfig "kubelet-$1" "/O=system:nodes/CN=system:node:$name"
  if is_vm "$1"; then
    patience=600
    start_vm "$name"
  else
    start_in_namespaces "$1" "$name"
  fi
  # The Node may still say Ready from before the power-off; only this boot's kubelet reports this boot's ID.
  boot_id=$(until_true 60 on "$1" test -s /run/kernel.random.boot_id && on "$1" cat /run/kernel.random.boot_id)
  until_true "$patience" node_is_ready "$name" "$boot_id"
  until_true 60 kubectl get --raw "/api/v1/nodes/$name/proxy/healthz" --request-timeout=2s
}

start_in_namespaces() { # MACHINE NODE-NAME
  if is_cgroup_v2; then delegate_controllers; fi
  plug_in "$1"
  daemon "m$1" nsenter "--net=/run/netns/berth-m$1" unshare -m -u -i -p --kill-child --mount-proc \
    "$SELF" _enter "$1" "$2"
}

node_is_ready() { # NODE-NAME BOOT-ID
  local status
  status=$(kubectl get node "$1" --request-timeout=5s \
    -o 'jsonpath={.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}') || return
  [[ $status == "$2 True" ]]
}

# With version 1 of cgroups, a frozen process must be thawed to die.
has_died() { # MACHINE PID
  local dir
  if has_exited "$2"; then return; fi
  while read -r dir; do
    find "$dir" -name freezer.state -exec sh -c 'for file; do echo THAWED >"$file"; done' sh {} + 2>/dev/null
  done < <(grep /freezer "$DIR/run/m$1.cgroups")
  return 1
}

poweroff() { # MACHINE
  local pid
  if is_vm "$1"; then
    stop_vm
    return
  fi
  # The kernel ends every process in a pid namespace before its pid 1 is gone.
  if pid=$(init_pid "$1"); then
    kill -9 "$pid" 2>/dev/null || true
    until_true 120 has_died "$1" "$pid"
  fi
  halt "m$1"
  unplug "$1"
  remove_cgroups "$1"
}

restart_node_daemons() { # MACHINE
  local name pid
  for name in proxy kubelet; do
    if is_vm "$1" && [[ $name == proxy ]]; then continue; fi
    pid=$(on "$1" cat "/run/$name.pid")
    on "$1" kill -9 "$pid" || true
    until_true 30 on "$1" test ! -e "/proc/$pid"
  done
  until_true 60 on "$1" curl -fsS --noproxy '*' --max-time 2 http://127.0.0.1:10248/healthz
}

pack_base_images() (
  umask 022
  root=$DIR/run/busybox
  add_busybox "$root"
  pack "$PAUSE_IMAGE" "$root" "$DIR/images/pause.tar" '["sleep", "inf"]'
  pack docker.io/library/busybox:latest "$root" "$DIR/images/busybox.tar" null
  rm -r "$root"
)

load() { # ARCHIVE
  local name=${1##*/} machine
  # A bad archive that was kept would fail every later boot.
  tar -tf "$1" manifest.json >/dev/null 2>&1 || tar -tf "$1" index.json >/dev/null 2>&1 ||
    die "$1 is not an image archive"
  cp "$1" "$DIR/images/${name%.tar}.tar"
  for machine in $(running_machines); do import_new_images "$machine" on "$machine"; done
}
