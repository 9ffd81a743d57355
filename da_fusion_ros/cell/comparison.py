"""Compares a frame with the empty reference: which masks are the container itself, and whether it is empty."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.cell.fitting import SUPPORT_FACES
from da_fusion_ros.cell.following import ContainerFollower
from da_fusion_ros.cell.reference import EmptyReference
from da_fusion_ros.cell.surfaces import RANGE_KERNEL, DepthGrid
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import transform_points, validate_pose
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.container import ContainerState, ContainerStatus, ReferenceEvidence
from da_fusion_ros.scene.projection import backproject_pixels
from da_fusion_ros.scene.volumes import TOP_FACE

OUTER_MARGIN_M = 0.03
"""The container's own surfaces lie within this distance outside its fitted interior."""
INNER_MARGIN_M = 0.015
"""They lie within this distance inside it, unless they are fixtures that the reference shows."""
DEPTH_TOLERANCE_RANGE_M = (0.004, 0.012)
TOLERANCE_PER_MEDIAN_RESIDUAL = 5
MIN_DEPTH_FRACTION = 0.3
"""A mask with less depth than this is compared by where the reference has depth."""
COLOR_OFFSET = 24
"""Added to 8-bit values before the logarithm, so that noise in dark pixels is no change."""
MIN_COLOR_CHANGE = 0.15
"""The logarithm of a ratio, in any channel."""
MIN_UNMASKED_COLOR_CHANGE = 0.12
"""Lower, because it only prevents the state `empty`, and makes no object."""
COLOR_CODES_PER_UNIT = 64
ILLUMINATION_WINDOW_CELLS = 41
OUTLINE_DISTANCE_CELLS = 4
MIN_RAISED_WIDTH_M = 0.012
MIN_RECOLORED_WIDTH_M = 0.012
MIN_UNMEASURED_WIDTH_M = 0.03
"""The side of the smallest square that counts, for each kind of change."""
PROBE_HEIGHT_M = 0.03
PROBE_SPACING_M = 0.01
MIN_HIDDEN_WIDTH_PROBES = 3
"""The container is in view if no 3 cm cube on its floor could be hidden."""

type PointFilter = Callable[[np.ndarray], np.ndarray]


class ReferenceMatcher:
    """An empty reference, prepared for comparisons."""

    def __init__(self, reference: EmptyReference) -> None:
        self.reference = reference
        self.grid = DepthGrid(reference.frame)
        self.follower = ContainerFollower(reference, self.grid)
        is_container = reference.volume.padded(OUTER_MARGIN_M).contains_points(self.grid.points)
        self.is_container = cv2.dilate((is_container & (self.grid.depth > 0)).view(np.uint8), RANGE_KERNEL) > 0
        """(h, w) bool: the cells at or next to a measured point of the container."""
        colors = _compute_log_colors(self.grid)
        self.color_range = (cv2.erode(colors, RANGE_KERNEL), cv2.dilate(colors, RANGE_KERNEL))
        self.colors = colors

    def compare_frame(self, frame: Frame, poses: Mapping[str, ArrayLike]) -> FrameComparison:
        """Raise InputError if `poses` lacks the reference's frame, or if the container does not match."""
        reference = self.reference
        expected_pose = np.eye(4)
        if reference.frame_id:
            if reference.frame_id not in poses:
                raise InputError(
                    f"the reference is in frame {reference.frame_id!r}, but the camera's pose in it was not given"
                )
            camera_pose = validate_pose(poses[reference.frame_id], f"the pose in {reference.frame_id!r}")
            expected_pose = np.linalg.inv(reference.camera_pose) @ camera_pose
        grid = DepthGrid(frame)
        pose, displacement = self.follower.locate_container(grid, expected_pose)
        motion = np.linalg.inv(pose) @ expected_pose if displacement else np.eye(4)
        return FrameComparison(self, grid, pose, motion, displacement)


