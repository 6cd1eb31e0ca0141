export VENV ?= .venv

.PHONY: run test lint lock

run: $(VENV)/installed
	exec $(VENV)/bin/nbfilter serve

test: $(VENV)/installed-dev
	$(VENV)/bin/pytest --numprocesses 3 --dist worksteal $(TESTS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

# Needs uv.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements-dev.txt

$(VENV)/installed: pyproject.toml requirements-dev.txt
	scripts/setup
	touch $@

$(VENV)/installed-dev: pyproject.toml requirements-dev.txt
	scripts/setup --dev
	touch $@ $(VENV)/installed
