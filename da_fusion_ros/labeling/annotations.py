"""Ground truth that is unknown at some pixels, and its composition from an annotation tool's masks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PureWindowsPath
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import binary_fill_holes

from da_fusion_ros.errors import InputError

IGNORE_CATEGORY = "ignore"
MAX_MASK_COUNT = 1000
MIN_NESTED_FRACTION = 0.9
"""A mask with this fraction of its area inside a larger one lies on top of it."""
POLYGON_TOLERANCE_PX = 2
"""How far a border moves when a tool converts a mask to polygons."""


class GroundTruth(NamedTuple):
    labels: np.ndarray
    """(H, W) uint16: 0 is background or ignored."""
    ignored: np.ndarray
    """(H, W) bool: the pixels whose label is unknown."""


class Region(NamedTuple):
    category: str
    mask: np.ndarray
    """(H, W) bool."""


class ImageAnnotation(NamedTuple):
    file_name: str
    """The image's path, as the tool wrote it."""
    size: tuple[int, int]
    """Width and height."""
    decode_regions: Callable[[], list[Region]]

    @property
    def frame_name(self) -> str:
        return PureWindowsPath(self.file_name).stem  # It splits at both kinds of slash.


def check_mask_count(count: int) -> None:
    if count > MAX_MASK_COUNT:
        raise InputError(f"it has {count} annotations, over the limit of {MAX_MASK_COUNT}")


def compose_ground_truth(regions: Sequence[Region], shape: tuple[int, ...]) -> GroundTruth:
    """Make each region one object. Exports have no depth order, so a partial overlap of two is ignored."""
    labels = np.zeros(shape, np.uint16)
    ignored = np.zeros(shape, bool)
    masks = []
    for category, mask in regions:
        if category.strip("_").lower() == IGNORE_CATEGORY:
            ignored |= mask
        else:
            masks.append(mask)
    for label, mask in sorted(enumerate(masks, 1), key=lambda item: -np.count_nonzero(item[1])):
        covered_areas = np.bincount(labels[mask], minlength=2)[1:]
        if covered_areas.max() < MIN_NESTED_FRACTION * np.count_nonzero(mask):
            ignored |= mask & (labels > 0)
        labels[mask] = label
    labels[ignored] = 0
    return GroundTruth(labels, ignored)


def matches_draft(labels: np.ndarray, draft: np.ndarray) -> bool:
    """Whether two (H, W) uint16 label images have the same objects, apart from their ids and conversion to polygons."""
    kernel = np.ones((2 * POLYGON_TOLERANCE_PX + 1, 2 * POLYGON_TOLERANCE_PX + 1), np.uint8)
    is_interior = cv2.dilate(draft, kernel) == cv2.erode(draft, kernel, borderValue=(0,))
    for label in np.unique(draft[draft > 0]):  # A polygon has no holes.
        mask = draft == label
        is_interior &= mask | ~binary_fill_holes(mask)
    return is_same_partition(labels[is_interior], draft[is_interior])


def is_same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two uint16 label arrays are equal, apart from the objects' ids."""
    pairs = np.unique(first.astype(np.uint32) << 16 | second)
    first_ids, second_ids = np.divmod(pairs, 2**16)
    is_one_to_one = len(pairs) == len(np.unique(first_ids)) == len(np.unique(second_ids))
    return is_one_to_one and np.array_equal(first_ids == 0, second_ids == 0)
