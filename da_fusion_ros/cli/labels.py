"""`da-fusion labels`: export a frame directory's labels, import corrected ones, or derive them from depth."""

from __future__ import annotations

import argparse
import json
import logging
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.cli.progress import process_frames
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.labeling.annotation_files import read_annotations
from da_fusion_ros.labeling.annotations import ImageAnnotation, compose_ground_truth, is_same_partition, matches_draft
from da_fusion_ros.labeling.coco import CocoDocument
from da_fusion_ros.labeling.label_writer import LabelWriter
from da_fusion_ros.labeling.removal import Step, label_removal_sequence
from da_fusion_ros.sources import SourceSettings, open_files
from da_fusion_ros.sources.directory import FrameDirectory

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    action_parsers = []
    for name, handler, summary in (
        ("export", _export_labels, "Write each frame's labels, or else its draft, as COCO instance JSON"),
        ("import", _import_labels, "Label frames from COCO or LabelMe files"),
        ("from-removal", _label_sequence, "Label a fixed camera's frames, between which one object each is removed"),
    ):
        action_parser = actions.add_parser(name, help=summary, description=f"{summary}.")
        action_parser.set_defaults(handler=handler)
        action_parser.add_argument("frames", metavar="DIR", help="A frame directory")
        SourceSettings.add_options(action_parser, only=("intrinsics", "depth_scale"))
        action_parsers.append(action_parser)
    export_parser, import_parser, removal_parser = action_parsers
    export_parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="The JSON file to create")
    import_parser.add_argument(
        "annotations", type=Path, nargs="+", metavar="FILE", help="JSON files, directories of them, or CVAT's ZIP"
    )
    import_parser.add_argument(
        "--accept-drafts", action="store_true", help="Also import frames that equal their draft: you checked them"
    )
    import_parser.add_argument(
        "--empty", action="store_true", help="Also import frames with no annotation: they show no object"
    )
    removal_parser.add_argument(
        "--last-frame",
        required=True,
        choices=("empty", "occupied"),
        help="Whether objects remain in the last frame; if so, every pixel that never changes is ignored",
    )


def run(args: argparse.Namespace) -> int:
    frames = open_files(args.frames, SourceSettings.from_options(args))
    if not isinstance(frames, FrameDirectory):
        raise InputError(f"{args.frames} is a dataset or an image, not a frame directory")
    return args.handler(frames, args)


def _export_labels(frames: FrameDirectory, args: argparse.Namespace) -> int:
    if args.out.exists(follow_symlinks=False):
        raise InputError(f"{args.out} exists; choose another --out")
    document = CocoDocument()
    for frame in frames:
        labels = frames.read_draft(frame) if frame.labels is None else frame.labels
        if labels is None:
            labels = np.zeros(frame.depth.shape, np.uint16)
        image_path = frames.files[frame.name].rgb
        assert image_path
        document.add_image(image_path.name, labels, frames.read_ignored_mask(frame))
    with write_atomically(args.out) as temporary_path:
        temporary_path.write_text(json.dumps(document.serialize()))
    draft_count = sum(frames.has_draft(name) and not frames.is_labelled(name) for name in frames.names)
    print(f"{len(document.annotations)} masks in {len(frames)} frames, {draft_count} of them drafts: {args.out}")
    return 0


def _import_labels(frames: FrameDirectory, args: argparse.Namespace) -> int:
    images = read_annotations(args.annotations)
    if unknown_names := [image.file_name for name, image in images.items() if name not in frames.files]:
        raise InputError(
            f"{len(unknown_names)} of the {len(images)} annotated images are not in {frames.root / 'rgb'}, "
            f"such as {unknown_names[0]}"
        )
    writer = LabelWriter(frames, {"command": "labels import", "annotations": args.annotations})
    outcome_counts = Counter({"labelled": 0})

    def import_frame(frame: Frame) -> None:
        outcome_counts[_import_frame(frame, images[frame.name], frames, writer, args)] += 1

    loaders = [(name, partial(frames.read, name)) for name in images]
    failure_count = process_frames(loaders, len(loaders), import_frame)
    for outcome, count in outcome_counts.items():
        print(f"{count} frames {outcome}")
    if outcome_counts["labelled"]:
        print(f"check the images in {writer.preview_directory}")
    return 1 if failure_count else 0


def _import_frame(
    frame: Frame, image: ImageAnnotation, frames: FrameDirectory, writer: LabelWriter, args: argparse.Namespace
) -> str:
    """Return the outcome, as a phrase."""
    height, width = frame.depth.shape
    if image.size != (width, height):
        raise InputError(f"it is {width}x{height}, but was annotated at {image.size[0]}x{image.size[1]}")
    regions = image.decode_regions()
    for index, region in enumerate(regions, 1):
        if not region.mask.any():
            raise InputError(f"its annotation {index} ({region.category}) covers no pixel of the image")
    truth = compose_ground_truth(regions, frame.depth.shape)
    if frame.labels is not None and is_same_partition(truth.labels, frame.labels):
        return "skipped, as they have these labels already"
    if not regions and not args.empty:
        return "skipped, as they have no annotation; add --empty if they show no object"
    draft = frames.read_draft(frame)
    if regions and not args.accept_drafts and draft is not None and matches_draft(truth.labels, draft):
        return "skipped, as they equal their drafts; add --accept-drafts if you have checked them"
    writer.write_ground_truth(frame, truth)
    return "labelled"


def _label_sequence(frames: FrameDirectory, args: argparse.Namespace) -> int:
    writer = LabelWriter(frames, {"command": "labels from-removal", "last_frame": args.last_frame})
    for name in frames.names:
        writer.check_unlabelled(name)
    ends_empty = args.last_frame == "empty"
    # A first pass finds every error before a file is written, and keeps no image in memory.
    steps = {frame.name: step for frame, _, step in label_removal_sequence(frames, ends_empty)}
    object_count = list(steps.values()).count(Step.REMOVED)
    if not object_count:
        raise InputError(
            f"no removal was found in {frames.root}; in the order of their names, the frames must lose one object each"
        )
    writer.mark_removal_sequence(frames.names)
    ignored_fractions = []
    for frame, truth, _ in label_removal_sequence(frames, ends_empty):
        writer.write_ground_truth(frame, truth)
        ignored_fractions.append(truth.ignored.mean())
    for name in frames.names[:-1]:
        if steps[name] != Step.REMOVED:
            logger.warning("after frame %s, %s; the changed pixels are ignored", name, steps[name])
    print(f"{object_count} objects in {len(frames)} frames; {np.mean(ignored_fractions):.0%} of the pixels are ignored")
    print(f"check the images in {writer.preview_directory}")
    return 0
