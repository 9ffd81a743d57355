"""The space that the camera has seen to be empty, and the workspace's walls."""

from __future__ import annotations

import math

import cv2
import numpy as np

from da_fusion_ros.grasping.candidates import Candidates
from da_fusion_ros.grasping.container import SIDE_WALLS, Container
from da_fusion_ros.grasping.grid import MIN_PROJECTED_DEPTH_M, PinholeGrid
from da_fusion_ros.grasping.sweep import COARSE_SPACING_M, FINE_SPACING_M, SweepSamples

DEPTH_UNIT_M = 0.0005
"""Depth is filtered as uint16 in this unit, which is several times faster than as float32."""
MISSING_DEPTH = 65535
MAX_FILLED_HOLE_M = 0.008
"""A narrower hole takes the nearest depth around it."""
HEIGHT_UNIT_M = 0.01
HOLE_HEIGHT_M = 0.25
"""Rays with no depth are occupied up to this height above the grasp, or up to the workspace's open face."""
OUT_OF_VIEW_HEIGHT_M = 0.1
"""The same height for space outside the image. Above it, the tool has to leave the view of a nearby camera."""
OBSERVED = -128
"""The occupied height of a cell that has depth."""
WALL_MARGIN_M = 0.003
MAX_CHUNK_POINT_COUNT = 16384
"""Larger sets of points are checked in chunks, which stay in the CPU's cache."""


class FreeSpace:
    """A point is free if it lies in front of the depth that was measured along its ray."""

    def __init__(self, grid: PinholeGrid, axis: np.ndarray) -> None:
        matrix = grid.matrix.copy()
        matrix[:2, 2] += 1  # The maps have a border of one cell, which stands for all space out of view.
        self._planes = np.zeros((4, 4))
        self._planes[:3, :3] = matrix / DEPTH_UNIT_M
        self._planes[3, :3] = -axis / HEIGHT_UNIT_M
        depth, is_hole = _fill_small_holes(grid)
        # Each sample of the tool is tested against the nearest depth within half the spacing of the samples.
        depth_maps = [
            _pad_depth(cv2.erode(depth, _build_kernel(spacing / 2, grid)))
            for spacing in (FINE_SPACING_M, COARSE_SPACING_M)
        ]
        self._depth_maps = np.stack(depth_maps)
        self._occupied_heights = _build_height_map(is_hole)

    def check_clearance(self, candidates: Candidates, samples: SweepSamples, container: Container | None) -> np.ndarray:
        """Return (K,) bool: whether all `samples` of each candidate are in free space and inside the walls."""
        # Each quantity is linear in a sample's coordinates: the three of its projection, its height above the grasp,
        # and its distances to the container's planes.
        planes = self._planes if container is None else np.vstack([self._planes, container.planes])
        placements = np.empty((3, 5, len(candidates)), np.float32)
        placements[:, :3] = candidates.rotations.transpose(1, 2, 0)
        placements[:, 3] = candidates.positions.T
        placements[:, 4] = placements[:, 1] * (candidates.widths / 2)
        coefficients = (planes[:, :3].astype(np.float32) @ placements.reshape(3, -1)).reshape(len(planes), 5, -1)
        coefficients[:, 3] += planes[:, 3:]
        coefficients[3, 3] = 0

        is_clear = np.empty(len(candidates), bool)
        map_offsets = samples.is_coarse * self._occupied_heights.size
        chunk_size = max(1, MAX_CHUNK_POINT_COUNT // len(map_offsets))
        for start in range(0, len(candidates), chunk_size):
            chunk = coefficients[..., start : start + chunk_size].transpose(0, 2, 1)
            values = (chunk.reshape(-1, 5) @ samples.coordinates).reshape(len(planes), -1, len(map_offsets))
            is_clear[start : start + chunk_size] = ~self._find_collisions(values, map_offsets).any(1)
        return is_clear

    def _find_collisions(self, values: np.ndarray, map_offsets: np.ndarray) -> np.ndarray:
        """Return (K, P) bool from the (4 or 10, K, P) quantities of `check_clearance`."""
        height, width = self._occupied_heights.shape
        columns, rows = np.rint(values[:2] / np.maximum(values[2], MIN_PROJECTED_DEPTH_M / DEPTH_UNIT_M))
        cells = (rows.clip(0, height - 1) * width + columns.clip(0, width - 1)).astype(np.intp)
        is_behind_surface = values[2] >= self._depth_maps.take(cells + map_offsets)
        is_unobserved = values[3] < self._occupied_heights.take(cells)
        distances = values[4:]
        if not len(distances):
            return is_behind_surface | is_unobserved
        is_in_wall = (distances[SIDE_WALLS].min(0) < WALL_MARGIN_M) | (distances[-1] < 0)
        is_below_opening = distances[0] > -COARSE_SPACING_M
        return is_behind_surface | (is_below_opening & (is_unobserved | is_in_wall))


def _fill_small_holes(grid: PinholeGrid) -> tuple[np.ndarray, np.ndarray]:
    """Return (h, w) uint16 depth in DEPTH_UNIT_M, and the (h, w) bool mask of the holes that are too wide to fill."""
    depth = cv2.multiply(grid.depth, 1 / DEPTH_UNIT_M, dtype=cv2.CV_16U)  # type: ignore[call-overload]
    is_missing = depth == 0
    depth -= 1  # 0 wraps to MISSING_DEPTH.
    kernel = _build_kernel(MAX_FILLED_HOLE_M / 2, grid)
    is_hole = cv2.morphologyEx(is_missing.view(np.uint8), cv2.MORPH_OPEN, kernel).view(bool)
    cv2.copyTo(cv2.erode(depth, kernel), (is_missing & ~is_hole).view(np.uint8), depth)
    return depth, is_hole


def _build_height_map(is_hole: np.ndarray) -> np.ndarray:
    """Return (h + 2, w + 2) int8: the height in HEIGHT_UNIT_M above a grasp up to which each ray is occupied.

    The margins of the image without depth are outside the depth camera's view.
    """
    heights = np.full(np.add(is_hole.shape, 2), round(OUT_OF_VIEW_HEIGHT_M / HEIGHT_UNIT_M), np.int8)
    left, top, width, height = cv2.boundingRect((~is_hole).view(np.uint8))
    view = np.s_[top : top + height, left : left + width]
    heights_in_view = heights[1:-1, 1:-1][view]
    heights_in_view[:] = OBSERVED
    heights_in_view[is_hole[view]] = round(HOLE_HEIGHT_M / HEIGHT_UNIT_M)
    return heights


def _build_kernel(radius: float, grid: PinholeGrid) -> np.ndarray:
    """Return a square that reaches `radius` metres from its centre, and at least one cell."""
    side = 2 * max(1, math.ceil(radius / grid.cell_size - 0.5)) + 1
    return np.ones((side, side), np.uint8)


def _pad_depth(depth: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(depth, 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=(MISSING_DEPTH,))
