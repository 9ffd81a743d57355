"""The second pass: selects a region of interest around the objects, and merges the masks of both passes."""

from dataclasses import replace

import cv2
import numpy as np

from da_fusion_ros.inference.resizing import Roi
from da_fusion_ros.masks import MAX_OBJECTS, Masks

ROI_MARGIN_FRACTION = 0.05
"""The margin around the objects, as a fraction of the frame's shorter side."""
MIN_ZOOM = 1.05
"""A smaller zoom factor is not worth a second pass."""
MAX_ZOOM = 2.0
MAX_ASPECT_DISTORTION = 1.2
"""The largest ratio between the aspect ratios of the region and of the network, where the frame is large enough."""
MAX_UPSAMPLING = 1.3
"""The most network pixels for one pixel of the frame."""
LARGE_OBJECT_SIZE_PX = 51
"""The square root of an area at the network's size. If the median object is this large, zooming oversegments it."""
MIN_CONFIDENT_SCORE = 0.9
"""If no mask has this score, even large objects get a second pass, which can reject them."""
MIN_KEPT_SCORE = 0.6
"""A first-pass mask with this score is kept when the second pass finds only other objects."""
MIN_MISSED_FRACTION = 0.75
"""The second pass has missed a first-pass mask if it labels more of it than this as background."""


def has_large_objects(labels: np.ndarray, size: tuple[int, int], frame_area: int) -> bool:
    """Whether the median object in `labels` is large when a frame of `frame_area` pixels is resized to `size`."""
    areas = np.bincount(labels[labels > 0])
    network_areas = areas[areas > 0] * np.prod(size) / frame_area
    return bool(np.median(np.sqrt(network_areas)) >= LARGE_OBJECT_SIZE_PX)


def select_second_pass_roi(masks: Masks, size: tuple[int, int], workspace_roi: Roi | None) -> Roi | None:
    """Return the region to enlarge for a network of this `size`, or None if a second pass would not help."""
    labels = masks.labels[workspace_roi or ...]
    if labels.any():
        is_confident = masks.scores[labels[labels > 0].min() - 1] >= MIN_CONFIDENT_SCORE
        if is_confident and has_large_objects(labels, size, masks.labels.size):
            return None
    if workspace_roi is None:
        return select_roi(labels, size) if labels.any() else None
    is_included = np.isin(masks.labels, np.unique(labels[labels > 0]))
    if not is_included.any():  # Its parts may be too small for the first pass.
        is_included[workspace_roi] = True
    return select_roi(is_included, size, max_zoom=np.inf)


def select_roi(labels: np.ndarray, size: tuple[int, int], max_zoom: float = MAX_ZOOM) -> Roi | None:
    """Return a region that contains every object, for a network of this `size`, or None if it is nearly the frame.

    The region is in portrait orientation if the objects' bounding box is.
    """
    left, top, width, height = cv2.boundingRect((labels > 0).view(np.uint8))
    frame_shape = np.array(labels.shape)
    network_shape = np.array(size if height > width else size[::-1])
    required_shape = np.array([height, width]) + 2 * ROI_MARGIN_FRACTION * frame_shape.min()
    scale = max(
        (required_shape / network_shape).max() / MAX_ASPECT_DISTORTION,
        1 / MAX_UPSAMPLING,
        frame_shape.max() / network_shape.max() / max_zoom,
    )
    roi_shape = np.ceil(np.maximum(required_shape, network_shape * scale)).clip(max=frame_shape).astype(int)
    if roi_shape.prod() * MIN_ZOOM**2 > frame_shape.prod():
        return None
    center = np.array([top + height // 2, left + width // 2])
    row, column = np.clip(center - roi_shape // 2, 0, frame_shape - roi_shape)
    return slice(row, row + roi_shape[0]), slice(column, column + roi_shape[1])


def merge_missed_masks(second: Masks, first: Masks) -> Masks:
    """Add to the second pass's masks the high-scoring ones that only the first found; zooming can miss flat objects."""
    unassigned_labels = np.where(second.labels == 0, first.labels, 0)
    areas = _count_label_pixels(first.labels, len(first.scores))
    unassigned_areas = _count_label_pixels(unassigned_labels, len(first.scores))
    is_missed = (unassigned_areas > MIN_MISSED_FRACTION * areas) & (first.scores >= MIN_KEPT_SCORE)
    if not is_missed.any():
        return second
    scores = np.concatenate([second.scores, np.where(is_missed, first.scores, 0)])
    labels = np.where(unassigned_labels > 0, unassigned_labels + len(second.scores), second.labels)
    return sort_by_score(replace(second, labels=labels, scores=scores))


def sort_by_score(masks: Masks) -> Masks:
    """Renumber the labels by descending score. Those with a score of 0, or beyond MAX_OBJECTS, become background."""
    scores = masks.scores
    order = np.argsort(-scores, kind="stable")[: min(np.count_nonzero(scores), MAX_OBJECTS)]
    label_mapping = np.zeros(len(scores) + 1, np.uint16)
    label_mapping[order + 1] = np.arange(len(order)) + 1
    is_truncated = masks.is_truncated or len(order) < int(np.count_nonzero(scores))
    return Masks(label_mapping[masks.labels], scores[order], masks.plane, is_truncated)


def _count_label_pixels(labels: np.ndarray, label_count: int) -> np.ndarray:
    """Return the areas (label_count,) of labels 1 to `label_count`."""
    return np.bincount(labels[labels > 0], minlength=label_count + 1)[1:]
