"""The standard scores of unseen-object segmentation: overlap and boundary precision, recall and F, and %75."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.ndimage import find_objects
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from da_fusion_ros.evaluation.ignored import clear_ignored_pixels, fill_ignored_pixels

SCORE_NAMES = ("overlap_p", "overlap_r", "overlap_f", "boundary_p", "boundary_r", "boundary_f", "pct75")
BOUNDARY_TOLERANCE = 0.003
"""As a fraction of the image diagonal."""
DETECTION_F_THRESHOLD = 0.75
"""`pct75` is the fraction of true objects whose overlap F exceeds this value."""


def compute_scores(predicted: np.ndarray, true: np.ndarray, ignored: np.ndarray | None = None) -> dict[str, float]:
    """Score (H, W) `predicted` labels against `true` ones; 0 is background. Return each of SCORE_NAMES, in [0, 1].

    No score depends on either image's labels at the pixels of the (H, W) bool `ignored`.
    """
    predicted, predicted_count = relabel_sequentially(clear_ignored_pixels(predicted, ignored))
    true, true_count = relabel_sequentially(clear_ignored_pixels(true, ignored))
    if predicted_count == 0 or true_count == 0:
        precision = 1.0 if predicted_count == 0 else 0.0
        recall = 1.0 if true_count == 0 else 0.0
        scores = _append_f_score(precision, recall)
        return dict(zip(SCORE_NAMES, (*scores, *scores, precision * recall), strict=True))

    confusion = compute_confusion(predicted, true)
    true_indices, predicted_indices, f_scores = match_objects(confusion)
    matched_area = confusion[true_indices + 1, predicted_indices + 1].sum()
    overlap_scores = _append_f_score(matched_area / confusion[:, 1:].sum(), matched_area / confusion[1:].sum())
    matches = zip(true_indices, predicted_indices, strict=True)
    boundary_scores = _compute_boundary_scores(predicted, true, matches, ignored)
    detected_fraction = (f_scores > DETECTION_F_THRESHOLD).sum() / true_count
    return dict(zip(SCORE_NAMES, map(float, (*overlap_scores, *boundary_scores, detected_fraction)), strict=True))


def average_scores(scores: Iterable[dict[str, float]]) -> dict[str, float]:
    """Return the unweighted mean over frames of each score. F is averaged too, not recomputed."""
    rows = [[frame_scores[name] for name in SCORE_NAMES] for frame_scores in scores]
    return dict(zip(SCORE_NAMES, np.mean(rows, axis=0).tolist(), strict=True))


def compute_confusion(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Return the (T + 1, P + 1) pixel counts of each true and predicted label, which are numbered sequentially."""
    (predicted_runs, true_runs), run_lengths = _encode_runs(predicted, true)
    confusion = np.zeros((true_runs.max() + 1, predicted_runs.max() + 1), int)
    np.add.at(confusion, (true_runs, predicted_runs), run_lengths)
    return confusion


def match_objects(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the zero-based true and predicted indices of the assignment of highest total F, and each pair's F."""
    pairwise_f = 2 * confusion[1:, 1:] / (confusion[1:].sum(1, keepdims=True) + confusion[:, 1:].sum(0))
    true_indices, predicted_indices = linear_sum_assignment(pairwise_f, maximize=True)
    return true_indices, predicted_indices, pairwise_f[true_indices, predicted_indices]


def relabel_sequentially(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Return `labels` with the objects numbered 1..N, and N."""
    (runs,), run_lengths = _encode_runs(labels)
    ids = np.union1d(0, runs)
    new_runs = np.searchsorted(ids, runs).astype(np.min_scalar_type(len(ids)))
    return new_runs.repeat(run_lengths).reshape(labels.shape), len(ids) - 1


def _encode_runs(*images: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each image's int values on the runs of pixels in which none changes, and the lengths of those runs."""
    flat_images = [image.ravel() for image in images]
    is_changed = np.logical_or.reduce([image[1:] != image[:-1] for image in flat_images])
    starts = np.append(0, np.flatnonzero(is_changed) + 1)
    return [image[starts].astype(int) for image in flat_images], np.diff(starts, append=images[0].size)


def _append_f_score(precision: float, recall: float) -> tuple[float, float, float]:
    f_score = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    return precision, recall, f_score


def _compute_boundary_scores(
    predicted: np.ndarray, true: np.ndarray, matches: Iterable[tuple[int, int]], ignored: np.ndarray | None
) -> tuple[float, float, float]:
    """Return boundary precision, recall and F. `matches` holds zero-based (true, predicted) object indices."""
    radius = math.ceil(BOUNDARY_TOLERANCE * math.hypot(*true.shape))
    true_boundaries = _extract_known_boundaries(true, ignored, radius)
    predicted_boundaries = _extract_known_boundaries(predicted, ignored, radius)
    precise_count = recalled_count = 0
    for true_index, predicted_index in matches:
        true_pixels = true_boundaries[true_index]
        predicted_pixels = predicted_boundaries[predicted_index]
        precise_count += _count_pixels_within(predicted_pixels, true_pixels, radius)
        recalled_count += _count_pixels_within(true_pixels, predicted_pixels, radius)
    precision = precise_count / max(1, sum(map(len, predicted_boundaries)))
    recall = recalled_count / max(1, sum(map(len, true_boundaries)))
    return _append_f_score(precision, recall)


def _extract_known_boundaries(labels: np.ndarray, ignored: np.ndarray | None, radius: int) -> list[np.ndarray]:
    """The edge of an ignored region is no boundary. One that a narrow ignored band hides lies in its middle."""
    if ignored is None:
        return _extract_boundaries(labels)
    filled_labels, _ = fill_ignored_pixels(labels, ignored, math.inf)
    _, is_unknown = fill_ignored_pixels(labels, ignored, radius)
    return [pixels[~is_unknown[pixels[:, 0], pixels[:, 1]]] for pixels in _extract_boundaries(filled_labels)]


def _extract_boundaries(labels: np.ndarray) -> list[np.ndarray]:
    """Return each object's (N, 2) pixels at which its mask differs from the right, lower or lower-right neighbour."""
    padded = np.pad(labels, ((0, 1), (0, 1)), mode="edge")  # The image edge is not a boundary.
    boundaries = []
    for label, (rows, columns) in enumerate(find_objects(labels), 1):
        top = max(rows.start - 1, 0)
        left = max(columns.start - 1, 0)
        mask = padded[top : rows.stop + 1, left : columns.stop + 1] == label
        center = mask[:-1, :-1]
        is_boundary = (center != mask[:-1, 1:]) | (center != mask[1:, :-1]) | (center != mask[1:, 1:])
        boundaries.append(np.argwhere(is_boundary) + np.array([top, left]))
    return boundaries


def _count_pixels_within(pixels: np.ndarray, reference_pixels: np.ndarray, radius: int) -> int:
    """Count the (N, 2) `pixels` that are at most `radius` from one of `reference_pixels`."""
    distances, _ = KDTree(reference_pixels).query(pixels, distance_upper_bound=radius + 1e-6)  # The bound is exclusive.
    return int(np.isfinite(distances).sum())
