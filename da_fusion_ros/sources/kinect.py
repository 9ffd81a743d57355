"""An Azure Kinect, or one of its recordings, through pyk4a."""

from __future__ import annotations

import io
from collections.abc import Generator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyk4a

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import Capture, CaptureConverter, Device
from da_fusion_ros.sources.images import decode_image

CAPTURE_TIMEOUT_MS = 3000
DEPTH_UNIT_M = 0.001
DEFAULT_HEIGHT = 720
DEFAULT_FPS = 15
RGB_CONVERSIONS = {
    "COLOR_BGRA32": cv2.COLOR_BGRA2RGB,
    "COLOR_NV12": cv2.COLOR_YUV2RGB_NV12,
    "COLOR_YUY2": cv2.COLOR_YUV2RGB_YUY2,
}


class AzureKinect(Device):
    """`device` is a recording's path or a camera's index. A `height` or `fps` of 0 selects the default."""

    sdk_error_type = pyk4a.K4AException

    def __init__(self, device: Path | int = 0, height: int = 0, fps: int = 0) -> None:
        self.device = device
        self.live = isinstance(device, int)
        self.description = f"Azure Kinect {device}"
        try:
            self.config = pyk4a.Config(
                color_resolution=pyk4a.ColorResolution[f"RES_{height or DEFAULT_HEIGHT}P"],
                camera_fps=pyk4a.FPS[f"FPS_{fps or DEFAULT_FPS}"],
            )
        except KeyError as error:
            raise InputError(
                "an Azure Kinect's height is 720, 1080, 1440, 1536, 2160 or 3072, and its fps is 5, 15 or 30, "
                f"not height {height} and fps {fps}"
            ) from error

    def iter_captures(self) -> Generator[CaptureConverter, None, None]:
        return self._iter_camera_captures() if self.live else self._iter_recording_captures()

    def _iter_camera_captures(self) -> Generator[CaptureConverter, None, None]:
        camera = pyk4a.PyK4A(self.config, device_id=self.device)
        try:
            camera.start()
            while True:
                yield from _iter_converters(
                    camera.get_capture(CAPTURE_TIMEOUT_MS), camera.calibration, self.config.color_format
                )
        except pyk4a.K4AException as error:  # The SDK's exception has no message.
            cause = "stopped sending frames" if camera.is_running else "is not connected, or is in use"
            raise pyk4a.K4AException(f"the camera {cause}") from error
        finally:
            with suppress(pyk4a.K4AException):  # Raised if the camera is disconnected or was never opened.
                if camera.is_running:
                    camera.stop()
                else:
                    camera.close()

    def _iter_recording_captures(self) -> Generator[CaptureConverter, None, None]:
        with pyk4a.PyK4APlayback(self.device) as playback, suppress(EOFError):
            color_format = playback.configuration["color_format"]
            while True:
                yield from _iter_converters(playback.get_next_capture(), playback.calibration, color_format)


def _iter_converters(capture: Any, calibration: Any, color_format: Any) -> Iterator[CaptureConverter]:
    """Yield one converter, or none if the capture lacks an image, which is common at the start of a recording."""
    if capture.color is not None and capture.transformed_depth is not None:
        yield partial(_convert_images, capture.color, capture.transformed_depth, calibration, color_format.name)


def _convert_images(color: np.ndarray, depth: np.ndarray, calibration: Any, color_format: str) -> Capture:
    if color_format == "COLOR_MJPG":
        rgb = decode_image(io.BytesIO(color.tobytes()), color=True)
    else:
        rgb = cv2.cvtColor(color, RGB_CONVERSIONS[color_format])
    intrinsics = Intrinsics.from_matrix(
        calibration.get_camera_matrix(pyk4a.CalibrationType.COLOR),
        calibration.get_distortion_coefficients(pyk4a.CalibrationType.COLOR),
        "rational_polynomial",
    )
    return Capture(rgb, depth, intrinsics, DEPTH_UNIT_M)
