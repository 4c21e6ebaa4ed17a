PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
EXTRAS := asv,diffusion,ggml,iree,media,onnxruntime,onnxruntime-genai,openvino,parquet,server,dev
GPU_VENV ?= .venv-gpu
# 12 where that is the newest that the driver runs. CUDA=12 also serves a newer driver.
CUDA ?= $(if $(shell nvidia-smi 2>/dev/null | grep -E 'CUDA[A-Z ]* Version: +12'),12,13)
GPU_EXTRAS = asv,diffusion,iree,server,cuda$(CUDA),dev
NEEDS_PYTHON := import sys; sys.version_info >= (3, 11) or sys.exit("perfsuite needs Python 3.11 or newer. Name one: make PYTHON=python3.11")
QUICK = not perf and not correctness and not slow and not gpu

.PHONY: doctor-gpu install-gpu perf-gpu test-gpu install perf test test-engines test-slow correctness lint format targets

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c '$(NEEDS_PYTHON)'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -c constraints.txt -e '.[$(EXTRAS)]'
	$(BIN)/python -m compileall -q perfsuite  # workers write no bytecode, and start faster with it
	touch $@

perf: install
	$(BIN)/pytest -m perf -v $(ARGS)

correctness: install
	$(BIN)/pytest -m correctness -n auto --dist worksteal --maxprocesses 2 $(ARGS)

# Many of these tests wait for calls that sleep, so two cores serve four of them.
test: install
	$(BIN)/pytest -m '$(QUICK) and not engines' -n 4 --dist worksteal $(ARGS)

test-engines: install
	$(BIN)/pytest -m '$(QUICK) and engines' -n auto --dist worksteal --maxprocesses 4 $(ARGS)

test-slow: install
	$(BIN)/pytest -m slow -n auto --dist worksteal --maxprocesses 2 $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/zizmor --offline --quiet .github action.yml

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format
	$(BIN)/perfsuite schema > docs/perfsuite.schema.json

install-gpu: $(GPU_VENV)/.installed-cuda$(CUDA)

# Its own environment, because onnxruntime and onnxruntime-gpu overwrite each other.
# So do the wheels of two CUDAs, so one that was made for the other is made again.
$(GPU_VENV)/.installed-cuda$(CUDA): pyproject.toml $(wildcard constraints-cuda*.txt)
	@test -f constraints-cuda$(CUDA).txt || { echo 'CUDA is "$(CUDA)". It must be 12 or 13.'; exit 2; }
	@$(PYTHON) -c '$(NEEDS_PYTHON)'
	$(PYTHON) -m venv $(if $(filter-out $@,$(wildcard $(GPU_VENV)/.installed*)),--clear) $(GPU_VENV)
	$(GPU_VENV)/bin/python -m pip install -c constraints-cuda$(CUDA).txt -e '.[$(GPU_EXTRAS)]'
	touch $@

doctor-gpu: install-gpu
	$(GPU_VENV)/bin/perfsuite doctor --gpu $(ARGS)

perf-gpu: install-gpu
	$(GPU_VENV)/bin/pytest -m perf -v --perf-matrix gpu/perfsuite.toml $(ARGS)

test-gpu: install-gpu
	$(GPU_VENV)/bin/pytest -m gpu $(ARGS)

targets: install
	$(BIN)/python -m pip install -c constraints.txt -e '.[rivals]'
	$(BIN)/python benchmarks/targets/overhead.py
	$(BIN)/python benchmarks/targets/gate.py --all-rivals
	$(BIN)/python benchmarks/targets/gate.py --all-rivals --neighbours
	$(BIN)/python benchmarks/targets/gate.py --sensitivity
	$(BIN)/python benchmarks/targets/gate.py --fine --neighbours
	$(BIN)/python benchmarks/targets/real_models.py
	$(BIN)/python benchmarks/targets/real_models.py --threads 2
	$(BIN)/python benchmarks/targets/real_models.py --threads 2 --fine
	$(BIN)/python benchmarks/targets/servers.py
	$(BIN)/python benchmarks/targets/unchanged.py
	$(BIN)/python benchmarks/targets/harmless.py
	$(BIN)/python benchmarks/targets/simulated.py
	$(BIN)/python benchmarks/targets/default_matrix.py itself docs perf
	$(BIN)/python benchmarks/targets/diffusion.py
	$(BIN)/perfsuite run --matrix benchmarks/targets/sd15-full.toml
	$(BIN)/python benchmarks/targets/ggml_paths.py
	$(BIN)/python benchmarks/targets/explain.py
	$(BIN)/python benchmarks/targets/explain_python.py
	$(BIN)/python benchmarks/targets/explain_causes.py
	$(BIN)/python benchmarks/targets/lock_cause.py
	$(BIN)/python benchmarks/targets/generation.py engines transformers llama planted unchanged overhead
	$(BIN)/python benchmarks/targets/traffic.py faults unchanged loadgen quality scale
	$(BIN)/python benchmarks/targets/capacity.py formula loadgen planted-queue planted-model unchanged-queue unchanged-model
	$(BIN)/python benchmarks/targets/choosing.py
	$(BIN)/python benchmarks/targets/openvino_latency.py
	$(BIN)/python benchmarks/targets/own_work.py accuracy
	$(BIN)/python benchmarks/targets/own_work.py noisy
	$(BIN)/python benchmarks/targets/onnx_samples.py
	$(BIN)/python benchmarks/targets/lock_bump.py
	$(BIN)/python benchmarks/targets/scale.py
	$(BIN)/python benchmarks/targets/kills.py
