"""Build a Segmentation from masks: subsample, filter, compute relations and sort into pick order."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.clouds import CloudExtractor
from da_fusion_ros.scene.container import ContainerState, ContainerStatus, ReferenceEvidence
from da_fusion_ros.scene.filters import filter_objects
from da_fusion_ros.scene.flags import find_truncated_objects, find_unreliable_depth
from da_fusion_ros.scene.grasps import GraspCache
from da_fusion_ros.scene.interface import GravitySource
from da_fusion_ros.scene.reflections import remove_reflections
from da_fusion_ros.scene.rejections import RejectedObject
from da_fusion_ros.scene.relations import Relations, compute_relations
from da_fusion_ros.scene.result import FoundObject, Segmentation
from da_fusion_ros.scene.subsampling import SubsampledScene
from da_fusion_ros.scene.volumes import PosedVolume, find_points_inside, locate_volumes
from da_fusion_ros.settings import Settings


def build_segmentation(
    frame: Frame,
    masks: Masks,
    settings: Settings,
    gravity: ArrayLike | None = None,
    poses: Mapping[str, ArrayLike] | None = None,
    robot_fractions: np.ndarray | None = None,
    evidence: ReferenceEvidence | None = None,
) -> Segmentation:
    """Build an object for each mask that passes the filters. See `Segmenter.segment` for `gravity` and `poses`.

    `robot_fractions` is (N + 1,), the fraction of each mask that shows the robot.
    """
    up, gravity_source = _compute_up_vector(masks.plane, gravity)
    workspace, excluded = (locate_volumes(volumes, poses or {}) for volumes in settings.parse_volumes())
    if evidence:
        workspace = [volume.moved(evidence.motion) for volume in workspace]
    scene = measured_scene = SubsampledScene(frame, masks, up)
    depth_fractions = measured_scene.depth_fractions
    if (depth := remove_reflections(scene, gravity_source == GravitySource.GIVEN)) is not None:
        scene = SubsampledScene(replace(frame, depth=depth), masks, up)
    extractor = CloudExtractor(scene, settings, workspace)
    is_reported, rejected = filter_objects(extractor, excluded, robot_fractions, evidence)
    relations = compute_relations(scene)
    scores = np.append(0, masks.scores)
    has_low_depth = ~scene.has_usable_depth | (depth_fractions < settings.min_depth_share)
    is_truncated = find_truncated_objects(scene, measured_scene, workspace)
    has_unreliable_depth = find_unreliable_depth(scene)
    is_flagged = has_low_depth | is_truncated | has_unreliable_depth
    pick_order = _compute_pick_order(relations, scores, is_flagged, has_unreliable_depth, scene.has_usable_depth)
    reported_labels = pick_order[is_reported[pick_order]].tolist()
    grasp_cache = None
    if settings.gripper != "none":
        grasp_cache = GraspCache(extractor, reported_labels, has_unreliable_depth, poses or {})
    objects = [
        FoundObject(
            id=label,
            score=float(scores[label]),
            depth_share=float(depth_fractions[label]),
            low_depth=bool(has_low_depth[label]),
            truncated=bool(is_truncated[label]),
            unreliable_depth=bool(has_unreliable_depth[label]),
            covered_by=tuple((relations.covers[:, label] & is_reported).nonzero()[0].tolist()),
            carries=tuple((relations.rests_on[:, label] & is_reported).nonzero()[0].tolist()),
            _label=label,
            _extractor=extractor,
            _grasp_cache=grasp_cache,
        )
        for label in reported_labels
    ]
    container = _update_container_status(evidence.status, objects, rejected, workspace) if evidence else None
    return Segmentation(frame, objects, rejected, masks.is_truncated, -up, gravity_source, container, extractor)


def _update_container_status(
    status: ContainerStatus, objects: list[FoundObject], rejected: list[RejectedObject], workspace: list[PosedVolume]
) -> ContainerStatus:
    """The container is not empty while the model finds anything new in it, even something that a filter rejects."""
    if objects:
        return replace(status, state=ContainerState.OCCUPIED, detail="")
    has_new_mask = any(not item.reason.is_expected and find_points_inside(item.center, workspace) for item in rejected)
    if has_new_mask and status.state == ContainerState.EMPTY:
        return replace(status, state=ContainerState.UNCERTAIN, detail="a rejected object is new")
    return status


def _compute_pick_order(
    relations: Relations,
    scores: np.ndarray,
    is_flagged: np.ndarray,
    has_unreliable_depth: np.ndarray,
    has_usable_depth: np.ndarray,
) -> np.ndarray:
    """Return all labels, sorted by flags, the worst last, then uncovered before covered, then by pick cost."""
    is_covered = relations.covers.any(0)  # A filtered object, such as the gripper, still covers the objects below it.
    cost = np.sqrt(relations.overlaid_fractions) + 1 - scores
    return np.lexsort((cost, is_covered, is_flagged, has_unreliable_depth, ~has_usable_depth))


def _compute_up_vector(plane: np.ndarray, gravity: ArrayLike | None) -> tuple[np.ndarray, GravitySource]:
    """Return the (3,) unit vector against `gravity`, or else the normal of `plane`, and which of them it is."""
    if gravity is not None:
        up = -np.asarray(gravity, float)
        if up.shape != (3,) or not 0 < np.linalg.norm(up) < np.inf:
            raise InputError(f"gravity must be a non-zero vector of three finite numbers, not {(-up).tolist()}")
        return up / np.linalg.norm(up), GravitySource.GIVEN
    normal = plane[:3].astype(float)
    if np.linalg.norm(normal) > 0.5:  # The plane of a frame without depth has a zero normal.
        return normal / np.linalg.norm(normal), GravitySource.DOMINANT_PLANE
    return np.array([0, 0, -1.0]), GravitySource.OPTICAL_AXIS
