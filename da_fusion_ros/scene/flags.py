"""Detect objects whose cloud and box cannot be trusted: those that are cut off, and those that depth passes through."""

from __future__ import annotations

import numpy as np

from da_fusion_ros.geometry.box_fitting import compute_group_quantiles
from da_fusion_ros.scene.subsampling import SubsampledScene
from da_fusion_ros.scene.volumes import PosedVolume, find_points_inside

MIN_BORDER_CONTACT_RATIO = 0.1
"""The length of a truncated mask's contact with the image border, relative to the square root of its area."""
MIN_CUT_FRACTION = 0.15
"""An object is truncated if this fraction of it is outside the depth camera's view or outside the workspace."""
MIN_DEPTH_VIEW_FRACTION = 0.5
"""If depth spans less of the image, it ends at a dark background rather than at the edge of the camera's view."""

SURFACE_TOLERANCE_M = 0.002
RELATIVE_SURFACE_TOLERANCE = 0.003
"""A point lies on a surface within the absolute tolerance plus this fraction of its depth."""
MIN_SURROUNDING_POINTS = 8
MIN_SURROUNDING_FRACTION = 0.5
"""An object lies on a known surface if this fraction of the points around its outline is on that surface."""
REFRACTION_TOLERANCE_FACTOR = 2
"""Refraction displaces a surface that is seen through an object by up to this many tolerances."""
MIN_SEE_THROUGH_FRACTION = 0.15
"""The fraction of a transparent object's depth that is measured on the surface around it."""
MIN_DROPOUT_FRACTION = 0.2
"""The fraction of a transparent object's mask that has no depth, because its walls refract the projected light."""
MIN_MEASURABLE_HEIGHT_M = 0.0015
MIN_ZERO_HEIGHT_FRACTION = 0.25
"""An object has no height if this fraction of its points is on the surface, and under the measurable height."""
MAX_HORIZONTAL_TILT_DEG = 10


def find_truncated_objects(
    scene: SubsampledScene, measured_scene: SubsampledScene, workspace: list[PosedVolume]
) -> np.ndarray:
    """Return (N + 1,) bool: whether the image border, the depth camera's view or the workspace cuts each object.

    `measured_scene` is `scene` before the removal of reflections.
    """
    labels = scene.masks.labels
    border_labels = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    contact_lengths = np.bincount(border_labels, minlength=scene.label_count)
    is_truncated = contact_lengths > MIN_BORDER_CONTACT_RATIO * np.sqrt(scene.areas)
    is_truncated |= _measure_fractions_outside_depth_view(measured_scene) >= MIN_CUT_FRACTION
    if workspace:
        is_truncated |= (~find_points_inside(scene.samples, workspace)).mean(1) >= MIN_CUT_FRACTION
    return is_truncated


def find_unreliable_depth(scene: SubsampledScene) -> np.ndarray:
    """Return (N + 1,) bool: whether the depth inside each mask continues the background surface around it.

    An opaque object hides its support. An open one, such as a bowl, also has points near its support, so the object
    must in addition have dropouts, or no measurable height at all. The surface is horizontal or parallel to the
    dominant plane, and its offset is measured around each object.
    """
    plane_normal = scene.masks.plane[:3]
    is_unreliable = _find_see_through_objects(scene, plane_normal) if plane_normal.any() else False
    if plane_normal @ scene.up < np.cos(np.radians(MAX_HORIZONTAL_TILT_DEG)):
        is_unreliable |= _find_see_through_objects(scene, scene.up)
    return scene.has_usable_depth & is_unreliable


def _find_see_through_objects(scene: SubsampledScene, normal: np.ndarray) -> np.ndarray:
    """Return (N + 1,) bool, for a surface with the (3,) unit `normal`."""
    inner_labels, outer_labels = scene.border_labels
    outer_points = scene.border_points[1]
    has_depth = outer_points[:, 2] > 0
    is_background = has_depth & (outer_labels == 0)
    owners = inner_labels[is_background]
    surrounding_heights = (outer_points @ normal)[is_background]
    surface_heights = compute_group_quantiles(surrounding_heights, owners, scene.label_count, [0.5])[0]
    tolerances = SURFACE_TOLERANCE_M + RELATIVE_SURFACE_TOLERANCE * scene.centers[:, 2]
    is_on_surface = np.abs(surrounding_heights - surface_heights[owners]) < tolerances[owners]
    surface_counts = np.bincount(owners[is_on_surface], minlength=scene.label_count)
    outline_counts = np.bincount(inner_labels[has_depth], minlength=scene.label_count)
    has_surface = surface_counts >= np.maximum(MIN_SURROUNDING_FRACTION * outline_counts, MIN_SURROUNDING_POINTS)

    heights = scene.samples @ normal - surface_heights[:, None]
    distances = np.abs(heights) / tolerances[:, None]
    is_see_through = (distances < REFRACTION_TOLERANCE_FACTOR).mean(1) >= MIN_SEE_THROUGH_FRACTION
    has_dropouts = scene.depth_fractions <= 1 - MIN_DROPOUT_FRACTION
    has_no_height = ((distances < 1) & (heights < MIN_MEASURABLE_HEIGHT_M)).mean(1) >= MIN_ZERO_HEIGHT_FRACTION
    return has_surface & is_see_through & (has_dropouts | has_no_height)


def _measure_fractions_outside_depth_view(scene: SubsampledScene) -> np.ndarray:
    """Return the (N + 1,) fraction of each mask outside the bounding rectangle of the pixels that have depth."""
    has_depth = scene.grid_depth > 0
    rows = np.flatnonzero(has_depth.any(1))
    columns = np.flatnonzero(has_depth.any(0))
    if len(rows) * len(columns) < MIN_DEPTH_VIEW_FRACTION * has_depth.size:
        return np.zeros(scene.label_count)
    is_outside = np.ones(has_depth.shape, bool)
    is_outside[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1] = False
    outside_areas = np.bincount(scene.grid_labels[is_outside], minlength=scene.label_count) * scene.grid_stride**2
    return outside_areas / np.maximum(scene.areas, 1)
