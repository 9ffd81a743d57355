import cv2
import numpy as np
import pytest
from blocks import Block, build_camera_pose, get_ids, render_blocks, segment_blocks

from da_fusion_ros import Frame, Intrinsics, Settings
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.analysis import build_segmentation

BLOCKS = [Block((-0.1, 0, 0)), Block((0.1, 0.02, 0), (0.08, 0.08, 0.1), (0, 0, 30), (0, 0, 255))]


def to_row_set(cloud):
    return set(map(bytes, np.column_stack([cloud.points, cloud.colors, cloud.labels])))


def test_points_match_frame_depth_and_color():
    result = segment_blocks(BLOCKS, build_camera_pose(35))
    for found in result.objects:
        pixels = found.points @ result.frame.intrinsics.matrix.T
        u, v = np.rint(pixels[:, :2] / pixels[:, 2:]).astype(int).T
        assert found.mask[v, u].all()
        assert len(u) > 0.97 * found.mask.sum()
        assert np.array_equal(found.points[:, 2], result.frame.depth[v, u])
        assert (found.colors == BLOCKS[found.id - 1].color).all()


@pytest.mark.parametrize("limits", [{}, {"max_object_points": 200, "max_background_points": 1000}])
def test_object_clouds_are_exact_subsets_of_the_scene(limits):
    result = segment_blocks(BLOCKS, build_camera_pose(30), **limits)
    for found in result.objects:
        assert to_row_set(found.cloud) == to_row_set(result.scene[result.scene.labels == found.id])
        assert to_row_set(result.obstacles(found)) == to_row_set(result.scene) - to_row_set(found.cloud)
    if limits:
        assert np.bincount(result.scene.labels).tolist() == [1000, 200, 200]
        assert len(to_row_set(result.scene)) == 1400
        assert np.array_equal(
            result.objects[0].box.size, segment_blocks(BLOCKS, build_camera_pose(30)).objects[0].box.size
        )


def test_normals_are_optional_accurate_and_face_the_camera():
    pose = build_camera_pose(40)
    assert segment_blocks(BLOCKS, pose).scene.normals is None
    scene = build_segmentation(*render_blocks(BLOCKS, pose, noise=0.0003), Settings(normals=True)).scene
    assert np.allclose(np.linalg.norm(scene.normals, axis=1), 1, atol=1e-4)
    assert ((scene.normals * scene.points).sum(1) <= 0).all()
    world = scene.transformed(pose)
    top = (world.labels == 1) & (world.points[:, 2] > 0.049)
    assert np.median(world.normals[top, 2]) > 0.99
    assert np.median(world.normals[world.labels == 0, 2]) > 0.99


def test_low_depth_object_is_flagged_and_depthless_object_is_never_the_target():
    frame, masks = render_blocks([*BLOCKS, Block((0, 0.12, 0), score=0.6)])
    frame.depth[masks.labels == 1] = 0
    frame.depth[(masks.labels == 2) & (np.arange(300)[:, None] % 20 > 3)] = 0
    result = build_segmentation(frame, masks, Settings(normals=True))
    solid, sparse, glass = result.objects
    assert get_ids(result) == [3, 2, 1]
    assert np.array_equal(result.labels, masks.labels)
    assert solid.depth_share == 1
    assert not solid.low_depth
    assert sparse.low_depth
    assert sparse.has_depth
    assert 0.1 < sparse.depth_share < 0.3
    assert glass.low_depth
    assert glass.mask.any()
    assert not glass.has_depth
    assert glass.points.shape == (0, 3)
    assert glass.box is None
    assert glass.centroid is None
    frame.depth[masks.labels > 0] = 0
    assert build_segmentation(frame, masks, Settings()).target is None


def test_nearest_returns_object_near_point():
    pose = build_camera_pose(20)
    result = segment_blocks(BLOCKS, pose)
    top, floor = transform_points(np.linalg.inv(pose), np.array([(0.1, 0.02, 0.1), (0, -0.2, 0)]))
    assert result.nearest(top) is result.find(2)
    assert result.nearest(floor) is None
    assert result.find(9) is None


@pytest.mark.parametrize("seed", range(30))
def test_random_frames_give_consistent_results(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 2, 5, 33, 200], 2)
    count = rng.integers(6)
    labels, depth = (
        cv2.resize(coarse, (width, height), interpolation=cv2.INTER_NEAREST)
        for coarse in (rng.integers(count + 1, size=(5, 6), dtype=np.uint16), rng.uniform(0.3, 1, (3, 4)))
    )
    depth *= rng.random(depth.shape) < rng.choice([0, 0.3, 1])
    frame = Frame.from_arrays(
        np.zeros((height, width, 3), np.uint8), depth, Intrinsics(200, 200, 9, 9, size=(width, height))
    )
    masks = Masks(labels, rng.random(count, np.float32), np.zeros(4, np.float32))
    result = build_segmentation(frame, masks, Settings(normals=True))
    assert np.array_equal(result.labels, labels)
    assert sorted(get_ids(result)) == np.unique(labels[labels > 0]).tolist()
    assert np.isfinite(result.scene.points).all()
    assert np.isfinite(result.scene.normals).all()
    for found in result.objects:
        assert found.has_depth == (len(found.points) > 0) == (found.box is not None)
        assert found.box is None or np.isfinite(found.box.corners).all()
