from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, render_blocks, segment_blocks

from da_fusion_ros import Settings, Tracker
from da_fusion_ros.errors import InputError
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.tracking import MAX_ID

IDENTICAL_BLOCKS = [Block((x, 0, 0), (0.06, 0.06, 0.05)) for x in (-0.07, 0, 0.07)]


def track_blocks(tracker, blocks, pose=None):
    """Update `tracker` and return each block's id, or None if it is not visible."""
    result = segment_blocks(blocks, pose)
    tracked_ids = dict(zip(get_ids(result), get_ids(tracker.update(result, pose)), strict=True))
    return [tracked_ids.get(label + 1) for label in range(len(blocks))]


def test_ids_are_stable_under_label_permutation_and_removal():
    tracker = Tracker()
    first_id, second_id, third_id = track_blocks(tracker, IDENTICAL_BLOCKS)
    assert track_blocks(tracker, IDENTICAL_BLOCKS[::-1]) == [third_id, second_id, first_id]
    assert track_blocks(tracker, [IDENTICAL_BLOCKS[2], IDENTICAL_BLOCKS[0]]) == [third_id, first_id]


def test_every_output_uses_tracked_ids():
    tracker = Tracker()
    track_blocks(tracker, [Block((0.2, 0.1, 0), color=(0, 255, 0))])
    untracked = segment_blocks([Block((0, 0, 0), (0.2, 0.2, 0.03)), Block((0, 0, 0.03))])
    result = tracker.update(untracked)
    top, bottom = result.objects
    assert get_ids(result) == [2, 3]
    assert bottom.carries == bottom.covered_by == (top.id,)
    assert np.array_equal(result.labels == top.id, top.mask)
    assert np.array_equal(top.mask, untracked.objects[0].mask)
    assert set(result.scene.labels) == {0, 2, 3}
    assert set(top.cloud.labels) == {top.id}


def test_occluded_track_expires_after_max_age():
    tracker = Tracker(max_age_frames=4)
    occluder = Block((0, 0, 0.2), (0.3, 0.1, 0.03))
    initial_ids = track_blocks(tracker, IDENTICAL_BLOCKS)
    for occluded_frame_count, is_retained in ((3, True), (5, False)):
        for _ in range(occluded_frame_count):
            *hidden, occluder_id = track_blocks(tracker, [*IDENTICAL_BLOCKS, occluder])
            assert hidden == [None] * 3
            assert occluder_id not in initial_ids
        final_ids = track_blocks(tracker, IDENTICAL_BLOCKS)
        if is_retained:
            assert final_ids == initial_ids
        else:
            assert not set(final_ids) & set(initial_ids)


def test_ids_are_stable_under_camera_motion():
    tracker = Tracker()
    initial_ids = track_blocks(tracker, IDENTICAL_BLOCKS, build_camera_pose())
    for pose in (
        build_camera_pose(at=(0.07, 0, 0)),
        build_camera_pose(30, 180),
        build_camera_pose(at=(2, 0, 0)),
        build_camera_pose(10, 90, 1),
    ):
        final_ids = track_blocks(tracker, IDENTICAL_BLOCKS, pose)
    assert final_ids == initial_ids


def test_moving_object_keeps_its_id():
    tracker = Tracker()
    assert {track_blocks(tracker, [Block((0, y, 0))])[0] for y in np.arange(-0.15, 0.15, 0.05)} == {1}


def test_uncovered_identical_object_gets_new_id():
    tracker = Tracker()
    lower = Block((0, 0, 0), (0.1, 0.1, 0.02))
    upper = Block((0, 0, 0.02), (0.1, 0.1, 0.02))
    assert track_blocks(tracker, [lower, upper]) == [None, 1]
    assert track_blocks(tracker, [lower]) == [2]
    assert track_blocks(tracker, [lower, upper])[1] != 2


def test_id_is_stable_under_shadow_but_not_color_change():
    tracker = Tracker()
    white, shaded, black = (Block((0, 0, 0), (0.1, 0.1, 0.005), color=(level,) * 3) for level in (230, 140, 30))
    assert [track_blocks(tracker, [block])[0] for block in (white, shaded, white, black)] == [1, 1, 1, 2]


def test_ids_are_restored_after_masks_merge():
    tracker = Tracker()
    blocks = IDENTICAL_BLOCKS[:2]
    initial_ids = track_blocks(tracker, blocks)
    frame, masks = render_blocks(blocks)
    tracker.update(build_segmentation(frame, replace(masks, labels=np.minimum(masks.labels, 1)), Settings()))
    assert track_blocks(tracker, blocks) == initial_ids


