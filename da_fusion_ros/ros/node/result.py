"""One frame's segmentation, with the header, target and poses that the outputs need."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
from std_msgs.msg import Header

from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.scene.clouds import Cloud
from da_fusion_ros.scene.result import FoundObject, Segmentation
from da_fusion_ros.scene.serialization import serialize_object, serialize_status


@dataclass(frozen=True, eq=False)
class FrameResult:
    header: Header
    """The colour image's header."""
    segmentation: Segmentation
    target: FoundObject | None
    settings: NodeSettings
    """The node's settings, with a request's overrides."""
    poses: dict[str, np.ndarray]
    """The camera's (4, 4) pose at the stamp, for each TF frame whose lookup succeeded."""
    retained_ids: frozenset[int]
    """The objects that are still obstacles, also if this frame does not show them."""
    frame_warning: str | None
    """What the input validation has found suspect."""
    has_own_workspace: bool = True
    """False if a request has replaced the node's workspace."""

    @property
    def target_frame(self) -> str:
        """Empty for the optical frame."""
        return self.settings.target_frame

    @property
    def camera_pose(self) -> np.ndarray:
        """(4, 4): transforms optical-frame points into the target frame."""
        return self.poses[self.target_frame] if self.target_frame else np.eye(4)

    @property
    def has_target_transform(self) -> bool:
        """Whether the outputs in the target frame can be built."""
        return not self.target_frame or self.target_frame in self.poses

    @cached_property
    def target_header(self) -> Header:
        """The header of the outputs in the target frame."""
        return Header(stamp=self.header.stamp, frame_id=self.target_frame or self.header.frame_id)

    @cached_property
    def boxes(self) -> dict[FoundObject, Box]:
        """The box of each object that has one, in the target frame and in pick order."""
        objects = self.segmentation.objects
        return {instance: self._to_target_frame(instance.box) for instance in objects if instance.box is not None}

    @property
    def walls(self) -> list[Box]:
        """The container's walls, in the target frame."""
        thickness = self.settings.wall_thickness
        volumes = zip(self.settings.parse_volumes()[0], self.segmentation.workspace, strict=True)
        containers = [posed for volume, posed in volumes if volume.origin and np.isfinite(posed.local_corners).all()]
        walls = [wall for container in containers for wall in container.build_walls(thickness)] if thickness else []
        return [self._to_target_frame(wall) for wall in walls]

    @property
    def target_cloud(self) -> Cloud | None:
        """The target's cloud, in the target frame."""
        return None if self.target is None else self._to_target_frame(self.target.cloud)

    @cached_property
    def grasps(self) -> list[Grasp]:
        """The target's grasps, best first, in the target frame."""
        return [] if self.target is None else [self._to_target_frame(grasp) for grasp in self.target.grasps]

    def to_json(self) -> str:
        """The message of the ~/segment response."""
        response = {
            "stamp": {"sec": self.header.stamp.sec, "nanosec": self.header.stamp.nanosec},
            "frame_id": self.header.frame_id,
            "ids": [instance.id for instance in self.segmentation.objects],
            "target": None if self.target is None else self.target.id,
            "target_frame": self.target_header.frame_id,
            "camera_pose": self.camera_pose.tolist(),
            "intrinsics": asdict(self.segmentation.frame.intrinsics),
            "has_point_limit": bool(self.settings.max_object_points or self.settings.max_background_points),
            "warning": self.frame_warning,
            **serialize_status(self.segmentation),
            "objects": [
                serialize_object(instance, self.boxes.get(instance), self.camera_pose)
                for instance in self.segmentation.objects
            ],
        }
        return json.dumps(response)

    def _to_target_frame[Geometry: (Box, Cloud, Grasp)](self, geometry: Geometry) -> Geometry:
        return geometry.transformed(self.camera_pose) if self.target_frame else geometry
