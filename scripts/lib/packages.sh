# shellcheck shell=bash
# Installs missing Debian or Ubuntu packages.

# Each need is PROGRAM:PACKAGE, /FILE:PACKAGE or PACKAGE. A program on PATH meets the need wherever it came from, so
# that Docker's containerd and runc are never replaced.
need_packages() { # NEED...
  local need missing=()
  for need; do
    case $need in
      /*:*) [[ -e ${need%:*} ]] ;;
      *:*) have "${need%:*}" ;;
      *) [[ $(dpkg-query -Wf '${db:Status-Status}' "$need" 2>/dev/null) == installed ]] ;;
    esac || missing+=("${need#*:}")
  done
  ((${#missing[@]})) || return 0
  have apt-get || die "install the equivalents of these Debian packages: ${missing[*]}"
  need_root "installing ${missing[*]}"
  note "installing ${missing[*]}"
  install_without_services "${missing[@]}" >&2
}

install_without_services() ( # PACKAGE...
  # Debian starts a service at install unless this file objects. One that exists is the admin's own policy.
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy && ! -L $policy ]]; then
    trap 'rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get install -y -qq --no-install-recommends "$@"
  # These would still start at the next boot.
  for package; do
    case $package in containerd | fio) systemctl disable "$package.service" 2>/dev/null || true ;; esac
  done
)
