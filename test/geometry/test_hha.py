import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from da_fusion_ros.geometry.hha import HHA, HHASettings
from da_fusion_ros.intrinsics import Intrinsics

SIZE = (320, 224)
RAYS = Intrinsics(280, 262, 158, 113).get_rays(*SIZE)
BOX = np.array([[-0.05, -0.05, 0], [0.05, 0.05, 0.1]])


def render_box_on_floor(pitch, roll, distance):
    """Return exact depth, each pixel's height, and the up vector in the optical frame."""
    rotation = cv2.Rodrigues(np.array([-np.radians(90 + pitch), 0, 0]))[0]
    rotation = rotation @ cv2.Rodrigues(np.array([0, 0, np.radians(roll)]))[0]
    camera_position = np.array([0, 0, 0.05]) - distance * rotation[:, 2]
    directions = np.dstack([*RAYS, np.ones_like(RAYS[0])]) @ rotation.T + 1e-12
    slabs = (BOX[:, None, None] - camera_position) / directions
    entry_depth, exit_depth = slabs.min(0).max(2), slabs.max(0).min(2)
    depth = np.where(entry_depth < exit_depth, entry_depth, -camera_position[2] / directions[..., 2])
    depth = np.where((depth > 0) & (depth < 4), depth, 0)
    return depth.astype(np.float32), camera_position[2] + depth * directions[..., 2], rotation[2]


def encode_depth(depth):
    hha, plane = HHA(SIZE, HHASettings())(torch.tensor(depth)[None, None], torch.tensor(RAYS)[None])
    return hha[0].numpy(), plane[0].numpy()


def erode_mask(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((5, 5), np.uint8)) > 0


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.floats(15, 90), st.floats(-180, 180), st.floats(0.4, 1.5))
def test_height_and_angle_are_correct_for_any_pitch_roll_and_distance(pitch, roll, distance):
    depth, height, up = render_box_on_floor(pitch, roll, distance)
    hha, plane = encode_depth(depth)
    assert plane[:3] @ up > np.cos(np.radians(0.2))
    near = (depth > 0) & (depth < 2)
    assert np.abs(np.sinh(2 * hha[1]) * HHASettings.height_unit - height)[near].max() < 0.002
    assert np.abs(hha[2][erode_mask(near & (np.abs(height) < 1e-6))] - 1).max() < 0.01
    assert np.abs(hha[2][erode_mask((height > 0.005) & (height < 0.095))]).max(initial=0) < 0.02


def test_a_box_top_differs_from_the_floor_from_overhead():
    hha, _ = encode_depth(render_box_on_floor(90, 0, 0.75)[0])
    assert hha[:3, 113, 158] == pytest.approx([3 * (0.8 / 0.7 - 1), np.arcsinh(0.1 / 0.015) / 2, 1], abs=0.03)
    assert hha[:3, 20, 20] == pytest.approx([0, 0, 1], abs=0.03)


def test_holes_are_zero_and_do_not_affect_their_neighbours():
    depth, height, up = render_box_on_floor(50, 20, 0.8)
    valid = np.random.default_rng(0).random(depth.shape) > 0.3
    hha, plane = encode_depth(depth * valid)
    assert not hha[:, ~valid].any()
    assert plane[:3] == pytest.approx(up, abs=0.005)
    assert np.percentile(hha[2][valid & erode_mask(np.abs(height) < 1e-6)], 5) > 0.999


@pytest.mark.parametrize("pixel_count", [0, 1, 2, 40])
def test_sparse_depth_gives_finite_values(pixel_count):
    depth = np.zeros(SIZE[::-1], np.float32)
    depth[100, 100 : 100 + pixel_count] = 0.7
    hha, plane = encode_depth(depth)
    assert np.isfinite(hha).all()
    assert np.linalg.norm(plane[:3]) == pytest.approx(1, abs=1e-4)
