import sys
from enum import IntEnum
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from samples import CAMERA, assert_same_frame, make_frame, read_kinect_calibration

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import SourceSettings, base, open_source

FRAME = make_frame()


@pytest.fixture(autouse=True)
def zero_retry_interval(monkeypatch):
    monkeypatch.setattr(base, "RETRY_INTERVAL_S", 0)


class K4AException(Exception):
    pass


@pytest.fixture
def kinect(monkeypatch):
    """A fake pyk4a. Each start and each capture consumes one of `events`, and raises it if it is an exception."""
    formats = IntEnum("ImageFormat", "COLOR_MJPG COLOR_NV12 COLOR_YUY2 COLOR_BGRA32", start=0)
    sdk = SimpleNamespace(
        events=[], open_count=0, matrix=CAMERA.matrix, distortion=np.zeros(8), recorded_format=formats.COLOR_MJPG
    )

    def pop_event():
        if isinstance(event := sdk.events.pop(0), Exception):
            raise event
        return event

    class Device:
        is_running = False
        calibration = SimpleNamespace(
            get_camera_matrix=lambda camera: {1: sdk.matrix}[camera],
            get_distortion_coefficients=lambda camera: {1: sdk.distortion}[camera],
        )

        def __init__(self, config, device_id=0):
            self.configuration = {"color_format": sdk.recorded_format}

        def start(self):
            pop_event()
            self.is_running = True
            sdk.open_count += 1
            return self

        def stop(self, *_):
            self.is_running = False
            sdk.open_count -= 1

        def close(self):
            raise K4AException("Device is not opened")

        def get_capture(self, timeout):
            return pop_event()

        def get_next_capture(self):
            return pop_event()

        __enter__ = start
        __exit__ = stop

    sdk.PyK4A = sdk.PyK4APlayback = Device
    sdk.K4AException = K4AException
    sdk.ImageFormat = formats
    sdk.CalibrationType = SimpleNamespace(COLOR=1)
    sdk.ColorResolution = IntEnum("ColorResolution", "RES_720P RES_1080P")
    sdk.FPS = IntEnum("FPS", "FPS_5 FPS_15")
    sdk.Config = lambda color_resolution, camera_fps: SimpleNamespace(color_format=formats.COLOR_BGRA32)
    monkeypatch.setitem(sys.modules, "pyk4a", sdk)
    yield sdk
    sys.modules.pop("da_fusion_ros.sources.kinect", None)


def make_capture(color, depth=FRAME.depth_mm):
    return SimpleNamespace(color=color, transformed_depth=depth)


def test_kinect_reconnects_after_failures(kinect):
    valid_capture = make_capture(cv2.cvtColor(FRAME.rgb, cv2.COLOR_RGB2BGRA))
    errors = []
    kinect.events = [
        K4AException(),
        "started",
        valid_capture,
        make_capture(None),
        K4AException(),
        "started",
        valid_capture,
    ]
    frames = open_source("kinect").iter_frames(errors.append)
    assert_same_frame(next(frames), FRAME)
    assert_same_frame(next(frames), FRAME)
    frames.close()
    assert "not connected" in str(errors[0])
    assert "stopped sending" in str(errors[1])
    assert not kinect.open_count


@pytest.mark.parametrize("pixel_format", ["COLOR_MJPG", "COLOR_NV12", "COLOR_YUY2"])
def test_kinect_recording_is_decoded_with_its_distortion(kinect, real_data, pixel_format):
    red = {
        "COLOR_MJPG": cv2.imencode(".jpg", np.full((720, 1280, 3), (0, 0, 255), np.uint8))[1].ravel(),
        "COLOR_NV12": np.vstack([np.full((720, 1280), 81), np.tile([90, 240], (360, 640))]).astype(np.uint8),
        "COLOR_YUY2": np.tile(np.uint8([(81, 90), (81, 240)]), (720, 640, 1)),
    }
    kinect.matrix, kinect.distortion = read_kinect_calibration(real_data / "sdk/azure_kinect_calibration.json")
    kinect.recorded_format = kinect.ImageFormat[pixel_format]
    depth = np.full((720, 1280), 900, np.uint16)
    kinect.events = [
        "opened",
        make_capture(red[pixel_format], None),
        make_capture(red[pixel_format], depth),
        EOFError(),
    ]
    (frame,) = open_source(real_data / "sdk/azure_kinect.mkv")
    assert frame.rgb[0, 0].tolist() == pytest.approx((255, 0, 0), abs=3)
    assert frame.intrinsics.distortion == tuple(kinect.distortion)
    assert not kinect.open_count


def test_unsupported_kinect_mode_is_rejected(kinect):
    with pytest.raises(InputError, match="720, 1080"):
        open_source("kinect:1", SourceSettings(height=480))
