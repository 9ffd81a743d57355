"""Prints the speed table of docs/performance.md. It needs open3d and rclpy, and an otherwise idle machine.

python -m benchmarks.performance FRAMES [--packed FRAMES] [--parts library accurate node commands]
"""

import argparse
import json
import subprocess
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from rclpy.executors import SingleThreadedExecutor

from benchmarks import node_timing
from benchmarks.crowd import render_crowded_frame
from da_fusion_ros import Frame, Segmenter
from da_fusion_ros.cli.benchmark import (
    MAX_FRAME_COUNT,
    OPEN3D_STAGE,
    WHOLE_STAGE,
    StageTimer,
    resize_frame,
    time_pipelines,
    time_stages,
)
from da_fusion_ros.ros.process import open_node
from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND, isolate_ros_domain
from da_fusion_ros.sources import open_files

type Row = tuple[str, str, str]
"""The work, its result, and what that is compared with."""

RUN_COUNT = 200
SHORT_RUN_COUNT = 35
SPLITTING_RUN_COUNT = 7
LARGE_SIZES = ((1280, 720), (2048, 1536))
OBJECT_COUNTS = (1, 100, 128)
CROWDED_FRAME_COUNT = 5
SCENE_STAGES = ("boxes", "pick order", "tracking", "messages")
STREAM_FRAME_COUNT = 200
START_COUNT = 3
COMMAND_FRAME_COUNTS = (10, 1000)
MEMORY_POLL_INTERVAL_S = 0.05


