import numpy as np
import pytest

from da_fusion_ros.evaluation.comparison import ERROR_COLORS, compare_labels


def parse_labels(text):
    return np.kron([[int(digit) for digit in text]], np.ones((80, 40), int)).astype(np.uint16)


@pytest.mark.parametrize(
    ("true", "predicted", "expected"),
    [
        ("1102200", "7703300", {}),
        ("1102200", "7700000", {"missed": 1}),
        ("1102200", "7703305", {"false": 1}),
        ("1122330", "7777330", {"merged": 2}),
        ("1111120", "7777770", {"merged": 2}),
        ("1111022", "7744033", {"split": 1}),
        ("1111110", "1234560", {"split": 1}),
        ("1000000", "7777700", {"missed": 1, "false": 1}),
        ("0000000", "7703300", {"false": 2}),
        ("1102200", "0000000", {"missed": 2}),
        ("0000000", "0000000", {}),
    ],
)
def test_errors_are_counted_by_kind(true, predicted, expected):
    assert (
        compare_labels(parse_labels(predicted), parse_labels(true)).count_errors()
        == dict.fromkeys(ERROR_COLORS, 0) | expected
    )


def test_matched_objects_share_colors_and_errors_are_marked():
    true = parse_labels("550990440")
    rgb = np.full((*true.shape, 3), 90, np.uint8)
    true_image, predicted_image = compare_labels(parse_labels("880220003"), true).draw_images(rgb)
    assert np.array_equal(true_image[:, :200], predicted_image[:, :200])
    assert tuple(true_image[40, 40]) != tuple(true_image[40, 160])
    assert tuple(true_image[10, 240]) == tuple(predicted_image[10, 240]) == ERROR_COLORS["missed"]
    assert tuple(predicted_image[10, 320]) == ERROR_COLORS["false"]
