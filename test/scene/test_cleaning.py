from dataclasses import replace

import cv2
import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.cleaning import compute_clean_mask, compute_clean_rows


def dilate_masks(masks, pixels):
    return replace(masks, labels=cv2.dilate(masks.labels, np.ones((2 * pixels + 1,) * 2, np.uint8)))


@pytest.mark.parametrize("width", [0.08, 0.003])
def test_mask_bleed_changes_neither_cloud_nor_box(width):
    frame, masks = render_blocks(
        [Block((0, 0, 0.5), (0.15, width, 0.002), (0, 0, 20))], build_camera_pose(distance=1.1)
    )
    exact, dilated = (
        build_segmentation(frame, variant, Settings()).objects[0] for variant in (masks, dilate_masks(masks, 2))
    )
    assert dilated.points[:, 2].max() < 0.61
    assert len(dilated.points) >= 0.9 * exact.mask.sum()
    assert np.allclose(dilated.box.size, exact.box.size, atol=0.003)


def test_flying_pixels_are_removed():
    frame, masks = render_blocks([Block((0, 0, 0.2), (0.1, 0.1, 0.002), (0, 0, 20))])
    blurred = replace(frame, depth=cv2.blur(frame.depth, (3, 3)))
    depth = build_segmentation(blurred, masks, Settings()).scene.points[:, 2]
    assert ((blurred.depth > 0.51) & (blurred.depth < 0.69)).sum() > 500
    assert ((depth > 0.51) & (depth < 0.69)).sum() < 10
    assert len(depth) > 0.98 * frame.depth.size


@pytest.mark.parametrize("height", [0.001, 0.1])
def test_thin_object_keeps_its_points(height):
    (wire,) = segment_blocks([Block((0, 0, height), (0.2, 0.003, 0.001), (0, 0, 25))]).objects
    assert len(wire.points) > 0.9 * wire.mask.sum() > 100


@pytest.mark.parametrize("seed", range(10))
def test_cleaning_a_row_range_matches_cleaning_the_image(seed):
    rng = np.random.default_rng(seed)
    labels, depth = (
        cv2.resize(coarse, (80, 200), interpolation=cv2.INTER_NEAREST)
        for coarse in (rng.integers(3, size=(17, 7), dtype=np.uint16), rng.uniform(0.5, 0.53, (23, 9)).astype("f4"))
    )
    depth *= rng.random(depth.shape) < 0.95
    focal = rng.choice([500, 1600])
    rows = slice(*np.sort(rng.integers(201, size=2)))
    assert np.array_equal(
        compute_clean_rows(depth, labels, focal, 3, rows), compute_clean_mask(depth, labels, focal, 3)[rows]
    )
