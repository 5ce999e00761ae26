PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo test lint docs figures

demo: $(INSTALLED)
	$(BIN)/python examples/demo.py

test: $(INSTALLED)
	$(BIN)/python -m pytest -n 2

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Sphinx writes a page for each public name to docs/api/, and would keep those of former names.
docs: $(INSTALLED)
	rm -rf docs/api build/site
	$(BIN)/python -m sphinx -W -q -c docs . build/site
	cp build/site/README.html build/site/index.html

figures: $(INSTALLED)
	$(BIN)/python docs/figures/draw.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

# The variables that are unset would tie OpenBLAS to kernels for another processor.
.PHONY: bench
bench: $(INSTALLED)
	$(BIN)/python -m benchmarks.environments
	set -f; unset OPENBLAS_CORETYPE OPENBLAS_L2_SIZE; $(BIN)/python -m benchmarks $(ONLY) $(ARGS)
