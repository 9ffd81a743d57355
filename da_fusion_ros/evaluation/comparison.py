"""Classify the errors of a prediction by object, and draw it beside the ground truth."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from da_fusion_ros.evaluation.metric import compute_confusion, match_objects, relabel_sequentially
from da_fusion_ros.overlay import Caption, draw_captions, draw_masks, draw_outlines, find_caption_positions

ERROR_COLORS = {"missed": (220, 0, 0), "merged": (190, 80, 0), "split": (130, 40, 220), "false": (200, 0, 150)}
MIN_MATCH_F = 0.5
"""The overlap F at which a matched prediction counts as the true object."""
MIN_CONTAINED_FRACTION = 0.5
"""One mask contains another if it covers more than this fraction of it."""
MIN_PART_FRACTION = 0.1
"""A prediction inside a true object is a part of it if it has this fraction of its area."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """One frame's objects, renumbered so that a prediction has the label, and the colour, of its true object."""

    true_labels: np.ndarray
    """(H, W) uint16."""
    predicted_labels: np.ndarray
    """(H, W) uint16."""
    true_errors: dict[int, str]
    """For each true label with an error: missed, merged or split."""
    predicted_errors: dict[int, str]
    """For each predicted label with an error: false, merged or split."""

    def count_errors(self) -> dict[str, int]:
        """Return the numbers of true objects that are missed, merged and split, and of false predictions."""
        errors = [*self.true_errors.values(), *(error for error in self.predicted_errors.values() if error == "false")]
        return {error: errors.count(error) for error in ERROR_COLORS}

    def draw_images(self, rgb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the ground truth and the prediction on copies of an (H, W, 3) uint8 image, with the errors marked."""
        missed = {label: error for label, error in self.true_errors.items() if error == "missed"}
        true_image = draw_masks(rgb, self.true_labels)
        predicted_image = draw_masks(rgb, self.predicted_labels)
        true_captions = _mark_errors(true_image, self.true_labels, self.true_errors)
        predicted_captions = _mark_errors(predicted_image, self.true_labels, missed)
        predicted_captions += _mark_errors(predicted_image, self.predicted_labels, self.predicted_errors)
        draw_captions(true_image, true_captions)
        draw_captions(predicted_image, predicted_captions)
        return true_image, predicted_image


def compare_labels(predicted_labels: np.ndarray, true_labels: np.ndarray) -> Comparison:
    """Compare (H, W) label images; 0 is background. Each object has at most one error."""
    predicted_labels, predicted_count = relabel_sequentially(predicted_labels)
    true_labels, true_count = relabel_sequentially(true_labels)
    confusion = compute_confusion(predicted_labels, true_labels)
    true_indices, predicted_indices, f_scores = match_objects(confusion)

    # Each matrix has a row for each true object and a column for each prediction.
    intersections = confusion[1:, 1:]
    true_fractions = intersections / confusion[1:].sum(1, keepdims=True)
    predicted_fractions = intersections / confusion[:, 1:].sum(0)
    is_match = np.zeros(intersections.shape, bool)
    is_match[true_indices, predicted_indices] = f_scores >= MIN_MATCH_F
    is_part = (predicted_fractions > MIN_CONTAINED_FRACTION) & (true_fractions >= MIN_PART_FRACTION)
    is_split = is_part & (is_part.sum(1, keepdims=True) > 1)
    is_contained = (true_fractions > MIN_CONTAINED_FRACTION) | is_match
    is_merged = is_contained & (is_contained.sum(0) > 1)

    # A prediction takes the label of its assigned true object, unless it is false.
    predicted_errors = _classify_objects(is_match.T, is_merged.T, is_split.T, "false")
    new_labels = np.arange(true_count + 1, true_count + predicted_count + 1)
    is_assigned = (is_match | is_merged | is_split)[true_indices, predicted_indices]
    new_labels[predicted_indices[is_assigned]] = true_indices[is_assigned] + 1
    return Comparison(
        true_labels=true_labels.astype(np.uint16),
        predicted_labels=np.append(0, new_labels).astype(np.uint16).take(predicted_labels),
        true_errors={
            index + 1: error for index, error in _classify_objects(is_match, is_merged, is_split, "missed").items()
        },
        predicted_errors={int(new_labels[index]): error for index, error in predicted_errors.items()},
    )


def _classify_objects(
    is_match: np.ndarray, is_merged: np.ndarray, is_split: np.ndarray, unmatched_error: str
) -> dict[int, str]:
    """Return the error of each row of the bool matrices that has one."""
    errors = np.select([is_merged.any(1), is_split.any(1), ~is_match.any(1)], ["merged", "split", unmatched_error], "")
    return {index: error for index, error in enumerate(errors.tolist()) if error}


def _mark_errors(image: np.ndarray, labels: np.ndarray, errors: dict[int, str]) -> list[Caption]:
    """Outline the objects that have an error, and return their captions."""
    for error in dict.fromkeys(errors.values()):
        is_selected = np.isin(labels, [label for label in errors if errors[label] == error])
        draw_outlines(image, labels * is_selected, ERROR_COLORS[error])
    positions = find_caption_positions(labels) if errors else {}
    return [
        Caption(position, [errors[label], errors[label][:2]], ERROR_COLORS[errors[label]])
        for label, position in positions.items()
        if label in errors
    ]
