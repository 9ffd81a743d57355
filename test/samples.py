"""A small labelled frame, and duck-typed ROS messages."""

import json
from types import SimpleNamespace

import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics

WIDTH = 64
HEIGHT = 48
CAMERA = Intrinsics(60, 61, 31.5, 23.5)


def make_frame(name="a", seed=0):
    """Return a frame with two red objects on a noisy floor. The top three rows have no depth."""
    rng = np.random.default_rng(seed)
    rgb = rng.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    depth = rng.integers(800, 803, (HEIGHT, WIDTH), np.uint16)
    labels = np.zeros((HEIGHT, WIDTH), np.uint16)
    labels[5:20, 5:25] = 1
    labels[25:40, 30:60] = 2
    rgb[labels > 0] = (255, 0, 0)
    depth[labels > 0] = 700
    depth[:3] = 0
    return Frame.from_arrays(rgb, depth, CAMERA, name, labels)


def assert_same_frame(frame, expected):
    np.testing.assert_array_equal(frame.rgb, expected.rgb)
    np.testing.assert_allclose(frame.depth, expected.depth, atol=1e-6)
    np.testing.assert_allclose(frame.intrinsics.matrix, expected.intrinsics.matrix)


def make_image_message(pixels, encoding, padding=0, frame_id="optical", **fields):
    rows = np.pad(np.frombuffer(pixels.tobytes(), np.uint8).reshape(len(pixels), -1), ((0, 0), (0, padding)))
    layout = {"height": len(pixels), "width": pixels.shape[1], "step": rows.shape[1], "data": rows.tobytes()}
    header = SimpleNamespace(frame_id=frame_id)
    is_big_endian = pixels.dtype.byteorder == ">"
    return SimpleNamespace(header=header, encoding=encoding, is_bigendian=is_big_endian, **layout | fields)


def make_info_message(frame_id="optical", **fields):
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    calibration = {"k": CAMERA.matrix.ravel(), "d": [0.0] * 5, "distortion_model": "plumb_bob"}
    layout = {"width": WIDTH, "height": HEIGHT, "roi": roi, "binning_x": 0, "binning_y": 0}
    header = SimpleNamespace(frame_id=frame_id)
    return SimpleNamespace(**{"header": header} | calibration | layout | fields)


def read_kinect_calibration(path, width=1280, height=720):
    """Return K and OpenCV's eight coefficients from a Kinect's factory calibration. 16:9 modes crop the 4:3 sensor."""
    calibration = json.loads(path.read_text())["CalibrationInformation"]["Cameras"][1]["Intrinsics"]
    cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1 = calibration["ModelParameters"]
    uncropped_height = width * 3 / 4
    matrix = [
        [fx * width, 0, cx * width - 0.5],
        [0, fy * uncropped_height, cy * uncropped_height - (uncropped_height - height) / 2 - 0.5],
        [0, 0, 1],
    ]
    return np.array(matrix), np.array([k1, k2, p1, p2, k3, k4, k5, k6])
