import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, segment_blocks

STACK = [
    Block((0, 0, 0), (0.2, 0.16, 0.04), score=0.99),
    Block((0, 0, 0.04), (0.13, 0.1, 0.02), score=0.9),
    Block((0, 0, 0.06), (0.06, 0.05, 0.01), score=0.6),
]


@pytest.mark.parametrize(("tilt", "roll"), [(0, 0), (30, 90), (55, 180)])
def test_stack_is_ordered_top_first(tilt, roll):
    result = segment_blocks(STACK, build_camera_pose(tilt, roll))
    assert result.target.id == 3
    assert [result.find(id).carries for id in (1, 2, 3)] == [(2,), (3,), ()]
    assert 2 in result.find(1).covered_by
    assert result.target.covered_by == ()


def test_uncovered_objects_are_ordered_by_score():
    result = segment_blocks([Block((x, 0, 0), score=score) for x, score in ((-0.2, 0.6), (0, 0.9), (0.2, 0.8))])
    assert get_ids(result) == [2, 3, 1]


def test_occluder_covers_without_resting():
    result = segment_blocks(
        [Block((0, 0.1, 0), (0.2, 0.05, 0.1)), Block((0, 0, 0), (0.06, 0.05, 0.15), score=0.6)], build_camera_pose(60)
    )
    assert get_ids(result) == [2, 1]
    assert result.find(1).covered_by == (2,)
    assert result.find(1).carries == result.find(2).carries == ()


def test_empty_scene_has_no_target():
    result = segment_blocks([])
    assert result.objects == []
    assert result.target is None
    assert not result.labels.any()
    assert len(result.obstacles(None)) == result.labels.size


def test_excluded_object_still_affects_pick_order():
    blocks = [Block((0, 0, 0), score=0.99), Block((0.2, 0, 0), score=0.6), Block((0, 0, 0.15), (0.03, 0.2, 0.03))]
    tool = np.eye(4)
    tool[2, 3] = -0.53
    result = segment_blocks(blocks, poses={"tool0": tool}, excluded="tool0 -0.05 0.05 -0.15 0.15 -0.05 0.05")
    assert get_ids(result) == [2, 1]
    assert result.find(1).covered_by == ()
