PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# The tests start many processes, each of which would compile all that it imports again.
unexport PYTHONDONTWRITEBYTECODE
# The tests often wait, so there are more of them at once than there are cores.
JOBS ?= $(shell $(PYTHON) -c 'import os; print(min(8, 3 * os.cpu_count()))')
# These need real clusters of Ray or of replicas, or a browser, or replay days of a cluster's life.
REAL := tests/real/ray tests/real/parity tests/proof tests/api/dashboard tests/benchmarks
LANE := bash tests/rigs/lane.bash
TWO_LANES := --dist=loadgroup --tx '2*popen//python=$(LANE) "$(CURDIR)/$(BIN)/python"'
OLDEST_RAY := .venv/oldest-ray

.PHONY: install wheels oldest-ray run demo test test-real check format generate lock bench proof

install: $(INSTALLED)

$(INSTALLED): pyproject.toml client/pyproject.toml requirements.lock requirements-dev.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable ./client
	touch $@

wheels: install
	$(BIN)/python scripts/build_wheels.py dist

# Beside the newest Ray, whose dependencies it shares.
oldest-ray: $(OLDEST_RAY)

$(OLDEST_RAY): | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ ray==2.50.0

run: install
	$(BIN)/nodekeeper serve $(ARGS)

demo: install
	$(BIN)/nodekeeper demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses=$(JOBS) --dist=worksteal $(addprefix --ignore=,$(REAL)) $(ARGS)

# In two lanes, which tests/conftest.py fills. Without the right to make namespaces, one test at a time.
test-real: install oldest-ray
	$(BIN)/pytest $(if $(shell $(LANE) echo yes 2>/dev/null),$(TWO_LANES)) $(REAL) $(ARGS)

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: install
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

generate: install
	$(BIN)/python scripts/generate.py

bench: install
	$(BIN)/python -m benchmarks.run $(ARGS)

proof: install
	$(BIN)/pytest --long --capture=no tests/proof $(ARGS)

# Needs uv. uv.lock records download addresses, so only its exports are kept.
lock:
	uv export --quiet --no-header --no-hashes --no-annotate --no-emit-local --no-dev -o requirements.lock
	uv export --quiet --no-header --no-hashes --no-annotate --no-emit-local -o requirements-dev.lock
	rm uv.lock
