"""The result of a `Segmenter`. Masks, clouds, boxes and grasps are computed on first use, from its own arrays."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.scene.clouds import Cloud, CloudExtractor
from da_fusion_ros.scene.container import ContainerStatus
from da_fusion_ros.scene.grasps import GraspCache
from da_fusion_ros.scene.interface import BaseObject, BaseResult, GravitySource
from da_fusion_ros.scene.rejections import RejectedObject
from da_fusion_ros.scene.volumes import PosedVolume


@dataclass(frozen=True, eq=False)
class FoundObject(BaseObject):
    """One object, in the camera's optical frame."""

    _label: int = field(repr=False)
    _extractor: CloudExtractor = field(repr=False)
    _grasp_cache: GraspCache | None = field(repr=False)

    @property
    def has_depth(self) -> bool:
        return len(self._extractor.object_pixels[self._label]) > 0

    @cached_property
    def mask(self) -> np.ndarray:
        return self._extractor.scene.masks.labels == self._label

    @cached_property
    def points(self) -> np.ndarray:
        """(N, 3) float32 metres. Unlike `cloud`, this computes no colours or normals."""
        return self._extractor.extract_points(self._extractor.object_pixels[self._label], self.id)

    @cached_property
    def cloud(self) -> Cloud:
        return self._extractor.extract_cloud(self._extractor.object_pixels[self._label], self.id, self.points)

    @property
    def box(self) -> Box | None:
        return self._extractor.boxes.get(self._label)

    @property
    def grasps(self) -> list[Grasp]:
        if self._grasp_cache is None or not self.has_depth:
            return []
        return self._grasp_cache.get_grasps(self._label)

    @property
    def is_pickable(self) -> bool:
        return self.has_depth if self._grasp_cache is None else bool(self.grasps)


@dataclass(frozen=True, eq=False)
class Segmentation(BaseResult[FoundObject]):
    """The objects in one frame."""

    frame: Frame
    objects: list[FoundObject]
    rejected: list[RejectedObject]
    is_truncated: bool
    gravity: np.ndarray
    gravity_source: GravitySource
    container: ContainerStatus | None
    _extractor: CloudExtractor = field(repr=False)

    @cached_property
    def labels(self) -> np.ndarray:
        masks = self._extractor.scene.masks
        ids = np.zeros(len(masks.scores) + 1, np.uint16)
        ids[[found._label for found in self.objects]] = [found.id for found in self.objects]
        return masks.labels.copy() if (ids == np.arange(len(ids))).all() else ids.take(masks.labels)

    @property
    def target(self) -> FoundObject | None:
        return next((found for found in self.objects if found.is_pickable), None)

    @property
    def workspace(self) -> list[PosedVolume]:
        """The boxes of the `workspace` setting."""
        return self._extractor.workspace

    @cached_property
    def background(self) -> Cloud:
        pixels = self._extractor.select_background_pixels([found._label for found in self.objects])
        return self._extractor.extract_cloud(pixels, 0)

    @cached_property
    def scene(self) -> Cloud:
        return self.obstacles(None)

    def clean_images(self) -> tuple[np.ndarray, np.ndarray]:
        labels = np.zeros(self.frame.depth.shape, np.uint16)
        for found in self.objects:
            labels.put(self._extractor.object_pixels[found._label], found.id)
        return self.frame.depth * self._extractor.clean_mask, labels

    def with_ids(self, ids: Mapping[int, int]) -> Segmentation:
        """Return a copy in which each object's id is replaced by `ids[id]`."""
        objects = [
            replace(
                found,
                id=ids[found.id],
                covered_by=tuple(ids[other] for other in found.covered_by),
                carries=tuple(ids[other] for other in found.carries),
            )
            for found in self.objects
        ]
        rejected = [replace(item, id=ids.get(item.id, 0)) for item in self.rejected]
        return replace(self, objects=objects, rejected=rejected)
