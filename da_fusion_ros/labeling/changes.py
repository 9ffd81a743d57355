"""Per-pixel changes between two images of a fixed camera."""

import cv2
import numpy as np

MIN_DEPTH_CHANGE_M = 0.004
DEPTH_NOISE_FACTOR = 5.0
"""A change is this many times the median absolute difference, which grows with the square of the depth."""
NOISE_SAMPLE_STRIDE = 7
MAX_DEPTH_NOISE_AT_1_M = 0.005
"""A larger median difference, in metres, comes from a change of most of the scene."""
MIN_COLOR_CHANGE = 30
"""In 8-bit levels of any channel."""
MAX_EXPOSURE_GAIN = 1.5


def compute_depth_change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return (H, W) int8 for two depth images in metres: 1 is farther, -1 is nearer, and 0 is equal or missing."""
    is_valid = (before > 0) & (after > 0)
    difference = np.where(is_valid, after - before, 0)
    squared_depth = np.minimum(before, after) ** 2
    samples = np.abs(difference[is_valid][::NOISE_SAMPLE_STRIDE]) / squared_depth[is_valid][::NOISE_SAMPLE_STRIDE]
    noise = min(float(np.median(samples)), MAX_DEPTH_NOISE_AT_1_M) if len(samples) else 0.0
    threshold = np.maximum(MIN_DEPTH_CHANGE_M, DEPTH_NOISE_FACTOR * noise * squared_depth)
    # A steep surface's depth changes with the sensor's lateral jitter.
    threshold += np.minimum(_compute_local_range(before), _compute_local_range(after))
    return np.where(np.abs(difference) > threshold, np.sign(difference), 0).astype(np.int8)


def _compute_local_range(depth: np.ndarray) -> np.ndarray:
    """Return the range of the valid depth in each pixel's 3x3 neighbourhood."""
    kernel = np.ones((3, 3), np.uint8)
    minimum = cv2.erode(np.where(depth > 0, depth, np.inf), kernel)
    return np.maximum(cv2.dilate(depth, kernel) - minimum, 0)


def find_color_changes(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return (H, W) bool for two (H, W, 3) uint8 images. A change of exposure or white balance is compensated."""
    first, second = (cv2.blur(image, (3, 3)).astype(np.float32) + 1 for image in (before, after))
    ratios = (first / second).reshape(-1, 3)[::NOISE_SAMPLE_STRIDE]
    gain = np.median(ratios, axis=0).clip(1 / MAX_EXPOSURE_GAIN, MAX_EXPOSURE_GAIN)
    return np.abs(first - second * gain).max(axis=2) > MIN_COLOR_CHANGE


def remove_specks(mask: np.ndarray, side: int) -> np.ndarray:
    """Return the parts of an (H, W) bool mask that a square of `side` pixels fits in."""
    return cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((side, side), np.uint8)) > 0


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)) > 0
