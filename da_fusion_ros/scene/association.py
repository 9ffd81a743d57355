"""Data association for the tracker: score each pair of a track and a detection, and match them.

Tracks and detections are arrays of TRACK_DTYPE. T is the number of tracks and D the number of detections.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, project_points
from da_fusion_ros.scene.subsampling import SAMPLES_PER_OBJECT, SubsampledScene

TRACK_DTYPE = np.dtype(
    [
        ("id", int),
        ("age", int),  # frames since the last match
        ("samples", np.float32, (SAMPLES_PER_OBJECT, 3)),  # surface points in the optical frame, in metres
        ("has_usable_depth", bool),
        ("color", np.float32, 3),  # mean RGB in [0, 255]
        ("width", np.float32),  # metres
    ]
)

# Visibility. A sample agrees with the depth image within the absolute plus the relative tolerance.
DEPTH_TOLERANCE_M = 0.008
RELATIVE_DEPTH_TOLERANCE = 0.008
MIN_VACATED_FRACTION = 0.6

# Appearance. Colour distances are the largest difference over the channels, in 8-bit levels.
WIDTH_EPSILON_M = 1e-4
MIN_BRIGHTNESS_RATIO = 0.55
"""A shadow or an exposure change may darken an object to this fraction of its brightness."""
MAX_COLOR_DISTANCE = 50
PARTIAL_VIEW_COLOR_TOLERANCE = 100
"""Added to MAX_COLOR_DISTANCE in proportion to the size difference, since a part may differ from the whole."""
STRICT_MAX_COLOR_DISTANCE = 25
UNSEEN_TRACK_WEIGHT = 0.4

# Stationary objects.
STATIONARY_BASE_SCORE = 2
"""Stationary matches score above this value, displaced ones between 1 and it, and adjacent ones up to 1."""
MIN_VISIBLE_SAMPLES = 6
MIN_OVERLAP_FRACTION = 0.15
COVERAGE_OFFSET = 0.25
MAX_SURFACE_GAP_M = 0.04
"""The largest distance between a track's samples and those of a detection of the same object."""

# Displaced objects.
DISPLACEMENT_MARGIN_M = 0.02
"""An object may move by its width plus this margin between two frames."""
RECESSION_MARGIN_M = 0.003
MAX_RECESSION_FRACTION = 0.3
"""The fraction of a displacement that may point away from the camera."""
MIN_DISPLACED_SIZE_SIMILARITY = 0.75

# Adjacent parts.
MAX_ADJACENT_CENTER_DISTANCE_M = 0.25
ADJACENT_SAMPLE_STRIDE = 8

# Scene changes.
MIN_MATCHED_FRACTION = 0.4
"""If a smaller fraction of the detections has a candidate, the scene may be new and only strict matches count."""
STRICT_MIN_OVERLAP_FRACTION = 0.5
STRICT_MIN_SIZE_SIMILARITY = 0.6


class Visibility(NamedTuple):
    """The result of projecting the tracks' samples into a frame."""

    overlap_counts: np.ndarray
    """(T, D) int: the number of samples that lie on each detection's surface."""
    occlusion_counts: np.ndarray
    """(T, D) int: the number of samples that each detection occludes."""
    is_hidden: np.ndarray
    """(T, SAMPLES_PER_OBJECT) bool: the sample is occluded or out of view."""
    is_vacated: np.ndarray
    """(T,) bool: the measured surface is behind most of the track's samples."""


