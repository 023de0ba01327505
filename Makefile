# The targets set up .venv first, with the sourced ROS 2 or else with the Jazzy wheels.

VENV := $(CURDIR)/.venv
ROS_SOURCE := $(or $(ROS_DISTRO),wheels)
SETUP_INPUTS := .python-version pyproject.toml CMakeLists.txt package.xml \
	$(wildcard msg/*.msg scripts/*.sh scripts/*.txt)
VENV_ENV := PATH="$(VENV)/bin:$$PATH" \
	AMENT_PREFIX_PATH="$(VENV)$${AMENT_PREFIX_PATH:+:$$AMENT_PREFIX_PATH}" \
	$(if $(ROS_DISTRO),LD_LIBRARY_PATH="$(VENV)/lib$${LD_LIBRARY_PATH:+:$$LD_LIBRARY_PATH}")
# The tests that need ROS, or the train or test extra. test-oldest runs all others.
OLDEST_IGNORED := evaluation gpu models nodes training \
	inference/test_gpu_path.py inference/test_quantization.py inference/test_two_stage.py \
	install/test_colcon.py install/test_pip.py

.PHONY: demo test test-install test-oldest gpu lint docs

demo: .venv/ready-$(ROS_SOURCE)
	@$(VENV_ENV) stdnet demo $(if $(INPUT),"$(patsubst ~/%,$(HOME)/%,$(INPUT))")

# The node tests are timing-sensitive, so they run serially after the others.
test: export CUDA_VISIBLE_DEVICES :=
test: lint
ifdef ARGS
	@$(VENV_ENV) python -m pytest $(ARGS)
else
	@export STDNET_TEST_BUNDLES=$$(mktemp -d) && trap 'rm -rf "$$STDNET_TEST_BUNDLES"' EXIT && \
	$(VENV_ENV) OMP_NUM_THREADS=1 python -m pytest -n 2 --dist worksteal \
		--ignore test/install --ignore test/nodes && \
	$(VENV_ENV) python -m pytest test/nodes
endif

# The installation methods of docs/install.md, in temporary directories. It downloads packages.
test-install: .venv/ready-$(ROS_SOURCE)-test
	@$(VENV)/bin/python -m pytest test/install --ignore test/install/test_tensorrt_bindings.py $(ARGS)

# Python 3.10 with the libraries of Ubuntu 22.04 and JetPack 6, and the TensorRT bindings checks.
test-oldest: .venv/oldest/ready
	@.venv/oldest/bin/python -m pytest -p no:cacheprovider -n 2 \
		$(addprefix --ignore test/,$(OLDEST_IGNORED)) $(ARGS)

# The GPU tests and benchmark. GPU_PYTHON names an existing interpreter, such as a Jetson's.
gpu: $(if $(GPU_PYTHON),,.venv/ready-$(ROS_SOURCE)-test)
gpu: GPU_PYTHON ?= $(VENV)/bin/python
gpu: export PYTHONPATH := $(CURDIR)$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu:
	@$(GPU_PYTHON) -m pytest test/gpu $(ARGS)
	@! command -v compute-sanitizer > /dev/null || compute-sanitizer --error-exitcode 1 \
		--report-api-errors no $(GPU_PYTHON) -m pytest test/gpu/test_kernels.py
	@$(GPU_PYTHON) benchmarks/gpu.py

lint: .venv/ready-$(ROS_SOURCE)-test
	@$(VENV_ENV) python -m ruff check .
	@$(VENV_ENV) python -m ruff format --check .
	@$(VENV_ENV) python -m mypy
	@$(VENV_ENV) lint-imports

# Regenerates the parameter tables and config/stdnet.yaml from the settings' declarations.
docs: .venv/ready-$(ROS_SOURCE)
	@$(VENV_ENV) python scripts/write_settings.py

.venv/ready-$(ROS_SOURCE): $(SETUP_INPUTS)
	@scripts/develop.sh
	@touch $@

.venv/ready-$(ROS_SOURCE)-test: $(SETUP_INPUTS)
	@scripts/develop.sh train test
	@touch $@ .venv/ready-$(ROS_SOURCE)

.venv/oldest/ready: pyproject.toml Makefile
	@python=$$(PYTHON="$(PYTHON_3_10)" scripts/find_python.sh 3.10) && "$$python" -m venv .venv/oldest
	@touch .venv/COLCON_IGNORE
	@.venv/oldest/bin/python -m pip install --quiet --editable . "numpy==1.21.*" \
		"opencv-python-headless==4.5.4.*" hypothesis mypy pytest pytest-xdist \
		cv-bridge ros-jazzy-sensor-msgs
	@.venv/oldest/bin/python -c "import cv_bridge"  # its tests skip if the import fails
	@touch $@
