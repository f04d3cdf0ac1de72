PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs-check wheel-check bench gpu-check

demo: .venv/installed
	$(BIN)/mootcourt audit --out runs/demo

test: .venv/installed-dev .venv/mlserver/installed
	MLSERVER=$(CURDIR)/.venv/mlserver/bin/mlserver OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs-check: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --maxschedchunk 1 tests/manual.py

wheel-check:
	PYTHON=$(PYTHON) scripts/check_install.sh

# Where there is a CUDA device. It takes under ten minutes by design, and has not yet been run on one.
gpu-check: .venv/installed-peers
	$(BIN)/python -c "import sys, torch; sys.exit(None if torch.cuda.is_available() else 'no CUDA device')"
	$(BIN)/pytest tests/test_devices.py
	$(BIN)/python benchmarks/gradients.py --device cuda --images 8192 --rounds 3
	$(BIN)/python benchmarks/gpu.py

bench: .venv/installed-peers
	$(BIN)/python benchmarks/gradients.py
	$(BIN)/python benchmarks/attacks.py
	$(BIN)/python benchmarks/matrix.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/commands.py --jobs
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/audit.py --scheme all
	$(BIN)/python benchmarks/estimates.py
	$(BIN)/python benchmarks/court.py
	$(BIN)/python benchmarks/registry.py

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

# The tests' inference server pins old libraries, so it lives apart. It needs a Python below 3.13; without one, its tests skip.
.venv/mlserver/installed: | .venv/installed
	$(PYTHON) -m venv .venv/mlserver
	-.venv/mlserver/bin/pip install --quiet --no-compile "mlserver>=1.7" "uvloop<0.22"
	touch $@

# torchattacks and adv-lib ask for torchvision and more, which the attacks that we time do not use.
.venv/installed-peers: .venv/installed-dev
	$(BIN)/pip install --quiet -c constraints.txt adversarial-robustness-toolbox foolbox psutil tqdm
	$(BIN)/pip install --quiet --no-deps torchattacks adv-lib
	touch $@
