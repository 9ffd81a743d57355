"""Fit oriented boxes to the visible surfaces of N objects in one batch, with K points for each."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from da_fusion_ros.geometry.boxes import Box

SURFACE_NOISE_M = 0.004
"""The largest distance between a planar face and its points."""
MIN_BOX_SIDE_M = 0.001
POINTS_PER_OUTLIER = 300
"""One point in this many is ignored at each end of an axis."""
YAW_SEARCH_OFFSETS_DEG = (np.arange(0, 90, 6), np.arange(-4, 4.1, 0.8))
"""A coarse search, then a fine search around its result."""
YAW_SEARCH_POINT_STRIDES = (4, 1)
X_AXIS_REFERENCE = (1, 0.4, 0.1)
"""A box's x axis has a positive dot product with this oblique direction, so that its sign is stable across frames."""

# An object gets a tilted box if it has a large tilted face and the box on that face is much smaller.
FACE_POINT_STRIDE = 6
MIN_FACE_FRACTION = 0.35
MIN_FACE_TILT_DEG = 8
MAX_TILTED_VOLUME_RATIO = 0.6
RANSAC_SAMPLES = np.random.default_rng(0).random((3, 32))
"""For each of 32 plane hypotheses, three point indices as fractions of the point count."""

SUPPORT_SEARCH_MARGIN_M = 0.03
MIN_SUPPORT_POINTS = 5
MAX_SUPPORT_STEP_M = 0.25
"""A surface this far below a quarter of an object's neighbour points lies beyond the edge of its support."""


class _BoxBatch(NamedTuple):
    rotations: np.ndarray
    """(N, 3, 3); the columns are the axes."""
    centers: np.ndarray
    """(N, 3) metres."""
    sizes: np.ndarray
    """(N, 3) metres."""


def fit_boxes(points: np.ndarray, up: np.ndarray, neighbor_points: np.ndarray, object_indices: np.ndarray) -> list[Box]:
    """Fit a box to each object: upright, unless the object has a large tilted face.

    An object's underside is rarely visible, so each box is extended down to its supporting surface.

    Args:
        points: (N, K, 3) float32 metres.
        up: (3,) unit vector against gravity.
        neighbor_points: (M, 3) points just outside the objects' outlines, among which the support is searched.
        object_indices: (M,) in [0, N): the object that each neighbour point adjoins.
    """
    origins = points[:, 0].astype(float)
    local_points = points.transpose(0, 2, 1).copy()
    local_points -= points[:, 0, :, None]
    boxes = _fit_upright_or_tilted_boxes(local_points, up)
    boxes = _canonicalize_axes(boxes._replace(centers=boxes.centers + origins), up)

    z_axes = boxes.rotations[..., 2].copy()
    extensions = _measure_support_gaps(boxes, up, neighbor_points, object_indices) / (z_axes @ up)
    boxes.sizes[:, 2] += extensions
    centers = boxes.centers - z_axes * extensions[:, None] / 2
    return [Box(*fields) for fields in zip(centers, boxes.rotations, boxes.sizes, strict=True)]


def clip_box(box: Box, normals: np.ndarray, offsets: np.ndarray) -> Box:
    """Move faces of `box` inwards until `normal @ corner <= offset` for each of (P, 3) unit normals and (P,) offsets.

    The rotation is kept. The side with the largest extent along a normal shrinks first, which loses the least volume.
    """
    center = box.center.copy()
    size = box.size.copy()
    for normal, offset in zip(normals, offsets, strict=True):
        cosines = normal @ box.rotation
        extents = np.abs(cosines) * size
        excess = normal @ center + extents.sum() / 2 - offset
        if excess <= 0:
            continue
        for axis in np.argsort(-extents):
            if excess <= 0 or extents[axis] == 0:
                break
            reduction = min(excess / abs(cosines[axis]), max(size[axis] - MIN_BOX_SIDE_M, 0))
            size[axis] -= reduction
            center -= np.sign(cosines[axis]) * box.rotation[:, axis] * reduction / 2
            excess -= reduction * abs(cosines[axis])
        center -= normal * max(excess, 0)
    if size[0] < size[1]:
        x_axis, y_axis, z_axis = box.rotation.T
        return Box(center, np.column_stack([y_axis, -x_axis, z_axis]), size[[1, 0, 2]])
    return Box(center, box.rotation, size)


