"""Writes frames, TF and a robot description as a ROS 2 bag."""

import numpy as np
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from da_fusion_ros.geometry.boxes import compute_quaternion

TYPESTORE = get_typestore(Stores.ROS2_JAZZY)
OPTICAL_FRAME = "camera_color_optical_frame"


def build_message(name, *values, **named_values):
    package, _, type_name = name.partition("/")
    return TYPESTORE.types[f"{package}/msg/{type_name}"](*values, **named_values)


def build_header(stamp_s, frame_id):
    return build_message(
        "std_msgs/Header", build_message("builtin_interfaces/Time", *divmod(round(stamp_s * 1e9), 10**9)), frame_id
    )


def build_tf_message(stamp_s, transforms):
    """`transforms` maps (parent, child) to the child's 4x4 pose."""
    messages = []
    for (parent, child), pose in transforms.items():
        translation = build_message("geometry_msgs/Vector3", *pose[:3, 3])
        rotation = build_message("geometry_msgs/Quaternion", *compute_quaternion(pose[:3, :3]))
        transform = build_message("geometry_msgs/Transform", translation, rotation)
        messages.append(
            build_message("geometry_msgs/TransformStamped", build_header(stamp_s, parent), child, transform)
        )
    return build_message("tf2_msgs/TFMessage", messages)


def build_frame_messages(stamp_s, frame):
    """Return (topic, message) pairs."""
    header = build_header(stamp_s, OPTICAL_FRAME)
    height, width = frame.depth.shape

    def build_image(pixels, encoding):
        data = np.frombuffer(pixels.tobytes(), np.uint8)
        return build_message("sensor_msgs/Image", header, height, width, encoding, 0, len(data) // height, data)

    matrix = frame.intrinsics.matrix
    roi = build_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    calibration = (np.zeros(5), matrix.ravel(), np.eye(3).ravel(), np.c_[matrix, np.zeros(3)].ravel())
    info = build_message("sensor_msgs/CameraInfo", header, height, width, "plumb_bob", *calibration, 0, 0, roi)
    return [
        ("/color/camera_info", info),
        ("/color/image", build_image(frame.rgb, "rgb8")),
        ("/depth/image", build_image(frame.depth_mm, "16UC1")),
    ]


def write_bag(path, messages):
    """`messages` are (topic, message) pairs, in the order of recording."""
    connections = {}
    with Writer(path, version=9) as writer:
        for index, (topic, message) in enumerate(messages, 1):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=TYPESTORE)
            writer.write(connections[topic], index, TYPESTORE.serialize_cdr(message, message.__msgtype__))
    return path
