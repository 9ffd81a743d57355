import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.errors import InputError
from da_fusion_ros.scene.analysis import build_segmentation

ROW = [Block((-0.2, 0, 0), (0.03, 0.03, 0.03)), Block((0, 0, 0)), Block((0.15, 0, 0), (0.06, 0.25, 0.2))]


@pytest.mark.parametrize(
    ("settings", "expected_ids"),
    [
        ({}, [1, 2, 3]),
        ({"min_depth": 0.6}, [1, 2]),
        ({"max_depth": 0.6}, [3]),
        ({"min_size": 0.05}, [2, 3]),
        ({"max_size": 0.2}, [1, 2]),
        ({"workspace": "-0.1 1 -1 1 0 1"}, [2, 3]),
        ({"excluded": "-0.3 -0.1 -1 1 0 1; 0.1 0.3 -1 1 0 1"}, [2]),
    ],
)
def test_filters_remove_whole_objects(settings, expected_ids):
    result = segment_blocks(ROW, **settings)
    unfiltered = segment_blocks(ROW)
    assert sorted(get_ids(result)) == expected_ids
    assert np.array_equal(result.labels, unfiltered.labels * np.isin(unfiltered.labels, expected_ids))
    assert set(result.scene.labels) <= {0, *expected_ids}
    if "max_depth" not in settings:  # A filtered object remains in the scene cloud.
        assert len(result.scene) == len(unfiltered.scene)


@pytest.mark.parametrize(("tilt", "roll", "distance"), [(0, 0, 0.7), (30, 180, 0.8), (45, 90, 1.5)])
def test_workspace_in_robot_frame_is_view_independent(tilt, roll, distance):
    pose = build_camera_pose(tilt, roll, distance)
    assert get_ids(segment_blocks(ROW, pose, poses={"base": pose}, workspace="base -0.1 0.1 -0.1 0.1 -0.01 0.3")) == [2]


def test_objects_outside_workspace_give_empty_result():
    result = segment_blocks(ROW, poses={"base": build_camera_pose()}, workspace="base -1 1 0.2 0.5 0 1")
    assert result.objects == []
    assert not result.labels.any()


def test_object_without_depth_uses_surrounding_depth():
    frame, masks = render_blocks(ROW)
    frame.depth[masks.labels > 0] = 0
    assert get_ids(build_segmentation(frame, masks, Settings(workspace="-0.1 0.1 -0.1 0.1 0.5 0.8"))) == [2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "'base', but the camera's pose in it was not given"),
        ({"poses": {"base": np.eye(3)}}, "4x4"),
        ({"poses": {"base": build_camera_pose().T}}, "rigid"),
        ({"gravity": (0, 0, 0)}, "gravity"),
    ],
)
def test_invalid_pose_or_gravity_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        segment_blocks([], workspace="base 0 1 0 1 0 1", **arguments)
