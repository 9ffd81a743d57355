"""Publishes the frames of any source as a camera driver would."""

import time

from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Header

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.ros.messages import build_camera_messages
from da_fusion_ros.ros.presets import INPUT_TOPICS
from da_fusion_ros.sources import Source

QUEUE_DEPTH = 2
POLL_INTERVAL_S = 0.05
ACKNOWLEDGEMENT_TIMEOUT_S = 5
LOG_THROTTLE_S = 5


class CameraPublisher:
    """Publishes on the topics that the node subscribes to by default."""

    def __init__(self, node: Node, frame_id: str, qos: QoSProfile | int = QUEUE_DEPTH) -> None:
        self._node = node
        self._frame_id = frame_id
        color_topic, depth_topic, camera_info_topic = INPUT_TOPICS
        self._color_publisher = node.create_publisher(Image, color_topic, qos)
        self._depth_publisher = node.create_publisher(Image, depth_topic, qos)
        self._camera_info_publisher = node.create_publisher(CameraInfo, camera_info_topic, qos)
        self._publishers = (self._color_publisher, self._depth_publisher, self._camera_info_publisher)

    @property
    def has_subscribers(self) -> bool:
        """Whether each of the three topics has a subscriber."""
        return all(publisher.get_subscription_count() for publisher in self._publishers)

    def publish_frame(self, frame: Frame, latency: float = 0.0) -> None:
        """Publish `frame` with a stamp that is `latency` seconds in the past."""
        stamp = self._node.get_clock().now() - Duration(seconds=latency)
        self.publish_messages(*build_camera_messages(Header(stamp=stamp.to_msg(), frame_id=self._frame_id), frame))

    def publish_messages(self, color: Image, depth: Image | None, camera_info: CameraInfo) -> None:
        """Without `depth`, the frame's depth image is lost."""
        self._camera_info_publisher.publish(camera_info)  # First, as it may differ from the previous frame's.
        self._color_publisher.publish(color)
        if depth is not None:
            self._depth_publisher.publish(depth)

    def play_source(self, source: Source, rate: float, loop: bool, latency: float) -> None:
        """Publish a recording at `rate` Hz, or a live source at its own rate with `latency` taken off its stamps.

        Without `loop`, wait for subscribers first, and for their acknowledgements at the end.
        """
        topics = ", ".join(publisher.topic_name for publisher in self._publishers)
        self._node.get_logger().info(f"publishing {topics}")
        while not (loop or self.has_subscribers):
            time.sleep(POLL_INTERVAL_S)
        next_frame_time = time.monotonic()
        while True:
            frame_count = 0
            for frame in source.iter_frames(self._log_frame_error):
                if source.live:
                    self.publish_frame(frame, latency)
                else:
                    time.sleep(max(0, next_frame_time - time.monotonic()))
                    next_frame_time = max(next_frame_time + 1 / rate, time.monotonic())
                    self.publish_frame(frame)
                frame_count += 1
            if frame_count == 0:
                raise InputError("the source has no readable frame")
            if not loop:
                break
        for publisher in self._publishers:
            publisher.wait_for_all_acked(Duration(seconds=ACKNOWLEDGEMENT_TIMEOUT_S))

    def _log_frame_error(self, error: Exception) -> None:
        self._node.get_logger().warning(str(error), throttle_duration_sec=LOG_THROTTLE_S)
