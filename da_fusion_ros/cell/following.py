"""Finds where the container of an empty reference stands in a frame."""

from __future__ import annotations

import math
from itertools import product

import numpy as np

from da_fusion_ros.cell.fitting import ContainerKind
from da_fusion_ros.cell.reference import EmptyReference
from da_fusion_ros.cell.registration import SurfaceAligner
from da_fusion_ros.cell.surfaces import DepthGrid, Surface
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.volumes import BOTTOM_FACE, SIDE_FACES, TOP_FACE

RIM_MARGIN_M = 0.015
WALL_BAND_M = 0.03
"""A point within this distance of a side, and farther than this from the far face, belongs to a wall."""
WALL_SAMPLE_COUNT = 2000
SEARCH_SAMPLE_COUNT = 200
DEPTH_TOLERANCE_M = 0.01
FINE_MATCH_DISTANCES_M = (0.016, 0.012, 0.012, 0.008)
COARSE_MATCH_DISTANCES_M = (0.06, 0.05, 0.04, 0.03, 0.02)
SEARCH_OFFSETS_M = np.linspace(-0.075, 0.075, 13)
SEARCH_ANGLES_RAD = np.radians(np.linspace(-9, 9, 7))
MAX_ALIGNED_ABSENT_FRACTION = 0.02
"""If more of the wall points are absent, the container is searched for."""
MIN_PRESENT_FRACTION = 0.15
"""If fewer of the wall points are measured, the container is taken to be hidden, and where it was."""
MAX_ABSENT_SIDE_FRACTION = 0.3
MIN_SIDE_SAMPLE_COUNT = 25
MIN_DISPLACEMENT_M = 0.004
"""A smaller displacement is sensor noise."""
MAX_DISPLACEMENT_M = 0.15


class ContainerMismatchError(InputError):
    """The container is not the one of the reference, or is far from its position."""


