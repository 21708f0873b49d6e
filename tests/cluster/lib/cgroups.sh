# shellcheck shell=bash
# Gives each machine a cgroup tree of its own, which its kubelet takes for the root.

is_cgroup_v2() { [[ $(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]]; }

delegate_controllers() {
  local controller
  for controller in $(</sys/fs/cgroup/cgroup.controllers); do
    case $controller in
      cpu | cpuset | hugetlb | io | memory | pids)
        echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control ||
          die "cannot delegate the $controller controller: in a container, the root cgroup must hold no processes"
        ;;
    esac
  done
}

# With v1, machines nest below the caller and so stay within its limits. With v2 they cannot, because a cgroup that
# holds processes may not delegate controllers; only the root may.
parent_cgroups() {
  local controllers path dir
  if is_cgroup_v2; then
    echo /sys/fs/cgroup
    return
  fi
  while IFS=: read -r _ controllers path; do
    dir=/sys/fs/cgroup/${controllers#name=}
    [[ $controllers ]] || dir+=unified
    if [[ -d $dir ]]; then echo "$dir${path%/}"; fi
  done </proc/self/cgroup
}

enter_cgroups() { # MACHINE
  local parent dir file
  for parent in $(parent_cgroups); do
    dir=$parent/berth-m$1
    echo "$dir" >>"$DIR/run/m$1.cgroups"
    mkdir -p "$dir"
    # A v1 cpuset takes no process until it has CPUs and memory.
    if [[ $parent == /sys/fs/cgroup/cpuset* ]]; then
      for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"$dir/$file"; done
    fi
    echo $$ >"$dir/cgroup.procs"
  done
}

# Runs in the machine's mount and cgroup namespaces, while pid 1 is its only process.
remount_cgroups() {
  local controllers dir v2=
  if is_cgroup_v2; then v2=yes; fi
  umount -R /sys/fs/cgroup 2>/dev/null || true
  mount -t sysfs sysfs /sys
  if [[ $v2 ]]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    delegate_controllers
    return
  fi
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    dir=/sys/fs/cgroup/${controllers#name=}
    mkdir "$dir"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$dir"
  done </proc/self/cgroup
}

# A v2 cgroup that still delegates controllers would refuse the next boot's first process.
remove_cgroups() { # MACHINE
  local list=$DIR/run/m$1.cgroups dir
  [[ -f $list ]] || return 0
  while read -r dir; do
    [[ ! -d $dir ]] || until_true 30 find "$dir" -depth -type d -delete
  done <"$list"
  rm "$list"
}
