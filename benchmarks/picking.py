"""Closed-loop picking in MuJoCo: picks that lift exactly one object, collisions, and the fraction cleared.

Each finished scene is saved under --out, and the same command resumes after it.
"""

import argparse
import json
from collections import Counter
from dataclasses import asdict
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Any

from picking_methods import METHODS, Chooser, open_chooser
from rendered import format_ratio

from da_fusion_ros import Settings
from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import DaFusionError, InputError
from da_fusion_ros.grasping.grasp import serialize_grasp
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.simulation.cell import Cell
from da_fusion_ros.simulation.containers import CONTAINERS
from da_fusion_ros.simulation.execution import Outcome
from da_fusion_ros.simulation.objects import ObjectModel, load_object_models

GRIPPERS = ("suction", "parallel")
EXTRA_ATTEMPT_COUNT = 3
"""A scene allows this many attempts more than it has objects."""

type Attempts = list[dict[str, Any]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshes", default="", help="a directory of scanned objects; without it, those of assets/")
    parser.add_argument("--out", type=Path, help="a directory for each scene's attempts")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=1000, help="of the first scene")
    parser.add_argument("--objects", type=int, default=7)
    parser.add_argument("--grippers", nargs="+", choices=GRIPPERS, default=GRIPPERS)
    parser.add_argument("--containers", nargs="+", choices=CONTAINERS, default=list(CONTAINERS))
    method_help = "; ".join(f"{name}: {description}" for name, description in METHODS.items())
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["node", "box", "open3d"], help=method_help)
    parser.add_argument("--verbose", action="store_true", help="print each failed attempt and each remaining object")
    return parser.parse_args()


def run_scene(cell: Cell, choose_grasp: Chooser, is_verbose: bool) -> Attempts:
    """Pick until nothing is offered. An id is excluded after one failure, which a gripper's own sensor would report."""
    world = cell.world
    attempts: Attempts = []
    failed_ids: set[int] = set()
    while world.present_indices and len(attempts) < len(world.objects) + EXTRA_ATTEMPT_COUNT:
        choice = choose_grasp(cell.capture_frame(), failed_ids)
        if choice is None:
            break
        report = cell.execute_grasp(choice.grasp)
        if report.outcome != Outcome.LIFTED:
            failed_ids.add(choice.object_id)
            if is_verbose:
                position = choice.grasp.pose[:3, 3].round(3)
                cause = f"{report.outcome} ({report.detail}) on {report.object_name or 'nothing'} at {position}"
                print(f"  seed {cell.seed}, attempt {len(attempts)}: {cause}, quality {choice.grasp.quality:.2f}")
        attempts.append(asdict(report) | {"grasp": serialize_grasp(choice.grasp)})
    if is_verbose:
        remaining_names = [world.objects[index].scan.name for index in world.present_indices]
        print(f"  seed {cell.seed} leaves {', '.join(remaining_names) or 'nothing'}", flush=True)
    return attempts


def run_scenes(
    arguments: argparse.Namespace, models: list[ObjectModel], method: str, gripper: str, container_name: str
) -> Attempts:
    """Return the attempts of every scene, from --out where they are saved."""
    container = CONTAINERS[container_name]
    settings = Settings(model=arguments.model, threads=1, gripper=gripper, **container.build_settings())
    seeds = range(arguments.seed, arguments.seed + arguments.scenes)
    attempts_by_seed = {}
    paths = {}
    if arguments.out:
        inputs = {name: getattr(arguments, name) for name in ("meshes", "model", "objects")}
        output_directory = OutputDirectory(arguments.out, inputs)
        paths = {seed: arguments.out / f"{gripper}_{container_name}_{method}_{seed}.json" for seed in seeds}
        for seed, path in paths.items():
            if path.exists():
                output_directory.check_resumable(path)
                attempts_by_seed[seed] = json.loads(path.read_text())
    if missing_seeds := [seed for seed in seeds if seed not in attempts_by_seed]:
        with open_chooser(method, container, settings) as choose_grasp:
            for seed in missing_seeds:
                cell = Cell(container, models, arguments.objects, settings, seed)
                attempts_by_seed[seed] = run_scene(cell, choose_grasp, arguments.verbose)
                if paths:
                    output_directory.record([paths[seed]])
                    with write_atomically(paths[seed]) as temporary_path:
                        temporary_path.write_text(json.dumps(attempts_by_seed[seed]))
    return [attempt for attempts in attempts_by_seed.values() for attempt in attempts]


def format_figures(attempts: Attempts, object_count: int) -> str:
    outcomes = Counter(attempt["outcome"] for attempt in attempts)
    lifted_count = outcomes.pop(Outcome.LIFTED, 0)
    cells = [
        format_ratio(lifted_count, len(attempts)),
        outcomes.pop(Outcome.WALL_HIT, 0),
        sum(attempt["has_collision"] for attempt in attempts),
        sum(attempt["spilled_count"] for attempt in attempts),
        format_ratio(lifted_count, object_count),
        ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()),
    ]
    return " | ".join(map(str, cells))


def main() -> None:
    arguments = parse_arguments()
    if arguments.scenes < 1 or arguments.objects < 1:
        raise InputError(f"--scenes ({arguments.scenes}) and --objects ({arguments.objects}) must be at least 1")
    if "open3d" in arguments.methods and find_spec("open3d") is None:
        raise InputError("--methods open3d needs `pip install open3d`")
    models = load_object_models(arguments.meshes)
    print("| Cell | Method | Lifts one object | Wall hits | Object collisions | Spilled | Cleared | Other failures |")
    print("|---" * 8 + "|")
    for gripper, container_name, method in product(arguments.grippers, arguments.containers, arguments.methods):
        attempts = run_scenes(arguments, models, method, gripper, container_name)
        figures = format_figures(attempts, arguments.scenes * arguments.objects)
        print(f"| {gripper}, {container_name} | {method} | {figures} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except DaFusionError as error:
        raise SystemExit(str(error)) from None
