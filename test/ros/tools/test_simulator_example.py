"""`da-fusion simulate`, the node with the released weights, and the example, as three processes."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")
pytest.importorskip("mujoco")

import trimesh

from da_fusion_ros import Grasp
from da_fusion_ros.ros.tools.simulated_robot import SimulatedRobot, SimulatorError
from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND, STARTUP_TIMEOUT_S, start_process

EXAMPLE_PATH = Path(__file__).parents[3] / "examples/empty_bin.py"


def test_example_empties_the_simulated_bin(tmp_path):
    trimesh.creation.box((0.1, 0.08, 0.06)).export(tmp_path / "box.stl")
    command = [*DA_FUSION_COMMAND, "simulate", "--meshes", tmp_path, "--objects", 2]
    with start_process(*command, stdout=subprocess.PIPE) as simulator:
        assert simulator.stdout.readline() == b"Start the node with:\n"
        _, *node_arguments = shlex.split(simulator.stdout.readline().decode())
        node_arguments += ["-p", "model:=fast", "-p", "threads:=1", "-p", f"request_timeout:={STARTUP_TIMEOUT_S}"]
        with start_process(*DA_FUSION_COMMAND, *node_arguments):
            example = subprocess.run(
                [sys.executable, EXAMPLE_PATH], capture_output=True, text=True, timeout=STARTUP_TIMEOUT_S
            )
        assert example.returncode == 0, example.stderr
        assert example.stdout.count(": gone") == 2, example.stdout

        with SimulatedRobot() as robot:
            grasp = Grasp(np.eye(4), np.eye(4), 1.0, 0.03)
            with pytest.raises(SimulatorError, match=r"frame_id must be container or .*, not 'base_link'"):
                robot.execute_grasp(grasp, "base_link")
            assert robot.execute_grasp(grasp, "container")["remaining_count"] == 0
    assert simulator.returncode == 0
