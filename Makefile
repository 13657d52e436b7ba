# Each target installs what it needs. Those that boot nodes need root, and use sudo if they must.
SHELL := bash
export PATH := $(CURDIR)/target/tools/bin:$(PATH)

# A directory of real definitions. Without it the tests of those are ignored, and nodes and
# benchmarks get generated ones of the same shape.
export CORPUS ?= $(abspath $(wildcard ../shared/corpus))

LAB := molecule-equivalent-tests/lab
ifneq ($(shell id -u),0)
SUDO := sudo --preserve-env --set-home env PATH=$(PATH)
# Cargo builds as the user, and only the test programs run as root.
AS_ROOT := --config 'target."cfg(unix)".runner="$(SUDO)"'
endif
SCRIPTS := $(wildcard $(LAB)/* ansible/plugins/modules/*.sh) packaging/build packaging/install-tools
SCRIPTS += src/host/real/podman/traffic.sh .ci/run .cargo/link-statically config-examples/stack/files/start-db.sh

# The releases that the upgrade scenarios start from: the first, and the one that brought stacks.
PREVIOUS_COMMIT := be65050
PREVIOUS := target/releases/$(PREVIOUS_COMMIT)
STACKS_BINARY := target/releases/e856ea5/container-manage

# Releases are for x86_64 and aarch64. This is the one that the host is not.
CROSS := $(if $(filter aarch64,$(shell uname -m)),x86_64,aarch64)
CROSS_TARGET := $(CROSS)-unknown-linux-gnu
CROSS_PROGRAM := target/$(CROSS_TARGET)/release/container-manage

# Prints the path of the library's unit tests, which a scenario runs inside a node.
FIND_UNIT_TESTS := cargo test --locked --no-run --message-format=json | \
	jq -ner 'inputs | select(.profile.test and .target.kind == ["lib"]) | .executable'

# Runs every test that is not ignored, and then those that need Python or real definitions.
# $(1) holds the node suite's variables. FILTER=daemon picks tests by name.
define run-tests
unit_tests=$$($(FIND_UNIT_TESTS)) && UNIT_TEST_BINARY=$$unit_tests $(1) \
	cargo test --locked --no-fail-fast $(AS_ROOT) -- $(FILTER)
cargo test --locked --test corpus -- --ignored $(if $(CORPUS),,--skip corpus_) $(FILTER)
endef

.PHONY: build cross demo test test-full test-vm test-cross test-programs simulate lint alerts bench
.PHONY: dist collection docs fuzz

build:
	packaging/install-tools build
	cargo build --release --locked

# rustup is asked only for a toolchain that lacks the target.
cross:
	packaging/install-tools cross
	test -d "$$(rustc --print target-libdir --target $(CROSS_TARGET))" || rustup target add $(CROSS_TARGET)
	cargo build --release --locked --target $(CROSS_TARGET) \
		--config 'target.$(CROSS_TARGET).linker="$(CROSS)-linux-gnu-gcc"'

demo:
	packaging/install-tools lab
	cargo build --locked
	$(SUDO) $(LAB)/demo target/debug

# molecule-equivalent-tests/README.md describes the two tiers.
test: test-programs
	$(call run-tests,NODE_TESTS=quick)

test-full: test-programs simulate build $(PREVIOUS)/dist $(STACKS_BINARY)
	packaging/install-tools compose
	cargo test --locked --test compose_oracle -- --ignored $(if $(CORPUS),,--skip corpus_) $(FILTER)
	$(call run-tests,NODE_TESTS=full TESTED_BINARY=target/release/container-manage \
		PREVIOUS_BINARY=$(PREVIOUS)/container-manage STACKS_BINARY=$(STACKS_BINARY))

# Scenarios in virtual machines, with SELinux enforcing. They need no KVM, and are slow without it.
test-vm:
	packaging/install-tools lab vm
	NODE_TESTS=full NODE_SUITES=machine AWAIT_SECONDS=600 \
		cargo test --locked --test nodes $(AS_ROOT) -- --test-threads=1 $(FILTER)

# Runs the other architecture's binary under QEMU, which finds no C library for it. It must say and
# write just what the host's does.
test-cross: build cross
	packaging/install-tools qemu
	rm -rf target/compared
	set -e; say() { \
		mkdir -p $$1; \
		for words in --version 'validate config-examples/stack --strict' 'graph config-examples'; do \
			"$${@:2}" $$words >>$$1/said; \
		done; \
		"$${@:2}" export config-examples/stack target/compared/export >>$$1/said 2>&1; \
		mv target/compared/export $$1; \
	}; \
	say target/compared/native target/release/container-manage; \
	say target/compared/cross qemu-$(CROSS) $(CROSS_PROGRAM)
	diff -r target/compared/native target/compared/cross

# All of the random histories, optimised. It needs no root.
simulate:
	SIMULATION_HISTORIES=$${SIMULATION_HISTORIES:-5000} cargo test --locked --profile simulation --lib simulation

# The nodes' root file systems are built while the lint runs and the tests compile.
test-programs:
	packaging/install-tools lab lint dist
	$(SUDO) sh -c '$(LAB)/node base bookworm && $(LAB)/node base trixie' & \
		$(MAKE) lint && cargo test --locked --no-run && wait $$!

# A debug build, for its failpoints. It needs the Git history, so not a shallow clone.
target/releases/%/container-manage:
	mkdir -p $(@D)/source
	set -o pipefail; git archive $* | tar -x -C $(@D)/source
	cd $(@D)/source && cargo build --locked --target-dir target
	mv $(@D)/source/target/debug/container-manage $@
	rm -r $(@D)/source

# The first release's packages, as its own script builds them.
$(PREVIOUS)/dist: $(PREVIOUS)/container-manage
	packaging/install-tools dist
	mkdir -p $(PREVIOUS)/source
	set -o pipefail; git archive $(PREVIOUS_COMMIT) | tar -x -C $(PREVIOUS)/source
	$(PREVIOUS)/source/packaging/build $< $@.new deb rpm
	rm -rf $(PREVIOUS)/source $@
	mv $@.new $@

lint: alerts
	packaging/install-tools lint
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck $(SCRIPTS)
	ruff check --quiet
	ruff format --quiet --check
	cd ansible/plugins/action && mypy --strict --ignore-missing-imports --cache-dir $(CURDIR)/target/mypy .
	mkdir -p target/collections/ansible_collections/container_manage
	ln -sfn $(CURDIR)/ansible target/collections/ansible_collections/container_manage/podman
	set -o pipefail; ANSIBLE_COLLECTIONS_PATH=$(CURDIR)/target/collections \
		ansible-lint --offline ansible molecule-equivalent-tests/playbooks </dev/null 2>&1 | cat

alerts:
	packaging/install-tools lint
	promtool check rules packaging/prometheus/alerts.yml
	promtool test rules packaging/prometheus/tests.yml

# FILTER=engine picks parts by name. TESTED_BINARY=PATH times another build.
bench:
	packaging/install-tools lab compose
	cargo bench --locked --bench compare $(AS_ROOT) -- $(FILTER)

dist: build cross
	packaging/install-tools dist
	CROSS_BINARY=$(CROSS_PROGRAM) packaging/build target/release/container-manage dist deb rpm collection

collection: build cross
	packaging/install-tools dist
	CROSS_BINARY=$(CROSS_PROGRAM) packaging/build target/release/container-manage dist collection

docs:
	cargo run --quiet -- generate docs docs/reference

FUZZ_SECONDS ?= 600
fuzz:
	command -v cargo-fuzz || cargo install --locked cargo-fuzz
	for target in literal yaml lines compose; do \
		mkdir -p .fuzz/corpus/$$target; \
		cargo fuzz run --fuzz-dir .fuzz --dev --sanitizer none $$target .fuzz/corpus/$$target \
			tests/fixtures/definitions-*/ config-examples \
			-- -max_total_time=$(FUZZ_SECONDS) -max_len=2048 || exit; \
	done
