"""Checks a hand-eye calibration against the scene: a support is level, and static objects stay where they are."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from da_fusion_ros.cell.registration import SurfaceAligner
from da_fusion_ros.cell.surfaces import DepthGrid, Plane, find_largest_plane
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import build_pose_matrix, compute_quaternion, transform_points
from da_fusion_ros.scene.volumes import PosedVolume, find_points_inside

PLANE_COUNT = 3
MIN_PLANE_FRACTION = 0.05
MAX_SCENE_DEPTH_M = 2.5
MAX_LEVEL_TILT_DEG = 2.0
MAX_REPAIRED_TILT_DEG = 5.0
"""A mistake is named if undoing it levels the plane within this angle."""
BODY_FROM_OPTICAL = build_pose_matrix((0, 0, 0), (-0.5, 0.5, -0.5, 0.5))
"""REP 103: a camera's body frame has x forward and z up, and its optical frame has z forward and y down."""
HALF_TURN = np.diag([-1.0, -1.0, 1.0, 1.0])
MIN_WORKSPACE_FRACTION = 0.02
MATCH_DISTANCES_M = tuple(np.geomspace(0.12, 0.008, 40))
OVERLAP_SAMPLE_COUNT = 4000
MIN_OVERLAP_FRACTION = 0.2


class SupportCheck(NamedTuple):
    height: float
    """The z of the plane's centroid in the robot's frame, in metres."""
    tilt: float
    """The angle between its normal and that frame's z axis, in degrees."""
    is_largest: bool
    """False if a larger plane is vertical, as a shelf's back is."""
    mistakes: list[str]
    """The common mistakes that would explain why the largest plane is not level."""


def check_support(frame: Frame, camera_pose: np.ndarray, calibration: np.ndarray | None = None) -> SupportCheck | None:
    """Measure the support plane, or return None if no plane is in view.

    `camera_pose` is the (4, 4) pose of the optical frame in a frame whose z axis points up. `calibration` is the
    camera's (4, 4) pose in the link that carries it, if that is known.
    """
    planes = _find_planes(frame)
    if not planes:
        return None
    support = largest = planes[0]
    largest_tilt = _measure_tilt(largest, camera_pose)
    if abs(largest_tilt - 90) < MAX_REPAIRED_TILT_DEG:
        level_planes = (plane for plane in planes if _measure_tilt(plane, camera_pose) < MAX_REPAIRED_TILT_DEG)
        support = next(level_planes, largest)
    mistakes = []
    if largest_tilt > MAX_REPAIRED_TILT_DEG:
        repairs = _iter_repairs(camera_pose, calibration)
        mistakes = [mistake for mistake, pose in repairs if _measure_tilt(largest, pose) < MAX_REPAIRED_TILT_DEG]
    height = float(transform_points(camera_pose, support.point)[2])
    return SupportCheck(height, _measure_tilt(support, camera_pose), support is largest, mistakes)


def describe_unseen_workspace(frame: Frame, workspace: Sequence[PosedVolume], camera_pose: np.ndarray) -> str:
    """Return why almost no measured point is in `workspace`, or an empty string if some are."""
    grid = DepthGrid(frame)
    points = grid.points[grid.depth > 0]
    if find_points_inside(points, workspace).mean() >= MIN_WORKSPACE_FRACTION:
        return ""
    rotated_points = transform_points(np.linalg.inv(camera_pose) @ HALF_TURN @ camera_pose, points)
    if find_points_inside(rotated_points, workspace).mean() >= MIN_WORKSPACE_FRACTION:
        return (
            "the workspace is in view only after a half turn about z: the calibration or the workspace is in a UR's "
            "base, which is base_link rotated by 180 degrees"
        )
    x, y, z = np.median(transform_points(camera_pose, points), axis=0)
    return f"almost no measured point is in the workspace; the camera looks at {x:.2f} {y:.2f} {z:.2f}"


def measure_scene_motion(frames: Sequence[Frame], camera_poses: Sequence[np.ndarray]) -> float | None:
    """Return how far a static scene moves from the first of two views to the second, in metres.

    It is the median over their common points, after both are transformed by `camera_poses`. None means that the views
    do not overlap, or are too far apart to align.
    """
    first, second = (DepthGrid(frame).extract_surface() for frame in frames)
    aligner = SurfaceAligner(first[first.points[:, 2] < MAX_SCENE_DEPTH_M].transformed(camera_poses[0]))
    second = second[second.has_normal & (second.points[:, 2] < MAX_SCENE_DEPTH_M)].transformed(camera_poses[1])
    correction = aligner.refine_pose(second, np.eye(4), MATCH_DISTANCES_M)
    samples = second.subsample(OVERLAP_SAMPLE_COUNT)
    points, _ = aligner.match_points(samples.transformed(correction), 2 * MATCH_DISTANCES_M[-1])
    if len(points) <= MIN_OVERLAP_FRACTION * len(samples):
        return None
    return float(np.median(np.linalg.norm(transform_points(np.linalg.inv(correction), points) - points, axis=1)))


def _find_planes(frame: Frame) -> list[Plane]:
    """Return the large planes, largest first."""
    surface = DepthGrid(frame).extract_surface()
    surface = surface[surface.points[:, 2] < MAX_SCENE_DEPTH_M]
    min_count = MIN_PLANE_FRACTION * len(surface)
    planes: list[Plane] = []
    while len(planes) < PLANE_COUNT and (plane := find_largest_plane(surface)):
        is_inlier = plane.find_inliers(surface)
        if is_inlier.sum() < min_count:
            break
        planes.append(plane)
        surface = surface[~is_inlier]
    return planes


def _measure_tilt(plane: Plane, camera_pose: np.ndarray) -> float:
    return math.degrees(math.acos(np.clip(camera_pose[2, :3] @ plane.normal, -1, 1)))


def _iter_repairs(camera_pose: np.ndarray, calibration: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each common mistake, and the camera's pose without it."""
    yield "the optical frame's pose is given for the camera's base", camera_pose @ BODY_FROM_OPTICAL.T
    yield "the pose of the camera's base is given for its optical frame", camera_pose @ BODY_FROM_OPTICAL
    if calibration is None:
        return
    parent_pose = camera_pose @ np.linalg.inv(calibration)
    yield "the calibration is inverted", parent_pose @ np.linalg.inv(calibration)
    w, x, y, z = compute_quaternion(calibration[:3, :3])
    yield "the quaternion is in the order W X Y Z", parent_pose @ build_pose_matrix((0, 0, 0), (x, y, z, w))
