"""Intrinsics from and to sensor_msgs' CameraInfo. Messages are duck-typed, and may also come from a bag or a file."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics, check_principal_point

CALIBRATION_ADVICE = "calibrate the camera, or give the driver its calibration (camera_info_url)"
PRINCIPAL_POINT_ADVICE = (
    "use a calibration made at this resolution (in Gazebo: <intrinsics> that match <image>), or declare a crop in roi"
)


def decode_camera_info(message: Any, is_rectified: bool = False) -> Intrinsics:
    """Return the intrinsics of the raw or the rectified image, after the message's region of interest and binning."""
    try:
        sensor = _decode_lens(message, is_rectified)
    except InputError as error:
        raise InputError(f"CameraInfo: {error}; {CALIBRATION_ADVICE}") from error
    roi = message.roi
    if message.width and message.height:
        _check_sensor(sensor, message)
    intrinsics = replace(sensor, cx=sensor.cx - roi.x_offset, cy=sensor.cy - roi.y_offset)
    if max(message.binning_x, message.binning_y) > 1:
        intrinsics = intrinsics.rescale(1 / max(message.binning_x, 1), 1 / max(message.binning_y, 1))
    return replace(intrinsics, size=get_image_size(message))


def get_image_size(message: Any) -> tuple[int, int] | None:
    """Return the (width, height) of the images that a CameraInfo describes, or None if it gives no size."""
    window = message.roi if message.roi.width and message.roi.height else message
    if not (window.width and window.height):
        return None
    return window.width // max(message.binning_x, 1), window.height // max(message.binning_y, 1)


def serialize_camera_info(intrinsics: Intrinsics, width: int, height: int) -> dict[str, Any]:
    """Return a CameraInfo's fields. A cropped image becomes the `roi` of a sensor with a centred principal point."""
    roi = {"x_offset": 0, "y_offset": 0, "width": 0, "height": 0}
    try:
        check_principal_point(intrinsics, width, height, advice="")
    except InputError:
        x_offset, sensor_width = _compute_sensor_extent(intrinsics.cx, width)
        y_offset, sensor_height = _compute_sensor_extent(intrinsics.cy, height)
        roi = {"x_offset": x_offset, "y_offset": y_offset, "width": width, "height": height}
        intrinsics = replace(intrinsics, cx=intrinsics.cx + x_offset, cy=intrinsics.cy + y_offset)
        width = sensor_width
        height = sensor_height
    coefficient_count = 4 if intrinsics.model == "equidistant" else 5
    return {
        "width": width,
        "height": height,
        "distortion_model": intrinsics.model,
        "d": list(intrinsics.distortion) or [0.0] * coefficient_count,
        "k": intrinsics.matrix.ravel().tolist(),
        "r": np.eye(3).ravel().tolist(),
        "p": (intrinsics.matrix @ np.eye(3, 4)).ravel().tolist(),
        "roi": roi,
    }


def is_rectified_topic(topic: str) -> bool:
    """Whether `topic` is named like image_proc's `image_rect_color`. RealSense's `image_rect_raw` has K and D."""
    base_topic = topic.removesuffix("/compressed")
    words = set(re.split("[/_]", "/".join(base_topic.split("/")[-2:])))
    return not words.isdisjoint(("rect", "rectified")) and "raw" not in words


def derive_info_topic(image_topic: str) -> str:
    """Return the CameraInfo topic that image_transport pairs with `image_topic`."""
    return image_topic.removesuffix("/compressed").rpartition("/")[0] + "/camera_info"


def _decode_lens(message: Any, is_rectified: bool) -> Intrinsics:
    if is_rectified and np.any(message.p):
        return Intrinsics.from_matrix(np.reshape(message.p, (3, 4))[:, :3])
    intrinsics = Intrinsics.from_matrix(message.k, message.d, message.distortion_model)
    if is_rectified and not intrinsics.is_pinhole:
        raise InputError("the colour topic is rectified, but the projection matrix P is zero")
    return intrinsics


def _check_sensor(sensor: Intrinsics, message: Any) -> None:
    """Check the calibration against the full resolution. A crop must be declared in `roi`."""
    check_principal_point(sensor, message.width, message.height, f"in CameraInfo, {PRINCIPAL_POINT_ADVICE}")
    roi = message.roi
    if roi.x_offset + roi.width > message.width or roi.y_offset + roi.height > message.height:
        raise InputError(
            f"CameraInfo's roi of {roi.width}x{roi.height} at ({roi.x_offset}, {roi.y_offset}) "
            f"exceeds its size of {message.width}x{message.height}"
        )


def _compute_sensor_extent(principal_point: float, side: int) -> tuple[int, int]:
    """Return the image's offset in the smallest sensor centred on `principal_point`, and that sensor's side."""
    padding = round(2 * principal_point + 1 - side)
    return max(-padding, 0), side + abs(padding)
