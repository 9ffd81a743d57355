"""An evaluation report: per-frame scores, their mean, the counts of errors, and an image of the worst frames."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from da_fusion_ros.evaluation.comparison import ERROR_COLORS, Comparison, compare_labels
from da_fusion_ros.evaluation.ignored import clear_ignored_pixels
from da_fusion_ros.evaluation.metric import average_scores, compute_scores, relabel_sequentially
from da_fusion_ros.overlay import FONT, FONT_SCALE, WHITE

COUNT_NAMES = tuple(f"objects_{name}" for name in (*ERROR_COLORS, "found", "true"))
TABLE_HEADERS = ("frames", "overlap P", "R", "F", "boundary P", "R", "F", "%75", *ERROR_COLORS, "found", "true")
MIN_COLUMN_WIDTH = len("100.0")
MIN_CHANGE_POINTS = 1
TILE_WIDTH_PX = 480
TILE_HEIGHT_PX = 360
CAPTION_HEIGHT_PX = 26
CAPTION_ORIGIN_PX = (6, 18)
MAX_CAPTION_LENGTH = 52


class _FrameImages(NamedTuple):
    name: str
    rgb: np.ndarray
    comparison: Comparison


class Report:
    """Accumulates per-frame scores, and keeps the images of the `worst_frame_count` frames of lowest overlap F."""

    def __init__(self, worst_frame_count: int, baseline: Report | None = None) -> None:
        self.baseline = baseline
        """Another model's report on the same frames."""
        self.frame_scores: dict[str, dict[str, float]] = {}
        self._worst_frame_count = worst_frame_count
        self._worst_frames: list[_FrameImages] = []

    def add_frame(
        self,
        name: str,
        rgb: np.ndarray,
        predicted_labels: np.ndarray,
        true_labels: np.ndarray,
        ignored: np.ndarray | None = None,
    ) -> Comparison:
        """Score and compare the (H, W) labels of one (H, W, 3) uint8 image, apart from the `ignored` pixels."""
        predicted_labels = clear_ignored_pixels(predicted_labels, ignored)
        true_labels = clear_ignored_pixels(true_labels, ignored)
        comparison = compare_labels(predicted_labels, true_labels)
        self.frame_scores[name] = {
            **compute_scores(predicted_labels, true_labels, ignored),
            **{f"objects_{error}": count for error, count in comparison.count_errors().items()},
            "objects_found": relabel_sequentially(predicted_labels)[1],
            "objects_true": relabel_sequentially(true_labels)[1],
        }
        self._worst_frames.append(_FrameImages(name, rgb, comparison))
        self._worst_frames.sort(key=lambda frame: self.frame_scores[frame.name]["overlap_f"])
        del self._worst_frames[self._worst_frame_count :]
        return comparison

    def list_frame_names(self) -> list[str]:
        """Return the names of the scored frames, in order of ascending overlap F."""
        return sorted(self.frame_scores, key=lambda name: self.frame_scores[name]["overlap_f"])

    def describe_frame(self, name: str) -> str:
        """Return one line with a frame's F scores and its errors."""
        scores = self.frame_scores[name]
        errors = [f"{scores[f'objects_{error}']} {error}" for error in ERROR_COLORS if scores[f"objects_{error}"]]
        parts = [_format_f_scores(scores), f"{scores['objects_true']} true objects", ", ".join(errors) or "no errors"]
        if self.baseline:
            parts.append(f"baseline: {_format_f_scores(self.baseline.frame_scores[name])}")
        return "; ".join(parts)

    def build_summary(self) -> dict[str, Any]:
        """Return the mean scores in [0, 1], the total object counts, and the per-frame values."""
        all_scores = self.frame_scores.values()
        return {
            "mean": average_scores(all_scores),
            **{name: sum(scores[name] for scores in all_scores) for name in COUNT_NAMES},
            "frames": self.frame_scores,
        }

    def format_table(self) -> str:
        """Return the mean scores in per cent and the object counts under a header; with a baseline, the change too."""
        values = self._list_table_values()
        frame_count = str(len(self.frame_scores))
        if self.baseline is None:
            return _format_rows([TABLE_HEADERS, [frame_count, *_format_values(values)]])
        baseline_values = self.baseline._list_table_values()
        changes = [value - baseline_value for value, baseline_value in zip(values, baseline_values, strict=True)]
        rows = [
            ["", *TABLE_HEADERS],
            ["baseline", frame_count, *_format_values(baseline_values)],
            ["model", frame_count, *_format_values(values)],
            ["change", "", *_format_values(changes, sign="+")],
        ]
        return f"{_format_rows(rows)}\n{self._describe_frame_changes(self.baseline)}"

    def _list_table_values(self) -> list[float]:
        summary = self.build_summary()
        return [*(100 * value for value in summary["mean"].values()), *(summary[name] for name in COUNT_NAMES)]

    def _describe_frame_changes(self, baseline: Report) -> str:
        changes = {
            name: 100 * (scores["overlap_f"] - baseline.frame_scores[name]["overlap_f"])
            for name, scores in self.frame_scores.items()
        }
        better_count = sum(change > MIN_CHANGE_POINTS for change in changes.values())
        worse_count = sum(change < -MIN_CHANGE_POINTS for change in changes.values())
        text = (
            f"overlap F is over {MIN_CHANGE_POINTS} point higher than the baseline's on {better_count} of "
            f"{len(changes)} frames, and lower on {worse_count}"
        )
        worst_name = min(changes, key=changes.__getitem__)
        return f"{text}, most on {worst_name} ({changes[worst_name]:+.1f})" if worse_count else text

    def draw_worst_frames(self) -> np.ndarray:
        """Return a uint8 RGB image with a row for each frame, worst first: colour, ground truth and prediction."""
        rows = []
        for frame in self._worst_frames:
            true_image, predicted_image = frame.comparison.draw_images(frame.rgb)
            tiles = [
                _draw_tile(frame.rgb, frame.name),
                _draw_tile(true_image, "ground truth"),
                _draw_tile(predicted_image, f"predicted: {_format_f_scores(self.frame_scores[frame.name])}"),
            ]
            rows.append(np.hstack(tiles))
        return np.vstack(rows)


def _format_values(values: list[float], sign: str = "") -> list[str]:
    return [format(value, f"{sign}z.1f" if isinstance(value, float) else f"{sign}d") for value in values]


def _format_rows(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(MIN_COLUMN_WIDTH, *map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)


def _format_f_scores(scores: dict[str, float]) -> str:
    return f"overlap F {100 * scores['overlap_f']:.1f}, boundary F {100 * scores['boundary_f']:.1f}"


def _draw_tile(image: np.ndarray, caption: str) -> np.ndarray:
    scale = min(TILE_WIDTH_PX / image.shape[1], TILE_HEIGHT_PX / image.shape[0])
    height, width = (max(1, round(side * scale)) for side in image.shape[:2])
    tile = np.zeros((CAPTION_HEIGHT_PX + TILE_HEIGHT_PX, TILE_WIDTH_PX, 3), np.uint8)
    tile[CAPTION_HEIGHT_PX:][:height, :width] = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    cv2.putText(tile, caption[-MAX_CAPTION_LENGTH:], CAPTION_ORIGIN_PX, FONT, FONT_SCALE, WHITE, 1, cv2.LINE_AA)
    return tile
