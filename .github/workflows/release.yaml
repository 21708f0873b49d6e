# Publishes the image, the chart, the commands and their checksums from a tag such as v0.2.0.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Check the tag, and name the places
        run: |
          source scripts/lib/common.sh
          [[ $GITHUB_REF_NAME == "v$(crate_version .)" ]] || die "the tag is not the version in Cargo.toml"
          {
            echo "REPOSITORY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/berth"
            echo "RELEASE_URL=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
          } >>"$GITHUB_ENV"
      - name: Install the compilers
        run: |
          sudo scripts/need gcc-aarch64-linux-gnu libc6-dev-arm64-cross debian-archive-keyring qemu-user-static
          rust=$(awk -F'"' '/^rust-version/ { print $2 }' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --target aarch64-unknown-linux-gnu
          rustup override set "$rust"
      - run: make dist
      - run: sudo scripts/test-images
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          podman login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          scripts/publish
          gh release create "$GITHUB_REF_NAME" target/dist/* --verify-tag --notes "CHANGELOG.md has the changes and the upgrade steps."
