"""Depth filters that remove flying pixels, mask bleed and depth outliers."""

from __future__ import annotations

import numpy as np

from da_fusion_ros.scene.bitmaps import dilate_bitmap, pack_bitmap, propagate_along_links, unpack_bitmap

BORDER_MARGIN_RAD = 0.0057
"""The position error of a mask border or a depth edge: 3 px at a focal length of 525 px."""
MIN_BORDER_MARGIN_PX = 3
MAX_RELATIVE_DEPTH_STEP = 0.01
"""The largest depth difference between adjacent pixels of one surface, as a fraction of the depth."""
MAX_SURFACE_SLOPE = 5
"""Depth change per unit of lateral distance. It raises the limit above at short focal lengths."""
DEPTH_BIN_M = 0.01
"""The bin width of an object's depth histogram. Two consecutive empty bins separate clusters."""
MIN_CLUSTER_FRACTION = 0.03
"""A depth cluster with no more than this fraction of an object's pixels is an outlier."""
INLIER_MARGIN_M = 0.05
INLIER_RANGE_PER_DIAGONAL = 1.25
"""An inlier's depth differs from the median by less than this many mask diagonals plus INLIER_MARGIN_M."""


def compute_clean_rows(
    depth: np.ndarray, labels: np.ndarray, focal_length: float, max_depth: float, rows: slice
) -> np.ndarray:
    """Return `compute_clean_mask(...)[rows]`, reading only the rows that affect it."""
    if rows.start == rows.stop:
        return np.zeros((0, depth.shape[1]), bool)
    receptive_radius = 3 * _get_border_margin_px(focal_length) + 4
    context = slice(max(0, rows.start - receptive_radius), rows.stop + receptive_radius)
    clean_mask = compute_clean_mask(depth[context], labels[context], focal_length, max_depth)
    return clean_mask[rows.start - context.start : rows.stop - context.start]


