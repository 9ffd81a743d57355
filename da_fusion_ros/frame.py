"""Frames: one aligned RGB-D image, converted from the arrays of any source."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics, check_intrinsics

MAX_SIZE = (4096, 3072)
"""The longer and the shorter side of the largest image, in pixels."""
MAX_DEPTH_M = 65.0
"""Larger readings are a sensor's code for missing depth, such as 65535 mm."""
SATURATED_DEPTH_CODE = 65535
MIN_MEDIAN_DEPTH_M = 0.02
MAX_MEDIAN_DEPTH_M = 30.0
"""A median depth outside this range indicates a wrong unit."""
DEPTH_SAMPLE_COUNT = 4096
MIN_VALID_DEPTH_PERCENT = 0.5


def check_size(width: int, height: int) -> None:
    """Raise InputError for an empty or oversized image. Decoders check the declared size before they allocate."""
    if min(width, height) < 1:
        raise InputError(f"the image is empty ({width}x{height})")
    if max(width, height) > MAX_SIZE[0] or min(width, height) > MAX_SIZE[1]:
        raise InputError(f"the image is {width}x{height}, over the limit of {MAX_SIZE[0]}x{MAX_SIZE[1]}")


@dataclass(frozen=True, eq=False)
class Frame:
    """One aligned RGB-D image. Build it with `Frame.from_arrays`, which validates and converts its input."""

    rgb: np.ndarray
    """(H, W, 3) uint8."""
    depth: np.ndarray
    """(H, W) float32 metres along the optical axis; 0 is missing."""
    intrinsics: Intrinsics
    name: str = ""
    labels: np.ndarray | None = None
    """(H, W) uint16 ground truth, 0 is background, where the source has it."""
    is_depth_unit_assumed: bool = False
    """Whether the unit was inferred from the depth's type, since neither the user nor the source gave a scale."""

    @classmethod
    def from_arrays(
        cls,
        rgb: np.ndarray,
        depth: np.ndarray,
        intrinsics: Intrinsics,
        name: str = "",
        labels: np.ndarray | None = None,
        depth_scale: float | None = None,
        *,
        copy: bool = True,
    ) -> Frame:
        """Build a frame from colour as uint8 RGB, RGBA or grey, and depth as integer millimetres or float metres.

        `depth_scale` is the metres per unit of `depth`, for any other unit; 0 is the same as None. With
        `copy=False`, the frame may share `rgb`, which the caller must then never modify.
        """
        rgb = _convert_to_rgb(np.asarray(rgb), copy)
        depth = _convert_to_meters(np.asarray(depth), depth_scale)
        if rgb.shape[:2] != depth.shape:
            raise InputError(
                f"colour is {_format_size(rgb)} but depth is {_format_size(depth)}; "
                "depth must be aligned to the colour image"
            )
        if not isinstance(intrinsics, Intrinsics):
            raise InputError("intrinsics must be Intrinsics(fx, fy, cx, cy), or Intrinsics.from_matrix(K)")
        check_intrinsics(intrinsics, rgb.shape[1], rgb.shape[0])
        if labels is not None:
            labels = validate_labels(labels, rgb)
        return cls(rgb, depth, intrinsics, name, labels, is_depth_unit_assumed=not depth_scale)

    @property
    def depth_mm(self) -> np.ndarray:
        """(H, W) uint16 millimetres, the format of depth files and camera drivers."""
        return np.rint(self.depth * 1000).astype(np.uint16)


def validate_labels(labels: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Check that `labels` holds one id for each pixel of `image`, and return it as uint16."""
    if labels.ndim != 2 or labels.dtype.kind not in "uib" or labels.min() < 0 or labels.max() > 65535:
        raise InputError(f"labels must be one channel of ids from 0 to 65535, not {labels.dtype} {labels.shape}")
    if labels.shape != image.shape[:2]:
        raise InputError(f"the frame is {_format_size(image)} but its labels are {_format_size(labels)}")
    return labels.astype(np.uint16, copy=False)


def compute_depth_percentile(depth: np.ndarray, percent: float) -> float | None:
    """Estimate a percentile of the valid depth from a sample of pixels. Return None if almost no pixel is valid."""
    samples = depth.take(_get_sample_indices(depth.size))
    valid = samples[(samples > 0) & np.isfinite(samples) & (samples != SATURATED_DEPTH_CODE)]
    if 100 * len(valid) <= MIN_VALID_DEPTH_PERCENT * len(samples):
        return None
    rank = int((len(valid) - 1) * percent / 100)
    return float(np.partition(valid, rank)[rank])


@lru_cache(maxsize=8)
def _get_sample_indices(pixel_count: int) -> np.ndarray:
    """Return fixed pseudo-random indices. A regular grid could miss every valid pixel of sparse registered depth."""
    return np.sort(np.random.default_rng(0).choice(pixel_count, min(pixel_count, DEPTH_SAMPLE_COUNT), replace=False))


def _format_size(image: np.ndarray) -> str:
    return f"{image.shape[1]}x{image.shape[0]}"


def _convert_to_rgb(image: np.ndarray, copy: bool) -> np.ndarray:
    if image.dtype != np.uint8 or image.ndim < 2 or image.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(f"colour must be a uint8 array of shape (H, W, 3), not {image.dtype} {image.shape}")
    check_size(image.shape[1], image.shape[0])
    if image.shape[2:] == (3,):
        # Results are computed on first use, by when the caller may have reused its buffer.
        return np.array(image, order="C") if copy else np.ascontiguousarray(image)
    image = np.ascontiguousarray(image)
    return cv2.cvtColor(image, cv2.COLOR_RGBA2RGB if image.shape[2:] == (4,) else cv2.COLOR_GRAY2RGB)


def _convert_to_meters(depth: np.ndarray, scale: float | None) -> np.ndarray:
    if depth.shape[2:] == (1,):
        depth = depth[..., 0]
    if depth.dtype.itemsize == 1:
        raise InputError("depth is an 8-bit image, which holds no distances; use 16-bit millimetres or float metres")
    if depth.ndim != 2 or depth.dtype.kind not in "uif":
        raise InputError(f"depth must be an (H, W) array of distances, not {depth.dtype} {depth.shape}")
    check_size(depth.shape[1], depth.shape[0])
    is_float = depth.dtype.kind == "f"
    if not scale:
        scale = 1.0 if is_float else 0.001
    if not 0 < scale < math.inf:
        raise InputError(f"depth_scale must be a positive number of metres per unit, not {scale}")
    median = compute_depth_percentile(depth, 50)
    if median is not None and not MIN_MEDIAN_DEPTH_M <= median * scale <= MAX_MEDIAN_DEPTH_M:
        cause = "it seems to hold millimetres" if scale == 1 and median > 1 else "the unit is wrong"
        raise InputError(
            f"depth has a median of {median * scale:.4g} m at {scale:g} m per unit, so {cause}; "
            "give float depth in metres and 16-bit depth in millimetres, or set depth_scale"
        )
    with np.errstate(over="ignore", invalid="ignore"):
        meters = np.multiply(depth, scale, dtype=np.float32, order="C")
    if depth.dtype.kind != "u":
        np.fmax(meters, 0, out=meters)  # Replaces NaN and negative readings.
    max_depth = MAX_DEPTH_M if is_float else min(MAX_DEPTH_M, (SATURATED_DEPTH_CODE - 0.5) * scale)
    return cv2.threshold(meters, max_depth, 0, cv2.THRESH_TOZERO_INV, dst=meters)[1]
