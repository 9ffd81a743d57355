"""The client of the node's segmentation services, which returns NumPy arrays. It does not import torch.

with Client() as client:
    snapshot = client.segment()
snapshot.target.points, snapshot.scene.points
"""

import json
import threading
import time
from collections import deque
from collections.abc import Collection
from typing import Any

from builtin_interfaces.msg import Time
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image, PointCloud2

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.picking import Target
from da_fusion_ros.ros.executor import spin_until
from da_fusion_ros.ros.options import build_option_values
from da_fusion_ros.ros.private_node import PrivateNodeOwner
from da_fusion_ros.ros.settings import NODE_NAME
from da_fusion_ros.ros.snapshot import Snapshot, build_snapshot

__all__ = ["Client", "NoResultError", "Snapshot"]

DELIVERY_TIMEOUT_S = 2.0
"""The wait for a response's messages before a retry. The node may not have discovered the subscriptions yet."""
SUBSCRIPTION_DEPTH = 4
MESSAGE_BUFFER_SIZE = 8


class NoResultError(DaFusionError, TimeoutError):
    """The node returned no result. The message gives the cause."""


class Client(PrivateNodeOwner):
    """Has its own context and executor, so it works without `rclpy.init` and inside any callback.

    It is thread-safe, and makes one request at a time.
    """

    def __init__(self, node: str = NODE_NAME, domain_id: int | None = None) -> None:
        super().__init__("da_fusion_client", domain_id)
        self._lock = threading.Lock()
        self._service = self._node.create_client(SetParametersAtomically, f"{node}/segment_with_options")
        self._service_name = self._node.resolve_service_name(f"{node}/segment")
        self._scene_messages = self._subscribe_buffered(PointCloud2, f"{node}/scene")
        self._label_messages = self._subscribe_buffered(Image, f"{node}/labels")

    def segment(
        self,
        timeout: float = 15.0,
        *,
        exclude: Collection[int] = (),
        workspace: str | None = None,
        target: Target | None = None,
    ) -> Snapshot:
        """Return the objects of a frame captured after this call, or raise `NoResultError` within `timeout` seconds.

        The options apply to this request only. The ids in `exclude` are never the target, and remain obstacles.
        `workspace` replaces the node's. `target` is an id, "pick_order", "highest", or the point (x, y, z) of the
        target frame to be nearest to. An invalid option raises `InputError`.
        """
        deadline = time.monotonic() + timeout
        values = build_option_values(exclude, workspace, target)
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        request = SetParametersAtomically.Request(parameters=parameters)
        if not self._lock.acquire(timeout=max(timeout, 0)):
            raise NoResultError(f"other threads' requests have occupied this client for {timeout:g} s")
        try:
            self._wait_for_service(deadline, timeout)
            while time.monotonic() < deadline:
                if snapshot := self._request_snapshot(request, deadline):
                    return snapshot
        finally:
            self._lock.release()
        raise NoResultError(
            f"{self._service_name} responds, but its ~/scene and ~/labels did not arrive within {timeout:g} s"
        )

    def _subscribe_buffered(self, message_type: type, topic: str) -> deque[Any]:
        messages: deque[Any] = deque(maxlen=MESSAGE_BUFFER_SIZE)
        # rclpy inspects the callback's signature, which deque.append lacks in Python 3.12.
        self._node.create_subscription(
            message_type, topic, lambda message: messages.append(message), SUBSCRIPTION_DEPTH
        )
        return messages

    def _wait_for_service(self, deadline: float, timeout: float) -> None:
        if spin_until(self._executor, self._service.service_is_ready, deadline - time.monotonic()):
            return
        names = [name for name, _ in self._node.get_service_names_and_types()]
        other_names = [name for name in names if name.endswith("/segment") and name != self._service_name]
        hint = ", ".join(other_names) or "none; is the node running, and has it loaded its model?"
        raise NoResultError(f"no node provides {self._service_name} within {timeout:g} s; other segmenters: {hint}")

    def _call_service(self, request: SetParametersAtomically.Request, timeout: float) -> dict[str, Any]:
        """The parsed JSON of a successful response."""
        future = self._service.call_async(request)
        if not spin_until(self._executor, future.done, timeout):
            self._service.remove_pending_request(future)
            raise NoResultError(
                f"{self._service_name} gave no response in time; set timeout above the node's request_timeout"
            )
        result = future.result().result
        if not result.successful:
            raise NoResultError(result.reason)
        return json.loads(result.reason)

    def _request_snapshot(self, request: SetParametersAtomically.Request, deadline: float) -> Snapshot | None:
        """Call the service once. Return None if the messages with the response's stamp do not arrive."""
        self._scene_messages.clear()
        self._label_messages.clear()
        response = self._call_service(request, deadline - time.monotonic())
        stamp = Time(**response["stamp"])

        def find_messages() -> tuple[PointCloud2, Image] | None:
            scene = _find_by_stamp(self._scene_messages, stamp)
            labels = _find_by_stamp(self._label_messages, stamp)
            return (scene, labels) if scene and labels else None

        spin_until(self._executor, find_messages, min(deadline - time.monotonic(), DELIVERY_TIMEOUT_S))
        messages = find_messages()
        return None if messages is None else build_snapshot(response, *messages)


def _find_by_stamp(messages: deque[Any], stamp: Time) -> Any:
    """The newest message with `stamp`, or None."""
    return next((message for message in reversed(messages) if message.header.stamp == stamp), None)
