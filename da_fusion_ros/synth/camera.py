"""A pinhole camera in a scene."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.synth.mesh import build_frame_along, build_rotation


@dataclass(frozen=True, eq=False)
class Camera:
    position: np.ndarray
    orientation: np.ndarray
    """(3, 3): the optical frame's axes, as columns, in the scene's frame, whose z is up."""
    focal: float
    size: tuple[int, int]
    """Width and height."""

    @classmethod
    def look_at(
        cls, position: np.ndarray, target: np.ndarray, focal: float, size: tuple[int, int], roll: float = 0.0
    ) -> Camera:
        return cls(position, build_frame_along(target - position) @ build_rotation(z=roll), focal, size)

    @property
    def intrinsics(self) -> Intrinsics:
        return Intrinsics(self.focal, self.focal, (self.size[0] - 1) / 2, (self.size[1] - 1) / 2)

    def compute_projection(self) -> np.ndarray:
        """(3, 4): from a scene point to (column z, row z, z)."""
        camera_matrix = np.array(
            [[self.focal, 0, (self.size[0] - 1) / 2], [0, self.focal, (self.size[1] - 1) / 2], [0, 0, 1]]
        )
        matrix = camera_matrix @ self.orientation.T
        return np.c_[matrix, -matrix @ self.position]

    def project(self, points: np.ndarray) -> np.ndarray:
        projection = self.compute_projection()
        return points @ projection[:, :3].T + projection[:, 3]
