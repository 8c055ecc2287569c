PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
STAMP := .venv/.installed

.PHONY: setup run test test-slow lint docs

setup: $(STAMP)

$(STAMP): pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install -e ".[test]"
	$(BIN)/pip install --no-deps "dm-control>=1.0.54"
	touch $@

run: $(STAMP)
	@out=runs/demo-$$(date +%Y%m%d-%H%M%S); \
	$(BIN)/vaml train -m experiment=distractors steps=1400 loss=vaml,mle out=$$out && \
	$(BIN)/vaml report runs=$$out

test: $(STAMP)
	$(BIN)/pytest -n 2

test-slow: $(STAMP)
	$(BIN)/pytest -n 2 -m slow

lint: $(STAMP)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(STAMP)
	$(BIN)/pip install -e ".[docs]"
	$(BIN)/mkdocs build --strict
