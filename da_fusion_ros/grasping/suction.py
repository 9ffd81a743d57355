"""Suction candidates: contacts at which the whole cup lies on one object and seals."""

from __future__ import annotations

import math
from dataclasses import dataclass

import cv2
import numpy as np

from da_fusion_ros.grasping.approach import ApproachCone, build_rotations, compute_cross_products, normalize_vectors
from da_fusion_ros.grasping.candidates import Candidates, compute_cutoff, compute_falloff
from da_fusion_ros.grasping.grid import MIN_PROJECTED_DEPTH_M
from da_fusion_ros.grasping.seams import detect_seams
from da_fusion_ros.grasping.surface import SurfaceMoments, Surfaces

MAX_CONTACT_COUNT = 128
MIN_FORESHORTENING = 0.6
"""The cosine of the most oblique view of a contact."""
SMOOTHING_WINDOW_CELLS = (3, 3)
RING_POINT_COUNT = 16
MARGIN_RINGS = (1.25, 1.7)
"""Radii, in cup radii, at which the surface should continue. They keep the cup away from edges and mask errors."""
OVERHANG_FRACTION_SCALE = 0.15
"""Of the first of those rings, outside the mask."""
MARGIN_WEIGHT = 0.3
MAX_MARGIN_DEVIATION = 0.2
"""A point of those rings continues the surface if it is within this fraction of its radius from the tangent plane."""
MAX_SEAL_GAP = 0.3
"""The largest peak-to-peak distance of the surface from a plane along the cup's lip, in cup radii."""
SEAL_GAP_SCALE = 0.22
VIEW_ANGLE_SCALE_RAD = math.radians(60)
"""Depth and mask borders are less accurate on a surface that is seen obliquely."""
MAX_BULGE = 0.45
"""The largest distance of the surface inside the lip from that plane, in cup radii."""
MAX_MISALIGNMENT_RAD = math.radians(15)
"""The largest angle between the approach and the surface normal that the cup's bellows absorb."""
MISALIGNMENT_SCALE_RAD = math.radians(25)
TILT_SCALE_RAD = math.radians(80)
CENTROID_DISTANCE_SCALE_M = 0.07
WEIGHT_PER_CUBED_SIZE_N_M3 = 1200.0
"""A typical object's weight divided by the cube of its size, which is the square root of its visible area."""
MAX_WEIGHT_PER_CUP_AREA_PA = 20_000.0
"""A cup is chosen for its objects, so no object is assumed to weigh more than a safe load: 14 N for 30 mm."""
CENTER_OF_MASS_DEPTH_PER_SIZE = 0.3
TORQUE_SCALE_PER_CUBED_RADIUS_PA = 8e4
"""Gives 0.27 N m for a 30 mm cup, which is 40 % of the torque that peels it off at a vacuum of 60 kPa."""
SEAM_WEIGHT = 0.6
SEAM_DISTANCE_RANGE = (0.9, 1.3)
"""The distances from a contact, in cup radii, at which a seam counts in full and not at all."""


def _build_ring(radius: float, point_count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * math.pi, point_count, endpoint=False, dtype=np.float32)
    return radius * np.stack([np.cos(angles), np.sin(angles)], 1)


