"""Receives the robot's URDF, which robot_state_publisher latches on a topic."""

from typing import TYPE_CHECKING

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from da_fusion_ros.errors import InputError

if TYPE_CHECKING:
    from da_fusion_ros.segmenter import Segmenter

LATCHED_QOS = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


class RobotDescription:
    """The executor's thread stores the text, and the worker's thread loads it, which takes seconds."""

    def __init__(self, node: Node, topic: str) -> None:
        self._node = node
        self._text: str | None = None
        self._loaded_text: str | None = None
        self._subscription = node.create_subscription(String, topic, self._handle_message, LATCHED_QOS)

    def update_segmenter(self, segmenter: "Segmenter") -> None:
        """Raise InputError while there is no usable description, so that no frame has an unmasked arm."""
        text = self._text
        if text is None:
            raise InputError(
                f"no robot description has arrived on {self._subscription.topic_name}; start robot_state_publisher, "
                "or set robot_description to its topic or to a .urdf file"
            )
        if text != self._loaded_text:
            segmenter.load_robot(text)
            self._loaded_text = text

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)

    def _handle_message(self, message: String) -> None:
        self._text = message.data
