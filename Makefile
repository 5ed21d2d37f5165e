PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n auto --dist worksteal

.PHONY: demo cosim test test-heavy docs lint lit system suite fuzz clean

demo: $(VENV)/.base
	@mkdir -p build
	$(BIN)/loomc examples/saxpy.flow -o build/saxpy.spv
	$(BIN)/python examples/demo.py

cosim: $(VENV)/.cosim
	@sh tools/system-packages.sh cosim
	$(BIN)/loomc cosim examples/saxpy.flow examples/cosim/hash.flow examples/cosim/popcount.flow examples/cosim/collatz.flow

test: system $(VENV)/.dev
	@$(MAKE) --no-print-directory -j2 lint lit
	$(PYTEST) -m "not heavy"

# The tests that need a heavy tool or a long run. tests/conftest.py marks them.
test-heavy: $(VENV)/.dev
	@sh tools/system-packages.sh heavy
	$(PYTEST) -m heavy

docs: $(VENV)/.dev
	$(BIN)/python -m mkdocs build --strict

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lit: $(VENV)/.dev
	$(BIN)/lit -q test/lit

system:
	@sh tools/system-packages.sh

# make suite FOLDER=path/to/shaders
suite: $(VENV)/.base system
	$(BIN)/python tools/compile_folder.py "$(FOLDER)" $(FLAGS)

fuzz: $(VENV)/.dev system
	$(BIN)/python -m tools.fuzz --count 20000

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q -e .
	@touch $@

$(VENV)/.cosim: $(VENV)/.base
	$(BIN)/python -m pip install -q -e ".[cosim]"
	@touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/python -m pip install -q --no-compile -e ".[dev]"
	@touch $@

clean:
	rm -rf $(VENV) build *.egg-info