def compute_visibility(tracks: np.ndarray, scene: SubsampledScene, detection_labels: list[int]) -> Visibility:
    """Compare the tracks' samples with the depth and the masks of `scene`."""
    x, y, z = tracks["samples"].transpose(2, 0, 1)
    clamped_z = np.maximum(z, MIN_DIVISOR_DEPTH_M)
    pixels, in_view = project_points(scene.frame, x / clamped_z, y / clamped_z)
    pixels = scene.blocks.snap_pixels(pixels)
    in_view &= z > 0
    depth = scene.frame.depth.take(pixels)
    tolerance = DEPTH_TOLERANCE_M + RELATIVE_DEPTH_TOLERANCE * np.abs(z)
    is_comparable = (depth > 0) & tracks["has_usable_depth"][:, None]
    residuals = np.where(is_comparable, (depth - z) / tolerance, 0)
    entries = np.arange(len(tracks))[:, None] * scene.label_count + scene.masks.labels.take(pixels)

    def count_samples(is_selected: np.ndarray) -> np.ndarray:
        counts = np.bincount(entries[in_view & is_selected], minlength=len(tracks) * scene.label_count)
        return counts.reshape(-1, scene.label_count)[:, detection_labels]

    is_occluded = residuals <= -1
    return Visibility(
        overlap_counts=count_samples(np.abs(residuals) < 1),
        occlusion_counts=count_samples(is_occluded),
        is_hidden=~in_view | is_occluded,
        is_vacated=(in_view & (residuals >= 1)).mean(1) > MIN_VACATED_FRACTION,
    )


def compute_match_scores(
    tracks: np.ndarray, detections: np.ndarray, visibility: Visibility, reported_count: int
) -> np.ndarray:
    """Return (T, D) non-negative scores; 0 excludes a pair. See STATIONARY_BASE_SCORE for the ranges.

    The first `reported_count` detections are in the workspace. They alone decide whether the scene has changed.
    """
    size_ratio = (tracks["width"][:, None] + WIDTH_EPSILON_M) / (detections["width"] + WIDTH_EPSILON_M)
    size_similarity = np.minimum(size_ratio, 1 / size_ratio)
    # Channels and coordinates are the first axis: NumPy is ten times slower to reduce a last axis of three.
    track_colors = tracks["color"].T.copy()[..., None]
    detection_colors = detections["color"].T.copy()[:, None]
    color_distance = _compute_compensated_color_distance(track_colors, detection_colors)
    has_similar_color = color_distance < MAX_COLOR_DISTANCE + PARTIAL_VIEW_COLOR_TOLERANCE * (1 - size_similarity)
    was_just_seen = (tracks["age"] == 0)[:, None]
    weights = np.where(was_just_seen, 1, UNSEEN_TRACK_WEIGHT) / (1 + color_distance / MAX_COLOR_DISTANCE)

    # Stationary: the track's surface is still there and lies in the detection's mask.
    visible_counts = np.maximum((~visibility.is_hidden).sum(1), MIN_VISIBLE_SAMPLES)
    overlap = visibility.overlap_counts / visible_counts[:, None]
    coverage = np.minimum(visibility.overlap_counts / SAMPLES_PER_OBJECT * size_ratio**2, 1)
    is_stationary = (overlap >= MIN_OVERLAP_FRACTION) & has_similar_color & ~_have_disjoint_depth(tracks, detections)
    scores = np.where(is_stationary, STATIONARY_BASE_SCORE + overlap * (COVERAGE_OFFSET + coverage) * weights, 0)

    # Displaced: a similar object nearby. A detection behind the track's position was uncovered by a pick instead.
    track_centers = _compute_centers(tracks)[..., None]
    displacement = _compute_centers(detections)[:, None] - track_centers
    distance = np.linalg.norm(displacement, axis=0)
    track_ranges = np.maximum(np.linalg.norm(track_centers, axis=0), MIN_DIVISOR_DEPTH_M)
    recession = (displacement * track_centers).sum(0) / track_ranges
    max_distance = DISPLACEMENT_MARGIN_M + tracks["width"][:, None]
    raw_color_distance = np.abs(track_colors - detection_colors).max(0)
    occludes_track = visibility.occlusion_counts > SAMPLES_PER_OBJECT / 2
    is_displaced = (
        was_just_seen
        & (distance < max_distance)
        & (recession < RECESSION_MARGIN_M + MAX_RECESSION_FRACTION * distance)
        & (raw_color_distance < STRICT_MAX_COLOR_DISTANCE)
        & (size_similarity > MIN_DISPLACED_SIZE_SIMILARITY)
        & ~occludes_track
    )
    scores = np.maximum(scores, np.where(is_displaced, STATIONARY_BASE_SCORE - distance / max_distance, 0))

    if (scores[:, :reported_count] > 0).any(0).sum() < MIN_MATCHED_FRACTION * reported_count:
        is_strict_match = (
            (overlap > STRICT_MIN_OVERLAP_FRACTION)
            & (color_distance < STRICT_MAX_COLOR_DISTANCE)
            & (size_similarity > STRICT_MIN_SIZE_SIMILARITY)
        )
        return np.where(is_displaced | is_strict_match, scores, 0)

    # Adjacent: a different part of a mostly occluded object.
    has_stationary_score = scores >= STATIONARY_BASE_SCORE
    is_unexplained_track = ~visibility.is_vacated & ~has_stationary_score.any(1)
    is_unexplained_detection = ~has_stationary_score.any(0)
    rows, columns = np.nonzero(
        is_unexplained_track[:, None]
        & is_unexplained_detection
        & has_similar_color
        & ~occludes_track
        & (distance < MAX_ADJACENT_CENTER_DISTANCE_M)
    )
    gaps = _measure_surface_gaps(tracks["samples"][rows], detections["samples"][columns, ::ADJACENT_SAMPLE_STRIDE])
    scores[rows, columns] = np.maximum(scores[rows, columns], (1 - gaps / MAX_SURFACE_GAP_M) * weights[rows, columns])
    return scores


