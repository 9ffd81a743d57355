import cv2
import numpy as np
import pytest
from samples import CAMERA, read_kinect_calibration

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics, check_intrinsics


def compute_max_reprojection_error(camera, width, height):
    """Return the largest distance, in pixels, between a pixel and OpenCV's projection of its ray, corners included."""
    rows, columns = np.meshgrid(np.linspace(0, height - 1, 40).astype(int), np.linspace(0, width - 1, 41).astype(int))
    rays = np.c_[camera.get_rays(width, height)[:, rows.ravel(), columns.ravel()].T, np.ones(rows.size)]
    project = cv2.fisheye.projectPoints if camera.model == "equidistant" else cv2.projectPoints
    coefficients = np.array(camera.distortion or [0.0] * 4)
    pixels = project(rays[:, None], np.zeros((3, 1)), np.zeros((3, 1)), camera.matrix, coefficients)[0][:, 0]
    return np.abs(pixels - np.c_[columns.ravel(), rows.ravel()]).max()


@pytest.mark.parametrize(
    ("distortion", "model"),
    [
        ((), "plumb_bob"),
        ((-0.3, 0.1, 0.001, -0.002, 0), "plumb_bob"),
        ((0.6, 0.4, 0, 0, 0), "plumb_bob"),
        ((0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4), "plumb_bob"),
        ((0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4), "rational_polynomial"),
        ((-0.01, 0.04, -0.04, 0.007), "equidistant"),
        ((0, 0, 0, 0), "equidistant"),
    ],
)
def test_rays_reproject_to_their_pixels(distortion, model):
    assert compute_max_reprojection_error(Intrinsics(610, 612, 637, 365, distortion, model), 1280, 720) < 0.15


def test_rays_reproject_for_random_distortion_and_size():
    rng = np.random.default_rng(0)
    for width, height in rng.integers(30, 700, (8, 2)).tolist():
        distortion = rng.uniform(-1, 1, 5) * (0.15, 0.05, 0.003, 0.003, 0.01)
        camera = Intrinsics(max(width, height), max(width, height), width / 2, height / 2, distortion)
        assert compute_max_reprojection_error(camera, width, height) < 0.05


@pytest.mark.parametrize("size", [(1280, 720), (2048, 1536)])
def test_rays_reproject_for_real_kinect_calibration(real_data, size):
    camera = Intrinsics.from_matrix(*read_kinect_calibration(real_data / "sdk/azure_kinect_calibration.json", *size))
    assert compute_max_reprojection_error(camera, *size) < 0.1


@pytest.mark.parametrize(
    ("distortion", "model"),
    [
        ((-0.3, 0.1, 0.001, -0.002, 0), "plumb_bob"),
        ((0.5, -2.6, 0.001, 0, 1.5, 0.4, -2.4, 1.4), "rational_polynomial"),
        ((-0.01, 0.04, -0.04, 0.007), "equidistant"),
    ],
)
def test_rays_match_opencv_undistortion(distortion, model):
    camera = Intrinsics(76, 77, 79.5, 44.5, distortion, model)
    pixels = np.stack(np.meshgrid(np.arange(160.0), np.arange(90.0)), -1).reshape(-1, 1, 2)
    arguments = (pixels, camera.matrix, np.array(distortion))
    criteria = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 1000, 1e-8)
    if model == "equidistant":
        expected = cv2.fisheye.undistortPoints(*arguments, criteria=criteria)
    elif hasattr(cv2, "undistortPointsIter"):  # OpenCV 4
        expected = cv2.undistortPointsIter(*arguments, None, None, criteria)
    else:
        expected = cv2.undistortPoints(*arguments, criteria=criteria)
    np.testing.assert_allclose(camera.get_rays(160, 90).reshape(2, -1).T, expected[:, 0], atol=1e-3)


def test_non_invertible_distortion_gives_bounded_rays():
    assert np.abs(Intrinsics(400, 400, 320, 240, (-0.4, 0, 0, 0, -0.2)).get_rays(640, 480)).max() < 1.5


