import numpy as np
import pytest

pytest.importorskip("rosbags")

from cell_bags import build_tf_message
from cell_scenes import build_pose

from da_fusion_ros.errors import DisconnectedFramesError, TransformError
from da_fusion_ros.sources.transforms import TransformTree

CAMERA_POSE = build_pose((0, 0.1, 0), (0.3, 0, 0))
STATIC = build_tf_message(0, {("/tool0", "camera"): CAMERA_POSE, ("base_link", "bin"): build_pose((0.5, 0, 0))})
MOVING = [
    build_tf_message(12, {("base_link", "tool0"): build_pose((0.4, 0, 0), (0, 0, np.radians(-160)))}),
    build_tf_message(10, {("base_link", "tool0"): build_pose((0, 0, 0), (0, 0, np.radians(160)))}),
]


@pytest.fixture
def tree():
    tree = TransformTree()
    for message in (STATIC, *MOVING):
        for transform in message.transforms:
            tree.add_transform(transform, is_static=message is STATIC)
    return tree


def test_pose_is_interpolated_along_the_shorter_arc(tree):
    expected = build_pose((-0.4, 0, 0), (0, 0, np.radians(170))) @ CAMERA_POSE
    assert tree.lookup_pose("bin", "camera", 10_500_000_000) == pytest.approx(expected)


def test_pose_is_never_extrapolated(tree):
    with pytest.raises(TransformError, match=r"stamped 13.000 s, but /tf has tool0 only from 10.000 to 12.000 s"):
        tree.lookup_pose("base_link", "camera", 13 * 10**9)
    assert tree.lookup_pose("tool0", "camera", 13 * 10**9) == pytest.approx(CAMERA_POSE)


def test_unknown_frame_is_disconnected(tree):
    with pytest.raises(DisconnectedFramesError, match="from camera to world"):
        tree.lookup_pose("world", "camera", 11 * 10**9)


def test_lookup_equals_that_of_tf2(tree):
    tf2_ros = pytest.importorskip("tf2_ros")
    from cell_bags import TYPESTORE
    from rclpy.serialization import deserialize_message
    from rclpy.time import Time
    from tf2_msgs.msg import TFMessage

    from da_fusion_ros.ros.node.transforms import _decode_transform

    buffer = tf2_ros.Buffer()
    for message in (STATIC, *MOVING):
        data = bytes(TYPESTORE.serialize_cdr(message, message.__msgtype__))
        for transform in deserialize_message(data, TFMessage).transforms:
            (buffer.set_transform_static if message is STATIC else buffer.set_transform)(transform, "test")
    for stamp_ns in (10 * 10**9, 11_300_000_000, 12 * 10**9):
        expected = _decode_transform(
            buffer.lookup_transform_core("bin", "camera", Time(nanoseconds=stamp_ns)).transform
        )
        assert tree.lookup_pose("bin", "camera", stamp_ns) == pytest.approx(expected, abs=1e-6)
