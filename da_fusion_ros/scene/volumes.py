"""The boxes of the `workspace` and `excluded` settings, located relative to the camera."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.box_fitting import clip_box
from da_fusion_ros.geometry.boxes import Box, build_pose_matrix, validate_pose
from da_fusion_ros.settings import Volume

SIDE_FACES = [0, 1, 3, 4]
TOP_FACE = 2
BOTTOM_FACE = 5
"""Indices into `PosedVolume.half_spaces`, whose order is +x, +y, +z, -x, -y, -z."""


@dataclass(frozen=True, eq=False)
class PosedVolume:
    """A box that is axis-aligned in its own frame, except for its taper. A limit may be infinite."""

    pose: np.ndarray
    """(4, 4): transforms optical-frame points into the box's frame."""
    min_corner: np.ndarray
    """(3,) metres."""
    max_corner: np.ndarray
    """(3,) metres."""
    taper: float = 0.0
    """How far the four side faces move outwards for each metre above the lowest z."""

    @property
    def half_spaces(self) -> tuple[np.ndarray, np.ndarray]:
        """(6, 3) outward unit normals and (6,) offsets in the optical frame: inside is `normal @ point <= offset`."""
        rotation = self.pose[:3, :3]
        translation = self.pose[:3, 3]
        offsets = np.concatenate([self.max_corner - translation, translation - self.min_corner])
        normals = np.concatenate([rotation, -rotation])
        if self.taper:
            scale = math.hypot(1, self.taper)
            normals[SIDE_FACES] = (normals[SIDE_FACES] - self.taper * rotation[2]) / scale
            offsets[SIDE_FACES] = (offsets[SIDE_FACES] + self.taper * offsets[BOTTOM_FACE]) / scale
        return normals, offsets

    @property
    def local_corners(self) -> np.ndarray:
        """(8, 3) in the box's frame. Two corners share an edge when their indices differ in one bit."""
        corners = np.array(list(product(*zip(self.min_corner, self.max_corner, strict=True))))
        if self.taper:
            signs = np.array(list(product((-1, 1), repeat=3)))
            corners[:, :2] += signs[:, :2] * self.taper * (corners[:, 2:] - self.min_corner[2])
        return corners

    def moved(self, motion: np.ndarray) -> PosedVolume:
        """Return the box after a 4x4 rigid `motion` in the optical frame."""
        return replace(self, pose=self.pose @ np.linalg.inv(motion))

    def padded(self, margins: float | np.ndarray) -> PosedVolume:
        """Return the box with each face moved outwards by `margins`: metres, or (6,) in the order of `half_spaces`."""
        face_margins = np.broadcast_to(margins, 6)
        return replace(
            self, min_corner=self.min_corner - face_margins[3:], max_corner=self.max_corner + face_margins[:3]
        )

    def build_walls(self, thickness: float) -> list[Box]:
        """Return five optical-frame boxes that enclose this finite volume, except at its highest z."""
        corners = self.local_corners
        is_upper = np.array(list(product((False, True), repeat=3)))
        normals, _ = replace(self, pose=np.eye(4)).half_spaces
        walls = []
        for face in (*SIDE_FACES, BOTTOM_FACE):
            axis = face % 3
            tangent = np.eye(3)[1 if axis == 0 else 0]
            rotation = np.column_stack([tangent, np.cross(normals[face], tangent), normals[face]])
            face_corners = corners[is_upper[:, axis] == (face < 3)] @ rotation
            lower = face_corners.min(0) - (thickness, 0, 0)
            upper = face_corners.max(0) + np.array([thickness, 0, thickness])
            wall = Box(rotation @ (lower + upper) / 2, rotation, upper - lower)
            walls.append(wall.transformed(np.linalg.inv(self.pose)))
        return walls

    def contains_points(self, points: np.ndarray) -> np.ndarray:
        """Return (...,) bool for (..., 3) optical-frame points."""
        normals, offsets = self.half_spaces
        distances = normals.astype(points.dtype) @ points.reshape(-1, 3).T
        return (distances <= offsets.astype(points.dtype)[:, None]).all(0).reshape(points.shape[:-1])


def locate_volumes(volumes: Sequence[Volume], poses: Mapping[str, ArrayLike]) -> list[PosedVolume]:
    """Pair each volume with the camera's pose in its frame. Raise InputError if `poses` lacks one."""
    posed_volumes = []
    for volume in volumes:
        pose = np.eye(4)
        if volume.frame:
            if volume.frame not in poses:
                raise InputError(f"a box is set in frame {volume.frame!r}, but the camera's pose in it was not given")
            pose = validate_pose(poses[volume.frame], f"the pose in {volume.frame!r}")
        if volume.origin:
            pose = np.linalg.inv(build_pose_matrix(volume.origin[:3], volume.origin[3:])) @ pose
        taper = math.tan(math.radians(volume.taper))
        posed_volumes.append(PosedVolume(pose.copy(), np.array(volume.min_corner), np.array(volume.max_corner), taper))
    return posed_volumes


def find_points_inside(points: np.ndarray, volumes: Sequence[PosedVolume]) -> np.ndarray:
    """Return (...,) bool for (..., 3) optical-frame points: whether each is in the union of `volumes`."""
    is_inside = np.zeros(points.shape[:-1], bool)
    for volume in volumes:
        is_inside |= volume.contains_points(points)
    return is_inside


def clip_box_to_volumes(box: Box, points: np.ndarray, volumes: Sequence[PosedVolume]) -> Box:
    """Shrink an object's box to the volumes that hold its (K, 3) points, all of which are in their union.

    A face does not clip the box if the object continues through it into another volume.
    """
    for volume in volumes:
        is_inside = volume.contains_points(points)
        if is_inside.any():
            normals, offsets = volume.half_spaces
            is_outer_face = (points[~is_inside] @ normals.T <= offsets).all(0)
            box = clip_box(box, normals[is_outer_face], offsets[is_outer_face])
    return box