def match_greedily(scores: np.ndarray) -> tuple[list[int], list[int]]:
    """Return the track indices and the detection indices of one-to-one matches, taken in order of descending score."""
    rows, columns = scores.nonzero()
    order = np.argsort(-scores[rows, columns], kind="stable")
    matches: dict[int, int] = {}
    matched_detections = set()
    for track, detection in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if track not in matches and detection not in matched_detections:
            matches[track] = detection
            matched_detections.add(detection)
    return list(matches), list(matches.values())


def _compute_compensated_color_distance(track_colors: np.ndarray, detection_colors: np.ndarray) -> np.ndarray:
    """Return (T, D) distances between (3, T, 1) and (3, 1, D) colours, after equalising their brightness."""
    brightness_ratio = track_colors.sum(0) / (detection_colors.sum(0) + 1)
    gain = np.sqrt(brightness_ratio.clip(MIN_BRIGHTNESS_RATIO, 1 / MIN_BRIGHTNESS_RATIO))
    return np.abs(track_colors / gain - detection_colors * gain).max(0)


def _compute_centers(records: np.ndarray) -> np.ndarray:
    """Return the (3, N) means of the samples of tracks or detections."""
    return np.einsum("nsi->in", records["samples"], order="C") / np.float32(SAMPLES_PER_OBJECT)


def _have_disjoint_depth(tracks: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Return (T, D) bool: the depth ranges are over MAX_SURFACE_GAP_M apart.

    Overlap alone does not exclude such a pair, because a pixel without depth agrees with any sample.
    """
    track_depth = tracks["samples"][:, None, :, 2].copy()
    detection_depth = detections["samples"][..., 2].copy()
    gap = np.maximum(track_depth.min(2) - detection_depth.max(1), detection_depth.min(1) - track_depth.max(2))
    return (gap > MAX_SURFACE_GAP_M) & tracks["has_usable_depth"][:, None] & detections["has_usable_depth"]


def _measure_surface_gaps(track_samples: np.ndarray, detection_samples: np.ndarray) -> np.ndarray:
    """Return (P,) metres for P pairs of (K, 3) point sets: the second smallest nearest-neighbour distance."""
    offsets = track_samples.T.copy()[:, :, None] - detection_samples.T.copy()[:, None]
    squared_distances = np.einsum("itdp,itdp->tdp", offsets, offsets)
    return np.sqrt(np.sort(squared_distances.min(0), 0)[1])
