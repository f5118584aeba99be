PYTHON ?= $(shell command -v python3 || command -v python)
BIN := .venv/bin
comma := ,

.PHONY: demo test check lint faults bench

demo: .venv/installed
	$(BIN)/stimloop demo $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest $(ARGS)

# The tests sync thousands of commits to disk, so their files go to memory if 2 GB are free there.
MEMORY_TMPDIR = $(shell df -Pk /dev/shm 2>/dev/null | awk 'NR == 2 && $$4 > 2e6 {print "TMPDIR=/dev/shm"}')

# Lint, types, and the quick tests that need no system program or recording.
check: lint
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(MEMORY_TMPDIR) \
		$(BIN)/pytest --quiet --numprocesses auto --dist loadfile \
		-o tmp_path_retention_policy=none -m "not system and not slow" $(ARGS)

# The main job, installed outside the checkout, at both ends of the ranges in pyproject.toml.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.14

.PHONY: test-versions test-image

test-versions: .venv/installed-dev
	$(BIN)/python -m tests.install.version_range lowest $(OLDEST_PYTHON)
	$(BIN)/python -m tests.install.version_range highest $(NEWEST_PYTHON)

# The main job in the image. Needs root, buildah and debootstrap.
test-image:
	$(PYTHON) -m tests.install.container_image

# The main job, with a Windows Python under Wine. The script says what it needs.
.PHONY: test-windows
test-windows:
	tests/install/windows.sh

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/installed-dev
	$(BIN)/python -m harness.faults.campaign $(ARGS)

# By default, the figures of docs/performance.md. They need a quiet machine and ../shared/data.
# BENCH selects others: BENCH=all adds those of docs/accuracy.md, which take hours.
#   make bench BENCH='stack "live_cpu --seconds 60"'
SPEED_BENCHMARKS := analyze "analyze --scaling" pose live_cpu stack "wearables --only cpu" stations \
	start commands pages trial_pages home_patients
PARAMETERIZED_BENCHMARKS := adaptive_inference "adaptive_inference --real" "timed_tests test" \
	"training uiprmd" "training speed" "stack --page" "wearables --only agreement"
ALL_MODULES = $(basename $(notdir $(shell grep -l '^if __name__' benchmarks/*.py)))
LISTED = $(SPEED_BENCHMARKS) $(PARAMETERIZED_BENCHMARKS)
ALL_BENCHMARKS = $(LISTED) $(filter-out $(subst ",,$(LISTED)),$(ALL_MODULES))
BENCH ?= $(SPEED_BENCHMARKS)

# `stations` needs root, and the docker-compose that .ci/run installs.
bench: export PATH := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/stimloop/compose/bin:$(PATH)
bench: .venv/installed-bench .venv-mediapipe/installed
	@for name in $(if $(filter all,$(firstword $(BENCH))),$(ALL_BENCHMARKS),$(BENCH)); do \
		if [ "$$name" = pose ]; then bin=.venv-mediapipe/bin; else bin=$(BIN); fi; \
		echo "== $$name"; $$bin/python -m benchmarks.$$name || failed="$$failed [$$name]"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed" >&2; exit 1; }

# $(call install,DIRECTORY,EXTRAS) makes an environment with the checkout installed in it.
CONSTRAINTS := --constraint constraints.txt
install = $(PYTHON) -m venv $(1) && $(1)/bin/python -m pip install --quiet --disable-pip-version-check $(CONSTRAINTS) --editable ".$(2)" && touch $@

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing stimloop into .venv; the first time takes a minute or two."
	$(call install,.venv,)

.venv/installed-dev: pyproject.toml constraints.txt
	$(call install,.venv,[dev])

.venv/installed-bench: pyproject.toml constraints.txt
	$(call install,.venv,[dev$(comma)bench])

# mediapipe 0.10.21 needs NumPy 1 and Python 3.12 or older, so it has an environment of its own.
.venv-mediapipe/installed: CONSTRAINTS :=
.venv-mediapipe/installed: pyproject.toml
	$(call install,.venv-mediapipe,[mediapipe])
