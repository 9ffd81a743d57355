from dataclasses import replace

import cv2
import numpy as np
import pytest

from da_fusion_ros.errors import CheckpointError
from da_fusion_ros.evaluation.metric import compute_scores
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference import predictor
from da_fusion_ros.inference.splitting import LOGIT_SIDE, split_packed_masks
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.masks import Masks
from da_fusion_ros.sources import open_files

PLANE = np.float32([0, 0, -1, 0.7])
NO_MASKS = Masks(np.zeros((480, 640), np.uint16), np.zeros(0, np.float32), PLANE)
SIMILAR_COLORS = [(200, 40, 40), (201, 40, 40), (202, 40, 40)]


def build_block(colors, edges=(170, 270, 370, 470)):
    """Return a frame with coplanar panels between the columns `edges`, and one mask that covers them all."""
    rgb = np.zeros((480, 640, 3), np.uint8)
    labels = np.zeros((480, 640), np.uint16)
    for index, color in enumerate(colors):
        rgb[150:330, edges[index] : edges[index + 1]] = color
        labels[150:330, edges[index] : edges[index + 1]] = index + 1
    depth = np.where(labels > 0, 0.6, 0.7).astype(np.float32)
    frame = Frame(rgb, depth, Intrinsics(600, 600, 319.5, 239.5), labels=labels)
    return frame, Masks((labels > 0).astype(np.uint16), np.float32([0.7]), PLANE)


def encode_color_regions(rgb):
    """A proposer that returns the region with the colour of each prompt."""
    image = cv2.resize(rgb, (LOGIT_SIDE, LOGIT_SIDE), interpolation=cv2.INTER_NEAREST_EXACT)

    def propose_masks(cells):
        regions = np.array([(image == image[row, column]).all(2) for row, column in cells])
        return np.float32(8 * regions - 4), np.full(len(cells), 0.9, np.float32)

    return propose_masks


def split_masks(frame, masks, regions=None, encode_image=encode_color_regions):
    return split_packed_masks(frame, masks, 0.5, lambda _: regions or masks, encode_image)


@pytest.mark.parametrize("is_portrait", [False, True])
def test_identical_coplanar_parts_replace_their_mask(is_portrait):
    frame, masks = build_block(SIMILAR_COLORS)
    if is_portrait:
        rgb = frame.rgb.transpose(1, 0, 2).copy()
        frame = Frame(rgb, frame.depth.T.copy(), Intrinsics(600, 600, 239.5, 319.5), labels=frame.labels.T.copy())
        masks = replace(masks, labels=masks.labels.T.copy())
    result = split_masks(frame, masks)
    assert result.scores == pytest.approx([0.9] * 3, abs=0.02)
    assert compute_scores(result.labels, frame.labels)["overlap_f"] > 0.98


@pytest.mark.parametrize(
    ("colors", "edges"),
    [([(200, 40, 40), (40, 40, 200)], (170, 320, 470)), (SIMILAR_COLORS, (170, 330, 425, 470))],
    ids=["different colours", "different sizes"],
)
def test_panels_of_a_print_stay_one_object(colors, edges):
    frame, masks = build_block(colors, edges)
    assert np.array_equal(split_masks(frame, masks).labels, masks.labels)


def test_faces_of_one_box_stay_one_object():
    frame, masks = build_block(SIMILAR_COLORS[:2], (170, 330, 470))
    ray_x = frame.intrinsics.get_rays(640, 480)[0]
    second_face = frame.labels == 2
    frame.depth[second_face] = (0.6 * (1 - 10 / 600) / (1 - ray_x))[second_face]
    assert np.array_equal(split_masks(frame, masks).labels, masks.labels)


def test_a_rejected_region_is_reported_only_as_identical_parts():
    frame, regions = build_block(SIMILAR_COLORS)
    assert compute_scores(split_masks(frame, NO_MASKS, regions).labels, frame.labels)["overlap_f"] > 0.98
    frame, regions = build_block(SIMILAR_COLORS[:1])
    result = split_masks(frame, NO_MASKS, regions)
    assert not result.labels.any()
    assert not len(result.scores)


def test_a_frame_without_a_doubtful_mask_is_not_encoded():
    frame, masks = build_block(SIMILAR_COLORS)
    masks = replace(masks, scores=np.float32([0.9]))
    assert split_masks(frame, masks, encode_image=None) is masks


def test_only_an_explicit_split_model_is_required(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(predictor.DEFAULT_SPLIT_MODELS, "fast", str(tmp_path))
    assert predictor.Predictor("fast", "cpu", runtime="torch").sam is None
    assert "packed cartons may be merged: cannot load the split_model" in caplog.text
    with pytest.raises(CheckpointError, match="cannot load the split_model"):
        predictor.Predictor("fast", "cpu", runtime="torch", split_model=str(tmp_path))


def test_accurate_splits_real_packed_cartons(real_data):
    frame = open_files(real_data / "packed")[3]
    accurate = predictor.Predictor("accurate", "cpu", runtime="torch")
    split_scores = compute_scores(accurate(frame, 0.5).labels, frame.labels)
    accurate.sam = None
    assert split_scores["pct75"] > compute_scores(accurate(frame, 0.5).labels, frame.labels)["pct75"] + 0.2
