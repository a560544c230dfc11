PYTHON ?= python3
VENV ?= .venv
# Extra requirements for pip, such as PINS="torch==2.14.1 torchvision==0.29.1".
PINS ?=
BIN := $(VENV)/bin

EXTENSION := $(shell find extension/src extension/style -type f) extension/package.json
HAS_NODE := $(shell command -v npm >/dev/null && node -p 'parseInt(process.versions.node) >= 20' 2>/dev/null)
# An install without the extension has stamps of its own, so that it is made again once Node is there.
STAMP := $(VENV)/$(if $(filter true,$(HAS_NODE)),.,.without-node-)

define NO_NODE
Node.js 20 or later, with npm, is not on the PATH, so the JupyterLab extension cannot be built.
Cells will run, but with no shapes while you type, and with plain outputs.
To get those, install Node.js (https://nodejs.org, or: conda install -c conda-forge nodejs) and run make again.

endef
$(if $(filter true,$(HAS_NODE)),,$(info $(NO_NODE)))

.PHONY: lab dev test lint docs notebooks

lab: $(STAMP)lab
	$(BIN)/hndl lab notebooks/01-first-network.ipynb --notebook-dir=.

dev: $(STAMP)dev

# conftest.py puts the slowest files first, where xdist would put those with the most tests.
test: $(STAMP)dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rs -n auto --maxprocesses=4 --dist loadfile --no-loadscope-reorder

lint: $(STAMP)dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m hndl.docs --check
	cd extension && npm run --silent check

docs: $(STAMP)dev
	$(BIN)/python -m hndl.docs

notebooks: $(STAMP)dev
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace notebooks/*.ipynb \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False

$(STAMP)lab $(STAMP)dev: $(STAMP)%: pyproject.toml $(EXTENSION)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e ".[$*]" $(PINS)
	touch $@
