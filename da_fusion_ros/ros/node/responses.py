"""Decides when each open call is answered. It does not import ROS. Times are on the monotonic clock."""

import math
from collections import deque

from da_fusion_ros.ros.node.requests import SegmentRequest

CLIENT_QUEUE_DEPTH = 10
"""With the default QoS, a client holds this many responses, and a further one overwrites the oldest."""
BATCH_INTERVAL_S = 0.25
"""The time in which a client is assumed to empty its queue."""
DEADLINE_MARGIN_FRACTION = 0.05
MAX_DEADLINE_MARGIN_S = 0.5
"""A request expires this fraction of its timeout early, up to this maximum, so that the response arrives in time."""


class ResponseSchedule:
    """The open calls of one service. With `is_batched`, no more are answered at once than one client can hold."""

    def __init__(self, is_batched: bool) -> None:
        self._is_batched = is_batched
        self._requests: list[SegmentRequest] = []
        self._response_times = deque([-math.inf] * CLIENT_QUEUE_DEPTH, CLIENT_QUEUE_DEPTH)

    def add(self, request: SegmentRequest) -> None:
        self._requests.append(request)

    def take_due_requests(self, now: float) -> list[SegmentRequest]:
        """Remove and return the requests to answer at `now`: those that are finished, and those that expire."""
        due_requests = []
        for request in self._requests.copy():
            if self._compute_due_time(request) <= now:
                self._requests.remove(request)
                self._response_times.append(now)
                due_requests.append(request)
        return due_requests

    def compute_next_due_time(self) -> float:
        """Infinite if there is no open call."""
        return min(map(self._compute_due_time, self._requests), default=math.inf)

    def _compute_due_time(self, request: SegmentRequest) -> float:
        expiry_time = request.deadline - min(DEADLINE_MARGIN_FRACTION * request.timeout, MAX_DEADLINE_MARGIN_S)
        if not self._is_batched:
            return -math.inf if request.is_finished else expiry_time
        next_batch_time = self._response_times[0] + BATCH_INTERVAL_S
        if request.is_finished:
            return min(next_batch_time, expiry_time)
        # Of many requests that expire together, the first are answered early, to leave time for the later batches.
        follower_count = sum(0 < other.deadline - request.deadline < BATCH_INTERVAL_S for other in self._requests)
        early_time = expiry_time - BATCH_INTERVAL_S * (follower_count // CLIENT_QUEUE_DEPTH)
        earliest_time = request.request_time + request.timeout / 2
        return min(max(early_time, earliest_time, next_batch_time), expiry_time)
