"""Publishers that alternate on one topic, on a simulated clock."""

import pytest

from da_fusion_ros.ros.node.publisher_conflicts import PublisherMonitor


def simulate_publishers(*streams):
    """Each stream is (first sequence number, rate in Hz, start time, end time), and stays in the graph afterwards.

    Return the monitor, and the stream index and the time of each message that it accepts.
    """
    events = sorted(
        (start_time + step / rate, index, first_number + step)
        for index, (first_number, rate, start_time, end_time) in enumerate(streams)
        for step in range(round((end_time - start_time) * rate))
    )
    monitor = PublisherMonitor()
    accepted = []
    for now, index, sequence_number in events:
        monitor.record_message(now, sequence_number, sum(start_time <= now for _, _, start_time, _ in streams))
        if monitor.is_settled:
            accepted.append((index, now))
    return monitor, accepted


@pytest.mark.parametrize(("first_number", "rate"), [(1, 30), (29, 30), (5000, 30), (1, 5), (5000, 0.5)])
def test_second_camera_is_never_accepted_and_is_reported(first_number, rate):
    monitor, accepted = simulate_publishers((1, 30, 0, 9), (first_number, rate, 1.01, 9))
    assert {index for index, _ in accepted} == {0}
    assert monitor.has_conflict(9)


def test_restart_beside_killed_publisher_resumes_after_one_second_without_report():
    monitor, accepted = simulate_publishers((1, 30, 0, 2), (1, 30, 3, 6))
    assert min(now for index, now in accepted if index == 1) == pytest.approx(4, abs=0.04)
    assert not monitor.has_conflict(6)
    assert monitor.lost_count == 0


def test_gaps_in_sequence_count_as_lost_messages():
    monitor = PublisherMonitor()
    for now, sequence_number in enumerate((7, 8, 11, 100, 1, 2)):
        monitor.record_message(now, sequence_number, 1)
    assert monitor.lost_count == 2 + 88


@pytest.mark.parametrize(("publisher_count", "is_settled"), [(1, True), (2, False)])
def test_without_sequence_numbers_publisher_count_decides(publisher_count, is_settled):
    monitor = PublisherMonitor()
    for now in range(10):
        monitor.record_message(now, None, publisher_count)
    assert monitor.is_settled == is_settled
    assert monitor.has_conflict(10) != is_settled
