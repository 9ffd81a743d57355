import json
from itertools import islice

import numpy as np
import pytest
from samples import CAMERA, HEIGHT, WIDTH, make_frame

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import SourceSettings, base, open_source

FRAME = make_frame()


@pytest.fixture(autouse=True)
def zero_retry_interval(monkeypatch):
    monkeypatch.setattr(base, "RETRY_INTERVAL_S", 0)


@pytest.fixture
def rs():
    return pytest.importorskip("pyrealsense2", exc_type=ImportError)


def record_realsense(rs, path, count, baseline=0.0, lost_images=()):
    """Record `count` frames of BGR colour and 0.1 mm depth. The depth sensor is `baseline` metres to the right.

    `lost_images` holds the (stream type, frame number) of the images to leave out.
    """
    device = rs.software_device()
    intrinsics = rs.intrinsics()
    intrinsics.width = WIDTH
    intrinsics.height = HEIGHT
    intrinsics.model = rs.distortion.brown_conrady
    intrinsics.fx = CAMERA.fx
    intrinsics.fy = CAMERA.fy
    stream_specs = [(rs.stream.depth, rs.format.z16, 2), (rs.stream.color, rs.format.bgr8, 3)]
    sensors = [device.add_sensor(stream_type.name) for stream_type, _, _ in stream_specs]
    profiles = []
    for uid, (sensor, (stream_type, pixel_format, size)) in enumerate(zip(sensors, stream_specs, strict=True)):
        stream = rs.video_stream()
        # With equal intrinsics, every aligned pixel would lie on a rounding boundary.
        intrinsics.ppx = CAMERA.cx + uid / 4
        intrinsics.ppy = CAMERA.cy + uid / 4
        stream.type = stream_type
        stream.fmt = pixel_format
        stream.bpp = size
        stream.uid = uid
        stream.intrinsics = intrinsics
        stream.width = WIDTH
        stream.height = HEIGHT
        stream.fps = 30
        stream.index = 0
        profiles.append(sensor.add_video_stream(stream, True))
    sensors[0].add_read_only_option(rs.option.depth_units, 1e-4)
    extrinsics = rs.extrinsics()
    extrinsics.rotation = np.eye(3).ravel().tolist()
    extrinsics.translation = [baseline, 0, 0]
    profiles[0].register_extrinsics_to(profiles[1], extrinsics)
    recorder = rs.recorder(str(path), device)
    for sensor, profile in zip(sensors, profiles, strict=True):
        sensor.open(profile)
        sensor.start(lambda frame: None)
    images = (FRAME.depth_mm * 10, np.ascontiguousarray(FRAME.rgb[..., ::-1]))
    for number in range(1, count + 1):
        for sensor, profile, pixels, (_, _, size) in zip(sensors, profiles, images, stream_specs, strict=True):
            if (profile.stream_type(), number) in lost_images:
                continue
            frame = rs.software_video_frame()
            frame.pixels = pixels
            frame.bpp = size
            frame.stride = size * WIDTH
            frame.depth_units = 1e-4
            frame.timestamp = number * 33.3
            frame.frame_number = number
            frame.domain = rs.timestamp_domain.system_time
            frame.profile = profile.as_video_stream_profile()
            sensor.on_video_frame(frame)
    for sensor in sensors:
        sensor.stop()
        sensor.close()
    del recorder
    return path


def test_d435_recording_plays_once_with_color_intrinsics(rs, real_data):
    (frame,) = open_source(real_data / "sdk/d435.bag")
    assert frame.rgb.shape == (480, 640, 3)
    assert frame.intrinsics.fx == pytest.approx(613.204, abs=1e-3)
    assert (frame.depth > 0).mean() > 0.5


def test_realsense_recording_gives_rgb_and_aligned_metric_depth(rs, tmp_path):
    frames = list(open_source(record_realsense(rs, tmp_path / "camera.db3", 40, baseline=0.07)))
    assert len(frames) == 40
    np.testing.assert_array_equal(frames[0].rgb, FRAME.rgb)
    columns = np.flatnonzero(frames[0].depth_mm[12] == 700)
    assert columns.mean() == pytest.approx(np.flatnonzero(FRAME.labels[12]).mean() + CAMERA.fx * 0.07 / 0.7, abs=1)


def test_missing_realsense_is_reported_and_retried(rs):
    loaders = list(islice(open_source("realsense:no-such-serial").iter_loaders(), 2))
    assert len(loaders) == 2
    with pytest.raises(InputError, match="RealSense no-such-serial: "):
        loaders[1][1]()


def test_corrupt_realsense_recording_is_rejected(rs, tmp_path):
    (tmp_path / "x.bag").write_bytes(b"/device_0/sensor_0")
    with pytest.raises(InputError, match=r"RealSense .*x\.bag"):
        list(open_source(tmp_path / "x.bag"))


def test_lost_image_is_not_replaced_by_the_previous_one(rs, tmp_path):
    path = record_realsense(rs, tmp_path / "camera.db3", 12, lost_images=[(rs.stream.depth, 4)])
    assert len(list(open_source(path))) == 11


def test_recording_without_a_complete_frame_is_rejected(rs, tmp_path):
    path = record_realsense(rs, tmp_path / "camera.db3", 1, lost_images=[(rs.stream.color, 1)])
    with pytest.raises(InputError, match="no frame with both colour and depth"):
        list(open_source(path))


def test_intrinsics_and_depth_scale_replace_those_of_the_recording(rs, tmp_path):
    (tmp_path / "K.json").write_text(json.dumps({"fx": 70, "fy": 70, "cx": 32, "cy": 24}))
    settings = SourceSettings(intrinsics=str(tmp_path / "K.json"), depth_scale=2e-4)
    (frame,) = open_source(record_realsense(rs, tmp_path / "camera.db3", 1), settings)
    assert frame.intrinsics.fx == 70
    assert frame.depth[12, 15] == pytest.approx(1.4)
