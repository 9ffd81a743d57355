"""Connects a scene to the grasp planner: the approach cone, the walls and the depth to plan on."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import validate_pose
from da_fusion_ros.grasping.approach import infer_approach_axis, normalize_vectors
from da_fusion_ros.grasping.container import Container
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.grasping.grid import PinholeGrid
from da_fusion_ros.grasping.planner import GraspPlanner
from da_fusion_ros.scene.clouds import CloudExtractor

BATCH_SIZES = (3, 14)
"""How many objects the successive requests plan; the last size repeats. The target is usually in the first batch."""


class GraspCache:
    """Plans the grasps of each label on first use. The copies of a result share it."""

    def __init__(
        self,
        extractor: CloudExtractor,
        pick_order: list[int],
        has_unreliable_depth: np.ndarray,
        poses: Mapping[str, ArrayLike],
    ) -> None:
        """`has_unreliable_depth` is (N + 1,) bool. Raise InputError if `poses` lacks the frame of `approach`."""
        self._extractor = extractor
        self._pick_order = pick_order
        self._batch_count = 0
        self._has_unreliable_depth = has_unreliable_depth
        self._axis = _locate_approach_axis(extractor, poses)
        self._grasps: dict[int, list[Grasp]] = {}

    def get_grasps(self, label: int) -> list[Grasp]:
        if label not in self._grasps:
            batch_size = BATCH_SIZES[min(self._batch_count, len(BATCH_SIZES) - 1)]
            self._batch_count += 1
            others = [other for other in self._pick_order if other != label and other not in self._grasps]
            self._grasps |= self._planner.plan_grasps([label, *others[: batch_size - 1]])
        return self._grasps[label]

    @cached_property
    def _planner(self) -> GraspPlanner:
        scene = self._extractor.scene
        block_depth = scene.blocks.downsample_image(scene.frame.depth)
        grid = PinholeGrid(scene.frame, scene.masks.labels, block_depth, scene.blocks.size)
        grid.discard_depth(self._has_unreliable_depth)
        containers = [Container.from_faces(*volume.half_spaces, self._axis) for volume in self._extractor.workspace]
        return GraspPlanner(grid, self._extractor.settings, self._axis, -scene.up, containers)


def _locate_approach_axis(extractor: CloudExtractor, poses: Mapping[str, ArrayLike]) -> np.ndarray:
    """Return the (3,) unit axis of the approach cone in the optical frame."""
    approach = extractor.settings.parse_approach()
    if approach is None:
        workspace_axes = extractor.workspace[0].pose[:3, :3] if extractor.workspace else None
        return infer_approach_axis(-extractor.scene.up, workspace_axes)
    if not approach.frame:
        return np.array(approach.vector)
    if approach.frame not in poses:
        raise InputError(f"approach is set in frame {approach.frame!r}, but the camera's pose in it was not given")
    pose = validate_pose(poses[approach.frame], f"the pose in {approach.frame!r}")
    return normalize_vectors(pose[:3, :3].T @ approach.vector)
