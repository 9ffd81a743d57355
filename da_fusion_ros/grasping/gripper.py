"""The gripper's geometry, as boxes and cylinders in the grasp frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from da_fusion_ros.settings import Settings


@dataclass(frozen=True)
class GripperPart:
    """A box that is aligned with the grasp frame, or a cylinder whose axis is parallel to z."""

    name: str
    shape: Literal["box", "cylinder"]
    center: tuple[float, float, float]
    """In metres."""
    size: tuple[float, float, float]
    """Full extents along x, y and z, in metres. For a cylinder, the first two are its diameter."""


def get_fingertip_offset(settings: Settings) -> float:
    """Return the z of the fingertips in the grasp frame, in metres. A pad is the square at the end of a finger."""
    return min(settings.finger_width, settings.finger_length) / 2


def build_gripper_parts(settings: Settings, width: float) -> list[GripperPart]:
    """Return the parts of `settings.gripper`, with the fingers `width` metres apart. The body is last."""
    if settings.gripper == "suction":
        cup_size = (settings.cup_diameter, settings.cup_diameter, settings.cup_length)
        body_size = (settings.tool_diameter, settings.tool_diameter, settings.tool_length)
        return [
            GripperPart("cup", "cylinder", (0, 0, -settings.cup_length / 2), cup_size),
            GripperPart("body", "cylinder", (0, 0, -settings.cup_length - settings.tool_length / 2), body_size),
        ]
    if settings.gripper == "parallel":
        tip_z = get_fingertip_offset(settings)
        finger_y = (width + settings.finger_thickness) / 2
        finger_z = tip_z - settings.finger_length / 2
        finger_size = (settings.finger_width, settings.finger_thickness, settings.finger_length)
        body_z = tip_z - settings.finger_length - settings.tool_length / 2
        body_size = (settings.tool_diameter, settings.palm_width, settings.tool_length)
        return [
            GripperPart("left_finger", "box", (0, -finger_y, finger_z), finger_size),
            GripperPart("right_finger", "box", (0, finger_y, finger_z), finger_size),
            GripperPart("body", "box", (0, 0, body_z), body_size),
        ]
    return []
