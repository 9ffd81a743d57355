# Every target creates .venv by itself, with uv and from requirements/lock.txt.
BIN := .venv/bin
LOCK := requirements/lock.txt
INSTALL_STAMP := .venv/.installed-$(or $(ROS_DISTRO),without-ros)
UV_VERSION := 0.14.1
LOCAL_UV := .tools/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))

# Tests of one file share a node process, so they stay in one worker.
PYTEST_OPTIONS ?= --numprocesses auto --maxprocesses 4 --dist loadfile

ifdef ROS_DISTRO
# rclpy imports only in the interpreter that ROS was built for, which the first line of the `ros2` script names.
PYTHON ?= $(shell $$(sed -n '1s/^..//p' "$$(command -v ros2)") -c 'import sys; print(sys.executable)')
else
PYTHON ?= $(shell cat .python-version)
endif

.PHONY: demo test lint setup venv lock

demo: setup
	$(BIN)/python -m da_fusion_ros.ros.tools.demo

test: setup
	$(BIN)/python -m pytest $(PYTEST_OPTIONS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Constructing a Segmenter converts the default model for this CPU, unless it is already cached.
setup: venv
	$(BIN)/python -c 'import da_fusion_ros; da_fusion_ros.Segmenter()'

venv: $(INSTALL_STAMP)

# LOCK_OPTIONS=--upgrade moves every library to its latest release.
lock: | $(UV)
	$(UV) pip compile --quiet --python-version $$(cat .python-version) --python-platform x86_64-manylinux_2_35 \
		--no-annotate --custom-compile-command 'make lock' $(LOCK_OPTIONS) \
		--extra dev setup.py requirements/jazzy.txt --output-file $(LOCK)

$(INSTALL_STAMP): $(LOCK) setup.py .python-version | $(UV)
ifdef ROS_DISTRO
	$(UV) venv --clear --python '$(or $(PYTHON),$(error ROS_DISTRO is set but ros2 was not found: set PYTHON to the interpreter of ROS))' --system-site-packages .venv
# ROS supplies rclpy and NumPy. Resolving into a copy of the lock keeps every pin that is compatible with that NumPy.
	$(BIN)/python -c 'import numpy; print(f"numpy=={numpy.__version__}")' > .venv/constraints.txt
	cp $(LOCK) .venv/lock.txt
	$(UV) pip compile --quiet --python $(BIN)/python --build-constraints $(LOCK) --constraints .venv/constraints.txt \
		--no-emit-package numpy --extra dev setup.py --output-file .venv/lock.txt
	$(UV) pip sync --python $(BIN)/python .venv/lock.txt
else
	$(UV) venv --clear --python '$(PYTHON)' .venv
	$(UV) pip sync --python $(BIN)/python $(LOCK)
endif
	$(UV) pip install --python $(BIN)/python --no-deps --no-build-isolation --editable .
	touch $@

# This runs outside the checkout, because pyenv's python3 fails here when it lacks the version in .python-version.
$(LOCAL_UV):
	cd / && python3 -m pip install --quiet --upgrade --target '$(CURDIR)/.tools' uv==$(UV_VERSION) \
		|| { echo 'Cannot install uv with pip. Install uv or python3-pip, then run make again.' >&2; exit 1; }
