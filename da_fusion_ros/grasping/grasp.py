"""A grasp candidate and its JSON form."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Grasp:
    """A pose of the gripper. Its z axis is the approach direction, and its y axis the closing direction."""

    pose: np.ndarray
    """(4, 4) float64. The origin is the cup's contact point, or midway between the pads."""
    pregrasp_pose: np.ndarray
    """(4, 4) float64: the start of the straight approach path, `pregrasp_distance` back along z."""
    quality: float
    """From 0 to 1. It ranks candidates, and is not a probability."""
    width: float
    """The opening at which the fingers approach, or the cup's diameter, in metres."""

    def transformed(self, pose: np.ndarray) -> Grasp:
        """Return the grasp in another frame; `pose` is the 4x4 transform into that frame."""
        return replace(self, pose=pose @ self.pose, pregrasp_pose=pose @ self.pregrasp_pose)


def serialize_grasp(grasp: Grasp) -> dict[str, Any]:
    """Return the JSON form of `grasp`. A pose is a list of four rows."""
    return {
        "pose": grasp.pose.tolist(),
        "pregrasp_pose": grasp.pregrasp_pose.tolist(),
        "quality": grasp.quality,
        "width": grasp.width,
    }


def deserialize_grasp(record: dict[str, Any]) -> Grasp:
    """Restore a grasp from its JSON form. Unknown keys are ignored."""
    return Grasp(np.array(record["pose"]), np.array(record["pregrasp_pose"]), record["quality"], record["width"])
