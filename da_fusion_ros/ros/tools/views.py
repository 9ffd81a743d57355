"""Receives a camera's frames from its topics, each with the camera's pose from TF."""

from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import numpy as np
from rclpy.executors import Executor, SingleThreadedExecutor
from rclpy.node import Node

from da_fusion_ros.errors import InputError, TransformError
from da_fusion_ros.frame import Frame
from da_fusion_ros.ros.executor import spin_until
from da_fusion_ros.ros.node.inputs import MATCH_INTERVAL_S, CameraInputs, ReceivedFrame
from da_fusion_ros.ros.node.transforms import Transforms, tf2_ros
from da_fusion_ros.ros.process import open_node
from da_fusion_ros.ros.processing import build_pose_lookup
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.sources.base import Loader, Source
from da_fusion_ros.sources.messages import get_stamp_ns


class ViewReceiver:
    """Runs `executor` while it waits. `timeout` applies to each wait, in seconds."""

    def __init__(
        self,
        node: Node,
        executor: Executor,
        transforms: Transforms,
        topics: Sequence[str],
        settings: NodeSettings,
        timeout: float,
    ) -> None:
        self._executor = executor
        self._transforms = transforms
        self.settings = settings
        self._timeout = timeout
        self._received: deque[ReceivedFrame] = deque(maxlen=1)
        self.inputs = CameraInputs(node, lambda: settings, self._received.append, topics)
        node.create_timer(MATCH_INTERVAL_S, self.inputs.match_publishers)

    def receive_frame(self) -> ReceivedFrame:
        """Return the next frame's messages. Raise InputError, with the cause, if there is none."""
        self._received.clear()
        spin_until(self._executor, lambda: self._received or self.inputs.describe_fault(), self._timeout)
        return self.get_latest_frame()

    def get_latest_frame(self) -> ReceivedFrame:
        """As `receive_frame`, without waiting."""
        if self.inputs.describe_fault() or not self._received:
            raise InputError(self.inputs.diagnose_missing_frames())
        return self._received[0]

    def decode_frame(self, received: ReceivedFrame) -> Frame:
        frame, warning = received.decode(self.settings)
        if warning:
            raise InputError(warning)
        return frame

    def wait_for_pose(self, received: ReceivedFrame, frame_id: str, hand_eye: str = "") -> np.ndarray:
        """Return the camera's (4, 4) pose in `frame_id` at the frame's stamp, or raise TransformError."""
        lookup_transform = partial(self._transforms.lookup_pose, stamp_ns=get_stamp_ns(received))
        lookup_pose = build_pose_lookup(lookup_transform, received.header.frame_id, hand_eye)

        def has_pose() -> bool:
            with suppress(TransformError):
                lookup_pose(frame_id)
                return True
            return False

        if tf2_ros:
            spin_until(self._executor, has_pose, self._timeout)
        return lookup_pose(frame_id)


class TopicSource(Source):
    """A receiver's frames as a live source. It raises InputError when they stop."""

    live = True

    def __init__(self, receiver: ViewReceiver) -> None:
        self._receiver = receiver

    def iter_loaders(self) -> Generator[tuple[str, Loader], None, None]:
        while True:
            received = self._receiver.receive_frame()
            yield str(get_stamp_ns(received)), partial(self._decode_frame, received)

    def _decode_frame(self, received: ReceivedFrame) -> Frame:
        return received.decode(self._receiver.settings)[0]


@contextmanager
def open_receiver(
    node_name: str,
    ros_args: Sequence[str],
    namespace: str,
    topics: Sequence[str],
    settings: NodeSettings,
    timeout: float,
) -> Iterator[ViewReceiver]:
    """Initialise ROS, and yield a receiver with a node of its own."""
    with open_node(node_name, ros_args, namespace) as node:
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        transforms = Transforms(node)
        transforms.start_listener()
        yield ViewReceiver(node, executor, transforms, topics, settings, timeout)
