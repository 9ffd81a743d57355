"""The node's publishers. To add an output, write a builder here and register it in `Outputs.__init__`."""

import threading
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NamedTuple

from geometry_msgs.msg import PoseArray, TransformStamped
from rclpy.node import Node
from rclpy.publisher import Publisher
from sensor_msgs.msg import Image, PointCloud2
from visualization_msgs.msg import MarkerArray

from da_fusion_ros.errors import InputError
from da_fusion_ros.masks import MAX_OBJECTS
from da_fusion_ros.ros.messages import build_cloud_message, build_image_message, build_matrix_pose_message
from da_fusion_ros.ros.node.markers import build_delete_all_message, build_marker_message
from da_fusion_ros.ros.node.result import FrameResult
from da_fusion_ros.ros.node.transforms import Transforms, build_transform_message
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.scene.drawing import draw_result

if TYPE_CHECKING:
    from da_fusion_ros.ros.node.collisions import CollisionPublisher

type MessageBuilder = Callable[[FrameResult], Iterable[Any]]
QUEUE_DEPTH_FRAMES = 2
CLIENT_TOPICS = ("~/labels", "~/scene")
"""With the response, these hold the whole result."""


class Output(NamedTuple):
    publisher: Publisher
    build_messages: MessageBuilder
    in_target_frame: bool


class Outputs:
    """Builds and publishes each output only while it has a subscriber. The worker publishes, on its own thread."""

    def __init__(self, node: Node, settings: NodeSettings, transforms: Transforms) -> None:
        self._node = node
        self._outputs: dict[str, Output] = {}
        self._last_result: FrameResult | None = None
        self._is_active = False
        self._lock = threading.Lock()
        # MoveIt reads a slash in an id as the start of a subframe name.
        name_prefix = node.get_fully_qualified_name()[1:].replace("/", "_") + "_"
        self._collisions = None
        if settings.collision_objects:
            self._collisions = _create_collision_publisher(node, transforms, name_prefix)
        # Outputs are published in this order: the small and latency-critical ones first.
        self._add_output("~/grasps", PoseArray, _build_grasps, in_target_frame=True)
        self._add_grasp_frame_output(f"{name_prefix}grasp")
        self._add_output("~/target", PointCloud2, _build_target, in_target_frame=True)
        self._add_output("~/objects", PointCloud2, _build_objects, messages_per_frame=MAX_OBJECTS)
        self._add_detection_output()
        self._add_output("~/labels", Image, _build_labels)
        self._add_output("~/scene", PointCloud2, _build_scene)
        self._add_output("~/obstacles", PointCloud2, _build_obstacles)
        self._add_output("~/markers", MarkerArray, _build_markers, in_target_frame=True)
        self._add_output("~/overlay", Image, _build_overlay)

    def activate(self) -> None:
        self._is_active = True

    def deactivate(self) -> None:
        """Stop publishing, and delete the published boxes from rviz and MoveIt, which keep them indefinitely."""
        with self._lock:
            self._is_active = False
            if self._last_result:
                self._outputs["~/markers"].publisher.publish(build_delete_all_message(self._last_result.target_header))
            self._last_result = None
            if self._collisions:
                self._collisions.remove_boxes()

    def publish(self, result: FrameResult, is_for_client_only: bool = False) -> bool:
        """Publish `result`, on `CLIENT_TOPICS` alone if `is_for_client_only`. Return False while not active.

        The outputs in the target frame are skipped if it has no transform to that frame.
        """
        with self._lock:
            if not self._is_active:
                return False
            for topic in CLIENT_TOPICS if is_for_client_only else self._outputs:
                _publish_output(self._outputs[topic], result)
            if result.has_target_transform and not is_for_client_only:
                self._last_result = result
                if self._collisions:
                    self._collisions.update_boxes(result)
            return True

    def close(self) -> None:
        for output in self._outputs.values():
            self._node.destroy_publisher(output.publisher)
        if self._collisions:
            self._collisions.close()

    def _add_output(
        self,
        topic: str,
        message_type: type,
        build_messages: MessageBuilder,
        in_target_frame: bool = False,
        messages_per_frame: int = 1,
    ) -> None:
        publisher = self._node.create_publisher(message_type, topic, QUEUE_DEPTH_FRAMES * messages_per_frame)
        self._outputs[topic] = Output(publisher, build_messages, in_target_frame)

    def _add_grasp_frame_output(self, frame_id: str) -> None:
        if find_spec("tf2_msgs"):
            from tf2_msgs.msg import TFMessage

            def build_messages(result: FrameResult) -> list[TFMessage]:
                if not (result.grasps and result.target_header.frame_id):
                    return []
                return [TFMessage(transforms=[_build_grasp_transform(result, frame_id)])]

            self._add_output("/tf", TFMessage, build_messages, in_target_frame=True)

    def _add_detection_output(self) -> None:
        if not find_spec("vision_msgs"):
            self._node.get_logger().info("vision_msgs is not installed, so ~/detections is not published")
            return
        from da_fusion_ros.ros.node.detections import Detection3DArray, build_detection_message

        self._add_output(
            "~/detections", Detection3DArray, lambda result: [build_detection_message(result)], in_target_frame=True
        )


def _publish_output(output: Output, result: FrameResult) -> None:
    if output.in_target_frame and not result.has_target_transform:
        return
    if output.publisher.get_subscription_count():
        for message in output.build_messages(result):
            output.publisher.publish(message)


def _create_collision_publisher(node: Node, transforms: Transforms, id_prefix: str) -> "CollisionPublisher":
    if not find_spec("moveit_msgs"):
        raise InputError("collision_objects needs moveit_msgs: install ros-$ROS_DISTRO-moveit-msgs")
    from da_fusion_ros.ros.node.collisions import CollisionPublisher

    return CollisionPublisher(node, transforms, id_prefix)


def _build_grasps(result: FrameResult) -> Iterator[PoseArray]:
    poses = [build_matrix_pose_message(grasp.pose) for grasp in result.grasps]
    yield PoseArray(header=result.target_header, poses=poses)


def _build_grasp_transform(result: FrameResult, frame_id: str) -> TransformStamped:
    transform = build_transform_message(result.grasps[0].pose)
    return TransformStamped(header=result.target_header, child_frame_id=frame_id, transform=transform)


def _build_target(result: FrameResult) -> Iterator[PointCloud2]:
    yield build_cloud_message(result.target_header, result.target_cloud)


def _build_objects(result: FrameResult) -> Iterator[PointCloud2]:
    for instance in result.segmentation.objects:
        if instance.has_depth:
            yield build_cloud_message(result.header, instance.cloud)


def _build_labels(result: FrameResult) -> Iterator[Image]:
    yield build_image_message(result.header, result.segmentation.labels, "16UC1")


def _build_scene(result: FrameResult) -> Iterator[PointCloud2]:
    yield build_cloud_message(result.header, result.segmentation.scene)


def _build_obstacles(result: FrameResult) -> Iterator[PointCloud2]:
    yield build_cloud_message(result.header, result.segmentation.obstacles(result.target))


def _build_markers(result: FrameResult) -> Iterator[MarkerArray]:
    yield build_marker_message(result)


def _build_overlay(result: FrameResult) -> Iterator[Image]:
    overlay = draw_result(result.segmentation, result.target)
    yield build_image_message(result.header, overlay, "rgb8")
