"""`da-fusion train`: train or fine-tune on generated scenes and labelled frames."""

import argparse
import logging
import os
from pathlib import Path

from da_fusion_ros.allocator import MAX_RETAINED_BYTES, retain_freed_memory
from da_fusion_ros.cli import INTERRUPTED_EXIT_CODE
from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.predictor import DEFAULT_SPLIT_MODELS
from da_fusion_ros.sources import FileSource, SourceSettings, open_files
from da_fusion_ros.sources.subsets import exclude_drafts
from da_fusion_ros.training.config import TrainingConfig
from da_fusion_ros.training.holdout import MIN_GROUP_COUNT
from da_fusion_ros.training.loop import open_runs, train
from da_fusion_ros.training.run import MODEL_FILE, Run
from da_fusion_ros.training.score_history import HELD_OUT, SET_TITLES

SOURCE_SETTING_NAMES = ("intrinsics", "depth_scale")
REGRESSION_EXIT_CODE = 3

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="The run directory; a run in it is resumed")
    parser.add_argument("--data", nargs="+", default=[], help="Labelled frame directories or datasets")
    parser.add_argument(
        "--validation-data", nargs="+", default=[], help="Labelled frames to score on, instead of a part of --data"
    )
    TrainingConfig.add_options(parser)
    SourceSettings.add_options(parser, only=SOURCE_SETTING_NAMES)


def run(args: argparse.Namespace) -> int:
    settings = SourceSettings.from_options(args)
    data = [_open_labelled_frames(path, settings) for path in args.data]
    validation_data = [_open_labelled_frames(path, settings) for path in args.validation_data]
    for path in args.validation_data:
        if any(Path(path).expanduser().samefile(Path(other).expanduser()) for other in args.data):
            raise InputError(f"{path} is in both --data and --validation-data")
    data_settings = {name: getattr(args, name) for name in ("data", "validation_data", *SOURCE_SETTING_NAMES)}
    runs = open_runs(args.out, TrainingConfig.from_options(args), data_settings)
    if runs[0].progress >= 1:
        print("the run is already complete")
    else:
        retain_freed_memory(MAX_RETAINED_BYTES)
        train(runs, data, validation_data)
    is_main_process = int(os.environ.get("RANK", 0)) == 0
    if is_main_process:
        for training_run in runs:
            _print_result(training_run, has_data=bool(data))
    if runs[0].progress < 1:
        print(f"interrupted at {runs[0].progress:.0%}; the same command resumes the run")
        return INTERRUPTED_EXIT_CODE
    has_failed = any(training_run.history.has_failed for training_run in runs)
    return REGRESSION_EXIT_CODE if is_main_process and has_failed else 0


def _open_labelled_frames(path: str, settings: SourceSettings) -> FileSource:
    source = exclude_drafts(open_files(path, settings), path)
    if unlabelled_names := [name for name in source.names if not source.is_labelled(name)]:
        raise InputError(f"{len(unlabelled_names)} frames in {path} have no label, such as {unlabelled_names[0]}")
    return source


def _print_result(training_run: Run, has_data: bool) -> None:
    history = training_run.history
    initial_model = training_run.config.init
    if history.after:
        print(history.format_table())
    if HELD_OUT in history.after:
        print(f"the best checkpoint of {len(history.checkpoints)} is kept: sample {history.kept} of this run")
    print(f"the weights are in {training_run.directory / MODEL_FILE}", flush=True)
    if has_data and HELD_OUT not in history.after:
        logger.warning(
            "no frame was held out, so the effect on --data is not measured; that needs --validation-data, or a new "
            "run with --holdout and at least %d frames or removal sequences",
            MIN_GROUP_COUNT,
        )
    if initial_model and not history.before:
        logger.warning("the weights were not compared with %s; use `da-fusion evaluate --baseline`", initial_model)
    if split_model := DEFAULT_SPLIT_MODELS.get(initial_model):
        logger.warning(
            "%s also splits packed cartons with a second model, which these scores omit; set split_model to %s for "
            "the new weights to do so",
            initial_model,
            split_model,
        )
    for set_name in history.list_regressions():
        logger.warning(
            "the new weights are WORSE than %s on the %s: overlap F %s",
            initial_model,
            SET_TITLES[set_name],
            history.format_change(set_name, "overlap_f"),
        )
