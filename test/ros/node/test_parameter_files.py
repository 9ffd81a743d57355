"""Parameter files whose settings would not reach the node."""

import pytest
import yaml
from harness import run_da_fusion

# isort: split
from rclpy.node import Node

from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.node.parameter_files import check_parameter_files, read_parameter_file

NODE_NAME = "/bin/da_fusion"
WORKSPACE = {"ros__parameters": {"workspace": "0 1 0 1 0 1"}}
MODEL = {"ros__parameters": {"model": "fast"}}
SIM_TIME = {"ros__parameters": {"use_sim_time": True}}
DRIVER = {"ros__parameters": {"device": "/dev/video0", "fps": 30, "width": 640, "max_depths": 2}}


@pytest.fixture
def write_file(tmp_path):
    """A function that writes a parameter file, and returns the ROS arguments that load it."""

    def write(document):
        (tmp_path / "cell.yaml").write_text(yaml.dump(document))
        return ["--ros-args", "--params-file", str(tmp_path / "cell.yaml")]

    return write


@pytest.mark.parametrize(
    "pattern",
    ["/**", "/bin/da_fusion", "bin/da_fusion", "/*/da_fusion", "/**/da_fusion", "/bin/*", "da_fusion", "/*", "/bin/a"],
)
def test_file_is_rejected_exactly_when_rclpy_ignores_it(ros_context, write_file, pattern):
    arguments = write_file({pattern: WORKSPACE})
    node = Node("da_fusion", namespace="bin", context=ros_context, cli_args=arguments, start_parameter_services=False)
    is_applied = bool(node.declare_parameter("workspace", "").value)
    node.destroy_node()
    if is_applied:
        check_parameter_files(arguments, NODE_NAME)
    else:
        with pytest.raises(InputError, match=f"but this node is {NODE_NAME}"):
            check_parameter_files(arguments, NODE_NAME)


@pytest.mark.parametrize(
    ("document", "expected_message"),
    [
        ({"/**": SIM_TIME, "/wrist/da_fusion": WORKSPACE}, "is for /wrist/da_fusion,"),
        ({"/**": MODEL, "da_fusion": WORKSPACE}, "is for /da_fusion,"),
        ({"/**": MODEL, "bin": {"segmenter": WORKSPACE}}, "is for /bin/segmenter,"),
        ({"camera": DRIVER}, "is for /camera,"),
        (
            {"/**": {"ros__parameters": {"workspce": "0 1 0 1 0 1"}}},
            "sets workspce, which is no parameter; use workspace",
        ),
        ({"bin": {"da_fusion": WORKSPACE}, "/wrist/da_fusion": WORKSPACE}, None),
        ({"/**": MODEL, "/wrist/da_fusion": WORKSPACE}, None),
        ({"/**": SIM_TIME, "camera": DRIVER}, None),
        ({"/**": DRIVER}, None),
    ],
)
def test_shared_file_is_rejected_only_if_settings_are_lost(write_file, document, expected_message):
    if expected_message is None:
        check_parameter_files(write_file(document), NODE_NAME)
    else:
        with pytest.raises(InputError, match=expected_message):
            check_parameter_files(write_file(document), NODE_NAME)


def test_file_for_another_node_name_exits_with_one_line_error(write_file):
    process = run_da_fusion("node", *write_file({"da_fusion": WORKSPACE}), "-r", "__ns:=/bin")
    assert process.returncode == 1
    assert "is for /da_fusion, but this node is /bin/da_fusion" in process.stderr
    assert len(process.stderr.splitlines()) == 1


def test_a_value_that_is_left_out_is_not_an_empty_string(tmp_path):
    path = tmp_path / "cell.yaml"
    path.write_text('/**:\n  ros__parameters:\n    workspace: ""\n')
    assert read_parameter_file(path, NODE_NAME) == {"workspace": ""}
    path.write_text("/**:\n  ros__parameters:\n    workspace:\n")
    with pytest.raises(InputError, match="workspace must be of type str, not None"):
        read_parameter_file(path, NODE_NAME)
