"""Select the frames worth saving: those of a scene at rest that is unlike every saved one."""

from __future__ import annotations

from typing import NamedTuple, Self

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.labeling.changes import compute_depth_change, find_color_changes, remove_specks

THUMBNAIL_SIDE_PX = 160
MIN_CHANGE_SIDE_PX = 3
"""In a thumbnail. Narrower changes are the flicker of edges."""


class Thumbnail(NamedTuple):
    rgb: np.ndarray
    """(h, w, 3) uint8."""
    depth: np.ndarray
    """(h, w) float32 metres."""

    @classmethod
    def from_frame(cls, frame: Frame) -> Self:
        height, width = frame.depth.shape
        scale = min(1, THUMBNAIL_SIDE_PX / max(height, width))
        size = (max(1, round(width * scale)), max(1, round(height * scale)))
        depth = cv2.resize(cv2.medianBlur(frame.depth, 5), size, interpolation=cv2.INTER_NEAREST)
        return cls(cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA), depth)

    def matches(self, other: Thumbnail) -> bool:
        """Whether the two differ only by noise and exposure."""
        if self.depth.shape != other.depth.shape:
            return False
        if remove_specks(compute_depth_change(self.depth, other.depth) != 0, MIN_CHANGE_SIDE_PX).any():
            return False
        return not remove_specks(find_color_changes(self.rgb, other.rgb), MIN_CHANGE_SIDE_PX).any()


class FrameSelector:
    """A scene is at rest once `still_count` further frames match the first one that showed it."""

    def __init__(self, still_count: int) -> None:
        self.duplicate_count = 0
        self.moving_count = 0
        self._still_count = still_count
        self._saved: list[Thumbnail] = []
        self._reference: Thumbnail | None = None
        self._match_count = 0

    def add_saved_frame(self, frame: Frame) -> None:
        self._saved.append(Thumbnail.from_frame(frame))

    def select_frame(self, frame: Frame) -> bool:
        """Return whether to save the next frame of the stream, and count it if not."""
        thumbnail = Thumbnail.from_frame(frame)
        if self._reference and thumbnail.matches(self._reference):
            self._match_count += 1
        else:
            self._reference = thumbnail
            self._match_count = 0
        if self._match_count < self._still_count:
            self.moving_count += 1
            return False
        if any(map(thumbnail.matches, reversed(self._saved))):
            self.duplicate_count += 1
            return False
        return True
