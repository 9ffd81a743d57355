from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, render_blocks

from da_fusion_ros import Intrinsics, Settings, Tracker
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.projection import find_source_pixels
from da_fusion_ros.scene.sparse_depth import DepthBlocks

POSE = build_camera_pose(40)
STACK = [Block((0, 0, 0), (0.2, 0.16, 0.04)), Block((0, 0, 0.04), angles=(0, 0, 30)), Block((0.22, 0, 0))]
FRAME, MASKS = render_blocks(STACK, POSE, Intrinsics(640, 640, 319.5, 239.5), (640, 480))
DENSE = build_segmentation(FRAME, MASKS, Settings())


def sample_depth(row_spacing, column_spacing, offset):
    pixels = np.ix_(np.arange(offset, 480, row_spacing).astype(int), np.arange(offset, 640, column_spacing).astype(int))
    depth = np.zeros_like(FRAME.depth)
    depth[pixels] = FRAME.depth[pixels]
    return depth


@pytest.mark.parametrize(
    "pattern", [(2, 2, 0), (2, 2, 1), (3, 3, 1), (4, 4, 3), (2, 1, 1), (1, 2, 1), (1.5, 1.5, 0), (2.4, 2.4, 0)]
)
def test_sparse_depth_gives_the_result_of_dense_depth(pattern):
    frame = replace(FRAME, depth=sample_depth(*pattern))
    result = build_segmentation(frame, MASKS, Settings(normals=True))
    assert result.target.id in (2, 3)
    assert len(result.scene) > 0.95 * np.count_nonzero(frame.depth)
    assert np.array_equal(result.scene.points[:, 2], frame.depth.take(find_source_pixels(frame, result.scene.points)))
    assert np.median(result.background.transformed(POSE).normals[:, 2]) > 0.99
    for expected in DENSE.objects:
        found = result.find(expected.id)
        assert (found.flags, found.carries) == ((), expected.carries)
        assert found.depth_share > 0.95
        assert found.centroid == pytest.approx(expected.centroid, abs=0.003)
        assert found.box.size == pytest.approx(expected.box.size, abs=0.008)
    tracker = Tracker()
    assert get_ids(tracker.update(result)) == get_ids(tracker.update(result))


@pytest.mark.parametrize("spacing", range(1, 9))
def test_block_size_equals_the_spacing_at_every_offset(spacing):
    assert {DepthBlocks(sample_depth(spacing, spacing, offset)).size for offset in range(spacing)} == {spacing}
