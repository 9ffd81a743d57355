"""Initialises rclpy for a process that handles large messages, and shuts it down on SIGINT or SIGTERM."""

import os
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import rclpy
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions

from da_fusion_ros.allocator import retain_freed_memory
from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.dds import get_profile_environment

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
FORCED_EXIT_TIMEOUT_S = 1.8


@contextmanager
def initialize_ros(ros_args: Sequence[str] = ()) -> Iterator[None]:
    """Run the body with rclpy initialised. The first SIGINT or SIGTERM raises KeyboardInterrupt in it."""
    os.environ.update(get_profile_environment())
    retain_freed_memory()
    try:
        rclpy.init(args=["da-fusion", *ros_args], signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        raise InputError(f"ROS could not start: {str(error).splitlines()[0]}") from error
    try:
        for signal_number in STOP_SIGNALS:
            signal.signal(signal_number, _handle_stop_signal)
        yield
    finally:
        rclpy.try_shutdown()


@contextmanager
def open_node(name: str, ros_args: Sequence[str] = (), namespace: str = "") -> Iterator[Node]:
    """Initialise ROS as `initialize_ros` does, and yield a node without parameter services."""
    with initialize_ros(ros_args):
        node = Node(name, namespace=namespace, start_parameter_services=False)
        try:
            yield node
        finally:
            node.destroy_node()


def _handle_stop_signal(*_: object) -> None:
    for signal_number in STOP_SIGNALS:  # Under `ros2 launch`, Ctrl-C delivers SIGINT twice.
        signal.signal(signal_number, lambda *_: None)
    exit_timer = threading.Timer(FORCED_EXIT_TIMEOUT_S, os._exit, [0])  # A library may catch the KeyboardInterrupt.
    exit_timer.daemon = True
    exit_timer.start()
    raise KeyboardInterrupt
