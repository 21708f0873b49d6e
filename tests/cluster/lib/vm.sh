# shellcheck shell=bash
# Machine 9 is a QEMU guest with the distribution's kernel. It is emulated, so it needs no KVM, and is slow.

VM=9
KERNEL=$TOOLS/kernel
VM_HOME=$DIR/machines/$VM

is_vm() { [[ $1 == "$VM" ]]; }

# The kernel is only unpacked, so the host's boot loader never sees it.
install_vm_tools() (
  [[ $(uname -m) == x86_64 ]] || die "machine $VM needs an x86-64 host, whose programs it runs"
  need_packages qemu-system-x86_64:qemu-system-x86 cpio:cpio depmod:kmod systemctl:systemd busybox-static
  [[ ! -d $KERNEL ]] || exit 0
  note "unpacking the distribution's kernel"
  staging=$(mktemp -d "$TOOLS/download.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  cd "$staging" || exit
  apt-get update -qq >&2
  package=$(apt-cache depends linux-image-amd64 2>/dev/null | sed -n 's/.*Depends: \(linux-image-.*\)/\1/p')
  [[ $package ]] || die "machine $VM needs Debian's package linux-image-amd64"
  apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package" >&2
  dpkg-deb -x "$package"_*.deb unpacked
  [[ -d unpacked/lib ]] || ln -s usr/lib unpacked/lib
  depmod -b unpacked "$(ls unpacked/lib/modules)"
  mv unpacked "$KERNEL"
)

# It has only what reaches the host's files: the rest of the guest is the host's /usr, read-only.
make_initramfs() {
  local root=$VM_HOME/initramfs verb module count=10
  mkdir -p "$root/modules"
  install -D "$(command -v busybox)" "$root/bin/busybox"
  install "$here/lib/guest-init" "$root/init"
  printf '%s\n' "DIR='$DIR'" "TOOLS='$TOOLS'" >"$root/paths"
  while read -r verb module _; do
    if [[ $verb == insmod ]] && ! compgen -G "$root/modules/*-${module##*/}" >/dev/null; then
      cp "$module" "$root/modules/$((count++))-${module##*/}"
    fi
  done < <(modprobe -d "$KERNEL" -S "$(ls "$KERNEL/lib/modules")" -a --show-depends virtio_pci 9pnet_virtio 9p)
  (cd "$root" && find . | cpio --quiet --create --format newc) >"$VM_HOME/initramfs.cpio"
  rm -r "$root"
}

make_vm() {
  mkdir -p "$VM_HOME/jobs"
  truncate -s 8G "$VM_HOME"/{system,xfs,ext4,btrfs}.img
  mkfs.ext4 -q "$VM_HOME/system.img"
  mkfs.xfs -q -s size=4096 "$VM_HOME/xfs.img"
  mkfs.ext4 -q -O quota,project "$VM_HOME/ext4.img"
  mkfs.btrfs -q "$VM_HOME/btrfs.img" >/dev/null
  mkfifo "$VM_HOME"/port.{in,out}
  cp "$here"/lib/{settings,node,guest}.sh "$VM_HOME"
  make_initramfs
}

start_vm() { # NODE-NAME
  local disk options=() share=security_model=none,multidevs=remap
  install_tools vm
  [[ -f $VM_HOME/initramfs.cpio ]] || make_vm
  rm -f "$VM_HOME/listening"
  ip -n berth-cp tuntap add "m$VM" mode tap
  ip -n berth-cp link set "m$VM" master br0 up
  ip -n berth-cp route replace "$POD_NET.$VM.0/24" via "$NET.1$VM"
  # What the guest has handed to a disk outlives QEMU in the host's cache, so the host need sync nothing.
  for disk in system:512 xfs:4096 ext4:512 btrfs:512; do
    options+=(-drive "id=${disk%:*},file=$VM_HOME/${disk%:*}.img,format=raw,if=none,cache=unsafe"
      -device "virtio-blk-pci,drive=${disk%:*},logical_block_size=${disk#*:},physical_block_size=4096")
  done
  # On a newer processor the kernel uses features that are slow to emulate, such as `rep movsb` and five-level paging.
  control_daemon "m$VM" qemu-system-x86_64 -accel tcg -cpu Westmere -smp 2 -m 3G -nodefaults -display none -no-reboot \
    -kernel "$KERNEL"/boot/vmlinuz-* -initrd "$VM_HOME/initramfs.cpio" \
    -append "console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 cryptomgr.notests NODE=$1" \
    -serial stdio -serial "pipe:$VM_HOME/port" "${options[@]}" \
    -virtfs "local,path=/usr,mount_tag=usr,readonly=on,$share" \
    -virtfs "local,path=$TOOLS,mount_tag=tools,readonly=on,$share" \
    -virtfs "local,path=$DIR,mount_tag=cluster,$share" \
    -netdev "tap,id=net,ifname=m$VM,script=no,downscript=no" \
    -device "virtio-net-pci,netdev=net,romfile=,mac=02:00:00:00:00:1$VM"
  until_true 300 test -e "$VM_HOME/listening"
}

# The guest's memory, and so all that it has not synced, goes with QEMU.
stop_vm() {
  halt "m$VM"
  ip -n berth-cp link del "m$VM" 2>/dev/null || true
}

# A job is a directory that both sides see. Its name goes over a serial port, so no shell listens on the network.
on_vm() { # COMMAND...
  local job
  is_running "m$VM" || die "machine $VM is off"
  job=$(mktemp -d "$VM_HOME/jobs/XXXXXX")
  printf '%q ' "$@" >"$job/command"
  echo "${job##*/}" 1<>"$VM_HOME/port.in"
  until [[ -s $job/status ]]; do
    is_running "m$VM" || die "machine $VM went off"
    sleep 0.1
  done
  cat "$job/output"
  cat "$job/errors" >&2
  return "$(<"$job/status")"
}
