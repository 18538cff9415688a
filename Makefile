# Each target sets up what it needs in $(VENV), so a fresh clone needs only Python and make.

PYTHON ?= python3
VENV ?= .venv
# Passed on to the target's command, as in `make demo ARGS="--backend numpy"`.
ARGS ?=
# How many random graphs `make fuzz` tries, and the seed that fixes them.
GRAPHS ?= 5000
SEED ?= 1
# How many `make test-cuda` tries. With SUBSET=1 it runs only CUDA_SUBSET, as CI does.
CUDA_GRAPHS ?= 1000
SUBSET ?=
# The Python of the machine that `make gpu-kit` packs for: a version, or the path of a twin.
GPU_PYTHON ?= 3.12
CUDA_SUBSET := tests/cuda tests/test_semantics.py -k "not deep_graph and not past_32_bits"

RUN := $(VENV)/bin/python
PYTEST := $(RUN) -m pytest -n auto
# Numba takes the CPU's name and its features from separate switches, and needs both.
AVX2 := NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+f16c
# mypy and import-linter follow the links in graphcore/. In a clone with none, they check a copy.
CHECKED := $(if $(wildcard graphcore/compilers/*),.,build/lint)

.PHONY: help demo test test-full test-arm test-windows test-cuda gpu-kit test-onnx test-torch fuzz lint bench bench-cuda bench-mpi
# Two installs into one environment would collide, and a benchmark needs the machine to itself.
.NOTPARALLEL:

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1:\2/p' Makefile | awk -F: '{printf "make %-12s %s\n", $$1, $$2}'

demo: $(VENV)/.has-examples ## train a classifier of handwritten digits
	@$(RUN) examples/digits.py $(ARGS)

test: $(VENV)/.has-test ## run the tests
	$(PYTEST) --ignore=tests/full $(ARGS)

test-full: $(VENV)/.has-test-full ## compare with PyTorch, run MPI jobs, and test the kernels built for AVX2
	$(PYTEST) tests/full $(ARGS)
ifneq ($(filter x86_64 amd64,$(shell uname -m)),)
	$(AVX2) $(PYTEST) tests/backends $(ARGS)
endif

test-arm: $(VENV)/.has-test ## run the tests on an emulated Arm CPU, which takes over an hour
	@$(RUN) -m tests.platforms.arm $(if $(SUBSET),--subset) $(ARGS)

test-windows: $(VENV)/.has-test ## install, run the demo and test, with Python for Windows under Wine
	@$(RUN) -m tests.platforms.windows $(ARGS)

test-cuda: $(VENV)/.has-test $(VENV)/.has-test-cuda ## test the cuda backend, with or without a GPU
	@$(RUN) -m tests.cuda.install_pycuda
	$(PYTEST) --cuda --ignore=tests/full $(if $(SUBSET),$(CUDA_SUBSET)) $(ARGS)
ifeq ($(SUBSET),)
	@$(RUN) -m tests.fuzz --backend cuda --graphs $(CUDA_GRAPHS) --seed $(SEED)
endif

gpu-kit: $(VENV)/bin/pip ## pack what a machine with a GPU and no network needs to test the cuda backend
	@$(RUN) -m tests.gpu_kit.pack "$(GPU_PYTHON)"

test-onnx: $(VENV)/.has-test ## run all of ONNX's node tests, and print the counts
	@$(RUN) -m tests.formats.onnx.node_cases $(ARGS)

test-torch: $(VENV)/.has-test-full ## run all of PyTorch's OpInfo suite, and print the counts
	@$(RUN) -m tests.full.pytorch.op_infos $(ARGS)

fuzz: $(VENV)/.has-test ## check many random graphs
	@$(RUN) -m tests.fuzz --graphs $(GRAPHS) --seed $(SEED) $(ARGS)

lint: $(VENV)/.has-lint ## check style, types and the direction of imports
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
ifneq ($(CHECKED),.)
	rm -rf $(CHECKED) && mkdir -p $(CHECKED)
	cp -R pyproject.toml graphcore examples benchmarks $(CHECKED)
	rm $(CHECKED)/graphcore/compilers $(CHECKED)/graphcore/backends
	cp -R compilers backends $(CHECKED)/graphcore
endif
	cd $(CHECKED) && "$(abspath $(RUN))" -m mypy -p graphcore -p examples -p benchmarks
	cd $(CHECKED) && "$(abspath $(VENV))/bin/lint-imports"

# pip builds llama.cpp from its source, for this CPU.
$(VENV)/.has-bench: export CMAKE_ARGS += -DCMAKE_PROJECT_INCLUDE=$(CURDIR)/benchmarks/llama_cpp.cmake

bench: $(VENV)/.has-bench ## time graphcore against PyTorch, JAX, ONNX Runtime, llama.cpp and NumPy
	@$(RUN) -m benchmarks $(ARGS)

bench-cuda: $(VENV)/.has-bench $(VENV)/.has-test-cuda ## time the cuda backend against PyTorch, on a GPU
	@$(RUN) -m tests.cuda.install_pycuda
	@$(RUN) -m benchmarks.cuda $(ARGS)

bench-mpi: $(VENV)/.has-test-full ## time training on MPI ranks against PyTorch's DistributedDataParallel
	@$(RUN) -m benchmarks.distributed $(ARGS)

# A stamp for each extra of pyproject.toml.
$(VENV)/.has-%: pyproject.toml | $(VENV)/bin/pip
	@echo "Installing graphcore and its '$*' extra into $(VENV)" >&2
	@$(RUN) -m pip install --quiet --disable-pip-version-check --editable ".[$*]" >&2
	@touch $@

# pip is the last thing that venv makes, so an environment left half made is made again.
$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null || { \
	  echo "graphcore needs Python 3.11 or later, but $(PYTHON) is $$($(PYTHON) -V 2>&1)." >&2; \
	  echo "Name another, as in: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	@$(PYTHON) -m venv $(VENV)
