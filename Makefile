# `make help` lists the targets. Those that start a cluster need root.

PROFILE ?= release
ARGS ?=
export SETUP ?=

ifeq ($(filter $(PROFILE),release dev),)
$(error PROFILE must be release or dev, not '$(PROFILE)')
endif

BINARY = $(or $(CARGO_TARGET_DIR),target)/$(if $(filter dev,$(PROFILE)),debug,release)/berth
RELEASE = $(if $(filter release,$(PROFILE)),--release)
OPTIMIZED = --config profile.dev.package.berth.opt-level=2
BENCH = cargo bench --locked --profile dev $(OPTIMIZED) --bench bench
# All the tests start at once, and tests/support/turns.rs lets them at the cluster.
E2E = env RUST_TEST_THREADS=500 cargo test --locked --test e2e
KERNEL = env RUST_TEST_THREADS=3 cargo test --locked --test kernel

SOAKS = soak-simulation soak-faults soak-cluster soak-length soak-kernel

.DEFAULT_GOAL := help
.PHONY: help compiler build image dist generate lint test-unit test-filesystems test-chart test-e2e test-kernel test-dist test soak $(SOAKS) bench demo demo-down
# Only one test cluster can run at a time.
.NOTPARALLEL:

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

compiler:
	@if command -v apt-get >/dev/null; then scripts/need cc:gcc libc6-dev; fi

build: compiler ## Build the binary (PROFILE=dev for a debug build)
	@# It must be static, since it also runs in restic's image.
	cargo rustc $(RELEASE) --locked --bin berth -- -C target-feature=+crt-static

image: build ## Write target/berth-image.tar, with no Docker (IMAGE=NAME:TAG renames it)
	scripts/image $(BINARY) target/berth-image.tar

dist: compiler ## Write what a release publishes to target/dist (ARCHITECTURES=amd64 leaves arm64 out)
	scripts/dist $(RELEASE)

generate: compiler ## Rewrite the files that are generated from Cargo.toml, the Rust types and the chart
	scripts/chart-version
	BERTH_BLESS=1 cargo test --lib --bin berth generated
	scripts/manifest >deploy/berth.yaml

lint: compiler ## Check formatting and lints
	cargo fmt --check
	cargo clippy --all-targets --locked -- -D warnings
	cargo check --locked

test-unit: compiler ## Run the unit tests, the table tests and the simulation
	scripts/need e2fsprogs
	cargo test --locked --lib --bin berth --test decisions --test simulation
	tests/cluster/test-tools

test-filesystems: compiler ## Test copies on XFS, btrfs and ext4, in loop devices. It needs root, and no cluster
	scripts/need e2fsprogs mkfs.xfs:xfsprogs mkfs.btrfs:btrfs-progs
	cargo test --locked --test filesystems

test-chart: compiler ## Test the chart, the alerts and the command line, with no cluster
	tests/cluster/cluster tools helm helm3 prometheus kubernetes
	eval "$$(tests/cluster/cluster env)" && cargo test --locked --test chart

test-e2e: image ## Run the tests on a fresh two-node cluster (ARGS=FILTER picks some)
	scripts/need curl:curl lua5.1:lua5.1 strace:strace
	tests/cluster/cluster tools
	@# Without it the test of upgrades fails, but the others can still run.
	-scripts/last-release
	$(E2E) --no-run
	scripts/with-cluster $(E2E) -- $(ARGS)

test-kernel: image ## Run the tests that need a node with a kernel of its own (ARGS=FILTER picks some)
	tests/cluster/cluster tools vm
	$(KERNEL) --no-run
	BERTH_MACHINES=1 scripts/with-cluster $(KERNEL) -- $(ARGS)

test-dist: dist ## Install from the files of target/dist alone, on a fresh two-node cluster
	scripts/test-images
	BERTH_NO_IMAGES=1 scripts/with-cluster scripts/test-dist $(if $(filter dev,$(PROFILE)),--debug)

test: test-unit test-filesystems test-chart test-e2e test-kernel ## Run every test but test-dist

soak: $(SOAKS) ## Run the five parts of the soak, which can each be run alone

soak-simulation: compiler ## Run the simulation and the hostile streams at length
	BERTH_HISTORIES=20000 cargo test --locked $(OPTIMIZED) --test simulation -- --nocapture
	BERTH_STREAMS=200000 cargo test --locked --lib no_stream

soak-faults: ## Try each fault at each step of a Move, a Restore and an import
	$(MAKE) test-e2e ARGS="--ignored whatever_fails $(ARGS)"

soak-cluster: ## Run the other end-to-end tests that `make test` leaves out for their time
	$(MAKE) test-e2e ARGS="--ignored --skip whatever_fails $(ARGS)"

soak-length: ## Run the tests of contention, lending, erasing and snapshots at length
	BERTH_SOAK=1 $(MAKE) test-e2e ARGS="--include-ignored contended very_many_files every_snapshot wherever_the_agent jobs_finish twenty_losses $(ARGS)"

soak-kernel: ## Run the long tests on a kernel of its own, and test-dist
	$(MAKE) test-kernel ARGS="--ignored $(ARGS)"
	$(MAKE) test-dist

bench: ## Measure the release image on a fresh two-node cluster (docs/performance.md tells of ARGS and SETUP)
	$(MAKE) image PROFILE=release
	scripts/need curl:curl rsync:rsync
	$(BENCH) --no-run
	scripts/with-cluster sh -ec 'eval "$$SETUP"; exec "$$@"' sh $(BENCH) -- $(ARGS)

demo: image ## Show Berth on a two-node cluster, and leave it up
	scripts/demo $(BINARY)

demo-down: ## Stop the demo's cluster and remove its data
	tests/cluster/cluster down
