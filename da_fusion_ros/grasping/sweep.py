"""Samples on the surface of the volume that the gripper sweeps along its approach path."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from da_fusion_ros.grasping.gripper import GripperPart, build_gripper_parts
from da_fusion_ros.settings import Settings

FINE_SPACING_M = 0.0045
"""The spacing of the samples near the tip."""
COARSE_SPACING_M = 0.016
"""The spacing of the other samples. It leaves the body about half as much clearance."""
FINE_LENGTH_M = 0.06
"""The length of the tip that has fine samples."""
CUP_LIP_LENGTH_M = 0.01
"""The flexible end of the cup, which conforms to the surface and is not sampled."""
SPARSE_SAMPLE_COUNTS = (16, 64)


@dataclass(frozen=True, eq=False)
class SweepSamples:
    """P points in the grasp frame."""

    coordinates: np.ndarray
    """(5, P) float32: x, y and z with the fingers closed, 1, and the motion along y per half of the opening."""
    is_coarse: np.ndarray
    """(P,) bool: whether the spacing is COARSE_SPACING_M."""


@lru_cache(maxsize=8)
def sample_swept_volume(settings: Settings) -> tuple[SweepSamples, ...]:
    """Return subsets of SPARSE_SAMPLE_COUNTS samples, which find most collisions, and then all of them."""
    *tip_parts, body = build_gripper_parts(settings, 0.0)
    groups = []
    for part in tip_parts:
        front = part.center[2] + part.size[2] / 2
        back = front - part.size[2]
        if settings.gripper == "suction":
            front = max(back, front - CUP_LIP_LENGTH_M)
        middle = max(back, front - FINE_LENGTH_M)
        groups.append(_sample_prism(part, front, middle, FINE_SPACING_M))
        if middle - back > FINE_SPACING_M:
            groups.append(_sample_prism(part, middle, back, COARSE_SPACING_M))

    # The parts at the tip sweep through the body's volume, which is widened if it does not contain them.
    open_parts = build_gripper_parts(settings, settings.max_opening)
    size_x, size_y, _ = np.max([2 * np.abs(part.center) + part.size for part in open_parts], 0)
    front = body.center[2] + body.size[2] / 2
    back = front - body.size[2] - settings.pregrasp_distance
    groups.append(_sample_prism(replace(body, size=(size_x, size_y, body.size[2])), front, back, COARSE_SPACING_M))

    coordinates = np.concatenate([group.coordinates for group in groups], 1)
    is_coarse = np.concatenate([group.is_coarse for group in groups])
    order = _select_sparse_subset(coordinates, settings.max_opening)
    subsets = [SweepSamples(coordinates[:, order[:count]], is_coarse[order[:count]]) for count in SPARSE_SAMPLE_COUNTS]
    return *subsets, SweepSamples(coordinates, is_coarse)


def _sample_prism(part: GripperPart, front: float, back: float, spacing: float) -> SweepSamples:
    """Sample the front face and the sides of the cross-section of `part`, between two values of z."""
    outline, interior = _sample_cross_section(part, spacing)
    layers = [np.c_[outline, np.full(len(outline), z)] for z in _sample_interval(front, back, spacing)]
    points = np.concatenate([np.c_[interior, np.full(len(interior), front)], *layers])
    coordinates = np.ones((5, len(points)), np.float32)
    coordinates[:3] = (points + np.array([*part.center[:2], 0])).T
    coordinates[4] = np.sign(part.center[1])
    return SweepSamples(coordinates, np.full(len(points), spacing == COARSE_SPACING_M))


def _sample_cross_section(part: GripperPart, spacing: float) -> tuple[np.ndarray, np.ndarray]:
    """Return (M, 2) points on the outline and (N, 2) points inside it, relative to the part's centre."""
    half_size = np.array(part.size[:2]) / 2
    lattice = np.stack(np.meshgrid(*(_sample_interval(-half, half, spacing) for half in half_size)), -1).reshape(-1, 2)
    if part.shape == "box":
        is_on_outline = np.isclose(np.abs(lattice), half_size).any(1)
        return lattice[is_on_outline], lattice[~is_on_outline]
    radius = half_size[0]
    point_count = 4 * math.ceil(2 * math.pi * radius / spacing / 4)
    angles = np.linspace(0, 2 * math.pi, point_count, endpoint=False)
    return radius * np.c_[np.cos(angles), np.sin(angles)], lattice[np.hypot(*lattice.T) < radius]


def _sample_interval(start: float, stop: float, spacing: float) -> np.ndarray:
    return np.linspace(start, stop, math.ceil(abs(stop - start) / spacing) + 1)


def _select_sparse_subset(coordinates: np.ndarray, opening: float) -> list[int]:
    """Return the indices of samples that are far apart, by farthest-point sampling that favours the tip."""
    points = coordinates[:3].T + np.outer(coordinates[4], (0, opening / 2, 0))
    points /= FINE_LENGTH_M / 2 + points[:, 2].max() - points[:, 2:]
    indices = [int(points[:, 2].argmax())]
    distances = np.full(len(points), np.inf)
    while len(indices) < max(SPARSE_SAMPLE_COUNTS):
        distances = np.minimum(distances, np.linalg.norm(points - points[indices[-1]], axis=1))
        indices.append(int(distances.argmax()))
    return indices
