# shellcheck shell=bash
# Makes and removes the whole cluster.

MARKER=$DIR/made-by-berth-test-cluster

is_ours() { [[ -f $MARKER && -O $MARKER ]]; }
need_cluster() { { is_ours && owns_host_names; } || die "no cluster is up in $DIR"; }

refuse_if_occupied() {
  if is_ours; then
    note "a cluster is already up in $DIR: stop it with '$SELF down'"
  elif [[ -e $DIR ]]; then
    note "$DIR exists and is not a test cluster: set BERTH_CLUSTER_DIR to a path that does not exist"
  elif [[ -e $CP_NETNS ]]; then
    note "a cluster is already up in another directory, and only one can run at a time"
  else
    return 0
  fi
  exit "$ALREADY_UP"
}

need_visible_in_machines() { # PATH...
  local path dir
  for path; do
    for dir in /run "${PERSISTENT_DIRS[@]}"; do
      [[ $(realpath -m "$path")/ != "$dir"/* ]] || die "$path cannot be under $dir: each machine has its own $dir"
    done
  done
}

up() { # MACHINES
  local machine
  refuse_if_occupied
  need_visible_in_machines "$DIR" "$TOOLS"
  install_tools
  need_visible_in_machines "$TOOLS"/bin/kube{let,-proxy}
  # These may be built in, and a container cannot load them.
  modprobe -qa overlay br_netfilter loop 2>/dev/null || true
  mkdir -p "$(dirname "$DIR")"
  mkdir "$DIR" || exit "$ALREADY_UP"
  touch "$MARKER"
  mkdir "$DIR"/{pki,log,run,images,machines}
  make_network
  make_pki
  pack_base_images
  start_control_plane
  for ((machine = 1; machine <= $1; machine++)); do boot "$machine"; done
  until_true 60 kubectl get serviceaccount default
}

# A loop device reports the path that its file had inside a container, so only the inode identifies the file.
loop_devices_of_machines() {
  local device inode path
  while read -r device inode path; do
    if [[ $path == "$DIR"/machines/* ]]; then
      echo "$device"
    elif [[ $inode ]]; then
      find "$DIR/machines" -inum "$inode" -type f -exec losetup -nl -O NAME -j {} \;
    fi
  done < <(losetup -nl -O NAME,BACK-INO,BACK-FILE)
}

detach_loop_device() { # DEVICE
  local number inner
  # A file system on this device may itself hold the files of other loop devices.
  number=$(<"/sys/block/${1##*/}/dev")
  for inner in $(losetup -nl -O NAME,BACK-MAJ:MIN | awk -v number="$number" '$2 == number { print $1 }'); do
    detach_loop_device "$inner"
  done
  losetup -d "$1" 2>/dev/null || true
}

unmount_below_dir() {
  local target
  findmnt -rno TARGET | sort -r | while read -r target; do
    printf -v target %b "$target"
    if [[ $target == "$DIR"/* ]]; then umount -l "$target"; fi
  done
}

down() {
  local machine device
  [[ -e $DIR ]] || return 0
  is_ours || die "refusing to remove $DIR: this script did not make it"
  if owns_host_names; then
    for machine in {1..9}; do poweroff "$machine"; done
    stop_control_plane
    remove_network
    rm "$DIR/run/boot-id"
  fi
  unmount_below_dir
  if [[ -d $DIR/machines ]]; then
    for device in $(loop_devices_of_machines | sort -u); do detach_loop_device "$device"; done
  fi
  # The marker goes last, so that a `down` that was interrupted can be run again.
  find "$DIR" -mindepth 1 -maxdepth 1 ! -name "${MARKER##*/}" -exec rm -rf --one-file-system {} +
  rm "$MARKER"
  rmdir "$DIR"
}
