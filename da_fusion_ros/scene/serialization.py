"""The JSON form of a result and its objects, which result directories, the ~/segment service and its client share."""

from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.grasping.grasp import Grasp, deserialize_grasp, serialize_grasp
from da_fusion_ros.scene.clouds import Cloud
from da_fusion_ros.scene.container import ContainerState, ContainerStatus
from da_fusion_ros.scene.interface import BaseObject, BaseResult, GravitySource
from da_fusion_ros.scene.rejections import RejectedObject, RejectionReason

OBJECT_KEYS = tuple(object_field.name for object_field in fields(BaseObject))
BOX_KEYS = ("center", "quaternion", "rotation", "size")


@dataclass(frozen=True, eq=False)
class ReceivedObject(BaseObject):
    """An object that is restored from its JSON form. Its box and its grasps are in the output's frame."""

    _box: Box | None = field(repr=False)
    _grasps: list[Grasp] = field(repr=False)
    _is_pickable: bool = field(repr=False)
    _cloud: Cloud = field(repr=False)
    _labels: np.ndarray = field(repr=False)

    @property
    def has_depth(self) -> bool:
        return len(self._cloud) > 0

    @cached_property
    def mask(self) -> np.ndarray:
        return self._labels == self.id

    @property
    def cloud(self) -> Cloud:
        return self._cloud

    @property
    def box(self) -> Box | None:
        return self._box

    @property
    def grasps(self) -> list[Grasp]:
        return self._grasps

    @property
    def is_pickable(self) -> bool:
        return self.has_depth and self._is_pickable


def serialize_object(
    found: BaseObject, box: Box | None, pose: np.ndarray | None = None, with_grasps: bool = True
) -> dict[str, Any]:
    """Return the JSON form of `found`. `box` is its box in the output's frame; the centroid is in the optical frame.

    `pose` is the 4x4 transform of the grasps into the output's frame. If `with_grasps` is false, none is planned, and
    `is_pickable` reflects the depth alone.
    """
    grasps = found.grasps if with_grasps else []
    if pose is not None:
        grasps = [grasp.transformed(pose) for grasp in grasps]
    centroid = found.centroid
    return {
        **{key: getattr(found, key) for key in OBJECT_KEYS},
        "centroid": None if centroid is None else centroid.tolist(),
        "points": len(found.points),
        "box": None if box is None else {key: getattr(box, key).tolist() for key in BOX_KEYS},
        "grasps": [serialize_grasp(grasp) for grasp in grasps],
        "is_pickable": found.is_pickable if with_grasps else found.has_depth,
    }


def deserialize_objects(records: list[dict[str, Any]], scene: Cloud, labels: np.ndarray) -> list[ReceivedObject]:
    """Restore objects from their JSON form, the scene cloud and the (H, W) label image. Unknown keys are ignored."""
    foreground = scene[: np.count_nonzero(scene.labels)]  # The background comes last.
    return [
        ReceivedObject(
            id=record["id"],
            score=record["score"],
            depth_share=record["depth_share"],
            low_depth=record["low_depth"],
            truncated=record.get("truncated", False),  # Version 0.1 wrote neither flag.
            unreliable_depth=record.get("unreliable_depth", False),
            covered_by=tuple(record["covered_by"]),
            carries=tuple(record["carries"]),
            _box=_deserialize_box(record["box"]),
            _grasps=[deserialize_grasp(grasp) for grasp in record.get("grasps", [])],
            _is_pickable=record.get("is_pickable", True),
            _cloud=foreground[foreground.labels == record["id"]],
            _labels=labels,
        )
        for record in records
    ]


def serialize_status(result: BaseResult) -> dict[str, Any]:
    """Return the JSON form of what `result` holds besides its objects."""
    return {
        "summary": result.summary,
        "rejected": [_serialize_rejected_object(rejected) for rejected in result.rejected],
        "is_truncated": result.is_truncated,
        "gravity": result.gravity.tolist(),
        "gravity_source": result.gravity_source.value,
        "container": asdict(result.container) if result.container else None,
    }


def deserialize_status(record: dict[str, Any]) -> dict[str, Any]:
    """Return the result's fields that `serialize_status` wrote, as keyword arguments."""
    return {
        "rejected": [_deserialize_rejected_object(rejected) for rejected in record["rejected"]],
        "is_truncated": record["is_truncated"],
        "gravity": np.array(record["gravity"]),
        "gravity_source": GravitySource(record["gravity_source"]),
        "container": _deserialize_container(record.get("container")),
    }


def _deserialize_container(record: dict[str, Any] | None) -> ContainerStatus | None:
    if record is None:
        return None
    return ContainerStatus(ContainerState(record["state"]), record["detail"], record["displacement"])


def _serialize_rejected_object(rejected: RejectedObject) -> dict[str, Any]:
    return {
        "id": rejected.id,
        "reason": rejected.reason.value,
        "value": rejected.value,
        "limit": rejected.limit,
        "score": rejected.score,
        "center": rejected.center.tolist(),
    }


def _deserialize_rejected_object(record: dict[str, Any]) -> RejectedObject:
    reason = RejectionReason(record["reason"])
    center = np.array(record["center"])
    return RejectedObject(reason, record["value"], record["limit"], record["score"], center, record["id"])


def _deserialize_box(record: dict[str, Any] | None) -> Box | None:
    if record is None:
        return None
    return Box(np.array(record["center"]), np.array(record["rotation"]), np.array(record["size"]))
