"""The objects that the filters reject, and their description in one line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np


class RejectionReason(StrEnum):
    """The filter that rejected an object. The filters run in this order, and the first that fails is the reason."""

    ROBOT = "robot"
    REFERENCE = "reference"
    MIN_DEPTH = "min_depth"
    MAX_DEPTH = "max_depth"
    WORKSPACE = "workspace"
    EXCLUDED = "excluded"
    MIN_SIZE = "min_size"
    MAX_SIZE = "max_size"
    FLAT = "flat"

    @property
    def is_volume(self) -> bool:
        """Whether the value and the limit are fractions of the visible surface, rather than metres."""
        return not self.startswith(("min_", "max_"))

    @property
    def is_expected(self) -> bool:
        """Whether the object is a known part of the cell, rather than something that might have been picked."""
        return self in (RejectionReason.ROBOT, RejectionReason.REFERENCE, RejectionReason.EXCLUDED)


REASON_PHRASES = {
    RejectionReason.ROBOT: "part of the robot",
    RejectionReason.REFERENCE: "part of the empty container",
    RejectionReason.FLAT: "flat, so possibly a reflection",
    RejectionReason.MIN_DEPTH: "nearer than min_depth",
    RejectionReason.MAX_DEPTH: "farther than max_depth",
    RejectionReason.WORKSPACE: "outside the workspace",
    RejectionReason.EXCLUDED: "in an excluded box",
    RejectionReason.MIN_SIZE: "smaller than min_size",
    RejectionReason.MAX_SIZE: "larger than max_size",
}


@dataclass(frozen=True, eq=False)
class RejectedObject:
    """An object that the model found and a filter rejected. Its pixels and its points are background."""

    reason: RejectionReason
    value: float
    """Its median depth or longest side in metres, or the fraction of its visible surface that is inside the boxes,
    on the robot or raised above the empty container."""
    limit: float
    """The limit that `value` violates, in the same unit."""
    score: float
    """The predicted IoU of its mask."""
    center: np.ndarray
    """(3,) float64 metres: the median of its visible surface, in the optical frame."""
    id: int = 0
    """Its id if only the workspace rejects it, else 0. A tracker keeps it, so ids do not depend on the workspace."""
    _label: int = field(default=0, repr=False)
    _labels: np.ndarray | None = field(default=None, repr=False)

    @property
    def mask(self) -> np.ndarray | None:
        """(H, W) bool. The JSON form has no mask, so it is None in a restored object."""
        return None if self._labels is None else self._labels == self._label

    @property
    def description(self) -> str:
        """For example "larger than max_size (0.352 m, limit 0.35 m)"."""
        return _describe_group([self])


def summarize_objects(reported_count: int, rejected: Sequence[RejectedObject]) -> str:
    """Return one line with the object counts and the reasons, such as "5 objects, all outside the workspace"."""
    if not rejected:
        return _format_object_count(reported_count)
    groups = [[item for item in rejected if item.reason == reason] for reason in RejectionReason]
    groups = [group for group in groups if group]
    reasons = ", ".join(f"{len(group)} {_describe_group(group)}" for group in groups)
    if reported_count:
        return f"{_format_object_count(reported_count)}, and {len(rejected)} rejected: {reasons}"
    if len(rejected) == 1:
        return f"1 object, {rejected[0].description}"
    if len(groups) == 1:
        return f"{len(rejected)} objects, all {_describe_group(rejected)}"
    return f"{len(rejected)} objects, all rejected: {reasons}"


def _format_object_count(count: int) -> str:
    return {0: "no objects", 1: "1 object"}.get(count, f"{count} objects")


def _describe_group(group: Sequence[RejectedObject]) -> str:
    """Describe objects that have the same reason. Lengths are given as their range."""
    first = group[0]
    phrase = REASON_PHRASES[first.reason]
    if first.reason.is_volume:
        return phrase
    values = [item.value for item in group]
    extremes = dict.fromkeys([f"{min(values):.3f}", f"{max(values):.3f}"])
    return f"{phrase} ({' to '.join(extremes)} m, limit {first.limit:g} m)"
