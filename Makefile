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

soak: ## Run the seeded fault tests for far longer, from new seeds
	@scripts/setup test
	now=$$(date +%s); SIMULATION_SEEDS=$$now..$$((now + 48000)) cargo test --workspace --lib -- simulation::one_machine::every
	now=$$(date +%s); SIMULATION_SEEDS=$$now..$$((now + 2000)) cargo test --workspace --lib -- simulation::cluster::every
	now=$$(date +%s); SIMULATION_SEEDS=$$now..$$((now + 200)) cargo test --workspace --lib -- simulation::write_modes
	SOAK_SECONDS=1200 SOAK_KILLS=960 cargo test --workspace --test black_box -- soak:: --nocapture
	now=$$(date +%s); JOIN_ROWS=1000000 DATAFLOW_SEEDS=$$now..$$((now + 200)) scripts/services duckdb kafka -- \
		cargo test --workspace --test black_box -- dataflow::random dataflow::joins dataflow::lookups
	KEY_MIB=800 cargo test --workspace --test black_box -- memory::aggregates --nocapture
	CHAOS_SEED=$$(date +%s) CHAOS_ROUNDS=20 scripts/services kafka etcd s3 -- \
		cargo test --workspace --test black_box -- cluster::chaos --nocapture
	scripts/services redis kafka-scram etcd-login s3 -- \
		cargo test --workspace --test black_box -- cluster:: --test-threads=2
	scripts/test-upgrade
	S3_TRY_MS=20000 scripts/services s3 -- cargo test --workspace --test black_box -- savepoints::outages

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
