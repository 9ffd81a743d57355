import numpy as np
import pytest

from da_fusion_ros import Cloud, Frame, Intrinsics
from da_fusion_ros.scene.clouds import rasterize_cloud
from da_fusion_ros.scene.projection import backproject_pixels


@pytest.mark.parametrize(
    "intrinsics",
    [
        Intrinsics(200, 200, 79.5, 59.5),
        Intrinsics(200, 200, 79.5, 59.5, (0.3, -0.1, 0, 0, 0)),
        Intrinsics(80, 80, 79.5, 59.5, model="equidistant"),
    ],
)
def test_rasterized_cloud_restores_its_pixels_exactly(intrinsics):
    random = np.random.default_rng(0)
    has_point = random.random((120, 160)) < 0.8
    rgb = random.integers(1, 256, (120, 160, 3), np.uint8) * has_point[..., None]
    depth = random.uniform(0.3, 3, has_point.shape).astype(np.float32) * has_point
    labels = random.integers(0, 5, has_point.shape, np.uint16) * has_point
    points = backproject_pixels(Frame(rgb, depth, intrinsics), np.flatnonzero(has_point))
    frame, restored_labels = rasterize_cloud(Cloud(points, rgb[has_point], labels[has_point]), intrinsics, 160, 120)
    assert np.array_equal(frame.rgb, rgb)
    assert np.array_equal(frame.depth, depth)
    assert np.array_equal(restored_labels, labels)
