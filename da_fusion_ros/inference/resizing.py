"""Resizing from a frame's size to the network's, and of labels back."""

from functools import cache

import cv2
import numpy as np

from da_fusion_ros.frame import Frame

type Roi = tuple[slice, slice]
"""A region of interest: rows and columns of a frame."""

MAX_BILINEAR_DOWNSAMPLING = 2
"""Beyond this factor, colour is resized to twice the target and then halved, to limit aliasing."""
UPSAMPLING_FACTOR_RANGE = (2, 8)
UPSAMPLING_FACTOR_TOLERANCE = 0.4
"""The even upsampling factor may be this much smaller than the ratio of the sizes."""
MIN_LABEL_CONFIDENCE = 0.02
"""The lowest weight of a cell, whose weight is its coverage minus 0.5."""


def preprocess_frame(frame: Frame, size: tuple[int, int], roi: Roi | None = None) -> tuple[np.ndarray, ...]:
    """Return colour (H, W, 3) uint8, depth (H, W) float32 and rays (2, H, W) float32, resized to `size`, (W, H).

    A frame or region in portrait orientation is transposed, so that one input shape serves both orientations.
    """
    rgb = frame.rgb[roi] if roi else frame.rgb
    depth = frame.depth[roi] if roi else frame.depth
    height, width = depth.shape
    is_portrait = height > width
    columns, rows = size[::-1] if is_portrait else size
    if width > MAX_BILINEAR_DOWNSAMPLING * columns:  # Halving is many times faster than INTER_AREA at other factors.
        rgb = cv2.resize(rgb, (2 * columns, 2 * rows))
    rgb = cv2.resize(rgb, (columns, rows))
    depth = resize_depth(depth, (columns, rows))
    if roi:  # The region changes with every frame, and undistorting rays for each would be slow.
        frame_rays = frame.intrinsics.get_rays(*frame.depth.shape[::-1])
        rays = np.stack([cv2.resize(component[roi], (columns, rows)) for component in frame_rays])
    else:
        rays = frame.intrinsics.rescale(columns / width, rows / height).get_rays(columns, rows)
    if is_portrait:
        return cv2.transpose(rgb), cv2.transpose(depth), np.ascontiguousarray(rays[::-1].transpose(0, 2, 1))
    return rgb, depth, rays


def resize_depth(depth: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize by nearest neighbours, and fill gaps narrower than a cell: registration can leave a grid of zeros."""
    width, height = size
    resized = _resize_nearest(depth, size)
    if depth.shape[1] != 2 * width:
        depth = _resize_nearest(depth, (2 * width, 2 * height))
    closed = cv2.morphologyEx(depth, cv2.MORPH_CLOSE, np.ones((3, 3)))
    return np.where(resized > 0, resized, _resize_nearest(closed, size))


def upsample_labels(labels: np.ndarray, coverage: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize uint16 labels (h, w) to `size`, (W, H), given the fraction (h, w) of each cell that its label covers.

    Each boundary lies where the interpolated coverage of the labels on its two sides is equal.
    """
    size_ratio = max(size) / max(labels.shape)
    even_factor = 2 * np.ceil(size_ratio / 2 - UPSAMPLING_FACTOR_TOLERANCE / 2)
    factor = int(np.clip(even_factor, *UPSAMPLING_FACTOR_RANGE))
    labels = cv2.copyMakeBorder(labels, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    coverage = cv2.copyMakeBorder(coverage, 1, 1, 1, 1, cv2.BORDER_REPLICATE)
    rows, columns = labels.shape

    # A block of `upsampled` lies between the centers of four cells. Only blocks whose cells differ are interpolated.
    upsampled = cv2.resize(labels, None, fx=factor, fy=factor, interpolation=cv2.INTER_NEAREST)
    label_range = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8), anchor=(0, 0))
    row, column = np.divmod(np.flatnonzero(label_range[:-1, :-1] > 0), columns - 1)
    corner_indices = row * columns + column + np.array([[0], [1], [columns], [columns + 1]])
    blocks = _interpolate_blocks(labels.ravel()[corner_indices], coverage.ravel()[corner_indices], factor)
    upsampled.reshape(rows, factor, columns, factor)[row, :, column] = blocks.transpose(2, 0, 1)
    unpadded = slice(factor // 2, -3 * factor // 2)
    return _resize_nearest(upsampled[unpadded, unpadded], size)


def _interpolate_blocks(corner_labels: np.ndarray, corner_coverage: np.ndarray, factor: int) -> np.ndarray:
    """Return labels (factor, factor, N), each one of the two highest among a block's corners (4, N)."""
    highest = corner_labels.max(0)
    second_highest = (corner_labels * (corner_labels < highest)).max(0)
    sign = (corner_labels == highest).astype(np.float32) - (corner_labels == second_highest)
    confidence = np.maximum(corner_coverage - 0.5, MIN_LABEL_CONFIDENCE)
    is_highest = np.einsum("cn,cij->ijn", confidence * sign, _compute_bilinear_weights(factor)) > 0
    return second_highest + is_highest * (highest - second_highest)


@cache
def _compute_bilinear_weights(factor: int) -> np.ndarray:
    """Return the weights (4, factor, factor) of a block's four corners, in row-major order."""
    position = (np.arange(factor, dtype=np.float32) + 0.5) / factor
    axis_weights = (1 - position, position)
    return np.array([np.outer(vertical, horizontal) for vertical in axis_weights for horizontal in axis_weights])


def _resize_nearest(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
