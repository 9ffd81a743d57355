from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("yourdfpy")

import trimesh
from blocks import Block, build_camera_pose, render_blocks
from cell_scenes import (
    FLOOR_HEIGHT,
    REACHING_JOINT_ANGLES,
    TOTE_CAMERA_POSE,
    UR5E_CYLINDERS,
    build_arm_blocks,
    build_pose,
    build_tote,
    build_ur5e_urdf,
    compute_link_poses,
    fit_cell,
    format_joint,
    get_camera_poses,
)

from da_fusion_ros.cell.robot import RobotModel
from da_fusion_ros.errors import InputError

CAMERA_POSE = build_camera_pose(distance=1.3)
CARTON = Block((0.15, 0.1, 0))
LINK_POSES = compute_link_poses()
TABLE_ELEMENTS = (
    '<link name="table"><collision><geometry><box size="2 2 0.01"/></geometry></collision></link>'
    + format_joint("base_link", "table", "fixed")
)


@pytest.fixture(scope="module")
def robot():
    return RobotModel(build_ur5e_urdf(TABLE_ELEMENTS))


def build_mesh_urdf(filename, scale="1 1 1"):
    geometry = f'<geometry><mesh filename="{filename}" scale="{scale}"/></geometry>'
    return f'<robot name="tool"><link name="tool"><visual>{geometry}</visual></link></robot>'


def test_static_links_are_not_masked(robot):
    assert set(robot.links) == set(UR5E_CYLINDERS)


@pytest.mark.parametrize("seed", range(4))
def test_every_link_is_found_despite_a_calibration_error(robot, seed):
    link_poses = compute_link_poses(REACHING_JOINT_ANGLES + np.random.default_rng(seed).uniform(-0.3, 0.3, 6))
    frame, masks = render_blocks([CARTON, *build_arm_blocks(link_poses)], CAMERA_POSE, noise=0.002)
    poses = get_camera_poses(link_poses, build_pose((0.006, -0.006, 0.004)) @ CAMERA_POSE)
    _, fractions = robot.locate_links(poses, 0.02).remove_from_masks(frame, masks)
    arm_labels = np.unique(masks.labels[masks.labels > 1])
    assert len(arm_labels) >= 5
    assert fractions[arm_labels].min() > 0.95
    assert fractions[1] == 0


def test_link_without_depth_is_found_by_its_outline(robot):
    frame, masks = render_blocks([CARTON, *build_arm_blocks(LINK_POSES)], CAMERA_POSE)
    frame.depth[masks.labels > 0] = 0
    _, fractions = robot.locate_links(get_camera_poses(LINK_POSES, CAMERA_POSE), 0.02).remove_from_masks(frame, masks)
    assert fractions[np.unique(masks.labels[masks.labels > 1])].min() > 0.9
    assert fractions[1] == 0


def test_mask_that_spans_an_object_and_the_arm_loses_the_arm(robot):
    frame, masks = render_blocks([Block((0, 0, 0), (0.7, 0.6, 0.03)), *build_arm_blocks(LINK_POSES)], CAMERA_POSE)
    merged = replace(masks, labels=masks.labels.clip(0, 1))
    trimmed, _ = robot.locate_links(get_camera_poses(LINK_POSES, CAMERA_POSE), 0.02).remove_from_masks(frame, merged)
    assert np.array_equal(trimmed.labels == 1, masks.labels == 1)


def test_arm_is_rejected_and_hides_the_floor(tmp_path, segment_with_masks):
    settings = fit_cell(tmp_path, build_tote()) | {"robot_description": str(tmp_path / "robot.urdf")}
    (tmp_path / "robot.urdf").write_text(build_ur5e_urdf())
    link_poses = compute_link_poses(base_position=(-0.55, 0, -FLOOR_HEIGHT - 0.1))
    poses = get_camera_poses(link_poses, TOTE_CAMERA_POSE) | {"base_link": TOTE_CAMERA_POSE}
    scene = render_blocks([*build_arm_blocks(link_poses), *build_tote()], TOTE_CAMERA_POSE)
    result = segment_with_masks(*scene, poses, **settings)
    assert "all part of the robot; the container may not be empty" in result.summary


def test_missing_pose_is_an_error(robot):
    poses = get_camera_poses(LINK_POSES, CAMERA_POSE)
    del poses["forearm_link"]
    with pytest.raises(InputError, match=r"cannot be masked.* forearm_link"):
        robot.locate_links(poses, 0.02)


def test_topic_without_a_description_is_an_error(segment_with_masks):
    with pytest.raises(InputError, match="names a topic"):
        segment_with_masks(*render_blocks([]), {}, robot_description="/robot_description")


@pytest.mark.filterwarnings("ignore::DeprecationWarning:collada")
@pytest.mark.parametrize("filename", ["package://tools/cup.stl", "file://{root}/share/tools/cup.stl", "tools/cup.dae"])
def test_meshes_are_found_and_scaled(tmp_path, monkeypatch, filename):
    (tmp_path / "share/tools").mkdir(parents=True)
    for suffix in ("stl", "dae"):
        trimesh.creation.box((100, 40, 20)).export(tmp_path / f"share/tools/cup.{suffix}")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path))
    directory = tmp_path / "share" if filename.startswith("tools") else None
    model = RobotModel(build_mesh_urdf(filename.format(root=tmp_path), "0.001 0.001 0.001"), directory)
    assert model.links["tool"].bounds[1] == pytest.approx((0.05, 0.02, 0.01))


@pytest.mark.parametrize(
    ("description", "message"),
    [
        (build_mesh_urdf("package://absent/cup.stl"), "link tool: the mesh package://absent/cup.stl is not found"),
        (build_mesh_urdf("large.stl"), "a scale of 0.001"),
        (build_mesh_urdf("corrupt.stl"), "corrupt.stl (cannot be read|has no triangles)"),
        (build_ur5e_urdf()[:900], "not valid XML"),
        (build_mesh_urdf("${name}.stl"), "is xacro"),
        ("<sdf/>", "root element is <robot>"),
        ('<robot name="bare"><link name="tool"/></robot>', "no moving link"),
    ],
    ids=["missing", "millimetres", "corrupt", "truncated", "xacro", "sdf", "bare"],
)
def test_unusable_description_is_an_error(tmp_path, description, message):
    trimesh.creation.box((100, 40, 20)).export(tmp_path / "large.stl")
    (tmp_path / "corrupt.stl").write_text("no mesh")
    with pytest.raises(InputError, match=message):
        RobotModel(description, tmp_path)
