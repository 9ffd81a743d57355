"""What the empty reference and the robot's shape say about a frame. The `cell` package computes it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

import numpy as np


class ContainerState(StrEnum):
    EMPTY = "empty"
    """The interior is in view and looks as in the reference."""
    OCCUPIED = "occupied"
    """It holds something that the reference does not, whether or not the model found it."""
    UNCERTAIN = "uncertain"
    """Nothing is measured in it, but a part is hidden, has lost its depth or has changed its colour."""


@dataclass(frozen=True)
class ContainerStatus:
    """The container of the `reference` setting, in one frame."""

    state: ContainerState
    detail: str = ""
    """The evidence for `state`, as a phrase."""
    displacement: float = 0.0
    """The farthest that a corner has moved since the reference, in metres. The workspace moves with it."""

    @property
    def description(self) -> str:
        description = f"the container is {self.state}"
        if self.state == ContainerState.UNCERTAIN:
            description = "the container may not be empty"
        if self.detail:
            description += f" ({self.detail})"
        if self.displacement:
            description += f" and has moved by {self.displacement * 1000:.0f} mm"
        return description


@dataclass(frozen=True, eq=False)
class ReferenceEvidence:
    """Row i of an array is label i."""

    status: ContainerStatus
    """From the images alone; `build_segmentation` also considers the objects."""
    motion: np.ndarray
    """(4, 4): the container's rigid motion since the reference, in the optical frame."""
    raised_fractions: np.ndarray
    """(N + 1,) the fraction of each mask whose depth is not that of the empty container."""
    new_outline_fractions: np.ndarray
    """(N + 1,) the fraction of each mask's outline that has a colour edge which the empty container lacks."""
