from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import CAMERA, make_frame, make_image_message, make_info_message, read_kinect_calibration
from source_files import PROPERTY_SETTINGS

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics, check_intrinsics
from da_fusion_ros.sources.camera_info import decode_camera_info, serialize_camera_info
from da_fusion_ros.sources.messages import decode_frame

FRAME = make_frame()
COLOR = make_image_message(FRAME.rgb, "rgb8")
DEPTH = make_image_message(FRAME.depth_mm, "16UC1")
DISTORTION = (-0.3, 0, 0, 0, 0)
PROJECTION = [50, 0, 30, 0, 0, 51, 24, 0, 0, 0, 1, 0]


def make_roi(x_offset, y_offset, width, height):
    return SimpleNamespace(x_offset=x_offset, y_offset=y_offset, width=width, height=height)


@pytest.mark.parametrize(
    ("info", "expected_message"),
    [
        (make_info_message("depth_optical"), "depth_optical but colour is in optical.*/cam/color/camera_info"),
        (make_info_message(k=CAMERA.rescale(0.5, 0.5).matrix), "about 32x24 but the images are 64x48.*roi"),
        (make_info_message(k=CAMERA.rescale(2, 2).matrix), "about 128x96"),
        (make_info_message(k=CAMERA.rescale(2, 2).matrix, width=0, height=0), "about 128x96"),
        (make_info_message(k=[5.25e8, 0, 31.5, 0, 61, 23.5, 0, 0, 1]), "too long"),
        (make_info_message(roi=make_roi(10, 0, 64, 48)), r"roi of 64x48 at \(10, 0\) exceeds"),
        (make_info_message(binning_x=2, binning_y=2), "for 32x24"),
        (make_info_message(d=DISTORTION, distortion_model="double_sphere"), "double_sphere"),
    ],
)
def test_wrong_camera_info_is_rejected(info, expected_message):
    with pytest.raises(InputError, match=expected_message):
        decode_frame(COLOR, DEPTH, info, color_topic="/cam/color/image_raw")


def test_disabled_frame_id_check_still_rejects_the_depth_imager():
    depth = make_image_message(FRAME.depth_mm, "16UC1", frame_id="depth_optical")
    assert decode_frame(COLOR, depth, make_info_message("link"), check_frame_ids=False).intrinsics.fx == CAMERA.fx
    with pytest.raises(InputError, match="CameraInfo is for the frame depth_optical"):
        decode_frame(COLOR, depth, make_info_message("depth_optical"), check_frame_ids=False)


@pytest.mark.parametrize("frame_id", ["", "/optical"])
def test_equivalent_frame_id_is_accepted(frame_id):
    assert decode_frame(COLOR, DEPTH, make_info_message(frame_id)).intrinsics.fx == CAMERA.fx


@pytest.mark.parametrize(
    ("topic", "is_rectified"),
    [
        ("/cam/rgb/image_rect", True),
        ("/cam/rgb/image_rect_color/compressed", True),
        ("/zed/rgb/color/rect/image", True),
        ("/cam/color/image_raw", False),
        ("/cam/color/image_rect_raw", False),
        ("/rect/direct/image_color", False),
    ],
)
def test_rectified_topic_uses_projection_without_distortion(topic, is_rectified):
    frame = decode_frame(COLOR, DEPTH, make_info_message(d=DISTORTION, p=PROJECTION), color_topic=topic)
    expected = (50, 51, 30, 24) if is_rectified else (60, 61, 31.5, 23.5, DISTORTION)
    assert frame.intrinsics == Intrinsics(*expected, size=(64, 48))


def test_rectified_topic_needs_projection_unless_the_lens_is_a_pinhole():
    assert decode_camera_info(make_info_message(p=[0] * 12), is_rectified=True).fx == CAMERA.fx
    with pytest.raises(InputError, match="P is zero"):
        decode_camera_info(make_info_message(d=DISTORTION, p=[0] * 12), is_rectified=True)


def test_declared_crop_with_binning_is_accepted():
    sensor = Intrinsics(600, 600, 319.5, 239.5)
    layout = {"width": 640, "height": 480, "roi": make_roi(500, 8, 129, 96), "binning_x": 2, "binning_y": 2}
    frame = decode_frame(COLOR, DEPTH, make_info_message(k=sensor.matrix, **layout))
    expected_ray = sensor.get_rays(640, 480)[:, 8:10, 500:502].mean((1, 2))
    np.testing.assert_allclose(frame.intrinsics.get_rays(64, 48)[:, 0, 0], expected_ray, atol=1e-6)


@pytest.mark.parametrize("size", [(1280, 720), (2048, 1536), (3840, 2160), (4096, 3072)])
def test_real_kinect_calibration_is_accepted(real_data, size):
    matrix, distortion = read_kinect_calibration(real_data / "sdk/azure_kinect_calibration.json", *size)
    intrinsics = decode_camera_info(make_info_message(k=matrix, d=distortion, width=size[0], height=size[1]))
    check_intrinsics(intrinsics, *size)
    assert intrinsics == Intrinsics.from_matrix(matrix, distortion, size=size)


@PROPERTY_SETTINGS
@given(cx=st.floats(-900, 900), cy=st.floats(-900, 900), width=st.integers(8, 700), height=st.integers(8, 700))
def test_any_crop_round_trips_through_camera_info(cx, cy, width, height):
    fields = serialize_camera_info(Intrinsics(600, 610, cx, cy, DISTORTION), width, height)
    decoded = decode_camera_info(make_info_message(**fields | {"roi": make_roi(**fields["roi"])}))
    assert (decoded.fx, decoded.fy, decoded.cx, decoded.cy) == pytest.approx((600, 610, cx, cy), abs=1e-9)
    assert decoded.size == (width, height)
    assert decoded.distortion == DISTORTION
