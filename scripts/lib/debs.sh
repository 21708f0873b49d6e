# shellcheck shell=bash
# Unpacks Debian's packages for any architecture. It needs no root, and leaves this machine's own packages alone.

DEBIAN_SUITE=bookworm
DEBIAN_MIRROR=${BERTH_DEBIAN_MIRROR:-http://deb.debian.org/debian}
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg

# Packages that are in DIR already are used as they are, so a build can be repeated after Debian has updated them.
unpack_debs() ( # ARCH DIR PACKAGE...
  local arch=$1 dir=$2 package options
  shift 2
  mkdir -p "$dir"
  cd "$dir" || exit
  for package; do
    ! compgen -G "${package}_*.deb" >/dev/null || continue
    need_packages "$DEBIAN_KEYRING:debian-archive-keyring"
    mkdir -p apt/lists/partial apt/none
    echo "deb [arch=$arch signed-by=$DEBIAN_KEYRING] $DEBIAN_MIRROR $DEBIAN_SUITE main" >apt/sources.list
    options=(-qq -o "APT::Architecture=$arch" -o "APT::Architectures::=$arch" -o "APT::Sandbox::User=$(id -un)"
      -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o "Dir::Etc::SourceParts=$PWD/apt/none"
      -o "Dir::State::Lists=$PWD/apt/lists" -o Dir::State::Status=/dev/null -o "Dir::Cache=$PWD/apt")
    compgen -G 'apt/lists/*Packages*' >/dev/null || apt-get "${options[@]}" --error-on=any update >&2
    apt-get "${options[@]}" download "$package" >&2
  done
  rm -rf apt files
  for package; do dpkg-deb -x "${package}"_*.deb files; done
)

# Prints the path in ROOT of each shared library that a program loads, the loader included.
needed_in() { # ROOT FILE
  local name found
  readelf -l "$2" | sed -n 's/.*program interpreter: \(.*\)\]/\1/p'
  for name in $(readelf -d "$2" | sed -n 's/.*Shared library: \[\(.*\)\]/\1/p'); do
    found=$(cd "$1" && find lib/*-linux-gnu usr/lib/*-linux-gnu -maxdepth 1 -name "$name" -print -quit)
    [[ $found ]] || die "no package has $name, which ${2##*/} needs"
    echo "/$found"
    needed_in "$1" "$1/$found"
  done
}
