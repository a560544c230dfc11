# tasks.py does the work, so that it needs no make: `make test` is `python tasks.py test`.
PYTHON ?= python3
VENV ?= .venv
# Extra requirements for pip, such as PINS="torch==2.14.1 torchvision==0.29.1".
PINS ?=

TASKS := lab dev test lint docs notebooks
.PHONY: $(TASKS)
# Each task may install into the same environment.
.NOTPARALLEL:

$(TASKS):
	@$(PYTHON) tasks.py $@ --venv "$(VENV)" --pins $(PINS)
