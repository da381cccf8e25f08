PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --no-compile
# TORCH=cpu installs torch without the CUDA libraries. pip prefers that index's 2.x+cpu to PyPI's 2.x,
# and the setting stays in .venv for later installs.
TORCH_INDEX := $(if $(TORCH),https://download.pytorch.org/whl/$(TORCH))
CHOOSE_TORCH := $(if $(TORCH_INDEX),$(BIN)/python -m pip config --site set global.extra-index-url $(TORCH_INDEX))

.PHONY: install demo test test-slow lint docs site lock gpu-check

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

docs: .venv/installed-dev
	$(BIN)/python -m docs.tools.reference

site: .venv/installed-dev
	$(BIN)/mkdocs build

# Keeps each version that still fits pyproject.toml. `make lock UPGRADE=1` takes the newest ones.
lock: | $(BIN)/python
	$(INSTALL) uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-annotate --quiet \
		--custom-compile-command "make lock" --output-file constraints.txt $(if $(UPGRADE),--upgrade)

# Uses the Python that is active, because a GPU machine usually has its own build of torch.
gpu-check:
	$(PYTHON) -m pytest -m cuda tests/lightning_modules tests/guidecap/training/test_gpu_training.py \
		tests/guidecap/training/test_costs.py
	$(PYTHON) -m benchmarks --device cuda --images 32
	$(PYTHON) -m benchmarks --device cuda --images 32 --only updown_xe --only updown_scst cuda_graphs=true

$(BIN)/python:
	$(PYTHON) -m venv .venv

# A conda environment keeps the torch that conda gave it, whose version may differ from the lock file's.
.venv/constraints.txt: constraints.txt | $(BIN)/python
	$(if $(wildcard .venv/conda-meta),grep -Ev '^torch(vision)?==',cat) $< > $@

.venv/installed: pyproject.toml .venv/constraints.txt
	$(CHOOSE_TORCH)
	$(INSTALL) --constraint .venv/constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml .venv/constraints.txt
	$(CHOOSE_TORCH)
	$(INSTALL) --constraint .venv/constraints.txt -e ".[clip,dev,docs,peft,transformers]"
	touch $@ .venv/installed
