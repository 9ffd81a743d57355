"""Point clouds, and their extraction from a frame's pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.box_fitting import fit_boxes
from da_fusion_ros.geometry.boxes import Box, transform_points
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.scene.cleaning import compute_clean_mask, compute_clean_rows, get_relative_step, select_depth_inliers
from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, backproject_pixels, find_source_pixels
from da_fusion_ros.scene.sampling import sample_stratified_indices
from da_fusion_ros.scene.subsampling import SubsampledScene
from da_fusion_ros.scene.volumes import PosedVolume, clip_box_to_volumes, find_points_inside
from da_fusion_ros.settings import Settings

BOX_FIT_POINT_COUNT = 768
MAX_BOX_FIT_POINTS_PER_FRAME = 32 * BOX_FIT_POINT_COUNT
"""With more objects each is small, and fewer points give nearly the same box."""
NORMAL_SMOOTHING_WINDOW_PX = (5, 5)
NORMAL_VIEW_BIAS = 1e-6
"""The weight of the direction to the camera in a normal. It defines the normal of an isolated pixel."""


@dataclass(frozen=True, eq=False)
class Cloud:
    """N points in the optical frame. Row i of each array belongs to point i."""

    points: np.ndarray
    """(N, 3) float32 metres."""
    colors: np.ndarray
    """(N, 3) uint8 RGB."""
    labels: np.ndarray
    """(N,) uint16 object ids; 0 is background."""
    normals: np.ndarray | None = None
    """(N, 3) float32 unit vectors that face the camera, when the `normals` setting is on."""

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: np.ndarray | slice) -> Cloud:
        normals = None if self.normals is None else self.normals[rows]
        return Cloud(self.points[rows], self.colors[rows], self.labels[rows], normals)

    @classmethod
    def concatenate(cls, clouds: list[Cloud]) -> Cloud:
        """Return one cloud with the points of `clouds`, in order."""
        columns = zip(*(vars(cloud).values() for cloud in clouds), strict=True)
        return cls(*(np.concatenate(parts) for parts in columns if parts[0] is not None))

    def transformed(self, pose: np.ndarray) -> Cloud:
        """Return the cloud in another frame; `pose` is the 4x4 transform into that frame."""
        normals = None if self.normals is None else self.normals @ pose[:3, :3].T.astype(np.float32)
        return replace(self, points=transform_points(pose, self.points), normals=normals)


def rasterize_cloud(cloud: Cloud, intrinsics: Intrinsics, width: int, height: int) -> tuple[Frame, np.ndarray]:
    """Return the frame from which `cloud` was extracted, and (H, W) uint16 labels. Pixels without a point are 0."""
    frame = Frame(np.zeros((height, width, 3), np.uint8), np.zeros((height, width), np.float32), intrinsics)
    labels = np.zeros((height, width), np.uint16)
    pixels = find_source_pixels(frame, cloud.points)
    frame.rgb.reshape(-1, 3)[pixels] = cloud.colors
    frame.depth.put(pixels, cloud.points[:, 2])
    labels.put(pixels, cloud.labels)
    return frame, labels


class CloudExtractor:
    """Extracts clouds and boxes from a frame at full resolution, on first use. Pixels are flat indices."""

    def __init__(self, scene: SubsampledScene, settings: Settings, workspace: list[PosedVolume]) -> None:
        self.scene = scene
        self.settings = settings
        self.workspace = workspace
        self.frame = scene.frame

    @cached_property
    def clean_mask(self) -> np.ndarray:
        """(H, W) bool: the pixels that pass the depth filters."""
        above = self._compute_clean_rows(slice(0, self._object_rows.start))
        below = self._compute_clean_rows(slice(self._object_rows.stop, len(self.frame.depth)))
        return np.concatenate([above, self._object_rows_clean_mask, below])

    @cached_property
    def object_pixels(self) -> list[np.ndarray]:
        """For each label, its `surface_pixels` that are inside the workspace."""
        if not self.workspace:
            return self.surface_pixels
        return [
            pixels[find_points_inside(backproject_pixels(self.frame, pixels), self.workspace)]
            for pixels in self.surface_pixels
        ]

    @cached_property
    def surface_pixels(self) -> list[np.ndarray]:
        """For each label, its clean pixels without depth outliers; empty if it has no usable depth."""
        rows = self._object_rows
        if rows.start == rows.stop:
            return [np.zeros(0, int)] * self.scene.label_count
        clean_labels = self.scene.masks.labels[rows] * self._object_rows_clean_mask
        inliers = select_depth_inliers(self.frame.depth[rows], clean_labels, self.scene.diagonals_rad)
        first_pixel = rows.start * clean_labels.shape[1]
        return [
            pixels + first_pixel if is_usable else pixels[:0]
            for pixels, is_usable in zip(inliers, self.scene.has_usable_depth, strict=True)
        ]

    @cached_property
    def boxes(self) -> dict[int, Box]:
        """The oriented box of each label that has `object_pixels`, clipped to the workspace."""
        if not self.workspace:
            return self.unclipped_boxes
        boxes = {}
        for label, box in self.unclipped_boxes.items():
            pixels = self.object_pixels[label]
            if len(pixels):
                points = backproject_pixels(
                    self.frame, pixels[sample_stratified_indices(len(pixels), BOX_FIT_POINT_COUNT)]
                )
                boxes[label] = clip_box_to_volumes(box, points, self.workspace)
        return boxes

    @cached_property
    def unclipped_boxes(self) -> dict[int, Box]:
        """The oriented box of each label that has `surface_pixels`."""
        labels = [label for label, pixels in enumerate(self.surface_pixels) if len(pixels)]
        if not labels:
            return {}
        pixel_counts = np.array([len(self.surface_pixels[label]) for label in labels])
        sample_count = min(BOX_FIT_POINT_COUNT, MAX_BOX_FIT_POINTS_PER_FRAME // len(labels))
        sample_indices = sample_stratified_indices(pixel_counts, sample_count)
        sample_pixels = [
            self.surface_pixels[label].take(row) for label, row in zip(labels, sample_indices, strict=True)
        ]
        points = backproject_pixels(self.frame, np.stack(sample_pixels))

        inner_labels = self.scene.border_labels[0]
        outer_points = self.scene.border_points[1]
        is_valid = np.isin(inner_labels, labels) & (outer_points[:, 2] > 0)
        neighbor_points = outer_points[is_valid]
        object_indices = np.searchsorted(labels, inner_labels[is_valid])
        boxes = fit_boxes(points, self.scene.up, neighbor_points, object_indices)
        return dict(zip(labels, boxes, strict=True))

    def select_background_pixels(self, object_labels: list[int]) -> np.ndarray:
        """Return the clean pixels that belong to none of `object_labels`."""
        is_background = self.clean_mask.flatten()
        for label in object_labels:
            is_background[self.object_pixels[label]] = False
        return np.flatnonzero(is_background)

    def extract_points(self, pixels: np.ndarray, object_id: int) -> np.ndarray:
        """Return the (N, 3) float32 points of the cloud that `extract_cloud` returns."""
        return backproject_pixels(self.frame, self._apply_point_limit(pixels, object_id))

    def extract_cloud(self, pixels: np.ndarray, object_id: int, points: np.ndarray | None = None) -> Cloud:
        """Return the cloud of `pixels`, subsampled to the settings' point limit. `object_id` 0 is the background.

        `points` is the result of `extract_points`, if the caller has it.
        """
        sample_pixels = self._apply_point_limit(pixels, object_id)
        if points is None:
            points = backproject_pixels(self.frame, sample_pixels)
        return Cloud(
            points=points,
            colors=self.frame.rgb.reshape(-1, 3).take(sample_pixels, 0),
            labels=np.full(len(sample_pixels), object_id, np.uint16),
            normals=self._estimate_normals(pixels, sample_pixels, points) if self.settings.normals else None,
        )

    def _apply_point_limit(self, pixels: np.ndarray, object_id: int) -> np.ndarray:
        max_points = self.settings.max_object_points if object_id else self.settings.max_background_points
        if 0 < max_points < len(pixels):
            return pixels[sample_stratified_indices(len(pixels), max_points)]
        return pixels

    @cached_property
    def _object_rows(self) -> slice:
        """The range of image rows that contains every mask. Object clouds need no other rows."""
        rows = self.scene.masks.labels.max(1).nonzero()[0]
        return slice(rows[0], rows[-1] + 1) if len(rows) else slice(0, 0)

    @cached_property
    def _object_rows_clean_mask(self) -> np.ndarray:
        return self._compute_clean_rows(self._object_rows)

    @cached_property
    def _sparse_clean_mask(self) -> np.ndarray:
        """The filters compare adjacent pixels, so sparse depth is filtered at one measurement for each block."""
        scene = self.scene
        blocks = scene.blocks
        depth = self.frame.depth
        block_depth = blocks.downsample_image(depth)
        block_labels = blocks.downsample_image(scene.masks.labels)
        focal_length = scene.focal_length / blocks.size
        is_clean = compute_clean_mask(block_depth, block_labels, focal_length, self.settings.max_depth)
        clean_depth = blocks.upsample_image(block_depth * is_clean)
        # A block may hold further measurements, which are kept if they are on the same surface.
        is_continuous = np.abs(depth - clean_depth) < clean_depth * np.float32(get_relative_step(focal_length))
        has_same_label = scene.masks.labels == blocks.upsample_image(block_labels)
        return is_continuous & has_same_label & (depth > 0) & (depth <= self.settings.max_depth)

    def _compute_clean_rows(self, rows: slice) -> np.ndarray:
        scene = self.scene
        if scene.blocks.size > 1:
            return self._sparse_clean_mask[rows]
        return compute_clean_rows(
            self.frame.depth, scene.masks.labels, scene.focal_length, self.settings.max_depth, rows
        )

    def _estimate_normals(
        self, surface_pixels: np.ndarray, sample_pixels: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """Return (K, 3) float32 unit normals at `sample_pixels`, whose positions are `points`.

        Only `surface_pixels` contribute, so that adjacent objects do not affect the result.
        """
        import torch

        from da_fusion_ros.geometry.normals import compute_normals

        if not len(surface_pixels):
            return np.zeros((0, 3), np.float32)
        blocks = self.scene.blocks
        depth = blocks.downsample_image(self.frame.depth)
        valid = np.zeros(depth.shape, np.uint8)
        valid.flat[blocks.get_block_indices(surface_pixels)] = 1
        left, top, column_count, row_count = cv2.boundingRect(valid)
        left = max(left - 1, 0)
        top = max(top - 1, 0)
        crop = np.s_[..., top : top + row_count + 2, left : left + column_count + 2]
        disparity = valid[crop] / np.maximum(depth[crop], MIN_DIVISOR_DEPTH_M)
        height, width = self.frame.depth.shape
        rays = np.stack([blocks.downsample_image(axis)[crop] for axis in self.frame.intrinsics.get_rays(width, height)])
        inputs = [
            torch.tensor(array, dtype=torch.float32)[None] for array in (disparity[None], valid[crop][None], rays)
        ]
        normal_map = compute_normals(*inputs)[0].permute(1, 2, 0).contiguous().numpy()
        normal_map = cv2.blur(normal_map, NORMAL_SMOOTHING_WINDOW_PX)

        rows, columns = np.divmod(blocks.get_block_indices(sample_pixels), depth.shape[1])
        normals = normal_map[rows - top, columns - left] - NORMAL_VIEW_BIAS * points
        lengths = np.linalg.norm(normals, axis=1, keepdims=True)
        faces_away = (normals * points).sum(1, keepdims=True) > 0
        return normals / np.where(faces_away, -lengths, lengths)
