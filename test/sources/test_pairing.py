from collections import namedtuple

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_files import PROPERTY_SETTINGS

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources.pairing import CameraInfoMatcher, StampMatcher

Image = namedtuple("Image", "index stamp_ms")
MAX_GAP_S = 0.015


def match_images(arrivals, epoch_s=1_800_000_000):
    """Return the matcher, and each pair's arrival indices. "c0 d5" is colour at 0 ms, then depth at 5 ms."""
    matcher = StampMatcher(lambda image: epoch_s * 10**9 + image.stamp_ms * 10**6, queue_size=3)
    pairs = []
    for index, arrival in enumerate(arrivals.split()):
        add_image = matcher.add_color if arrival[0] == "c" else matcher.add_depth
        if pair := add_image(Image(index, int(arrival[1:])), MAX_GAP_S):
            pairs.append(tuple(image.index for image in pair))
    return matcher, pairs


@pytest.mark.parametrize(
    ("arrivals", "expected_pairs", "expected_unpaired_count"),
    [
        pytest.param("c0 d1 d34 c33", [(0, 1), (3, 2)], 0, id="either order"),
        pytest.param("c0 c33 d0 d33", [(0, 2), (1, 3)], 0, id="late depth"),
        pytest.param("c0 c10 c20 d9", [(1, 3)], 1, id="nearest stamp"),
        pytest.param("c0 d15 c100 d116", [(0, 1)], 0, id="inclusive limit"),
        pytest.param("c0 c33 d33 d0", [(1, 2)], 1, id="pair removes older images"),
        pytest.param("c0 c0 d0 c0 d0", [(1, 2), (3, 4)], 1, id="equal stamps"),
        pytest.param("c5000 d5000 c0 d0", [(0, 1), (2, 3)], 0, id="backward jump"),
        pytest.param("c0 c33 c66 c99 d0", [], 1, id="full queue"),
    ],
)
def test_images_are_paired_by_nearest_stamp(arrivals, expected_pairs, expected_unpaired_count):
    matcher, pairs = match_images(arrivals)
    assert pairs == expected_pairs
    assert matcher.unpaired_count == expected_unpaired_count


def test_min_gap_covers_rejected_candidates():
    matcher, _ = match_images("c0 d60 c200 d290")
    assert matcher.min_gap == 0.06


@pytest.mark.parametrize(
    ("arrivals", "expected_counts"),
    [
        pytest.param("c0 d13 c200 d220 c400 d430", (2, 2, 2), id="drift"),
        pytest.param("c0 d0 c33 c66 d66 c99", (2, 0, 0), id="half the depth rate"),
        pytest.param("d0 c33 d33 c66", (1, 1, 0), id="cut at both ends"),
    ],
)
def test_missed_pairs_need_an_unpaired_image_in_both_streams(arrivals, expected_counts):
    matcher, _ = match_images(arrivals)
    matcher.drop_queued_images()
    assert (matcher.unpaired_count, matcher.unpaired_depth_count, matcher.missed_pair_count) == expected_counts


def test_zero_stamps_are_rejected_until_they_advance():
    matcher, pairs = match_images("c0 d0", epoch_s=0)
    assert pairs == [(0, 1)]
    for add_image in (matcher.add_depth, matcher.add_color):
        with pytest.raises(InputError, match=r"stamps .* stay at 0\.0+ s"):
            add_image(Image(2, 0), MAX_GAP_S)
    assert matcher.add_color(Image(3, 1), MAX_GAP_S) is None
    assert matcher.add_depth(Image(4, 1), MAX_GAP_S) == (Image(3, 1), Image(4, 1))


def test_constant_stamps_are_rejected_once_an_image_is_lost():
    assert len(match_images("c0 d0 " * 6)[1]) == 6
    with pytest.raises(InputError, match=r"stay at 1800000000\.0+ s"):
        match_images("c0 d0 " * 6 + "d0")


@PROPERTY_SETTINGS
@given(
    frames=st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(-15, 15)), max_size=30),
    depth_delay_frames=st.floats(-3, 3),
)
def test_any_loss_jitter_and_delay_pairs_exactly_the_complete_frames(frames, depth_delay_frames):
    matcher = StampMatcher(lambda image: image.stamp_ms * 10**6, queue_size=8)
    events = []
    for index, (has_color, has_depth, jitter_ms) in enumerate(frames):
        if has_color:
            events.append((index, matcher.add_color, Image(index, 33 * index)))
        if has_depth:
            events.append((index + depth_delay_frames, matcher.add_depth, Image(index, 33 * index + jitter_ms)))
    events.sort(key=lambda event: event[0])
    pairs = [pair for _, add_image, image in events if (pair := add_image(image, MAX_GAP_S))]
    expected = [(index, index) for index, (has_color, has_depth, _) in enumerate(frames) if has_color and has_depth]
    assert [(color.index, depth.index) for color, depth in pairs] == expected
    matcher.drop_queued_images()
    assert 2 * len(pairs) + matcher.unpaired_count + matcher.unpaired_depth_count == len(events)


@pytest.mark.parametrize(
    ("arrivals", "expected_stamps"),
    [
        pytest.param("i0 f0 i33 f33", [0, 33], id="before its images"),
        pytest.param("f0 i0 f33 i33", [0, 33], id="after its images"),
        pytest.param("i0 i33 i66 f0 f33", [0, 33], id="several frames early"),
        pytest.param("i0 f500 f533 i540 f566", [0, 0, 540], id="sent on change"),
        pytest.param("i0 f0 f33 i66 f66", [0, 0, 66], id="lost"),
        pytest.param("i9000 f0 i9100 f33", [9000, 9100], id="another clock"),
    ],
)
def test_frame_gets_its_own_camera_info(arrivals, expected_stamps):
    """In `arrivals`, "i33" is a CameraInfo stamped 33 ms, and "f33" is a frame."""
    matcher = CameraInfoMatcher(lambda stamp_ms: stamp_ms * 10**6)
    waiting_stamps_ns = []
    selected_stamps = []
    for arrival in arrivals.split():
        if arrival[0] == "i":
            matcher.add(int(arrival[1:]))
        else:
            waiting_stamps_ns.append(int(arrival[1:]) * 10**6)
        while waiting_stamps_ns and not matcher.is_pending(waiting_stamps_ns[0]):
            selected_stamps.append(matcher.select(waiting_stamps_ns.pop(0)))
    assert selected_stamps == expected_stamps
