"""Fills a container: objects are dropped into a pile in the bin, and stand apart in the shelf."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.settings import Settings
from da_fusion_ros.simulation.containers import Container
from da_fusion_ros.simulation.objects import ObjectModel
from da_fusion_ros.simulation.world import World, build_translation

MAX_SCENE_TRIAL_COUNT = 20
MAX_POSE_TRIAL_COUNT = 100
CLEARANCE_M = 0.005
"""From the walls and from other objects, at an object's initial pose."""
PILE_CENTER_RANGE_M = np.array([0.12, 0.05])
PILE_SPREAD_M = 0.06
"""The standard deviation of the drop positions."""
DROP_INTERVAL_S = 0.25
SEPARATING_AXIS_COUNT = 32


def build_world(
    container: Container, models: Sequence[ObjectModel], object_count: int, settings: Settings, random: Generator
) -> World:
    """Return a settled world with `object_count` of the `models`, which repeat only if there are too few."""
    for _ in range(MAX_SCENE_TRIAL_COUNT):
        indices = random.choice(len(models), object_count, replace=object_count > len(models))
        objects = [models[index] for index in indices]
        if container.opens_upwards:
            world = _drop_objects(container, objects, settings, random)
        else:
            world = _stand_objects(container, objects, settings, random)
        if world is None:
            continue
        world.settle()
        if all(container.contains(world.get_object_center(index)) for index in range(object_count)):
            return world
    size = " x ".join(f"{side:g}" for side in container.size)
    raise InputError(
        f"{object_count} of these objects do not fit in the {container.name} ({size} m); "
        "lower --objects, or check --mesh-unit"
    )


def _drop_objects(
    container: Container, objects: list[ObjectModel], settings: Settings, random: Generator
) -> World | None:
    """Drop the objects in turn, in random orientations, from just above the pile. Return None if one is too large."""
    world = World(container, objects, settings)
    pile_center = random.uniform(-PILE_CENTER_RANGE_M, PILE_CENTER_RANGE_M)
    for index, object_model in enumerate(objects):
        for _ in range(MAX_POSE_TRIAL_COUNT):
            rotation = Rotation.from_quat(random.normal(size=4)).as_matrix()
            vertices = object_model.scan.mesh.vertices @ rotation.T
            if position_range := _compute_position_range(container, vertices):
                break
        else:
            return None
        position = np.clip(random.normal(pile_center, PILE_SPREAD_M), *position_range)
        pile_height = max((_compute_top_height(world, other) for other in world.present_indices), default=0.0)
        pose = build_translation(np.append(position, pile_height + CLEARANCE_M - vertices[:, 2].min()))
        pose[:3, :3] = rotation
        world.place_object(index, pose)
        world.step(DROP_INTERVAL_S)
    return world


def _stand_objects(
    container: Container, objects: list[ObjectModel], settings: Settings, random: Generator
) -> World | None:
    """Stand the objects upright at random positions and headings. Return None if one finds no room."""
    objects = sorted(objects, key=lambda object_model: -object_model.scan.mesh.compute_size()[:2].prod())
    footprints: list[np.ndarray] = []
    poses = []
    for object_model in objects:
        mesh = object_model.scan.mesh
        if mesh.compute_size()[2] + CLEARANCE_M > container.size[2]:
            return None
        outline = mesh.vertices[ConvexHull(mesh.vertices[:, :2]).vertices, :2]
        for _ in range(MAX_POSE_TRIAL_COUNT):
            rotation = Rotation.from_euler("z", random.uniform(0, 2 * np.pi)).as_matrix()
            rotated_outline = outline @ rotation[:2, :2].T
            position_range = _compute_position_range(container, rotated_outline)
            if position_range is None:
                continue
            position = random.uniform(*position_range)
            footprint = rotated_outline + position
            if all(_are_separated(footprint, other) for other in footprints):
                break
        else:
            return None
        pose = build_translation(np.append(position, -mesh.vertices[:, 2].min()))
        pose[:3, :3] = rotation
        footprints.append(footprint)
        poses.append(pose)
    world = World(container, objects, settings)
    for index, pose in enumerate(poses):
        world.place_object(index, pose)
    return world


def _compute_position_range(container: Container, vertices: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the lowest and highest (2,) xy offsets that keep `vertices` between the walls, or None if none does."""
    half_extent = container.size[:2] / 2 - CLEARANCE_M
    lowest = -half_extent - vertices[:, :2].min(axis=0)
    highest = half_extent - vertices[:, :2].max(axis=0)
    return (lowest, highest) if (lowest <= highest).all() else None


def _are_separated(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two (N, 2) outlines are `CLEARANCE_M` apart along some direction."""
    angles = np.linspace(0, 2 * np.pi, SEPARATING_AXIS_COUNT, endpoint=False)
    directions = np.stack([np.cos(angles), np.sin(angles)])
    gaps = (first @ directions).min(axis=0) - (second @ directions).max(axis=0)
    return bool(gaps.max() >= CLEARANCE_M)


def _compute_top_height(world: World, index: int) -> float:
    return float(transform_points(world.get_object_pose(index), world.objects[index].scan.mesh.vertices)[:, 2].max())
