PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# pip compiles what it installs, but not an editable package.
COMPILE := $(BIN)/python -m compileall -q src

.PHONY: demo test lint bench bench-growth bench-scaling bench-agent bench-autoscaler bench-packing compare soak lab lab-down schemas lock

demo: $(READY)
	$(BIN)/kubestow plan examples/gpu-cluster

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

bench: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.plan $(ARGS)

bench-autoscaler: $(READY)
	$(BIN)/python -m benchmarks.autoscaler $(ARGS)

bench-growth: $(READY)
	$(BIN)/python -m benchmarks.growth

bench-scaling: $(READY)
	$(BIN)/python -m benchmarks.scaling $(ARGS)

bench-agent: $(READY)
	$(BIN)/python -m benchmarks.agent $(ARGS)

bench-packing: $(READY)
	$(BIN)/python -m benchmarks.packing $(ARGS)

soak: $(READY)
	KUBESTOW_SOAK=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -rfEP

compare: $(READY)
	KUBESTOW_SOAK=1 $(BIN)/pytest -m compare -rP

lab: $(READY)
	@$(BIN)/python -m tests.chart.playground up

lab-down: $(READY)
	@$(BIN)/python -m tests.chart.playground down

schemas: $(READY)
	$(BIN)/python deploy/schemas/generate.py

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY)
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev pyproject.toml --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(COMPILE)
	touch $@
