from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, segment_blocks

from da_fusion_ros import Tracker
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.picking import PickOutcome, check_pick, select_target

LOW = Block((-0.12, 0.02, 0), (0.1, 0.06, 0.02), score=0.99)
MIDDLE = Block((0.02, -0.08, 0), (0.08, 0.05, 0.05), color=(40, 200, 40), score=0.8)
TALL = Block((0.12, 0.08, 0), (0.06, 0.06, 0.09), color=(40, 40, 200), score=0.6)
BLOCKS = [LOW, MIDDLE, TALL]
TILTED_POSE = build_camera_pose(tilt=40)


def check_change(blocks_before, blocks_after, pose_after=None):
    """The outcome for the first of `blocks_before`."""
    pose_before = build_camera_pose()
    pose_after = pose_before if pose_after is None else pose_after
    tracker = Tracker()
    untracked = segment_blocks(blocks_before)
    before = tracker.update(untracked, pose_before)
    object_id = int(before.labels[untracked.find(1).mask][0])
    after = tracker.update(segment_blocks(blocks_after, pose_after), pose_after)
    return check_pick(before, object_id, after, np.linalg.inv(pose_after) @ pose_before)


@pytest.mark.parametrize(
    ("target", "exclude", "expected_id"),
    [
        ("pick_order", (), 1),
        ("pick_order", {1}, 2),
        ("pick_order", {1, 2, 3}, None),
        ("highest", (), 3),
        ("highest", [3], 2),
        (transform_points(np.linalg.inv(TILTED_POSE), MIDDLE.center), (), 2),
        (3, (), 3),
        (np.uint16(3), [3], None),
        (9, (), None),
    ],
)
def test_target_follows_policy_and_exclusions(target, exclude, expected_id):
    result = segment_blocks(BLOCKS, TILTED_POSE)
    assert select_target(result, target, exclude) is result.find(expected_id)


def test_flagged_object_comes_last_in_every_policy():
    cut_block = replace(TALL, base=(0.31, 0.08, 0))
    result = segment_blocks([LOW, cut_block])
    assert result.find(2).truncated
    for target in ("highest", result.find(2).centroid):
        assert select_target(result, target).id == 1
        assert select_target(result, target, exclude=[1]).id == 2


def test_object_without_grasp_is_not_selected():
    post = replace(TALL, size=(0.015, 0.015, 0.09))
    assert select_target(segment_blocks([LOW, post]), "highest").id == 2
    assert select_target(segment_blocks([LOW, post], gripper="suction"), "highest").id == 1


@pytest.mark.parametrize("target", ["nearest", "", 0, True, 1.5, (1, 2), (0, 0, np.nan), ("a", "b", "c"), None])
def test_invalid_target_is_rejected(target):
    with pytest.raises(InputError, match="target must be"):
        select_target(segment_blocks([]), target)


SHEET = replace(LOW, size=(0.1, 0.06, 0.002))
THIN = replace(LOW, size=(0.1, 0.06, 0.01))
ARM = Block((-0.09, 0.02, 0.2), (0.14, 0.3, 0.03), color=(90, 90, 90), is_background=True)
CHANGES = {
    "picked": (BLOCKS, [MIDDLE, TALL], PickOutcome.GONE),
    "untouched": (BLOCKS, BLOCKS, PickOutcome.PRESENT),
    "shadowed": (BLOCKS, [replace(LOW, color=(120, 24, 24)), MIDDLE, TALL], PickOutcome.PRESENT),
    "dropped nearby": (BLOCKS, [replace(LOW, base=(-0.12, 0.08, 0)), MIDDLE, TALL], PickOutcome.MOVED),
    "under the arm": (BLOCKS, [*BLOCKS, ARM], PickOutcome.HIDDEN),
    "sheet picked": ([SHEET, TALL], [TALL], PickOutcome.GONE),
    "top of identical stack picked": ([replace(THIN, base=(-0.12, 0.02, 0.01)), THIN], [THIN], PickOutcome.GONE),
    "replaced by another": (BLOCKS, [replace(LOW, color=(200, 200, 40)), MIDDLE, TALL], PickOutcome.GONE),
}


@pytest.mark.parametrize("change", CHANGES)
def test_pick_outcome(change):
    blocks_before, blocks_after, expected = CHANGES[change]
    assert check_change(blocks_before, blocks_after) == expected


@pytest.mark.parametrize(
    ("blocks_after", "pose", "expected"),
    [
        (BLOCKS, build_camera_pose(tilt=20, roll=90), PickOutcome.PRESENT),
        ([MIDDLE, TALL], build_camera_pose(tilt=20, roll=90), PickOutcome.GONE),
        (BLOCKS, build_camera_pose(at=(0.4, 0, 0)), PickOutcome.HIDDEN),
    ],
)
def test_pick_outcome_with_moving_camera(blocks_after, pose, expected):
    assert check_change(BLOCKS, blocks_after, pose) == expected


def test_object_that_is_no_longer_reported_is_still_present():
    assert check_pick(segment_blocks(BLOCKS), 1, segment_blocks(BLOCKS, max_size=0.095)) == PickOutcome.PRESENT


def test_unknown_id_is_rejected():
    result = segment_blocks(BLOCKS)
    with pytest.raises(InputError, match="object_id 9"):
        check_pick(result, 9, result)
