"""`da-fusion fit`: fit an empty bin or shelf compartment, and write its parameter file and its empty reference."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from da_fusion_ros.cell.comparison import ReferenceMatcher
from da_fusion_ros.cell.fitting import ContainerFit, ContainerKind, fit_container
from da_fusion_ros.cell.parameter_file import (
    CHECK_IMAGE_FILE,
    PARAMETER_FILE,
    SIDE_NAMES,
    check_output_directory,
    write_cell_files,
)
from da_fusion_ros.cell.reference import EmptyReference, merge_frames
from da_fusion_ros.errors import DisconnectedFramesError, InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.masks import Masks
from da_fusion_ros.ros.presets import PRESETS, format_template, parse_namespace
from da_fusion_ros.ros.processing import build_pose_lookup
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.scene.container import ContainerState
from da_fusion_ros.sources import SOURCE_HELP, FileSource, SourceSettings, open_source
from da_fusion_ros.sources.robot_state import RecordedRobotState
from da_fusion_ros.validation import check_frame

TOPICS_INPUT = "topics"
COPIED_SETTINGS = ("gripper", "world_frame", "hand_eye", "depth_scale")
"""The node's settings that are options here. Those that are given go into the parameter file."""
MAX_FRAME_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=f"'{TOPICS_INPUT}' for a running camera driver; {SOURCE_HELP}")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="The output directory")
    parser.add_argument(
        "--container", default="bin", choices=[kind.value for kind in ContainerKind], help="(default: bin)"
    )
    parser.add_argument(
        "--pixel",
        type=int,
        nargs=2,
        action="append",
        default=[],
        metavar=("COLUMN", "ROW"),
        help="A pixel on the bin's floor or the shelf's back (default: the centre); repeat on each side of a divider",
    )
    parser.add_argument("--frames", type=int, default=10, metavar="N", help="Merge up to N frames (default: 10)")
    parser.add_argument("--name", help="Directories: the one frame to use")
    parser.add_argument("--camera", default="generic", choices=PRESETS, help="Topics: the driver's preset")
    parser.add_argument("--namespace", default="", help="Topics: the namespace, as given to the launch file")
    parser.add_argument("--wait", type=float, default=10.0, help="Topics: the timeout in seconds (default: 10)")
    SourceSettings.add_options(parser)
    NodeSettings.add_options(parser, only=COPIED_SETTINGS)


def run(args: argparse.Namespace) -> int:
    if not 1 <= args.frames <= MAX_FRAME_COUNT:
        raise InputError(f"--frames must be between 1 and {MAX_FRAME_COUNT}, not {args.frames}")
    settings = NodeSettings.from_options(args)
    check_output_directory(args.out)
    frames, camera_pose = (
        _receive_frames(args, settings) if args.input == TOPICS_INPUT else _read_frames(args, settings)
    )
    frame = merge_frames(frames)
    kind = ContainerKind(args.container)
    fit = fit_container(frame, kind, args.pixel, None if camera_pose is None else camera_pose[2, :3])

    parameters = {name: getattr(settings, name) for name in COPIED_SETTINGS}
    parameters = {name: value for name, value in parameters.items() if value != getattr(NodeSettings, name)}
    if camera_pose is None:
        reference = EmptyReference(frame, kind, fit.volume, "", np.eye(4))
    else:
        reference = EmptyReference(frame, kind, fit.volume, settings.world_frame, camera_pose)
        parameters["target_frame"] = settings.world_frame
    report = _describe_fit(fit, reference)
    inputs = {"command": "fit", "input": args.input, "container": kind, "pixels": args.pixel, "frames": len(frames)}
    write_cell_files(args.out, reference, parameters, inputs)
    print(
        *report, f"Check {args.out / CHECK_IMAGE_FILE}, then start the node with {args.out / PARAMETER_FILE}", sep="\n"
    )
    return 0


