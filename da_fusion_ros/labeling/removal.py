"""Labels for a fixed camera's sequence in which one object is removed between each frame and the next.

The pixels that become farther are the removed object. Going backwards, an unchanged pixel keeps its later label.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.labeling.annotations import GroundTruth
from da_fusion_ros.labeling.changes import compute_depth_change, dilate_mask, find_color_changes, remove_specks

REFERENCE_SIDE_PX = 640
"""The lengths below are for an image with this longer side."""
SPECK_RADIUS_PX = 2
BORDER_RADIUS_PX = 1
"""A depth edge is uncertain by this much."""
REGISTRATION_ERROR_PX = 4
"""Depth may be shifted against colour by this much, so a pixel this near a mask's border must change in colour too."""
HOLE_MARGIN_PX = 8
"""Missing depth this near a removed object may be a part of it."""
MIN_OBJECT_SIDE_PX = 10
MAX_NEARER_FRACTION = 0.15
"""Of a removed object's area. If more has become nearer, another object has moved."""
MAX_SECOND_REGION_FRACTION = 0.5
"""Of a removed object's area. With a larger second region, it is unknown whether the two are one object."""
MAX_NEW_FRACTION = 0.5
"""A region with more of its area in front of the first frame's surface is a hand, a gripper or a moved object."""
MAX_CHANGED_FRACTION = 0.5
"""Of the image. A larger change means that the camera or the container has moved."""


class Step(StrEnum):
    """What happened between a frame and the next one."""

    REMOVED = "one object was removed"
    UNCHANGED = "no object was removed, or it is too thin for the depth sensor"
    MOVED = "something moved or came into view"
    AMBIGUOUS = "several separate regions were removed"
    LAST = "it is the last frame"


class LabelledStep(NamedTuple):
    frame: Frame
    truth: GroundTruth
    step: Step


def label_removal_sequence(frames: Sequence[Frame], ends_empty: bool) -> Iterator[LabelledStep]:
    """Yield each frame's labels, last frame first. Unless `ends_empty`, what the last frame shows is ignored."""
    if len(frames) < 2:
        raise InputError(f"a removal sequence needs at least 2 frames, not {len(frames)}")
    first_frame = frames[0]
    first_depth = _smooth_depth(first_frame)
    later = frames[len(frames) - 1]
    truth = GroundTruth(np.zeros(later.depth.shape, np.uint16), np.full(later.depth.shape, not ends_empty))
    yield LabelledStep(later, truth, Step.LAST)
    for index in reversed(range(len(frames) - 1)):
        frame = frames[index]
        for other in (later, first_frame):
            if frame.depth.shape != other.depth.shape or frame.intrinsics != other.intrinsics:
                raise InputError(f"frames {frame.name} and {other.name} differ in size or intrinsics")
        truth, step = _label_frame(frame, later, truth, first_depth, label=index + 1)
        yield LabelledStep(frame, truth, step)
        later = frame


def _label_frame(
    frame: Frame, later: Frame, later_truth: GroundTruth, first_depth: np.ndarray, label: int
) -> tuple[GroundTruth, Step]:
    scale = max(frame.depth.shape) / REFERENCE_SIDE_PX
    speck_side = 2 * max(1, round(SPECK_RADIUS_PX * scale)) + 1
    border_radius = max(1, round(BORDER_RADIUS_PX * scale))
    hole_margin = round(HOLE_MARGIN_PX * scale)
    depth = _smooth_depth(frame)
    later_depth = _smooth_depth(later)
    is_missing = (depth == 0) | (later_depth == 0)
    change = compute_depth_change(depth, later_depth)
    min_area = (MIN_OBJECT_SIDE_PX * scale) ** 2
    is_farther = _remove_small_regions(remove_specks(change > 0, speck_side), min_area)
    is_nearer = _remove_small_regions(remove_specks(change < 0, speck_side), min_area)
    is_recolored = remove_specks(find_color_changes(frame.rgb, later.rgb), 3)
    changed_fraction = (is_farther | is_nearer).sum() / max(1, int((~is_missing).sum()))
    if changed_fraction > MAX_CHANGED_FRACTION:
        raise InputError(
            f"{changed_fraction:.0%} of the depth changes between frames {frame.name} and {later.name}; "
            "the camera and the container must not move, and a directory must hold one sequence"
        )

    is_new = compute_depth_change(first_depth, depth) < 0
    mask, step = _find_removed_object(is_farther, is_nearer, is_new, hole_margin)
    is_changed = is_farther | is_nearer
    is_uncertain = (is_missing | (change != 0)) & dilate_mask(is_changed, hole_margin)
    ignored = later_truth.ignored | dilate_mask(is_changed, border_radius) | is_uncertain | is_recolored
    is_unconfirmed = dilate_mask(~mask, round(REGISTRATION_ERROR_PX * scale)) & ~is_recolored
    ignored &= dilate_mask(~mask, border_radius) | is_unconfirmed
    labels = np.where(mask, label, later_truth.labels).astype(np.uint16)
    labels[ignored] = 0
    return GroundTruth(labels, ignored), step


def _find_removed_object(
    is_farther: np.ndarray, is_nearer: np.ndarray, is_new: np.ndarray, margin: int
) -> tuple[np.ndarray, Step]:
    """Return the removed object's (H, W) bool mask, which is empty unless the step is REMOVED."""
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(is_farther.astype(np.uint8))
    areas = statistics[1:, cv2.CC_STAT_AREA]
    second_area, area = sorted([0, 0, *areas])[-2:]
    empty_mask = np.zeros_like(is_farther)
    if np.count_nonzero(is_nearer) > MAX_NEARER_FRACTION * area:
        return empty_mask, Step.MOVED
    if not area:
        return empty_mask, Step.UNCHANGED
    mask = regions == areas.argmax() + 1
    if is_new[mask].mean() > MAX_NEW_FRACTION or is_nearer[dilate_mask(mask, margin)].any():
        return empty_mask, Step.MOVED
    if second_area > MAX_SECOND_REGION_FRACTION * area:
        return empty_mask, Step.AMBIGUOUS
    return mask, Step.REMOVED


def _remove_small_regions(mask: np.ndarray, min_area: float) -> np.ndarray:
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    return mask & (statistics[:, cv2.CC_STAT_AREA] >= min_area)[np.asarray(regions, np.int32)]


def _smooth_depth(frame: Frame) -> np.ndarray:
    return cv2.medianBlur(frame.depth, 5)
