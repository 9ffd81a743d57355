"""Pixels whose true label is unknown."""

import numpy as np
from scipy.ndimage import distance_transform_edt


def fill_ignored_pixels(labels: np.ndarray, ignored: np.ndarray, max_distance: float) -> tuple[np.ndarray, np.ndarray]:
    """Give each pixel of the (H, W) bool `ignored` the label of the nearest other pixel.

    Return the (H, W) labels, and the (H, W) bool mask of the pixels that have none within `max_distance` and are 0.
    """
    if ignored.all():
        return np.zeros_like(labels), ignored
    distances, (rows, columns) = distance_transform_edt(ignored, return_indices=True)
    is_unfilled = distances > max_distance
    return np.where(is_unfilled, 0, labels[rows, columns]), is_unfilled


def clear_ignored_pixels(labels: np.ndarray, ignored: np.ndarray | None) -> np.ndarray:
    """Return (H, W) `labels` with 0 where `ignored` is True."""
    return labels if ignored is None else np.where(ignored, 0, labels)
