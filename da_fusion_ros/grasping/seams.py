"""Straight colour edges that cross a whole mask. Where a mask merges adjacent objects, one is the gap between them."""

from __future__ import annotations

import math

import cv2
import numpy as np

from da_fusion_ros.grasping.candidates import compute_ranks, select_best
from da_fusion_ros.grasping.surface import Surfaces

EDGE_THRESHOLDS = (15, 30)
"""Canny's hysteresis thresholds, on 3x3 Sobel gradients of intensities from 0 to 255."""
BORDER_MARGIN_CELLS = 3
"""Edges this near to the mask's border are its own outline."""
ANGLE_COUNT = 60
ANGLE_TOLERANCE_BINS = 3
"""An edge cell votes for the lines whose normals are within this many bins of its gradient."""
PEAK_WINDOW = np.ones((5, 5), np.uint8)
"""A line has the most votes within this window of angle and distance bins."""
MIN_VOTE_COUNT = 7
MAX_LINE_COUNT = 12
MIN_LINE_LENGTH_M = 0.05
"""A shorter chord counts as this long, so that print across a corner is not a seam."""
CHORD_STEP_CELLS = 2
COVERAGE_RANGE = (0.35, 0.7)
"""The fractions of a line's chord with edge cells at which its strength is 0 and 1."""

_ANGLES = np.arange(ANGLE_COUNT) * math.pi / ANGLE_COUNT
_NORMALS = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)]).astype(np.float32)
_NEARBY_BINS = (
    np.arange(ANGLE_COUNT)[:, None] + np.arange(-ANGLE_TOLERANCE_BINS, ANGLE_TOLERANCE_BINS + 1)
) % ANGLE_COUNT


def detect_seams(surfaces: Surfaces, cell_sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each crop's lines, (3, B, MAX_LINE_COUNT), and their (B, MAX_LINE_COUNT) strengths in [0, 1].

    A line has a * column + b * row + c = 0 with a unit (a, b). `cell_sizes` is (B,), in metres.
    """
    assert surfaces.intensity is not None
    kernel = np.ones((2 * BORDER_MARGIN_CELLS + 1,) * 2, np.uint8)
    interior = cv2.erode((surfaces.depth > 0).view(np.uint8), kernel)
    gradient_x, gradient_y = cv2.spatialGradient(surfaces.intensity)
    edges = np.flatnonzero(cv2.bitwise_and(cv2.Canny(gradient_x, gradient_y, *EDGE_THRESHOLDS), interior).view(bool))
    gradient_angles = np.arctan2(gradient_y.take(edges), gradient_x.take(edges))

    heights = np.diff(surfaces.first_rows)
    centers = np.stack([surfaces.widths // 2, surfaces.first_rows[:-1] + heights // 2]).astype(np.float32)
    radius = math.ceil(np.hypot(surfaces.widths, heights).max() / 2) + 2
    votes = _accumulate_votes(surfaces, edges, gradient_angles, centers, radius)
    peaks = np.flatnonzero((votes == cv2.dilate(votes, PEAK_WINDOW)) & (votes >= MIN_VOTE_COUNT))
    crop_bin_count = votes.size // len(surfaces)
    peaks = peaks[select_best(peaks // crop_bin_count, votes.take(peaks) / (2 * radius + votes.max()), MAX_LINE_COUNT)]
    owners, angle_bins, distance_bins = np.unravel_index(peaks, (len(surfaces), ANGLE_COUNT, votes.shape[1]))
    normals = _NORMALS[:, angle_bins]
    midpoints = centers[:, owners] + normals * (distance_bins + 1 - radius).astype(np.float32)

    chords = _measure_chords(interior, surfaces.first_rows, owners, midpoints, normals, radius)
    lengths = votes.take(peaks) / np.abs(normals).max(0)  # A digital line has one cell per step along its major axis.
    coverages = lengths / np.maximum(chords, MIN_LINE_LENGTH_M / cell_sizes[owners])
    ranks = compute_ranks(owners)
    lines = np.zeros((3, len(surfaces), MAX_LINE_COUNT), np.float32)
    lines[:2, owners, ranks] = normals
    lines[2, owners, ranks] = -(normals * midpoints).sum(0)
    strengths = np.zeros(lines.shape[1:], np.float32)
    strengths[owners, ranks] = np.interp(coverages, COVERAGE_RANGE, (0, 1))
    return lines, strengths


def _accumulate_votes(
    surfaces: Surfaces, edges: np.ndarray, gradient_angles: np.ndarray, centers: np.ndarray, radius: int
) -> np.ndarray:
    """Return the (B * ANGLE_COUNT, 2 * radius - 1) uint16 Hough transforms about the crops' (2, B) `centers`.

    `cv2.HoughLines` ignores the gradient's direction, so it finds lines in any dense texture, such as print.
    """
    rows, columns = np.divmod(edges, surfaces.depth.shape[1])
    owners = surfaces.find_owners(rows)
    x, y = np.array([columns, rows], np.float32) - centers.take(owners, 1)
    gradient_bins = np.rint(gradient_angles * (ANGLE_COUNT / math.pi)).astype(np.intp) % ANGLE_COUNT
    bins = _NEARBY_BINS.T.take(gradient_bins, 1)
    distances = _NORMALS[0].take(bins) * x + _NORMALS[1].take(bins) * y
    bins += owners * ANGLE_COUNT
    bins *= 2 * radius
    bins += np.floor(distances).astype(np.intp) + radius
    flat_counts = np.bincount(bins.ravel(), minlength=len(surfaces) * ANGLE_COUNT * 2 * radius)
    counts = flat_counts.astype(np.uint16).reshape(-1, 2 * radius)
    return counts[:, :-1] + counts[:, 1:]


def _measure_chords(
    mask: np.ndarray,
    first_rows: np.ndarray,
    owners: np.ndarray,
    midpoints: np.ndarray,
    normals: np.ndarray,
    radius: int,
) -> np.ndarray:
    """Return the (L,) length in cells of each line inside its crop of `mask`, from (2, L) points and unit normals."""
    step_count = radius // CHORD_STEP_CELLS
    steps = CHORD_STEP_CELLS * np.arange(-step_count, step_count + 1, dtype=np.float32)[:, None]
    columns = np.rint(midpoints[0] - normals[1] * steps).astype(np.intp).clip(0, mask.shape[1] - 1)
    rows = (
        np.rint(midpoints[1] + normals[0] * steps).astype(np.intp).clip(first_rows[owners], first_rows[owners + 1] - 1)
    )
    return CHORD_STEP_CELLS * mask.take(rows * mask.shape[1] + columns).sum(0)
