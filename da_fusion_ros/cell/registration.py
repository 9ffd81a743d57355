"""Aligns one measured surface to another by point-to-plane ICP."""

from __future__ import annotations

import math
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.spatial import KDTree

from da_fusion_ros.cell.surfaces import Surface

MAX_TARGET_POINT_COUNT = 20_000
MAX_SOURCE_POINT_COUNT = 2500
MIN_MATCH_COUNT = 50
MIN_NORMAL_COSINE = math.cos(math.radians(35))
ROTATION_RADIUS_M = 0.2
"""The lever arm that makes a rotation comparable with a translation."""
DAMPING = 0.003
"""Relative to the number of matches. It keeps directions that the surfaces do not constrain at rest."""


class SurfaceAligner:
    """Holds the target surface."""

    def __init__(self, target: Surface) -> None:
        self._target = target[target.has_normal].subsample(MAX_TARGET_POINT_COUNT)
        self._tree = KDTree(self._target.points)

    def refine_pose(self, source: Surface, pose: np.ndarray, match_distances: Sequence[float]) -> np.ndarray:
        """Improve the (4, 4) transform from `source` to the target, in one step for each of `match_distances`."""
        samples = source[source.has_normal].subsample(MAX_SOURCE_POINT_COUNT)
        for distance in match_distances:
            points, matches = self.match_points(samples.transformed(pose), distance)
            if len(points) < MIN_MATCH_COUNT:
                break
            pose = _solve_step(points, matches, distance) @ pose
        return pose

    def match_points(self, source: Surface, max_distance: float) -> tuple[np.ndarray, Surface]:
        """Return the (K, 3) points of `source` that are near a target point with a similar normal, and those."""
        distances, indices = self._tree.query(source.points, distance_upper_bound=max_distance)
        is_near = np.isfinite(distances)
        matches = self._target[indices[is_near]]
        is_similar = (matches.normals * source.normals[is_near]).sum(1) > MIN_NORMAL_COSINE
        return source.points[is_near][is_similar], matches[is_similar]


def _solve_step(points: np.ndarray, matches: Surface, max_distance: float) -> np.ndarray:
    """Return the (4, 4) motion that best moves (K, 3) points onto the planes of their matches."""
    center = points.mean(0)
    residuals = ((matches.points - points) * matches.normals).sum(1)
    jacobian = np.hstack([np.cross(points - center, matches.normals) / ROTATION_RADIUS_M, matches.normals])
    weighted = jacobian.T / (1 + (3 * residuals / max_distance) ** 2)
    step = np.linalg.solve(weighted @ jacobian + DAMPING * len(points) * np.eye(6), weighted @ residuals)
    motion = np.eye(4)
    motion[:3, :3] = cv2.Rodrigues(step[:3] / ROTATION_RADIUS_M)[0]
    motion[:3, 3] = center - motion[:3, :3] @ center + step[3:]
    return motion