class ContainerFollower:
    """A *pose* here is the (4, 4) transform from the current optical frame into that of the reference."""

    def __init__(self, reference: EmptyReference, grid: DepthGrid) -> None:
        """`grid` is that of `reference.frame`."""
        self._reference = reference
        volume = reference.volume
        surface = grid.extract_surface()
        surface = surface[volume.padded(RIM_MARGIN_M).contains_points(surface.points)]
        normals, offsets = volume.half_spaces
        distances = offsets - surface.points @ normals.T
        is_wall = (distances[:, SIDE_FACES].min(1) < WALL_BAND_M) & (
            distances[:, BOTTOM_FACE] > min(WALL_BAND_M, volume.max_corner[2] / 2)
        )
        if not is_wall.any():
            raise InputError("reference: its depth shows no wall of the container; run `da-fusion fit` again")
        self._aligner = SurfaceAligner(surface)
        self._wall_points = surface[is_wall].subsample(WALL_SAMPLE_COUNT).points
        wall_distances = offsets - self._wall_points @ normals.T
        self._wall_sides = wall_distances[:, SIDE_FACES].argmin(1)
        self._is_rim = wall_distances[:, TOP_FACE] < RIM_MARGIN_M
        self._corners = transform_points(np.linalg.inv(volume.pose), volume.local_corners)

    def locate_container(self, grid: DepthGrid, expected_pose: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the pose, and how far the container is from `expected_pose` in metres.

        Raise ContainerMismatchError if the camera sees through one of its walls wherever it is placed.
        """
        surface = grid.extract_surface(sparse=True)
        pose = self._align_pose(surface, expected_pose, FINE_MATCH_DISTANCES_M)
        is_present, is_absent = self._compare_walls(grid, pose)
        if is_absent.mean() > MAX_ALIGNED_ABSENT_FRACTION:
            starts = [self._align_pose(surface, expected_pose, COARSE_MATCH_DISTANCES_M)]
            if self._reference.kind == ContainerKind.BIN:
                starts.append(self._search_floor_plane(grid, expected_pose))
            poses = np.array(
                [pose, *(self._align_pose(surface, start, FINE_MATCH_DISTANCES_M * 2) for start in starts)]
            )
            pose = poses[_score_walls(*self._compare_walls(grid, poses)).argmax()]
            is_present, is_absent = self._compare_walls(grid, pose)
        if is_present.mean() < MIN_PRESENT_FRACTION:
            pose = expected_pose
            _, is_absent = self._compare_walls(grid, pose)

        # The walls of a smaller container hide most of the expected walls, but not their rim.
        absent_fraction = max(
            _measure_worst_side(self._wall_sides[selection], is_absent[selection])
            for selection in (slice(None), self._is_rim)
        )
        corners = transform_points(expected_pose @ np.linalg.inv(pose), self._corners)
        displacement = float(np.linalg.norm(corners - self._corners, axis=1).max())
        if absent_fraction > MAX_ABSENT_SIDE_FRACTION or displacement > MAX_DISPLACEMENT_M:
            evidence = f"it has moved by {displacement:.2f} m"
            if absent_fraction > MAX_ABSENT_SIDE_FRACTION:
                evidence = f"{absent_fraction:.0%} of a wall is missing"
            raise ContainerMismatchError(
                f"the {self._reference.kind} no longer matches the reference: {evidence}; put it back, check the "
                "camera's pose, or run `da-fusion fit` again"
            )
        return pose, displacement if displacement >= MIN_DISPLACEMENT_M else 0.0

    def _align_pose(self, surface: Surface, pose: np.ndarray, match_distances: tuple[float, ...]) -> np.ndarray:
        region = self._reference.volume.padded(RIM_MARGIN_M + match_distances[0])
        is_nearby = region.contains_points(transform_points(pose, surface.points))
        return self._aligner.refine_pose(surface[is_nearby], pose, match_distances)

    def _search_floor_plane(self, grid: DepthGrid, pose: np.ndarray) -> np.ndarray:
        """Return the best pose on a grid of translations and rotations in the plane of the floor."""
        motions = []
        for angle, x, y in product(SEARCH_ANGLES_RAD, SEARCH_OFFSETS_M, SEARCH_OFFSETS_M):
            cosine = math.cos(angle)
            sine = math.sin(angle)
            motions.append(((cosine, -sine, 0, x), (sine, cosine, 0, y), (0, 0, 1, 0), (0, 0, 0, 1)))
        container_pose = self._reference.volume.pose
        poses = np.linalg.inv(container_pose) @ np.array(motions) @ container_pose @ pose
        return poses[_score_walls(*self._compare_walls(grid, poses, SEARCH_SAMPLE_COUNT)).argmax()]

    def _compare_walls(
        self, grid: DepthGrid, poses: np.ndarray, count: int = WALL_SAMPLE_COUNT
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return two (..., K) bool for (..., 4, 4) poses: the wall points that are measured, and those seen through."""
        inverses = np.linalg.inv(poses)
        points = self._wall_points[:count] @ inverses[..., :3, :3].swapaxes(-1, -2) + inverses[..., None, :3, 3]
        cells, is_in_view = grid.project_points(points)
        nearest, farthest = (depth.take(cells) for depth in grid.depth_range)
        is_measured = is_in_view & (farthest > 0)
        is_absent = is_measured & (nearest > points[..., 2] + DEPTH_TOLERANCE_M)
        return is_measured & ~is_absent & (farthest > points[..., 2] - DEPTH_TOLERANCE_M), is_absent


def _measure_worst_side(sides: np.ndarray, is_absent: np.ndarray) -> float:
    """Return the largest fraction of absent points on one side. Both arguments are (K,)."""
    counts = np.bincount(sides, minlength=len(SIDE_FACES)).clip(MIN_SIDE_SAMPLE_COUNT)
    return float((np.bincount(sides, is_absent, len(SIDE_FACES)) / counts).max())


def _score_walls(is_present: np.ndarray, is_absent: np.ndarray) -> np.ndarray:
    """A hidden point is neutral, as objects cover the walls."""
    return is_present.sum(-1) - 2 * is_absent.sum(-1)
