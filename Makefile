# Every target sets up what it needs. docs/development.md describes them.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build
# The release that CI tests. The package itself takes any from 2.11 on.
TORCH ?= torch==2.13.0
JOBS ?= 2
PYTEST_ARGS ?=

BIN := $(abspath $(VENV))/bin
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check --no-compile
# Python then compiles only the modules that are used, and must keep the result.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := $(BIN)/python -m pytest -n $(JOBS)
BENCH_VENV := $(VENV)-bench
# The tests take it without its requirements, as torchvision would replace torch.
DEEPINV := deepinv==0.5.0
BENCH_PEERS := $(DEEPINV) torchvision sigpy==0.1.27 torchdeq==0.1.0 scikit-image \
	opencv-python-headless PyMaxflow ruptures scikit-learn mabwiser

PACKAGE_SOURCES := CMakeLists.txt setup.py pyproject.toml \
	$(sort $(shell find csrc pyext/resolvent pyext/*.py -name __pycache__ -prune -o -type f ! -name '*.so' -print))
NATIVE_SOURCES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')

export RESOLVENT_BUILD_DIR ?= $(abspath $(BUILD))/cmake

.PHONY: demo test lint api wheel bench gpu-check clean FORCE
.PHONY: sanitize sanitize-address sanitize-thread sanitize-cpu sanitize-cpu-module sanitize-modules
# The steps share an environment, and each already uses every core.
.NOTPARALLEL:

demo: $(VENV)/.package
	mkdir -p $(BUILD)
	$(BIN)/resolvent demo -o $(BUILD)/demo.png

test: $(VENV)/.package $(VENV)/.tools emulated-plain
	$(call use_emulated,plain) $(PYTEST) $(PYTEST_ARGS)

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=pyext $(BIN)/lint-imports --no-cache
	$(BIN)/clang-format --dry-run -Werror $(NATIVE_SOURCES)

api: $(VENV)/.package
	$(BIN)/python scripts/api_reference.py

sanitize: sanitize-address sanitize-thread sanitize-cpu

sanitize-modules: emulated-address emulated-thread sanitize-cpu-module

sanitize-address sanitize-thread: sanitize-%: $(VENV)/.package $(VENV)/.tools emulated-%
	$(call use_emulated,$*) $(call sanitized_tests,$*,emulated)

# With forced inlining, one file takes minutes to instrument.
CPU_SANITIZER_FLAGS := -O1 -g1 -fsanitize=address -fno-sanitize-address-use-after-scope \
	-Dalways_inline= -Dflatten= -w

# One copy of the kernels, at AVX-512's width, so that any processor tests that width.
sanitize-cpu-module: $(VENV)/.builders
	$(call build_tree,.,$(BUILD)/sanitize-cpu,-DRESOLVENT_CUDA=OFF \
		-DRESOLVENT_WIDEST=baseline -DRESOLVENT_BASELINE_BYTES=64 \
		-Dpybind11_DIR="$$($(BIN)/pybind11-config --cmakedir)" \
		-DCMAKE_CXX_FLAGS='$(CPU_SANITIZER_FLAGS)')

# The sources with this module beside them come before the installed package.
sanitize-cpu: $(VENV)/.tools sanitize-cpu-module
	rm -rf $(BUILD)/$@/site && cp -r pyext $(BUILD)/$@/site
	cp $(BUILD)/$@/_kernels.*.so $(BUILD)/$@/site/resolvent
	PYTHONPATH=$(abspath $(BUILD))/$@/site $(call sanitized_tests,address,baseline)

# The wheel is built from the sdist, which shows that the sdist is whole. torch brings its own
# OpenMP runtime, and one thread pool should serve both.
wheel:
	$(PYTHON) -m venv $(VENV)-wheel
	$(VENV)-wheel/bin/python $(PIP_INSTALL) $$($(PYTHON) scripts/requirements.py wheel)
	rm -rf dist $(BUILD)/$@
	command -v nvcc >/dev/null || PATH=$$(scripts/install-nvcc $(VENV)-nvcc):$$PATH; \
		RESOLVENT_CUDA=ON RESOLVENT_BUILD_DIR= $(VENV)-wheel/bin/python -m build -o $(BUILD)/$@
	PATH=$(abspath $(VENV))-wheel/bin:$$PATH \
		auditwheel repair --exclude libgomp.so.1 -w dist $(BUILD)/$@/*.whl
	mv $(BUILD)/$@/*.tar.gz dist

bench: $(BENCH_VENV)/.package
	$(BENCH_VENV)/bin/python bench/run.py

gpu-check:
	PYTHON=$(PYTHON) scripts/gpu-check $(BUILD)/gpu

clean:
	rm -rf $(BUILD) dist pyext/*.egg-info

# The CUDA kernels on the CPU: emulated-plain, emulated-address or emulated-thread.

emulated-%: $(VENV)/.builders FORCE
	$(call build_tree,tests/emulation,$(BUILD)/$@,-DSANITIZER=$(filter-out plain,$*))

# Arguments: source folder, build folder, CMake settings.
build_tree = $(BIN)/cmake -S $(1) -B $(2) -G Ninja --log-level=WARNING \
	-DCMAKE_MAKE_PROGRAM=$(BIN)/ninja -DPython_EXECUTABLE=$(BIN)/python $(3) \
	&& $(BIN)/cmake --build $(2)

# Arguments: sanitizer, back ends. Under pytest's usual capture, a report would be lost with the
# process that it ends.
sanitized_tests = scripts/with-sanitizer $(1) \
	$(PYTEST) --capture=sys --max-worker-restart=0 -m sanitize -k '$(2)' $(PYTEST_ARGS) \
	$$(grep -rl --include='test_*.py' sanitize tests)

use_emulated = RESOLVENT_EMULATED=$(abspath $(BUILD))/emulated-$(1)/_emulated.so \
	RESOLVENT_REQUIRE=emulated$${RESOLVENT_REQUIRE:+,$$RESOLVENT_REQUIRE}

# Environments. Each hidden file marks a finished step.

# Rewrites the target only when the text changes, so that other targets can depend on the text.
record = mkdir -p $(@D) && echo '$(1)' | cmp -s - $@ || echo '$(1)' > $@

$(VENV)/.torch-choice: FORCE
	@$(call record,$(TORCH))

# With the file names, so that deleting a source also reinstalls.
$(VENV)/.build-settings: FORCE
	@$(call record,$(RESOLVENT_CUDA) $(RESOLVENT_CUDA_ARCHS) $(RESOLVENT_WERROR) $(PACKAGE_SOURCES))

$(VENV)/.builders: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python scripts/requirements.py build > $@.txt
	$(BIN)/python $(PIP_INSTALL) -r $@.txt
	touch $@

$(VENV)/.dependencies: $(VENV)/.builders $(VENV)/.torch-choice
	$(BIN)/python scripts/requirements.py project plot > $@.txt
	$(BIN)/python $(PIP_INSTALL) '$(TORCH)' -r $@.txt
	touch $@

$(VENV)/.tools: $(VENV)/.dependencies
	$(BIN)/python scripts/requirements.py test lint > $@.txt
	$(BIN)/python $(PIP_INSTALL) -r $@.txt
	$(BIN)/python $(PIP_INSTALL) --no-deps $(DEEPINV)
	touch $@

# torchvision fixes the version of torch, so the peers get an environment of their own.
$(BENCH_VENV)/.dependencies: pyproject.toml
	$(PYTHON) -m venv $(BENCH_VENV)
	$(BENCH_VENV)/bin/python scripts/requirements.py project change captions > $@.txt
	$(BENCH_VENV)/bin/python $(PIP_INSTALL) $(BENCH_PEERS) -r $@.txt
	touch $@

# setuptools would ship deleted modules that linger in build/lib.*.
$(VENV)/.package $(BENCH_VENV)/.package: %/.package: \
		%/.dependencies $(VENV)/.build-settings $(PACKAGE_SOURCES)
	rm -rf build/lib.*
	$*/bin/python $(PIP_INSTALL) --no-deps --force-reinstall .
	touch $@