_LIP = _build_ring(1, RING_POINT_COUNT)
_CUP_PATTERN = np.vstack([_LIP, _build_ring(0.55, RING_POINT_COUNT // 2), _build_ring(0, 1)])
"""(P, 2) points in cup radii: the lip, an inner ring and the centre."""
_MARGIN_PATTERN = np.vstack([_build_ring(radius, RING_POINT_COUNT) for radius in MARGIN_RINGS])
_MARGIN_TOLERANCES = MAX_MARGIN_DEVIATION * np.linalg.norm(_MARGIN_PATTERN, axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class _Contacts:
    """K points on the surfaces."""

    cells: np.ndarray
    owners: np.ndarray
    positions: np.ndarray
    """(K, 3) float32 metres."""
    rotations: np.ndarray
    """(K, 3, 3) float32, with z along a first estimate of the inward normal."""

    def take(self, indices: np.ndarray) -> _Contacts:
        return _Contacts(*(column.take(indices, 0) for column in vars(self).values()))


def propose_suction_grasps(
    surfaces: Surfaces, cone: ApproachCone, gravity: np.ndarray, cup_diameter: float
) -> Candidates:
    """Return the sealing contacts on `surfaces`, each along its normal and tilted towards the cone's axis."""
    radius = cup_diameter / 2
    moments = surfaces.measure_moments()
    centroids = moments.centroids
    cell_sizes = np.maximum(centroids[:, 2], MIN_PROJECTED_DEPTH_M) / surfaces.focal_lengths.min(0)
    radii_cells = radius / cell_sizes
    depth = _smooth_depth(surfaces.depth)
    contacts = _sample_contacts(surfaces, depth, centroids, radii_cells)
    normals, gaps = _fit_lip_planes(
        contacts, _measure_offsets(surfaces, depth, contacts, radius * _CUP_PATTERN) / radius
    )
    tilts = cone.measure_angles(normals)
    sealed = np.flatnonzero((gaps < MAX_SEAL_GAP) & (tilts <= cone.half_angle + MAX_MISALIGNMENT_RAD))
    contacts = contacts.take(sealed)
    normals = normals[sealed]

    margin_offsets = _measure_offsets(surfaces, depth, contacts, radius * _MARGIN_PATTERN)
    planar_fractions = (np.abs(margin_offsets) < radius * _MARGIN_TOLERANCES).mean(0)
    overhang_fractions = np.isnan(margin_offsets[:RING_POINT_COUNT]).mean(0)
    view_cosines = (normals * normalize_vectors(contacts.positions)).sum(1)
    centroid_offsets = centroids[contacts.owners] - contacts.positions
    centroid_distances = np.linalg.norm(compute_cross_products(centroid_offsets, normals), axis=1)
    torques = _estimate_torques(contacts, moments, gravity, radius)
    qualities = (
        compute_cutoff(gaps[sealed], SEAL_GAP_SCALE)
        * compute_cutoff(np.arccos(view_cosines.clip(-1, 1)), VIEW_ANGLE_SCALE_RAD)
        * compute_falloff(overhang_fractions, OVERHANG_FRACTION_SCALE)
        * (1 - MARGIN_WEIGHT * (1 - planar_fractions))
        * compute_falloff(tilts[sealed], TILT_SCALE_RAD)
        * compute_falloff(centroid_distances, CENTROID_DISTANCE_SCALE_M)
        * compute_cutoff(torques, TORQUE_SCALE_PER_CUBED_RADIUS_PA * radius**3)
    )
    if len(sealed):
        qualities *= 1 - SEAM_WEIGHT * _measure_seam_overlap(surfaces, contacts, cell_sizes, radii_cells)
    return _build_candidates(contacts, normals, qualities, cone, cup_diameter)


def _smooth_depth(depth: np.ndarray) -> np.ndarray:
    """Return the local mean of the valid depth. Missing depth becomes NaN."""
    is_valid = depth > 0
    valid_fractions = cv2.blur(is_valid.astype(np.float32), SMOOTHING_WINDOW_CELLS)
    smoothed = np.full_like(depth, np.nan)
    return np.divide(cv2.blur(depth, SMOOTHING_WINDOW_CELLS), valid_fractions, out=smoothed, where=is_valid)


def _sample_contacts(
    surfaces: Surfaces, depth: np.ndarray, centroids: np.ndarray, radii_cells: np.ndarray
) -> _Contacts:
    """Return a lattice of the cells of each crop that may have room for the cup, in phase with its centroid."""
    width = depth.shape[1]
    distances = cv2.distanceTransform((surfaces.depth > 0).view(np.uint8), cv2.DIST_L2, 3)
    min_distances = np.maximum(MIN_FORESHORTENING * radii_cells, 1)
    centroid_rays = centroids[:, :2] / np.maximum(centroids[:, 2:], MIN_PROJECTED_DEPTH_M)
    centers = np.rint(centroid_rays * surfaces.focal_lengths.T + surfaces.principal_points.T).astype(int).tolist()
    groups = []
    for index, (center_column, center_row) in enumerate(centers):
        top, bottom = surfaces.first_rows[index : index + 2].tolist()
        has_room = distances[top:bottom] > float(min_distances[index])
        stride = max(1, math.ceil(math.sqrt(np.count_nonzero(has_room) / MAX_CONTACT_COUNT)))
        first_row = (center_row - top) % stride
        first_column = center_column % stride
        rows, columns = has_room[first_row::stride, first_column::stride].nonzero()
        groups.append(stride * (rows * width + columns) + (top + first_row) * width + first_column)
    cells = np.concatenate(groups)
    owners = surfaces.find_owners(cells // width)

    neighbors = cells + min_distances.astype(int)[owners] * np.array([[0], [-1], [1], [-width], [width]])
    center, left, right, above, below = surfaces.backproject_cells(neighbors, owners[None], depth).transpose(1, 2, 0)
    normals = compute_cross_products(normalize_vectors(right - left), normalize_vectors(below - above))
    return _Contacts(cells, owners, center, build_rotations(normalize_vectors(normals)).astype(np.float32))


def _measure_offsets(surfaces: Surfaces, depth: np.ndarray, contacts: _Contacts, pattern: np.ndarray) -> np.ndarray:
    """Return (P, K) metres: how far the surface lies along z from a (P, 2) pattern in each contact's xy plane.

    The offset is NaN where the object has no surface.
    """
    axes = np.ascontiguousarray(contacts.rotations.transpose(1, 2, 0))
    positions = np.ascontiguousarray(contacts.positions.T)
    points = pattern @ axes[:, :2] + positions[:, None]
    focal_lengths = surfaces.focal_lengths.take(contacts.owners, 1)[:, None]
    principal_points = surfaces.principal_points.take(contacts.owners, 1)[:, None]
    coordinates = np.rint(points[:2] / np.maximum(points[2], MIN_PROJECTED_DEPTH_M) * focal_lengths + principal_points)
    first_rows = surfaces.first_rows.astype(np.float32)
    columns = coordinates[0].clip(0, depth.shape[1] - 1)
    rows = np.minimum(np.maximum(coordinates[1], first_rows[contacts.owners]), first_rows[contacts.owners + 1] - 1)
    surface_depth = depth.take(rows.astype(np.intp) * depth.shape[1] + columns.astype(np.intp))
    rays = (coordinates - principal_points) / focal_lengths
    normals = axes[:, 2]
    return surface_depth * (normals[0] * rays[0] + normals[1] * rays[1] + normals[2]) - (normals * positions).sum(0)


def _fit_lip_planes(contacts: _Contacts, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (K, 3) inward normals of the planes through the lips, and the (K,) seal gaps in cup radii.

    `offsets` is (P, K), at _CUP_PATTERN and in cup radii. A gap is NaN or infinite if the cup cannot touch all round.
    """
    lip_offsets = offsets[:RING_POINT_COUNT]
    slopes = _LIP.T @ lip_offsets * (2 / RING_POINT_COUNT)
    residuals = offsets - lip_offsets.mean(0) - _CUP_PATTERN @ slopes
    gaps = np.where(np.abs(residuals).max(0) < MAX_BULGE, np.ptp(residuals[:RING_POINT_COUNT], axis=0), np.inf)
    x_axes, y_axes, z_axes = contacts.rotations.transpose(2, 0, 1).astype(float)
    return normalize_vectors(z_axes - slopes[0, :, None] * x_axes - slopes[1, :, None] * y_axes), gaps


def _estimate_torques(contacts: _Contacts, moments: SurfaceMoments, gravity: np.ndarray, radius: float) -> np.ndarray:
    """Return the (K,) torques in N m that typical objects with these visible surfaces exert about the contacts."""
    sizes = np.sqrt(moments.areas)
    centers_of_mass = moments.centroids + CENTER_OF_MASS_DEPTH_PER_SIZE * sizes[:, None] * moments.mean_normals
    offsets = centers_of_mass[contacts.owners] - contacts.positions
    lever_arms = np.linalg.norm(compute_cross_products(offsets, gravity), axis=1)
    weights = np.minimum(WEIGHT_PER_CUBED_SIZE_N_M3 * sizes**3, MAX_WEIGHT_PER_CUP_AREA_PA * math.pi * radius**2)
    return weights[contacts.owners] * lever_arms


def _measure_seam_overlap(
    surfaces: Surfaces, contacts: _Contacts, cell_sizes: np.ndarray, radii_cells: np.ndarray
) -> np.ndarray:
    """Return (K,) in [0, 1]: the strength of the strongest seam under each cup."""
    lines, strengths = detect_seams(surfaces, cell_sizes)
    a, b, c = (lines / radii_cells[:, None]).transpose(0, 2, 1).take(contacts.owners, 2)
    rows, columns = np.divmod(contacts.cells, surfaces.depth.shape[1])
    nearest, farthest = SEAM_DISTANCE_RANGE
    overlaps = ((farthest - np.abs(a * columns + b * rows + c)) / (farthest - nearest)).clip(0, 1)
    return (overlaps * strengths.T.take(contacts.owners, 1)).max(0)


def _build_candidates(
    contacts: _Contacts, normals: np.ndarray, qualities: np.ndarray, cone: ApproachCone, cup_diameter: float
) -> Candidates:
    """Return two candidates for each contact: the approach nearest to its normal, and that nearest to the axis."""
    normal_tilts = cone.measure_angles(normals)
    tilts = np.stack([normal_tilts, normal_tilts - MAX_MISALIGNMENT_RAD]).clip(0, cone.half_angle)
    directions = cone.tilt_directions(np.concatenate([normals] * 2), tilts.ravel())
    return Candidates(
        owners=np.concatenate([contacts.owners] * 2),
        rotations=build_rotations(directions),
        positions=np.concatenate([contacts.positions] * 2),
        widths=np.full(len(directions), cup_diameter),
        qualities=(qualities * compute_falloff(normal_tilts - tilts, MISALIGNMENT_SCALE_RAD)).ravel(),
    )
