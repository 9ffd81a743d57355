"""Frames from sensor_msgs' Image, CompressedImage and CameraInfo.

Messages are duck-typed, so the node and the bag reader share this, and neither needs cv_bridge.
"""

from __future__ import annotations

import io
import struct
from typing import Any

import cv2
import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame, check_size
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import prefix_errors
from da_fusion_ros.sources.camera_info import decode_camera_info, derive_info_topic, get_image_size, is_rectified_topic
from da_fusion_ros.sources.images import decode_image

COLOR_ENCODINGS = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "8UC1": (1, cv2.COLOR_GRAY2RGB),
    "8UC3": (3, cv2.COLOR_BGR2RGB),
    "8UC4": (4, cv2.COLOR_BGRA2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),  # OpenCV names the pattern by its second row
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}
"""Bytes per pixel, and OpenCV's conversion to RGB."""
DEPTH_ENCODINGS = {"16UC1": "u2", "mono16": "u2", "32FC1": "f4", "64FC1": "f8"}
DEPTH_HEADER = struct.Struct("<iff")
"""The header before the PNG of compressedDepth: a format number, and A and B of metres = A / (code - B)."""
ALIGNMENT_HINT = (
    "use the depth that is aligned to colour (RealSense: align_depth.enable:=true and aligned_depth_to_color/image_raw;"
    " Azure Kinect: depth_to_rgb/image_raw; Orbbec: depth_registration:=true)"
)


def decode_frame(
    color: Any,
    depth: Any,
    info: Any,
    name: str = "",
    check_frame_ids: bool = True,
    *,
    color_topic: str = "",
    depth_scale: float = 0.0,
) -> Frame:
    """Decode and check one pair. `info` is a CameraInfo, or the Intrinsics to use in its place.

    `check_frame_ids=False` is for drivers whose frame ids differ although their images are aligned. The name
    `color_topic` tells whether the images are rectified.
    """
    rgb = decode_color(color)
    depth_image = decode_depth(depth)
    size, depth_size = (f"{image.shape[1]}x{image.shape[0]}" for image in (rgb, depth_image))
    if size != depth_size:
        raise InputError(f"colour is {size} but depth is {depth_size}: {ALIGNMENT_HINT}")
    if check_frame_ids and _have_different_frame_ids(color, depth):
        raise InputError(
            f"colour is in the frame {_get_frame_id(color)} but depth is in {_get_frame_id(depth)}: {ALIGNMENT_HINT}"
        )
    if isinstance(info, Intrinsics):
        intrinsics = info
    else:
        if check_frame_ids or _get_frame_id(info) == _get_frame_id(depth):
            check_info_frame_id(color, info, color_topic)
        info_size = get_image_size(info)
        if info_size and info_size != rgb.shape[1::-1]:
            raise InputError(
                f"CameraInfo is for {info_size[0]}x{info_size[1]} but the images are {size}: use the colour "
                "camera's camera_info topic, and a calibration (camera_info_url) made at the driver's resolution"
            )
        intrinsics = decode_camera_info(info, is_rectified_topic(color_topic))
    is_view_of_message = getattr(color, "encoding", None) == "rgb8"
    return Frame.from_arrays(rgb, depth_image, intrinsics, name, depth_scale=depth_scale, copy=is_view_of_message)


def check_info_frame_id(color: Any, info: Any, color_topic: str) -> None:
    """Raise InputError if the CameraInfo `info` describes another imager than the one that took `color`."""
    if _have_different_frame_ids(color, info):
        expected_topic = derive_info_topic(color_topic) if color_topic else "the one beside the colour topic"
        raise InputError(
            f"CameraInfo is for the frame {_get_frame_id(info)} but colour is in {_get_frame_id(color)}: "
            f"use the colour camera's camera_info topic, usually {expected_topic}"
        )


def get_stamp_ns(message: Any) -> int:
    """Return a message's header stamp, in nanoseconds."""
    return message.header.stamp.sec * 1_000_000_000 + message.header.stamp.nanosec


