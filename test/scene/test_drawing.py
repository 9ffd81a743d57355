import cv2
import numpy as np
import pytest
from blocks import BACKGROUND_COLOR, CAMERA, Block, build_camera_pose, render_blocks, segment_blocks

from da_fusion_ros import Intrinsics, Settings
from da_fusion_ros.scene import drawing
from da_fusion_ros.scene.analysis import build_segmentation

BLOCKS = [Block((0, 0, 0)), Block((0.32, 0.1, 0)), Block((-0.2, 0, 0), (0.1, 0.25, 0.05))]


def find_color(image, color):
    """Return the (N, 2) x and y of the pixels that have nearly `color`."""
    return np.argwhere(np.abs(image - np.array(color)).max(2) < 30)[:, ::-1]


def test_captions_give_target_rank_id_score_flags_and_rejection(monkeypatch):
    captions = []
    monkeypatch.setattr(drawing, "draw_captions", lambda _, items: captions.extend(items))
    result = segment_blocks(BLOCKS, max_size=0.2)
    image = drawing.draw_result(result, result.target)
    assert [caption.variants[0] for caption in captions] == [
        "TARGET\n#1 id 1\n0.90",
        result.summary,
        "#2 id 2\n0.90\ntruncated",
        f"rejected\nmax_size\n{result.rejected[0].value:.3f} m",
    ]
    assert np.array_equal(np.unique(result.labels[(image == 255).all(2)]), [1])
    assert 0.1 < (image[result.rejected[0].mask] == drawing.HATCH_COLOR).all(1).mean() < 0.3
    assert (result.frame.rgb[result.labels == 1] == BLOCKS[0].color).all()


@pytest.mark.parametrize("gripper", ["suction", "parallel"])
def test_grasp_is_drawn_around_its_position(gripper):
    result = segment_blocks([Block((0, 0, 0), (0.1, 0.05, 0.05))], gripper=gripper)
    pixels = find_color(drawing.draw_result(result, result.target), drawing.GRASP_COLOR)
    position = CAMERA.matrix @ result.target.grasps[0].pose[:3, 3]
    assert (pixels.min(0) + pixels.max(0)) / 2 == pytest.approx(position[:2] / position[2], abs=5)
    assert not len(find_color(drawing.draw_result(result, None), drawing.GRASP_COLOR))


@pytest.mark.parametrize("distortion", [(), (-0.2, 0.05, 0, 0, 0)])
def test_workspace_edges_follow_the_lens(distortion):
    camera = Intrinsics(400, 400, 199.5, 149.5, distortion)
    settings = Settings(workspace="-0.25 0.25 -0.15 0.15 -1 0.6")
    image = drawing.draw_result(build_segmentation(*render_blocks([], camera=camera), settings), None)
    points = np.array([(0.25, 0.15, 0.6), (0, 0.15, 0.6), (-0.25, 0, 0.6), (0.25, -0.15, 0.55)])
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.matrix, np.array(distortion or (0.0,) * 5))[0]
    line_pixels = np.argwhere(image[..., 2] > image[..., 0] + 50.0)[:, ::-1]
    assert np.linalg.norm(line_pixels - pixels, axis=2).min(1).max() < 1.5


@pytest.mark.parametrize("workspace", ["-1 1 -1 1 -2 -1", "-inf inf -inf inf 0.2 0.8", "base 5 6 -inf inf 0 1"])
def test_workspace_without_a_visible_edge_draws_nothing(workspace):
    result = segment_blocks([], poses={"base": build_camera_pose()}, workspace=workspace)
    assert (drawing.draw_result(result, None)[30:] == BACKGROUND_COLOR).all()
