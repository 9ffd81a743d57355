"""`da-fusion simulate`: serves a simulated bin or shelf, with its camera and a gripper, beside the node."""

import argparse
import shlex
from contextlib import suppress
from dataclasses import dataclass

from da_fusion_ros.settings import Settings, SettingsGroup, declare_setting
from da_fusion_ros.synth.scans import MeshOptions

GRIPPER_DIMENSIONS = (
    "cup_diameter",
    "cup_length",
    "max_opening",
    "finger_width",
    "finger_thickness",
    "finger_length",
    "palm_width",
    "tool_diameter",
    "tool_length",
)


@dataclass(frozen=True)
class SimulatorSettings(SettingsGroup):
    container: str = declare_setting("bin", "Where the objects are", choices=("bin", "shelf"))
    gripper: str = declare_setting("suction", "The simulated gripper", choices=("suction", "parallel"))
    objects: int = declare_setting(7, "The number of objects", (1, 30))
    empty: bool = declare_setting(False, "Leave the objects out of the same cell, for `da-fusion fit`")
    seed: int = declare_setting(0, "Selects the objects, their poses, the lights and the sensor", (0, 2**32 - 1))
    rate: float = declare_setting(5.0, "Frames published per second", (0.5, 60.0))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    SimulatorSettings.add_options(parser)
    MeshOptions.add_options(parser, only=("meshes", "mesh_unit"))
    Settings.add_options(parser, only=GRIPPER_DIMENSIONS)


def run(args: argparse.Namespace) -> int:
    from da_fusion_ros.ros.tools.simulator import build_node_parameters, serve_cell
    from da_fusion_ros.ros.tools.subprocesses import build_parameter_arguments
    from da_fusion_ros.simulation.cell import Cell
    from da_fusion_ros.simulation.containers import CONTAINERS
    from da_fusion_ros.simulation.objects import load_object_models

    options = SimulatorSettings.from_options(args)
    mesh_options = MeshOptions.from_options(args)
    settings = Settings.from_options(args)
    container = CONTAINERS[options.container]
    parameters = {"gripper": settings.gripper, **build_node_parameters(container)}
    for name in GRIPPER_DIMENSIONS:
        if getattr(settings, name) != getattr(Settings, name):
            parameters[name] = getattr(settings, name)
    models = load_object_models(mesh_options.meshes, mesh_options.mesh_unit)
    node_command = shlex.join(["da-fusion", "node", *build_parameter_arguments(**parameters)])
    print(f"Start the node with:\n{node_command}", flush=True)

    cell = Cell(container, models, options.objects, settings, options.seed)
    if options.empty:
        for index in cell.world.present_indices:
            cell.world.park_object(index)
    with suppress(KeyboardInterrupt):
        serve_cell(cell, options.rate, args.ros_args)
    return 0
