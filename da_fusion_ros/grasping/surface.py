"""The visible surfaces of a batch of objects, as denoised crops in one image."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from da_fusion_ros.grasping.grid import PinholeGrid

MAX_CROP_CELL_COUNT = 7000
"""A larger crop is subsampled, as far as MAX_CELL_SIZE_M allows."""
MAX_CELL_SIZE_M = 0.004
BORDER_CELLS = 2
"""The width of the empty border around each crop."""
MAX_SLOPE = 4.0
"""Depth change per unit of lateral distance. A steeper cell is a flying pixel, or lies at a depth edge."""
MIN_AREA_M2 = 1e-9
KERNEL_3X3 = np.ones((3, 3), np.uint8)


@dataclass(frozen=True, eq=False)
class SurfaceMoments:
    """The area of each of B surfaces, and means over it. All are 0 for a surface without depth."""

    areas: np.ndarray
    """(B,) square metres."""
    centroids: np.ndarray
    """(B, 3) metres."""
    mean_normals: np.ndarray
    """(B, 3) means of the inward unit normals."""


@dataclass(frozen=True, eq=False)
class Surfaces:
    """B crops of the grid, one below the other, so that one filter call serves them all. A cell is a flat index."""

    depth: np.ndarray
    """(h, w) float32 metres, median-filtered; 0 outside the masks and where depth is missing."""
    intensity: np.ndarray | None
    """(h, w) uint8, if it was requested."""
    first_rows: np.ndarray
    """(B + 1,) the even row at which each crop starts, and h."""
    widths: np.ndarray
    """(B,) the columns of each crop, with its border."""
    focal_lengths: np.ndarray
    """(2, B) float32: each crop's fx and fy."""
    principal_points: np.ndarray
    """(2, B) float32: each crop's cx and cy, in the coordinates of the whole image."""

    def __len__(self) -> int:
        return len(self.widths)

    def find_owners(self, rows: np.ndarray) -> np.ndarray:
        """Return the index of the crop that holds each of the image's `rows`."""
        return np.arange(len(self)).repeat(np.diff(self.first_rows)).take(rows)

    def backproject_cells(self, cells: np.ndarray, owners: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return the (3, ...) float32 points of `cells` in the (h, w) image `depth`; `owners` broadcasts to them."""
        rows = cells // depth.shape[1]
        points = np.empty((3, *cells.shape), np.float32)
        points[0] = cells - rows * depth.shape[1]
        points[1] = rows
        points[2] = depth.take(cells)
        points[:2] -= self.principal_points.take(owners, 1)
        points[:2] *= points[2] / self.focal_lengths.take(owners, 1)
        return points

    def measure_moments(self) -> SurfaceMoments:
        """Integrate over each surface, on every second row and column."""
        width = self.depth.shape[1]
        rows, columns = np.divmod(np.flatnonzero(self.depth[::2, ::2] > 0), (width + 1) // 2)
        cells = 2 * (rows * width + columns)
        owners = self.find_owners(2 * rows)
        x, y, z = self.backproject_cells(cells, owners, self.depth)
        spacings = 2 * z / self.focal_lengths[0].take(owners)
        slopes = np.stack([self.depth.take(cells + step) - self.depth.take(cells - step) for step in (1, width)])
        slopes /= spacings
        slopes *= slopes[0] ** 2 + slopes[1] ** 2 < MAX_SLOPE**2
        vector_areas = spacings**2 * np.vstack([-slopes, 1 + (slopes[0] * x + slopes[1] * y) / z])
        cell_areas = np.sqrt((vector_areas**2).sum(0))
        terms = (cell_areas, cell_areas * x, cell_areas * y, cell_areas * z, *vector_areas)
        sums = np.stack([np.bincount(owners, term, len(self)) for term in terms], 1)
        means = sums / np.maximum(sums[:, :1], MIN_AREA_M2)
        return SurfaceMoments(areas=sums[:, 0], centroids=means[:, 1:4], mean_normals=means[:, 4:])


def extract_surfaces(grid: PinholeGrid, labels: Sequence[int], with_intensity: bool) -> Surfaces:
    """Return the surfaces of `labels`, each of which has cells in `grid.bounds`."""
    bounds = [grid.bounds[label] for label in labels]
    max_stride = max(1, int(MAX_CELL_SIZE_M / grid.cell_size))
    strides = [min(max_stride, math.ceil(math.sqrt(grid.labels[crop].size / MAX_CROP_CELL_COUNT))) for crop in bounds]
    masks = [
        grid.labels[crop][::stride, ::stride] == label
        for label, crop, stride in zip(labels, bounds, strides, strict=True)
    ]
    heights, widths = np.array([mask.shape for mask in masks]).T + 2 * BORDER_CELLS
    first_rows = np.append(0, (heights + heights % 2).cumsum())

    depth = np.zeros((first_rows[-1], widths.max()), np.float32)
    is_object = np.zeros(depth.shape, bool)
    intensity = np.zeros(depth.shape, np.uint8) if with_intensity else None
    for crop, stride, mask, top in zip(bounds, strides, masks, first_rows[:-1] + BORDER_CELLS, strict=True):
        destination = np.s_[top : top + mask.shape[0], BORDER_CELLS : BORDER_CELLS + mask.shape[1]]
        depth[destination] = grid.depth[crop][::stride, ::stride]
        is_object[destination] = mask
        if intensity is not None:
            intensity[destination] = grid.crop_intensity(crop, stride)

    origins = np.array([(columns.start, rows.start) for rows, columns in bounds]).T
    principal_points = (grid.matrix[:2, 2:] - origins) / strides + BORDER_CELLS
    principal_points[1] += first_rows[:-1]
    focal_lengths = grid.matrix.diagonal()[:2, None] / strides
    return Surfaces(
        depth=_denoise_depth(depth * is_object, is_object),
        intensity=intensity,
        first_rows=first_rows,
        widths=widths,
        focal_lengths=focal_lengths.astype(np.float32),
        principal_points=principal_points.astype(np.float32),
    )


def _denoise_depth(depth: np.ndarray, is_object: np.ndarray) -> np.ndarray:
    """Fill the holes in the masks that are up to two cells wide, and apply a 3x3 median."""
    closed = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, KERNEL_3X3)
    cv2.copyTo(closed, (is_object & (depth == 0)).view(np.uint8), depth)
    return cv2.medianBlur(depth, 3) * (depth > 0)