class FrameComparison:
    """Classifies the cells of a frame. `pose` transforms its points into the reference's optical frame."""

    def __init__(
        self, matcher: ReferenceMatcher, grid: DepthGrid, pose: np.ndarray, motion: np.ndarray, displacement: float
    ) -> None:
        self.motion = motion
        """(4, 4): the container's motion since the reference, in the optical frame."""
        self._matcher = matcher
        self._grid = grid
        self._displacement = displacement
        self._volume = matcher.reference.volume.moved(np.linalg.inv(pose))
        self._has_depth = grid.depth > 0
        self._points = np.where(self._has_depth[..., None], grid.points, self._cast_rays())
        """(h, w, 3). A cell without depth has the point at which its ray leaves the container."""
        reference_points = transform_points(pose, self._points)
        self._cells, self._is_in_reference = matcher.grid.project_points(reference_points)
        self._is_near = self._volume.padded(OUTER_MARGIN_M).contains_points(self._points)
        inner_margins = np.full(6, -INNER_MARGIN_M)
        inner_margins[TOP_FACE] = OUTER_MARGIN_M
        self._is_interior = self._volume.padded(inner_margins).contains_points(self._points)
        self._is_raised = self._has_depth & ~self._find_fixtures(reference_points[..., 2])
        had_depth = cv2.erode(matcher.grid.depth, RANGE_KERNEL).take(self._cells) > 0
        self._has_lost_depth = had_depth & self._is_in_reference & ~self._has_depth

    def build_evidence(self, masks: Masks, find_robot_points: PointFilter | None = None) -> ReferenceEvidence:
        """`find_robot_points` maps (K, 3) optical-frame points to (K,) bool."""
        labels = masks.labels.take(self._grid.pixels)
        label_count = len(masks.scores) + 1

        def count_cells(is_counted: np.ndarray) -> np.ndarray:
            return np.bincount(labels[is_counted], minlength=label_count)

        areas = np.bincount(labels.ravel(), minlength=label_count)
        depth_counts = count_cells(self._has_depth)
        raised_fractions = np.where(
            depth_counts > MIN_DEPTH_FRACTION * areas,
            count_cells(self._is_raised) / depth_counts.clip(1),
            count_cells(self._is_raised | self._has_lost_depth | ~self._is_near) / areas.clip(1),
        )
        raised_fractions[areas == 0] = 1  # A mask between the grid's cells cannot be compared.
        state, detail = self._assess_interior(find_robot_points)
        status = ContainerStatus(state, detail, self._displacement)
        return ReferenceEvidence(status, self.motion, raised_fractions, self._measure_new_outlines(labels, label_count))

    def _cast_rays(self) -> np.ndarray:
        """Return (h, w, 3): where each cell's ray leaves the container, or a far point if it misses."""
        rays = backproject_pixels(self._grid.frame, self._grid.pixels, np.ones_like(self._grid.depth))
        normals, offsets = self._volume.half_spaces
        slopes = normals.astype(np.float32) @ rays.reshape(-1, 3).T
        depths = (offsets.clip(1e-3)[:, None].astype(np.float32) / np.maximum(slopes, 1e-6)).min(0)
        return rays * depths.reshape(*rays.shape[:2], 1)

    def _find_fixtures(self, depth: np.ndarray) -> np.ndarray:
        """Return (h, w) bool: the cells that the empty container explains. `depth` is from the reference's camera."""
        reference_grid = self._matcher.grid
        is_known = self._is_in_reference & self._matcher.is_container.take(self._cells)
        residuals = np.abs(depth - reference_grid.depth.take(self._cells))[is_known & self._has_depth]
        residuals = residuals[residuals < DEPTH_TOLERANCE_RANGE_M[1]]
        median_residual = np.median(residuals) if len(residuals) else np.inf
        tolerance = np.clip(TOLERANCE_PER_MEDIAN_RESIDUAL * median_residual, *DEPTH_TOLERANCE_RANGE_M)
        nearest, farthest = (limits.take(self._cells) for limits in reference_grid.depth_range)
        # A point behind the reference's surface is a reflection, unless it is in a part that the reference hides.
        is_on_or_behind = (depth > nearest - tolerance) & ((depth < farthest + tolerance) | ~self._is_interior)
        return np.where(is_known, is_on_or_behind, self._is_near & ~self._is_interior)

    @cached_property
    def _color_changes(self) -> np.ndarray:
        """(h, w, 3): how far each log colour lies outside the reference's local range, after a change of exposure."""
        colors = _compute_log_colors(self._grid)
        is_compared = self._is_in_reference & self._is_near & ~self._is_raised
        if not is_compared.any():
            return np.zeros_like(colors)
        matcher = self._matcher
        expected, lowest, highest = (
            image.reshape(-1, 3).take(self._cells, 0) for image in (matcher.colors, *matcher.color_range)
        )
        colors -= np.median((colors - expected)[is_compared], axis=0)
        return (colors - colors.clip(lowest, highest)) * self._is_in_reference[..., None]

    def _measure_new_outlines(self, labels: np.ndarray, label_count: int) -> np.ndarray:
        """A change of illumination affects both sides of an outline, whereas a thin object affects its inside only."""
        distance = OUTLINE_DISTANCE_CELLS
        pair_counts = np.zeros(label_count)
        new_counts = np.zeros(label_count)
        for first, second in ((np.s_[:-distance], np.s_[distance:]), (np.s_[:, :-distance], np.s_[:, distance:])):
            for inner, outer in ((first, second), (second, first)):
                is_pair = (labels[inner] != labels[outer]) & (labels[inner] > 0) & ~self._is_raised[outer]
                inner_changes = self._color_changes[inner][is_pair]
                differences = np.abs(inner_changes - self._color_changes[outer][is_pair])
                is_new = np.minimum(differences, np.abs(inner_changes)).max(1) > MIN_COLOR_CHANGE
                pair_counts += np.bincount(labels[inner][is_pair], minlength=label_count)
                new_counts += np.bincount(labels[inner][is_pair], is_new, label_count)
        return new_counts / pair_counts.clip(1)

    def _assess_interior(self, find_robot_points: PointFilter | None) -> tuple[ContainerState, str]:
        is_inside = self._volume.contains_points(self._points)
        is_content = self._is_raised & is_inside
        if find_robot_points:
            is_content[is_content] = ~find_robot_points(self._points[is_content])
        if position := self._find_region(is_content, MIN_RAISED_WIDTH_M):
            return ContainerState.OCCUPIED, f"the depth differs from the reference at {position}"
        if hidden_fraction := self._measure_hidden_floor():
            return ContainerState.UNCERTAIN, f"{max(hidden_fraction, 0.01):.0%} of its floor is hidden or out of view"
        is_covered = self._volume.padded(INNER_MARGIN_M).contains_points(self._points)
        normals, offsets = self._volume.half_spaces
        support = SUPPORT_FACES[self._matcher.reference.kind]
        is_floor = is_covered & (self._points @ normals[support] > offsets[support] - PROBE_HEIGHT_M)
        if position := self._find_region(self._has_lost_depth & is_floor, MIN_UNMEASURED_WIDTH_M):
            return ContainerState.UNCERTAIN, f"depth is missing at {position}"
        codes = (self._color_changes * COLOR_CODES_PER_UNIT + 128).clip(0, 255).astype(np.uint8)
        local_changes = cv2.absdiff(codes, cv2.medianBlur(codes, ILLUMINATION_WINDOW_CELLS)).max(2)
        is_recolored = is_covered & (local_changes > MIN_UNMASKED_COLOR_CHANGE * COLOR_CODES_PER_UNIT)
        if position := self._find_region(is_recolored, MIN_RECOLORED_WIDTH_M):
            return ContainerState.UNCERTAIN, f"the colour differs from the reference at {position}"
        return ContainerState.EMPTY, ""

    def _find_region(self, is_set: np.ndarray, min_width: float) -> str:
        """Return a pixel in the widest region of (h, w) bool, as text, if that region holds a `min_width` square."""
        radii = cv2.distanceTransform(np.pad(is_set, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
        cell_sides = self._points[..., 2] * self._grid.stride / self._grid.frame.intrinsics.fx
        widths = (2 * radii - 1) * cell_sides * (radii > 1)
        if widths.max() < min_width:
            return ""
        row, column = divmod(int(self._grid.pixels.take(widths.argmax())), self._grid.frame.depth.shape[1])
        return f"pixel {column} {row}"

    def _measure_hidden_floor(self) -> float:
        """Return the fraction of the floor on which an object could be hidden by anything but a fixture inside."""
        volume = self._volume
        support = SUPPORT_FACES[self._matcher.reference.kind]
        axes = [
            np.arange(lower + INNER_MARGIN_M, upper - INNER_MARGIN_M, PROBE_SPACING_M)
            for lower, upper in zip(volume.min_corner, volume.max_corner, strict=True)
        ]
        axes[support % 3] = volume.min_corner[[support % 3]] + PROBE_HEIGHT_M
        local_probes = np.stack(np.meshgrid(*axes, indexing="ij"), -1).squeeze(support % 3)
        if not local_probes.size:
            return 0.0
        probes = transform_points(np.linalg.inv(volume.pose), local_probes)
        cells, is_in_view = self._grid.project_points(probes)
        is_occluded = self._has_depth.take(cells) & (self._grid.depth.take(cells) < probes[..., 2] - INNER_MARGIN_M)
        is_inner_fixture = (
            self._is_interior & ~self._is_raised & self._volume.padded(-INNER_MARGIN_M).contains_points(self._points)
        )
        is_hidden = ~is_in_view | (is_occluded & ~is_inner_fixture.take(cells))
        kernel = np.ones((MIN_HIDDEN_WIDTH_PROBES, MIN_HIDDEN_WIDTH_PROBES), np.uint8)
        is_hidden = cv2.erode(is_hidden.view(np.uint8), kernel, borderValue=0)
        return float(cv2.dilate(is_hidden, kernel).mean())


def _compute_log_colors(grid: DepthGrid) -> np.ndarray:
    """Return (h, w, 3) float32."""
    side = grid.stride + 1
    colors = cv2.blur(grid.frame.rgb, (side, side)).reshape(-1, 3).take(grid.pixels, 0)
    return np.log(colors.astype(np.float32) + COLOR_OFFSET)
