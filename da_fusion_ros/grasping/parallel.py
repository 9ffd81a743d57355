"""Parallel-jaw candidates: antipodal contacts, from the object's extent along each closing direction.

The faces that the pads touch are often hidden. So the visible points are binned along x and z of a set of grasp
orientations, and the lowest and the highest y in the bins stand for those faces.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np

from da_fusion_ros.grasping.approach import ApproachCone, build_rotations, normalize_vectors
from da_fusion_ros.grasping.candidates import Candidates, compute_falloff, select_best
from da_fusion_ros.grasping.container import Container, select_container
from da_fusion_ros.grasping.gripper import get_fingertip_offset
from da_fusion_ros.grasping.surface import Surfaces
from da_fusion_ros.settings import Settings

OUTLINE_POINT_COUNT = 180
SURFACE_POINT_COUNT = 140
MIN_CELL_COUNT = 12
CLOSING_DIRECTION_COUNT = 8
MIN_DIRECTION_DIFFERENCE_RAD = math.radians(8)
WALL_TILT_RAD = math.radians(30)
"""The tilt that takes the body away from a wall that is nearer to the centroid than the body's thickness."""
SLICE_COUNT = 13
"""The number of bins along x, centred on the centroid. A pad touches three."""
MIN_SLICE_WIDTH_M = 0.002
LEVEL_COUNT = 14
"""The number of bins along z. Together they are as long as a finger."""
TOP_POINT_RANK = 2
"""The object's top is the point with this rank along z, which rejects outliers."""
MIN_INSERTION_M = 0.008
"""How far the fingertips must pass the object's top."""
FULL_INSERTION_M = 0.03
MIN_FINGER_CLEARANCE_M = 0.003
FINGER_CLEARANCES_M = np.array([0.014, 0.007])
"""The gaps between each pad and the object that are tried."""
FINGER_CLEARANCE_SCALE_M = 0.001
MIN_OBJECT_WIDTH_M = 0.004
MAX_CONTACT_SLOPE = 0.55
"""The tangent of the friction cone's half angle."""
CONTACT_SLOPE_SCALE = 0.4
TILT_SCALE_RAD = math.radians(80)
LEVER_ARM_SCALE_M = 0.05
EMPTY_EXTENT_M = -1.0
MAX_CANDIDATE_COUNT = 256

_QUASI_RANDOM_FRACTIONS = np.arange(max(OUTLINE_POINT_COUNT, SURFACE_POINT_COUNT)) * (math.sqrt(5) - 1) / 2 % 1
_CROSS_KERNEL = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


