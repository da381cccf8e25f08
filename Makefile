PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow lint docs gpu-check

install: .venv/installed

demo: .venv/installed
	$(BIN)/guidecap demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -m "not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m slow --durations 15

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python -m guidecap.config.key_tables docs/reference/config.md

# Uses the Python that is active, because a GPU machine usually has its own build of torch.
gpu-check:
	$(PYTHON) -m pytest -m cuda tests/lightning_modules tests/guidecap/training/test_gpu_training.py \
		tests/guidecap/training/test_costs.py
	$(PYTHON) -m benchmarks --device cuda --images 32
	$(PYTHON) -m benchmarks --device cuda --images 32 --only updown_xe --only updown_scst cuda_graphs=true

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --disable-pip-version-check --no-compile -e ".[clip,dev,transformers]"
	touch $@ .venv/installed