def test_fisheye_beyond_180_degrees_gives_bounded_rays():
    assert np.abs(Intrinsics(285, 285, 424, 400, model="equidistant").get_rays(848, 800)).max() <= 20


def test_rescale_preserves_field_of_view():
    camera = Intrinsics(500, 510, 300, 250, size=(640, 480))
    rescaled = camera.rescale(0.5, 0.5)
    assert rescaled.size == (320, 240)
    np.testing.assert_allclose(
        rescaled.get_rays(320, 240)[:, 0, 0], camera.get_rays(640, 480)[:, :2, :2].mean((1, 2)), atol=1e-6
    )


@pytest.mark.parametrize(
    "arguments",
    [
        (0, 0, 0, 0),
        (-500, 500, 320, 240),
        (500, 500, np.nan, 240),
        (500, 500, "middle", 240),
        (500, 500, 320, 240, (np.inf, 0, 0, 0, 0)),
        (500, 500, 320, 240, (0.1, 0.1)),
        (500, 500, 320, 240, (0.1,) * 5, "ftheta"),
    ],
)
def test_invalid_intrinsics_are_rejected(arguments):
    with pytest.raises(InputError):
        Intrinsics(*arguments)


def test_transposed_camera_matrix_is_rejected():
    with pytest.raises(InputError, match="camera matrix"):
        Intrinsics.from_matrix(CAMERA.matrix.T)


@pytest.mark.parametrize(
    ("matrix", "expected_message"),
    [
        ([525, 30, 319.5, 0, 525, 239.5, 0, 0, 1], "skew of 30"),
        ([525, np.nan, 319.5, 0, 525, 239.5, 0, 0, 1], "skew of nan"),
        ([525, 0, 319.5, 30, 525, 239.5, 0, 0, 1], "nine numbers"),
        ([1050, 0, 639, 0, 1050, 479, 0, 0, 2], "nine numbers"),
        ([[525, 0, 319.5], [0, 525]], "must be numbers"),
    ],
)
def test_matrix_that_is_not_a_pinhole_is_rejected(matrix, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Intrinsics.from_matrix(matrix)


def test_negligible_skew_is_accepted():
    assert Intrinsics.from_matrix([60, 0.1, 31.5, 0, 61, 23.5, 0, 0, 1]) == CAMERA


@pytest.mark.parametrize(
    ("model", "distortion", "expected_model"),
    [
        ("fisheye", (0.1, 0, 0, 0), "equidistant"),
        ("kannala_brandt4", (0.1, 0, 0, 0, 0), "equidistant"),
        ("radtan", (0.1, 0, 0, 0), "plumb_bob"),
        ("Brown_Conrady", (0.1, 0, 0, 0), "plumb_bob"),
    ],
)
def test_lens_model_aliases_are_normalized(model, distortion, expected_model):
    assert Intrinsics(60, 60, 32, 24, distortion, model) == Intrinsics(60, 60, 32, 24, (0.1, 0, 0, 0), expected_model)


@pytest.mark.parametrize(
    ("camera", "expected_message"),
    [
        (Intrinsics(5.25e8, 525, 319.5, 239.5), r"5.25e\+08 is too long"),
        (Intrinsics(5250, 5250, 319.5, 239.5, size=(640, 480)), "too long"),
        (Intrinsics(525, 52.5, 319.5, 239.5), "fx=525 and fy=52.5"),
        (Intrinsics(262.5, 262.5, 159.5, 119.5), "about 320x240 but the images are 640x480"),
        (Intrinsics(525, 525, 0.5, 0.5), "cx=0.5"),
        (Intrinsics(525, 525, 3e8, 239.5, size=(640, 480)), "far outside"),
        (Intrinsics(525, 525, 319.5, 239.5, (-30, 0, 0, 0, 0)), "cannot be inverted"),
        (Intrinsics(525, 525, 319.5, 239.5, (1e300,) * 5), "cannot be inverted"),
    ],
)
def test_implausible_intrinsics_are_rejected(camera, expected_message):
    with pytest.raises(InputError, match=expected_message):
        check_intrinsics(camera, 640, 480)
