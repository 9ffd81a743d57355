import numpy as np
import pytest
from blocks import CAMERA, Block, build_camera_pose, render_blocks, segment_blocks
from PIL import Image
from scipy.io import loadmat
from scipy.spatial import KDTree

from da_fusion_ros import Intrinsics, Settings
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.exports import write_contact_graspnet, write_graspnet

BLOCKS = [Block((-0.22, 0.14, 0)), Block((0.1, 0, 0), color=(0, 0, 250))]
CAMERAS = [CAMERA, Intrinsics(400, 400, 199.5, 149.5, (0.3, -0.1, 0, 0, 0, 0.05, 0, 0), "rational_polynomial")]


def assert_images_match_clouds(result, depth, matrix, labels, rgb):
    for found in result.objects:
        v, u = np.nonzero(labels == found.id)
        points = np.c_[u, v, np.ones(len(u))] @ np.linalg.inv(matrix).T * depth[v, u, None]
        assert KDTree(found.points).query(points)[0].max() < 0.002
        assert KDTree(points).query(found.points)[0].mean() < 0.001
        assert (rgb[v, u] == BLOCKS[found.id - 1].color).all()


@pytest.mark.parametrize("camera", CAMERAS)
def test_contact_graspnet_export_is_metric_pinhole_and_bgr(camera, tmp_path):
    result = build_segmentation(*render_blocks(BLOCKS, build_camera_pose(15), camera), Settings())
    write_contact_graspnet(result, tmp_path / "frame.npz")
    data = np.load(tmp_path / "frame.npz")
    assert_images_match_clouds(result, data["depth"], data["K"], data["segmap"], data["rgb"][..., ::-1])


@pytest.mark.parametrize("camera", CAMERAS)
def test_graspnet_export_is_720p_with_boolean_workspace(camera, tmp_path):
    result = build_segmentation(*render_blocks(BLOCKS, build_camera_pose(15), camera), Settings())
    write_graspnet(result, tmp_path)
    rgb, depth, labels, workspace = (
        np.array(Image.open(tmp_path / f"{name}.png")) for name in ("color", "depth", "label", "workspace_mask")
    )
    meta = loadmat(tmp_path / "meta.mat")
    assert depth.shape == (720, 1280)
    assert workspace.dtype == bool
    assert workspace[labels > 0].all()
    assert (labels > 0).sum() < workspace.sum() < (depth > 0).sum()
    assert_images_match_clouds(result, depth / meta["factor_depth"], meta["intrinsic_matrix"], labels, rgb)


def test_empty_scene_workspace_covers_all_valid_depth(tmp_path):
    write_graspnet(segment_blocks([]), tmp_path)
    assert np.array(Image.open(tmp_path / "workspace_mask.png")).sum() == 960 * 720
