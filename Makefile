PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNELS := $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.hpp')

.PHONY: test demo bench docs lint clean

# A process for each core.
test: $(VENV)/has-test $(VENV)/built
	$(BIN)/python -m pytest -n auto --dist worksteal $(ARGS)

demo: $(VENV)/has-demo $(VENV)/built
	$(BIN)/python examples/perplexity.py $(ARGS)

bench: $(VENV)/has-bench $(VENV)/built
	$(BIN)/python -m benchmarks $(ARGS)

# The site opens at build/site/index.html. Sphinx imports the adapters for their docstrings.
docs: $(VENV)/has-docs $(VENV)/has-test $(VENV)/has-torch $(VENV)/built
	$(BIN)/sphinx-build --quiet --fail-on-warning -c docs/site . build/site

# mypy reads the types of the libraries that the adapters import, PyTorch among them.
lint: $(VENV)/has-lint $(VENV)/has-test $(VENV)/has-torch
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(BIN):$$PATH" cython-lint $(filter-out %.hpp,$(KERNELS))
	$(BIN)/mypy

clean:
	rm -rf build dist wheelhouse $(VENV)/built
	find src -name '*.so' -delete

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"

# Installs one of pyproject.toml's dependency groups.
$(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --group $*
	touch $@

$(VENV)/built: setup.py $(KERNELS) $(VENV)/has-build
	$(BIN)/pip install --quiet --no-build-isolation --editable .
	touch $@

include tools/checks/slow.mk
