"""The doctor's checks of the hand-eye calibration."""

import time
from collections.abc import Iterator

import cv2
import numpy as np

from da_fusion_ros.cell.hand_eye import (
    MAX_LEVEL_TILT_DEG,
    check_support,
    describe_unseen_workspace,
    measure_scene_motion,
)
from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.frame import Frame
from da_fusion_ros.ros.settings import HandEye, NodeSettings
from da_fusion_ros.ros.tools.checks import CheckResult, Level
from da_fusion_ros.ros.tools.views import ViewReceiver
from da_fusion_ros.scene.volumes import locate_volumes

MAX_SCENE_MOTION_M = 0.005
MIN_VIEW_DISTANCE_M = 0.05
MAX_REST_DISTANCE_M = 0.001
REST_DURATION_S = 0.5
MOVE_TIMEOUT_S = 120.0
LEVER_ARM_M = 0.5
"""Converts the camera's rotation into a distance."""


def check_first_view(
    frame: Frame, poses: dict[str, np.ndarray], robot_frame: str, settings: NodeSettings
) -> Iterator[CheckResult]:
    """`poses` holds the camera's pose in `robot_frame`, whose z axis points up, and in the workspace's frames."""
    hand_eye = HandEye.parse(settings.hand_eye)
    calibration = hand_eye.pose if hand_eye and not hand_eye.child else None
    support = check_support(frame, poses[robot_frame], calibration)
    if support is None:
        yield CheckResult(Level.NOTE, "hand-eye: no plane is in view, so the calibration is not checked")
        return
    message = f"hand-eye: the support plane is at z = {support.height:z.3f} m in {robot_frame}"
    message += f", tilted by {support.tilt:.1f} degrees"
    causes = ", or ".join(support.mistakes)
    if not support.is_largest:
        message += "; a larger plane is vertical, as in a shelf"
        yield CheckResult(Level.NOTE, f"{message}; if it is really level, {causes}" if causes else message)
    elif support.mistakes:
        yield CheckResult(Level.PROBLEM, f"{message}; it would be level if not for this: {causes}")
    elif support.tilt > MAX_LEVEL_TILT_DEG:
        yield CheckResult(Level.NOTE, f"{message}; if it is really level, calibrate again")
    else:
        yield CheckResult(Level.OK, message)

    volumes = settings.parse_volumes()[0]
    if not volumes or not all(volume.frame in poses for volume in volumes):
        return
    if problem := describe_unseen_workspace(frame, locate_volumes(volumes, poses), poses[robot_frame]):
        yield CheckResult(Level.PROBLEM, f"hand-eye: {problem}")


def check_further_views(receiver: ViewReceiver, robot_frame: str, view_count: int) -> Iterator[CheckResult]:
    """Wait for the user to move a wrist camera, and compare each view with the first."""
    try:
        first_frame, first_pose = _wait_for_new_view(receiver, robot_frame, [])
        poses = [first_pose]
        for view_number in range(2, view_count + 1):
            yield CheckResult(Level.NOTE, f"view {view_number}: move and rotate the wrist, with the same scene in view")
            frame, pose = _wait_for_new_view(receiver, robot_frame, poses)
            poses.append(pose)
            yield _describe_motion(view_number, measure_scene_motion([first_frame, frame], [first_pose, pose]))
    except DaFusionError as error:
        yield CheckResult(Level.PROBLEM, f"hand-eye: {error}")


def _describe_motion(view_number: int, motion: float | None) -> CheckResult:
    if motion is None:
        message = (
            f"hand-eye: views 1 and {view_number} do not match: they overlap too little, or the calibration is far off"
        )
        return CheckResult(Level.PROBLEM, message)
    message = f"hand-eye: static objects move by {motion * 1000:.1f} mm between views 1 and {view_number}"
    if motion > MAX_SCENE_MOTION_M:
        return CheckResult(Level.PROBLEM, f"{message}; calibrate again")
    return CheckResult(Level.OK, message)


def _wait_for_new_view(
    receiver: ViewReceiver, robot_frame: str, earlier_poses: list[np.ndarray]
) -> tuple[Frame, np.ndarray]:
    """Return a frame and its pose once the camera is at rest, away from `earlier_poses`."""
    deadline = time.monotonic() + MOVE_TIMEOUT_S
    rest_pose = None
    rest_time = 0.0
    while time.monotonic() < deadline:
        received = receiver.receive_frame()
        pose = receiver.wait_for_pose(received, robot_frame)
        if rest_pose is None or _measure_distance(pose, rest_pose) > MAX_REST_DISTANCE_M:
            rest_pose = pose
            rest_time = time.monotonic()
        is_new = all(_measure_distance(pose, earlier) > MIN_VIEW_DISTANCE_M for earlier in earlier_poses)
        if is_new and time.monotonic() - rest_time > REST_DURATION_S:
            return receiver.decode_frame(received), pose
    raise DaFusionError(f"the camera did not come to rest at a new pose in {robot_frame} within {MOVE_TIMEOUT_S:g} s")


def _measure_distance(first: np.ndarray, second: np.ndarray) -> float:
    angle = np.linalg.norm(cv2.Rodrigues(first[:3, :3].T @ second[:3, :3])[0])
    return float(np.linalg.norm(first[:3, 3] - second[:3, 3]) + LEVER_ARM_M * angle)
