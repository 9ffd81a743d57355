"""The topics, TF frames and launch arguments of each supported camera driver."""

import re
from dataclasses import dataclass, field

from da_fusion_ros.errors import InputError

INPUT_TOPICS = ("color/image", "depth/image", "color/camera_info")
"""The node's subscriptions, before remapping."""
INPUT_NAMES = ("color", "depth", "camera_info")
"""The launch argument and the diagnostic key of each input topic."""
DEFAULT_CAMERA_NAME = "camera"
MAX_SUGGESTED_TOPICS = 12


@dataclass(frozen=True)
class CameraPreset:
    """Each string is a template for `format_template`: `{name}` is the camera's name, `{prefix}` as described there."""

    topics: tuple[str, ...] = INPUT_TOPICS
    optical_frame: str = "{name}_color_optical_frame"
    camera_link: str = ""
    package: str = ""
    launch_file: str = ""
    executable: str = ""
    """Set for a driver that is started as a node in the camera's namespace, instead of through its launch file."""
    arguments: dict[str, str] = field(default_factory=dict)
    """The launch file's arguments, or the node's parameters, as YAML."""
    serial_argument: str = ""
    serial_format: str = "'{serial}'"
    """Keeps a serial of digits from being parsed as a number."""
    stamps_on_arrival: bool = False
    """Whether the driver stamps an image with the time at which it reached the host, not that of its exposure."""


PRESETS = {
    "generic": CameraPreset(),
    "realsense": CameraPreset(
        (
            "/{name}/{name}/color/image_raw",
            "/{name}/{name}/aligned_depth_to_color/image_raw",
            "/{name}/{name}/color/camera_info",
        ),
        camera_link="{name}_link",
        package="realsense2_camera",
        launch_file="rs_launch.py",
        arguments={
            "camera_namespace": "{name}",
            "camera_name": "{name}",
            "align_depth.enable": "true",
            "enable_sync": "true",
        },
        serial_argument="serial_no",
        serial_format="_{serial}",  # launch_ros drops the quotes when it writes a parameter file.
    ),
    "azure_kinect": CameraPreset(
        ("{prefix}/rgb/image_raw", "{prefix}/depth_to_rgb/image_raw", "{prefix}/rgb/camera_info"),
        optical_frame="rgb_camera_link",
        camera_link="camera_base",
        package="azure_kinect_ros_driver",
        executable="node",  # Its launch file has no way to pass a serial such as 000123456789 as a string.
        arguments={
            "color_enabled": "true",
            "color_resolution": "720P",
            "depth_mode": "NFOV_UNBINNED",
            "fps": "15",
            "point_cloud": "false",
            "rgb_point_cloud": "false",
        },
        serial_argument="sensor_sn",
        stamps_on_arrival=True,
    ),
    "femto_bolt": CameraPreset(
        ("/{name}/color/image_raw", "/{name}/depth/image_raw", "/{name}/color/camera_info"),
        camera_link="{name}_link",
        package="orbbec_camera",
        launch_file="femto_bolt.launch.py",
        arguments={"camera_name": "{name}", "depth_registration": "true"},
        serial_argument="serial_number",
    ),
}


def parse_namespace(text: str) -> str:
    """Strip the slashes from a namespace. It must be one identifier, as it also names the camera and its TF frames."""
    namespace = text.strip("/")
    if not re.fullmatch(r"([A-Za-z]\w*)?", namespace, re.ASCII):
        raise InputError(f"namespace must be one word of letters, digits and underscores, not {text!r}")
    return namespace


def format_template(template: str, namespace: str = "", starts_driver: bool = False) -> str:
    """Format a preset's string for the camera in `namespace`.

    `{prefix}` is the namespace of a driver that has no camera name. It has one only if the launch file starts it.
    """
    name = namespace or DEFAULT_CAMERA_NAME
    prefix = f"/{name}" if starts_driver else ""
    return template.format(name=name, prefix=prefix)


def is_stamped_on_arrival(frame_id: str) -> bool:
    """Whether `frame_id`, with any prefix, is the optical frame of a driver that stamps images on arrival."""
    return any(preset.stamps_on_arrival and frame_id.endswith(preset.optical_frame) for preset in PRESETS.values())


def suggest_launch_arguments(image_topics: set[str]) -> str:
    """A message that names the launch arguments for `image_topics`, the image topics that have a publisher."""
    if not image_topics:
        return "no image topic has a publisher: start the camera (driver:=true), and compare ROS_DOMAIN_ID on each host"
    namespaces = ["", *sorted({topic.split("/")[1] for topic in image_topics})]
    suggestions = [_suggest_preset(camera, namespace, image_topics) for camera in PRESETS for namespace in namespaces]
    if any(suggestions):
        return "; ".join(filter(None, suggestions))
    candidates = {topic for topic in image_topics if re.search("color|rgb|depth", topic)} or image_topics
    topic_list = ", ".join(sorted(candidates)[:MAX_SUGGESTED_TOPICS])
    return f"the published image topics are {topic_list}: launch with color:=, depth:=, camera_info:="


def _suggest_preset(camera: str, namespace: str, image_topics: set[str]) -> str:
    """The launch arguments for the driver of `camera` in `namespace`. Empty if its topics are not published."""
    templates = PRESETS[camera].topics
    topics = [format_template(template, namespace, starts_driver=bool(namespace)) for template in templates]
    color, depth, _ = topics
    is_default_namespace = namespace == DEFAULT_CAMERA_NAME and color == format_template(templates[0])
    if color not in image_topics or is_default_namespace:
        return ""
    arguments = f"camera:={camera} namespace:={namespace}" if namespace else f"camera:={camera}"
    if color != format_template(templates[0], namespace):
        arguments += "".join(f" {name}:={topic}" for name, topic in zip(INPUT_NAMES, topics, strict=True))
    if depth in image_topics:
        return f"{color} and {depth} match a preset: launch with {arguments}"
    if camera == "realsense":
        return f"{color} has no aligned depth: start the driver with align_depth.enable:=true, and use {arguments}"
    return ""
