export VENV ?= .venv

# Each of the few hundred processes that the tests start would spin up threads that it never uses.
# Nor should each compile the package anew.
PYTEST = OPENBLAS_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(VENV)/bin/pytest --numprocesses 3 --dist worksteal

PACKAGED = LICENSE README.md config debian docs nbfilter pyproject.toml requirements-dev.txt systemd

.PHONY: run test trials lint fit deb lock

run: $(VENV)/installed
	exec $(VENV)/bin/nbfilter serve

test: $(VENV)/installed-dev
	$(PYTEST) -m 'not trial' $(TESTS)

trials: $(VENV)/installed-dev
	$(PYTEST) -m trial $(TESTS)

lint: $(VENV)/installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

fit: $(VENV)/installed-dev
	OPENBLAS_NUM_THREADS=1 $(VENV)/bin/python -m fitting

deb: build/deb/built

# It works on a copy, because dpkg-buildpackage writes into the source and beside it.
build/deb/built: $(shell find $(PACKAGED) -type f ! -name '*.pyc')
	scripts/install-packages build-essential ca-certificates debhelper python3-venv
	rm -rf build/deb dist/nbfilter_*.deb
	mkdir -p build/deb/nbfilter dist
	cp -r $(PACKAGED) build/deb/nbfilter
	cd build/deb/nbfilter && dpkg-buildpackage --build=binary --no-sign
	mv build/deb/nbfilter_*.deb dist
	touch $@

lock: $(VENV)/installed-dev
	$(VENV)/bin/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --group dev --output-file requirements-dev.txt

$(VENV)/installed: pyproject.toml requirements-dev.txt
	scripts/setup
	touch $@

$(VENV)/installed-dev: pyproject.toml requirements-dev.txt
	scripts/setup --dev
	touch $@ $(VENV)/installed
