from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, make_rotation, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation


@pytest.mark.parametrize("seed", range(12))
def test_box_extends_to_floor_from_any_view(seed):
    rng = np.random.default_rng(seed)
    block = Block((0.02, 0, 0), rng.uniform((0.1, 0.04, 0.02), (0.2, 0.08, 0.15)), (0, 0, rng.uniform(0, 180)))
    pose = build_camera_pose(seed * 6, rng.uniform(0, 360))
    box = build_segmentation(*render_blocks([block], pose, noise=0.001), Settings()).objects[0].box.transformed(pose)
    assert np.allclose(box.size, block.size, atol=0.005)
    assert np.allclose(box.center, block.center, atol=0.004)
    assert abs(box.rotation[:, 0] @ make_rotation(*block.angles)[:, 0]) > 0.998
    assert box.rotation[2, 2] > 0.999
    assert np.linalg.det(box.rotation) == pytest.approx(1)


@pytest.mark.parametrize(
    ("tilt", "support_size"), [(0, (0.2, 0.2, 0.06)), (50, (0.2, 0.2, 0.06)), (60, (0.1, 0.06, 0.06))]
)
def test_stacked_box_extends_to_its_support(tilt, support_size):
    pose = build_camera_pose(tilt)
    box = segment_blocks([Block((0, 0, 0), support_size), Block((0, 0, 0.06))], pose).find(2).box.transformed(pose)
    assert box.corners[:, 2].min() == pytest.approx(0.06, abs=0.005)


def test_tilted_object_gets_tilted_box():
    block = Block((0, 0, 0.04), (0.16, 0.1, 0.03), (0, 30, 0))
    pose = build_camera_pose()
    box = segment_blocks([block], pose).objects[0].box.transformed(pose)
    assert box.rotation[:, 2] @ make_rotation(*block.angles)[:, 2] > 0.995
    assert np.allclose(box.size, block.size, atol=0.006)


def test_gravity_overrides_dominant_plane():
    wall = Block((0, 0.15, 0), (2, 0.02, 1), is_background=True)
    blocks = [Block((0, 0, 0), (0.14, 0.1, 0.06)), Block((0, 0, 0.06), (0.08, 0.06, 0.07), (0, 0, 30)), wall]
    pose = build_camera_pose(75, at=(0, 0, 0.06))
    frame, masks = render_blocks(blocks, pose)
    result = build_segmentation(
        frame, replace(masks, plane=np.float32(-pose[1])), Settings(), gravity=-9.81 * pose[2, :3]
    )
    box = result.find(2).box.transformed(pose)
    assert box.rotation[2, 2] > 0.999
    assert np.allclose(box.size, blocks[1].size, atol=0.005)
    assert result.find(1).carries == (2,)


def test_box_of_overhanging_object_ends_at_the_table():
    table = Block((-0.15, 0, 0), (0.32, 0.4, 0.5), is_background=True)
    result = segment_blocks([Block((0.01, 0, 0.5), (0.1, 0.1, 0.04)), table], build_camera_pose(distance=1.1))
    assert result.objects[0].box.size == pytest.approx([0.1, 0.1, 0.04], abs=0.004)
