"""The frames on which checkpoints are scored: held-out ones and generated scenes."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from da_fusion_ros.errors import InputError
from da_fusion_ros.evaluation.metric import average_scores, compute_scores
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.predictor import Predictor
from da_fusion_ros.settings import Settings
from da_fusion_ros.sources import FileSource
from da_fusion_ros.sources.base import prefix_errors
from da_fusion_ros.synth.frames import simulate_camera
from da_fusion_ros.synth.warehouse import WarehouseSceneGenerator
from da_fusion_ros.training.holdout import MAX_SCORED_FRAMES, FrameKey, select_evenly
from da_fusion_ros.training.samples import SampleStream, render_scene
from da_fusion_ros.training.score_history import GENERATED, HELD_OUT, Scores

SCENE_SEED = 20_260_000
SCENE_SIZE = (640, 480)


class LabelledFrame(NamedTuple):
    frame: Frame
    ignored: np.ndarray | None = None
    """(H, W) bool: the pixels whose label is unknown."""


def read_held_out_frames(sources: Sequence[FileSource], keys: Sequence[FrameKey]) -> list[LabelledFrame]:
    """Read up to MAX_SCORED_FRAMES of the frames."""
    frames = []
    for source_index, name in select_evenly(keys, MAX_SCORED_FRAMES):
        source = sources[source_index]
        with prefix_errors(f"held-out frame {name}"):
            if name not in source.names:
                raise InputError("it no longer exists or has no label; restore it, or choose another --out")
            frame = source.read(name)
            frames.append(LabelledFrame(frame, source.read_ignored_mask(frame)))
    return frames


def compute_digest(frames: Sequence[LabelledFrame]) -> str:
    """Return the SHA-256 of the frames' ground truth."""
    digest = hashlib.sha256()
    for frame, ignored in frames:
        for image in (frame.labels, ignored):
            if image is not None:
                digest.update(image.tobytes())
    return digest.hexdigest()


class Validator:
    """Scores checkpoint files. Its `scene_count` scenes are like those of `stream`, and the same in every run."""

    def __init__(
        self, held_out_frames: list[LabelledFrame], stream: SampleStream, scene_count: int, device: torch.device
    ) -> None:
        self._held_out_frames = held_out_frames
        self._stream = stream
        self._scene_count = scene_count
        self._device = device

    def score_model(self, model: str | Path) -> Scores:
        frame_sets = {HELD_OUT: self._held_out_frames, GENERATED: self._generated_frames}
        if not any(frame_sets.values()):
            return {}
        # The other CPU runtimes would convert each checkpoint, which takes up to minutes.
        predictor = Predictor(model, str(self._device), runtime="torch", split_model="none")
        return {name: _score_frames(predictor, frames) for name, frames in frame_sets.items() if frames}

    @cached_property
    def _generated_frames(self) -> list[LabelledFrame]:
        if not self._scene_count:
            return []
        stream = self._stream
        generator = WarehouseSceneGenerator(SCENE_SEED, stream.assets, stream.scans, stream.scan_share)
        frames: list[LabelledFrame] = []
        while len(frames) < self._scene_count:
            for view in render_scene(generator, SCENE_SIZE, view_count=1):
                if view.labels.any():  # An empty scene scores 0 or 1, which would dominate the mean's variance.
                    frames.append(LabelledFrame(simulate_camera(view, len(frames))))
        return frames


def _score_frames(predictor: Predictor, frames: list[LabelledFrame]) -> dict[str, float]:
    scores = []
    for frame, ignored in frames:
        assert frame.labels is not None
        scores.append(compute_scores(predictor(frame, Settings.score_threshold).labels, frame.labels, ignored))
    return {"frames": len(frames), **average_scores(scores)}
