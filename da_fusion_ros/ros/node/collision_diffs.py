"""Decides which boxes to add to, move in and remove from MoveIt's planning scene. It does not import ROS."""

from collections.abc import Collection, Mapping
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from da_fusion_ros.geometry.boxes import Box

# Changes within these tolerances are sensor noise, and are not published.
SIZE_TOLERANCE_M = 0.003
CORNER_TOLERANCE_M = 0.006


class Operation(Enum):
    """The names are those of moveit_msgs/CollisionObject's constants."""

    ADD = auto()
    MOVE = auto()
    REMOVE = auto()


class BoxChange(NamedTuple):
    object_id: int
    operation: Operation
    box: Box


class BoxSynchronizer:
    """Holds the boxes that the planning scene should have, and those that it was sent, by object id."""

    def __init__(self) -> None:
        self._boxes: dict[int, Box] = {}
        self._sent_boxes: dict[int, Box] = {}

    @property
    def has_changes(self) -> bool:
        return bool(self._compute_changes(is_refresh=False))

    def update_boxes(self, boxes: Mapping[int, Box], retained_ids: Collection[int]) -> None:
        """Take a frame's boxes. An object that the frame does not show keeps its box while in `retained_ids`.

        Removing it would drop an obstacle, and MoveIt would also erase the contacts that are allowed for it.
        """
        retained = {object_id: box for object_id, box in self._boxes.items() if object_id in retained_ids}
        self._boxes = retained | dict(boxes)

    def release_objects(self, attached_ids: Collection[int]) -> None:
        """Forget objects that are attached to the robot. Adding one would duplicate it, or undo its placement."""
        for object_id in attached_ids:
            self._boxes.pop(object_id, None)
            self._sent_boxes.pop(object_id, None)

    def take_changes(self, is_refresh: bool = False) -> list[BoxChange]:
        """Return the changes since the last call, and count them as sent. A refresh adds every box again."""
        changes = self._compute_changes(is_refresh)
        for object_id, operation, box in changes:
            if operation == Operation.REMOVE:
                del self._sent_boxes[object_id]
            else:
                self._sent_boxes[object_id] = box
        return changes

    def _compute_changes(self, is_refresh: bool) -> list[BoxChange]:
        changes = [
            BoxChange(object_id, Operation.REMOVE, box)
            for object_id, box in self._sent_boxes.items()
            if object_id not in self._boxes
        ]
        for object_id, box in self._boxes.items():
            sent = self._sent_boxes.get(object_id)
            if sent is None or is_refresh or np.abs(box.size - sent.size).max() > SIZE_TOLERANCE_M:
                changes.append(BoxChange(object_id, Operation.ADD, box))
            elif box is not sent and _compute_corner_displacement(box, sent) > CORNER_TOLERANCE_M:
                changes.append(BoxChange(object_id, Operation.MOVE, Box(box.center, box.rotation, sent.size)))
        return changes


def _compute_corner_displacement(box: Box, previous: Box) -> float:
    """The largest distance from a corner of `box` to the nearest corner of `previous`, in metres."""
    distances = np.linalg.norm(box.corners[:, None] - previous.corners, axis=2)
    return distances.min(axis=1).max()
