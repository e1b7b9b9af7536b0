PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
LOCK := constraints.txt
KERNEL_SOURCES := $(shell find kernels/csrc kernels/ulpwatch_kernels kernels/setup.py \
	kernels/pyproject.toml -type f ! -name '*.pyc' ! -name '*.so')

.PHONY: run test test-lowest test-gpu lint install lock prerequisites

# Serves the dashboard and runs this repository's HEAD. Pass more flags in ARGS.
run: install
	$(BIN)/ulpwatch serve --repo . $(ARGS)

# Four processes keep two cores busy, since many tests wait for a server or a disk. Engines and
# sandboxes write no bytecode, so each would compile an editable install again.
test: install
	$(BIN)/python -m compileall -q cli harness migrations service web worker
	$(BIN)/python -m pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Tries the lower bounds of pyproject.toml. They come first on the path, and the rest is .venv's.
# They are installed without bytecode, so the first process that imports them must write it.
test-lowest: .venv/.lowest
	PYTHONDONTWRITEBYTECODE= PYTHONPATH=$(CURDIR)/.venv/lowest $(BIN)/python -m pytest --numprocesses 2 \
		tests/cli/test_command_line.py::test_help_lists_every_command \
		tests/cli/test_command_line.py::test_serving_a_repository_twice_and_submitting_to_it \
		tests/service/github/test_publishing.py::test_a_broken_build_cannot_be_accepted \
		tests/migrations tests/service/api/test_routes.py tests/web/plots/test_history.py

# Uses the torch and pytest that $(PYTHON) has, and no network.
test-gpu:
	$(PYTHON) kernels/check_on_gpu.py $(ARGS)

lint: .venv/.dependencies
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=kernels $(BIN)/lint-imports --no-cache

install: .venv/.kernels

# Pins what .venv holds. Torch's own GPU libraries are left to torch.
lock:
	{ echo "# The development environment's versions. 'make lock' writes this file."; \
	  $(PIP) freeze --all --exclude-editable | sed 's/+cpu$$//' \
	  | grep -viE '^(ulpwatch|triton|nvidia|cuda)'; } > $(LOCK)

prerequisites:
	@PYTHON='$(PYTHON)' sh scripts/prerequisites.sh

# Pip would compile bytecode on one core, and for the libraries' own tests too. A few of their files
# are for a later Python, and do not compile.
.venv/.dependencies: pyproject.toml $(LOCK) | prerequisites
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(PIP) install --quiet --constraint $(LOCK) pip
	$(PIP) install --no-compile --constraint $(LOCK) --group dev --editable .
	$(PIP) install --no-compile --constraint $(LOCK) --no-deps torchrec
	$(BIN)/python -m compileall -qq -j 0 -x '/site-packages/.*/tests?/' .venv/lib || true
	touch $@

.venv/.lowest: .venv/.dependencies scripts/lowest_versions.py
	rm -rf .venv/lowest
	$(BIN)/python scripts/lowest_versions.py > .venv/lowest.txt
	$(PIP) install --quiet --no-compile --no-warn-conflicts --target .venv/lowest \
		--requirement .venv/lowest.txt
	touch $@

.venv/.kernels: .venv/.dependencies $(KERNEL_SOURCES)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(PIP) install --no-build-isolation --no-deps ./kernels
	touch $@