def read_frames(path: Path) -> list[Frame]:
    """Return frames from all parts of a dataset, which may be sorted by difficulty."""
    source = open_files(path)
    return [source[index] for index in range(0, len(source), -(-len(source) // MAX_FRAME_COUNT))]


def time_library(work: str, segmenter: Segmenter, frames: list[Frame], run_count: int, has_peer: bool = False) -> Row:
    timer = StageTimer()
    time_pipelines(segmenter, frames, run_count, timer, has_peer)
    median_ms = timer.compute_percentile(WHOLE_STAGE, 50)
    result = f"{median_ms:.1f} ms ({timer.compute_percentile(WHOLE_STAGE, 99):.0f})"
    if not has_peer:
        return work, result, ""
    peer_ms = timer.compute_percentile(OPEN3D_STAGE, 50)
    return work, result, f"Open3D: {peer_ms:.1f} ms, {peer_ms / median_ms:.2f} times as long"


def iter_library_rows(args: argparse.Namespace) -> Iterator[Row]:
    frames = read_frames(args.frames)
    fast = Segmenter("fast", "cpu")
    yield time_library("`fast`, {}x{}".format(*frames[0].depth.shape[::-1]), fast, frames, RUN_COUNT, has_peer=True)
    yield time_library("`fast`, one thread", Segmenter("fast", "cpu", threads=1), frames, SHORT_RUN_COUNT)
    for width, height in LARGE_SIZES:
        resized = [resize_frame(frame, width, height) for frame in frames]
        yield time_library(f"`fast`, {width}x{height}", fast, resized, SHORT_RUN_COUNT, has_peer=True)
    for object_count in OBJECT_COUNTS:
        crowded = [render_crowded_frame(object_count, seed) for seed in range(CROWDED_FRAME_COUNT)]
        timer = StageTimer()
        mask_count = time_stages(fast, crowded, SHORT_RUN_COUNT, timer)
        work = f"`fast`, rendered objects: {object_count}, masks: {mask_count:.0f}"
        yield time_library(work, fast, crowded, SHORT_RUN_COUNT, has_peer=True)
        medians_ms = {stage: timer.compute_percentile(stage, 50) for stage in SCENE_STAGES}
        parts = ", ".join(f"{stage} {median_ms:.1f}" for stage, median_ms in medians_ms.items())
        yield "Their boxes, relations, tracking and messages", f"{sum(medians_ms.values()):.1f} ms", parts


def iter_accurate_rows(args: argparse.Namespace) -> Iterator[Row]:
    frames = read_frames(args.frames)
    accurate = Segmenter("accurate", "cpu")
    yield time_library("`accurate`", accurate, frames, SHORT_RUN_COUNT)
    if args.packed:
        yield time_library("`accurate`, packed cartons", accurate, read_frames(args.packed), SPLITTING_RUN_COUNT)
    if torch.cuda.is_available():
        yield time_library(f"`accurate`, {torch.cuda.get_device_name()}", Segmenter("accurate"), frames, RUN_COUNT)
    else:
        yield "Any GPU", "Not measured", ""


def iter_node_rows(args: argparse.Namespace) -> Iterator[Row]:
    frames = read_frames(args.frames)
    segmenter = Segmenter("fast", "cpu")
    isolate_ros_domain()
    with open_node("performance_benchmark") as node:
        executor = SingleThreadedExecutor()
        executor.add_node(node)
        for rate_hz in node_timing.CAMERA_RATES_HZ:
            objects_ms, scene_ms = node_timing.time_library_stream(segmenter, frames, SHORT_RUN_COUNT, rate_hz)
            stream = node_timing.time_node_stream(node, frames, STREAM_FRAME_COUNT, rate_hz)
            yield (
                f"The node at {rate_hz} Hz: frames delivered, and latency to `~/objects` / `~/scene`",
                f"{100 * stream.delivered_fraction:.0f} %, "
                f"{stream.objects_latency_ms:.0f} / {stream.scene_latency_ms:.0f} ms",
                f"{stream.objects_latency_ms / objects_ms:.2f} / {stream.scene_latency_ms / scene_ms:.2f} "
                "times the library's",
            )
        median_ms, slowest_ms = np.percentile(node_timing.time_requests(node, frames, SHORT_RUN_COUNT), (50, 99))
        yield "`Client.segment`, with the wait for a new frame", f"{median_ms:.0f} ms ({slowest_ms:.0f})", ""
        seconds, memory_mb = node_timing.time_startup(node, frames, START_COUNT)
        yield "The node's start to its first result", f"{seconds:.2f} s, {memory_mb:.0f} MB", ""


def link_frames(source: Path, directory: Path, frame_count: int) -> None:
    """Make a frame directory that repeats the frames of `source`, which has an entry for each in camera.json."""
    cameras = json.loads((source / "camera.json").read_text())
    names = {f"{index:06d}": name for index, name in enumerate(islice(cycle(cameras), frame_count))}
    for kind in ("rgb", "depth", "label"):
        (directory / kind).mkdir(parents=True)
        for new_name, name in names.items():
            path = next((source / kind).glob(f"{name}.*")).resolve()
            (directory / kind / new_name).with_suffix(path.suffix).symlink_to(path)
    (directory / "camera.json").write_text(json.dumps({new_name: cameras[name] for new_name, name in names.items()}))


def time_command(*arguments: object) -> tuple[float, float]:
    """Return the seconds and the peak memory in MB. A child's own rusage would include this process's memory."""
    start_time = time.monotonic()
    command = [*DA_FUSION_COMMAND, *map(str, arguments)]
    peak_memory_mb = 0.0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak_memory_mb = max(peak_memory_mb, node_timing.read_peak_memory_mb(process.pid))
            time.sleep(MEMORY_POLL_INTERVAL_S)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.monotonic() - start_time, peak_memory_mb


def iter_command_rows(args: argparse.Namespace) -> Iterator[Row]:
    timer = StageTimer()
    time_pipelines(Segmenter("fast", "cpu"), read_frames(args.frames), RUN_COUNT, timer, includes_open3d=False)
    library_s = timer.compute_percentile(WHOLE_STAGE, 50) / 1000
    for frame_count in COMMAND_FRAME_COUNTS:
        with TemporaryDirectory() as directory:
            frames_path = Path(directory, "frames")
            link_frames(args.frames, frames_path, frame_count)
            for command, *options in (("segment", "--out", Path(directory, "results")), ("evaluate",)):
                seconds, memory_mb = time_command(command, frames_path, "--device", "cpu", *options)
                comparison = f"{seconds / frame_count / library_s:.2f} times the library's"
                yield f"`{command}`, {frame_count:,} frames", f"{seconds:.1f} s, {memory_mb:.0f} MB", comparison


PARTS = {
    "library": iter_library_rows,
    "accurate": iter_accurate_rows,
    "node": iter_node_rows,
    "commands": iter_command_rows,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path, help="A labelled frame directory")
    parser.add_argument("--packed", type=Path, help="Frames of packed cartons, which `accurate` splits")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    print("| Work | Result | Comparison |\n|---|---|---|")
    for part in args.parts:
        for row in PARTS[part](args):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
