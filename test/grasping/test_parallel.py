import numpy as np
import pytest
from blocks import Block, build_camera_pose, make_rotation, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.grasping.gripper import build_gripper_parts
from da_fusion_ros.scene.analysis import build_segmentation

POSE = build_camera_pose()
BAR = Block((0, 0, 0), (0.12, 0.04, 0.05))


def plan_on_frame(frame, masks, **settings):
    result = build_segmentation(frame, masks, Settings(gripper="parallel", **settings))
    return [grasp.transformed(POSE) for grasp in result.find(1).grasps]


@pytest.mark.parametrize("yaw", [0, 37, 100])
def test_fingers_close_across_the_short_side(yaw):
    best = plan_on_frame(*render_blocks([Block((0.03, 0.02, 0), BAR.size, (0, 0, yaw))], noise=0.0005))[0]
    assert abs(best.pose[:3, 1] @ make_rotation(z=yaw)[:, 1]) > np.cos(np.radians(3))
    np.testing.assert_allclose(best.pose[:3, 2], (0, 0, -1), atol=0.02)
    np.testing.assert_allclose(best.pose[:2, 3], (0.03, 0.02), atol=0.004)
    assert 0.011 < best.pose[2, 3] < 0.04
    assert 0.046 < best.width <= 0.085


def test_object_must_fit_in_the_opening():
    scene = render_blocks([Block((0, 0, 0), (0.1, 0.1, 0.05))])
    assert plan_on_frame(*scene) == []
    assert 0.1 < plan_on_frame(*scene, max_opening=0.14)[0].width <= 0.14


def test_fingers_need_room_beside_the_object():
    neighbors = [Block((0, y, 0), BAR.size) for y in (-0.046, 0.046)]
    assert plan_on_frame(*render_blocks([BAR, *neighbors])) == []


def test_neighbors_select_the_closing_direction():
    neighbors = [Block((0, y, 0), (0.06, 0.04, 0.05)) for y in (-0.043, 0.043)]
    best = plan_on_frame(*render_blocks([Block((0, 0, 0), (0.06, 0.04, 0.05)), *neighbors]))[0]
    assert abs(best.pose[0, 1]) > 0.99


def test_faces_outside_the_friction_cone_are_not_grasped():
    frame, masks = render_blocks([Block((0, 0, 0), (0.2, 0.2, 0.002))])
    rows, columns = np.indices(masks.labels.shape)
    heights = np.maximum(0.03 - 0.00175 * np.hypot(rows - 150, columns - 200), 0)  # A cone with 45 degree sides.
    frame.depth[:] = 0.7 - heights
    masks.labels[:] = heights > 0
    assert plan_on_frame(frame, masks) == []


def test_fingers_do_not_enter_space_without_depth():
    frame, masks = render_blocks([BAR])
    frame.depth[163:200, 150:250] = 0
    assert plan_on_frame(frame, masks) == []


def test_fingers_do_not_enter_occluded_space():
    pose = build_camera_pose(50)
    across_view = Block((0, 0, 0), BAR.size)
    along_view = Block((0, 0, 0), BAR.size, (0, 0, 90))
    settings = {"gripper": "parallel", "max_approach_angle": 0}
    assert segment_blocks([across_view], pose, **settings).target is None
    assert segment_blocks([along_view], pose, **settings).target.id == 1


def test_gripper_parts_leave_the_opening_between_the_fingers():
    left, right, body = build_gripper_parts(Settings(gripper="parallel"), 0.05)
    assert left.center[1] + left.size[1] / 2 == pytest.approx(-0.025)
    assert right.center[1] - right.size[1] / 2 == pytest.approx(0.025)
    assert body.center[2] + body.size[2] / 2 == pytest.approx(left.center[2] - left.size[2] / 2)
    assert build_gripper_parts(Settings(), 0.05) == []
