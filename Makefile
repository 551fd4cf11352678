PYTHON ?= python3
BIN := .venv/bin

# Many container images set this. The tests start thousands of interpreters, and each would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

MICROMAMBA ?= $(or $(shell command -v micromamba),build/micromamba/bin/micromamba)
CONDA_PYTHONS := $(foreach version,3.11 3.12 3.13 3.14,build/python-$(version)/bin/python)
# The tests that depend most on the version of Python.
CORE_TESTS := $(addprefix tests/,sandbox sdk session gate history/test_undo.py history/test_transactions.py \
	hooks/test_records.py server/test_tool.py::test_one_program_searches_edits_and_tests_a_repository cli/test_run.py) \
	$(addprefix tests/formats/test_stored.py::test_,state_loads_with_the_sdks_results rarer_values_in_state_load \
	a_program_that_defines_its_class_again_gets_the_methods_back) \
	$(addprefix --ignore=tests/,gate/test_approvals.py gate/test_one_decision.py session/test_view.py sdk/test_git.py) \
	$(addprefix --ignore=tests/sandbox/test_,hiding.py machines.py seatbelt.py without_linux.py landlock_versions.py) \
	--deselect=tests/sdk/test_shell.py::test_venv_and_pip_into_the_active_environment \
	--deselect=tests/sdk/test_search.py::test_ripgrep_changes_no_result --ignore=tests/sandbox/test_reused_ids.py
# The tests that depend on the user's rights.
USER_TESTS := tests/history \
	$(addprefix --ignore=tests/history/test_,full_disk.py rewind.py collection.py clock.py git.py diff.py) \
	$(addprefix tests/sandbox/test_,levels.py hiding.py metadata.py machines.py) tests/effects/test_limits.py \
	tests/hooks/test_server.py::test_hooks_reach_the_socket_and_confined_commands_do_not

# One process more than there are cores, because tests also spend time waiting.
PARALLEL := -n $(shell echo $$(($$(nproc) + 1))) --dist worksteal

.PHONY: demo test test-user test-reftable test-pythons test-real downloads vendor stress lint bench clean

demo: .venv/core
	@$(BIN)/python examples/demo.py

test: lint
	$(BIN)/pytest -q $(PARALLEL) $(PYTEST_FLAGS)

# Root may read and write any file, and needs no user namespace. So these tests run again as an ordinary user.
test-user: .venv/ready
	unshare --map-user=1000 --map-group=1000 $(BIN)/pytest -q $(PARALLEL) $(PYTEST_FLAGS) $(USER_TESTS)

# Git can keep refs in a reftable from 2.45 on, which is newer than Debian's.
test-reftable: .venv/ready build/git/bin/git
	PATH="$(abspath build/git/bin):$$PATH" GIT_DEFAULT_REF_FORMAT=reftable \
		$(BIN)/pytest -q $(PARALLEL) $(PYTEST_FLAGS) tests/history/test_git.py tests/history/test_random_changes.py

# conda-forge's builds lack functions that others have. The newest runs the core tests, and each runs a built wheel.
test-pythons: $(CONDA_PYTHONS) build/venv-3.14/ready
	TEST_PYTHONS="$(abspath $(CONDA_PYTHONS))" \
		build/venv-3.14/bin/pytest -q $(PARALLEL) $(PYTEST_FLAGS) $(CORE_TESTS) tests/test_install.py

# The clients see only loopback, and whatever they leave running ends with the namespace.
test-real: .venv/ready build/clients/ready build/tools/ready
	unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
		sh -c 'ip link set lo up && $(BIN)/pytest -q $(PARALLEL) tests/real $(PYTEST_FLAGS) -k "$(ONLY)"'

# What test-reftable, test-pythons and test-real need, so that CI can fetch it while other tests run.
downloads: build/git/bin/git $(CONDA_PYTHONS) build/venv-3.14/ready build/clients/ready build/tools/ready

# Rebuilds the web page's JavaScript libraries. The result is committed.
vendor:
	cd vendor && npm install --no-package-lock --no-audit --no-fund && node build.mjs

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

# An older pip writes a `cortex` script that imports `re`, which every hook would pay for.
.venv/core: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check "pip>=25.2"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/ready: .venv/core
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

build/python-%/bin/python: | $(MICROMAMBA)
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath build/python-$*) --override-channels -c conda-forge python=$*

build/git/bin/git: | $(MICROMAMBA)
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath build/git) --override-channels -c conda-forge "git>=2.48"

build/venv-3.14/ready: build/python-3.14/bin/python pyproject.toml
	$< -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

build/micromamba/bin/micromamba: | .venv/core
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --target build/rattler "py-rattler>=0.30,<1"
	PYTHONPATH=build/rattler $(BIN)/python .ci/install_micromamba.py build/micromamba

build/clients/ready: tests/real/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && npm install --no-package-lock --no-audit --no-fund
	touch $@

# The package managers that tests/real/test_everyday_tools.py runs in the sandbox. Later releases of pnpm 10 switch only
# to a version that npm has signed, which the test's own registry cannot offer.
build/tools/ready: | $(MICROMAMBA) .venv/core
	$(MICROMAMBA) create --yes --quiet --prefix $(abspath $(@D)/conda) --override-channels -c conda-forge go-nocgo ruby
	$(PYTHON) -m venv $(@D)/python
	$(@D)/python/bin/python -m pip install --quiet --disable-pip-version-check uv pipx
	npm install --prefix $(@D)/pnpm --no-package-lock --no-audit --no-fund pnpm@10.18.0
	npm install --prefix $(@D)/corepack --no-package-lock --no-audit --no-fund corepack@0.33
	touch $@
