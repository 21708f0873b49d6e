# shellcheck shell=bash
# Builds container images without Docker.

reproducible_tar() { tar --format=gnu --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner "$@"; }

# Packs a directory as an archive that containerd and Docker both load. The same files give the same bytes.
# $ARCH names another architecture than this machine's.
pack() ( # NAME ROOTFS OUT ENTRYPOINT-JSON [USER]
  [[ $1 =~ ^[a-z0-9][a-z0-9._:/-]*:[A-Za-z0-9_][A-Za-z0-9._-]*$ ]] || die "'$1' is not an image name with a tag"
  [[ -d $2 ]] || die "$2 is not a directory"
  umask 022
  work=$(mktemp -d)
  trap 'rm -rf "$work" "$3.partial"' EXIT
  reproducible_tar -C "$2" -cf "$work/layer.tar" .
  digest=$(sha256sum <"$work/layer.tar")
  cat >"$work/config.json" <<JSON
{"architecture": "${ARCH:-$(go_arch)}", "os": "linux",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"], "Entrypoint": $4, "User": "${5:-}"},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:${digest%% *}"]}}
JSON
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
  mkdir -p "$(dirname "$3")"
  reproducible_tar -C "$work" -c manifest.json config.json layer.tar >"$3.partial"
  mv "$3.partial" "$3"
)

# Prints the path of each shared library that the programs load, the loader included.
libraries_of() { # PROGRAM...
  local program listing
  for program; do
    # ldd fails on a static program, which needs nothing.
    listing=$(ldd "$program" 2>/dev/null) || continue
    [[ $listing != *"not found"* ]] || die "$program lacks libraries:"$'\n'"$(grep 'not found' <<<"$listing")"
    awk '$2 == "=>" { print $3 } $1 ~ /^\// { print $1 }' <<<"$listing"
  done | sort -u
}

add_busybox() { # ROOTFS
  local applet
  install -D /bin/busybox "$1/bin/busybox"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$1/bin/$applet"
  done
  install -d -m 1777 "$1/tmp"
}
