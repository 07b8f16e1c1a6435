TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))

export TENANTMUX_BIN := $(TARGET)/debug/tenantmux
export TESTBED_BIN := $(TARGET)/debug/testbed
CHAOS_DURATION ?= 3m
SOAK_DURATION ?= 20m

.PHONY: help demo test lint bench chaos soak binaries control-plane

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "make %-6s %s\n", $$1, $$2 }' Makefile

demo: control-plane binaries ## Run a control plane, the proxy and a few tenants on loopback
	@exec "$(TESTBED_BIN)" demo --proxy "$(TENANTMUX_BIN)"

test: control-plane binaries ## Run every test
	cargo test --locked --workspace
	cd tests/clients && go test -count=1 -timeout=20m ./...
	"$(TARGET)/debug/loadtests" --scale tiny --proxy-bin "$(TENANTMUX_BIN)" --out "$(TARGET)/bench-tiny"

lint: ## Check formatting, clippy, go vet, licences and the generated manifests
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	cd tests/clients && ! gofmt -l . | grep . && go vet ./...
	deny=$$(scripts/install-tool cargo-deny) && "$$deny" --workspace --locked check licenses bans sources
	scripts/generate-manifests --check

# One scenario holds 2,000 connections, more than the usual soft limit on open files.
bench: control-plane ## Compare the proxy with the API server; BENCH="fan-out --runs 1" narrows it
	cargo build --locked --release --package tenantmux --package loadtests
	ulimit -n 16384; "$(TARGET)/release/loadtests" --proxy-bin "$(TARGET)/release/tenantmux" --out "$(TARGET)/bench" $(BENCH)

chaos: control-plane binaries ## Run real informers and writers through kills, stalls and rolling restarts
	cd tests/clients && CHAOS_DURATION=$(CHAOS_DURATION) go test -count=1 -timeout=0 -v -run TestChaos .

soak: control-plane binaries ## Check that memory, descriptors and metric series level off under churn
	cd tests/clients && SOAK_DURATION=$(SOAK_DURATION) go test -count=1 -timeout=0 -v -run TestSoak .

# Naming a test target gives the dependencies the features that `cargo test` uses, so they are built only once.
binaries:
	cargo build --locked --workspace --bins --test testbed

control-plane:
	@scripts/install-control-plane >/dev/null
