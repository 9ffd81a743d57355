"""The CPU time of grasp planning, and how often the best suction cup lies wholly on one labelled object."""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from benchmarks.crowd import render_crowded_frame
from benchmarks.rendered import format_ratio
from da_fusion_ros import Frame, Grasp, Segmenter, Settings
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.projection import project_points
from da_fusion_ros.sources import open_source

IMAGE_SIZES = ((640, 480), (1280, 960), (2048, 1536))
OBJECT_COUNT = 30
SCENE_COUNT = 5
REPETITION_COUNT = 5
TABLE_PLANE = np.float32([0, -0.0624, -0.998, 0.8])
"""In the optical frame of `render_crowded_frame`."""


def resize_frame(frame: Frame, size: tuple[int, int]) -> Frame:
    rgb, depth, labels = (
        cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT)
        for image in (frame.rgb, frame.depth, frame.labels)
    )
    scale = size[0] / frame.depth.shape[1]
    return replace(frame, rgb=rgb, depth=depth, labels=labels, intrinsics=frame.intrinsics.rescale(scale, scale))


def measure_planning(frame: Frame, settings: Settings) -> tuple[float, float, int]:
    """Return the CPU milliseconds up to the target's grasps and up to all grasps, and the count of pickable objects."""
    masks = Masks(frame.labels, np.ones(frame.labels.max(), np.float32), TABLE_PLANE)
    result = build_segmentation(frame, masks, settings)
    _ = [found.has_depth for found in result.objects]  # The target needs the clean pixels without a gripper too.
    start = time.process_time()
    _ = result.target
    target_end = time.process_time()
    pickable_count = sum(found.is_pickable for found in result.objects)
    return 1000 * (target_end - start), 1000 * (time.process_time() - start), pickable_count


def print_timings() -> None:
    cv2.setNumThreads(1)
    frames = [render_crowded_frame(OBJECT_COUNT, seed) for seed in range(SCENE_COUNT)]
    for gripper in ("suction", "parallel"):
        settings = Settings(gripper=gripper)
        for size in IMAGE_SIZES:
            resized_frames = [resize_frame(frame, size) for frame in frames]
            rows = [measure_planning(frame, settings) for frame in resized_frames for _ in range(REPETITION_COUNT)]
            target_ms, total_ms, pickable_count = np.median(rows, 0)
            print(
                f"{gripper} at {size[0]}x{size[1]}: target {target_ms:.1f} ms, "
                f"{OBJECT_COUNT} objects {total_ms:.0f} ms, {pickable_count:.0f} with a grasp"
            )


def is_cup_on_one_object(frame: Frame, grasp: Grasp) -> bool:
    """Return whether the cup's disc projects onto a single true label."""
    radii, angles = np.meshgrid(np.linspace(0, grasp.width / 2, 16), np.linspace(0, 2 * np.pi, 128))
    disc = np.stack([radii * np.cos(angles), radii * np.sin(angles), np.zeros_like(radii)], -1).reshape(-1, 3)
    x, y, z = transform_points(grasp.pose, disc).T
    pixels, is_in_view = project_points(frame, x / z, y / z)
    labels = frame.labels.take(pixels)
    return bool(is_in_view.all() and labels.min() == labels.max() > 0)


def print_cup_placement(directories: list[Path], model: str) -> None:
    segmenter = Segmenter(model, gripper="suction")
    target_outcomes = []
    object_outcomes = []
    for directory in directories:
        for frame in open_source(directory):
            result = segmenter.segment(frame)
            outcomes = [is_cup_on_one_object(frame, found.grasps[0]) for found in result.objects if found.grasps]
            target_outcomes.append(bool(outcomes) and outcomes[0])
            object_outcomes += outcomes
            print(f"{directory.name}/{frame.name}: target {target_outcomes[-1]}, {sum(outcomes)} of {len(outcomes)}")
    print(f"frames whose best cup lies on one object: {format_ratio(sum(target_outcomes), len(target_outcomes))}")
    print(f"the same for each object with a grasp: {format_ratio(sum(object_outcomes), len(object_outcomes))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", nargs="*", type=Path, help="directories of labelled frames; without any, the timing")
    parser.add_argument("--model", default="fast")
    arguments = parser.parse_args()
    if arguments.frames:
        print_cup_placement(arguments.frames, arguments.model)
    else:
        print_timings()


if __name__ == "__main__":
    main()
