PYTHON ?= python3
VENV ?= .venv
# Extra requirements for pip, such as PINS="torch==2.14.1 torchvision==0.29.1".
PINS ?=
BIN := $(VENV)/bin

EXTENSION := $(shell find extension/src extension/style -type f) extension/package.json

.PHONY: lab test lint docs notebooks

lab: $(VENV)/.lab
	$(BIN)/jupyter lab notebooks/01-first-network.ipynb --notebook-dir=.

test: $(VENV)/.dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rs -n auto --maxprocesses=4 --dist loadfile

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -m hndl.docs --check
	cd extension && npm run --silent check

docs: $(VENV)/.dev
	$(BIN)/python -m hndl.docs

notebooks: $(VENV)/.dev
	$(BIN)/jupyter nbconvert --to notebook --execute --inplace notebooks/*.ipynb \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False

$(VENV)/.lab $(VENV)/.dev: $(VENV)/.%: pyproject.toml $(EXTENSION)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -e ".[$*]" $(PINS)
	touch $@
