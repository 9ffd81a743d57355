"""The client's result, built from a ~/segment response and the ~/scene and ~/labels messages of its stamp."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from builtin_interfaces.msg import Time
from sensor_msgs.msg import Image, PointCloud2

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.scene.clouds import Cloud, rasterize_cloud
from da_fusion_ros.scene.container import ContainerStatus
from da_fusion_ros.scene.interface import BaseResult, GravitySource
from da_fusion_ros.scene.rejections import RejectedObject
from da_fusion_ros.scene.serialization import ReceivedObject, deserialize_objects, deserialize_status


@dataclass(frozen=True, eq=False)
class Snapshot(BaseResult[ReceivedObject]):
    """The node's result for one frame. Boxes and grasps are in the target frame, the rest in the optical frame."""

    stamp: Time
    frame_id: str
    """The optical frame."""
    target_frame: str
    """The frame of the boxes and the grasps: the node's `target_frame`, or else the optical frame."""
    camera_pose: np.ndarray
    """(4, 4): transforms optical-frame points into the target frame, as in `cloud.transformed(camera_pose)`."""
    labels: np.ndarray
    scene: Cloud
    objects: list[ReceivedObject]
    rejected: list[RejectedObject]
    is_truncated: bool
    gravity: np.ndarray
    gravity_source: GravitySource
    container: ContainerStatus | None
    warning: str | None
    """What the node's input validation has found suspect, such as the depth's unit."""
    _response: dict[str, Any] = field(repr=False)

    @property
    def target(self) -> ReceivedObject | None:
        """The node's target, which follows the request's options and the node's parameters."""
        return self.find(self._response["target"])

    @cached_property
    def background(self) -> Cloud:
        return self.scene[self.scene.labels == 0]

    @cached_property
    def frame(self) -> Frame:
        """The scene cloud as images, with the camera's intrinsics. Colour and depth are 0 where it has no point."""
        return self._scene_images[0]

    def clean_images(self) -> tuple[np.ndarray, np.ndarray]:
        frame, labels = self._scene_images
        return frame.depth.copy(), labels.copy()

    @cached_property
    def _scene_images(self) -> tuple[Frame, np.ndarray]:
        if self._response["has_point_limit"]:
            raise InputError(
                "images and planner exports need the full scene cloud; "
                "set the node's max_object_points and max_background_points to 0"
            )
        height, width = self.labels.shape
        return rasterize_cloud(self.scene, Intrinsics(**self._response["intrinsics"]), width, height)


def build_snapshot(response: dict[str, Any], scene_message: PointCloud2, label_message: Image) -> Snapshot:
    """`response` is the parsed JSON of the service, and both messages have its stamp."""
    scene = decode_cloud_message(scene_message)
    labels = np.frombuffer(label_message.data, np.uint16).reshape(label_message.height, label_message.width)
    return Snapshot(
        stamp=Time(**response["stamp"]),
        frame_id=response["frame_id"],
        target_frame=response["target_frame"],
        camera_pose=np.array(response["camera_pose"]),
        labels=labels,
        scene=scene,
        objects=deserialize_objects(response["objects"], scene, labels),
        warning=response["warning"],
        _response=response,
        **deserialize_status(response),
    )
