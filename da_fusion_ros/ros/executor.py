"""Runs an executor's callbacks until a condition holds or a timeout expires."""

import time
from collections.abc import Callable

from rclpy.executors import Executor

POLL_INTERVAL_S = 0.05


def spin_until(executor: Executor, condition: Callable[[], object], timeout: float) -> bool:
    """Run callbacks until `condition()` is truthy. Return False if `timeout` seconds pass first."""
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        executor.spin_once(timeout_sec=POLL_INTERVAL_S)
    return True


def spin_for(executor: Executor, duration: float) -> None:
    """Run callbacks for `duration` seconds."""
    spin_until(executor, lambda: False, duration)