def compute_clean_mask(depth: np.ndarray, labels: np.ndarray, focal_length: float, max_depth: float) -> np.ndarray:
    """Return (H, W) bool: the pixels with depth in (0, max_depth] that are neither flying pixels nor mask bleed.

    `depth` is (H, W) float32 metres, `labels` is (H, W) uint16 and `focal_length` is in pixels.

    The interior of a mask is kept. A border pixel is kept if a path of continuous depth connects it to the interior,
    or if it is the locally nearest surface and is not connected to another label. The second rule keeps thin
    structures without an interior, such as handles and wires.
    """
    width = depth.shape[1]
    pixel_count = depth.size
    margin = _get_border_margin_px(focal_length)
    flat_depth = depth.ravel()
    flat_labels = labels.ravel()
    max_neighbor_depth = flat_depth * np.float32(1 + get_relative_step(focal_length))
    valid = pack_bitmap(flat_depth > 0) & pack_bitmap(flat_depth <= max_depth)

    has_right_neighbor = np.ones(depth.shape, bool)
    has_right_neighbor[:, -1] = False
    has_lower_neighbor = (1 << (pixel_count - width)) - 1

    flying = connected = border = 0
    depth_links = {}
    label_links = {}
    surface_links = {}
    for offset, has_neighbor in ((1, pack_bitmap(has_right_neighbor)), (width, has_lower_neighbor)):
        both_valid = valid & (valid >> offset) & has_neighbor
        steps_farther = both_valid & pack_bitmap(flat_depth[offset:] > max_neighbor_depth[:-offset])
        steps_nearer = both_valid & pack_bitmap(flat_depth[:-offset] > max_neighbor_depth[offset:])
        label_changes = has_neighbor & pack_bitmap(flat_labels[offset:] != flat_labels[:-offset])
        continuous = both_valid ^ (steps_farther | steps_nearer)
        depth_links[offset] = continuous
        label_links[offset] = has_neighbor ^ label_changes
        surface_links[offset] = continuous & ~label_changes
        # A flying pixel lies between two depth steps in the same direction.
        flying |= (steps_farther & (steps_farther << offset)) | (steps_nearer & (steps_nearer << offset))
        connected |= continuous | (continuous << offset)
        border |= label_changes | (label_changes << offset)

    candidates = connected & ~flying
    interior = candidates & ~dilate_bitmap(border, margin - 1, width)
    kept = candidates & propagate_along_links(interior, surface_links, margin + 1)
    bleed = propagate_along_links(kept, depth_links, margin) & propagate_along_links(kept, label_links, margin)
    clean_mask = unpack_bitmap(kept, pixel_count)

    undecided = np.flatnonzero(unpack_bitmap(candidates & ~(kept | bleed), pixel_count))
    directions = np.array([1, width - 1, width, width + 1])
    neighbor_offsets = np.outer([-margin, -margin // 2, margin // 2, margin], directions).reshape(-1, 1)
    neighbor_limits = max_neighbor_depth.take(undecided + neighbor_offsets, mode="clip")
    clean_mask[undecided] = ((neighbor_limits == 0) | (neighbor_limits > flat_depth[undecided])).all(0)
    return clean_mask.reshape(depth.shape)


def select_depth_inliers(depth: np.ndarray, labels: np.ndarray, diagonals_rad: np.ndarray) -> list[np.ndarray]:
    """Return, for each label, the flat indices of its pixels that are not depth outliers.

    `diagonals_rad` is (N + 1,), the angular diagonal of each label's mask. An outlier is in a small depth cluster, or
    is much farther from the median depth than the object is wide: a surface behind a hole or glass, or an occluder.
    Pixels are run-length encoded by label and depth bin, which gives about a tenth as many elements.
    """
    flat_labels = labels.ravel()
    bins = (depth.ravel() * np.float32(1 / DEPTH_BIN_M)).astype(np.int16)
    starts_run = (flat_labels[1:] != flat_labels[:-1]) | ((bins[1:] != bins[:-1]) & (flat_labels[1:] > 0))
    run_edges = np.flatnonzero(np.r_[True, starts_run, True])
    runs = np.flatnonzero(flat_labels[run_edges[:-1]])
    runs = runs[np.argsort(flat_labels[run_edges[runs]], kind="stable")]
    run_starts = run_edges[runs]
    run_lengths = run_edges[runs + 1] - run_starts
    run_labels = flat_labels[run_starts].astype(int)
    run_bins = bins[run_starts]

    bin_count = int(run_bins.max(initial=0)) + 3  # Two trailing empty bins separate the clusters of adjacent labels.
    flat_histograms = np.bincount(run_labels * bin_count + run_bins, run_lengths, len(diagonals_rad) * bin_count)
    histograms = flat_histograms.reshape(-1, bin_count)
    is_inlier_bin = _find_inlier_bins(histograms, diagonals_rad)

    run_lengths *= is_inlier_bin[run_labels, run_bins]
    pixels = np.repeat(run_starts - run_lengths.cumsum() + run_lengths, run_lengths)
    pixels += np.arange(len(pixels))
    inlier_counts = (histograms * is_inlier_bin).sum(1)
    return np.split(pixels, inlier_counts.cumsum()[:-1].astype(int))


def _find_inlier_bins(histograms: np.ndarray, diagonals_rad: np.ndarray) -> np.ndarray:
    """Return a bool array with the shape of the (N + 1, bins) depth histograms."""
    pixel_counts = histograms.sum(1, keepdims=True)
    median_bins = (histograms.cumsum(1) * 2 < pixel_counts).sum(1, keepdims=True)
    cluster_ids = np.cumsum((histograms == 0) & (np.roll(histograms, 1) == 0))
    cluster_sizes = np.bincount(cluster_ids, histograms.ravel())[cluster_ids].reshape(histograms.shape)
    max_bin_offsets = INLIER_MARGIN_M / DEPTH_BIN_M + INLIER_RANGE_PER_DIAGONAL * diagonals_rad[:, None] * median_bins
    is_near_median = np.abs(np.arange(histograms.shape[1]) - median_bins) < max_bin_offsets
    return is_near_median & (cluster_sizes > MIN_CLUSTER_FRACTION * pixel_counts)


def get_relative_step(focal_length: float) -> float:
    """Return the largest depth difference between adjacent pixels of one surface, as a fraction of the depth."""
    return max(MAX_RELATIVE_DEPTH_STEP, MAX_SURFACE_SLOPE / focal_length)


def _get_border_margin_px(focal_length: float) -> int:
    return max(MIN_BORDER_MARGIN_PX, round(BORDER_MARGIN_RAD * focal_length))
