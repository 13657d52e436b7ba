# Each target installs what it needs. Those that boot nodes need root, and use sudo if they must.
SHELL := bash
export PATH := $(CURDIR)/target/tools/bin:$(PATH)

# A directory of real definitions. Without it, tests and benchmarks use generated ones of the same shape.
export CORPUS ?= $(abspath $(wildcard ../shared/corpus))

LAB := molecule-equivalent-tests/lab
ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env --set-home env PATH=$(PATH)
# Cargo builds as the user, and only the test programs run as root.
AS_ROOT := --config 'target."cfg(unix)".runner="$(SUDO)"'
endif
SCRIPTS := $(wildcard $(LAB)/* packaging/* .ci/run .cargo/link-statically ansible/plugins/modules/*.sh)

.PHONY: build demo test lint bench dist collection docs fuzz

build:
	packaging/install-tools build
	cargo build --release --locked

demo:
	packaging/install-tools lab
	cargo build --locked
	$(SUDO) $(LAB)/demo target/debug

# The nodes' root file systems are built while the lint runs. FILTER=daemon picks tests by name.
test:
	packaging/install-tools lab lint dist
	$(SUDO) sh -c '$(LAB)/node base bookworm && $(LAB)/node base trixie' & $(MAKE) lint && cargo test --locked --no-run && wait $$!
	NODE_TESTS=1 cargo test --locked $(AS_ROOT) -- $(FILTER)

lint:
	packaging/install-tools lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
	mkdir -p target/collections/ansible_collections/container_manage
	ln -sfn $(CURDIR)/ansible target/collections/ansible_collections/container_manage/podman
	set -o pipefail; ANSIBLE_COLLECTIONS_PATH=$(CURDIR)/target/collections \
		ansible-lint --offline ansible molecule-equivalent-tests/playbooks </dev/null 2>&1 | cat

# FILTER=daemon picks parts by name.
bench:
	packaging/install-tools lab
	cargo bench --locked --bench compare $(AS_ROOT) -- $(FILTER)

dist: build
	packaging/install-tools dist
	packaging/build target/release/container-manage dist deb rpm collection

collection: build
	packaging/install-tools dist
	packaging/build target/release/container-manage dist collection

docs:
	cargo run --quiet -- generate docs docs

FUZZ_SECONDS ?= 600
fuzz:
	command -v cargo-fuzz || cargo install cargo-fuzz
	for target in literal yaml; do \
		mkdir -p fuzz/corpus/$$target && cargo fuzz run --dev --sanitizer none $$target fuzz/corpus/$$target \
			tests/fixtures/definitions-1 config-examples -- -max_total_time=$(FUZZ_SECONDS) -max_len=2048 || exit; \
	done
