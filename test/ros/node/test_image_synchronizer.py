"""Pairing and capture times, on simulated clocks."""

import pytest

from da_fusion_ros.ros.node.pairing import ImageSynchronizer, ReceivedImage
from da_fusion_ros.ros.settings import NodeSettings

SETTINGS = NodeSettings()


def simulate_stream(rate=30, stamp_gap=0.0, depth_delay=0.0, clock_offset=0.0, get_latency=lambda index: 0.03):
    """Two seconds of frames whose message is their index. The node's ROS clock equals the monotonic clock."""
    synchronizer = ImageSynchronizer()
    events = []

    def add_event(add_image, index, stamp, arrival_time):
        events.append((add_image, ReceivedImage(index, stamp, arrival_time, lag=arrival_time - stamp)))

    for index in range(2 * rate):
        stamp = index / rate + clock_offset
        arrival_time = index / rate + get_latency(index)
        add_event(synchronizer.add_color, index, stamp, arrival_time)
        add_event(synchronizer.add_depth, index, stamp + stamp_gap, arrival_time + depth_delay)
    events.sort(key=lambda event: event[1].arrival_time)
    results = [add_image(image, SETTINGS) for add_image, image in events]
    return synchronizer, [pair for pair in results if pair is not None]


@pytest.mark.parametrize("depth_delay", [-0.1, 0.001, 0.2])
def test_images_are_paired_in_either_arrival_order(depth_delay):
    _, pairs = simulate_stream(stamp_gap=0.0002, depth_delay=depth_delay, get_latency=lambda index: 0.15)
    assert [(pair.color.message, pair.depth.message) for pair in pairs] == [(index, index) for index in range(60)]


@pytest.mark.parametrize(("rate", "clock_offset"), [(30, 0), (30, 15), (10, -15), (5, 0)])
def test_stamp_gap_of_whole_frames_does_not_pair_different_frames(rate, clock_offset):
    synchronizer, pairs = simulate_stream(rate, stamp_gap=0.2, depth_delay=0.001, clock_offset=clock_offset)
    assert not pairs
    assert synchronizer.measure_stamp_gap() == pytest.approx(0.2)


@pytest.mark.parametrize("clock_offset", [0, 15, -15])
def test_capture_time_is_lower_bound_with_growing_latency(clock_offset):
    _, pairs = simulate_stream(clock_offset=clock_offset, get_latency=lambda index: 0.1 + max(index - 40, 0) * 0.03)
    assert len(pairs) == 60
    assert all(-0.2 < pair.capture_time - pair.color.message / 30 < 1e-9 for pair in pairs)


@pytest.mark.parametrize(
    ("frame_id", "stamp_event", "expected_allowance"),
    [
        ("rgb_camera_link", "auto", SETTINGS.camera_latency),
        ("bin_rgb_camera_link", "auto", SETTINGS.camera_latency),
        ("rgb_camera_link", "exposure", 0),
        ("camera_color_optical_frame", "auto", 0),
        ("camera_color_optical_frame", "arrival", SETTINGS.camera_latency),
    ],
)
def test_capture_time_allows_for_latency_of_arrival_stamps(frame_id, stamp_event, expected_allowance):
    synchronizer = ImageSynchronizer()
    settings = NodeSettings(stamp_event=stamp_event)
    image = ReceivedImage(None, stamp=10.0, arrival_time=10.02, lag=0.02, frame_id=frame_id)
    synchronizer.add_color(image, settings)
    assert synchronizer.add_depth(image, settings).capture_time == pytest.approx(10 - expected_allowance)


def test_only_large_backward_jump_increments_epoch():
    synchronizer = ImageSynchronizer()
    epochs = []
    for arrival_time, stamp in enumerate((100, 100, 99.9, 200, 5, 6)):
        synchronizer.add_color(ReceivedImage(None, stamp, arrival_time, lag=1000), SETTINGS)
        pair = synchronizer.add_depth(ReceivedImage(None, stamp, arrival_time, lag=1000), SETTINGS)
        epochs.append(pair.epoch)
    assert epochs == [0, 0, 0, 0, 1, 1]
