"""Per-object statistics from a subsampled frame, at a cost that is independent of the image size."""

from __future__ import annotations

from functools import cached_property

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, backproject_pixels
from da_fusion_ros.scene.sampling import sample_stratified_indices
from da_fusion_ros.scene.sparse_depth import DepthBlocks

GRID_CELL_COUNT = 160 * 120
SAMPLES_PER_OBJECT = 64
BORDER_PAIR_DISTANCE_CELLS = 3
"""The distance between the two pixels of a border pair. It spans mask errors and missing depth at depth edges."""
MIN_USABLE_DEPTH_FRACTION = 0.05
"""An object with depth on a smaller fraction of its mask has no usable depth."""


class SubsampledScene:
    """A regular grid of pixels and a fixed number of samples of each mask. Row i of a per-label array is label i."""

    def __init__(self, frame: Frame, masks: Masks, up: np.ndarray) -> None:
        height, width = frame.depth.shape
        self.frame = frame
        self.masks = masks
        self.up = up
        """(3,) unit vector against gravity, in the optical frame."""
        self.label_count = len(masks.scores) + 1
        """N + 1: the objects and the background."""
        self.focal_length = (frame.intrinsics.fx + frame.intrinsics.fy) / 2
        self.grid_stride = max(1, round((height * width / GRID_CELL_COUNT) ** 0.5))
        rows = np.arange(min(self.grid_stride // 2, height - 1), height, self.grid_stride)
        columns = np.arange(min(self.grid_stride // 2, width - 1), width, self.grid_stride)
        self.blocks = DepthBlocks(frame.depth)
        self.grid_pixels = self.blocks.snap_pixels(rows[:, None] * width + columns)
        """(h, w) flat indices. With sparse depth, each is moved to the measured pixel of its block."""
        self.grid_depth: np.ndarray = frame.depth.take(self.grid_pixels)
        self.grid_labels: np.ndarray = masks.labels.take(self.grid_pixels)

        pixels, pixel_areas = self._select_object_pixels()
        labels = masks.labels.take(pixels)
        has_depth = frame.depth.take(pixels) > 0
        pixel_counts = np.bincount(labels, minlength=self.label_count)
        depth_counts = np.bincount(labels[has_depth], minlength=self.label_count)
        self.areas = pixel_counts * pixel_areas
        """(N + 1,) mask areas in pixels."""
        self.depth_fractions = depth_counts / np.maximum(pixel_counts, 1)
        self.has_usable_depth = self.depth_fractions >= MIN_USABLE_DEPTH_FRACTION

        # Sort by label, with the pixels that have depth first. A label without pixels may index the appended element.
        order = np.argsort(np.where(has_depth, 2 * labels, 2 * labels + 1), kind="stable")
        sorted_pixels = np.append(pixels[order], 0)
        label_starts = np.cumsum(pixel_counts) - pixel_counts
        population_sizes = np.where(self.has_usable_depth, depth_counts, pixel_counts)
        sample_indices = label_starts[:, None] + sample_stratified_indices(population_sizes, SAMPLES_PER_OBJECT)
        sample_pixels = sorted_pixels[sample_indices]
        self.sample_pixels = sample_pixels
        """(N + 1, SAMPLES_PER_OBJECT) flat indices."""
        sample_depth = frame.depth.take(sample_pixels)
        lacks_depth = ~self.has_usable_depth
        if (lacks_depth & (pixel_counts > 0)).any():
            sample_depth[lacks_depth] = self._find_nearest_valid_depth(sample_pixels[lacks_depth])
        self.samples = backproject_pixels(frame, sample_pixels, sample_depth)
        """(N + 1, SAMPLES_PER_OBJECT, 3) float32 metres. An object without usable depth takes the nearest depth."""
        self.centers = np.sort(self.samples, 1)[:, SAMPLES_PER_OBJECT // 2]
        """(N + 1, 3) medians of the samples."""
        self.colors = frame.rgb.reshape(-1, 3).take(sample_pixels, 0).mean(1)
        """(N + 1, 3) mean RGB in [0, 255]."""
        self.widths = np.sqrt(self.areas) * self.centers[:, 2] / self.focal_length
        """(N + 1,) metres: the side of a square with the same projected area."""

    @property
    def diagonals_rad(self) -> np.ndarray:
        """(N + 1,) angular diagonal of each mask's bounding rectangle."""
        rays = self.samples[..., :2] / np.maximum(self.samples[..., 2:], MIN_DIVISOR_DEPTH_M)
        return np.hypot(*np.ptp(rays, axis=1).T)

    @cached_property
    def border_pairs(self) -> np.ndarray:
        """(2, M) flat indices: a pixel inside a mask, and a pixel outside it at BORDER_PAIR_DISTANCE_CELLS."""
        distance = BORDER_PAIR_DISTANCE_CELLS
        vertical = (np.s_[:-distance, :], np.s_[distance:, :])
        horizontal = (np.s_[:, :-distance], np.s_[:, distance:])
        groups = []
        for first, second in (vertical, horizontal):
            crosses_border = self.grid_labels[first] != self.grid_labels[second]
            group = np.stack([self.grid_pixels[first][crosses_border], self.grid_pixels[second][crosses_border]])
            groups += [group, group[::-1]]
        pairs = np.concatenate(groups, 1)
        return pairs[:, self.masks.labels.take(pairs[0]) > 0]

    @cached_property
    def border_labels(self) -> np.ndarray:
        """(2, M) int: the labels of `border_pairs`."""
        return self.masks.labels.take(self.border_pairs).astype(int)

    @cached_property
    def border_points(self) -> np.ndarray:
        """(2, M, 3) float32 metres: the points of `border_pairs`, which are 0 without depth."""
        return backproject_pixels(self.frame, self.border_pairs)

    def _select_object_pixels(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat indices of the grid's object pixels, and for each label the area that one represents.

        A mask that contains no grid pixel contributes all of its pixels.
        """
        pixels = self.grid_pixels[self.grid_labels > 0]
        is_off_grid = np.bincount(self.grid_labels.ravel(), minlength=self.label_count) == 0
        is_off_grid[0] = False
        if is_off_grid.any():
            labels = self.masks.labels
            extra_pixels = np.flatnonzero(is_off_grid.take(labels))
            snapped_pixels = self.blocks.snap_pixels(extra_pixels)
            has_same_label = labels.take(snapped_pixels) == labels.take(extra_pixels)
            pixels = np.concatenate([pixels, np.where(has_same_label, snapped_pixels, extra_pixels)])
        return pixels, np.where(is_off_grid, 1, self.grid_stride**2)

    def _find_nearest_valid_depth(self, pixels: np.ndarray) -> np.ndarray:
        """Return, for flat pixel indices, the depth of the nearest grid cell that has depth; 0 if none has."""
        grid_depth = self.grid_depth
        if grid_depth.any():
            is_missing = (grid_depth == 0).view(np.uint8)
            _, nearest = cv2.distanceTransformWithLabels(is_missing, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL)
            grid_depth = grid_depth[grid_depth > 0][nearest - 1]
        rows, columns = np.divmod(pixels, self.frame.depth.shape[1])
        grid_rows = np.minimum(rows // self.grid_stride, grid_depth.shape[0] - 1)
        grid_columns = np.minimum(columns // self.grid_stride, grid_depth.shape[1] - 1)
        return grid_depth[grid_rows, grid_columns]
