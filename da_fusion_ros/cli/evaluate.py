"""`da-fusion evaluate`: score a model, or saved label images, against ground truth and a baseline."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from da_fusion_ros.cli.progress import Completion, process_frames
from da_fusion_ros.errors import InputError
from da_fusion_ros.evaluation.report import Report
from da_fusion_ros.evaluation.report_directory import ReportDirectory
from da_fusion_ros.frame import Frame, validate_labels
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.settings import Settings
from da_fusion_ros.sources import SourceSettings, open_files
from da_fusion_ros.sources.images import list_images, read_image
from da_fusion_ros.sources.subsets import exclude_drafts

MAX_LISTED_NAMES = 3


class _Predictions(NamedTuple):
    get_labels: Callable[[Frame], np.ndarray]
    metadata: dict[str, object]
    """The entries of scores.json that identify the predictions' source."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="A frame directory with label/, or OSD, OCID, OCBD or UOAIS-Sim")
    parser.add_argument(
        "--predictions", type=Path, metavar="DIR", help="Score DIR/<id>.png or DIR/label/<id>.png, and run no model"
    )
    parser.add_argument(
        "--baseline", metavar="MODEL", help="Also score this model, with the same settings, and print the change"
    )
    parser.add_argument(
        "--empty", action="store_true", help="Treat frames without a label image as containing no object"
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="Write scores.json, worst.png, and index.html with its images here"
    )
    parser.add_argument(
        "--worst", type=int, default=6, choices=range(1, 101), metavar="1..100", help="Frames in worst.png (default: 6)"
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing report")
    SourceSettings.add_options(parser, only=("intrinsics", "depth_scale"))
    Settings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    source = open_files(args.data, SourceSettings.from_options(args))
    if not args.empty:
        source = exclude_drafts(source, args.data)
    if not (args.empty or source.has_labels):
        raise InputError(f"{args.data} has no label images; add --empty if its frames contain no object")
    output_directory = ReportDirectory(args.out, {"command": "evaluate", **vars(args)}) if args.out else None
    if output_directory:
        output_directory.check_writable(source.names, args.overwrite)

    if args.predictions:
        predictions = _open_saved_predictions(args.predictions, source.names)
    else:
        predictions = _load_model_predictions(Settings.from_options(args))
    baseline = None
    if args.baseline:
        baseline = _load_model_predictions(replace(Settings.from_options(args), model=args.baseline))
    baseline_report = Report(worst_frame_count=0)
    report = Report(args.worst, baseline_report if baseline else None)

    def evaluate_frame(frame: Frame) -> Completion:
        if frame.labels is None and not args.empty:
            raise InputError("the label image is missing")
        baseline_labels = baseline.get_labels(frame) if baseline else None
        return partial(score_frame, frame, predictions.get_labels(frame), baseline_labels)

    def score_frame(frame: Frame, predicted_labels: np.ndarray, baseline_labels: np.ndarray | None) -> None:
        true_labels = np.zeros_like(predicted_labels) if frame.labels is None else frame.labels
        ignored = source.read_ignored_mask(frame)
        if baseline_labels is not None:
            baseline_report.add_frame(frame.name, frame.rgb, baseline_labels, true_labels, ignored)
        comparison = report.add_frame(frame.name, frame.rgb, predicted_labels, true_labels, ignored)
        if output_directory:
            output_directory.write_comparison(frame.name, frame.rgb, comparison)

    failure_count = process_frames(source.iter_loaders(), len(source), evaluate_frame, read_ahead=True)
    if not report.frame_scores:
        raise InputError("no frame could be scored")
    print(report.format_table())
    if output_directory:
        metadata = {"data": args.data, **predictions.metadata, "failed": failure_count}
        if baseline:
            metadata["baseline"] = baseline.metadata | baseline_report.build_summary()
        output_directory.write_report(report, metadata)
    return 1 if failure_count else 0


def _open_saved_predictions(directory: Path, frame_names: list[str]) -> _Predictions:
    paths = list_images(directory / "label") or list_images(directory)
    missing_names = [name for name in frame_names if name not in paths]
    if missing_names:
        examples = ", ".join(f"{name}.png" for name in missing_names[:MAX_LISTED_NAMES])
        raise InputError(
            f"{directory} has no prediction for {len(missing_names)} of {len(frame_names)} frames, such as {examples}; "
            "a frame with no object needs a label image of zeros"
        )

    def read_labels(frame: Frame) -> np.ndarray:
        return validate_labels(read_image(paths[frame.name]), frame.rgb)

    return _Predictions(read_labels, {"predictions": str(directory)})


def _load_model_predictions(options: Settings) -> _Predictions:
    segmenter = Segmenter.from_options(options)
    settings = {**asdict(segmenter.settings), "model": segmenter.model_name, "device": segmenter.device}
    return _Predictions(lambda frame: segmenter.segment(frame).labels, {"settings": settings})