def test_object_without_depth_keeps_its_id():
    tracker = Tracker()
    initial_ids = track_blocks(tracker, IDENTICAL_BLOCKS)
    frame, masks = render_blocks(IDENTICAL_BLOCKS)
    frame.depth[masks.labels == 2] = 0
    assert tracker.update(build_segmentation(frame, masks, Settings())).objects[-1].id == initial_ids[1]
    assert track_blocks(tracker, IDENTICAL_BLOCKS) == initial_ids


def test_id_wraparound_skips_ids_in_use():
    tracker = Tracker()
    assert track_blocks(tracker, IDENTICAL_BLOCKS[:1]) == [1]
    tracker._last_id = MAX_ID - 1
    assert track_blocks(tracker, IDENTICAL_BLOCKS) == [1, MAX_ID, 2]


def test_reset_does_not_reuse_ids():
    tracker = Tracker()
    initial_ids = track_blocks(tracker, IDENTICAL_BLOCKS)
    tracker.reset()
    assert not set(track_blocks(tracker, IDENTICAL_BLOCKS)) & set(initial_ids)


def test_missing_depth_does_not_match_near_object_to_far_track():
    tracker = Tracker()
    (far_id,) = track_blocks(tracker, [Block((0, 0, 0), (0.04, 0.04, 0.02))])
    frame, masks = render_blocks([Block((0, 0, 0.3), (0.15, 0.15, 0.03))])
    frame.depth[130:170, 180:220] = 0
    assert get_ids(tracker.update(build_segmentation(frame, masks, Settings()), build_camera_pose())) == [far_id + 1]


def test_scene_change_keeps_only_ids_of_unchanged_objects():
    tracker = Tracker()
    unchanged = Block((-0.2, 0.15, 0), color=(40, 200, 40))
    initial_ids = track_blocks(tracker, [unchanged, Block((0, 0, 0))])
    similar = Block((0.05, 0, 0), (0.16, 0.14, 0.05), color=(200, 80, 40))
    others = [Block((x, -0.15, 0), (0.05, 0.05, 0.05), color=(40, 40, 200)) for x in (-0.2, -0.1, 0, 0.1, 0.2)]
    unchanged_id, *new_ids = track_blocks(tracker, [unchanged, similar, *others])
    assert unchanged_id == initial_ids[0]
    assert not set(new_ids) & set(initial_ids)


def test_tracked_ids_include_missed_objects_until_they_expire():
    tracker = Tracker(max_age_frames=2)
    frame, masks = render_blocks([Block((-0.1, 0, 0)), Block((0.1, 0, 0))])
    tracker.update(build_segmentation(frame, masks, Settings()))
    missed = build_segmentation(frame, replace(masks, labels=masks.labels * (masks.labels == 1)), Settings())
    tracked_ids = []
    for _ in range(3):
        (kept_id,) = get_ids(tracker.update(missed))
        tracked_ids.append(tracker.tracked_ids)
    assert tracked_ids == [{1, 2}, {1, 2}, {kept_id}]
    tracker.reset()
    assert not tracker.tracked_ids


def test_frame_without_depth_leaves_the_tracker_unchanged():
    tracker = Tracker(max_age_frames=1)
    frame, masks = render_blocks([Block((-0.1, 0, 0)), Block((0.1, 0, 0))])
    result = build_segmentation(frame, masks, Settings())
    expected_ids = get_ids(tracker.update(result, build_camera_pose()))
    without_depth = build_segmentation(replace(frame, depth=frame.depth * 0), masks, Settings())
    for _ in range(3):
        with pytest.raises(InputError, match="no depth"):
            tracker.update(without_depth, build_camera_pose(at=(1, 0, 0)))
    assert get_ids(tracker.update(result)) == expected_ids


def test_ids_do_not_depend_on_the_workspace():
    tracker = Tracker(max_age_frames=1)
    blocks = [Block((-0.1, 0, 0)), Block((0.1, 0, 0))]
    (left_id,) = get_ids(tracker.update(segment_blocks(blocks, workspace="-1 0 -1 1 0 1")))
    for _ in range(3):
        result = tracker.update(segment_blocks(blocks, workspace="0 1 -1 1 0 1"))
    assert [rejected.id for rejected in result.rejected] == [left_id]
    assert get_ids(tracker.update(segment_blocks(blocks, workspace="-1 0 -1 1 0 1"))) == [left_id]
