"""The open segmentation requests, and the rule that assigns frames to them. Times are on the monotonic clock."""

import math
import threading
import time
from dataclasses import dataclass, field

from da_fusion_ros.ros.options import SegmentOptions

RETRY_INTERVAL_S = 0.25
"""A request with options skips frames for this long after a failure, which its own options may have caused."""


@dataclass(eq=False)
class SegmentRequest:
    """A call that waits up to `timeout` seconds for the result of a frame captured after `request_time`."""

    timeout: float
    options: SegmentOptions = field(default_factory=SegmentOptions)
    request_time: float = field(default_factory=time.monotonic)
    result_json: str | None = None
    error_message: str = ""
    """Why the last frame that was processed for it gave no result."""
    failure_time: float = -math.inf
    is_cancelled: bool = False
    """Whether the node was deactivated while it waited."""

    @property
    def deadline(self) -> float:
        return self.request_time + self.timeout

    @property
    def is_finished(self) -> bool:
        return self.result_json is not None or self.is_cancelled

    def record_failure(self, message: str) -> None:
        self.error_message = message
        self.failure_time = time.monotonic()

    def accepts_frame(self, capture_time: float) -> bool:
        if self.is_finished or capture_time < self.request_time:
            return False
        return self.options.is_empty or time.monotonic() - self.failure_time > RETRY_INTERVAL_S


class RequestQueue:
    """Thread-safe: the executor adds and removes requests, and the worker completes them."""

    def __init__(self) -> None:
        self._requests: list[SegmentRequest] = []
        self._lock = threading.Lock()

    def add(self, request: SegmentRequest) -> None:
        with self._lock:
            self._requests.append(request)

    def remove(self, request: SegmentRequest) -> None:
        with self._lock:
            self._requests.remove(request)

    def cancel_requests(self) -> None:
        with self._lock:
            for request in self._requests:
                request.is_cancelled = True

    def select_requests(self, capture_time: float) -> list[SegmentRequest]:
        """The requests that a frame serves. All have the same options, so that a stamp identifies one result.

        The oldest request chooses the options. One that has failed comes after the others, so that it blocks none.
        """
        with self._lock:
            eligible = [request for request in self._requests if request.accepts_frame(capture_time)]
        if not eligible:
            return []
        first = min(eligible, key=lambda request: max(request.request_time, request.failure_time))
        return [request for request in eligible if request.options == first.options]