def propose_parallel_grasps(
    surfaces: Surfaces, cone: ApproachCone, containers: Sequence[Container], settings: Settings
) -> Candidates:
    """Return the antipodal grasps of `surfaces` that fit between the fingers."""
    object_indices, points = _sample_points(surfaces)
    centroids = surfaces.measure_moments().centroids[object_indices]
    points -= centroids[..., None]
    point_sets, directions = _select_directions(points, centroids, cone, containers, settings.tool_diameter)
    rotations = _build_orientations(points[point_sets], directions)
    x, y, z = _rotate_points(rotations, points[point_sets])
    rotations = rotations.reshape(-1, 3, 3)
    point_sets = point_sets.repeat(CLOSING_DIRECTION_COUNT)

    # All closing directions of an approach direction have the same z.
    tops = np.partition(z[::CLOSING_DIRECTION_COUNT], TOP_POINT_RANK)[:, TOP_POINT_RANK].repeat(CLOSING_DIRECTION_COUNT)
    slice_widths = (np.ptp(x, axis=1) / 4).clip(MIN_SLICE_WIDTH_M, max(MIN_SLICE_WIDTH_M, settings.finger_width / 2))
    level_height = settings.finger_length / LEVEL_COUNT
    extents = _measure_extents(x / slice_widths[:, None], y, (z - tops[:, None]) / level_height)
    pad_extents, contact_slopes, insertions = _evaluate_contacts(extents, slice_widths, level_height)
    object_widths = pad_extents[0] + pad_extents[1]
    valid = np.flatnonzero(
        (contact_slopes < MAX_CONTACT_SLOPE)
        & (insertions >= MIN_INSERTION_M)
        & (object_widths >= MIN_OBJECT_WIDTH_M)
        & (object_widths <= settings.max_opening - 2 * MIN_FINGER_CLEARANCE_M)
    )
    levels, slices, orientations = np.unravel_index(valid, object_widths.shape)
    origins = np.empty((len(valid), 3))
    origins[:, 0] = (slices + 1 - SLICE_COUNT // 2) * slice_widths[orientations]
    origins[:, 1] = (pad_extents[1].take(valid) - pad_extents[0].take(valid)) / 2
    origins[:, 2] = tops[orientations] + (levels + 1) * level_height - get_fingertip_offset(settings)

    openings = np.minimum(object_widths.take(valid) + 2 * FINGER_CLEARANCES_M[:, None], settings.max_opening)
    clearances = (openings - object_widths.take(valid)) / 2
    qualities = (
        compute_falloff(contact_slopes.take(valid), CONTACT_SLOPE_SCALE)
        * compute_falloff(np.hypot(origins[:, 0], origins[:, 1]), LEVER_ARM_SCALE_M)
        * compute_falloff(cone.measure_angles(rotations[..., 2]), TILT_SCALE_RAD)[orientations]
        * np.minimum(insertions.take(valid) / min(FULL_INSERTION_M, settings.finger_length / 2), 1)
        * (clearances / (clearances + FINGER_CLEARANCE_SCALE_M))
    )
    is_distinct = np.diff(openings, axis=0, prepend=np.inf) < 0
    kept = np.flatnonzero(is_distinct & (qualities >= settings.min_grasp_quality))
    kept = kept[select_best(point_sets[orientations[kept % len(valid)]], qualities.take(kept), MAX_CANDIDATE_COUNT)]
    rows = kept % len(valid)
    kept_rotations = rotations.take(orientations[rows], 0)
    kept_sets = point_sets[orientations[rows]]
    positions = centroids.take(kept_sets, 0) + np.einsum("kij,kj->ki", kept_rotations, origins.take(rows, 0))
    return Candidates(object_indices[kept_sets], kept_rotations, positions, openings.take(kept), qualities.take(kept))


def _sample_points(surfaces: Surfaces) -> tuple[np.ndarray, np.ndarray]:
    """Return the (S,) indices of the crops that have depth, and (S, 3, N) points of each, its outline's first."""
    has_depth = (surfaces.depth > 0).view(np.uint8)
    is_outline = has_depth > cv2.erode(has_depth, _CROSS_KERNEL)
    first_cells = surfaces.first_rows * has_depth.shape[1]
    surface_cells = np.flatnonzero(has_depth.view(bool))
    object_indices = np.flatnonzero(np.diff(surface_cells.searchsorted(first_cells)) >= MIN_CELL_COUNT)
    groups = []
    for cells, count in ((np.flatnonzero(is_outline), OUTLINE_POINT_COUNT), (surface_cells, SURFACE_POINT_COUNT)):
        starts = cells.searchsorted(first_cells)
        offsets = np.diff(starts)[object_indices, None] * _QUASI_RANDOM_FRACTIONS[:count]
        groups.append(cells.take(starts[object_indices, None] + offsets.astype(np.intp)))
    points = surfaces.backproject_cells(np.hstack(groups), object_indices[:, None], surfaces.depth)
    return object_indices, points.transpose(1, 0, 2).copy()


def _select_directions(
    points: np.ndarray, centroids: np.ndarray, cone: ApproachCone, containers: Sequence[Container], reach: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D,) point set and the (D, 3) unit vector of each distinct approach direction.

    They are the cone's axis, a tilt away from the walls within `reach` metres, the normal and the line of sight.
    """
    wall_normals = np.zeros_like(centroids)
    for index, centroid in enumerate(centroids):
        if container := select_container(containers, centroid):
            wall_normals[index] = container.sum_nearby_wall_normals(centroid, reach)
    normals = np.linalg.eigh(points @ points.transpose(0, 2, 1))[1][..., 0]
    normals *= np.copysign(1, (normals * centroids).sum(1, keepdims=True))
    directions = np.empty((len(points), 4, 3))
    directions[:, 0] = cone.axis
    directions[:, 1] = cone.axis - math.tan(WALL_TILT_RAD) * wall_normals
    directions[:, 2] = normals
    directions[:, 3] = centroids
    unit_directions = normalize_vectors(directions).reshape(-1, 3)
    tilts = np.minimum(cone.measure_angles(unit_directions), cone.half_angle)
    directions = cone.tilt_directions(unit_directions, tilts).reshape(directions.shape)
    is_similar = directions @ directions.transpose(0, 2, 1) > math.cos(MIN_DIRECTION_DIFFERENCE_RAD)
    is_first = is_similar.argmax(2) == np.arange(directions.shape[1])
    return is_first.nonzero()[0], directions[is_first]


def _build_orientations(points: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return (D, CLOSING_DIRECTION_COUNT, 3, 3) rotations. They start from the bounding rectangles of (D, 3, N)."""
    bases = build_rotations(directions)
    outlines = points[..., :OUTLINE_POINT_COUNT].transpose(0, 2, 1) @ bases[..., :2].astype(np.float32)
    first_angles = np.radians([cv2.minAreaRect(outline)[2] for outline in outlines])
    angles = first_angles[:, None] + np.arange(CLOSING_DIRECTION_COUNT) * math.pi / CLOSING_DIRECTION_COUNT
    spins = np.zeros((*angles.shape, 3, 3))
    spins[..., 0, 0] = spins[..., 1, 1] = np.cos(angles)
    spins[..., 1, 0] = np.sin(angles)
    spins[..., 0, 1] = -spins[..., 1, 0]
    spins[..., 2, 2] = 1
    return bases[:, None] @ spins


def _rotate_points(rotations: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return (3, D * C, N) float32: the (D, 3, N) `points` in the frames of (D, C, 3, 3) `rotations`."""
    axes = np.ascontiguousarray(rotations.transpose(3, 0, 1, 2), np.float32)
    return (axes @ points).reshape(3, len(points) * CLOSING_DIRECTION_COUNT, points.shape[2])


def _measure_extents(slices: np.ndarray, y: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return (2, LEVEL_COUNT, SLICE_COUNT, R): the largest -y and y in each slice, from the top down to each level.

    The arguments are the (R, N) coordinates of N points in R orientations; `slices` and `levels` are in bins.
    """
    orientation_count = len(y)
    shape = (LEVEL_COUNT + 1, SLICE_COUNT + 2, orientation_count)  # The extra bins collect the points out of range.
    bins = levels.clip(0, LEVEL_COUNT).astype(np.int32) * shape[1]
    bins += (slices + shape[1] / 2).clip(0, shape[1] - 1).astype(np.int32)
    flat_bins = (bins * orientation_count + np.arange(orientation_count)[:, None]).ravel()
    extents = np.full((2, *shape), EMPTY_EXTENT_M, np.float32)
    np.maximum.at(extents[0].ravel(), flat_bins, -y.ravel())
    np.maximum.at(extents[1].ravel(), flat_bins, y.ravel())
    for level in range(1, LEVEL_COUNT):  # Several times faster than np.maximum.accumulate.
        np.maximum(extents[:, level], extents[:, level - 1], out=extents[:, level])
    return extents[:, :-1, 1:-1]


def _evaluate_contacts(
    extents: np.ndarray, slice_widths: np.ndarray, level_height: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Evaluate the pads with their tips at each level but the last, centred on each slice but the outer two.

    Return the extents of the object between the pads, (2, levels, slices, R), and two (levels, slices, R) arrays: the
    tangent of the larger angle between a pad and its face, and the length in metres by which the tips pass the top.
    """
    before = extents[:, :, :-2]
    middle = extents[:, :, 1:-1]
    after = extents[:, :, 2:]
    pad_extents = np.maximum(np.maximum(before, middle), after)
    # The second term detects a corner, at which the two slopes cancel.
    slopes = (np.abs(after - before) + np.abs(2 * middle - after - before))[:, :-1] / (2 * slice_widths)
    # If the object still widens at the fingertips, the pads squeeze it out of the gripper.
    tapers = np.empty_like(slopes)
    tapers[:, 0] = pad_extents[:, 1] - pad_extents[:, 0]
    tapers[:, 1:] = (pad_extents[:, 2:] - pad_extents[:, :-2]) / 2
    squared_slopes = slopes**2 + (tapers / level_height) ** 2
    is_occupied = np.minimum(np.minimum(before[0], middle[0]), after[0])[:-1] > EMPTY_EXTENT_M
    empty_level_counts = (~is_occupied).sum(0, dtype=np.float32)
    insertions = level_height * (np.arange(1, LEVEL_COUNT, dtype=np.float32)[:, None, None] - empty_level_counts)
    return np.ascontiguousarray(pad_extents[:, :-1]), np.sqrt(np.maximum(*squared_slopes)), insertions
