import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from blocks import Block, render_blocks
from training_fixtures import SMALL_ARCHITECTURES

from da_fusion_ros.cli import main
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.weights import save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.sources.directory import write_frame_directory
from da_fusion_ros.training import loop
from da_fusion_ros.training.holdout import select_held_out_frames
from da_fusion_ros.training.score_history import ScoreHistory
from da_fusion_ros.training.trainer import Trainer
from da_fusion_ros.training.validation import Validator

COMMAND = "train --out run --init initial.safetensors --data data --data-share 1 --batch 2 --device cpu --assets none"


def build_scores(**overlap_f):
    return {name: {"frames": 1, "overlap_f": value, "boundary_f": 0, "pct75": 0} for name, value in overlap_f.items()}


def build_source(frame_count, is_removal_sequence=False):
    return SimpleNamespace(names=list(map(str, range(frame_count))), is_removal_sequence=is_removal_sequence)


@pytest.fixture
def run_training(tmp_path, monkeypatch):
    """Return a function of more options that trains on `data`, which has three frames, and returns the exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Trainer, "measure_int8_ranges", lambda trainer: {})
    save_checkpoint(DAFusion(SMALL_ARCHITECTURES["fast"]), tmp_path / "initial.safetensors", {})
    scenes = [render_blocks([Block((x, 0, 0))]) for x in (-0.1, 0, 0.1)]
    write_frame_directory(tmp_path / "data", [replace(frame, labels=masks.labels) for frame, masks in scenes])
    return lambda options: main(f"{COMMAND} {options}".split())


def test_held_out_frames_are_evenly_spaced():
    assert select_held_out_frames([build_source(10)], 0.2) == [(0, "2"), (0, "7")]
    assert select_held_out_frames([build_source(10)], 0) == []
    assert select_held_out_frames([build_source(2)], 0.2) == []
    assert len(select_held_out_frames([build_source(5000)], 0.2)) == 40


def test_removal_sequence_is_held_out_whole():
    assert select_held_out_frames([build_source(2, True)] * 3, 0.2) == [(1, "0"), (1, "1")]
    assert select_held_out_frames([build_source(20, True)], 0.2) == []


def test_last_checkpoint_is_kept_without_held_out_frames():
    history = ScoreHistory(before=build_scores(generated=0.8))
    assert history.add_checkpoint(10, build_scores(generated=0.795))
    assert not history.has_failed
    assert history.add_checkpoint(20, build_scores(generated=0.7))
    assert history.has_failed


def test_generated_scenes_warn_but_do_not_choose_the_checkpoint():
    history = ScoreHistory(before=build_scores(held_out=0.9, generated=0.85))
    assert history.add_checkpoint(10, build_scores(held_out=0.9, generated=0.85))
    assert history.add_checkpoint(20, build_scores(held_out=0.91, generated=0.8))
    assert history.list_regressions() == ["generated"]
    assert not history.has_failed


def test_held_out_frame_is_scored_and_never_trained_on(run_training, tmp_path, monkeypatch, capsys):
    streams = []
    sample_buffer = loop.SampleBuffer
    monkeypatch.setattr(loop, "SampleBuffer", lambda *args: streams.append(args[0]) or sample_buffer(*args))
    run_training("--samples 2 --validation-scenes 1")
    assert streams[0].data[0].names == ["000000", "000002"]
    history = json.loads((tmp_path / "run" / "validation.json").read_text())
    assert history["held_out"] == [[0, "000001"]]
    assert set(history["before"]) == set(history["checkpoints"]["2"]) == {"held_out", "generated"}
    table = capsys.readouterr().out.splitlines()[1:3]
    assert [row.count("->") for row in table] == [3, 3]

    shutil.copy(tmp_path / "data/label/000000.png", tmp_path / "data/label/000001.png")
    assert run_training("--samples 4 --validation-scenes 1") == 1
    assert "held-out frames of run have changed" in capsys.readouterr().err


def test_best_checkpoint_survives_resumption_and_regression_is_reported(run_training, tmp_path, monkeypatch, caplog):
    scores = iter([0.9, 0.6, 0.5, 0.95])
    monkeypatch.setattr(Validator, "score_model", lambda validator, model: build_scores(held_out=next(scores)))
    for sample_count in (2, 4, 4):
        caplog.clear()
        assert run_training(f"--samples {sample_count}") == 3
        assert "WORSE than initial.safetensors on the held-out frames: overlap F 90.0 -> 60.0" in caplog.text
        assert Checkpoint.open(tmp_path / "run/model.safetensors").training == {"samples": 2}
    assert run_training("--samples 6") == 0
    assert Checkpoint.open(tmp_path / "run/model.safetensors").training == {"samples": 6}


def test_validation_data_must_differ_from_training_data(run_training, capsys):
    assert run_training("--validation-data ./data") == 1
    assert "in both --data and --validation-data" in capsys.readouterr().err
