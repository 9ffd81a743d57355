import re
from pathlib import Path

import numpy as np
import pytest
from blocks import CAMERA, Block, build_camera_pose, get_ids, render_blocks

from da_fusion_ros import DaFusionError, Segmenter

BLOCKS = [Block((-0.1, 0, 0)), Block((0.1, 0.03, 0), (0.08, 0.08, 0.1), (0, 0, 30), (30, 60, 220))]
POSE = build_camera_pose(30)
FRAME, _ = render_blocks(BLOCKS, POSE, noise=0.0005)


def test_segmenter_is_stateless_and_applies_new_settings():
    segmenter = Segmenter("fast", "cpu")
    first = segmenter.segment(FRAME)
    segmenter.configure(max_depth=0.3)
    assert first.objects
    assert segmenter.segment(FRAME).objects == []
    assert first.target.points[:, 2].min() > 0.3  # Computed lazily, with the settings at segmentation time.
    segmenter.configure(max_depth=3)
    second = segmenter(FRAME.rgb, FRAME.depth, CAMERA)
    assert get_ids(second) == get_ids(first)
    assert np.array_equal(second.labels, first.labels)
    segmenter.configure(depth_scale=0.0001)
    assert np.allclose(segmenter(FRAME.rgb, FRAME.depth_mm * 10, CAMERA).frame.depth, FRAME.depth, atol=0.001)
    with pytest.raises(DaFusionError, match="model can only be set at start-up"):
        segmenter.configure(model="accurate")


def test_python_examples_in_the_manual_run(tmp_path):
    namespace = {**vars(CAMERA), "rgb": FRAME.rgb, "depth": FRAME.depth_mm, "output_directory": tmp_path}
    namespace |= {"camera_in_base": POSE, "camera_in_tool": np.eye(4)}
    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    for example in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(example, namespace)
    box = namespace["result"].target.box.transformed(POSE)
    assert min(np.linalg.norm(box.center - block.center) for block in BLOCKS) < 0.02
    assert (tmp_path / "scene.npz").is_file()
    assert (tmp_path / "scene/meta.mat").is_file()
