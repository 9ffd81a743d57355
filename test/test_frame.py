import numpy as np
import pytest
from samples import CAMERA, assert_same_frame, make_frame

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics

FRAME = make_frame()
RGB = FRAME.rgb
DEPTH_MM = FRAME.depth_mm


@pytest.mark.parametrize(
    "depth",
    [
        DEPTH_MM.astype(">u2"),
        DEPTH_MM.astype(np.int32),
        DEPTH_MM / 1000,
        FRAME.depth[..., None],
        np.asfortranarray(DEPTH_MM),
    ],
)
def test_depth_of_any_dtype_converts_to_meters(depth):
    frame = Frame.from_arrays(RGB, depth, CAMERA)
    assert_same_frame(frame, FRAME)
    assert frame.depth.dtype == np.float32
    assert frame.depth.flags.c_contiguous


@pytest.mark.parametrize("missing", [np.nan, np.inf, -np.inf, -1.0, 1e300, np.uint16(65535)])
def test_missing_depth_codes_become_zero_without_modifying_input(missing):
    depth = np.where(DEPTH_MM == 0, missing, DEPTH_MM if isinstance(missing, np.uint16) else DEPTH_MM / 1000)
    original = depth.copy()
    assert_same_frame(Frame.from_arrays(RGB, depth, CAMERA), FRAME)
    np.testing.assert_array_equal(depth, original)


def test_depth_scale_converts_units():
    assert_same_frame(Frame.from_arrays(RGB, np.where(DEPTH_MM, DEPTH_MM * 10, 65535), CAMERA, depth_scale=1e-4), FRAME)


def test_frame_without_depth_is_accepted():
    assert not Frame.from_arrays(RGB, DEPTH_MM * 0, CAMERA).depth.any()


def test_rgba_and_grayscale_convert_to_rgb():
    assert_same_frame(Frame.from_arrays(np.dstack([RGB, RGB[..., 0]]), DEPTH_MM, CAMERA), FRAME)
    assert (Frame.from_arrays(RGB[..., 1], DEPTH_MM, CAMERA).rgb == RGB[..., 1:2]).all()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((RGB, DEPTH_MM[:24, :32], CAMERA), "64x48 but depth is 32x24"),
        ((RGB / 255, DEPTH_MM, CAMERA), "uint8"),
        ((RGB.transpose(2, 0, 1), DEPTH_MM, CAMERA), r"\(H, W, 3\)"),
        ((None, DEPTH_MM, CAMERA), "colour must be"),
        ((RGB[:0], DEPTH_MM[:0], CAMERA), "empty"),
        ((RGB, RGB, CAMERA), "8-bit image"),
        ((RGB, DEPTH_MM.astype(np.float32), CAMERA), "millimetres"),
        ((RGB, DEPTH_MM // 500, CAMERA), "unit"),
        ((RGB, DEPTH_MM, CAMERA.matrix), "Intrinsics"),
        ((RGB, DEPTH_MM, Intrinsics(60, 60, 32, 24, size=(128, 96))), "for 128x96"),
        ((RGB, DEPTH_MM, Intrinsics(1.93, 1.93, 32, 24)), "in pixels"),
        ((RGB, DEPTH_MM, CAMERA, "a", RGB), "one channel"),
        ((RGB, DEPTH_MM, CAMERA, "a", DEPTH_MM[1:]), "labels are 64x47"),
        ((np.broadcast_to(RGB[0, 0], (3073, 4096, 3)), DEPTH_MM, CAMERA), "over the limit of 4096x3072"),
    ],
)
def test_invalid_frame_error_names_the_cause(arguments, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Frame.from_arrays(*arguments)


def test_off_center_principal_point_is_rejected():
    with pytest.raises(InputError, match="about 64x48 but the images are 32x24"):
        Frame.from_arrays(RGB[::2, ::2], DEPTH_MM[::2, ::2], CAMERA)


@pytest.mark.parametrize("shape", [(3072, 4096), (4096, 3072), (1, 1)])
def test_sizes_up_to_the_limit_are_accepted(shape):
    camera = Intrinsics(2000, 2000, (shape[1] - 1) / 2, (shape[0] - 1) / 2)
    assert Frame.from_arrays(np.zeros(shape, np.uint8), np.full(shape, 900, np.uint16), camera).depth.shape == shape


def test_frame_owns_its_images():
    rgb = np.zeros((48, 64, 3), np.uint8)
    depth = np.ones((48, 64), np.float32)
    frame = Frame.from_arrays(rgb, depth, Intrinsics(60, 60, 31.5, 23.5))
    assert not np.shares_memory(frame.rgb, rgb)
    assert not np.shares_memory(frame.depth, depth)
