"""The frame on a pinhole grid, whose resolution follows the objects' distance and not the image size."""

from __future__ import annotations

import math
from functools import cached_property, lru_cache

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics

CELL_SIZE_M = 0.0018
"""The preferred side of a cell at the objects' distance."""
MAX_CELL_COUNT = 400_000
COARSE_GRID_SIDE = 80
"""The objects' median depth is measured on a grid with this many cells along the longer side."""
DEFAULT_REFERENCE_DEPTH_M = 1.0
MAX_RAY_TANGENT = 2.0
"""The grid of a wide-angle lens ends 63 degrees from the optical axis."""
MIN_PROJECTED_DEPTH_M = 1e-3


class PinholeGrid:
    """Depth and labels, subsampled and undistorted by nearest neighbour."""

    def __init__(self, frame: Frame, labels: np.ndarray, block_depth: np.ndarray, block_size: int) -> None:
        """`block_depth` has one depth for each square of `block_size` pixels. It fills the gaps of sparse depth."""
        height, width = frame.depth.shape
        intrinsics = frame.intrinsics
        reference_depth = _measure_reference_depth(block_depth, labels[::block_size, ::block_size])
        pixel_size = reference_depth / min(intrinsics.fx, intrinsics.fy)
        min_stride = math.ceil(math.sqrt(height * width / MAX_CELL_COUNT))
        self._stride = max(min_stride, int(CELL_SIZE_M / pixel_size))
        self._source_pixels: np.ndarray | None = None
        self.matrix: np.ndarray
        """(3, 3) float64: the grid's camera matrix."""
        if intrinsics.is_pinhole:
            self.matrix = intrinsics.matrix / [[self._stride], [self._stride], [1]]
        else:
            self.matrix, self._source_pixels = _build_undistortion_map(intrinsics, width, height, self._stride)
        self.focal_length = float(min(self.matrix[0, 0], self.matrix[1, 1]))
        self.cell_size = reference_depth / self.focal_length
        """The side of a cell at the objects' median depth, in metres."""
        self.depth = self._resample(frame.depth)
        """(h, w) float32 metres; 0 is missing."""
        if block_size > 1:
            self.depth = np.where(self.depth > 0, self.depth, self._resample_blocks(block_depth, block_size))
        self.labels = self._resample(labels)
        """(h, w) uint16."""
        self._rgb = frame.rgb

    def discard_depth(self, is_discarded: np.ndarray) -> None:
        """Mark the depth of some labels as missing. `is_discarded` is (N + 1,) bool."""
        if is_discarded.any():
            self.depth = self.depth * (~is_discarded).take(self.labels)

    def crop_intensity(self, bounds: tuple[slice, slice], stride: int) -> np.ndarray:
        """Return the uint8 intensity of every `stride`-th cell in `bounds`, averaged over the pixels around it."""
        rows, columns = bounds
        step = stride * self._stride
        if self._source_pixels is not None:
            source_pixels = np.ascontiguousarray(self._source_pixels[bounds][::stride, ::stride])
            return cv2.cvtColor(cv2.remap(self._rgb, source_pixels, np.empty(0), cv2.INTER_NEAREST), cv2.COLOR_RGB2GRAY)
        pixel_rows = slice(rows.start * self._stride, rows.stop * self._stride)
        pixel_columns = slice(columns.start * self._stride, columns.stop * self._stride)
        intensity = cv2.cvtColor(self._rgb[pixel_rows, pixel_columns], cv2.COLOR_RGB2GRAY)
        if step == 1:
            return intensity
        return cv2.blur(intensity, (step | 1,) * 2)[::step, ::step]

    @cached_property
    def bounds(self) -> dict[int, tuple[slice, slice]]:
        """The rows and the columns that each label spans. `scipy.ndimage.find_objects` takes several times as long."""
        width = self.labels.shape[1]
        flat_labels = self.labels.ravel()
        changes = np.flatnonzero(flat_labels[1:] != flat_labels[:-1])
        row_starts = np.arange(0, flat_labels.size, width)
        run_ends = np.concatenate([changes, changes + 1, row_starts, row_starts + width - 1])
        labels = flat_labels[run_ends].astype(np.intp)
        spans = []
        for coordinates in np.divmod(run_ends, width):
            starts = np.full(labels.max() + 1, flat_labels.size)
            stops = np.zeros_like(starts)
            np.minimum.at(starts, labels, coordinates)
            np.maximum.at(stops, labels, coordinates + 1)
            spans.append(map(slice, starts.tolist(), stops.tolist()))
        return {label: (rows, columns) for label, (rows, columns) in enumerate(zip(*spans, strict=True)) if rows.stop}

    def _resample(self, image: np.ndarray) -> np.ndarray:
        if self._source_pixels is None:
            return np.ascontiguousarray(image[:: self._stride, :: self._stride])
        return cv2.remap(image, self._source_pixels, np.empty(0), cv2.INTER_NEAREST)

    def _resample_blocks(self, block_image: np.ndarray, block_size: int) -> np.ndarray:
        if self._source_pixels is None:
            rows, columns = (np.arange(side) * self._stride // block_size for side in self.depth.shape)
            return block_image.take(rows, 0).take(columns, 1)
        return cv2.remap(block_image, self._source_pixels // block_size, np.empty(0), cv2.INTER_NEAREST)


def _measure_reference_depth(depth: np.ndarray, labels: np.ndarray) -> float:
    """Return the median depth of the labelled pixels, in metres."""
    stride = max(1, max(depth.shape) // COARSE_GRID_SIDE)
    samples = depth[::stride, ::stride][labels[::stride, ::stride] > 0]
    samples = np.sort(samples[samples > 0])
    return float(samples[len(samples) // 2]) if len(samples) else DEFAULT_REFERENCE_DEPTH_M


@lru_cache(maxsize=4)
def _build_undistortion_map(
    intrinsics: Intrinsics, width: int, height: int, stride: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the camera matrix of a grid that covers the image, and the (h, w, 2) int16 source pixel of each cell."""
    rays = intrinsics.get_rays(width, height).reshape(2, -1)
    focal_lengths = np.array([intrinsics.fx, intrinsics.fy]) / stride
    center = -focal_lengths * np.maximum(rays.min(1), -MAX_RAY_TANGENT)
    last_cell = center + focal_lengths * np.minimum(rays.max(1), MAX_RAY_TANGENT)
    matrix = np.array([[focal_lengths[0], 0, center[0]], [0, focal_lengths[1], center[1]], [0, 0, 1]])
    size = (int(last_cell[0]) + 1, int(last_cell[1]) + 1)
    coefficients = np.array(intrinsics.distortion or (0.0,) * 4)
    module = cv2.fisheye if intrinsics.model == "equidistant" else cv2
    maps = module.initUndistortRectifyMap(intrinsics.matrix, coefficients, np.eye(3), matrix, size, cv2.CV_32FC1)
    return matrix, np.rint(np.stack(maps, -1)).clip(-1, max(width, height)).astype(np.int16)
