"""The workspace as a container: five walls and an open face."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

OPEN_LIMIT_M = 1e4
"""Replaces an infinite limit of the workspace."""
SIDE_WALLS = slice(1, 5)


@dataclass(frozen=True, eq=False)
class Container:
    """A box in the optical frame."""

    planes: np.ndarray
    """(6, 4): the open face, the four side walls and the far wall. Inside, ax + by + cz + d > 0."""

    @classmethod
    def from_faces(cls, normals: np.ndarray, offsets: np.ndarray, axis: np.ndarray) -> Container:
        """Open the face through which `axis` enters the box in which (6, 3) `normals` @ point <= (6,) `offsets`."""
        planes = np.column_stack([-normals, offsets.clip(-OPEN_LIMIT_M, OPEN_LIMIT_M)])
        return cls(planes[np.argsort(normals @ axis)])

    def measure_distances(self, point: np.ndarray) -> np.ndarray:
        """Return the (6,) distances in metres from a (3,) point to `planes`, which are negative outside."""
        return self.planes[:, :3] @ point + self.planes[:, 3]

    def sum_nearby_wall_normals(self, point: np.ndarray, max_distance: float) -> np.ndarray:
        """Return the (3,) sum of the inward normals of the side walls within `max_distance` metres of `point`."""
        return (self.measure_distances(point)[SIDE_WALLS] < max_distance) @ self.planes[SIDE_WALLS, :3]


def select_container(containers: Sequence[Container], point: np.ndarray) -> Container | None:
    """Return the container in which the (3,) `point` lies deepest, or None if there is none."""
    if len(containers) == 1:
        return containers[0]
    return max(containers, key=lambda container: container.measure_distances(point).min(), default=None)
