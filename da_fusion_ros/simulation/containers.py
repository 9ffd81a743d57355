"""The bin and the shelf, each with its camera.

Everything is in the frame `CONTAINER_FRAME`, in metres: the origin is the middle of the container's floor, and z is up.
"""

from dataclasses import dataclass

import numpy as np

from da_fusion_ros.geometry.boxes import Box, transform_points
from da_fusion_ros.synth.camera import Camera

CONTAINER_FRAME = "container"
WALL_THICKNESS_M = 0.02
IMAGE_SIZE_PX = (640, 480)
FOCAL_LENGTH_PX = 600.0


@dataclass(frozen=True, eq=False)
class Container:
    """A box with five walls, the floor included."""

    name: str
    size: np.ndarray
    """(3,) the interior's side lengths."""
    axis: np.ndarray
    """(3,) the unit vector along x, y or z that points in through the opening."""
    ground_height: float
    """The z of the surface below the container."""
    camera: Camera

    @property
    def center(self) -> np.ndarray:
        return np.array([0, 0, self.size[2] / 2])

    @property
    def interior(self) -> Box:
        return Box(self.center, np.eye(3), self.size)

    @property
    def opens_upwards(self) -> bool:
        return bool(self.axis[2] < 0)

    @property
    def camera_pose(self) -> np.ndarray:
        """(4, 4): transforms optical-frame points into `CONTAINER_FRAME`."""
        pose = np.eye(4)
        pose[:3, :3] = self.camera.orientation
        pose[:3, 3] = self.camera.position
        return pose

    def contains(self, points: np.ndarray, margin: float = 0.0) -> np.ndarray:
        """Return whether each of the (..., 3) `points` is at least `margin` metres inside the interior."""
        return (np.abs(points - self.center) <= self.size / 2 - margin).all(axis=-1)

    def compute_insertion_depth(self, point: np.ndarray) -> float:
        """Return the distance of a (3,) `point` behind the plane of the opening, in metres."""
        return float((point - self.center) @ self.axis + self.size @ np.abs(self.axis) / 2)

    def build_walls(self) -> list[Box]:
        """Return the five walls. Each extends over the edges of its neighbours, but not past the opening."""
        outer_size = self.size + WALL_THICKNESS_M * (2 - np.abs(self.axis))
        outer_center = self.center + self.axis * WALL_THICKNESS_M / 2
        walls = []
        for normal in (*np.eye(3), *-np.eye(3)):
            if normal @ self.axis < 0:
                continue
            is_across = normal != 0
            center = np.where(is_across, self.center + normal * (self.size + WALL_THICKNESS_M) / 2, outer_center)
            walls.append(Box(center, np.eye(3), np.where(is_across, WALL_THICKNESS_M, outer_size)))
        return walls

    def build_settings(self, in_optical_frame: bool = False) -> dict[str, str]:
        """Return the segmenter's `workspace` and `approach`.

        `in_optical_frame` serves a node without TF. It is exact only for the bin, whose camera is aligned with it.
        """
        pose = np.linalg.inv(self.camera_pose) if in_optical_frame else np.eye(4)
        corners = transform_points(pose, self.interior.corners)
        limits = np.stack([corners.min(axis=0), corners.max(axis=0)], axis=1).ravel()
        prefix = "" if in_optical_frame else f"{CONTAINER_FRAME} "
        return {
            "workspace": prefix + _format_numbers(limits),
            "approach": prefix + _format_numbers(pose[:3, :3] @ self.axis),
        }


def _format_numbers(values: np.ndarray) -> str:
    return " ".join(f"{value:zg}" for value in values.round(4))


BIN = Container(
    name="bin",
    size=np.array([0.6, 0.4, 0.3]),
    axis=np.array([0.0, 0.0, -1.0]),
    ground_height=-WALL_THICKNESS_M,
    camera=Camera(np.array([0.0, 0.0, 0.95]), np.diag([1.0, -1.0, -1.0]), FOCAL_LENGTH_PX, IMAGE_SIZE_PX),
)
SHELF = Container(
    name="shelf",
    size=np.array([0.6, 0.35, 0.35]),
    axis=np.array([0.0, 1.0, 0.0]),
    ground_height=-0.8,
    camera=Camera.look_at(np.array([0.0, -0.75, 0.33]), np.array([0.0, -0.05, 0.14]), FOCAL_LENGTH_PX, IMAGE_SIZE_PX),
)
CONTAINERS = {container.name: container for container in (BIN, SHELF)}
