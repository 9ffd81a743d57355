"""Starts the segmenter for one camera, optionally with the camera's driver and rviz.

ros2 launch da_fusion_ros da_fusion.launch.py camera:=realsense rviz:=true
"""

import os
import re
import sys

from ament_index_python.packages import PackageNotFoundError, get_package_share_directory
from launch.actions import (
    DeclareLaunchArgument,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    ResetLaunchConfigurations,
    SetEnvironmentVariable,
    Shutdown,
)
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node

from da_fusion_ros.errors import InputError
from da_fusion_ros.paths import get_package_path
from da_fusion_ros.ros.dds import get_profile_environment
from da_fusion_ros.ros.presets import INPUT_NAMES, INPUT_TOPICS, PRESETS, format_template, parse_namespace
from da_fusion_ros.ros.settings import NODE_NAME, NodeSettings
from launch import LaunchDescription

BOOLEANS = {"true": True, "false": False, "True": True, "False": False}
UNSET = "default"
"""The default of each node parameter's argument. It leaves the value to the parameter file or to the node."""


def generate_launch_description():
    arguments = [
        declare_argument("camera", "generic", "The preset that gives the camera's topics", list(PRESETS)),
        declare_argument("driver", "false", "Also start the camera's driver, with aligned depth", list(BOOLEANS)),
        declare_argument("serial", "", "The serial number of the camera that the driver opens"),
        declare_argument("namespace", "", "The node's namespace, and the camera's name"),
        *(declare_argument(name, "", f"The {name} topic; it overrides the preset's") for name in INPUT_NAMES),
        declare_argument("params_file", "", "A parameter file: a path, or the name of one in the package's config/"),
        declare_argument("rviz", "false", "Also start rviz", list(BOOLEANS)),
        declare_argument("use_sim_time", "false", "Take the time from /clock", list(BOOLEANS)),
        *(declare_argument(setting.name, UNSET, setting.description) for setting in NodeSettings.get_declarations()),
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=build_actions)])


def declare_argument(name, default, description, choices=None):
    return DeclareLaunchArgument(name, default_value=default, description=description, choices=choices)


def build_actions(context):
    arguments = context.launch_configurations
    preset = PRESETS[arguments["camera"]]
    namespace = parse_namespace(arguments["namespace"])
    actions = [build_segmenter_action(arguments, preset, namespace)]
    if BOOLEANS[arguments["driver"]]:
        actions.insert(0, build_driver_action(arguments, preset, namespace))
    if BOOLEANS[arguments["rviz"]]:
        actions.append(build_rviz_action(arguments, preset, namespace))
    return actions


def build_segmenter_action(arguments, preset, namespace):
    """Launch arguments override the parameter file, which overrides the preset."""
    remappings = []
    for name, node_topic, template in zip(INPUT_NAMES, INPUT_TOPICS, preset.topics, strict=True):
        preset_topic = format_template(template, namespace, starts_driver=BOOLEANS[arguments["driver"]])
        remappings.append((node_topic, arguments[name] or preset_topic))

    overrides = {"use_sim_time": BOOLEANS[arguments["use_sim_time"]]}
    for setting in NodeSettings.get_declarations():
        if arguments[setting.name] != UNSET:
            overrides[setting.name] = parse_setting(setting, arguments[setting.name])
    parameter_files = [find_parameter_file(arguments["params_file"])] if arguments["params_file"] else []

    return Node(
        package="da_fusion_ros",
        executable="segmenter",
        name=NODE_NAME,  # With the full name known, the overrides also win over a file that addresses the node by name.
        namespace=namespace,
        ros_arguments=["-p", f"camera_link:='{format_template(preset.camera_link, namespace)}'"],
        parameters=[*parameter_files, overrides],
        remappings=remappings,
        output="screen",
        on_exit=handle_segmenter_exit if is_top_level() else None,
    )


def build_driver_action(arguments, preset, namespace):
    serial = arguments["serial"]
    if not preset.package:
        raise InputError("driver:=true needs camera:= to name a camera")
    if not re.fullmatch(r"\w*", serial):
        raise InputError(f"serial must be letters and digits, not {serial!r}")
    try:
        share_directory = get_package_share_directory(preset.package)
    except PackageNotFoundError:
        raise InputError(f"driver:=true needs the ROS package {preset.package}, which is not installed") from None
    driver_arguments = {name: format_template(template, namespace) for name, template in preset.arguments.items()}
    if serial:
        driver_arguments[preset.serial_argument] = preset.serial_format.format(serial=serial)

    # GroupAction(forwarding=False) would also reset the environment, and with it ROS_DOMAIN_ID.
    actions = [ResetLaunchConfigurations()]
    actions += [SetEnvironmentVariable(name, value) for name, value in get_profile_environment().items()]
    if preset.executable:
        actions.append(build_driver_node(preset, namespace, driver_arguments))
    else:
        source = PythonLaunchDescriptionSource(os.path.join(share_directory, "launch", preset.launch_file))
        actions.append(IncludeLaunchDescription(source, launch_arguments=driver_arguments.items()))
    return GroupAction(actions)


def build_driver_node(preset, namespace, parameters):
    """The parameters go on the command line, which keeps their quotes."""
    return Node(
        package=preset.package,
        executable=preset.executable,
        namespace=format_template("{name}", namespace),
        ros_arguments=[argument for name, value in parameters.items() for argument in ("-p", f"{name}:={value}")],
        output="screen",
    )


def build_rviz_action(arguments, preset, namespace):
    config_path = get_package_path("config/da_fusion.rviz")
    fixed_frame = format_template(preset.optical_frame, namespace)
    return Node(
        package="rviz2",
        executable="rviz2",
        namespace=namespace,
        arguments=["-d", str(config_path), "-f", fixed_frame],
        parameters=[{"use_sim_time": BOOLEANS[arguments["use_sim_time"]]}],
    )


def is_top_level():
    """Whether the command line names this file. Otherwise another file includes it, and may run a robot's driver."""
    arguments = sys.argv[1:]
    if "da_fusion_ros" in arguments and os.path.basename(__file__) in arguments:
        return True
    return any(os.path.isfile(argument) and os.path.samefile(argument, __file__) for argument in arguments)


def handle_segmenter_exit(event, context):
    """Shut down the driver and rviz with the segmenter, and fail the launch if the segmenter failed."""
    if context.is_shutdown:
        return None
    if event.returncode:
        raise InputError(f"the segmenter exited with status {event.returncode}; its error message is above")
    return Shutdown(reason="the segmenter exited")


def parse_setting(setting, text):
    """Convert an argument to the type of `setting`. `''` is the empty string, which `ros2 launch` cannot pass."""
    value_type = type(setting.default)
    if value_type is str:
        return "" if text == "''" else text
    try:
        value = BOOLEANS[text.lower()] if value_type is bool else value_type(text)
    except (KeyError, ValueError):
        value = text  # The validation rejects it, with the expected type in the message.
    return setting.validate(value)


def find_parameter_file(name):
    """Resolve a path, or a name in config/. For a missing file, launch_ros would warn and run with no workspace."""
    config_directory = get_package_path("config")
    for path in (os.path.expanduser(name), config_directory / name, config_directory / f"{name}.yaml"):
        if os.path.isfile(path):
            return str(path)
    raise InputError(f"params_file: there is no file {name}")
