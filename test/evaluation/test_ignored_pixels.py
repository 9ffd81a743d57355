import json
from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, render_blocks

from da_fusion_ros import segmenter
from da_fusion_ros.cli import main
from da_fusion_ros.evaluation.metric import compute_scores
from da_fusion_ros.sources.directory import write_frame_directory
from da_fusion_ros.sources.images import write_image

FRAME, MASKS = render_blocks([Block((-0.1, 0, 0)), Block((0.1, 0, 0))])


class FixedPredictor:
    """The model `both` finds both blocks, and `left` the first."""

    device = "cpu"

    def __init__(self, model, *settings):
        self.model_name = model

    def __call__(self, frame, score_threshold, workspace_roi=None):
        return MASKS if self.model_name == "both" else replace(MASKS, labels=np.uint16(MASKS.labels == 1))


@pytest.fixture
def frames(tmp_path, monkeypatch):
    monkeypatch.setattr(segmenter, "Predictor", FixedPredictor)
    write_frame_directory(tmp_path / "frames", [replace(FRAME, name="a", labels=MASKS.labels)])
    return tmp_path / "frames"


def test_scores_do_not_depend_on_ignored_pixels():
    predicted = np.roll(MASKS.labels, 4, axis=0)
    ignored = np.zeros(predicted.shape, bool)
    ignored[:, 120:150] = True
    noise = np.random.default_rng(0).integers(0, 9, (2, *predicted.shape))
    expected = compute_scores(predicted, MASKS.labels, ignored)
    assert compute_scores(*np.where(ignored, noise, [predicted, MASKS.labels]), ignored) == expected


def test_edge_of_an_ignored_region_is_not_a_boundary():
    true = np.zeros((200, 200), np.uint16)
    true[:, :100] = 1
    ignored = np.zeros(true.shape, bool)
    ignored[50:150, 20:60] = True
    assert compute_scores(np.roll(true, -10, axis=1) & true, true, ignored)["boundary_f"] == 0


def test_evaluate_leaves_out_ignored_pixels(frames, tmp_path):
    write_image(frames / "ignore" / "a.png", np.uint8(MASKS.labels == 2))
    assert main(["evaluate", str(frames), "--model", "left", "--out", str(tmp_path / "report")]) == 0
    scores = json.loads((tmp_path / "report" / "scores.json").read_text())
    assert (scores["mean"]["overlap_f"], scores["objects_missed"]) == (1, 0)


def test_evaluate_compares_a_model_with_a_baseline(frames, tmp_path, capsys):
    assert main(["evaluate", str(frames), "--model", "left", "--baseline", "both", "--out", str(tmp_path / "r")]) == 0
    _, baseline, model, change, frame_changes = capsys.readouterr().out.splitlines()
    assert baseline.split()[:5] == ["baseline", "1", "100.0", "100.0", "100.0"]
    assert model.split()[:5] == ["model", "1", "100.0", "50.0", "66.7"]
    assert change.split()[:4] == ["change", "+0.0", "-50.0", "-33.3"]
    assert "lower on 1, most on a (-33.3)" in frame_changes
    scores = json.loads((tmp_path / "r" / "scores.json").read_text())
    assert (scores["baseline"]["settings"]["model"], scores["baseline"]["mean"]["overlap_f"]) == ("both", 1)
