"""Write an evaluation report to a directory: the scores, the worst frames, and a page that compares every frame."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.evaluation.comparison import Comparison
from da_fusion_ros.evaluation.report import Report
from da_fusion_ros.gallery import INDEX_FILE, Figure, Gallery
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.sources.images import write_image

SCORES_KEYS = {"data", "failed", "mean", "objects_found", "frames"}
SECOND_INDEX_FILE = "evaluation.html"
"""The page's name in a directory of `segment`, whose own page is INDEX_FILE."""
FIGURE_WIDTH_PX = 900
LEGEND = (
    "Ground truth on the left and prediction on the right, worst frame first. A prediction has the colour of its true "
    "object. missed (mi): no prediction matches it. merged (me): it shares a prediction with another. split (sp): it "
    "has several predictions. false (fa): a prediction that matches nothing."
)


class ReportDirectory:
    """Stores `scores.json`, `worst.png`, `comparison/<frame>.jpg` and the page of those images."""

    def __init__(self, root: Path, settings: Mapping[str, object]) -> None:
        self._directory = OutputDirectory(root, settings)
        self._scores_path = root / "scores.json"
        self._worst_path = root / "worst.png"
        self._image_directory = root / "comparison"
        page_name = SECOND_INDEX_FILE if (root / "overlay").is_dir() else INDEX_FILE
        self._gallery = Gallery(self._directory, root / page_name)

    def check_writable(self, frame_names: Collection[str], overwrite: bool) -> None:
        """Raise InputError if a user's file is in the way, or an earlier report is and `overwrite` is False."""
        existing_paths = [path for path in (self._scores_path, self._worst_path) if path.exists()]
        if existing_paths and not overwrite:
            raise InputError(f"{existing_paths[0]} exists; choose another --out, or add --overwrite")
        if scores := _read_scores(self._scores_path):  # Version 0.1 kept no record, and wrote no comparisons.
            self._directory.adopt(existing_paths)
            if "objects_missed" in scores:
                self._directory.adopt(map(self._get_image_path, scores["frames"]))
        self._directory.check_replaceable([*existing_paths, *map(self._get_image_path, frame_names)])
        self._gallery.check_replaceable()
        self._directory.root.mkdir(parents=True, exist_ok=True)

    def write_comparison(self, frame_name: str, rgb: np.ndarray, comparison: Comparison) -> None:
        """Write a frame's image, and delete the page of an earlier report, whose captions would not match it."""
        self._gallery.remove_page()
        path = self._get_image_path(frame_name)
        self._directory.record([path])
        write_image(path, np.hstack(comparison.draw_images(rgb)))

    def write_report(self, report: Report, metadata: Mapping[str, object]) -> None:
        """Write the scores after `metadata`, the worst frames and the page. Delete an earlier report's other images."""
        self._directory.record([self._scores_path, self._worst_path])
        write_image(self._worst_path, report.draw_worst_frames())
        with write_atomically(self._scores_path) as temporary_path:
            temporary_path.write_text(json.dumps({**metadata, **report.build_summary()}, indent=1))

        frame_names = report.list_frame_names()
        figures = (Figure(self._get_image_path(name), name, report.describe_frame(name)) for name in frame_names)
        title = f"Evaluation on {metadata['data']}"
        self._gallery.write_page(title, LEGEND, figures, FIGURE_WIDTH_PX, report.format_table())
        for path in set(self._image_directory.iterdir()) - set(map(self._get_image_path, frame_names)):
            if self._directory.is_recorded(path):
                path.unlink()

    def _get_image_path(self, frame_name: str) -> Path:
        return self._image_directory / f"{frame_name}.jpg"


def _read_scores(path: Path) -> dict[str, Any] | None:
    """Return the contents of a report's scores.json, or None if `path` is not one."""
    try:
        document = json.loads(path.read_text())
    except (OSError, ValueError):
        return None
    return document if isinstance(document, dict) and set(document) >= SCORES_KEYS else None