def _fit_upright_or_tilted_boxes(points: np.ndarray, up: np.ndarray) -> _BoxBatch:
    """Fit boxes to (N, 3, K) points, with one axis along `up` or along the normal of the largest face."""
    boxes = _fit_boxes_around_axes(points, np.tile(up, (len(points), 1)))
    normals, face_fractions = _fit_largest_faces(points[..., ::FACE_POINT_STRIDE].copy())
    tilts_deg = np.degrees(np.arccos(np.abs(normals @ up).clip(0, 1)))
    is_tilted = (tilts_deg > MIN_FACE_TILT_DEG) & (tilts_deg < 90 - MIN_FACE_TILT_DEG)
    candidates = np.flatnonzero(is_tilted & (face_fractions > MIN_FACE_FRACTION))
    if len(candidates):
        tilted_boxes = _fit_boxes_around_axes(points[candidates], normals[candidates])
        tilted_volumes = np.prod(tilted_boxes.sizes + SURFACE_NOISE_M, 1)
        upright_volumes = np.prod(boxes.sizes[candidates] + SURFACE_NOISE_M, 1)
        is_smaller = tilted_volumes < MAX_TILTED_VOLUME_RATIO * upright_volumes
        for values, tilted_values in zip(boxes, tilted_boxes, strict=True):
            values[candidates[is_smaller]] = tilted_values[is_smaller]
    return boxes


def _fit_boxes_around_axes(points: np.ndarray, axes: np.ndarray) -> _BoxBatch:
    """Fit the minimum-perimeter box to (N, 3, K) points, given one of its axes as (N, 3) unit vectors.

    Minimum area is ambiguous: two side faces without the top fit a box along their diagonal equally well.
    """
    basis_u = np.cross(axes, np.eye(3)[np.abs(axes).argmin(1)])
    basis_u /= np.linalg.norm(basis_u, axis=1, keepdims=True)
    basis_v = np.cross(axes, basis_u)

    def compute_side_directions(yaws: np.ndarray) -> np.ndarray:
        """Return (N, 2 * A, 3) for (N, A) radians: the direction at each yaw, then the perpendicular ones."""
        angles = np.hstack([yaws, yaws + np.pi / 2])[..., None]
        return basis_u[:, None] * np.cos(angles) + basis_v[:, None] * np.sin(angles)

    best_yaws = np.zeros((len(points), 1))
    for offsets_deg, stride in zip(YAW_SEARCH_OFFSETS_DEG, YAW_SEARCH_POINT_STRIDES, strict=True):
        yaws = best_yaws + np.radians(offsets_deg)
        extents = np.ptp(
            compute_side_directions(yaws).astype(np.float32) @ np.ascontiguousarray(points[..., ::stride]), axis=2
        )
        lengths, widths = np.hsplit(extents, 2)
        best_yaws = np.take_along_axis(yaws, (lengths + widths).argmin(1)[:, None], 1)

    box_axes = np.concatenate([compute_side_directions(best_yaws), axes[:, None]], 1)
    coordinates = np.sort(box_axes.astype(np.float32) @ points)
    lower_bounds = _estimate_lower_bounds(coordinates).astype(float)
    upper_bounds = -_estimate_lower_bounds(-coordinates[..., ::-1])
    return _BoxBatch(
        rotations=box_axes.transpose(0, 2, 1),
        centers=np.einsum("ni,nij->nj", (lower_bounds + upper_bounds) / 2, box_axes),
        sizes=np.maximum(upper_bounds - lower_bounds, MIN_BOX_SIDE_M),
    )


