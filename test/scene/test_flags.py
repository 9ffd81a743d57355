import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation

WHOLE = Block((0, 0, 0), score=0.6)


@pytest.mark.parametrize("base", [(-0.32, 0, 0), (0.32, 0, 0), (0, 0.24, 0), (0, -0.24, 0)])
def test_object_cut_by_the_image_border_is_flagged_and_picked_last(base):
    result = segment_blocks([Block(base, score=0.99), WHOLE])
    assert [(found.id, found.flags) for found in result.objects] == [(2, ()), (1, ("truncated",))]


def test_object_near_the_image_border_is_not_flagged():
    result = segment_blocks([Block((0.27, 0, 0))])
    assert result.labels[:, -5].any()
    assert not result.objects[0].truncated


def test_object_cut_by_the_depth_view_is_flagged():
    frame, masks = render_blocks([Block((0.25, 0, 0), score=0.99), WHOLE])
    frame.depth[:, 360:] = 0
    assert [found.truncated for found in build_segmentation(frame, masks, Settings()).objects] == [False, True]


def test_object_cut_by_the_workspace_is_flagged():
    result = segment_blocks([Block((0.2, 0, 0), score=0.99), WHOLE], workspace="-1 0.22 -1 1 0 1")
    assert [(found.id, found.truncated) for found in result.objects] == [(2, False), (1, True)]


@pytest.mark.parametrize("tilt", [0, 45])
@pytest.mark.parametrize("support_height", [0, 0.08])
@pytest.mark.parametrize("has_dropouts", [False, True])
def test_object_with_the_depth_of_its_support_is_flagged_and_picked_last(tilt, support_height, has_dropouts):
    pose = build_camera_pose(tilt)
    others = [Block((-0.15, 0, 0), score=0.6), Block((0.15, 0.03, 0), (0.2, 0.3, support_height), is_background=True)]
    frame, masks = render_blocks([*others, Block((0.15, 0, support_height), score=0.99)], pose, noise=0.001)
    is_clear = masks.labels == 3
    if has_dropouts:  # A third each of right depth, no depth and the support's depth.
        columns = np.nonzero(is_clear)[1]
        first, second = np.quantile(columns, [1 / 3, 2 / 3])
        frame.depth[is_clear & (np.arange(400) < first)] = 0
        is_clear &= np.arange(400) > second
    frame.depth[is_clear] = render_blocks(others, pose, noise=0.001)[0].depth[is_clear]
    result = build_segmentation(frame, masks, Settings())
    assert [(found.id, found.unreliable_depth) for found in result.objects] == [(1, False), (3, True)]


def test_thin_flush_recessed_and_dark_objects_are_not_flagged():
    thin = Block((-0.2, 0.1, 0), (0.08, 0.05, 0.003))
    dark = Block((-0.2, -0.1, 0))
    flush = [Block((x, y, 0), (0.06, 0.06, 0.05)) for x in (-0.06, 0, 0.06) for y in (-0.06, 0, 0.06)]
    frame, masks = render_blocks([thin, dark, Block((0.2, 0, 0)), *flush], noise=0.0005)
    frame.depth[(masks.labels == 2) & (np.arange(400) < 75)] = 0
    frame.depth[masks.labels == 3] = 0.73
    result = build_segmentation(frame, masks, Settings())
    assert len(get_ids(result)) == 12
    assert not any(found.unreliable_depth for found in result.objects)
