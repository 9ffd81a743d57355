"""From a frame to the node's result: poses, segmentation, ids and the target. It does not import ROS.

The node and `da-fusion segment` both call it, so that a replay gives the node's results.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from da_fusion_ros.errors import DisconnectedFramesError, TransformError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.picking import Policy, Target, select_target
from da_fusion_ros.ros.settings import HandEye, NodeSettings
from da_fusion_ros.scene.result import FoundObject, Segmentation
from da_fusion_ros.scene.tracking import Tracker
from da_fusion_ros.segmenter import Segmenter

type PoseLookup = Callable[[str], np.ndarray]
"""Returns the camera's (4, 4) pose in a TF frame at the image's stamp, or raises TransformError."""


class ProcessedFrame(NamedTuple):
    segmentation: Segmentation
    target: FoundObject | None
    poses: dict[str, np.ndarray]
    """The camera's pose in each TF frame whose lookup succeeded."""
    target_frame_error: TransformError | None
    """If set, only the outputs in the optical frame are valid."""
    world_frame_error: TransformError | None
    """Set if TF connects the world frame but has no pose at the stamp, so that gravity came from the image."""


def process_frame(
    frame: Frame,
    settings: NodeSettings,
    segmenter: Segmenter,
    tracker: Tracker | None,
    lookup_pose: PoseLookup,
    excluded_ids: Collection[int] = (),
) -> ProcessedFrame:
    """A failed lookup raises for the frames of the boxes, the reference and the robot, as no result is valid then."""
    segmenter.settings = settings
    poses = {frame_id: lookup_pose(frame_id) for frame_id in segmenter.frames}
    errors: dict[str, TransformError] = {}
    for frame_id in dict.fromkeys([settings.target_frame, settings.world_frame]):
        if frame_id and frame_id not in poses:
            try:
                poses[frame_id] = lookup_pose(frame_id)
            except TransformError as error:
                # A copy has no traceback, whose reference cycle would keep this frame's arrays until a full collection.
                errors[frame_id] = type(error)(*error.args)
    target_frame_error = errors.pop(settings.target_frame, None)
    world_frame_error = errors.get(settings.world_frame)
    if isinstance(world_frame_error, DisconnectedFramesError):  # A camera without a robot is a valid set-up.
        world_frame_error = None

    world_pose = poses.get(settings.world_frame)
    gravity = None if world_pose is None else -world_pose[2, :3]
    segmentation = segmenter.segment(frame, gravity=gravity, poses=poses)
    if tracker:
        segmentation = tracker.update(segmentation, world_pose)
    target = select_target(segmentation, _get_target_choice(settings, poses), excluded_ids)
    return ProcessedFrame(segmentation, target, poses, target_frame_error, world_frame_error)


def build_pose_lookup(
    lookup_transform: Callable[[str, str], np.ndarray], optical_frame: str, hand_eye_text: str
) -> PoseLookup:
    """Return the lookup that TF would give if `hand_eye_text` were published.

    `lookup_transform(frame, source_frame)` gives a (4, 4) transform at the image's stamp.
    """
    hand_eye = HandEye.parse(hand_eye_text)

    def lookup_pose(frame_id: str) -> np.ndarray:
        if hand_eye is None or frame_id == optical_frame:
            return lookup_transform(frame_id, optical_frame)
        child_from_optical = lookup_transform(hand_eye.child, optical_frame) if hand_eye.child else np.eye(4)
        return lookup_transform(frame_id, hand_eye.parent) @ hand_eye.pose @ child_from_optical

    return lookup_pose


def _get_target_choice(settings: NodeSettings, poses: dict[str, np.ndarray]) -> Target:
    """The `target` argument of `select_target`."""
    if settings.target_id:
        return settings.target_id
    if settings.target_policy != Policy.NEAREST:
        return settings.target_policy
    point = np.array(settings.parse_target_point())
    if not settings.target_frame:
        return point
    if settings.target_frame not in poses:
        raise TransformError(f"target_point is in {settings.target_frame}, to which the camera has no transform")
    return transform_points(np.linalg.inv(poses[settings.target_frame]), point)
