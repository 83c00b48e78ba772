CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/qstate
RELEASE := $(or $(CARGO_TARGET_DIR),target)/release
FLIGHTS_CSV ?= $(CACHE)/flights.csv
FUZZ_SECONDS ?= 180

.PHONY: help build demo cluster shop package bundle wheel check-release test soak fuzz bench bench-peers lint

help: ## List these targets; each installs what it needs
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile

build: ## Build target/release/qstate-server and target/release/qstate
	@scripts/setup
	@cargo build --release -p qstate-server -p qstate-repl

demo: build ## Start the bump counter and query it from the REPL
	@scripts/demo "$(RELEASE)"

cluster: build ## The same on three nodes, with Kafka, etcd and S3
	@scripts/services kafka etcd s3 -- scripts/cluster "$(RELEASE)"

shop: build ## Follow a PostgreSQL through Debezium, and query its joined totals
	@scripts/services postgres debezium -- examples/shop/run "$(RELEASE)"

package: build ## Write a .tar.gz that runs anywhere to target/dist
	@scripts/package "$(RELEASE)"

wheel: build ## Write the Python package's wheel to target/dist
	@scripts/wheel "$(RELEASE)"

# For the Python package's build backend.
bundle: build
	@scripts/bundle "$(RELEASE)"

check-release: build ## Try the archive, cargo install and the crates as their users would
	@scripts/check-release "$$(scripts/package "$(RELEASE)")"

test: ## Run every test
	@scripts/setup test
	@examples/flights/fetch "$(FLIGHTS_CSV)"
	FLIGHTS_CSV="$(FLIGHTS_CSV)" scripts/services duckdb writers debezium postgres redis kafka etcd s3 -- \
		cargo test --workspace
	scripts/services kafka etcd s3 -- scripts/test-python "$(dir $(RELEASE))debug"

soak: ## Run the seeded fault tests for far longer, or some: make soak ONLY=kills
	@scripts/setup test
	@scripts/soak $(ONLY)

fuzz: ## Fuzz every parser, or some: make fuzz ONLY=times FUZZ_SECONDS=30
	@scripts/setup
	@scripts/fuzz $(FUZZ_SECONDS) $(ONLY)

bench: build ## Run the benchmarks, or some: make bench ONLY=count ARGS='--scale 0.1'
	@scripts/services duckdb $(if $(findstring failover,$(or $(ONLY),failover))$(findstring scaling,$(ONLY)),kafka etcd s3) -- \
		cargo run --release -p qstate-bench -- $(ONLY) $(ARGS)

bench-peers: ## Measure beside Flink, Valkey and others: ONLY=reads,payments for some
	@scripts/setup
	@cargo build --release -p qstate-server -p qstate-repl -p qstate-bench
	@scripts/wheel "$(RELEASE)"
	@examples/flights/fetch "$(FLIGHTS_CSV)"
	@FLIGHTS_CSV="$(FLIGHTS_CSV)" KAFKA_JAVA_TUNING=-Xmx1g scripts/peers scripts/services redis kafka duckdb beava wheel -- \
		"$(RELEASE)/qstate-bench" $(ARGS) --peers $(ONLY)

lint: ## Check formatting, lints and dependencies
	@scripts/setup lint
	@scripts/lint
