# Every target sets up what it needs, in $(VENV).
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CHECKED = $(abspath build/checked)
# This example takes a minute, but far over twenty on the checked build.
LONGEST = tests/test_examples.py::test_example_runs_and_prints_what_it_found[ring]
COMPILED = setup.py $(shell find src -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: example test lint docs sanitize mutants build clean
.PRECIOUS: $(VENV)/group-%

example: build $(VENV)/group-example
	$(BIN)/python examples/breast_cancer.py

# The workers share the cores, so idle OpenMP threads must not spin.
test: build $(VENV)/group-test
	OMP_WAIT_POLICY=passive $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/group-lint $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" cython-lint $(shell find src examples tests -name '*.pyx' -o -name '*.pxd')
	$(BIN)/mypy

docs: build $(VENV)/group-docs
	$(BIN)/python tools/reference.py
	$(BIN)/mkdocs build

# The checked build goes ahead of the usual one on the path. Python itself is not built for leak checks.
# With FASTPROX_SIMD set, only that instruction set is built. OPTIONS go to pytest.
sanitize: build $(VENV)/group-test
	FASTPROX_CHECKED=1 $(BIN)/python setup.py --quiet build --build-base $(CHECKED) --build-lib $(CHECKED)/lib
	FASTPROX_CHECKED=1 PYTHONPATH=$(CHECKED)/lib ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
		LD_PRELOAD="$$(gcc -print-file-name=libasan.so) $$(gcc -print-file-name=libstdc++.so)" \
		$(BIN)/python -m pytest --capture=sys --ignore tests/packaging --deselect '$(LONGEST)' $(OPTIONS)

mutants: build $(VENV)/group-test
	$(BIN)/python tools/mutants.py

build: $(VENV)/built

clean:
	rm -rf build dist site $(VENV)
	find src -name '*.so' -delete

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@

$(VENV)/group-%: pyproject.toml $(VENV)/created
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/installed: $(VENV)/group-build
	@echo "Compiling fastprox; this takes a few minutes."
	$(BIN)/python -m pip install --quiet --no-build-isolation --editable .
	touch $@ $(VENV)/built

$(VENV)/built: $(COMPILED) | $(VENV)/installed
	test $@ -nt $(firstword $(shell ls -t $(COMPILED))) || $(BIN)/python setup.py --quiet build_ext --inplace
	touch $@
