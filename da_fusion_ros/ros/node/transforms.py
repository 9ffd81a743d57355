"""Looks up poses at an image's stamp, and publishes the hand-eye calibration. The only importer of tf2_ros."""

import threading
import time
from typing import Any

import numpy as np
from geometry_msgs.msg import Transform, TransformStamped, Vector3
from rclpy.node import Node
from rclpy.time import Time

from da_fusion_ros.errors import DisconnectedFramesError, TransformError
from da_fusion_ros.geometry.boxes import build_pose_matrix
from da_fusion_ros.ros.messages import build_matrix_pose_message
from da_fusion_ros.ros.settings import HandEye

try:
    import tf2_ros
except ModuleNotFoundError:
    tf2_ros = None

MAX_TF_DELAY_S = 1.0
"""A lookup does not wait for TF that is further than this from the stamp: it is on another clock, or has stopped."""
POLL_INTERVAL_S = 0.002
MIN_STAMP_NS = 1
"""tf2 reads a stamp of 0 as a request for the latest transform."""


class _ReplaceableBuffer:
    """The listener's buffer. It replaces tf2's `Buffer.clear`, which from Lyrical on drops static transforms too."""

    def __init__(self) -> None:
        self.current = tf2_ros.Buffer()
        self._static_transforms: dict[str, tuple[TransformStamped, str]] = {}
        self._lock = threading.Lock()

    def set_transform(self, transform: TransformStamped, authority: str) -> None:
        self.current.set_transform(transform, authority)

    def set_transform_static(self, transform: TransformStamped, authority: str) -> None:
        with self._lock:
            self._static_transforms[transform.child_frame_id] = (transform, authority)
            self.current.set_transform_static(transform, authority)

    def drop_dynamic_transforms(self) -> None:
        buffer = tf2_ros.Buffer()
        with self._lock:
            for transform, authority in self._static_transforms.values():
                buffer.set_transform_static(transform, authority)
            self.current = buffer


