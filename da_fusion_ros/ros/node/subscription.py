"""A subscription that adopts the message type and the QoS of its topic's publishers."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rclpy.event_handler import SubscriptionEventCallbacks
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CameraInfo, CompressedImage, Image

from da_fusion_ros.ros.dds import PROFILE_PATH, get_profile_variable
from da_fusion_ros.ros.node.publisher_conflicts import PublisherMonitor
from da_fusion_ros.ros.presets import suggest_launch_arguments

IMAGE_TYPES = {"sensor_msgs/msg/Image": Image, "sensor_msgs/msg/CompressedImage": CompressedImage}
CAMERA_INFO_TYPES = {"sensor_msgs/msg/CameraInfo": CameraInfo}
QUEUE_DEPTH = 2


class SubscriptionConfig(NamedTuple):
    topic: str
    message_type: type
    is_best_effort: bool
    is_latched: bool


class AdaptiveSubscription:
    """`message_types` maps each accepted ROS type name to its class. The first applies while there is no publisher."""

    def __init__(
        self, node: Node, topic: str, message_types: Mapping[str, type], callback: Callable[[Any], object]
    ) -> None:
        self.base_topic = node.resolve_topic_name(topic)
        self.topic = self.base_topic
        """The subscribed topic: `base_topic` or one of its transport subtopics."""
        self.message_count = 0
        self.last_message_time: float | None = None
        """On the monotonic clock."""
        self.is_best_effort = False
        self.monitor = PublisherMonitor()
        self._node = node
        self._message_types = message_types
        self._callback = callback
        self._subscription: Any = None
        self._config: SubscriptionConfig | None = None

    def match_publishers(self, suffixes: Sequence[str] = ("",)) -> None:
        """Subscribe to the first `base_topic + suffix` that has a publisher, unless the subscription already fits."""
        for suffix in suffixes:
            topic = self.base_topic + suffix
            if publishers := self._get_publishers(topic):
                self._apply_config(self._select_config(topic, publishers))
                return
        if self._subscription is None:
            default_type = next(iter(self._message_types.values()))
            self._apply_config(
                SubscriptionConfig(self.base_topic, default_type, is_best_effort=False, is_latched=False)
            )

    def close(self) -> None:
        if self._subscription is not None:
            self._node.destroy_subscription(self._subscription)
        self._subscription = None
        self._config = None

    def diagnose_missing_messages(self) -> str:
        """Why no messages arrive, and what to change."""
        if not self._get_publishers(self.topic):
            if other_publishers := self._node.get_publishers_info_by_topic(self.topic):
                return f"{self.topic} has type {other_publishers[0].topic_type}, not {' or '.join(self._message_types)}"
            return f"nothing publishes {self.topic}; {suggest_launch_arguments(_list_image_topics(self._node))}"
        message = f"{self.topic} has a publisher, but nothing has arrived"
        if self.last_message_time is not None:
            message += f" for {time.monotonic() - self.last_message_time:.0f} s"
        if self.is_best_effort:
            message += "; its QoS is best effort, which loses large images"
        profile_assignment = f"{get_profile_variable()}={PROFILE_PATH}"
        return f"{message}; check that the driver is streaming, and start it with {profile_assignment}"

    def describe_publisher_conflict(self) -> str:
        """Which nodes publish on the topic at once, and what to change. Empty if there is no conflict."""
        if not self.monitor.has_conflict(time.monotonic()):
            return ""
        publishers = self._get_publishers(self.topic)
        names = sorted(f"{publisher.node_namespace.rstrip('/')}/{publisher.node_name}" for publisher in publishers)
        if len(names) < 2:
            return ""
        return (
            f"{self.topic} has {len(names)} publishers ({', '.join(names)}), whose frames would alternate; stop all "
            "but one, or give each camera its own namespace"
        )

    def _get_publishers(self, topic: str) -> list[Any]:
        """The endpoint information of the publishers on `topic` that have an accepted type."""
        publishers = self._node.get_publishers_info_by_topic(topic)
        return [publisher for publisher in publishers if publisher.topic_type in self._message_types]

    def _select_config(self, topic: str, publishers: list[Any]) -> SubscriptionConfig:
        message_type = self._message_types[publishers[0].topic_type]
        profiles = [publisher.qos_profile for publisher in publishers]
        # Prefer reliable: a best-effort subscription loses most images that span many datagrams.
        is_best_effort = any(profile.reliability == ReliabilityPolicy.BEST_EFFORT for profile in profiles)
        # A driver may publish CameraInfo once and latch it. A latched image would be stale.
        all_latched = all(profile.durability == DurabilityPolicy.TRANSIENT_LOCAL for profile in profiles)
        return SubscriptionConfig(topic, message_type, is_best_effort, all_latched and message_type is CameraInfo)

    def _apply_config(self, config: SubscriptionConfig) -> None:
        if config == self._config:
            return
        self.close()
        self._config = config
        self.monitor = PublisherMonitor()
        self.topic = config.topic
        self.is_best_effort = config.is_best_effort
        qos = QoSProfile(
            depth=QUEUE_DEPTH,
            reliability=ReliabilityPolicy.BEST_EFFORT if config.is_best_effort else ReliabilityPolicy.RELIABLE,
            durability=DurabilityPolicy.TRANSIENT_LOCAL if config.is_latched else DurabilityPolicy.VOLATILE,
        )
        # The default callbacks warn of a QoS mismatch, which the next call of match_publishers resolves.
        event_callbacks = SubscriptionEventCallbacks(use_default_callbacks=False)
        callback: Any = self._handle_message  # Jazzy's annotation lacks the form with the message info.
        self._subscription = self._node.create_subscription(
            config.message_type, config.topic, callback, qos, event_callbacks=event_callbacks
        )

    def _handle_message(self, message: Any, message_info: Mapping[str, Any]) -> None:
        self.message_count += 1
        self.last_message_time = time.monotonic()
        sequence_number = message_info.get("publication_sequence_number")
        self.monitor.record_message(self.last_message_time, sequence_number, self._subscription.get_publisher_count())
        self._callback(message)


def _list_image_topics(node: Node) -> set[str]:
    """The image topics that have a publisher, except a segmenter's outputs."""
    topics = {topic for topic, type_names in node.get_topic_names_and_types() if IMAGE_TYPES.keys() & type_names}
    return {topic for topic in topics if node.count_publishers(topic) and not topic.endswith(("/labels", "/overlay"))}
