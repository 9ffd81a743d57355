"""Finds a container's side walls and its opening, given a rough frame.

Points are in that frame: z runs from the far face (a bin's floor, a shelf's back) to the opening, and the z axis lies
inside the container.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from da_fusion_ros.cell.surfaces import Surface

SIDE_DIRECTIONS = np.array([(1.0, 0, 0), (0, 1.0, 0), (-1.0, 0, 0), (0, -1.0, 0)])
"""The outward direction of each side, in the order of `SIDE_FACES`."""
OFFSET_STEP_M = 0.002
MAX_OFFSET_M = 1.2
CELL_SIDE_M = 0.01
SLAB_HALF_THICKNESS_M = 0.005
CORNER_MARGIN_FRACTION = 0.15
"""This fraction of a wall's length is ignored at each end, where corners are rounded."""
MIN_INWARD_COSINE = math.cos(math.radians(35))
MIN_FACE_AREA_M2 = 0.0012
MIN_FACE_AREA_FRACTION = 0.3
"""Of the largest face that lies within `face_search_distance` farther out. A smaller one is a rib, a lip or a fold."""
MIN_EDGE_COVERAGE = 0.5
"""The fraction of a side's length along which an edge must be measured."""
PEAK_SEARCH_DISTANCE_M = 0.016
END_PERCENTILE = 98
MIN_POINTS_PER_COLUMN = 4
MAX_WALL_GAP_M = 0.06
"""A longer stretch without points ends a wall."""
RIM_THICKNESS_M = 0.008
"""The rim's height is the median of the points within this distance of the highest."""
FRAME_HALF_WIDTH_M = 0.04
FRONT_RANGE_M = (-0.03, 0.25)
"""Where a shelf's front is searched, relative to the end of the visible walls."""
RIM_BAND_M = (-0.008, 0.025)
"""The range of distances outside a wall's plane in which points count as its rim."""


@dataclass(frozen=True, eq=False)
class Wall:
    offset: float
    """Its distance from the z axis at z = 0, in metres."""
    is_face_seen: bool
    """Whether its inner face is measured. Otherwise only its edge or its outer face is."""
    points: np.ndarray
    """(K, 3) the inliers."""


class WallSearch(NamedTuple):
    min_offsets: np.ndarray
    """(4,) metres: each wall is at least this far from the z axis."""
    max_overhang: float
    """How far an inner face may lie behind a nearer edge, such as a lip or a post, in metres."""
    face_search_distance: float
    """Metres; less than the width of an adjacent container."""
    min_edge_z: float = -math.inf
    """Only points above this count as edges."""


def find_wall(surface: Surface, side: int, extents: np.ndarray, taper: float, search: WallSearch) -> Wall | None:
    """Return the nearest wall on one side, or None.

    `extents` is (4,), the current estimate of each side's offset, which bounds the search along the wall.
    """
    is_alongside = _select_alongside(surface.points, side, extents)
    points = surface.points[is_alongside]
    offsets = points @ SIDE_DIRECTIONS[side] - taper * points[:, 2]
    is_in_range = (offsets > search.min_offsets[side]) & (offsets < MAX_OFFSET_M)
    inward = (np.array([0, 0, taper]) - SIDE_DIRECTIONS[side]) / math.hypot(1, taper)
    is_inward = is_in_range & (surface.normals[is_alongside] @ inward > MIN_INWARD_COSINE)
    columns = _get_columns(points, side)
    rows = np.floor(points[:, 2] / CELL_SIDE_M).astype(int)

    length = (extents[(side + 1) % 4] + extents[side - 1]) * (1 - 2 * CORNER_MARGIN_FRACTION)
    is_edge = is_in_range & (points[:, 2] > search.min_edge_z)
    coverage = _count_cells_by_offset(offsets[is_edge], columns[is_edge]) * CELL_SIDE_M / length
    edge_steps = np.flatnonzero(coverage >= MIN_EDGE_COVERAGE)
    edge_offset = edge_steps[0] * OFFSET_STEP_M if len(edge_steps) else math.inf

    cells = columns + rows * (np.ptp(columns) + 1 if len(columns) else 0)
    face_offset = _find_face_offset(offsets[is_inward], cells[is_inward], search.face_search_distance)
    if face_offset is not None and face_offset < edge_offset + search.max_overhang:
        is_inlier = is_inward & (np.abs(offsets - face_offset) < 2 * SLAB_HALF_THICKNESS_M)
        return Wall(float(np.median(offsets[is_inlier])), True, points[is_inlier])
    if edge_offset == math.inf:
        return None
    edge_offset += SLAB_HALF_THICKNESS_M
    return Wall(edge_offset, False, points[is_edge & (np.abs(offsets - edge_offset) < 2 * SLAB_HALF_THICKNESS_M)])


