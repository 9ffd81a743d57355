"""Which requests a frame serves, and when each is answered."""

import math

import pytest

from da_fusion_ros.ros.node.requests import RequestQueue, SegmentRequest
from da_fusion_ros.ros.node.responses import BATCH_INTERVAL_S, CLIENT_QUEUE_DEPTH, ResponseSchedule
from da_fusion_ros.ros.options import SegmentOptions


def build_queue(*option_values):
    """A queue with one request for each dictionary, made at the times 0, 1, 2..."""
    requests = [SegmentRequest(5, SegmentOptions.parse(values), index) for index, values in enumerate(option_values)]
    queue = RequestQueue()
    for request in requests:
        queue.add(request)
    return queue, requests


def test_frame_serves_earlier_requests_with_options_of_oldest():
    queue, requests = build_queue({"exclude": [1, 2]}, {}, {"exclude": [2, 1]}, {"exclude": [1, 2]})
    assert queue.select_requests(capture_time=2.5) == [requests[0], requests[2]]
    requests[0].result_json = "{}"
    assert queue.select_requests(capture_time=2.5) == [requests[1]]


def test_failing_request_does_not_block_others():
    queue, (failing, other) = build_queue({"workspace": "absent_frame 0 1 0 1 0 1"}, {})
    failing.failure_time = 2
    assert queue.select_requests(capture_time=3) == [other]
    queue.remove(other)
    assert queue.select_requests(capture_time=3) == [failing]


def simulate_responses(request_count, result_time=math.inf, is_batched=True):
    """The response times of simultaneous requests with a timeout of 5 s, which get a result at `result_time`."""
    schedule = ResponseSchedule(is_batched)
    requests = [SegmentRequest(5, request_time=index * 1e-4) for index in range(request_count)]
    for request in requests:
        schedule.add(request)
    response_times = []
    now = 0
    while len(response_times) < request_count:
        now = max(now, min(schedule.compute_next_due_time(), result_time))
        if now == result_time:
            result_time = math.inf
            for request in requests:
                request.result_json = "{}"
        response_times += [now] * len(schedule.take_due_requests(now))
    return response_times


@pytest.mark.parametrize("result_time", [0.1, math.inf])
@pytest.mark.parametrize("request_count", [1, 12, 35])
def test_responses_meet_deadline_and_fit_into_client_queue(request_count, result_time):
    times = simulate_responses(request_count, result_time)
    assert max(times) < 5
    assert min(times) == result_time or min(times) > 3.9
    for earlier, later in zip(times, times[CLIENT_QUEUE_DEPTH:], strict=False):
        assert later - earlier > 0.99 * BATCH_INTERVAL_S


def test_deadline_overrides_batching():
    assert max(simulate_responses(250, result_time=4)) < 5


def test_unbatched_responses_leave_with_result():
    assert simulate_responses(35, result_time=0.1, is_batched=False) == [0.1] * 35
