"""Remove an object's mirror image in a glossy support, which a depth camera measures as lying below that support.

No plane is trusted by itself, since the dominant one may be a wall, a carton's top or a table beside a deeper bin.
A part of an object is a reflection only if nothing beside it is as low, it mirrors the part above it, and the support
is evident: either it is measured on both sides, or it returns no depth and other objects stand on it.
"""

from __future__ import annotations

import cv2
import numpy as np

from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, backproject_pixels, project_points
from da_fusion_ros.scene.relations import BOTTOM_SAMPLE_RANK
from da_fusion_ros.scene.subsampling import SAMPLES_PER_OBJECT, SubsampledScene

HEIGHT_TOLERANCE_M = 0.01
"""Heights that differ by less are equal."""
CUT_MARGIN_M = 0.003
"""The points of a reflected object are removed from this far below its support."""
MIN_REFLECTION_LENGTH_M = 0.02
NEIGHBORHOOD_RADIUS_M = 0.3
CANDIDATE_GRID_STRIDE = 5
MAX_LOW_FRACTION = 0.08
"""At most this fraction of the other points in its neighbourhood is as low as a reflection."""
MIN_SIDE_PAIRS = 6
MAX_OPEN_OUTLINE_FRACTION = 0.8
"""It is high because a mask that covers only part of a reflection has open edges inside it."""
MAX_OPEN_SIDE_FRACTION = 0.25
"""An outline is open where the surface beyond it is no higher. The sides of a reflection are rarely open."""
MIN_MIRRORED_FRACTION = 0.7
SURFACE_DEPTH_TOLERANCE_M = 0.04
"""Reflected depth is noisy: points whose depths differ by less may be on one surface."""
REFLECTION_MARGIN_RAD = 0.03
"""Background that is this close to the mask and below the support is the rest of the reflection."""

MIN_MEASURED_SUPPORT_FRACTION = 0.6
"""The fraction of the points beside a reflection that are on a support which returns depth."""

# A support that returns no depth.
MAX_VIEW_ELEVATION_DEG = 45
"""A surface is a good mirror only at a grazing angle."""
NEIGHBORHOOD_GRID_STRIDE = 2
MIN_NEIGHBORHOOD_POINTS = 50
SUPPORT_HEIGHT_PERCENTILE = 4
RESTING_TOLERANCE_M = 0.03
MAX_REFLECTED_BRIGHTNESS_RATIO = 0.9
MIN_WALL_SINE = 0.7
"""The dominant plane may be a wall if the angle from its normal to the image's vertical has a larger sine."""


def remove_reflections(scene: SubsampledScene, is_gravity_known: bool) -> np.ndarray | None:
    """Return a copy of the frame's (H, W) depth with the objects' reflections set to 0, or None if there are none."""
    depth = None
    points, point_labels = _sample_grid_points(scene, CANDIDATE_GRID_STRIDE)
    for up in _list_up_vectors(scene.up, is_gravity_known):
        for label in _select_candidates(scene, points, point_labels, up):
            support_height = _find_mirror_height(scene, label, up)
            if support_height is not None:
                depth = scene.frame.depth.copy() if depth is None else depth
                depth.put(_select_pixels_below(scene, label, up, support_height - CUT_MARGIN_M), 0)
    return depth


def _list_up_vectors(up: np.ndarray, is_gravity_known: bool) -> list[np.ndarray]:
    """Without gravity, `up` may be the normal of a wall; the image's vertical along that wall is then tried too."""
    along_wall = np.array([0, -1.0, 0]) + up[1] * up
    sine = np.linalg.norm(along_wall)
    return [up] if is_gravity_known or sine < MIN_WALL_SINE else [up, along_wall / sine]


