# shellcheck shell=bash
# Finds or installs the cluster's programs, and links them in $TOOLS/bin.

K8S_VERSION=${BERTH_K8S_VERSION:-1.34.3}
K8S_OLDEST_MINOR=33
ETCD_VERSION=3.5.21
HELM_VERSION=4.2.0
HELM3_VERSION=3.19.0
PROMETHEUS_VERSION=3.5.0

K8S_URL=${BERTH_K8S_URL:-https://dl.k8s.io/release}
ETCD_URL=${BERTH_ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}
HELM_URL=${BERTH_HELM_URL:-https://get.helm.sh}
PROMETHEUS_URL=${BERTH_PROMETHEUS_URL:-https://github.com/prometheus/prometheus/releases/download}

# A group comes whole from one source, so that its programs match each other.
declare -A PROGRAMS=(
  [kubernetes]="kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl"
  [etcd]="etcd etcdctl"
  [helm]="helm"
  [helm3]="helm3"
  [prometheus]="prometheus promtool"
)
declare -A CONDA_PACKAGES=(
  [kubernetes]="kubernetes-server=$K8S_VERSION kubernetes-client=$K8S_VERSION"
  [etcd]="etcd>=3.4"
  [helm]="kubernetes-helm=4"
  [helm3]="kubernetes-helm=3"
)

install_tools() { # [GROUP...]
  local group
  if (($# == 0)); then
    need_packages containerd:containerd runc:runc /usr/lib/cni/bridge:containernetworking-plugins busybox-static \
      ip:iproute2 iptables:iptables openssl:openssl pgrep:procps modprobe:kmod losetup:mount mke2fs:e2fsprogs \
      mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs lua5.4:lua5.4 curl:curl ca-certificates fio:fio python3:python3
    set -- kubernetes etcd helm helm3 prometheus
  fi
  make_tools_dir
  for group; do
    if [[ $group == vm ]]; then
      install_vm_tools
      continue
    fi
    [[ ${PROGRAMS[$group]:-} ]] || die "no tool group '$group': choose from ${!PROGRAMS[*]} vm"
    if is_linked "$group" || link_from "$group" "$SEARCH_PATH"; then
      continue
    elif [[ ${CONDA_PACKAGES[$group]:-} ]] && conda_tool >/dev/null; then
      from_conda "$group"
    elif [[ $group == prometheus ]] && have apt-get; then
      prometheus_from_debs
    else
      from_makers "$group"
    fi
  done
}

is_linked() { # GROUP
  local program
  for program in ${PROGRAMS[$1]}; do [[ -x $TOOLS/bin/$program ]] || return 1; done
}

locate() { # PROGRAM SEARCH-PATH
  local file
  file=$(PATH=$2 type -P "$1") && realpath -s "$file"
}

is_suitable() { # PROGRAM FILE
  local version
  case $1 in
    helm3) [[ $("$2" version --short 2>/dev/null) == v3.* ]]; return ;;
    kubectl) version=$(KUBECONFIG=/dev/null "$2" version --client 2>/dev/null) ;;
    kube*) version=$("$2" --version 2>/dev/null) ;;
    *) return 0 ;;
  esac
  [[ $version =~ v1\.([0-9]+) ]] && ((BASH_REMATCH[1] >= K8S_OLDEST_MINOR))
}

link_from() { # GROUP SEARCH-PATH
  local program file
  local -A files=()
  for program in ${PROGRAMS[$1]}; do
    file=$(locate "$program" "$2" || locate "${program/helm3/helm}" "$2") || return 1
    # A link to a link in $TOOLS/bin could be a link to itself.
    [[ $file != "$TOOLS"/bin/* ]] && is_suitable "$program" "$file" || return 1
    files[$program]=$file
  done
  # From etcd 3.6 only etcdutl restores a snapshot, and 3.4 does not have it.
  if [[ $1 == etcd && -x ${files[etcd]}utl ]]; then files[etcdutl]=${files[etcd]}utl; fi
  for program in "${!files[@]}"; do ln -sfn "${files[$program]}" "$TOOLS/bin/$program" || exit; done
}

conda_tool() { type -P micromamba || type -P mamba || type -P conda; }

from_conda() { # GROUP
  local packages prefix=$TOOLS/conda/$1
  read -ra packages <<<"${CONDA_PACKAGES[$1]}"
  note "installing $1 from conda-forge"
  rm -rf "$prefix"
  "$(conda_tool)" create -y -q -p "$prefix" --override-channels -c conda-forge "${packages[@]}" >&2 ||
    die "cannot install ${packages[*]} from conda-forge"
  link_from "$1" "$prefix/bin" || die "conda-forge lacks a usable version of one of: ${PROGRAMS[$1]}"
}

# conda-forge's Prometheus has no promtool. The packages are only unpacked, so no service comes with them.
prometheus_from_debs() (
  note "unpacking prometheus from the distribution's packages"
  prefix=$TOOLS/debs/prometheus
  rm -rf "$prefix"
  mkdir -p "$prefix"
  cd "$prefix" || exit
  apt-get update -qq >&2
  # Newer releases ship promtool in a package of its own.
  for program in ${PROGRAMS[prometheus]}; do
    [[ ! -x usr/bin/$program ]] || continue
    apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$program" >&2
    dpkg-deb -x "$program"_*.deb .
    rm "$program"_*.deb
  done
  link_from prometheus "$prefix/usr/bin"
)

# Downloads URL into the current directory. A checksum file holds either one bare sum, or lines of "SUM  NAME".
fetch_verified() { # URL CHECKSUM-URL
  local name=${1##*/} expected actual
  expected=$(curl -fsSL --retry 3 "$2") || die "cannot download $2"
  expected=$(awk -v name="$name" 'NF == 1 || $2 == name || $2 == "*" name { print $1; exit }' <<<"$expected")
  [[ $expected ]] || die "$2 has no checksum for $name"
  curl -fsSL --retry 3 -o "$name" "$1" || die "cannot download $1"
  actual=$(sha256sum <"$name")
  [[ ${actual%% *} == "$expected" ]] || die "wrong checksum for $1: expected $expected, got ${actual%% *}"
}

fetch_archive() { # URL CHECKSUM-URL
  fetch_verified "$1" "$2"
  tar -xzf "${1##*/}" --strip-components 1 --no-same-owner
  rm "${1##*/}"
}

fetch_group() { # GROUP
  local arch url program version
  arch=$(go_arch)
  case $1 in
    kubernetes)
      for program in ${PROGRAMS[kubernetes]}; do
        url=$K8S_URL/v$K8S_VERSION/bin/linux/$arch/$program
        fetch_verified "$url" "$url.sha256"
        chmod 755 "$program"
      done
      ;;
    etcd)
      url=$ETCD_URL/v$ETCD_VERSION
      fetch_archive "$url/etcd-v$ETCD_VERSION-linux-$arch.tar.gz" "$url/SHA256SUMS"
      ;;
    helm | helm3)
      if [[ $1 == helm ]]; then version=$HELM_VERSION; else version=$HELM3_VERSION; fi
      url=$HELM_URL/helm-v$version-linux-$arch.tar.gz
      fetch_archive "$url" "$url.sha256sum"
      ;;
    prometheus)
      url=$PROMETHEUS_URL/v$PROMETHEUS_VERSION
      fetch_archive "$url/prometheus-$PROMETHEUS_VERSION.linux-$arch.tar.gz" "$url/sha256sums.txt"
      ;;
  esac
}

from_makers() ( # GROUP
  note "downloading $1 from its makers"
  prefix=$TOOLS/releases/$1
  staging=$(mktemp -d "$TOOLS/download.XXXXXX")
  trap 'rm -rf "$staging"' EXIT
  cd "$staging" || exit
  fetch_group "$1"
  chmod 755 "$staging"
  mkdir -p "$TOOLS/releases"
  rm -rf "$prefix"
  mv "$staging" "$prefix"
  link_from "$1" "$prefix" || die "the download of $1 lacks a usable version of one of: ${PROGRAMS[$1]}"
)
