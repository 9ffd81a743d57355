from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks

from da_fusion_ros import Settings
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.reflections import remove_reflections
from da_fusion_ros.scene.subsampling import SubsampledScene

CARTON = Block((0, 0, 0), (0.1, 0.05, 0.12))
NEIGHBORS = [Block((-0.15, 0, 0)), Block((0.15, 0, 0))]
ELEVATION_M = 0.3
"""Scenes that have parts below the support are rendered this far above the renderer's floor."""


def render_reflection(blocks, pose, is_floor_measured):
    """Render `blocks` on a mirror. The first one's mask and depth include its dimmer reflection."""
    frame, masks = render_blocks(blocks, pose, noise=0.0005)
    raised_pose = pose.copy()
    raised_pose[2, 3] += ELEVATION_M
    mirror_image = replace(blocks[0], base=(0, 0, ELEVATION_M - blocks[0].size[2]))
    mirror_frame, mirror_masks = render_blocks([mirror_image], raised_pose)
    if not is_floor_measured:
        frame.depth[masks.labels == 0] = 0
    is_reflection = (mirror_masks.labels == 1) & (masks.labels == 0)
    frame.depth[is_reflection] = mirror_frame.depth[is_reflection]
    frame.rgb[is_reflection] = mirror_frame.rgb[is_reflection] * 0.7
    masks.labels[is_reflection] = 1
    return frame, masks


@pytest.mark.parametrize(("tilt", "roll"), [(50, 0), (70, 0), (60, 90), (60, 180)])
@pytest.mark.parametrize("is_floor_measured", [True, False])
def test_cloud_and_box_end_at_a_glossy_support(tilt, roll, is_floor_measured):
    pose = build_camera_pose(tilt, roll)
    frame, masks = render_reflection([CARTON, *NEIGHBORS], pose, is_floor_measured)
    original_depth = frame.depth.copy()
    result = build_segmentation(frame, masks, Settings(), gravity=-pose[2, :3])
    carton = result.find(1)
    assert transform_points(pose, carton.points)[:, 2].min() == pytest.approx(0, abs=0.007)
    assert carton.box.transformed(pose).corners[:, 2].min() == pytest.approx(0, abs=0.007)
    assert carton.flags == ()
    assert np.array_equal(result.labels, masks.labels)
    assert np.array_equal(result.frame.depth, original_depth)


def test_reflection_does_not_count_against_the_workspace_or_the_size():
    pose = build_camera_pose(70)
    settings = Settings(workspace="base -1 1 -1 1 -0.005 1", max_size=0.15)
    result = build_segmentation(*render_reflection([CARTON], pose, True), settings, poses={"base": pose})
    assert result.target.flags == ()


@pytest.mark.parametrize("tilt", [0, 30, 50, 70])
@pytest.mark.parametrize("is_bin_measured", [True, False])
def test_table_around_a_deeper_bin_removes_no_point(tilt, is_bin_measured):
    pose = build_camera_pose(tilt, at=(0, 0, 0.1))
    table = [
        Block((x, y, 0), (width, length, 0.1), is_background=True)
        for x, y, width, length in [(-0.4, 0, 0.5, 1), (0.4, 0, 0.5, 1), (0, -0.35, 0.3, 0.3), (0, 0.35, 0.3, 0.3)]
    ]
    on_table = [Block((x, 0, 0.1)) for x in (-0.22, 0.22)]
    frame, masks = render_blocks([Block((0, 0.05, 0), (0.1, 0.05, 0.22)), *on_table, *table], pose)
    masks.plane[3] -= 0.1
    if not is_bin_measured:
        rays = np.stack([*frame.intrinsics.get_rays(400, 300), np.ones((300, 400))], 2)
        frame.depth[(masks.labels == 0) & (frame.depth * (rays @ masks.plane[:3]) + masks.plane[3] < -0.001)] = 0
    scene = SubsampledScene(frame, masks, pose[2, :3])
    assert remove_reflections(scene, is_gravity_known=False) is None


@pytest.mark.parametrize("plane", [(0, 0, -1, 0.69), (1, 0, 0, 0), (0, -0.866, -0.5, 0.29)])
def test_wrong_dominant_plane_through_an_object_removes_no_point(plane):
    frame, masks = render_blocks([CARTON, *NEIGHBORS], build_camera_pose(60))
    expected = build_segmentation(frame, masks, Settings())
    result = build_segmentation(frame, replace(masks, plane=np.float32(plane)), Settings())
    assert np.array_equal(result.clean_images()[1], expected.clean_images()[1])


def test_carton_that_dips_between_undetected_cartons_keeps_its_points():
    sides = [Block((x, 0, 0), (0.2, 0.5, 0.1), is_background=True) for x in (-0.13, 0.13)]
    tilted = Block((0, 0, 0.08), (0.06, 0.25, 0.02), (35, 0, 0))
    carton = build_segmentation(*render_blocks([tilted, *sides], build_camera_pose(30)), Settings()).find(1)
    assert len(carton.points) > 0.95 * carton.mask.sum()
