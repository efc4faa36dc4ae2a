PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: reproduce install test lint docs models

# Every table and figure of the paper, in results/report.html. Options go in ARGS, as in ARGS=--force.
reproduce: install
	$(BIN)/psloc reproduce -o results $(ARGS)

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The manual, in site/index.html.
docs: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build --strict

# Train the shipped models afresh, each as kind:detector:source:minutes on one core.
MODELS := \
	posterior:kapae:F18:5 posterior:kapae:Na22:5 posterior:kapae-aerogel:F18:2 posterior:kapae-aerogel:Na22:2 \
	cnn:kapae:F18:1.5 cnn:kapae:Na22:1.5 cnn:kapae-aerogel:F18:1.5 cnn:kapae-aerogel:Na22:1.5 \
	classifier:kapae:F18:2 classifier:kapae:Na22:2 classifier:kapae-aerogel:F18:2 classifier:kapae-aerogel:Na22:20 \
	classifier:kapae-cpt:Na22:10 interactions:kapae-pet:F18:7 interactions:kapae-pet:Na22:4

models: install
	for model in $(MODELS); do set -- $$(echo $$model | tr : ' '); \
		$(BIN)/psloc train --model $$1 --detector $$2 --source $$3 --minutes $$4 --seed 1 --threads 1 --force \
			-o src/psloc/models/shipped/$$1-$$2-$$3.safetensors || exit; \
	done

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@
