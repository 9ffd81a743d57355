"""The settings of the depth encoding, which a checkpoint stores. Reading them needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HHASettings:
    """How depth is encoded, in metres. Weights are only valid with the settings that they were trained with."""

    nearest: float = 0.1
    farthest: float = 6.0
    """Depth outside (nearest, farthest) is treated as missing."""
    plane_tolerance: float = 0.012
    """The largest distance of an inlier from the support plane."""
    height_unit: float = 0.015
    """The encoding of height is linear up to about this, and logarithmic beyond."""
    height_limit: float = 0.5
    """Height is clamped to this on both sides of the plane."""
