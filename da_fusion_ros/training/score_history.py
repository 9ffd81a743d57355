"""A run's scores before training and at each checkpoint, and the choice of the checkpoint that is kept."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.training.holdout import FrameKey

type Scores = dict[str, dict[str, float]]
"""For HELD_OUT and GENERATED, if they have frames: "frames", their count, and the mean of each score in [0, 1]."""

HELD_OUT = "held_out"
GENERATED = "generated"
SET_TITLES = {HELD_OUT: "held-out frames", GENERATED: "generated scenes"}
COLUMN_TITLES = {"overlap_f": "overlap F", "boundary_f": "boundary F", "pct75": "%75"}
COLUMN_WIDTH = 16
OVERLAP_F_TOLERANCES = {HELD_OUT: 0.0, GENERATED: 0.01}
"""A larger decrease is a regression."""


@dataclass
class ScoreHistory:
    """The contents of validation.json."""

    held_out: list[FrameKey] = field(default_factory=list)
    held_out_digest: str = ""
    before: Scores = field(default_factory=dict)
    """Of the initial weights."""
    checkpoints: dict[str, Scores] = field(default_factory=dict)
    """By the number of samples that the run had seen."""
    kept: str = ""
    """The checkpoint that the model file holds."""

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            history = cls(**json.loads(path.read_text()))
            history.held_out = [FrameKey(*key) for key in history.held_out]
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is corrupt ({error}); choose another --out") from error
        return history

    def write(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(asdict(self), indent=1))

    @property
    def after(self) -> Scores:
        return self.checkpoints.get(self.kept, {})

    def add_checkpoint(self, sample_count: int, scores: Scores) -> bool:
        """Return whether to keep it: if it is the best so far or, with no held-out frames, always."""
        is_kept = True
        if HELD_OUT in scores and HELD_OUT in self.after:
            is_kept = scores[HELD_OUT]["overlap_f"] >= self.after[HELD_OUT]["overlap_f"]
        if is_kept:
            self.kept = str(sample_count)
        if is_kept or self.kept != str(sample_count):
            self.checkpoints[str(sample_count)] = scores
        return is_kept

    def list_regressions(self) -> list[str]:
        """Return the sets on which the kept checkpoint is worse than the initial weights."""
        return [
            name
            for name, tolerance in OVERLAP_F_TOLERANCES.items()
            if name in self.before
            and name in self.after
            and self.after[name]["overlap_f"] < self.before[name]["overlap_f"] - tolerance
        ]

    @property
    def has_failed(self) -> bool:
        """Whether it is worse on the held-out frames or, if there are none, on the generated scenes."""
        return (HELD_OUT if HELD_OUT in self.after else GENERATED) in self.list_regressions()

    def format_change(self, set_name: str, score_name: str) -> str:
        """Return a score in per cent, as "before -> after" if the run has initial weights."""
        stages = [scores for scores in (self.before, self.after) if set_name in scores]
        return " -> ".join(f"{100 * scores[set_name][score_name]:.1f}" for scores in stages)

    def format_table(self) -> str:
        rows = [["", "frames", *COLUMN_TITLES.values()]]
        for set_name, scores in self.after.items():
            changes = [self.format_change(set_name, score_name) for score_name in COLUMN_TITLES]
            rows.append([SET_TITLES[set_name], str(scores["frames"]), *changes])
        return "\n".join("".join(cell.rjust(COLUMN_WIDTH) for cell in row) for row in rows)
