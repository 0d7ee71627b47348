PYTHON ?= python3
VENV ?= .venv
NAME ?= gpu
BIN := $(VENV)/bin
# A Jetson's OpenCV and TensorRT are the system's.
VENV_FLAGS := $(if $(wildcard /etc/nv_tegra_release),--system-site-packages)
NATIVE := runtime/backends/native
CPP := $(wildcard $(NATIVE)/csrc/* tests/$(NATIVE)/*.cpp)
EXAMPLES := $(wildcard examples/cpp/*.cpp examples/cpp/*.h tests/examples/stand_in/*)
# Each worker has a core to itself, and runs whole groups of tests: see tests/conftest.py.
WORKERS ?= auto
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 4 \
	--dist loadgroup --no-loadscope-reorder

.PHONY: demo test test-slow test-all test-gpu bench-gpu lint lint-python lint-cpp
.PHONY: format locks results pictures

demo: $(VENV)/.demo
	$(BIN)/edgestereo demo

test: lint
	$(PYTEST) -m "not slow and not gpu"

test-slow: $(VENV)/.dev
	$(PYTEST) -m "slow and not gpu"

test-all: lint
	$(PYTEST) -m "not gpu" --durations 25

test-gpu: $(VENV)/.dev
	$(BIN)/pytest -m gpu

bench-gpu: test-gpu
	$(BIN)/edgestereo bench --raft --profile -o bench/results/$(NAME).json

lint: lint-python lint-cpp

lint-python: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-cpp: $(VENV)/.dev
	$(BIN)/clang-format --dry-run --Werror $(CPP) $(EXAMPLES)
	$(BIN)/clang-tidy --quiet $(filter %.cpp,$(CPP)) -- -std=c++17 -Wall -Wextra -Wno-psabi \
		-DLANES=8 -DSOURCE_CHECKSUM=0 -I$(NATIVE)/csrc

format: $(VENV)/.dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CPP) $(EXAMPLES)

locks: $(VENV)/.dev
	$(BIN)/python docker/lock.py

results: $(VENV)/.dev
	$(BIN)/edgestereo bench report $(sort $(wildcard bench/results/*.json)) \
		-o docs/results.md -o docs/images/results.png

pictures: $(VENV)/.dev
	$(BIN)/python docs/images/draw.py

# JetPack 6's pip 22.0 would build with the system's setuptools, which is too old.
$(BIN)/pip:
	$(PYTHON) -m venv $(VENV_FLAGS) $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=23.2'

# In the default editable mode, a clone named edgestereo hides the package from scripts beside it.
$(VENV)/.%: pyproject.toml constraints.txt setup.py $(NATIVE)/builds.py $(NATIVE)/csrc/* | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]' \
		--config-settings editable_mode=compat
	touch $@
