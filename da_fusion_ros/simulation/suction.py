"""The model of a bellows cup: whether it seals on the true meshes, and the load that it holds."""

from dataclasses import dataclass

import numpy as np

from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.simulation.world import WALL, World

LIP_SAMPLE_COUNT = 48
INTERIOR_SAMPLE_STRIDE = 4
INTERIOR_RADIUS_FRACTIONS = (0.0, 0.35, 0.7)
RAY_SETBACK_M = 0.02
"""Rays start this far behind the lip."""
BELLOWS_STROKE_M = 0.015
MAX_TILT_DEG = 25.0
"""Between the cup's axis and the normal of the plane through the lip."""
MAX_LIP_DEFLECTION_FRACTION = 1 / 6
"""Of the cup's radius, from that plane. A 30 mm cup then seals on a cylinder of 50 mm diameter."""
MAX_LIP_SLOPE_DEG = 25.0
"""Along the lip, relative to that plane. A steeper step, ridge or groove leaks."""
MAX_PROTRUSION_FRACTION = 0.5
"""Of the cup's radius: how far the surface may reach into the cup."""

VACUUM_PA = 60_000.0
EFFECTIVE_DIAMETER_FRACTION = 0.8
LIP_FRICTION = 0.5


@dataclass(frozen=True)
class Seal:
    object_index: int | None = None
    """None if the cup leaks."""
    leak: str = ""
    """The cause of the leak."""


def evaluate_seal(world: World) -> Seal:
    """Project the cup along its axis onto the objects' full meshes, and test whether its lip can follow them."""
    radius = world.settings.cup_diameter / 2
    angles = np.linspace(0, 2 * np.pi, LIP_SAMPLE_COUNT, endpoint=False)
    lip = radius * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    interior = np.concatenate([fraction * lip[::INTERIOR_SAMPLE_STRIDE] for fraction in INTERIOR_RADIUS_FRACTIONS])
    samples = np.concatenate([lip, interior])
    pose = world.get_tool_pose()
    origins = transform_points(pose, np.insert(samples, 2, -RAY_SETBACK_M, axis=1))
    distances, owners = world.cast_rays(origins, pose[:3, 2])
    gaps = distances - RAY_SETBACK_M

    lip_gaps = gaps[:LIP_SAMPLE_COUNT]
    if (owners == WALL).any() or np.ptp(lip_gaps) > 2 * radius:
        return Seal(leak="the cup overhangs an edge")
    if (owners != owners[0]).any():
        return Seal(leak="the cup lies on two objects")
    design = np.insert(samples, 2, 1, axis=1)
    plane = np.linalg.lstsq(design[:LIP_SAMPLE_COUNT], lip_gaps, rcond=None)[0]
    tilt = np.arctan(np.hypot(plane[0], plane[1]))
    deflections = (gaps - design @ plane) * np.cos(tilt)
    lip_deflections = deflections[:LIP_SAMPLE_COUNT]
    lip_slopes = np.abs(lip_deflections - np.roll(lip_deflections, 1)) / (radius * angles[1])
    if np.abs(lip_deflections).max() > MAX_LIP_DEFLECTION_FRACTION * radius:
        return Seal(leak="the surface is too curved")
    if lip_slopes.max() > np.tan(np.radians(MAX_LIP_SLOPE_DEG)):
        return Seal(leak="the lip crosses a step")
    if tilt > np.radians(MAX_TILT_DEG):
        return Seal(leak="the surface is too tilted")
    if -deflections.min() > MAX_PROTRUSION_FRACTION * radius:
        return Seal(leak="the surface protrudes into the cup")
    if plane[2] > BELLOWS_STROKE_M:
        return Seal(leak="the surface is out of reach")
    return Seal(int(owners[0]))


def can_hold(wrench: np.ndarray, cup_diameter: float) -> bool:
    """Return whether a sealed cup can exert `wrench`, the (6,) force and torque in the grasp frame, in N and N m."""
    radius = cup_diameter / 2
    vacuum_force = VACUUM_PA * np.pi * (EFFECTIVE_DIAMETER_FRACTION * radius) ** 2
    lip_force = vacuum_force + wrench[2]
    peeling_force = np.hypot(wrench[3], wrench[4]) / radius
    sliding_force = np.linalg.norm([wrench[0], wrench[1], wrench[5] / radius])
    return bool(peeling_force <= lip_force and sliding_force <= LIP_FRICTION * lip_force)
