# shellcheck shell=bash
# Messages and waiting, for every script.

shopt -s inherit_errexit
PATH=$PATH:/usr/sbin:/sbin

note() { echo "${0##*/}: $*" >&2; }
die() { note "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }
need_root() { ((EUID == 0)) || die "$1 needs root"; }

until_true() { # SECONDS COMMAND...
  local end=$((SECONDS + $1)) output
  shift
  until output=$("$@" 2>&1); do
    ((SECONDS < end)) || die "timed out waiting for: $*${output:+$'\n'$output}"
    sleep 0.2
  done
}

# The architecture as Go and container images name it.
go_arch() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) uname -m ;;
  esac
}

# Cargo.toml is the one source of the version, for the crate, the chart and the image.
crate_version() { awk -F'"' '/^version *=/ { print $2; exit }' "$1/Cargo.toml"; } # REPOSITORY
