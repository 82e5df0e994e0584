PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
# pip compiles what it installs, but not an editable package.
COMPILE := $(BIN)/python -m compileall -q src

IMAGE ?= localhost/kubestow:$(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
# Empty makes a base of Debian's packages, which needs no registry but takes root and apt-get.
BASE ?= $(shell [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null || echo python:3.11-slim)
BUILDER ?= $(shell command -v buildah || echo docker)

.PHONY: demo test lint bench bench-catalog bench-churn bench-gangs bench-growth bench-questions bench-stress bench-scaling bench-agent bench-autoscaler bench-packing compare soak image lab lab-down schemas lock

demo: $(READY)
	$(BIN)/kubestow plan examples/gpu-cluster
	$(BIN)/kubestow plan examples/racks; test $$? = 1
	$(BIN)/kubestow plan examples/racks --repack

# One more than the two cores of CI, since the lab's tests often wait.
test: lint
	$(BIN)/pytest --numprocesses 3 --dist loadfile

bench: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.plan $(ARGS)

bench-autoscaler: $(READY)
	$(BIN)/python -m benchmarks.autoscaler $(ARGS)

bench-catalog: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.catalog $(ARGS)

bench-churn: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.churn $(ARGS)

bench-gangs: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.gangs $(ARGS)

bench-growth: $(READY)
	$(BIN)/python -m benchmarks.growth

bench-questions: $(READY)
	$(BIN)/python -m benchmarks.questions

bench-stress: $(READY)
	$(COMPILE)
	$(BIN)/python -m benchmarks.stress $(ARGS)

bench-scaling: $(READY)
	$(BIN)/python -m benchmarks.scaling $(ARGS)

bench-agent: $(READY)
	$(BIN)/python -m benchmarks.agent $(ARGS)

bench-packing: $(READY)
	$(BIN)/python -m benchmarks.packing $(ARGS)

soak: $(READY)
	KUBESTOW_SOAK=1 $(BIN)/pytest --numprocesses 3 --dist loadfile --durations 20 -rfEP

compare: $(READY)
	KUBESTOW_SOAK=1 $(BIN)/pytest -m compare -rP

image: $(if $(BASE),,$(READY))
ifeq ($(BASE),)
	EXTRAS=$(EXTRAS) $(BIN)/python -m tests.lab.image $(IMAGE)
else
	$(BUILDER) build --file Containerfile --build-arg BASE=$(BASE) --build-arg EXTRAS=$(EXTRAS) --tag $(IMAGE) .
endif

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
		--all-extras --group dev pyproject.toml --output-file requirements.lock

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(COMPILE)
	touch $@