class Transforms:
    """Subscribes to TF only from `start_listener` on, because a high-rate /tf is expensive in Python."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._buffer: Any = None
        self._listener: Any = None
        self._broadcaster: Any = None
        self.is_listener_requested = False
        """Whether a lookup has needed TF. Only the executor's thread may call `start_listener`."""
        self._connected_frames: set[tuple[str, str]] = set()
        """The (frame, source frame) pairs for which a lookup has succeeded."""

    def start_listener(self) -> None:
        """Subscribe to TF, unless that is done already or tf2_ros is not installed."""
        if tf2_ros and self._buffer is None:
            self._buffer = _ReplaceableBuffer()
            self._listener = tf2_ros.TransformListener(self._buffer, self._node)

    def clear_buffer(self) -> None:
        """Drop all but the static transforms. After time jumps back, tf2 would reject new transforms as old."""
        if self._buffer:
            self._buffer.drop_dynamic_transforms()

    def lookup_pose(self, frame: str, source_frame: str, stamp_ns: int, timeout: float = 0.0) -> np.ndarray:
        """The (4, 4) matrix that transforms points from `source_frame` into `frame` at `stamp_ns`.

        It waits up to `timeout` seconds for TF to reach the stamp, then raises a `TransformError`.
        """
        source_frame = source_frame.lstrip("/")
        if frame == source_frame:
            return np.eye(4)
        if not source_frame:
            raise DisconnectedFramesError(f"the colour image has no frame id, so it has no transform to {frame}")
        if self._buffer is None and tf2_ros:
            self.is_listener_requested = True
            raise DisconnectedFramesError(f"no transform from {source_frame} to {frame} has arrived yet")
        if self._buffer is None:
            raise DisconnectedFramesError(
                f"the transform from {source_frame} to {frame} needs tf2_ros: install ros-$ROS_DISTRO-tf2-ros-py"
            )
        try:
            transform = self._wait_for_transform(frame, source_frame, stamp_ns, timeout)
        except tf2_ros.TransformException:
            raise DisconnectedFramesError(
                f"TF does not join the camera's frame {source_frame} to {frame}; check the name, start the robot's "
                "driver, and attach the camera with hand_eye:='PARENT X Y Z QX QY QZ QW'"
            ) from None
        self._connected_frames.add((frame, source_frame))
        return _decode_transform(transform)

    def lookup_latest_pose(self, frame: str, source_frame: str) -> np.ndarray:
        """As `lookup_pose`, at the newest time that TF has. It is only for two frames that are fixed in the cell."""
        if self._buffer is None or not self._buffer.current.can_transform(frame, source_frame, Time()):
            raise DisconnectedFramesError(f"TF does not join {source_frame} to {frame}")
        return _decode_transform(self._buffer.current.lookup_transform_core(frame, source_frame, Time()).transform)

    def publish_hand_eye(self, hand_eye: HandEye, camera_link: str, optical_frame: str) -> None:
        """Publish `hand_eye` once. A TF frame has one parent, so the child is the root of the camera's tree."""
        if self._broadcaster:
            return
        if tf2_ros is None:
            raise DisconnectedFramesError("hand_eye needs tf2_ros: install ros-$ROS_DISTRO-tf2-ros-py")
        child_frame = hand_eye.child or optical_frame.lstrip("/")
        root_frame = camera_link or child_frame
        try:
            child_from_root = self.lookup_pose(child_frame, root_frame, MIN_STAMP_NS)
        except TransformError:
            raise DisconnectedFramesError(
                f"hand_eye waits for the camera driver's static transform from {root_frame!r} to {child_frame!r}; "
                "set camera_link to the root of the driver's frames, or to '' if it publishes none"
            ) from None
        message = TransformStamped(child_frame_id=root_frame)
        message.header.frame_id = hand_eye.parent
        message.header.stamp = self._node.get_clock().now().to_msg()
        message.transform = build_transform_message(hand_eye.pose @ child_from_root)
        self._buffer.set_transform_static(message, "hand_eye")
        self._broadcaster = tf2_ros.StaticTransformBroadcaster(self._node)
        self._broadcaster.sendTransform(message)

    def unpublish_hand_eye(self) -> None:
        """Destroy the calibration's publisher, so that another calibration can be published."""
        if self._broadcaster:
            self._node.destroy_publisher(self._broadcaster.pub_tf)
        self._broadcaster = None

    def _wait_for_transform(self, frame: str, source_frame: str, stamp_ns: int, timeout: float) -> Transform:
        deadline = time.monotonic() + timeout
        stamp = Time(nanoseconds=max(stamp_ns, MIN_STAMP_NS))
        while True:
            buffer = self._buffer.current
            try:
                return buffer.lookup_transform_core(frame, source_frame, stamp).transform
            except tf2_ros.ExtrapolationException:
                latest_ns = buffer.get_latest_common_time(frame, source_frame).nanoseconds
                tf_delay = (stamp_ns - latest_ns) / 1e9
                if abs(tf_delay) > MAX_TF_DELAY_S or time.monotonic() > deadline:
                    raise TransformError(_describe_tf_delay(frame, source_frame, tf_delay)) from None
            except tf2_ros.TransformException:
                # After `clear_buffer`, the frames are disconnected until the next transforms arrive.
                if (frame, source_frame) not in self._connected_frames or time.monotonic() > deadline:
                    raise
            time.sleep(POLL_INTERVAL_S)


def build_transform_message(pose: np.ndarray) -> Transform:
    """The message for a (4, 4) rigid transform."""
    x, y, z = pose[:3, 3].tolist()
    rotation = build_matrix_pose_message(pose).orientation
    return Transform(translation=Vector3(x=x, y=y, z=z), rotation=rotation)


def _decode_transform(transform: Transform) -> np.ndarray:
    translation = transform.translation
    rotation = transform.rotation
    return build_pose_matrix(
        (translation.x, translation.y, translation.z), (rotation.x, rotation.y, rotation.z, rotation.w)
    )


def _describe_tf_delay(frame: str, source_frame: str, tf_delay: float) -> str:
    """`tf_delay` is the image's stamp minus that of the newest transform, in seconds."""
    if abs(tf_delay) > MAX_TF_DELAY_S:
        advice = (
            "the camera and the robot are on different clocks (synchronise the hosts, or set use_sim_time on all "
            "nodes), or TF has stopped"
        )
    else:
        advice = "raise tf_timeout, or publish TF more often"
    direction = "after" if tf_delay > 0 else "before"
    return (
        f"the image is stamped {abs(tf_delay):.2f} s {direction} the newest transform from {source_frame} to {frame}: "
        f"{advice}"
    )
