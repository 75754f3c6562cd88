PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: install run demo test check format generate lock bench proof

install: $(INSTALLED)

$(INSTALLED): pyproject.toml requirements.lock requirements-dev.lock
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps -r requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

run: install
	$(BIN)/nodekeeper serve $(ARGS)

demo: install
	$(BIN)/nodekeeper demo $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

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
	uv export --quiet --no-header --no-hashes --no-annotate --no-emit-project --no-dev -o requirements.lock
	uv export --quiet --no-header --no-hashes --no-annotate --no-emit-project -o requirements-dev.lock
	rm uv.lock
