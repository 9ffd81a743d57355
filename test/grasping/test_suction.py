from dataclasses import replace

import numpy as np
import pytest
from blocks import CAMERA, Block, build_camera_pose, make_rotation, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation

POSE = build_camera_pose()
DOWN = (0, 0, -1)
CARTON = Block((0.02, -0.01, 0), (0.16, 0.1, 0.05))


def plan_on_frame(frame, masks, **settings):
    result = build_segmentation(frame, masks, Settings(gripper="suction", **settings))
    return [grasp.transformed(POSE) for grasp in result.find(1).grasps]


def test_best_contact_is_the_centre_of_the_top_face():
    grasps = plan_on_frame(*render_blocks([CARTON]), pregrasp_distance=0.07)
    best = grasps[0]
    np.testing.assert_allclose(best.pose[:3, 3], (0.02, -0.01, 0.05), atol=0.003)
    np.testing.assert_allclose(best.pose[:3, 2], DOWN, atol=1e-3)
    np.testing.assert_allclose(best.pregrasp_pose[:3, 3] - best.pose[:3, 3], (0, 0, 0.07), atol=1e-4)
    np.testing.assert_array_equal(best.pregrasp_pose[:, :3], best.pose[:, :3])
    assert best.width == 0.03
    assert best.quality > 0.95
    qualities = [grasp.quality for grasp in grasps]
    assert len(qualities) > 1
    assert qualities == sorted(qualities, reverse=True)


def test_approach_follows_the_normal_of_a_tilted_face():
    best = plan_on_frame(*render_blocks([Block((0, 0, 0.02), angles=(0, 25, 0))], noise=0.0005))[0]
    np.testing.assert_allclose(best.pose[:3, 2], make_rotation(y=25) @ DOWN, atol=0.04)


def test_cone_limits_the_approach_and_excludes_steep_faces():
    scene = render_blocks([Block((0, 0, 0.02), angles=(0, 25, 0))])
    grasps = plan_on_frame(*scene, max_approach_angle=15)
    assert grasps
    assert all(grasp.pose[:3, 2] @ DOWN > np.cos(np.radians(15.001)) for grasp in grasps)
    assert plan_on_frame(*scene, max_approach_angle=5) == []


@pytest.mark.parametrize(
    ("side", "cup_diameter", "fits"), [(0.026, 0.03, False), (0.04, 0.03, True), (0.026, 0.015, True)]
)
def test_whole_cup_must_fit_on_the_face(side, cup_diameter, fits):
    scene = render_blocks([Block((0, 0, 0), (0.1, side, 0.03))])
    assert bool(plan_on_frame(*scene, cup_diameter=cup_diameter)) == fits


def test_cup_does_not_span_a_step_within_one_mask():
    frame, masks = render_blocks([Block((-0.03, 0, 0), (0.06, 0.06, 0.05)), Block((0.03, 0, 0), (0.06, 0.06, 0.06))])
    grasps = plan_on_frame(frame, replace(masks, labels=np.minimum(masks.labels, 1)))
    assert grasps
    assert all(abs(grasp.pose[0, 3]) > 0.013 for grasp in grasps)


def test_best_cup_avoids_the_seam_between_merged_cartons():
    frame, masks = render_blocks([Block((0, 0, 0), (0.12, 0.09, 0.05))])
    assert abs(plan_on_frame(frame, masks)[0].pose[0, 3]) < 0.003
    frame.rgb[:, round(CAMERA.cx)] //= 3
    assert abs(plan_on_frame(frame, masks)[0].pose[0, 3]) > 0.015


def test_cup_avoids_a_region_without_depth():
    frame, masks = render_blocks([Block((0, 0, 0), (0.16, 0.06, 0.05))])
    frame.depth[140:160, 190:210] = 0
    grasps = plan_on_frame(frame, masks)
    assert grasps
    assert all(abs(grasp.pose[0, 3]) > 0.016 + 0.013 for grasp in grasps)


def test_corrugated_surface_does_not_seal():
    frame, masks = render_blocks([CARTON])
    frame.depth[:] -= (masks.labels > 0) * 0.012 * (np.arange(400) // 8 % 2)
    assert plan_on_frame(frame, masks) == []


def test_target_is_the_first_object_with_a_grasp():
    blocks = [Block((0.15, 0, 0), (0.02, 0.02, 0.02), score=1.0), replace(CARTON, score=0.6)]
    without_gripper = segment_blocks(blocks)
    assert without_gripper.target.id == 1
    assert without_gripper.target.grasps == []
    result = segment_blocks(blocks, gripper="suction")
    assert [found.id for found in result.objects] == [1, 2]
    assert result.target.id == 2
    assert result.with_ids({1: 7, 2: 8}).target.grasps is result.target.grasps
    assert segment_blocks(blocks[:1], gripper="suction").target is None


def test_large_carton_is_held_from_above_but_not_from_the_side():
    carton = Block((0, 0, 0), (0.3, 0.3, 0.3))
    assert segment_blocks([carton], build_camera_pose(distance=1.2), gripper="suction").target.id == 1
    pose = build_camera_pose(90, distance=1.2, at=(0, 0, 0.15))
    assert segment_blocks([carton], pose, -pose[2, :3], gripper="suction").target is None
    assert segment_blocks([carton], pose, -pose[2, :3], gripper="suction", cup_diameter=0.08).target.id == 1


@pytest.mark.parametrize(("rows", "has_grasp"), [(np.s_[:0], True), (np.s_[:75], True), (np.s_[40:75], False)])
def test_path_may_leave_the_depth_view_but_not_cross_a_hole(rows, has_grasp):
    frame, masks = render_blocks([Block((0, 0, 0), (0.05, 0.05, 0.03))], build_camera_pose(45))
    frame.depth[rows] = 0
    result = build_segmentation(frame, masks, Settings(gripper="suction", max_approach_angle=0))
    assert result.find(1).is_pickable == has_grasp
