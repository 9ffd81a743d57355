"""The launch file under the real `ros2 launch`. The drivers and rviz are stubs that print their arguments."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from harness import REPOSITORY_ROOT, STUB_COMMAND, TIMEOUT_S, Harness

pytest.importorskip("ros2launch")

from rcl_interfaces.srv import GetParameters
from rclpy.parameter import parameter_value_to_python

from da_fusion_ros.ros.dds import PROFILE_VARIABLES, get_profile_variable
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.ros.presets import PRESETS

LAUNCH_COMMAND = (shutil.which("ros2"), "launch", REPOSITORY_ROOT / "launch/da_fusion.launch.py")
STUB_DRIVER_LAUNCH_FILE = """
import json, launch
def print_context(context):
    print("DRIVER", json.dumps([context.launch_configurations, dict(context.environment)], default=str), flush=True)
def generate_launch_description():
    return launch.LaunchDescription([launch.actions.OpaqueFunction(function=print_context)])
"""
STUB_DRIVER_NODE = f"""#!{sys.executable}
import json, os, rclpy
rclpy.init()
node = rclpy.create_node("driver", automatically_declare_parameters_from_overrides=True)
values = {{name: parameter.value for name, parameter in node.get_parameters_by_prefix("").items()}}
print("DRIVER", json.dumps([values | {{"namespace": node.get_namespace()}}, dict(os.environ)]), flush=True)
"""
SERIAL = "012345678901"
"""Python's YAML reads this as a string and writes it unquoted, and rcl then reads it as a double."""

CELL_LAUNCH_FILE = f"""
from launch import LaunchDescription, actions
from launch.launch_description_sources import PythonLaunchDescriptionSource
def generate_launch_description():
    source = PythonLaunchDescriptionSource({str(LAUNCH_COMMAND[2])!r})
    include = actions.IncludeLaunchDescription(source, launch_arguments=[("min_depth", "5"), ("use_sim_time", "True")])
    robot_driver = "until [ -e $ROS_LOG_DIR/stop ]; do sleep 0.1; done; echo robot stopped normally"
    return LaunchDescription([
        actions.ExecuteProcess(cmd=["sh", "-c", robot_driver], output="screen"),
        actions.GroupAction([actions.ResetLaunchConfigurations(), include]),
    ])
"""


@pytest.fixture(autouse=True)
def ament_prefix(tmp_path, monkeypatch):
    """An ament prefix with stubs for the segmenter, rviz and each camera driver."""

    def install_file(package, directory, name, text):
        path = tmp_path / directory / package / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        index_directory = tmp_path / "share/ament_index/resource_index/packages"
        index_directory.mkdir(parents=True, exist_ok=True)
        (index_directory / package).touch()

    install_file("da_fusion_ros", "lib", "segmenter", f'#!/bin/sh\nexec {shlex.join(map(str, STUB_COMMAND))} node "$@"')
    install_file("rviz2", "lib", "rviz2", '#!/bin/sh\necho "$@" > "$ROS_LOG_DIR/rviz"')
    for preset in PRESETS.values():
        if preset.executable:
            install_file(preset.package, "lib", preset.executable, STUB_DRIVER_NODE)
            install_file(preset.package, "share", "package.xml", "")
        elif preset.package:
            install_file(preset.package, "share", f"launch/{preset.launch_file}", STUB_DRIVER_LAUNCH_FILE)
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("ROS_LOG_DIR", str(tmp_path))
    for name in PROFILE_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def get_parameters(harness, *names):
    response = harness.call_service(GetParameters, "get_parameters", GetParameters.Request(names=names))
    return [parameter_value_to_python(value) for value in response.values]


def get_driver_context(harness):
    """The launch arguments or parameters, and the environment, that the stub driver printed."""
    match = harness.wait_until(lambda: re.search("DRIVER (.*)\n", harness.log))
    return json.loads(match[1])


