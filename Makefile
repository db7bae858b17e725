PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# Most installed modules are never imported, so each is compiled on first use, and must be kept.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo chaos studies test test-long lint lock

install: $(INSTALLED)

$(INSTALLED): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("shiftproof needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --no-compile --editable '.[worker,dev]'
	@# The benchmarks' peers. Their own requirements would replace the headless OpenCV.
	$(BIN)/python -m pip install --no-compile --no-deps adv-lib==0.2.8 imagecorruptions==1.1.2
	touch $@

# A throw-away home, so that the demo does all of its work each time and leaves nothing behind.
demo: $(INSTALLED)
	@home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && trap 'exit 130' INT TERM && \
	env -u SHIFTPROOF_URL -u SHIFTPROOF_DATABASE_URL -u SHIFTPROOF_BROKER_URL \
		-u SHIFTPROOF_ARTIFACTS_URL SHIFTPROOF_HOME="$$home" $(BIN)/shiftproof run examples/demo.yaml

PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

test: $(INSTALLED)
	$(PYTEST) -m 'not long' $(ARGS)

test-long: $(INSTALLED)
	$(PYTEST) -m long $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The images' pinned requirements. ARGS=--upgrade moves them to the newest releases.
LOCK := $(BIN)/uv pip compile pyproject.toml --quiet --generate-hashes --no-annotate \
	--python-version 3.11 --python-platform linux --custom-compile-command 'make lock' $(ARGS)

lock: $(INSTALLED)
	$(LOCK) --extra worker --output-file requirements/worker.lock
	$(LOCK) --constraints requirements/worker.lock --output-file requirements/api.lock

# 300 faults, on real Postgres and Redis. It takes about half an hour.
chaos: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m support.chaos $(ARGS)

# The two studies' whole grids, with stand-in data and networks. It takes a quarter of an hour.
studies: $(INSTALLED)
	PYTHONPATH=tests $(BIN)/python -m support.studies $(ARGS)
