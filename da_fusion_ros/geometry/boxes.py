"""Rigid transforms and oriented boxes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError

ORTHONORMALITY_TOLERANCE = 1e-2
LAST_ROW_TOLERANCE = 1e-6


def validate_pose(pose: ArrayLike, name: str) -> np.ndarray:
    """Return `pose` as a 4x4 float64 array. Raise InputError, naming it `name`, unless it is a rigid transform."""
    matrix = np.asarray(pose, float)
    if matrix.shape != (4, 4) or not np.isfinite(matrix).all():
        raise InputError(f"{name} must be a 4x4 matrix of finite numbers")
    rotation = matrix[:3, :3]
    orthonormality_error = np.abs(rotation @ rotation.T - np.eye(3)).max()
    last_row_error = np.abs(matrix[3] - (0, 0, 0, 1)).max()
    if orthonormality_error > ORTHONORMALITY_TOLERANCE or last_row_error > LAST_ROW_TOLERANCE:
        raise InputError(f"{name} must be a rigid transform: a rotation, with the translation in the last column")
    return matrix


def build_pose_matrix(translation: Sequence[float], quaternion: Sequence[float]) -> np.ndarray:
    """The (4, 4) matrix of a translation and an (x, y, z, w) quaternion."""
    # Importing SciPy's Rotation would add 0.7 s and 34 MB to the node's start-up.
    vector_part = np.array(quaternion[:3], float)
    vector_length = np.linalg.norm(vector_part)
    pose = np.eye(4)
    if vector_length > 0:
        angle = 2 * np.arctan2(vector_length, quaternion[3])
        pose[:3, :3] = cv2.Rodrigues(vector_part * angle / vector_length)[0]
    pose[:3, 3] = translation
    return pose


def compute_quaternion(rotation: np.ndarray) -> np.ndarray:
    """Return (x, y, z, w) of a 3x3 rotation."""
    # SciPy's Rotation would add about 0.7 s of imports to the first frame, and takes four times as long per box.
    rotation_vector = cv2.Rodrigues(rotation)[0].ravel()
    half_angle = np.linalg.norm(rotation_vector) / 2
    return np.append(rotation_vector * np.sinc(half_angle / np.pi) / 2, np.cos(half_angle))


def transform_points(pose: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply a 4x4 rigid transform to (..., 3) points, keeping their dtype."""
    pose = pose.astype(points.dtype)
    return points @ pose[:3, :3].T + pose[:3, 3]


@dataclass(frozen=True, eq=False)
class Box:
    """A box in metres. Its z axis is the one that points most nearly up, and x is the longer of the other two."""

    center: np.ndarray
    """(3,)."""
    rotation: np.ndarray
    """(3, 3), right-handed: its columns are the box's axes."""
    size: np.ndarray
    """(3,) full side lengths along those axes."""

    @property
    def quaternion(self) -> np.ndarray:
        """The rotation as x, y, z, w."""
        return compute_quaternion(self.rotation)

    @property
    def corners(self) -> np.ndarray:
        """(8, 3). Two corners share an edge when their indices differ in one bit."""
        return self.center + (np.array(list(product((-0.5, 0.5), repeat=3))) * self.size) @ self.rotation.T

    def transformed(self, pose: np.ndarray) -> Box:
        """Return the box in another frame; `pose` is the 4x4 transform into that frame."""
        return Box(transform_points(pose, self.center), pose[:3, :3] @ self.rotation, self.size)
