"""The client of `da-fusion simulate`, which stands in for a robot. It imports neither MuJoCo nor torch."""

import json
import uuid
from typing import Any

from rclpy.qos import DurabilityPolicy, QoSProfile
from std_msgs.msg import String

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.grasping.grasp import Grasp, serialize_grasp
from da_fusion_ros.ros.executor import spin_until
from da_fusion_ros.ros.private_node import PrivateNodeOwner

SIMULATOR_NODE_NAME = "da_fusion_simulator"
REQUEST_TOPIC = f"{SIMULATOR_NODE_NAME}/pick"
REPORT_TOPIC = f"{SIMULATOR_NODE_NAME}/report"
REQUEST_QOS = QoSProfile(depth=10)
REPORT_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)
"""Latched, because the simulator may reply before it has discovered the subscription."""


class SimulatorError(DaFusionError):
    """The simulator did not execute a grasp. The message gives the cause."""


class SimulatedRobot(PrivateNodeOwner):
    """Like `Client`, it has its own context and executor, so it works without `rclpy.init`."""

    def __init__(self) -> None:
        super().__init__("simulated_robot")
        self._last_report: dict[str, Any] = {}
        self._publisher = self._node.create_publisher(String, REQUEST_TOPIC, REQUEST_QOS)
        self._node.create_subscription(String, REPORT_TOPIC, self._store_report, REPORT_QOS)

    def execute_grasp(self, grasp: Grasp, frame_id: str, timeout: float = 60.0) -> dict[str, Any]:
        """Execute `grasp`, whose poses are in `frame_id`, and return the fields of the simulator's `PickReport`."""
        if not spin_until(self._executor, self._publisher.get_subscription_count, timeout):
            raise SimulatorError(f"nothing subscribes to {self._publisher.topic_name}; start `da-fusion simulate`")
        request_id = uuid.uuid4().hex
        request = {"id": request_id, "frame_id": frame_id, "grasp": serialize_grasp(grasp)}
        self._publisher.publish(String(data=json.dumps(request)))
        if not spin_until(self._executor, lambda: self._last_report.get("id") == request_id, timeout):
            raise SimulatorError(f"the simulator did not report within timeout={timeout:g} s")
        if "error" in self._last_report:
            raise SimulatorError(self._last_report["error"])
        return self._last_report

    def _store_report(self, message: String) -> None:
        self._last_report = json.loads(message.data)
