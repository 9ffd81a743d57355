"""The interface that the library's `Segmentation` and the client's `Snapshot` share, and that of their objects."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.scene.clouds import Cloud
from da_fusion_ros.scene.container import ContainerState, ContainerStatus
from da_fusion_ros.scene.rejections import RejectedObject, summarize_objects

FLAG_NAMES = ("truncated", "unreliable_depth", "low_depth")
"""The bool fields of an object that move it to the end of the pick order."""


class GravitySource(StrEnum):
    """Where the vertical of the boxes and of the pick order came from."""

    GIVEN = "given"
    """The `gravity` argument, which the node takes from TF."""
    DOMINANT_PLANE = "dominant_plane"
    """The normal of the largest plane in view. In a shelf this may be the back wall."""
    OPTICAL_AXIS = "optical_axis"
    """No plane was found, so the camera is assumed to look straight down."""


@dataclass(frozen=True, eq=False)
class BaseObject(ABC):
    """One object. Its cloud and its centroid are in the camera's optical frame."""

    id: int
    """Its value in the result's `labels`."""
    score: float
    """The predicted IoU of its mask."""
    depth_share: float
    """The fraction of its mask that has depth."""
    low_depth: bool
    """Whether that fraction is below `min_depth_share`, as for glass."""
    truncated: bool
    """Whether the image border or the workspace cuts it, so that its cloud and its box cover only a part."""
    unreliable_depth: bool
    """Whether its depth seems to be that of the surface behind it, as for clear plastic."""
    covered_by: tuple[int, ...]
    """The ids of the objects that rest on it or occlude part of it."""
    carries: tuple[int, ...]
    """The ids of the objects that rest on it."""

    @property
    @abstractmethod
    def has_depth(self) -> bool:
        """False when it has no usable depth: it then has no points, centroid or box, and is never the target."""

    @property
    @abstractmethod
    def mask(self) -> np.ndarray:
        """(H, W) bool."""

    @property
    @abstractmethod
    def cloud(self) -> Cloud:
        """Its clean points: an exact subset of the scene cloud."""

    @property
    @abstractmethod
    def box(self) -> Box | None:
        """Its oriented box, extended down to the supporting surface."""

    @property
    @abstractmethod
    def grasps(self) -> list[Grasp]:
        """Its collision-free grasps, best first; empty when the `gripper` setting is none."""

    @property
    @abstractmethod
    def is_pickable(self) -> bool:
        """Whether it can be the target: it has depth and, when a gripper is set, a grasp."""

    @property
    def flags(self) -> tuple[str, ...]:
        """The names in FLAG_NAMES of the flags that are set."""
        return tuple(name for name in FLAG_NAMES if getattr(self, name))

    @property
    def points(self) -> np.ndarray:
        """(N, 3) float32 metres."""
        return self.cloud.points

    @property
    def colors(self) -> np.ndarray:
        """(N, 3) uint8 RGB."""
        return self.cloud.colors

    @property
    def normals(self) -> np.ndarray | None:
        """(N, 3) float32, when the `normals` setting is on."""
        return self.cloud.normals

    @property
    def centroid(self) -> np.ndarray | None:
        """(3,) float64: the mean of its visible surface."""
        if not self.has_depth:
            return None
        return np.einsum("ij->j", self.points, dtype=float) / len(self.points)  # Faster than mean(axis=0).


class BaseResult[Object: BaseObject](ABC):
    """The objects in one frame. Clouds and images are in the camera's optical frame."""

    objects: list[Object]
    """In pick order."""
    rejected: list[RejectedObject]
    """The objects that the filters rejected."""
    is_truncated: bool
    """Whether the frame has more objects than the model's limit, so that some are missing from both lists."""
    gravity: np.ndarray
    """(3,) unit vector in the optical frame."""
    gravity_source: GravitySource
    container: ContainerStatus | None
    """Whether the container is empty, and how far it has moved; None without the `reference` setting."""

    if TYPE_CHECKING:  # At run time, a dataclass would take an inherited property as the default of its field.

        @property
        def frame(self) -> Frame:
            """The colour image, the depth image and the intrinsics."""

        @property
        def labels(self) -> np.ndarray:
            """(H, W) uint16: each pixel is an object's id, and 0 is background."""

        @property
        def scene(self) -> Cloud:
            """The whole labelled scene: the objects' clouds in pick order, then the background."""

        @property
        def background(self) -> Cloud:
            """The points that belong to no object."""

    @property
    @abstractmethod
    def target(self) -> Object | None:
        """The object to pick next."""

    @abstractmethod
    def clean_images(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the full-resolution scene cloud as (H, W) float32 depth and uint16 labels, 0 where it has no point."""

    @property
    def summary(self) -> str:
        """One line, such as "3 objects" or "5 objects, all outside the workspace"."""
        summary = summarize_objects(len(self.objects), self.rejected)
        if self.container and (self.container.displacement or not self.objects):
            summary += f"; {self.container.description}"
        return f"{summary}; more are in view than the model's limit" if self.is_truncated else summary

    @property
    def is_empty(self) -> bool:
        """Whether the container is seen to be empty. It needs the `reference` setting; no objects is not enough."""
        return self.container is not None and self.container.state == ContainerState.EMPTY

    def find(self, id: int) -> Object | None:
        """Return the object with this id, or None."""
        return next((found for found in self.objects if found.id == id), None)

    def nearest(self, point: ArrayLike, within: float = 0.05) -> Object | None:
        """Return the object whose cloud is nearest to an optical-frame `point`, or None if none is `within` metres."""
        distances = {
            found: np.linalg.norm(found.points - np.asarray(point), axis=1).min()
            for found in self.objects
            if found.has_depth
        }
        candidates = [found for found, distance in distances.items() if distance <= within]
        return min(candidates, key=distances.__getitem__, default=None)

    def obstacles(self, target: Object | None) -> Cloud:
        """Return the scene cloud without `target`, usually `self.target`."""
        object_clouds = [found.cloud for found in self.objects if target is None or found.id != target.id]
        return Cloud.concatenate([*object_clouds, self.background])
