# CMake does the building; docs/internals/development.md describes these targets.
export SPOTTER_TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spotter-dev
PREFIX ?= /usr/local
PYTEST = $(SPOTTER_TOOLS)/test/bin/python -m pytest -q -n 3 --dist worksteal --durations 10
BENCH = PYTHONPATH=tests/e2e/support $(SPOTTER_TOOLS)/test/bin/python

# The sets in scripts/needs/ that `make test-full` adds.
FULL_NEEDS = awscli browser containers dist-test hydra keras kubernetes mc mpi orbax-xgboost sdk2 \
	sdk3 slurm smdebug smdebug-torch stores toolkit torch uv wandb xfs
FULL_NEEDS += $(basename $(notdir $(wildcard scripts/needs/python3*.conda)))

.PHONY: all asan tsan install dist demo test test-full test-tsan test-gpu fuzz soak bench docs lint format \
	clean
.NOTPARALLEL:

all:
	@scripts/setup.sh build
	@cmake --preset release --log-level=WARNING >/dev/null
	@cmake --build build

asan:
	@scripts/setup.sh build test
	@cmake --preset asan --log-level=WARNING >/dev/null
	@cmake --build build/asan

install: all
	cmake --install build --prefix $(PREFIX)

dist:
	@scripts/setup.sh build dist
	@cmake --preset static --log-level=WARNING >/dev/null
	@cmake --build build/static
	@rm -rf dist
	@/usr/bin/python3 packaging/dist.py build/static dist

# Debian's Python comes first on PATH because it is the one that has scikit-learn.
demo: all
	@scripts/setup.sh demo
	PATH=/usr/bin:/bin build/spotter run --param epochs=30 examples/digits/train.py

test: all asan
	@scripts/setup.sh demo
	ctest --test-dir build/asan --output-on-failure --parallel 2
	$(PYTEST) -m 'not full'

test-full: all asan dist
	@scripts/setup.sh demo $(FULL_NEEDS)
	$(PYTEST) -m 'full and not alone and not kubernetes'
	@# Those tests mostly wait, so the next build takes the cores meanwhile.
	nice -n 19 $(MAKE) --no-print-directory tsan >/dev/null & \
		scripts/with-kubernetes.sh $(PYTEST) -n 5 -m kubernetes; code=$$?; wait; exit $$code
	$(PYTEST) -n 0 -m alone
	@$(MAKE) --no-print-directory test-tsan

TSAN_UNITS = test_artifacts test_channel test_engine test_s3 test_targz test_transfer
tsan:
	@scripts/setup.sh build test stores
	@cmake --preset tsan --log-level=WARNING >/dev/null
	@cmake --build build/tsan --target spotter $(TSAN_UNITS)

test-tsan: tsan
	ctest --test-dir build/tsan --output-on-failure --parallel 2 \
		-R '^($(subst $() ,|,$(TSAN_UNITS)))$$'
	SPOTTER_BINARY=$(CURDIR)/build/tsan/spotter \
		$(PYTEST) $$(sed -n 's|^[a-z]|tests/e2e/&|p' tests/e2e/threads.txt)

# This builds and installs nothing, since the machine may have no network. Bring dist/spotter along.
PYTHON ?= python3
SPOTTER_BINARY ?= $(CURDIR)/dist/spotter
test-gpu:
	SPOTTER_BINARY=$(SPOTTER_BINARY) PYTHONPATH=tests/e2e/support$${PYTHONPATH:+:$$PYTHONPATH} \
		$(PYTHON) -B tests/gpu/test_gpu.py

# make soak SOAK='--minutes 5 --seed 7'
soak: all
	@scripts/setup.sh stores test
	$(BENCH) bench/soak.py $(SOAK)

# make fuzz FUZZ_SECONDS=600 FUZZ_TARGETS='diagnoser|sigv4'
FUZZ_SECONDS ?= 60
FUZZ_TARGETS ?= .*
fuzz:
	@scripts/setup.sh build fuzz
	@cmake --preset fuzz --log-level=WARNING -DSPOTTER_FUZZ_SECONDS=$(FUZZ_SECONDS) >/dev/null
	@cmake --build build/fuzz
	ctest --test-dir build/fuzz --output-on-failure --no-tests=error --parallel 2 \
		-R '^fuzz_($(FUZZ_TARGETS))$$'

bench: all dist
	@scripts/setup.sh bench browser demo optuna peers stores test toolkit torch
	$(BENCH) bench/targets.py
	$(BENCH) bench/changed_saves.py
	$(BENCH) bench/scaling.py
	@cmake --preset release --log-level=WARNING -DSPOTTER_BENCH=ON >/dev/null
	@cmake --build build
	$(BENCH) bench/save_simulation.py
	$(BENCH) bench/save_trials.py
	$(SPOTTER_TOOLS)/optuna/bin/python -m pip install --quiet 'optuna>=5'
	OMP_NUM_THREADS=1 $(SPOTTER_TOOLS)/optuna/bin/python bench/search.py
	$(BENCH) bench/many_trials.py
	$(BENCH) bench/many_hosts.py
	$(BENCH) bench/many_pods.py
	scripts/with-kubernetes.sh env $(BENCH) bench/pod_restart.py
	$(BENCH) bench/serving_speed.py
	$(BENCH) bench/web_page.py

docs: all
	/usr/bin/python3 -B packaging/reference.py build/spotter docs/reference

lint:
	@scripts/setup.sh build lint lint-web
	@cmake --preset asan --log-level=WARNING >/dev/null
	scripts/lint.sh

format:
	@scripts/setup.sh lint lint-web
	scripts/lint.sh --fix

clean:
	rm -rf build dist
