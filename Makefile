PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --quiet -c constraints.txt

.PHONY: demo test lint test-libraries test-gymnasium bench

demo: $(VENV)/installed-sb3
	$(BIN)/python examples/compare_agents.py

test: $(VENV)/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The Tianshou and TorchRL examples.
test-libraries: $(VENV)/installed-dev
	$(INSTALL) tianshou torchrl
	$(BIN)/pytest -q -m libraries

# The tests that touch Gymnasium, on its older releases.
test-gymnasium: $(VENV)/installed-dev
	for version in 1.1.1 1.2.3; do \
		$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/gymnasium-$$version gymnasium==$$version && \
		PYTHONPATH=$(abspath $(VENV))/gymnasium-$$version OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto tests/envs tests/sensors tests/agents/test_interface.py || exit 1; \
	done

# controlgym and gym-lqr pin old versions, and gymnax holds Gymnasium back.
bench: $(VENV)/installed-bench
	$(INSTALL) --no-deps controlgym gym-lqr
	$(PYTHON) -m venv $(VENV)-peers
	$(VENV)-peers/bin/python -m pip install --quiet gymnax envpool
	PEERS_PYTHON=$(VENV)-peers/bin/python $(BIN)/python benchmarks/speed.py

$(VENV)/installed-%: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(INSTALL) -e ".[$*]"
	touch $@
