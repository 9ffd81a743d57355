"""Sparse depth: registration to a larger colour image leaves gaps between the measured pixels."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from da_fusion_ros.scene.sampling import sample_stratified_indices

SAMPLED_LINE_COUNT = 24
MAX_SPACING_PX = 8
"""Measured pixels that are farther apart have a hole between them, rather than a gap of the registration."""
MIN_GAP_FRACTION = 0.15
"""Depth is sparse if a gap follows this fraction of the measured pixels along the rows or the columns."""
SPACING_PERCENTILE = 75


class DepthBlocks:
    """Divides a depth image into square blocks that each hold a measurement. With dense depth, a block is a pixel."""

    def __init__(self, depth: np.ndarray) -> None:
        height, width = depth.shape
        rows = depth.take(_select_lines(height), 0) > 0
        columns = depth.take(_select_lines(width), 1) > 0
        self.size = max(_estimate_spacing(rows), _estimate_spacing(columns.T))
        """The side of a block in pixels."""
        self._shape = depth.shape
        self._source_pixels = None if self.size == 1 else _select_source_pixels(depth, self.size)

    def downsample_image(self, image: np.ndarray) -> np.ndarray:
        """Reduce an (H, W) image to its value at the measured pixel of each block."""
        return image if self._source_pixels is None else image.take(self._source_pixels)

    def upsample_image(self, block_image: np.ndarray) -> np.ndarray:
        """Expand an image with one value for each block to (H, W)."""
        if self.size == 1:
            return block_image
        height, width = self._shape
        return block_image.repeat(self.size, 1)[:, :width].repeat(self.size, 0)[:height]

    def get_block_indices(self, pixels: np.ndarray) -> np.ndarray:
        """Convert flat pixel indices to flat indices into a downsampled image."""
        if self._source_pixels is None:
            return pixels
        rows, columns = np.divmod(pixels, self._shape[1])
        return rows // self.size * self._source_pixels.shape[1] + columns // self.size

    def snap_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Replace each flat pixel index by that of the measured pixel of its block."""
        return pixels if self._source_pixels is None else self._source_pixels.take(self.get_block_indices(pixels))


@lru_cache(maxsize=16)
def _select_lines(line_count: int) -> np.ndarray:
    return sample_stratified_indices(line_count, SAMPLED_LINE_COUNT)


def _estimate_spacing(is_measured: np.ndarray) -> int:
    """Return the distance in pixels between the measured pixels of (lines, length) bool; 1 for dense depth."""
    if np.count_nonzero(is_measured[:, :-1] > is_measured[:, 1:]) <= MIN_GAP_FRACTION * np.count_nonzero(is_measured):
        return 1
    distances = np.diff(np.flatnonzero(is_measured))
    gap_distances = np.sort(distances[(distances > 1) & (distances <= MAX_SPACING_PX)])
    if len(gap_distances) <= MIN_GAP_FRACTION * len(distances):
        return 1
    return int(gap_distances[len(gap_distances) * SPACING_PERCENTILE // 100])


def _select_source_pixels(depth: np.ndarray, size: int) -> np.ndarray:
    """Return for each block the flat index of a pixel with depth, or of its first pixel if it has none."""
    height, width = depth.shape
    first_pixels = np.arange(0, height, size)[:, None] * width + np.arange(0, width, size)
    offsets = np.zeros(first_pixels.shape, np.int32)
    is_measured = depth > 0
    for row, column in np.ndindex(size, size):
        has_depth = is_measured[row::size, column::size]
        block_offsets = offsets[: has_depth.shape[0], : has_depth.shape[1]]
        np.maximum(block_offsets, has_depth * np.int32(row * width + column), out=block_offsets)
    return first_pixels + offsets
