PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/installed
	$(BIN)/mootcourt audit --out runs/demo

test: .venv/installed-dev
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-peers
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/audit.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# torchattacks asks for torchvision and an old requests; the attack that we time uses neither.
.venv/installed-peers: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt adversarial-robustness-toolbox foolbox psutil
	$(BIN)/pip install --quiet --no-deps torchattacks
	touch $@
