"""The node's parameters: the `Segmenter`'s settings, and those that only the node has."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import build_pose_matrix
from da_fusion_ros.settings import QUATERNION_LENGTH_TOLERANCE, Settings, declare_setting

NODE_NAME = "da_fusion"
MAX_TARGET_ID = 65535
POSE_VALUE_COUNT = 7
MAX_HAND_EYE_DISTANCE_M = 10.0
"""A larger translation is taken to be in millimetres."""
MAX_TARGET_COORDINATE_M = 100.0


@dataclass(frozen=True)
class HandEye:
    """The calibrated pose of the camera frame `child` in the robot frame `parent`."""

    parent: str
    child: str
    """Empty for the colour image's frame."""
    translation: tuple[float, ...]
    """(x, y, z) in metres."""
    quaternion: tuple[float, ...]
    """(x, y, z, w)."""

    @property
    def pose(self) -> np.ndarray:
        """(4, 4): transforms points from `child` into `parent`."""
        return build_pose_matrix(self.translation, self.quaternion)

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse `PARENT [CHILD] X Y Z QX QY QZ QW`. An empty string gives None."""
        tokens = text.replace(",", " ").split()
        if not tokens:
            return None
        format_error = InputError(f"hand_eye must be 'PARENT [CHILD] X Y Z QX QY QZ QW', not {text!r}")
        frames = [token.lstrip("/") for token in tokens[:-POSE_VALUE_COUNT]]
        if len(frames) not in (1, 2) or not all(frame[:1].isalpha() for frame in frames):
            raise format_error
        try:
            values = tuple(float(token) for token in tokens[-POSE_VALUE_COUNT:])
        except ValueError:
            raise format_error from None
        if not all(math.isfinite(value) for value in values):
            raise format_error

        parent = frames[0]
        child = frames[1] if len(frames) == 2 else ""
        translation = values[:3]
        quaternion = values[3:]
        length = math.hypot(*quaternion)
        if abs(length - 1) > QUATERNION_LENGTH_TOLERANCE:
            raise InputError(f"hand_eye's quaternion must have length 1, not {length:.3g}")
        distance = math.hypot(*translation)
        if distance > MAX_HAND_EYE_DISTANCE_M:
            raise InputError(f"hand_eye puts the camera {distance:.0f} m from {parent}; give its position in metres")
        return cls(parent, child, translation, quaternion)


@dataclass(frozen=True)
class NodeSettings(Settings):
    """Every parameter of the node."""

    autostart: bool = declare_setting(
        True, "Configure and activate at start-up, without a lifecycle manager", live=False
    )
    continuous: bool = declare_setting(
        True, "Segment the newest frame continuously; when false, only when ~/segment is called"
    )
    request_timeout: float = declare_setting(
        10.0, "The time within which ~/segment responds, the model's included, in seconds", (0.1, 600.0)
    )
    max_age: float = declare_setting(
        1.0,
        "A result whose frame is older than this is dropped, unless a request waits for it, in seconds",
        (0.01, 600.0),
    )
    target_id: int = declare_setting(0, "The id of the object on ~/target; 0 follows target_policy", (0, MAX_TARGET_ID))
    target_policy: str = declare_setting(
        "pick_order",
        "Which object is the target: the first in pick order, the highest, or the nearest to target_point",
        choices=("pick_order", "highest", "nearest"),
    )
    target_point: str = declare_setting("", "The point of the nearest policy: 'X Y Z' in the target frame, in metres")
    target_frame: str = declare_setting(
        "", "The TF frame of ~/target, ~/grasps, ~/detections and ~/markers; when empty, they stay in the optical frame"
    )
    world_frame: str = declare_setting(
        "base_link",
        "A fixed TF frame whose z axis points up. If TF connects the camera to it, it gives gravity and keeps ids "
        "while the camera moves; empty disables both",
    )
    tf_timeout: float = declare_setting(0.2, "How long a frame waits for TF to reach its stamp, in seconds", (0.0, 5.0))
    hand_eye: str = declare_setting(
        "",
        "A calibration to publish on /tf_static: 'PARENT [CHILD] X Y Z QX QY QZ QW', the pose of CHILD (by default "
        "the colour image's frame) in PARENT, in metres",
        live=False,
    )
    camera_link: str = declare_setting(
        "",
        "The root of the camera driver's own TF tree, to which hand_eye is moved; empty when the driver has none",
        live=False,
    )
    collision_objects: bool = declare_setting(
        False, "Keep the objects' boxes in MoveIt's planning scene; needs target_frame", live=False
    )
    wall_thickness: float = declare_setting(
        0.0,
        "With collision_objects, each workspace box that has a pose also gives five walls this thick, open at ZMAX, "
        "in metres; 0 gives none",
        (0.0, 0.5),
    )
    transport: str = declare_setting(
        "raw",
        "The preferred images, raw or compressed (TOPIC/compressed, TOPIC/compressedDepth); the other kind is used "
        "when only it is published",
        choices=("raw", "compressed"),
    )
    max_stamp_gap: float = declare_setting(
        0.015, "Maximum gap between the stamps of a pair, in seconds; keep it under half a frame period", (0.0, 1.0)
    )
    max_color_delay: float = declare_setting(
        0.15, "How long a depth image waits for its colour once a newer one has arrived, in seconds", (0.0, 10.0)
    )
    camera_latency: float = declare_setting(
        0.25,
        "The time from exposure to arrival that ~/segment allows for when the stamps do not give it, in seconds",
        (0.0, 10.0),
    )
    stamp_event: str = declare_setting(
        "auto",
        "What the driver's stamps mark; auto is arrival for the Azure Kinect's frame id, and otherwise exposure",
        choices=("auto", "exposure", "arrival"),
    )
    capture_directory: str = declare_setting(
        "", "The frame directory to which ~/save_frame appends; empty refuses the call"
    )
    check_frame_ids: bool = declare_setting(True, "Reject depth whose frame id is not the colour image's, as unaligned")

    def __post_init__(self) -> None:
        super().__post_init__()
        HandEye.parse(self.hand_eye)
        for name in ("target_frame", "world_frame", "camera_link"):
            frame = getattr(self, name)
            if frame.startswith("/") or any(character.isspace() for character in frame):
                raise InputError(f"{name} must be a TF frame id, with no leading slash or space, not {frame!r}")
        if self.target_point or self.target_policy == "nearest":
            self.parse_target_point()
        if self.collision_objects and not self.target_frame:
            raise InputError("collision_objects needs a target_frame that is fixed in the cell, such as base_link")

    def parse_target_point(self) -> tuple[float, ...]:
        """Return `target_point` as (x, y, z)."""
        try:
            point = tuple(map(float, self.target_point.replace(",", " ").split()))
        except ValueError:
            point = ()
        if len(point) != 3 or not all(abs(value) < MAX_TARGET_COORDINATE_M for value in point):
            raise InputError(
                f"target_point must be 'X Y Z' in metres for the nearest policy, not {self.target_point!r}"
            )
        return point


PARAMETER_NAMES = tuple(setting.name for setting in NodeSettings.get_declarations())
