"""Simulate removal sequences in a bin, label them by depth difference, and score those labels against the true ones.

It writes OUT/sequence_<seed> for `da-fusion train`, and OUT/test, other scenes with true labels, for `evaluate`.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from da_fusion_ros import Frame, Settings
from da_fusion_ros.cli import main as run_command
from da_fusion_ros.evaluation.report import Report
from da_fusion_ros.simulation.cell import Cell
from da_fusion_ros.simulation.containers import BIN
from da_fusion_ros.simulation.objects import load_object_models
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.directory import write_frame_directory

FIRST_TEST_SEED = 100
DEPTH_NOISE_AT_1_M = 0.0015
NOISE_CELL_PX = 6
EDGE_JITTER_PX = 0.7
COLOR_NOISE_LEVELS = 2.0
EXPOSURE_RANGE = (0.95, 1.05)


def add_temporal_noise(frame: Frame, random: np.random.Generator) -> Frame:
    """The simulated sensor repeats its noise in every frame of a scene, which a difference would cancel."""
    height, width = frame.depth.shape
    coarse_noise = random.normal(size=(height // NOISE_CELL_PX, width // NOISE_CELL_PX, 3)).astype(np.float32)
    noise = cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC)
    pixels = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + EDGE_JITTER_PX * noise[..., :2]
    x, y = cv2.split(pixels.astype(np.float32))
    depth = cv2.remap(frame.depth, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    depth += DEPTH_NOISE_AT_1_M * depth**2 * noise[..., 2]
    rgb = frame.rgb * random.uniform(*EXPOSURE_RANGE) + random.normal(0, COLOR_NOISE_LEVELS, frame.rgb.shape)
    return replace(frame, rgb=rgb.clip(0, 255).astype(np.uint8), depth=depth)


def simulate_removals(cell: Cell) -> Iterator[Frame]:
    """Remove the highest object and let the others settle, until the bin is empty."""
    random = np.random.default_rng(cell.seed)
    world = cell.world
    yield add_temporal_noise(cell.capture_frame(), random)
    while world.present_indices:
        world.park_object(max(world.present_indices, key=lambda index: world.get_object_center(index)[2]))
        world.settle()
        yield add_temporal_noise(cell.capture_frame(), random)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshes", required=True, help="A directory of the parts' meshes, in metres")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--objects", type=int, default=14)
    parser.add_argument("--sequences", type=int, default=5)
    parser.add_argument("--test-scenes", type=int, default=20)
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    models = load_object_models(args.meshes)

    def build_cell(seed: int) -> Cell:
        return Cell(BIN, models, args.objects, Settings(gripper="suction"), seed)

    report = Report(worst_frame_count=0)
    labelled_area = 0
    object_area = 0
    for seed in range(args.sequences):
        directory = args.out / f"sequence_{seed}"
        true_frames = list(simulate_removals(build_cell(seed)))
        write_frame_directory(directory, (replace(frame, labels=None) for frame in true_frames))
        if run_command(["labels", "from-removal", str(directory), "--last-frame", "empty"]):
            continue
        source = open_files(directory)
        for frame, true_frame in zip(source, true_frames[:-1], strict=False):
            assert frame.labels is not None and true_frame.labels is not None
            ignored = source.read_ignored_mask(frame)
            report.add_frame(f"{seed}_{frame.name}", frame.rgb, frame.labels, true_frame.labels, ignored)
            is_object = true_frame.labels > 0
            object_area += np.count_nonzero(is_object)
            labelled_area += np.count_nonzero(is_object if ignored is None else is_object & ~ignored)
    print(f"{labelled_area / object_area:.0%} of the objects' pixels are labelled. On the labelled pixels:")
    print(report.format_table(), flush=True)
    test_seeds = range(FIRST_TEST_SEED, FIRST_TEST_SEED + args.test_scenes)
    write_frame_directory(args.out / "test", (next(simulate_removals(build_cell(seed))) for seed in test_seeds))


if __name__ == "__main__":
    main()
