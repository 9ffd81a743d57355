"""`da-fusion segment`: segment frames from any source into label images, overlays and clouds."""

from __future__ import annotations

import argparse
import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from da_fusion_ros.cli.progress import Completion, process_frames
from da_fusion_ros.errors import InputError, InputWarning, TransformError
from da_fusion_ros.frame import Frame
from da_fusion_ros.result_directory import OUTPUTS, ResultDirectory
from da_fusion_ros.ros.node.parameter_files import read_parameter_file
from da_fusion_ros.ros.processing import ProcessedFrame, build_pose_lookup, process_frame
from da_fusion_ros.ros.settings import NODE_NAME, NodeSettings
from da_fusion_ros.scene.exports import EXPORTS
from da_fusion_ros.scene.rejections import REASON_PHRASES, RejectionReason
from da_fusion_ros.scene.tracking import Tracker
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.settings import Settings
from da_fusion_ros.sources import SOURCE_HELP, FileSource, SourceSettings, open_source
from da_fusion_ros.sources.base import Loader
from da_fusion_ros.sources.robot_state import RecordedRobotState, is_bag
from da_fusion_ros.validation import check_frame

logger = logging.getLogger(__name__)


@dataclass
class _Totals:
    """The counts of one run."""

    object_count: int = 0
    frame_count: int = 0
    skipped_count: int = 0
    failure_count: int = 0
    rejected_counts: Counter[RejectionReason] = field(default_factory=Counter)

    def format_summary(self) -> str:
        summary = f"{self.object_count} objects in {self.frame_count} frames"
        if self.skipped_count:
            summary += f", {self.skipped_count} skipped"
        if self.failure_count:
            summary += f", {self.failure_count} failed"
        if self.rejected_counts:
            reasons = [f"{count} {REASON_PHRASES[reason]}" for reason, count in self.rejected_counts.most_common()]
            summary += f"; {self.rejected_counts.total()} objects rejected ({', '.join(reasons)})"
        return summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=SOURCE_HELP)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The output directory")
    parser.add_argument(
        "--write",
        nargs="+",
        choices=[output for output in OUTPUTS if output not in EXPORTS],
        default=["overlay", "objects", "cloud"],
        help="Outputs to write in addition to the label images (default: overlay objects cloud)",
    )
    parser.add_argument(
        "--export", action="append", choices=list(EXPORTS), default=[], help="Also write a grasp planner's input"
    )
    parser.add_argument("--frames", type=int, metavar="N", help="Stop after N frames (default: all; 1 for a camera)")
    parser.add_argument("--track", action="store_true", help="Keep ids stable across the frames of a fixed camera")
    existing_results = parser.add_mutually_exclusive_group()
    existing_results.add_argument(
        "--overwrite", action="store_true", help="Replace existing results of the same frames"
    )
    existing_results.add_argument(
        "--resume", action="store_true", help="Skip the frames that already have results of the same input and settings"
    )
    parser.add_argument(
        "--params-file",
        type=Path,
        metavar="FILE",
        help="Give the node's results: apply its parameter file, with a bag's TF, and track. Options override the file",
    )
    parser.add_argument(
        "--node-name", default=f"/{NODE_NAME}", help="The node's full name in the parameter file (default: %(default)s)"
    )
    SourceSettings.add_options(parser)
    Settings.add_options(parser)
    # None marks an option that is not given, which the parameter file may then set.
    parser.set_defaults(max_gap=None, **{setting.name: None for setting in Settings.get_declarations()})