def decode_color(message: Any) -> np.ndarray:
    """Decode an Image or a CompressedImage to (H, W, 3) uint8 RGB. An rgb8 Image is not copied."""
    with prefix_errors("colour image"):
        if hasattr(message, "format"):
            rgb = decode_image(io.BytesIO(message.data), color=True)
            # The publisher encodes with OpenCV, which assumes BGR. The actual channel order is the last one in
            # `format`: bgr8 in "rgb8; jpeg compressed bgr8", and rgb8 in "rgb8; tiff compressed ".
            original, compressed, stored = message.format.partition(" compressed")
            encoding = original.partition(";")[0].strip()
            if encoding.startswith("bayer") and not stored.strip().startswith(("bgr", "rgb")):
                return convert_to_rgb(np.ascontiguousarray(rgb[..., :1]), encoding)
            is_swapped = compressed and (stored.strip() or original).startswith("rgb")
            return cv2.cvtColor(rgb, cv2.COLOR_BGR2RGB) if is_swapped else rgb
        channels, _ = _get_color_layout(message.encoding)
        return convert_to_rgb(_read_pixels(message, np.dtype(np.uint8), channels), message.encoding)


def convert_to_rgb(pixels: np.ndarray, encoding: str) -> np.ndarray:
    """Convert (H, W, bytes per pixel) uint8 in one of COLOR_ENCODINGS to (H, W, 3) RGB."""
    channels, conversion = _get_color_layout(encoding)
    if channels == 2 and pixels.shape[1] % 2:
        raise InputError(f"{encoding} needs an even width, not {pixels.shape[1]}")
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def decode_depth(message: Any) -> np.ndarray:
    """Decode an Image or a CompressedImage to (H, W) uint16 millimetres or float metres."""
    with prefix_errors("depth image"):
        if hasattr(message, "format"):
            return _decompress_depth(message.format, bytes(message.data))
        if message.encoding not in DEPTH_ENCODINGS:
            raise _make_depth_encoding_error(message.encoding)
        native_dtype = np.dtype(DEPTH_ENCODINGS[message.encoding])
        stored = native_dtype.newbyteorder(">" if message.is_bigendian else "<")
        return _read_pixels(message, stored, 1)[..., 0].astype(native_dtype, copy=False)


def _get_frame_id(message: Any) -> str:
    return message.header.frame_id.lstrip("/")


def _have_different_frame_ids(first: Any, second: Any) -> bool:
    """An empty frame id matches any other."""
    return len({_get_frame_id(first), _get_frame_id(second)} - {""}) > 1


def _get_color_layout(encoding: str) -> tuple[int, int | None]:
    if encoding in DEPTH_ENCODINGS:
        raise InputError(f"the encoding {encoding!r} is for depth: are the colour and depth topics swapped?")
    if encoding not in COLOR_ENCODINGS:
        raise InputError(f"the encoding {encoding!r} is not supported: set the driver's colour format to rgb8")
    return COLOR_ENCODINGS[encoding]


def _read_pixels(message: Any, dtype: np.dtype, channels: int) -> np.ndarray:
    """Return an Image's data as (H, W, channels), without the rows' padding."""
    width, height, step = message.width, message.height, message.step
    check_size(width, height)
    data = np.frombuffer(message.data, np.uint8)
    row_bytes = width * channels * dtype.itemsize
    if step < row_bytes:
        raise InputError(f"its step is {step} bytes, but a row of {width} {message.encoding} pixels takes {row_bytes}")
    if len(data) != step * height:
        cause = "it is truncated" if len(data) < step * height else "its size or step is wrong"
        raise InputError(f"{cause}: {height} rows of {step} bytes take {step * height}, but it holds {len(data)}")
    return np.ascontiguousarray(data.reshape(height, step)[:, :row_bytes]).view(dtype).reshape(height, width, channels)


def _decompress_depth(format_field: str, payload: bytes) -> np.ndarray:
    encoding, _, codec = (part.strip() for part in format_field.rpartition(";"))
    if "rvl" in codec:
        raise InputError("RVL compression is not supported: set the driver's compressedDepth.format parameter to png")
    if "jpeg" in codec:
        raise InputError(
            "JPEG compression corrupts depth: use the compressedDepth topic, or set compressed.format to png"
        )
    if encoding and encoding not in DEPTH_ENCODINGS:
        raise _make_depth_encoding_error(encoding)
    if "compressedDepth" not in codec:
        return decode_image(io.BytesIO(payload))
    codes = decode_image(io.BytesIO(payload[DEPTH_HEADER.size :]))
    if encoding != "32FC1":
        return codes
    _, quantization_a, quantization_b = DEPTH_HEADER.unpack_from(payload)
    with np.errstate(all="ignore"):
        return np.where(codes > 0, quantization_a / (codes.astype(np.float32) - quantization_b), np.float32(0))


def _make_depth_encoding_error(encoding: str) -> InputError:
    return InputError(
        f"the encoding {encoding!r} holds no distances, as 16UC1 and 32FC1 do: "
        "turn the driver's colouriser off (RealSense: colorizer.enable:=false), and check the depth topic"
    )
