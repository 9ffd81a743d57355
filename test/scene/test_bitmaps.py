import cv2
import numpy as np
import pytest

from da_fusion_ros.scene.bitmaps import dilate_bitmap, pack_bitmap, propagate_along_links, unpack_bitmap

HEIGHT = 83
WIDTH = 101


def unpack_image(bitmap):
    pixel_count = HEIGHT * WIDTH
    return unpack_bitmap(bitmap & ((1 << pixel_count) - 1), pixel_count).reshape(HEIGHT, WIDTH)


@pytest.mark.parametrize("pixel_count", [1, 7, 8, 9, 1000])
def test_packing_round_trips(pixel_count):
    mask = np.random.default_rng(0).random(pixel_count) < 0.5
    np.testing.assert_array_equal(unpack_bitmap(pack_bitmap(mask), pixel_count), mask)


@pytest.mark.parametrize("radius", [0, 1, 2, 3, 4, 8, 15, 20, 31])
def test_dilation_matches_opencv(radius):
    mask = np.zeros((HEIGHT, WIDTH), bool)
    # Keep clear of the left and right edges, where a bitmap wraps to the adjacent row.
    rng = np.random.default_rng(radius)
    mask[[0, *rng.integers(HEIGHT, size=3)], rng.integers(radius, WIDTH - radius, size=4)] = True
    expected = cv2.dilate(mask.view(np.uint8), np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)) > 0
    np.testing.assert_array_equal(unpack_image(dilate_bitmap(pack_bitmap(mask), radius, WIDTH)), expected)


def test_dilation_wraps_to_the_adjacent_row():
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[10, -1] = True
    dilated = unpack_image(dilate_bitmap(pack_bitmap(mask), 1, WIDTH))
    assert np.flatnonzero(dilated[:, 0]).tolist() == [10, 11, 12]


@pytest.mark.parametrize("iterations", [0, 1, 4, 20])
def test_propagation_matches_opencv_geodesic_dilation(iterations):
    rng = np.random.default_rng(iterations)
    region = rng.random((HEIGHT, WIDTH)) < 0.7
    seeds = region & (rng.random(region.shape) < 0.01)
    right_links = np.pad(region[:, :-1] & region[:, 1:], ((0, 0), (0, 1)))
    lower_links = np.pad(region[:-1] & region[1:], ((0, 1), (0, 0)))
    expected = seeds.astype(np.uint8)
    for _ in range(iterations):
        for kernel_shape in ((1, 3), (3, 1)):
            expected = cv2.dilate(expected, np.ones(kernel_shape, np.uint8)) & region
    links = {1: pack_bitmap(right_links), WIDTH: pack_bitmap(lower_links)}
    np.testing.assert_array_equal(unpack_image(propagate_along_links(pack_bitmap(seeds), links, iterations)), expected)