def _read_frames(args: argparse.Namespace, settings: NodeSettings) -> tuple[list[Frame], np.ndarray | None]:
    source = open_source(args.input, SourceSettings.from_options(args))
    if args.name is None:
        frames = list(islice(source, args.frames))
    elif not isinstance(source, FileSource):
        raise InputError("--name applies to directories only")
    elif args.name in source.names:
        frames = [source.read(args.name)]
    else:
        raise InputError(f"{args.input} has no frame {args.name!r}; its first frames are {', '.join(source.names[:8])}")
    for frame in frames:
        if warning := check_frame(frame, settings.max_depth):
            raise InputError(warning)
    state = RecordedRobotState(source)
    # A recording may start before its first transform, so the pose is that of the last frame.
    lookup_pose = build_pose_lookup(
        partial(state.lookup_pose, image=frames[-1]), state.optical_frame, settings.hand_eye
    )
    return frames, _lookup_world_pose(lookup_pose, settings)


def _receive_frames(args: argparse.Namespace, settings: NodeSettings) -> tuple[list[Frame], np.ndarray | None]:
    from da_fusion_ros.ros.tools.views import open_receiver

    if args.name or SourceSettings.from_options(args) != SourceSettings(depth_scale=settings.depth_scale):
        raise InputError(
            "options of files and bags do not apply to topics; select those with --camera or --ros-args -r"
        )
    namespace = parse_namespace(args.namespace)
    topics = [format_template(topic, namespace) for topic in PRESETS[args.camera].topics]
    with open_receiver("da_fusion_fit", args.ros_args, namespace, topics, settings, args.wait) as receiver:
        messages = [receiver.receive_frame() for _ in range(args.frames)]
        frames = [replace(receiver.decode_frame(item), name=str(index)) for index, item in enumerate(messages)]
        lookup_pose = partial(receiver.wait_for_pose, messages[-1], hand_eye=settings.hand_eye)
        return frames, _lookup_world_pose(lookup_pose, settings)


def _lookup_world_pose(lookup_pose: Callable[[str], np.ndarray], settings: NodeSettings) -> np.ndarray | None:
    """Return None for a camera without a robot. With `hand_eye` or another `world_frame`, the pose must exist."""
    if not settings.world_frame:
        return None
    try:
        return lookup_pose(settings.world_frame)
    except DisconnectedFramesError:
        if settings.hand_eye or settings.world_frame != NodeSettings.world_frame:
            raise
        return None


def _describe_fit(fit: ContainerFit, reference: EmptyReference) -> list[str]:
    volume = fit.volume
    size = " x ".join(f"{side:.3f}" for side in volume.max_corner - volume.min_corner)
    x, y, z = (reference.camera_pose @ np.linalg.inv(volume.pose))[:3, 3]
    taper = math.degrees(math.atan(volume.taper))
    lines = [
        f"The {reference.kind} is {size} m inside, with a taper of {taper:.1f} degrees, at {x:z.3f} {y:z.3f} {z:z.3f} "
        f"in {reference.frame_id or 'the optical frame'}"
    ]
    if not reference.frame_id:
        lines.append("note: there is no pose of the camera, so it must stay fixed; see --hand-eye and --world-frame")
    for side in fit.unmeasured_sides:
        lines.append(f"note: {SIDE_NAMES[side]} has no wall in view, so it is where the visible surface ends")
    for side in fit.edge_only_sides:
        lines.append(f"note: the wall at {SIDE_NAMES[side]} is hidden, so it is placed at its visible edge")
    comparison = ReferenceMatcher(reference).compare_frame(reference.frame, {reference.frame_id: reference.camera_pose})
    no_masks = Masks(np.zeros(reference.frame.depth.shape, np.uint16), np.zeros(0, np.float32), np.zeros(4))
    status = comparison.build_evidence(no_masks).status
    if status.state != ContainerState.EMPTY:
        lines.append(f"note: from this view, a result never says empty, as {status.detail}")
    return lines
