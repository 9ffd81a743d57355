"""Flags, reflections and filters on real frames, with the default model's masks."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from da_fusion_ros import Settings
from da_fusion_ros.inference.predictor import Predictor
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.sources import open_files

SHELF_UP = np.array([0, -0.985, -0.174])
SHELF_HEIGHT_M = -0.2
"""The floor of shelf_7, along SHELF_UP from the camera."""
WHISK_OUTLINE = [
    (305, 100),
    (320, 92),
    (342, 104),
    (360, 150),
    (362, 180),
    (417, 284),
    (406, 295),
    (343, 186),
    (312, 140),
]
"""In tote_0, as column and row. It is model-labelled: the shipped models miss most of the whisk's wires."""


@pytest.fixture(scope="module")
def predict(real_data):
    predictor = Predictor("fast", "cpu", threads=1)
    source = open_files(real_data / "unlabelled")

    def predict_frame(name):
        frame = source.read(name)
        return frame, predictor(frame, Settings.score_threshold)

    return predict_frame


def test_transparent_bottles_are_flagged_and_picked_last(predict):
    result = build_segmentation(*predict("d435_080_transparent"), Settings())
    bottle_ids = {result.labels[row, column] for column, row in [(480, 340), (670, 280), (960, 310), (880, 520)]} - {0}
    assert len(bottle_ids) >= 3
    assert all(result.find(id).unreliable_depth for id in bottle_ids)
    assert result.target.id not in bottle_ids
    assert not any(
        found.unreliable_depth for found in build_segmentation(*predict("d435_080_opaque"), Settings()).objects
    )


@pytest.mark.parametrize("gravity", [-SHELF_UP, None])
def test_carton_ends_at_the_glossy_shelf(predict, gravity):
    result = build_segmentation(*predict("shelf_7"), Settings(), gravity)
    carton = result.find(result.labels[260, 280])
    assert np.percentile(carton.points @ SHELF_UP, 1) == pytest.approx(SHELF_HEIGHT_M, abs=0.02)
    assert (carton.box.corners @ SHELF_UP).min() == pytest.approx(SHELF_HEIGHT_M, abs=0.025)


def test_whisk_is_listed_as_too_large(predict):
    frame, masks = predict("tote_0")
    labels = cv2.fillPoly(np.zeros_like(masks.labels), [np.int32(WHISK_OUTLINE)], 1)
    masks = replace(masks, labels=labels, scores=np.float32([0.9]))
    (whisk,) = build_segmentation(frame, masks, Settings(max_size=0.3)).rejected
    assert (whisk.reason, whisk.limit) == ("max_size", 0.3)
    assert whisk.value == pytest.approx(0.35, abs=0.04)
