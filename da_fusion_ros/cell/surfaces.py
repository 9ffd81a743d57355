"""A frame's depth on a coarse grid, as points, normals and planes."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from da_fusion_ros.frame import MAX_DEPTH_M, Frame
from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, backproject_pixels, project_points
from da_fusion_ros.scene.sparse_depth import DepthBlocks

GRID_CELL_COUNT = 320 * 240
DEPTH_FILTER_CELLS = 5
RANGE_KERNEL = np.ones((5, 5), np.uint8)
"""The cells within which two images of one surface may be misaligned."""
NORMAL_WINDOW_CELLS = 7
SPARSE_STRIDE_CELLS = 2
SPARSE_NORMAL_WINDOW_CELLS = 5
MIN_WINDOW_FILL_FRACTION = 0.3
MAX_WINDOW_ROUGHNESS = 0.012
"""The RMS residual of a window's plane, as a fraction of its inverse depth, above which it has no normal."""
PLANE_HYPOTHESIS_COUNT = 200
PLANE_SAMPLE_COUNT = 4000
PLANE_TOLERANCE_M = 0.008
PLANE_REFINEMENT_COUNT = 5
MIN_PLANE_NORMAL_COSINE = math.cos(math.radians(30))


class DepthGrid:
    """Every `stride`th pixel of a frame, with median-filtered depth."""

    def __init__(self, frame: Frame) -> None:
        height, width = frame.depth.shape
        self.frame = frame
        self.stride = max(1, round((height * width / GRID_CELL_COUNT) ** 0.5))
        self.pixels = np.arange(0, height, self.stride)[:, None] * width + np.arange(0, width, self.stride)
        """(h, w) flat indices."""
        depth = _fill_gaps(frame.depth).take(self.pixels)
        median_depth = cv2.medianBlur(depth, DEPTH_FILTER_CELLS)
        self.depth: np.ndarray = np.where(median_depth > 0, median_depth, depth)
        """(h, w) float32 metres; 0 is missing."""
        self.points = backproject_pixels(frame, self.pixels, self.depth)
        """(h, w, 3) float32 metres."""

    @cached_property
    def depth_range(self) -> tuple[np.ndarray, np.ndarray]:
        """Two (h, w) arrays: the nearest and the farthest depth around each cell. The second is 0 without any."""
        nearest = cv2.erode(np.where(self.depth > 0, self.depth, np.float32(MAX_DEPTH_M)), RANGE_KERNEL)
        return nearest, cv2.dilate(self.depth, RANGE_KERNEL)

    def project_points(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat index of the cell of each of (..., 3) points, and whether the point is in view."""
        depth = np.maximum(points[..., 2], MIN_DIVISOR_DEPTH_M)
        pixels, is_in_view = project_points(self.frame, points[..., 0] / depth, points[..., 1] / depth)
        rows, columns = np.divmod(pixels, self.frame.depth.shape[1])
        cells = rows // self.stride * self.depth.shape[1] + columns // self.stride
        return cells, is_in_view & (points[..., 2] > 0)

    def extract_surface(self, sparse: bool = False) -> Surface:
        """Return the cells that have depth or, if `sparse`, a quarter of them."""
        step = SPARSE_STRIDE_CELLS if sparse else 1
        cells = np.s_[::step, ::step]
        has_depth = self.depth[cells] > 0
        normals = self._estimate_normals(cells, SPARSE_NORMAL_WINDOW_CELLS if sparse else NORMAL_WINDOW_CELLS)
        return Surface(self.points[cells][has_depth].astype(float), normals[has_depth])

    def _estimate_normals(self, cells: tuple[slice, slice], window_side: int) -> np.ndarray:
        """Return (h, w, 3) normals from least-squares planes, on which inverse depth is linear in the ray."""
        depth = self.depth[cells]
        rays = backproject_pixels(self.frame, self.pixels[cells], np.ones_like(depth)).astype(float)
        is_valid = (depth > 0).astype(float)
        window = (window_side, window_side)
        fill_fractions = cv2.blur(is_valid, window)

        def average(values: np.ndarray) -> np.ndarray:
            return cv2.blur(values * is_valid, window) / np.maximum(fill_fractions, 1e-9)

        values = [rays[..., 0], rays[..., 1], 1 / np.maximum(depth, MIN_DIVISOR_DEPTH_M).astype(float)]
        means = [average(value) for value in values]
        xx, xy, yy, xd, yd, dd = (
            average(values[first] * values[second]) - means[first] * means[second]
            for first, second in ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2))
        )
        determinant = np.maximum(xx * yy - xy * xy, 1e-20)
        a = (xd * yy - yd * xy) / determinant
        b = (yd * xx - xd * xy) / determinant
        normals = -np.dstack([a, b, means[2] - a * means[0] - b * means[1]])
        normals /= np.maximum(np.linalg.norm(normals, axis=2, keepdims=True), 1e-12)
        is_planar = dd - a * xd - b * yd < (MAX_WINDOW_ROUGHNESS * means[2]) ** 2
        return normals * (is_planar & (fill_fractions >= MIN_WINDOW_FILL_FRACTION))[..., None]


def _fill_gaps(depth: np.ndarray) -> np.ndarray:
    """Interpolate (H, W) depth across the gaps that registration leaves. Larger holes stay."""
    side = 2 * DepthBlocks(depth).size + 1
    is_valid = (depth > 0).view(np.uint8)
    is_gap = cv2.morphologyEx(is_valid, cv2.MORPH_CLOSE, np.ones((side, side), np.uint8)) > is_valid
    sums = cv2.boxFilter(depth, -1, (side, side), normalize=False)
    counts = cv2.boxFilter(is_valid, cv2.CV_32F, (side, side), normalize=False)
    return np.divide(sums, counts, out=depth.copy(), where=is_gap)


@dataclass(frozen=True, eq=False)
class Surface:
    """Measured points with their normals."""

    points: np.ndarray
    """(N, 3) float64 metres."""
    normals: np.ndarray
    """(N, 3) unit vectors that face the camera; zero at depth edges."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> Surface:
        return Surface(self.points[rows], self.normals[rows])

    @property
    def has_normal(self) -> np.ndarray:
        """(N,) bool."""
        return self.normals.any(1)

    def transformed(self, pose: np.ndarray) -> Surface:
        """Return the surface in another frame; `pose` is the 4x4 transform into that frame."""
        rotation = pose[:3, :3]
        return replace(self, points=self.points @ rotation.T + pose[:3, 3], normals=self.normals @ rotation.T)

    def subsample(self, max_count: int) -> Surface:
        """Return up to `max_count` points, chosen reproducibly."""
        return self[np.random.default_rng(0).permutation(len(self))[:max_count]]


class Plane(NamedTuple):
    point: np.ndarray
    """(3,) the centroid of its inliers."""
    normal: np.ndarray
    """(3,) unit vector that faces the camera."""

    def find_inliers(self, surface: Surface) -> np.ndarray:
        """Return (N,) bool."""
        is_near = np.abs((surface.points - self.point) @ self.normal) < PLANE_TOLERANCE_M
        return is_near & (surface.normals @ self.normal > MIN_PLANE_NORMAL_COSINE)


def find_largest_plane(surface: Surface) -> Plane | None:
    """Return the plane with the most points, or None if no point has a normal."""
    samples = surface[surface.has_normal].subsample(PLANE_SAMPLE_COUNT)
    hypotheses = map(Plane, samples.points[:PLANE_HYPOTHESIS_COUNT], samples.normals)
    plane = max(hypotheses, key=lambda hypothesis: hypothesis.find_inliers(samples).sum(), default=None)
    return None if plane is None else refine_plane(plane, samples)


def refine_plane(plane: Plane, surface: Surface) -> Plane:
    """Fit the plane to its inliers by least squares, repeatedly."""
    for _ in range(PLANE_REFINEMENT_COUNT):
        points = surface.points[plane.find_inliers(surface)]
        if len(points) < 3:
            break
        normal = np.linalg.eigh(np.cov(points.T))[1][:, 0]
        plane = Plane(points.mean(0), normal if normal @ plane.normal > 0 else -normal)
    return plane