def run(args: argparse.Namespace) -> int:
    if args.frames is not None and args.frames < 1:
        raise InputError(f"--frames must be at least 1, not {args.frames}")
    if (args.track or args.params_file) and args.resume:
        option = "--track" if args.track else "--params-file"
        raise InputError(f"{option} needs every frame, so it cannot be used with --resume")
    settings = _resolve_settings(args)
    source_settings = _resolve_source_settings(args, settings)
    source = open_source(args.input, source_settings)
    robot_state = RecordedRobotState(source)
    description = robot_state.read_description(settings.robot_topic) if settings.robot_topic else None
    max_frames = args.frames
    if max_frames is None and source.live:
        max_frames = 1
    frame_names = source.names[:max_frames] if isinstance(source, FileSource) else None
    results = ResultDirectory(args.out, args.write + args.export, _describe_run(args, settings, source_settings))
    completed_names = _check_output_directory(args, results, frame_names)
    args.out.mkdir(parents=True, exist_ok=True)

    segmenter = Segmenter.from_options(settings)
    if description is not None:
        segmenter.load_robot(description)
    tracker = Tracker() if args.track or args.params_file else None
    totals = _Totals()
    reported_warnings = set()

    def is_complete(name: str) -> bool:
        if frame_names is None:  # A recording's frame names are known only as it is read.
            return args.resume and results.has_result(name)
        return name in completed_names

    def iter_pending_loaders() -> Iterator[tuple[str, Loader]]:
        for name, loader in islice(source.iter_loaders(), max_frames):
            if is_complete(name):
                totals.skipped_count += 1
            else:
                yield name, loader

    def segment_frame(frame: Frame) -> Completion:
        warning = check_frame(frame, segmenter.settings.max_depth)
        if warning and warning not in reported_warnings:
            reported_warnings.add(warning)
            logger.warning("frame %s: %s", frame.name, warning)
        return partial(write_result, _process_recorded_frame(frame, settings, segmenter, tracker, robot_state))

    def write_result(processed: ProcessedFrame) -> None:
        result, target, poses, *_ = processed
        results.write_result(result, target, settings.target_frame, poses.get(settings.target_frame))
        totals.frame_count += 1
        totals.object_count += len(result.objects)
        totals.rejected_counts.update(rejected.reason for rejected in result.rejected)
        if result.rejected or result.is_truncated or result.container:
            tqdm.write(f"frame {result.frame.name}: {result.summary}")

    pending_count = max_frames if frame_names is None else len(frame_names) - len(completed_names)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # segment_frame logs it in one line.
        try:
            totals.failure_count = process_frames(
                iter_pending_loaders(), pending_count, segment_frame, read_ahead=frame_names is not None
            )
        finally:
            results.write_index()
    print(f"{totals.format_summary()}: {args.out}")
    return 1 if totals.failure_count else 0


def _resolve_settings(args: argparse.Namespace) -> NodeSettings:
    """Without a parameter file there is no world frame, so TF is read only for the frames that options name."""
    values: dict[str, Any] = {"world_frame": ""}
    if args.params_file:
        values = read_parameter_file(args.params_file, f"/{args.node_name.lstrip('/')}")
    options = {setting.name: getattr(args, setting.name) for setting in Settings.get_declarations()}
    return NodeSettings(**values | {name: value for name, value in options.items() if value is not None})


def _resolve_source_settings(args: argparse.Namespace, settings: NodeSettings) -> SourceSettings:
    values = vars(args) | {"depth_scale": settings.depth_scale}
    if args.max_gap is None:
        values["max_gap"] = settings.max_stamp_gap if is_bag(args.input) else SourceSettings.max_gap
    return SourceSettings.from_options(argparse.Namespace(**values))


def _process_recorded_frame(
    frame: Frame, settings: NodeSettings, segmenter: Segmenter, tracker: Tracker | None, robot_state: RecordedRobotState
) -> ProcessedFrame:
    """Raise InputError if a transform is missing, so that the run continues with the next frame."""

    def lookup_pose(frame_id: str) -> np.ndarray:
        lookup_transform = partial(robot_state.lookup_pose, image=frame)
        return build_pose_lookup(lookup_transform, robot_state.optical_frame, settings.hand_eye)(frame_id)

    try:
        processed = process_frame(frame, settings, segmenter, tracker, lookup_pose)
    except TransformError as error:
        raise InputError(str(error)) from error
    if processed.target_frame_error:
        raise InputError(str(processed.target_frame_error))
    if processed.world_frame_error:
        logger.warning("frame %s: continuing without gravity, as %s", frame.name, processed.world_frame_error)
    return processed


def _describe_run(
    args: argparse.Namespace, settings: NodeSettings, source_settings: SourceSettings
) -> dict[str, object]:
    """Return the input and the settings that determine the results."""
    path = Path(args.input).expanduser()
    values = asdict(settings if args.params_file else Settings.from_options(settings)) | asdict(source_settings)
    del values["threads"]
    return {
        "command": "segment",
        "input": path.resolve() if path.exists() else args.input,
        "track": args.track or bool(args.params_file),
    } | values


def _check_output_directory(
    args: argparse.Namespace, results: ResultDirectory, frame_names: list[str] | None
) -> set[str]:
    """Return the `frame_names` that --resume skips. Raise InputError if existing files prevent writing the others."""
    if not (args.overwrite or args.resume):
        if existing_path := results.find_existing_output(frame_names):
            raise InputError(f"{existing_path} exists; choose another --out, or add --overwrite or --resume")
        return set()
    completed_names = set()
    for name in frame_names or ():
        if args.resume and results.has_result(name):
            completed_names.add(name)
        else:
            results.check_replaceable(name)
    return completed_names
