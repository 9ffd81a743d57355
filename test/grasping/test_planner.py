"""Properties of both planners: the approach cone, the walls, clearance and independence of frames and cameras."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import CAMERA, Block, build_camera_pose, make_rotation, render_blocks, segment_blocks
from scipy.spatial.transform import Rotation

from da_fusion_ros import DaFusionError, Frame, Intrinsics, Settings
from da_fusion_ros.grasping.approach import compute_cross_products
from da_fusion_ros.grasping.gripper import build_gripper_parts
from da_fusion_ros.scene.analysis import build_segmentation

both_grippers = pytest.mark.parametrize("gripper", ["suction", "parallel"])
BOTTLE = Block((0, 0, 0), (0.05, 0.05, 0.12))
CARTON = Block((0.03, 0.02, 0), (0.1, 0.05, 0.05))
BIN_MIN = np.array([-0.2, -0.16, -0.01])
BIN_MAX = np.array([0.2, 0.16, 0.15])
BIN = "base -0.2 0.2 -0.16 0.16 -0.01 0.15"


def sample_gripper_path(grasp, settings, rng, count=3000):
    """Return (N, 3) random points in the gripper at random positions on its path. Half of them are on its surface."""
    groups = []
    for part in build_gripper_parts(settings, grasp.width):
        points = rng.uniform(-1, 1, (count, 3)).clip(-0.8, 0.8) / 0.8
        if part.shape == "cylinder":
            points[:, :2] /= np.maximum(np.hypot(*points[:, :2].T), 1)[:, None]
        points = part.center + points * part.size / 2
        points[:, 2] -= rng.uniform(-1, 1, count).clip(0) * settings.pregrasp_distance
        groups.append(points[points[:, 2] < -0.01] if part.name == "cup" else points)
    return np.concatenate(groups) @ grasp.pose[:3, :3].T + grasp.pose[:3, 3]


def generate_clutter(rng):
    blocks = []
    for _ in range(7):
        base = (*rng.uniform(-1, 1, 2) * (0.16, 0.12), rng.uniform(0, 0.03))
        blocks.append(Block(base, tuple(rng.uniform(0.035, (0.12, 0.06, 0.08))), tuple(rng.normal(0, (10, 10, 60)))))
    rod = Block(
        (*rng.uniform(-0.1, 0.1, 2), 0.14), (0.5, 0.004, 0.004), (0, 0, rng.uniform(0, 180)), is_background=True
    )
    return [*blocks, rod]


@both_grippers
def test_paths_are_clear_of_the_true_scene_and_inside_the_walls(gripper):
    settings = Settings(gripper=gripper, workspace=BIN)
    grasp_count = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        blocks = generate_clutter(rng)
        pose = build_camera_pose(rng.uniform(0, 25), rng.uniform(0, 360))
        frame, masks = render_blocks(blocks, pose)
        result = build_segmentation(frame, masks, settings, poses={"base": pose})
        for grasp in (grasp for found in result.objects for grasp in found.grasps[::3]):
            grasp_count += 1
            rotation = grasp.pose[:3, :3]
            np.testing.assert_allclose(rotation.T @ rotation, np.eye(3), atol=1e-6)
            assert np.linalg.det(rotation) > 0
            assert 0 < grasp.quality <= 1
            assert grasp.transformed(pose).pose[2, 2] < -np.cos(np.radians(45.001))

            points = sample_gripper_path(grasp.transformed(pose), settings, rng)
            assert points[:, 2].min() > 0
            for block in blocks:
                local_points = (points - block.center) @ make_rotation(*block.angles)
                assert not (np.abs(local_points) < np.divide(block.size, 2)).all(1).any()
            below_rim = points[points[:, 2] < BIN_MAX[2]]
            assert ((below_rim > BIN_MIN) & (below_rim < BIN_MAX)).all()

            optical_points = (below_rim - pose[:3, 3]) @ pose[:3, :3]
            pixels = np.rint(optical_points @ CAMERA.matrix[:2].T / optical_points[:, 2:]).astype(int)
            columns, rows = pixels[((pixels >= 0) & (pixels < (400, 300))).all(1)].T
            if len(rows) == len(pixels):
                assert (optical_points[:, 2] < frame.depth[rows, columns]).all()
    assert grasp_count > 20


@both_grippers
@pytest.mark.parametrize("seed", range(3))
def test_grasps_do_not_depend_on_the_frame_of_the_settings(gripper, seed):
    rng = np.random.default_rng(seed)
    pose = build_camera_pose(10)
    blocks = generate_clutter(rng)
    change = np.eye(4)
    change[:3, :3] = Rotation.create_group("O")[int(rng.integers(24))].as_matrix()
    change[:3, 3] = rng.uniform(-2, 2, 3)
    corners = np.array([BIN_MIN, BIN_MAX]) @ change[:3, :3].T + change[:3, 3]
    workspace = "other " + " ".join(map(str, np.sort(corners, 0).T.ravel()))
    approach = "other " + " ".join(map(str, -change[:3, 2]))
    poses = {"base": pose, "other": change @ pose}
    expected = segment_blocks(blocks, pose, poses=poses, gripper=gripper, workspace=BIN, approach="base 0 0 -1")
    result = segment_blocks(blocks, pose, poses=poses, gripper=gripper, workspace=workspace, approach=approach)
    assert result.target.id == expected.target.id
    for grasp, expected_grasp in zip(result.target.grasps, expected.target.grasps, strict=True):
        actual_pose = grasp.transformed(poses["other"]).pose
        np.testing.assert_allclose(actual_pose, change @ expected_grasp.transformed(pose).pose, atol=1e-5)


@both_grippers
@pytest.mark.parametrize(
    ("camera", "size", "roll"),
    [
        (CAMERA, (400, 300), 70),
        (CAMERA.rescale(4, 4), (1600, 1200), 180),
        (Intrinsics(400, 380, 199.5, 149.5, (-0.3, 0.1, 0.001, 0, 0)), (400, 300), 0),
        (Intrinsics(300, 300, 199.5, 149.5, (0.05, 0, 0, 0), "equidistant"), (400, 300), 0),
    ],
)
def test_best_grasp_does_not_depend_on_the_camera(gripper, camera, size, roll):
    pose = build_camera_pose(0, roll, at=(0.1, 0.02, 0))
    result = build_segmentation(*render_blocks([CARTON], pose, camera, size), Settings(gripper=gripper))
    best = result.target.grasps[0].transformed(pose)
    np.testing.assert_allclose(best.pose[:2, 3], CARTON.base[:2], atol=0.012)
    np.testing.assert_allclose(best.pose[:3, 2], (0, 0, -1), atol=0.02)


@both_grippers
@pytest.mark.parametrize("approach", ["", "base 0 1 0"])
def test_shelf_is_approached_from_the_front_and_under_its_ceiling(gripper, approach):
    pose = build_camera_pose(75, at=(0, 0, 0.06))
    settings = Settings(gripper=gripper, approach=approach, workspace="base -0.3 0.3 -0.2 0.2 0 0.17")
    result = build_segmentation(*render_blocks([BOTTLE], pose), settings, -pose[2, :3], {"base": pose})
    grasps = [grasp.transformed(pose) for grasp in result.target.grasps]
    np.testing.assert_allclose(grasps[0].pose[:3, 2], (0, 1, 0), atol=0.02)
    for grasp in grasps:
        points = sample_gripper_path(grasp, settings, np.random.default_rng(0))
        assert points[points[:, 1] > -0.2, 2].max() < 0.17


@both_grippers
def test_obstacle_on_the_approach_path_blocks_the_grasp(gripper):
    pose = build_camera_pose(40, 0, 1.0)
    blocks = [replace(CARTON, angles=(0, 0, 90)), Block((0.03, 0.02, 0.32), (0.14, 0.1, 0.01), is_background=True)]
    settings = {"gripper": gripper, "max_approach_angle": 0, "tool_length": 0.03}
    assert segment_blocks(blocks, pose, pregrasp_distance=0, **settings).target.id == 1
    assert segment_blocks(blocks, pose, pregrasp_distance=0.22, **settings).target is None


@both_grippers
def test_each_object_has_the_walls_of_its_own_compartment(gripper):
    blocks = [Block((x, 0, 0), (0.05, 0.05, 0.05)) for x in (-0.1, 0.1)]
    workspace = "base -0.13 -0.07 -0.03 0.03 -0.01 0.3; base 0 0.2 -0.1 0.1 -inf inf"
    result = segment_blocks(blocks, poses={"base": build_camera_pose()}, gripper=gripper, workspace=workspace)
    assert [result.find(id).is_pickable for id in (1, 2)] == [False, True]


@both_grippers
@pytest.mark.parametrize("distortion", [(), (-0.1, 0, 0, 0, 0)])
def test_sparse_depth_gives_grasps(gripper, distortion):
    camera = replace(CAMERA.rescale(2, 2), distortion=distortion)
    frame, masks = render_blocks([CARTON], camera=camera, size=(800, 600))
    depth = np.zeros_like(frame.depth)
    depth[1::2, 1::2] = frame.depth[1::2, 1::2]
    sparse_frame = Frame.from_arrays(frame.rgb, depth, frame.intrinsics)
    assert build_segmentation(sparse_frame, masks, Settings(gripper=gripper)).target.id == 1


@both_grippers
def test_random_labels_and_holes_raise_no_error(gripper):
    frame, masks = render_blocks([CARTON] * 12, noise=0.003)
    rng = np.random.default_rng(0)
    for label, (height, width) in enumerate([(1, 1), (1, 90), (90, 2), (4, 4), (300, 30), (20, 20), (60, 60)] * 2):
        top = rng.integers(301 - height)
        left = rng.integers(401 - width)
        masks.labels[top : top + height, left : left + width] = label % 12 + 1
    frame.depth[rng.random(frame.depth.shape) < 0.1] = 0
    result = build_segmentation(frame, masks, Settings(gripper=gripper))
    assert all(np.isfinite(grasp.pose).all() for found in result.objects for grasp in found.grasps)


@both_grippers
@pytest.mark.parametrize("side", [0.003, 0.006, 0.012])
def test_tiny_object_alone_has_no_grasp(gripper, side):
    assert segment_blocks([Block((0, 0, 0), (side, side, 0.006))], gripper=gripper).target is None


@both_grippers
def test_grasps_do_not_depend_on_the_order_of_requests(gripper):
    blocks = generate_clutter(np.random.default_rng(3))
    forward = [found.grasps for found in segment_blocks(blocks, gripper=gripper).objects]
    backward = [found.grasps for found in segment_blocks(blocks, gripper=gripper).objects[::-1]][::-1]
    assert any(forward)
    for first, second in zip(forward, backward, strict=True):
        np.testing.assert_allclose([grasp.pose for grasp in first], [grasp.pose for grasp in second], atol=1e-4)


@both_grippers
def test_min_grasp_quality_filters_grasps(gripper):
    grasps = segment_blocks([CARTON], gripper=gripper).target.grasps
    threshold = (grasps[0].quality + grasps[-1].quality) / 2
    kept = segment_blocks([CARTON], gripper=gripper, min_grasp_quality=threshold).target.grasps
    assert [grasp.quality for grasp in kept] == [grasp.quality for grasp in grasps if grasp.quality >= threshold]


def test_approach_frame_needs_a_pose():
    with pytest.raises(DaFusionError, match="approach is set in frame 'base'"):
        segment_blocks([CARTON], gripper="suction", approach="base 0 0 -1")


def test_cross_products_equal_numpy():
    first, second = np.random.default_rng(0).normal(size=(2, 5, 3))
    np.testing.assert_allclose(compute_cross_products(first, second), np.cross(first, second))