def _estimate_lower_bounds(coordinates: np.ndarray) -> np.ndarray:
    """Reduce (..., K) ascending coordinates to the median of a planar face at the lower end, else a robust minimum."""
    minimum = coordinates[..., coordinates.shape[-1] // POINTS_PER_OUTLIER, None]
    band_width = 2 * SURFACE_NOISE_M
    first_band_count = np.count_nonzero(coordinates < minimum + band_width, axis=-1, keepdims=True)
    two_band_count = np.count_nonzero(coordinates < minimum + 2 * band_width, axis=-1, keepdims=True)
    # The second band estimates how many points of the first belong to other faces.
    face_count = first_band_count - (two_band_count - first_band_count)
    face_median = np.take_along_axis(coordinates, face_count.clip(0) // 2, -1)
    return np.where(2 * face_count > first_band_count, face_median, minimum)[..., 0]


def _fit_largest_faces(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fit a plane to (N, 3, K) points by RANSAC. Return (N, 3) unit normals and (N,) inlier fractions."""
    sample_indices = (RANSAC_SAMPLES * points.shape[2]).astype(int)
    first, second, third = points.transpose(2, 0, 1)[sample_indices].transpose(0, 2, 1, 3)
    normals = np.cross(second - first, third - first)
    scaled_distances = np.abs(normals @ points - (normals * first).sum(2, keepdims=True))
    inliers = scaled_distances < SURFACE_NOISE_M * np.linalg.norm(normals, axis=2, keepdims=True)
    is_on_face = inliers[np.arange(len(points)), inliers.sum(2).argmax(1), None]
    centroids = (points * is_on_face).sum(2, keepdims=True) / np.maximum(is_on_face.sum(2, keepdims=True), 1)
    centered = (points - centroids) * is_on_face
    _, eigenvectors = np.linalg.eigh(centered @ centered.transpose(0, 2, 1))
    return eigenvectors[..., 0], is_on_face[:, 0].mean(1)


def _canonicalize_axes(boxes: _BoxBatch, up: np.ndarray) -> _BoxBatch:
    """Reorder and flip the axes so that z is the nearest to `up` and x is the longer of the other two."""
    is_vertical = np.arange(3) == np.abs(up @ boxes.rotations).argmax(1)[:, None]
    order = np.argsort(np.where(is_vertical, np.inf, -boxes.sizes))
    x_axes, _, z_axes = np.take_along_axis(boxes.rotations, order[:, None], 2).transpose(2, 0, 1)
    x_axes = x_axes * np.copysign(1, x_axes @ X_AXIS_REFERENCE)[:, None]
    z_axes = z_axes * np.copysign(1, z_axes @ up)[:, None]
    rotations = np.stack([x_axes, np.cross(z_axes, x_axes), z_axes], 2)
    return _BoxBatch(rotations, boxes.centers, np.take_along_axis(boxes.sizes, order, 1))


def _measure_support_gaps(
    boxes: _BoxBatch, up: np.ndarray, neighbor_points: np.ndarray, object_indices: np.ndarray
) -> np.ndarray:
    """Return (N,) non-negative metres: the median height of each box's lowest corner above its neighbour points."""
    offsets = neighbor_points.T - boxes.centers.T.take(object_indices, 1)
    horizontal_axes = boxes.rotations.T[:2].take(object_indices, 2)
    local_offsets = np.einsum("im,jim->jm", offsets, horizontal_axes)
    max_offsets = (boxes.sizes.T[:2] / 2 + SUPPORT_SEARCH_MARGIN_M).take(object_indices, 1)
    is_near_footprint = (np.abs(local_offsets) < max_offsets).all(0)
    half_heights = (np.abs(up @ boxes.rotations) * boxes.sizes / 2).sum(1)
    gaps = -up @ offsets - half_heights[object_indices]
    is_support = is_near_footprint & (gaps > -2 * SURFACE_NOISE_M)
    quartiles, medians = compute_group_quantiles(
        gaps[is_support], object_indices[is_support], len(boxes.centers), [0.25, 0.5]
    )
    return np.where(medians - quartiles > MAX_SUPPORT_STEP_M, quartiles, medians).clip(0)


def compute_group_quantiles(
    values: np.ndarray, groups: np.ndarray, group_count: int, fractions: list[float]
) -> np.ndarray:
    """Return the (len(fractions), group_count) quantiles of (M,) values; 0 for a group under MIN_SUPPORT_POINTS."""
    counts = np.bincount(groups, minlength=group_count)
    order = np.argsort(values)
    order = order[np.argsort(groups[order].astype(np.uint16), kind="stable")]  # A radix sort: faster than lexsort.
    sorted_values = np.append(values[order], 0)
    indices = counts.cumsum() - counts + np.outer(fractions, counts).astype(int)
    return sorted_values[np.where(counts >= MIN_SUPPORT_POINTS, indices, -1)]
