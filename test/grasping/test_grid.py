import numpy as np
from blocks import Block, render_blocks
from scipy.ndimage import find_objects

from da_fusion_ros.grasping.grid import PinholeGrid


def test_bounds_equal_scipy():
    frame, masks = render_blocks([Block((0, 0, 0)), Block((5, 0, 0)), Block((0.33, 0.1, 0), angles=(0, 0, 30))])
    masks.labels[:3] = 4
    masks.labels[-1, -1] = 5
    grid = PinholeGrid(frame, masks.labels, frame.depth, 1)
    expected = {label: bounds for label, bounds in enumerate(find_objects(grid.labels), 1) if bounds}
    assert set(expected) == {1, 3, 4, 5}
    assert {label: bounds for label, bounds in grid.bounds.items() if label} == expected


def test_discarding_depth_leaves_the_frame_unchanged():
    frame, masks = render_blocks([Block((0, 0, 0))])
    grid = PinholeGrid(frame, masks.labels, frame.depth, 1)
    grid.discard_depth(np.array([False, True]))
    np.testing.assert_array_equal(grid.depth == 0, grid.labels == 1)
    assert frame.depth.all()
