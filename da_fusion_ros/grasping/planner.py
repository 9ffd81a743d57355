"""The grasps of a frame's objects: propose candidates, check their clearance, and drop near duplicates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from da_fusion_ros.grasping.approach import ApproachCone
from da_fusion_ros.grasping.candidates import Candidates, compute_ranks, select_best
from da_fusion_ros.grasping.container import Container, select_container
from da_fusion_ros.grasping.free_space import FreeSpace
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.grasping.grid import PinholeGrid
from da_fusion_ros.grasping.parallel import propose_parallel_grasps
from da_fusion_ros.grasping.suction import propose_suction_grasps
from da_fusion_ros.grasping.surface import extract_surfaces
from da_fusion_ros.grasping.sweep import sample_swept_volume
from da_fusion_ros.settings import Settings

MAX_GRASP_COUNT = 6
SPARSE_CHECK_COUNTS = (256, 48)
"""How many of an object's best remaining candidates each sparse clearance check takes."""
MAX_DENSE_CHECK_COUNT = 3
"""How many sets of MAX_GRASP_COUNT candidates are checked in full before an object counts as blocked."""
MIN_GRASP_DISTANCE_M = 0.008
MIN_GRASP_ANGLE_RAD = math.radians(12)
"""The scales of the difference between two grasps. Below one unit, they are duplicates."""


class GraspPlanner:
    """Plans grasps for the labels of one frame. `axis` and `gravity` are (3,) unit vectors in the optical frame."""

    def __init__(
        self,
        grid: PinholeGrid,
        settings: Settings,
        axis: np.ndarray,
        gravity: np.ndarray,
        containers: Sequence[Container],
    ) -> None:
        self._grid = grid
        self._settings = settings
        self._cone = ApproachCone(axis, math.radians(settings.max_approach_angle))
        self._gravity = gravity
        self._containers = containers

    def plan_grasps(self, labels: Sequence[int]) -> dict[int, list[Grasp]]:
        """Return up to MAX_GRASP_COUNT collision-free grasps of each label in the optical frame, best first.

        A label's grasps do not depend on the other `labels`. One call for several takes far less time per label.
        """
        grasps: dict[int, list[Grasp]] = {label: [] for label in labels}
        visible_labels = [label for label in labels if label in self._grid.bounds]
        if not visible_labels:
            return grasps
        candidates = self._propose_candidates(visible_labels)
        for container, indices in self._group_by_container(candidates):
            clear = candidates.take(self._select_clear_candidates(candidates, indices, container))
            for owner, grasp in zip(clear.owners.tolist(), self._build_grasps(clear), strict=True):
                grasps[visible_labels[owner]].append(grasp)
        return grasps

    @cached_property
    def _free_space(self) -> FreeSpace:
        return FreeSpace(self._grid, self._cone.axis)

    def _propose_candidates(self, labels: Sequence[int]) -> Candidates:
        """Return the candidates with at least `min_grasp_quality`, by owner and then best first."""
        settings = self._settings
        is_suction = settings.gripper == "suction"
        surfaces = extract_surfaces(self._grid, labels, with_intensity=is_suction)
        if not is_suction:
            return propose_parallel_grasps(surfaces, self._cone, self._containers, settings)
        candidates = propose_suction_grasps(surfaces, self._cone, self._gravity, settings.cup_diameter)
        order = select_best(candidates.owners, candidates.qualities, len(candidates))
        return candidates.take(order[candidates.qualities[order] >= settings.min_grasp_quality])

    def _group_by_container(self, candidates: Candidates) -> list[tuple[Container | None, np.ndarray]]:
        """Return the indices of the candidates in each container. An object's best candidate selects its container."""
        owners_by_container: dict[Container | None, list[int]] = {}
        for index in np.flatnonzero(compute_ranks(candidates.owners) == 0):
            container = select_container(self._containers, candidates.positions[index])
            owners_by_container.setdefault(container, []).append(candidates.owners[index])
        if len(owners_by_container) == 1:
            return [(container, np.arange(len(candidates))) for container in owners_by_container]
        return [
            (container, np.flatnonzero(np.isin(candidates.owners, owners)))
            for container, owners in owners_by_container.items()
        ]

    def _select_clear_candidates(
        self, candidates: Candidates, indices: np.ndarray, container: Container | None
    ) -> np.ndarray:
        """Return those of the increasing `indices` that are the best distinct, clear candidates of their owners."""
        *sparse_sample_sets, all_samples = sample_swept_volume(self._settings)
        for samples, count in zip(sparse_sample_sets, SPARSE_CHECK_COUNTS, strict=True):
            indices = indices[compute_ranks(candidates.owners[indices]) < count]
            indices = indices[self._free_space.check_clearance(candidates.take(indices), samples, container)]

        groups = [indices[:0]]
        is_finished = np.zeros(candidates.owners[-1] + 1, bool)
        for _ in range(MAX_DENSE_CHECK_COUNT):
            if not len(indices):
                break
            is_selected = _select_distinct_candidates(candidates.take(indices))
            selected = indices[is_selected]
            groups.append(selected[self._free_space.check_clearance(candidates.take(selected), all_samples, container)])
            is_finished[candidates.owners[groups[-1]]] = True
            indices = indices[~is_selected & ~is_finished[candidates.owners[indices]]]
        return np.concatenate(groups)

    def _build_grasps(self, candidates: Candidates) -> list[Grasp]:
        poses = np.zeros((len(candidates), 4, 4))
        poses[:, :3, :3] = candidates.rotations
        poses[:, :3, 3] = candidates.positions
        poses[:, 3, 3] = 1
        pregrasp_poses = poses.copy()
        pregrasp_poses[..., 3] -= self._settings.pregrasp_distance * poses[..., 2]
        return list(map(Grasp, poses, pregrasp_poses, candidates.qualities.tolist(), candidates.widths.tolist()))


def _select_distinct_candidates(candidates: Candidates) -> np.ndarray:
    """Return (K,) bool: up to MAX_GRASP_COUNT of each owner's sorted `candidates`, by non-maximum suppression."""
    # The Frobenius distance between two rotations is about their angle times the square root of 2.
    rotation_features = candidates.rotations.reshape(-1, 9) / (MIN_GRASP_ANGLE_RAD * math.sqrt(2))
    features = np.hstack([candidates.positions / MIN_GRASP_DISTANCE_M, rotation_features])
    is_selected = np.zeros(len(candidates), bool)
    available = np.arange(len(candidates))
    for _ in range(MAX_GRASP_COUNT):
        owners = candidates.owners[available]
        best = available[owners.searchsorted(owners)]
        is_selected[best] = True
        differences = features.take(available, 0) - features.take(best, 0)
        available = available[np.einsum("ij,ij->i", differences, differences) > 1]
    return is_selected
