"""The cone of allowed approach directions."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

MAX_DOWNWARD_VIEW_ANGLE_DEG = 60
"""A camera whose optical axis is farther than this from gravity faces a shelf."""
MIN_VECTOR_LENGTH = 1e-6
OPTICAL_AXIS = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True, eq=False)
class ApproachCone:
    """The directions within `half_angle` radians of `axis`, a (3,) unit vector in the optical frame."""

    axis: np.ndarray
    half_angle: float

    def measure_angles(self, directions: np.ndarray) -> np.ndarray:
        """Return the (N,) angles in radians between the axis and (N, 3) unit vectors."""
        return np.arccos((directions @ self.axis).clip(-1, 1))

    def tilt_directions(self, directions: np.ndarray, angles: np.ndarray) -> np.ndarray:
        """Rotate (N, 3) unit vectors towards or away from the axis, until they are (N,) `angles` radians from it."""
        radial = normalize_vectors(directions - np.outer(directions @ self.axis, self.axis))
        return normalize_vectors(np.outer(np.cos(angles), self.axis) + np.sin(angles)[:, None] * radial)


def infer_approach_axis(gravity: np.ndarray, workspace_axes: np.ndarray | None) -> np.ndarray:
    """Return `gravity` if the camera looks down, or else the horizontal direction in which it looks.

    `gravity` is a (3,) unit vector, and the rows of `workspace_axes` are the workspace's axes, all in the optical
    frame. A horizontal result follows the workspace axis that is nearest to the view.
    """
    if gravity @ OPTICAL_AXIS >= math.cos(math.radians(MAX_DOWNWARD_VIEW_ANGLE_DEG)):
        return gravity
    axes = np.eye(3) if workspace_axes is None else workspace_axes
    horizontal_axes = axes - np.outer(axes @ gravity, gravity)
    alignments = horizontal_axes @ OPTICAL_AXIS
    index = np.abs(alignments).argmax()
    if abs(alignments[index]) < MIN_VECTOR_LENGTH:  # The camera looks straight up.
        return OPTICAL_AXIS
    return normalize_vectors(horizontal_axes[index] * np.sign(alignments[index]))


def normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    """Scale (..., 3) vectors to unit length. A zero vector stays zero."""
    lengths = np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
    return vectors / np.maximum(lengths, MIN_VECTOR_LENGTH)[..., None]


def compute_cross_products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `np.cross` of (..., 3) arrays. Its argument handling takes five times as long as this on small arrays."""
    following = (1, 2, 0)
    preceding = (2, 0, 1)
    return first.take(following, -1) * second.take(preceding, -1) - first.take(preceding, -1) * second.take(
        following, -1
    )


def build_rotations(directions: np.ndarray) -> np.ndarray:
    """Return (N, 3, 3) rotations whose z axes are (N, 3) unit `directions`, with x nearest to the camera's x axis."""
    references = np.where(np.abs(directions[:, :1]) < 1 - MIN_VECTOR_LENGTH, (1.0, 0.0, 0.0), (0.0, 0.0, 1.0))
    rotations = np.empty((len(directions), 3, 3))
    rotations[..., 2] = directions
    rotations[..., 1] = normalize_vectors(compute_cross_products(directions, references))
    rotations[..., 0] = compute_cross_products(rotations[..., 1], directions)
    return rotations
