PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-cluster test-wheel lint

demo: .venv/.base
	$(BIN)/python train.py -m aggregator=abmil,dsmil,mean,max 'fold=range(5)'
	$(BIN)/python evaluate.py

test: .venv/.test
	$(BIN)/pytest -n auto --dist loadfile

# Needs a running Slurm; tests/cluster/start-slurm.sh starts one on a throwaway machine.
test-cluster: .venv/.cluster
	$(BIN)/pytest tests/cluster -m cluster

test-wheel: .venv/.base
	tests/install/check.sh

lint: .venv/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.test: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e '.[test]'
	touch $@ .venv/.base

.venv/.cluster: .venv/.test
	$(BIN)/pip install --quiet -e '.[test,slurm,ray]'
	touch $@