def measure_wall_ends(
    surface: Surface, side: int, extents: np.ndarray, taper: float, wall: Wall
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest z of the wall in each strip of CELL_SIDE_M along it, as two (K,) arrays."""
    points = surface.points[_select_alongside(surface.points, side, extents)]
    distances = points @ SIDE_DIRECTIONS[side] - taper * points[:, 2] - wall.offset
    points = points[(distances > RIM_BAND_M[0]) & (distances < RIM_BAND_M[1])]
    columns = _get_columns(points, side)
    typical_z = np.median(wall.points[:, 2])
    ends = []
    for column in np.unique(columns):
        heights = np.sort(points[columns == column, 2])
        runs = np.split(heights, np.flatnonzero(np.diff(heights) > MAX_WALL_GAP_M) + 1)
        runs = [run for run in runs if len(run) >= MIN_POINTS_PER_COLUMN]
        if runs:
            run = min(runs, key=lambda run: np.abs(run - typical_z).min())
            lower_end, upper_end = np.percentile(run, (100 - END_PERCENTILE, END_PERCENTILE))
            ends.append((lower_end, np.median(run[run >= min(upper_end, run[-1] - RIM_THICKNESS_M)])))
    lower_ends, upper_ends = np.reshape(ends, (-1, 2)).T
    return lower_ends, upper_ends


def find_front(surface: Surface, extents: np.ndarray, wall_end: float) -> float:
    """Return the z of the surfaces that frame a shelf's opening, or else `wall_end`, where the visible walls end."""
    x, y, z = surface.points.T
    distances = (surface.points @ SIDE_DIRECTIONS.T - extents).max(1)
    min_z = wall_end + FRONT_RANGE_M[0]
    is_frame = (np.abs(distances) < FRAME_HALF_WIDTH_M) & (surface.normals[:, 2] > MIN_INWARD_COSINE)
    is_frame &= (z > min_z) & (z < wall_end + FRONT_RANGE_M[1])
    cells = np.floor(x / CELL_SIDE_M) + 1j * np.floor(y / CELL_SIDE_M)
    areas = _count_cells_by_offset(z[is_frame] - min_z, cells[is_frame]) * CELL_SIDE_M**2
    if areas.max() < MIN_FACE_AREA_M2:
        return wall_end
    is_inlier = is_frame & (np.abs(z - min_z - areas.argmax() * OFFSET_STEP_M) < 2 * SLAB_HALF_THICKNESS_M)
    return float(np.median(z[is_inlier]))


def _select_alongside(points: np.ndarray, side: int, extents: np.ndarray) -> np.ndarray:
    """Return (N,) bool: the points between the two adjacent sides, away from the corners."""
    upper = extents[(side + 1) % 4]
    lower = -extents[side - 1]
    margin = CORNER_MARGIN_FRACTION * (upper - lower)
    positions = points @ SIDE_DIRECTIONS[(side + 1) % 4]
    return (positions > lower + margin) & (positions < upper - margin)


def _get_columns(points: np.ndarray, side: int) -> np.ndarray:
    return np.floor(points @ SIDE_DIRECTIONS[(side + 1) % 4] / CELL_SIDE_M).astype(int)


def _count_cells_by_offset(offsets: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return, for a slab at each multiple of OFFSET_STEP_M, the number of distinct `cells` that have a point in it."""
    step_count = round(MAX_OFFSET_M / OFFSET_STEP_M) + 1
    if not len(offsets):
        return np.zeros(step_count)
    _, indices = np.unique(cells, return_inverse=True)
    is_occupied = np.zeros((indices.max() + 1, step_count), np.uint8)
    is_occupied[indices, np.rint(offsets / OFFSET_STEP_M).astype(int).clip(0)] = 1
    slab = np.ones((1, round(2 * SLAB_HALF_THICKNESS_M / OFFSET_STEP_M)), np.uint8)
    return cv2.dilate(is_occupied, slab).sum(0).astype(float)


def _find_face_offset(offsets: np.ndarray, cells: np.ndarray, search_distance: float) -> float | None:
    """Return the offset of the nearest large plane among inward-facing points."""
    areas = _count_cells_by_offset(offsets, cells) * CELL_SIDE_M**2
    search_steps = round(search_distance / OFFSET_STEP_M)
    for step in np.flatnonzero(areas >= MIN_FACE_AREA_M2):
        if areas[step] >= MIN_FACE_AREA_FRACTION * areas[step : step + search_steps].max():
            peak_steps = round(PEAK_SEARCH_DISTANCE_M / OFFSET_STEP_M)
            return (step + areas[step : step + peak_steps].argmax()) * OFFSET_STEP_M
    return None
