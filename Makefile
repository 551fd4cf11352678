PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-real stress lint bench clean

demo: .venv/core
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q -n auto $(PYTEST_FLAGS)

# The clients see only loopback, and whatever they leave running ends with the namespace.
test-real: .venv/ready build/clients/ready
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -q tests/real $(PYTEST_FLAGS) -k "$(ONLY)"'

stress: .venv/ready
	$(BIN)/pytest -q -s tests/stress

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/ready
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv build .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/ready: .venv/core
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

build/clients/ready: tests/real/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --no-audit --no-fund
	touch $@
