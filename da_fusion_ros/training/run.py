"""One model's run directory: its config, checkpoints, curves and position in the schedule."""

import json
import logging
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import CheckpointError, InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.weights import load_network, save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.training.config import RESUMABLE_CHANGES, TrainingConfig
from da_fusion_ros.training.pretrained import build_initial_network, load_pretrained_weights
from da_fusion_ros.training.score_history import ScoreHistory
from da_fusion_ros.training.trainer import Trainer
from da_fusion_ros.training.validation import Validator

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

MODEL_FILE = "model.safetensors"
CANDIDATE_FILE = ".candidate.safetensors"
STATE_FILE = "state.safetensors"
CONFIG_FILE = "config.json"
CURVES_FILE = "curves.jsonl"
VALIDATION_FILE = "validation.json"
TENSORBOARD_DIRECTORY = "tensorboard"

logger = logging.getLogger(__name__)


@dataclass
class RunRecord:
    """The `training` metadata of the state file."""

    origin: str
    """The initial weights and the preset."""
    samples: int
    """Seen by these weights, earlier runs included."""
    seen: int = 0
    """Samples seen in this run."""
    seconds: float = 0.0


class Run:
    """Opens a new or an interrupted run. Nothing is written before `log_metrics` or `save`."""

    def __init__(self, directory: Path, config: TrainingConfig, data_settings: dict[str, object]) -> None:
        """`data_settings` are the paths and options of the labelled frames, which are saved with `config`."""
        self.directory = directory
        self.config = config
        self._settings = {**asdict(config), **data_settings}
        self._output = OutputDirectory(directory, {"command": "train", **self._settings})
        self._paths = [directory / name for name in (MODEL_FILE, STATE_FILE, CONFIG_FILE, CURVES_FILE, VALIDATION_FILE)]
        origin = f"{config.init or f'{config.inputs} {config.fusion}'} as {config.preset}"
        self.state = Checkpoint.open(directory / STATE_FILE) if (directory / STATE_FILE).exists() else None
        self.history = ScoreHistory()
        if self.state:
            self.record = RunRecord(**self.state.training)
            self._validate_resumption(origin)
            if (directory / VALIDATION_FILE).exists():
                self.history = ScoreHistory.read(directory / VALIDATION_FILE)
        elif (directory / MODEL_FILE).exists():
            raise InputError(
                f"{directory / MODEL_FILE} exists and has no {STATE_FILE} to resume from; choose another --out"
            )
        else:
            self._output.check_replaceable(self._paths)
            earlier_samples = Checkpoint.open(config.init).training.get("samples", 0) if config.init else 0
            self.record = RunRecord(origin, earlier_samples)

    @property
    def progress(self) -> float:
        """The completed fraction of the schedule."""
        if self.config.samples:
            return self.record.seen / self.config.samples
        return self.record.seconds / 60 / self.config.minutes

    def build_network(self) -> DAFusion:
        config = self.config
        if self.state:
            return load_network(self.state)
        if config.init:
            return load_pretrained_weights(Checkpoint.open(config.init), config.preset, config.pretrained)
        architecture = replace(PRESETS.get(config.preset, PRESETS["fast"]), inputs=config.inputs, fusion=config.fusion)
        return build_initial_network(architecture, config.pretrained)

    def log_metrics(self, metrics: dict[str, float], scene_count: int) -> None:
        """Append one point to every curve."""
        if not self._output.is_recorded(self.directory / CURVES_FILE):
            self._output.record([self.directory / CURVES_FILE])
        for name, value in metrics.items():
            self._tensorboard.add_scalar(name, value, self.record.samples)
        point = {"samples": self.record.samples, "seconds": round(self.record.seconds, 1), "scenes": scene_count}
        with (self.directory / CURVES_FILE).open("a") as curves:
            print(json.dumps(point | {name: round(value, 4) for name, value in metrics.items()}), file=curves)

    def score_initial_weights(self, validator: Validator) -> None:
        if not self.config.init or self.history.before:
            return
        try:
            self.history.before = validator.score_model(self.config.init)
        except CheckpointError as error:  # A resumed run does not need the file.
            logger.warning("the initial weights cannot be scored: %s", error)

    def save(self, trainer: Trainer, validator: Validator) -> None:
        """Write the config and the state, score the weights, and make them the model if they are the best so far."""
        self._output.record(self._paths)
        with write_atomically(self.directory / CONFIG_FILE) as path:
            path.write_text(json.dumps(self._settings, indent=1))
        self.history.write(self.directory / VALIDATION_FILE)
        # Scoring takes seconds, in which the process may be killed. A complete state implies a complete run.
        if self.progress < 1:
            self._save_state(trainer)
        candidate_path = self.directory / CANDIDATE_FILE
        try:
            ranges = trainer.measure_int8_ranges()
            save_checkpoint(trainer.network, candidate_path, {"samples": self.record.samples}, ranges=ranges)
            scores = validator.score_model(candidate_path)
            if self.progress >= 1:
                self._save_state(trainer)
            if self.history.add_checkpoint(self.record.seen, scores):
                candidate_path.replace(self.directory / MODEL_FILE)
        finally:
            candidate_path.unlink(missing_ok=True)
        self.history.write(self.directory / VALIDATION_FILE)
        for set_name, set_scores in scores.items():
            self._tensorboard.add_scalar(f"overlap_f/{set_name}", set_scores["overlap_f"], self.record.samples)
        self._tensorboard.flush()

    def _save_state(self, trainer: Trainer) -> None:
        optimizer_state = trainer.get_optimizer_state()
        save_checkpoint(trainer.network, self.directory / STATE_FILE, asdict(self.record), optimizer_state)

    @cached_property
    def _tensorboard(self) -> "SummaryWriter":
        from torch.utils.tensorboard import SummaryWriter

        return SummaryWriter(str(self.directory / TENSORBOARD_DIRECTORY))

    def _validate_resumption(self, origin: str) -> None:
        if self.record.origin != origin:
            raise InputError(
                f"{self.directory} holds a run of '{self.record.origin}', not '{origin}'; choose another --out"
            )
        # Version 0.1 kept no record, and wrote no config file or scores.
        self._output.adopt(path for path in self._paths if path.name not in (CONFIG_FILE, VALIDATION_FILE))
        self._output.check_replaceable(self._paths)
        self._output.check_resumable(self.directory / STATE_FILE, RESUMABLE_CHANGES)
