import numpy as np
import pytest
from samples import make_frame

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources import open_files
from da_fusion_ros.validation import check_frame

FRAME = make_frame()
MAX_DEPTH_M = 3.0


def replace_depth(frame, depth, depth_scale=None):
    return Frame.from_arrays(frame.rgb, depth, frame.intrinsics, depth_scale=depth_scale)


@pytest.mark.parametrize("depth", [FRAME.depth_mm * 0, -FRAME.depth, FRAME.depth * np.nan, FRAME.depth_mm | 65535])
def test_frame_without_valid_depth_is_rejected(depth):
    with pytest.raises(InputError, match="no valid depth"):
        check_frame(replace_depth(FRAME, depth), MAX_DEPTH_M)


@pytest.mark.parametrize("stride", [2, 3, 5])
def test_sparse_depth_is_accepted_at_every_offset(stride):
    rgb = np.zeros((480, 640, 3), np.uint8)
    for offset in range(stride):
        depth = np.zeros((480, 640), np.uint16)
        depth[offset::stride, offset::stride] = 800
        assert check_frame(Frame.from_arrays(rgb, depth, Intrinsics(525, 525, 319.5, 239.5)), MAX_DEPTH_M) is None


def test_tenth_millimeter_depth_needs_depth_scale():
    with pytest.raises(InputError, match=r"beyond 7\.0 m.*depth_scale.*0\.1 mm.*max_depth"):
        check_frame(replace_depth(FRAME, FRAME.depth_mm * 10), MAX_DEPTH_M)
    assert check_frame(replace_depth(FRAME, FRAME.depth_mm * 10, 1e-4), MAX_DEPTH_M) is None


def test_tenth_millimeter_depth_behind_a_near_rim_is_rejected():
    depth = FRAME.depth_mm * 10
    depth[-8:] = 1200
    with pytest.raises(InputError, match=r"centre is beyond 7\.0 m.*0\.1 mm"):
        check_frame(replace_depth(FRAME, depth), MAX_DEPTH_M)


def test_quarter_millimeter_depth_gives_a_warning():
    warning = check_frame(replace_depth(FRAME, FRAME.depth_mm * 4), MAX_DEPTH_M)
    assert "0.25 mm" in warning
    assert "max_depth (3 m)" in warning


@pytest.mark.parametrize(
    ("frame", "max_depth"),
    [
        pytest.param(replace_depth(FRAME, FRAME.depth * 2.5 / 0.7), 3.0, id="objects at 2.5 m"),
        pytest.param(replace_depth(FRAME, FRAME.depth_mm * 10), 10.0, id="far scene within max_depth"),
        pytest.param(replace_depth(FRAME, FRAME.depth_mm * 10, 0.001), 3.0, id="declared unit"),
        pytest.param(replace_depth(FRAME, np.where(FRAME.labels, 0.7, 6.0)), 3.0, id="far background"),
        pytest.param(FRAME, 0.5, id="short max_depth"),
    ],
)
def test_correct_depth_gives_no_warning(frame, max_depth):
    assert check_frame(frame, max_depth) is None


@pytest.mark.parametrize("name", ["empty", "ocid", "osd", "unlabelled"])
def test_real_frames_give_no_warning(real_data, name):
    assert {check_frame(frame, MAX_DEPTH_M) for frame in open_files(real_data / name)} == {None}
