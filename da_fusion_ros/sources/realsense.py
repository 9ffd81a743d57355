"""A RealSense camera, or one of its recordings, through pyrealsense2."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyrealsense2 as rs

from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import Capture, CaptureConverter, Device
from da_fusion_ros.sources.messages import convert_to_rgb

LIVE_TIMEOUT_MS = 5000
PLAYBACK_POLL_MS = 200


class RealSense(Device):
    """`device` is a recording's path, a serial number, or "" for the first camera. 0 selects the SDK's default."""

    sdk_error_type = RuntimeError

    def __init__(self, device: Path | str = "", width: int = 0, height: int = 0, fps: int = 0) -> None:
        self.device = device
        self.width = width
        self.height = height
        self.fps = fps
        self.live = isinstance(device, str)
        self.description = f"RealSense {device}".strip()

    def iter_captures(self) -> Generator[CaptureConverter, None, None]:
        pipeline = rs.pipeline()
        device = self._start_camera(pipeline) if self.live else self._start_playback(pipeline)
        try:
            depth_scale = device.first_depth_sensor().get_depth_scale()
            align = rs.align(rs.stream.color)
            for frameset in _skip_incomplete_framesets(self._iter_framesets(pipeline, device)):
                yield partial(_convert_frameset, align.process(frameset), depth_scale)
        finally:
            pipeline.stop()

    def _start_camera(self, pipeline: Any) -> Any:
        if not len(rs.context().devices):  # start() would block for many seconds before it fails
            raise RuntimeError("no camera is connected")
        config = rs.config()
        if self.device:
            config.enable_device(self.device)
        config.enable_stream(rs.stream.color, self.width, self.height, rs.format.rgb8, self.fps)
        config.enable_stream(rs.stream.depth, 0, 0, rs.format.z16, self.fps)
        return pipeline.start(config).get_device()

    def _start_playback(self, pipeline: Any) -> Any:
        config = rs.config()
        config.enable_device_from_file(str(self.device), repeat_playback=False)
        playback = config.resolve(rs.pipeline_wrapper(pipeline)).get_device().as_playback()
        playback.set_real_time(False)  # Real-time playback drops frames when the caller is slow.
        # The SDK begins to read when the first sensor starts, and discards the images of the sensors that have not.
        playback.pause()
        device = pipeline.start(config).get_device()
        playback.resume()  # On a loaded machine this can block until the SDK's 10 s timeout, but it loses no image.
        return device

    def _iter_framesets(self, pipeline: Any, device: Any) -> Iterator[Any]:
        while self.live:
            yield pipeline.wait_for_frames(LIVE_TIMEOUT_MS)
        playback = device.as_playback()
        while True:
            has_ended = playback.current_status() == rs.playback_status.stopped
            has_capture, capture = pipeline.try_wait_for_frames(PLAYBACK_POLL_MS)
            if has_capture:
                yield capture
            elif has_ended:
                return


def _skip_incomplete_framesets(framesets: Iterator[Any]) -> Iterator[Any]:
    """Yield the framesets with new colour and new depth. The SDK fills in a missing image with the previous one."""
    previous_ids: set[tuple[Any, ...]] = set()
    for frameset in framesets:
        images = (frameset.get_color_frame(), frameset.get_depth_frame())
        if not all(images):
            continue
        image_ids = {(image.profile.stream_name(), image.frame_number, image.timestamp) for image in images}
        if image_ids.isdisjoint(previous_ids):
            previous_ids = image_ids
            yield frameset


def _convert_frameset(frameset: Any, depth_scale: float) -> Capture:
    color = frameset.get_color_frame()
    sdk_intrinsics = color.profile.as_video_stream_profile().intrinsics
    intrinsics = Intrinsics(
        sdk_intrinsics.fx,
        sdk_intrinsics.fy,
        sdk_intrinsics.ppx,
        sdk_intrinsics.ppy,
        sdk_intrinsics.coeffs,
        sdk_intrinsics.model.name,
        (sdk_intrinsics.width, sdk_intrinsics.height),
    )
    # Copy the pixels, because the SDK's frame pool is small.
    pixels = np.array(color.get_data()).view(np.uint8).reshape(sdk_intrinsics.height, sdk_intrinsics.width, -1)
    rgb = convert_to_rgb(pixels, color.profile.format().name.replace("y8", "mono8"))
    depth = np.asarray(frameset.get_depth_frame().get_data())
    return Capture(rgb, depth, intrinsics, depth_scale)
