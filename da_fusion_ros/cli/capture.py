"""`da-fusion capture`: append the distinct frames of topics, a recording or a camera to a frame directory."""

from __future__ import annotations

import argparse
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from da_fusion_ros.cli import INTERRUPTED_EXIT_CODE
from da_fusion_ros.cli.progress import process_frames
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.labeling.capture_directory import CaptureDirectory
from da_fusion_ros.labeling.selection import FrameSelector
from da_fusion_ros.ros.presets import PRESETS, format_template, parse_namespace
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.settings import Settings
from da_fusion_ros.sources import SOURCE_HELP, Source, SourceSettings, open_files, open_source
from da_fusion_ros.sources.base import Loader
from da_fusion_ros.validation import check_frame

TOPICS_SOURCE = "topics"
TOPIC_SETTING_NAMES = ("color_topic", "depth_topic", "info_topic", "max_gap", "depth_scale")
LIVE_INTERVAL_S = 0.2
"""A live source's frames are examined no more often than this."""
FRAME_TIMEOUT_S = 15.0
LIVE_STILL_COUNT = 5

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=f"`{TOPICS_SOURCE}`, for a running driver; {SOURCE_HELP}")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="A new or an earlier capture directory")
    parser.add_argument("--frames", type=int, metavar="N", help="Stop after saving N frames (default: at Ctrl-C)")
    parser.add_argument(
        "--still",
        type=int,
        metavar="N",
        help=f"Save a scene once it is unchanged for N frames (default: {LIVE_STILL_COUNT}, or 1 s, if live; else 0)",
    )
    parser.add_argument(
        "--drafts",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="Save the model's masks in draft/; --no-drafts loads no model",
    )
    parser.add_argument(
        "--camera",
        default="generic",
        choices=PRESETS,
        help="Topics: the driver's preset, whose topics --color-topic, --depth-topic and --info-topic replace",
    )
    parser.add_argument("--namespace", default="", help="Topics: the namespace, as given to the launch file")
    SourceSettings.add_options(parser)
    Settings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    for name, value, minimum in (("frames", args.frames, 1), ("still", args.still, 0)):
        if value is not None and value < minimum:
            raise InputError(f"--{name} must be at least {minimum}, not {value}")
    settings = Settings.from_options(args)
    with ExitStack() as stack:
        source = _open_input(args, stack)
        directory = CaptureDirectory(args.out, {"input": args.input, "drafts": args.drafts, **asdict(settings)})
        default_still_count = LIVE_STILL_COUNT if source.live else 0
        selector = FrameSelector(default_still_count if args.still is None else args.still)
        if any(args.out.glob("rgb/[!.]*")):
            for frame in open_files(args.out, SourceSettings(depth_scale=0.001)).iter_frames(logger.warning):
                selector.add_saved_frame(frame)
        predict_draft = _load_draft_predictor(args)
        saved_names: list[str] = []
        print_line = tqdm.write if sys.stderr.isatty() else partial(print, flush=True)

        def capture_frame(frame: Frame) -> None:
            check_frame(frame, settings.max_depth)
            if selector.select_frame(frame):
                saved_names.append(directory.append_frame(frame, predict_draft(frame)))
                selector.add_saved_frame(frame)
                print_line(f"saved {saved_names[-1]}")

        loaders = _iter_loaders(source, lambda: len(saved_names) == args.frames)
        try:
            exit_code = 1 if process_frames(loaders, None, capture_frame) and not source.live else 0
        except KeyboardInterrupt:
            exit_code = 0 if source.live else INTERRUPTED_EXIT_CODE
        print(
            f"{len(saved_names)} frames saved, {selector.duplicate_count} near-duplicates and {selector.moving_count} "
            f"frames in motion skipped: {args.out}",
            flush=True,
        )
    if selector.moving_count and not (saved_names or selector.duplicate_count):
        raise InputError("the scene was never at rest; lower --still, or move what changes out of view")
    return exit_code


def _open_input(args: argparse.Namespace, stack: ExitStack) -> Source:
    settings = SourceSettings.from_options(args)
    if args.input != TOPICS_SOURCE:
        if args.camera != "generic" or args.namespace:
            raise InputError(f"--camera and --namespace apply only to the input `{TOPICS_SOURCE}`")
        return open_source(args.input, settings)
    defaults = asdict(SourceSettings())
    for name, value in asdict(settings).items():
        if name not in TOPIC_SETTING_NAMES and value != defaults[name]:
            raise InputError(f"--{name.replace('_', '-')} does not apply to topics")

    from da_fusion_ros.ros.settings import NodeSettings
    from da_fusion_ros.ros.tools.views import TopicSource, open_receiver

    namespace = parse_namespace(args.namespace)
    given_topics = (settings.color_topic, settings.depth_topic, settings.info_topic)
    topics = [
        topic or format_template(template, namespace)
        for topic, template in zip(given_topics, PRESETS[args.camera].topics, strict=True)
    ]
    node_settings = replace(NodeSettings.from_options(args), max_stamp_gap=settings.max_gap)
    receiver = open_receiver("da_fusion_capture", args.ros_args, namespace, topics, node_settings, FRAME_TIMEOUT_S)
    return TopicSource(stack.enter_context(receiver))


def _load_draft_predictor(args: argparse.Namespace) -> Callable[[Frame], np.ndarray | None]:
    if not args.drafts:
        return lambda frame: None
    segmenter = Segmenter.from_options(args)
    return lambda frame: segmenter.segment(frame).labels


def _iter_loaders(source: Source, is_complete: Callable[[], bool]) -> Iterator[tuple[str, Loader]]:
    next_time = 0.0
    with closing(source.iter_loaders()) as loaders:
        for item in loaders:
            if source.live and time.monotonic() < next_time:
                continue
            next_time = time.monotonic() + LIVE_INTERVAL_S
            yield item
            if is_complete():
                return
