# `make demo` and `make test` do all the set-up. PYTHON=/path/to/python chooses the interpreter for a new .venv.

VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PIP := "$(BIN)/python" -m pip install -qq --disable-pip-version-check --constraint constraints.txt
PYTEST_FLAGS ?= --numprocesses auto --dist loadfile

.PHONY: vsix demo test test-slow lint install release benchmarks clean

demo: install
	@PATH="$(BIN):$$PATH" sh examples/invoices/demo.sh

test: install
	"$(BIN)/python" -m pytest -m "not slow" $(PYTEST_FLAGS)

test-slow: install
	"$(BIN)/python" -m pytest -m slow $(PYTEST_FLAGS)

lint: install
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The programs that the tests start write no bytecode, so each of them would compile an edited module again.
install: $(VENV)/.installed
	@"$(BIN)/python" -m compileall -q replaytrace

# What a release must pass besides .ci/run. It leaves the wheels in dist/.
release:
	.ci/run packages sources musl lowest old_pytest editor fuzz sanitizers versions_in_full

# The VS Code extension. This needs Node.js.
vsix:
	mkdir -p dist
	cd editors/vscode && npx --yes @vscode/vsce@3 package --no-dependencies --allow-missing-repository --skip-license \
		--out ../../dist/replaytrace.vsix

benchmarks: install
	$(PIP) --editable ".[benchmarks]"
	"$(BIN)/python" benchmarks/recorder.py all

clean:
	rm -rf "$(VENV)" build dist *.egg-info
	find replaytrace -name '*.so' -delete

$(VENV)/pyvenv.cfg:
	@python=$$(sh scripts/find-python) && echo "Making $(VENV) with $$python" && "$$python" -m venv "$(VENV)"

$(VENV)/.installed: $(VENV)/pyvenv.cfg pyproject.toml setup.py constraints.txt $(wildcard csrc/*.h csrc/*/*)
	@echo "Installing the dependencies and compiling the recorder; the first time takes a few minutes"
	$(PIP) --editable ".[dev]"
	@touch "$@"
