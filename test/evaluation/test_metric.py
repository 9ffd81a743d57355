import json

import numpy as np
import pytest

from da_fusion_ros.evaluation.metric import SCORE_NAMES, average_scores, compute_scores
from da_fusion_ros.sources.images import read_image


def make_square_labels(*corners, side=20):
    labels = np.zeros((480, 640), np.uint16)
    for label, (top, left) in enumerate(corners, 1):
        labels[top : top + side, left : left + side] = label
    return labels


def test_scores_match_the_reference_evaluation(real_data):
    for name, expected in json.loads((real_data / "metric/expected.json").read_text()).items():
        images = (read_image(real_data / directory / f"{name}.png") for directory in ("metric/predicted", "osd/label"))
        assert compute_scores(*images) == pytest.approx(expected, abs=1e-5)


def test_scores_are_invariant_to_label_ids():
    true = make_square_labels((0, 0), (100, 100), (460, 620))
    assert compute_scores(np.array([0, 65535, 7, 300], np.uint16)[true], true) == dict.fromkeys(SCORE_NAMES, 1.0)


@pytest.mark.parametrize(
    ("predicted", "true", "expected"),
    [([], [(5, 5)], (1, 0, 0, 1, 0, 0, 0)), ([(5, 5)], [], (0, 1, 0, 0, 1, 0, 0)), ([], [], (1,) * 7)],
)
def test_frames_without_objects_follow_the_convention(predicted, true, expected):
    assert tuple(compute_scores(make_square_labels(*predicted), make_square_labels(*true)).values()) == expected


def test_boundary_tolerance_is_three_pixels_at_vga():
    true = make_square_labels((100, 100))
    assert compute_scores(make_square_labels((100, 103)), true)["boundary_f"] == 1
    assert compute_scores(make_square_labels((100, 104)), true)["boundary_f"] < 1


def test_pct75_threshold_is_exclusive():
    true = make_square_labels((100, 100))
    assert [compute_scores(make_square_labels((100, left)), true)["pct75"] for left in (104, 105)] == [1, 0]


def test_image_edge_is_not_a_boundary():
    assert compute_scores(np.ones((480, 640), np.uint16), make_square_labels((9, 9)))["boundary_f"] == 0


def test_average_is_computed_per_score():
    true = make_square_labels((5, 5))
    assert average_scores([compute_scores(true, true), compute_scores(make_square_labels(), true)])["overlap_f"] == 0.5
