"""Collects rates, latencies and problems, and reports them in the log and on /diagnostics."""

import re
import statistics
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

DIAGNOSTICS_TOPIC = "/diagnostics"
QUEUE_DEPTH = 10
RESULT_RATE_KEY = "result rate (Hz)"
LOG_THROTTLE_S = 30.0
WINDOW_S = 3.0
"""The period that rates and medians cover, and for which a problem stays in the status."""


class ResultTiming(NamedTuple):
    """Seconds. `publish_time` is on the monotonic clock."""

    publish_time: float
    latency: float
    processing_duration: float


def get_status_values(status: DiagnosticStatus) -> dict[str, str]:
    """The key-value pairs of `status`, as a dictionary."""
    return {item.key: item.value for item in status.values}


class Diagnostics:
    """Thread-safe: both the executor and the worker call it. Times are on the monotonic clock."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._publisher = node.create_publisher(DiagnosticArray, DIAGNOSTICS_TOPIC, QUEUE_DEPTH)
        self._lock = threading.Lock()
        self._log_times: dict[str, float] = {}
        self._problems: dict[str, tuple[float, str]] = {}
        self._input_times: list[float] = []
        self._result_timings: list[ResultTiming] = []
        self._drop_counts: Counter[str] = Counter()
        self._result_count = 0
        self._last_result_values: Mapping[str, str] = {}
        self._last_result_warnings: Sequence[str] = ()

    def record_input(self) -> None:
        """Count one received image pair."""
        with self._lock:
            self._input_times.append(time.monotonic())

    def record_result(self, arrival_time: float, start_time: float) -> None:
        """Count one published result, whose pair arrived at `arrival_time` and was processed from `start_time`."""
        with self._lock:
            now = time.monotonic()
            self._result_timings.append(ResultTiming(now, now - arrival_time, now - start_time))
            self._result_count += 1

    def describe_last_result(self, values: Mapping[str, str], warnings: Sequence[str]) -> None:
        """Set the values and the warnings that the status has until the next result."""
        with self._lock:
            self._last_result_values = values
            self._last_result_warnings = warnings
        for warning in warnings:
            self._log_throttled(warning)

    def forget_last_result(self) -> None:
        self.describe_last_result({}, ())

    def record_drop(self, cause: str, count: int = 1) -> None:
        """Count frames that gave no complete result."""
        with self._lock:
            self._drop_counts[cause] += count

    def report_problem(self, cause: str, message: str) -> None:
        """Add a problem to the status and log it."""
        with self._lock:
            self._problems[cause] = (time.monotonic(), message)
        self._log_throttled(message)

    def publish_status(self, summary: str, node_values: Mapping[str, str]) -> None:
        """Publish `node_values` and the statistics. The message is `summary`, unless there are problems or warnings."""
        window_start = time.monotonic() - WINDOW_S
        with self._lock:
            self._input_times = [input_time for input_time in self._input_times if input_time > window_start]
            self._result_timings = [timing for timing in self._result_timings if timing.publish_time > window_start]
            problems = [message for report_time, message in self._problems.values() if report_time > window_start]
            has_results = bool(self._result_timings)
            warnings = self._last_result_warnings
            values = {**node_values, **self._last_result_values, **self._format_statistics()}

        if problems and not has_results:
            level = DiagnosticStatus.ERROR
        elif problems or warnings:
            level = DiagnosticStatus.WARN
        else:
            level = DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=level,
            name=self._node.get_fully_qualified_name(),
            hardware_id=node_values.get("device", "none"),
            message=" | ".join([*problems, *warnings]) or summary,
            values=[KeyValue(key=key, value=value) for key, value in values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _log_throttled(self, message: str) -> None:
        """Messages that differ only in numbers share one throttle."""
        now = time.monotonic()
        throttle_key = re.sub(r"[\d.]+", "", message)
        with self._lock:
            self._log_times = {
                key: log_time for key, log_time in self._log_times.items() if now - log_time < LOG_THROTTLE_S
            }
            is_throttled = throttle_key in self._log_times
            self._log_times.setdefault(throttle_key, now)
        if not is_throttled:
            self._node.get_logger().warning(message)

    def _format_statistics(self) -> dict[str, str]:
        """The caller holds the lock."""
        values = {
            "input rate (Hz)": f"{len(self._input_times) / WINDOW_S:.1f}",
            RESULT_RATE_KEY: f"{len(self._result_timings) / WINDOW_S:.1f}",
            "results": str(self._result_count),
        }
        for cause, count in sorted(self._drop_counts.items()):
            if count:
                values[f"dropped: {cause}"] = str(count)
        if self._result_timings:
            _, latencies, processing_durations = zip(*self._result_timings, strict=True)
            for name, durations in (("latency", latencies), ("processing", processing_durations)):
                values[f"{name} (ms)"] = f"{statistics.median(durations) * 1000:.1f}"
                values[f"worst {name} (ms)"] = f"{max(durations) * 1000:.1f}"
        return values
