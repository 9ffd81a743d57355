"""Occlusion and support relations between objects, from the depth on both sides of their common borders."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from da_fusion_ros.scene.projection import backproject_pixels
from da_fusion_ros.scene.subsampling import BORDER_PAIR_DISTANCE_CELLS, SubsampledScene

DEPTH_NOISE_M = 0.003
"""Smaller differences of depth or height are ignored."""
SUPPORT_MARGIN_M = 0.02
"""A point supports another if their horizontal distance is less than their height difference plus this margin."""
BOTTOM_SAMPLE_RANK = 2
"""An object's lowest height is that of the sample with this rank, which rejects outliers."""
MIN_VOTES = BORDER_PAIR_DISTANCE_CELLS
"""The number of border pairs that cross a border of one cell."""
MIN_VOTE_RATIO = 2
"""A relation needs more than this many times the votes of its reverse."""


@dataclass(frozen=True)
class Relations:
    """Relations between the N + 1 labels of a frame."""

    covers: np.ndarray
    """(N + 1, N + 1) bool: entry (a, b) is whether a rests on b or occludes it."""
    rests_on: np.ndarray
    """(N + 1, N + 1) bool: entry (a, b) is whether a rests on b."""
    overlaid_fractions: np.ndarray
    """(N + 1,) in (0, 1]: the fraction of each outline along which the neighbouring surface is higher.

    It has add-one smoothing, so that a short outline does not count as free.
    """


def compute_relations(scene: SubsampledScene) -> Relations:
    """Compare all pairs of adjacent objects. Each border pair casts one vote."""
    label_count = scene.label_count
    pair_labels = scene.border_labels
    inner_labels, outer_labels = pair_labels
    pair_depth = scene.border_points[..., 2]
    # Stereo cameras have no depth beside an occluding edge, so use the object's median depth there.
    filled_depth = np.where(pair_depth > 0, pair_depth, scene.centers[pair_labels, 2])
    inner_points, outer_points = backproject_pixels(scene.frame, scene.border_pairs, filled_depth)

    def tally_votes(votes: np.ndarray) -> np.ndarray:
        entries = (inner_labels * label_count + outer_labels)[votes & (outer_labels > 0)]
        counts = np.bincount(entries, minlength=label_count**2).reshape(label_count, label_count)
        return (counts >= MIN_VOTES) & (counts > MIN_VOTE_RATIO * counts.T)

    offsets = inner_points - outer_points
    height_differences = offsets @ scene.up
    squared_horizontal_distances = np.einsum("mi,mi->m", offsets, offsets) - height_differences**2
    is_adjacent = squared_horizontal_distances < (SUPPORT_MARGIN_M + height_differences) ** 2
    bottom_heights = np.sort(scene.samples @ scene.up, 1)[:, BOTTOM_SAMPLE_RANK]
    is_entirely_above = bottom_heights[inner_labels] > outer_points @ scene.up - DEPTH_NOISE_M
    occludes = tally_votes(offsets[:, 2] < -DEPTH_NOISE_M)
    rests_on = tally_votes((height_differences > DEPTH_NOISE_M) & is_adjacent & is_entirely_above)

    # Higher background counts too, since it may be an undetected object.
    is_overlaid = (height_differences < -DEPTH_NOISE_M) & ((outer_labels > 0) | (pair_depth[1] > 0))
    overlaid_counts = np.bincount(inner_labels[is_overlaid], minlength=label_count)
    outline_counts = np.bincount(inner_labels, minlength=label_count)
    return Relations(
        covers=rests_on | (occludes & ~rests_on.T),
        rests_on=rests_on,
        overlaid_fractions=(overlaid_counts + 1) / (outline_counts + 1),
    )
