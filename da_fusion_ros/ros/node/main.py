"""Runs the segmenter node as a process."""

import os
import sys
import threading
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import TransitionCallbackReturn
from tqdm import tqdm

from da_fusion_ros.errors import DaFusionError, InputWarning
from da_fusion_ros.ros.dds import describe_dropped_profile, get_profile_path
from da_fusion_ros.ros.node.parameter_files import check_parameter_files
from da_fusion_ros.ros.node.segmenter_node import SegmenterNode
from da_fusion_ros.ros.process import initialize_ros


def run_node(ros_args: Sequence[str]) -> NoReturn:
    """Run the node until SIGINT or SIGTERM. An invalid parameter or a failure to configure raises `DaFusionError`."""
    # torch.export uses tqdm, whose default lock is a semaphore that multiprocessing reports as leaked after os._exit.
    tqdm.set_lock(threading.RLock())
    warnings.simplefilter("ignore", InputWarning)  # The diagnostics report them, with a throttle.
    with suppress(KeyboardInterrupt), initialize_ros(ros_args):
        node = SegmenterNode()
        try:
            check_parameter_files(ros_args, node.get_fully_qualified_name())
            _start_node(node)
            _spin_forever(node)
        finally:
            node.destroy_node()
    sys.stdout.flush()
    os._exit(0)  # A normal exit takes a second to unload torch, and aborts if the model is still running.


def _start_node(node: SegmenterNode) -> None:
    """The services appear last, so that a caller waits for them while the model loads, and not for a response."""
    if node.get_settings().autostart:
        if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
            raise DaFusionError(node.configure_error)
        node.trigger_activate()
    if not get_profile_path():
        node.get_logger().warning(f"the DDS profile is {describe_dropped_profile()}")
    node.segment_services.advertise()


def _spin_forever(node: SegmenterNode) -> NoReturn:
    """Run callbacks. An exception in one, such as a deserialisation error, is reported and is not fatal."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    while True:
        try:
            executor.spin()
        except Exception as error:
            node.diagnostics.report_problem("error", f"a callback failed with {type(error).__name__}: {error}")