def test_three_cameras_and_drivers_run_concurrently(tmp_path):
    with ExitStack() as exit_stack:
        realsense = Harness(exit_stack, "wrist")
        kinect = Harness(exit_stack, "bin")
        femto = Harness(exit_stack, "side")
        realsense.start_process(
            *LAUNCH_COMMAND, "camera:=realsense", "namespace:=wrist", "driver:=true", f"serial:={SERIAL}", "rviz:=true"
        )
        kinect.start_process(
            *LAUNCH_COMMAND, "camera:=azure_kinect", "namespace:=bin", "driver:=true", f"serial:={SERIAL}"
        )
        femto.start_process(*LAUNCH_COMMAND, "camera:=femto_bolt", "namespace:=side", "driver:=true")
        realsense.connect_camera(
            topics=["wrist/color/image_raw", "wrist/aligned_depth_to_color/image_raw", "wrist/color/camera_info"]
        )
        kinect.connect_camera(topics=["rgb/image_raw", "depth_to_rgb/image_raw", "rgb/camera_info"])
        femto.connect_camera(topics=["color/image_raw", "depth/image_raw", "color/camera_info"])
        for harness in (realsense, kinect, femto):
            assert harness.wait_for_outputs("target")[0].width

        arguments, environment = get_driver_context(realsense)
        assert arguments["align_depth.enable"] == "true"
        assert arguments["camera_name"] == "wrist"
        assert arguments["serial_no"] == f"_{SERIAL}"
        assert "threads" not in arguments
        assert environment["ROS_DOMAIN_ID"] == os.environ["ROS_DOMAIN_ID"]
        assert Path(environment[get_profile_variable()]).is_file()
        arguments, _ = get_driver_context(kinect)
        assert arguments["sensor_sn"] == SERIAL
        assert arguments["color_enabled"] is True
        assert (arguments["color_resolution"], arguments["fps"]) == ("720P", 15)
        assert arguments["namespace"] == "/bin"
        arguments, _ = get_driver_context(femto)
        assert arguments["depth_registration"] == "true"
        assert get_parameters(realsense, "camera_link") == ["wrist_link"]
        assert "da_fusion.rviz -f wrist_color_optical_frame" in (tmp_path / "rviz").read_text()

        realsense.process.send_signal(signal.SIGINT)
        assert realsense.process.wait(TIMEOUT_S) == 0
        assert "process has died" not in realsense.log


def test_failure_of_included_node_does_not_stop_parent_launch(tmp_path):
    (tmp_path / "cell.launch.py").write_text(CELL_LAUNCH_FILE)
    with ExitStack() as exit_stack:
        harness = Harness(exit_stack)
        harness.start_process(*LAUNCH_COMMAND[:2], tmp_path / "cell.launch.py", "max_depth:=100")
        harness.wait_until(lambda: "process has died" in harness.log)
        assert "must be less than max_depth (3.0)" in harness.log
        (tmp_path / "stop").touch()
        assert harness.process.wait(TIMEOUT_S) == 0
        assert "robot stopped normally" in harness.log


def test_arguments_override_parameter_file_and_strings_are_not_parsed():
    with ExitStack() as exit_stack:
        harness = Harness(exit_stack)
        hand_eye = "tool0 0 -0.06 0.04 0 0 0 1"
        harness.start_process(
            *LAUNCH_COMMAND,
            f"namespace:={harness.namespace}",
            "camera:=azure_kinect",
            "color:=/my/rgb",
            f"hand_eye:={hand_eye}",
            "params_file:=d435_on_wrist",
            "max_depth:=2",
            "model:=007: [a] #b",
            "world_frame:=''",
        )
        status_values = get_status_values(harness.wait_for_status())
        assert status_values["color"] == "/my/rgb"
        assert status_values["depth"] == "/depth_to_rgb/image_raw"
        values = get_parameters(harness, "min_depth", "max_depth", "model", "world_frame", "hand_eye")
        assert values == [0.2, 2.0, "007: [a] #b", "", hand_eye]


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("params_file:=absent.yaml", "there is no file absent.yaml"),
        ("driver:=true", "needs camera:="),
        ("max_depth:=far", "max_depth must be of type float"),
        ("min_depth:=5", "must be less than max_depth"),
    ],
)
def test_invalid_argument_fails_launch_with_cause(argument, expected_message):
    process = subprocess.run([*LAUNCH_COMMAND, argument], capture_output=True, text=True, timeout=TIMEOUT_S)
    assert process.returncode != 0
    assert expected_message in process.stdout + process.stderr