def _select_candidates(
    scene: SubsampledScene, points: np.ndarray, point_labels: np.ndarray, up: np.ndarray
) -> list[int]:
    """Return the labels of tall objects that are lower than most of their outline and of nearby (M, 3) `points`."""
    up = up.astype(np.float32)
    heights = np.sort(scene.samples @ up, 1)
    min_support_heights = heights[:, BOTTOM_SAMPLE_RANK] + MIN_REFLECTION_LENGTH_M
    is_tall = heights[:, -1] > min_support_heights + MIN_REFLECTION_LENGTH_M
    labels = np.flatnonzero(is_tall & scene.has_usable_depth)
    is_nearby = _find_nearby_points(points, scene.centers[labels], up) & (point_labels != labels[:, None])
    is_low = is_nearby & (points @ up < min_support_heights[labels, None])
    labels = labels[is_low.sum(1) < MAX_LOW_FRACTION * is_nearby.sum(1)]
    if not len(labels):
        return []
    quartile_heights = heights[:, SAMPLES_PER_OBJECT // 4]
    return labels[_measure_open_fractions(scene, up, quartile_heights)[labels] < MAX_OPEN_OUTLINE_FRACTION].tolist()


def _measure_open_fractions(scene: SubsampledScene, up: np.ndarray, max_heights: np.ndarray) -> np.ndarray:
    """Return the (N + 1,) fraction of each outline that is open, of its part below the (N + 1,) `max_heights`."""
    labels = scene.border_labels[0]
    inner_heights, outer_heights = scene.border_points @ up
    inner_depth, outer_depth = scene.border_points[..., 2]
    is_low = (inner_depth > 0) & (inner_heights < max_heights[labels])
    is_open = is_low & (outer_depth > 0) & (outer_heights < inner_heights + HEIGHT_TOLERANCE_M)
    low_counts = np.bincount(labels[is_low], minlength=scene.label_count)
    return np.bincount(labels[is_open], minlength=scene.label_count) / np.maximum(low_counts, 1)


def _sample_grid_points(scene: SubsampledScene, stride: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (M, 3) points and the (M,) labels of every `stride`-th row and column of the grid that has depth."""
    cells = np.s_[::stride, ::stride]
    pixels = scene.grid_pixels[cells][scene.grid_depth[cells] > 0]
    return backproject_pixels(scene.frame, pixels), scene.masks.labels.take(pixels)


def _find_nearby_points(points: np.ndarray, centers: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Return (C, M) bool: whether each of (M, 3) points is horizontally near each of (C, 3) centres."""
    projected_points = points - np.outer(points @ up, up)
    projected_centers = centers - np.outer(centers @ up, up)
    squared_norms = np.einsum("mi,mi->m", projected_points, projected_points)
    limits = NEIGHBORHOOD_RADIUS_M**2 - (projected_centers**2).sum(1, keepdims=True)
    return squared_norms - 2 * projected_centers @ projected_points.T < limits


def _find_mirror_height(scene: SubsampledScene, label: int, up: np.ndarray) -> float | None:
    """Return the height along `up` of the support in which the object is reflected, or None if it is not."""
    sideways = np.cross(up, scene.centers[label])
    sideways /= max(np.linalg.norm(sideways), MIN_DIVISOR_DEPTH_M)
    pairs = _select_side_pairs(scene, label, sideways)
    inner_heights, outer_heights = scene.border_points[:, pairs] @ up
    has_depth = scene.border_points[1, pairs, 2] > 0
    is_higher = has_depth & (outer_heights > inner_heights + HEIGHT_TOLERANCE_M)
    is_open = has_depth & ~is_higher
    is_higher_background = is_higher & (scene.border_labels[1, pairs] == 0)

    def is_enclosed(height: float) -> bool:
        is_below = inner_heights < height - HEIGHT_TOLERANCE_M
        return is_below.sum() >= MIN_SIDE_PAIRS and is_open[is_below].mean() <= MAX_OPEN_SIDE_FRACTION

    if is_higher_background.sum() >= MIN_SIDE_PAIRS:
        height = float(np.median(outer_heights[is_higher_background]))
        is_on_support = is_higher_background & (np.abs(outer_heights - height) < HEIGHT_TOLERANCE_M)
        is_below = inner_heights < height - HEIGHT_TOLERANCE_M
        is_measured = is_on_support[is_below].sum() >= MIN_MEASURED_SUPPORT_FRACTION * is_below.sum()
        if is_measured and is_enclosed(height) and _compare_mirrored_brightness(scene, label, up, height) is not None:
            return height

    inferred_height = _infer_support_height(scene, label, up, sideways)
    if inferred_height is None or not is_enclosed(inferred_height):
        return None
    brightness_ratio = _compare_mirrored_brightness(scene, label, up, inferred_height)
    is_dimmer = brightness_ratio is not None and brightness_ratio < MAX_REFLECTED_BRIGHTNESS_RATIO
    return inferred_height if is_dimmer else None


def _select_side_pairs(scene: SubsampledScene, label: int, sideways: np.ndarray) -> np.ndarray:
    """Return the indices of the object's border pairs that have inner depth and cross its left or right edge."""
    pairs = np.flatnonzero((scene.border_labels[0] == label) & (scene.border_points[0, :, 2] > 0))
    rows, columns = np.divmod(scene.border_pairs[:, pairs], scene.frame.depth.shape[1])
    is_along_row = np.abs(columns[1] - columns[0]) > np.abs(rows[1] - rows[0])
    is_sideways = is_along_row == (abs(sideways[0]) > abs(sideways[1]))

    # A mask that covers only part of a reflection has edges inside it, across which the same surface continues.
    inner_points, outer_points = scene.border_points[:, pairs]
    object_offsets = scene.samples[label] @ sideways
    outer_offsets = outer_points @ sideways
    is_within_width = (outer_offsets > object_offsets.min()) & (outer_offsets < object_offsets.max())
    is_continuous = np.abs(outer_points[:, 2] - inner_points[:, 2]) < SURFACE_DEPTH_TOLERANCE_M
    return pairs[is_sideways & ~(is_within_width & is_continuous)]


def _infer_support_height(scene: SubsampledScene, label: int, up: np.ndarray, sideways: np.ndarray) -> float | None:
    """Return the height at which the object's surroundings end, if other objects stand there on both of its sides."""
    center = scene.centers[label]
    if not 0 < -center @ up < np.sin(np.radians(MAX_VIEW_ELEVATION_DEG)) * np.linalg.norm(center):
        return None

    object_offsets = scene.samples[label] @ sideways
    points, _ = _sample_grid_points(scene, NEIGHBORHOOD_GRID_STRIDE)
    offsets = points @ sideways
    is_beside = (offsets < object_offsets.min()) | (offsets > object_offsets.max())
    points = points[is_beside & _find_nearby_points(points, center[None], up)[0]]
    if len(points) < MIN_NEIGHBORHOOD_POINTS:
        return None
    height = float(np.sort(points @ up)[len(points) * SUPPORT_HEIGHT_PERCENTILE // 100])

    bottom_heights = np.sort(scene.samples @ up, 1)[:, BOTTOM_SAMPLE_RANK]
    is_resting = scene.has_usable_depth & _find_nearby_points(scene.centers, center[None], up)[0]
    is_resting &= np.abs(bottom_heights - height) < RESTING_TOLERANCE_M
    resting_offsets = scene.centers[is_resting] @ sideways
    is_flanked = (resting_offsets < object_offsets.min()).any() and (resting_offsets > object_offsets.max()).any()
    return height if is_flanked else None


def _compare_mirrored_brightness(scene: SubsampledScene, label: int, up: np.ndarray, height: float) -> float | None:
    """Return the brightness of the object's part below `height` relative to that of its mirror image above.

    Return None unless that part is long enough and its mirror image lies on the object.
    """
    samples = scene.samples[label]
    distances = height - samples @ up
    is_below = distances > HEIGHT_TOLERANCE_M
    if np.count_nonzero(distances > MIN_REFLECTION_LENGTH_M) <= BOTTOM_SAMPLE_RANK:
        return None
    x, y, z = (samples[is_below] + 2 * distances[is_below, None] * up).T
    z = np.maximum(z, MIN_DIVISOR_DEPTH_M)
    pixels, in_view = project_points(scene.frame, x / z, y / z)
    depth = scene.frame.depth.take(scene.blocks.snap_pixels(pixels))
    agrees = (depth == 0) | (np.abs(depth - z) < SURFACE_DEPTH_TOLERANCE_M)
    is_mirrored = in_view & agrees & (scene.masks.labels.take(pixels) == label)
    if is_mirrored.mean() < MIN_MIRRORED_FRACTION:
        return None
    colors = scene.frame.rgb.reshape(-1, 3)
    reflected_pixels = scene.sample_pixels[label, is_below][is_mirrored]
    return float(colors[reflected_pixels].mean() / max(colors[pixels[is_mirrored]].mean(), 1))


def _select_pixels_below(scene: SubsampledScene, label: int, up: np.ndarray, height: float) -> np.ndarray:
    """Return the flat indices of the pixels below `height` that are in the object's mask or in background near it."""
    labels = scene.masks.labels
    mask = labels == label
    kernel_size = 2 * round(REFLECTION_MARGIN_RAD * scene.focal_length) + 1
    is_near = cv2.dilate(mask.view(np.uint8), np.ones((kernel_size, kernel_size), np.uint8)).view(bool)
    pixels = np.flatnonzero(is_near & (mask | (labels == 0)))
    margins = np.where(mask.take(pixels), 0, HEIGHT_TOLERANCE_M)
    return pixels[backproject_pixels(scene.frame, pixels) @ up < height - margins]
