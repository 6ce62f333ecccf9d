# Every target installs what it needs into a cache first; docs/building.md has the details.

PYTHON ?= python3
BUILD ?= build

PROVISION := $(PYTHON) cmake/provision.py
WITH_QFUSE := env QFUSE_BUILD="$(abspath $(BUILD))" PYTHONPATH="$(abspath $(BUILD))/python:$(CURDIR)/examples"
CXX_FILES = $(shell find $(wildcard cli cmake include python src tests) -name '*.cpp' -o -name '*.hpp' -o -name '*.h')

.PHONY: build test test-cpp test-python demo benchmark accuracy networks check-networks lint tidy format clean
.NOTPARALLEL:

build: $(BUILD)/configured
	@$(PROVISION) cmake --build $(BUILD) $(if $(TARGET),--target $(TARGET))

# New dependencies may bring a new compiler, which CMake accepts only in a fresh configuration.
$(BUILD)/configured: environment.yml
	@rm -rf $(BUILD)/python/qfuse/lib
	@$(PROVISION) cmake --fresh -G Ninja -S . -B $(BUILD) --log-level=WARNING $(CMAKE_ARGS)
	@touch $@

test: test-cpp test-python

test-cpp: build
	@$(PROVISION) ctest --test-dir $(BUILD) --output-on-failure

test-python: build
	@$(PROVISION) --group dev $(WITH_QFUSE) QFUSE_USER_PYTHON="$(shell command -v $(PYTHON))" \
	  python -m pytest $(ARGS)

demo: TARGET = qfuse
demo: build
	@$(PROVISION) --group demo python examples/demo.py --qfuse $(BUILD)/qfuse --output $(BUILD)/demo

benchmark: build
	@$(PROVISION) --group benchmark $(WITH_QFUSE) python benchmarks/compare.py $(ARGS)

accuracy: build
	@$(PROVISION) --group benchmark $(WITH_QFUSE) python benchmarks/accuracy.py $(ARGS)

networks:
	@$(PROVISION) --environment benchmarks/pytorch.yml --group export \
	  python benchmarks/export_networks.py --output $(BUILD)/networks $(ARGS)

check-networks: build
	@$(PROVISION) --group dev $(WITH_QFUSE) python benchmarks/check_networks.py $(or $(ARGS),$(BUILD)/networks)

lint: tidy
	@$(PROVISION) clang-format --dry-run --Werror $(CXX_FILES)
	@$(PROVISION) --group dev ruff format --check
	@$(PROVISION) --group dev ruff check
	@$(PROVISION) --group dev mypy

# FILES limits it to some files or folders.
tidy: TARGET = onnx_schema
tidy: build
	@$(PROVISION) --environment cmake/linter.yml python cmake/tidy.py $(BUILD) $(FILES)

# FILES limits it to some files.
format: CXX_TO_FORMAT = $(if $(FILES),$(filter %.cpp %.hpp %.h,$(FILES)),$(CXX_FILES))
format: PYTHON_TO_FORMAT = $(if $(FILES),$(filter %.py %.pyi,$(FILES)),.)
format:
	@$(if $(CXX_TO_FORMAT),$(PROVISION) clang-format -i $(CXX_TO_FORMAT))
	@$(if $(PYTHON_TO_FORMAT),$(PROVISION) --group dev ruff check --quiet --select I --fix $(PYTHON_TO_FORMAT))
	@$(if $(PYTHON_TO_FORMAT),$(PROVISION) --group dev ruff format --quiet $(PYTHON_TO_FORMAT))

clean:
	rm -rf $(BUILD)
