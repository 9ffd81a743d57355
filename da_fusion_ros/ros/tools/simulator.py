"""Serves a simulated cell over ROS: its camera's images and pose, and the execution of grasps."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import rclpy
from geometry_msgs.msg import TransformStamped
from rclpy.node import Node
from std_msgs.msg import String

from da_fusion_ros.errors import InputError
from da_fusion_ros.grasping.grasp import Grasp, deserialize_grasp
from da_fusion_ros.ros.node.transforms import build_transform_message, tf2_ros
from da_fusion_ros.ros.process import open_node
from da_fusion_ros.ros.tools.camera import CameraPublisher
from da_fusion_ros.ros.tools.simulated_robot import (
    REPORT_QOS,
    REPORT_TOPIC,
    REQUEST_QOS,
    REQUEST_TOPIC,
    SIMULATOR_NODE_NAME,
)
from da_fusion_ros.simulation.cell import Cell
from da_fusion_ros.simulation.containers import CONTAINER_FRAME, Container

OPTICAL_FRAME = "simulated_camera_optical_frame"


def build_node_parameters(container: Container) -> dict[str, object]:
    """Return the segmenter node's parameters for `container`: in its frame, or without tf2_ros in the optical frame."""
    if tf2_ros:
        frames = {"target_frame": CONTAINER_FRAME, "world_frame": CONTAINER_FRAME}
        return {"continuous": False, **frames, **container.build_settings()}
    if not container.opens_upwards:
        raise InputError(f"container={container.name} needs tf2_ros: install ros-$ROS_DISTRO-tf2-ros-py")
    return {"continuous": False, **container.build_settings(in_optical_frame=True)}


class SimulatedCamera(CameraPublisher):
    """Also publishes the camera's pose on /tf_static, if tf2_ros is installed."""

    def __init__(self, node: Node, container: Container) -> None:
        super().__init__(node, OPTICAL_FRAME)
        if tf2_ros:
            message = TransformStamped(child_frame_id=OPTICAL_FRAME)
            message.header.frame_id = CONTAINER_FRAME
            message.transform = build_transform_message(container.camera_pose)
            self._broadcaster = tf2_ros.StaticTransformBroadcaster(node)
            self._broadcaster.sendTransform(message)


def transform_to_container(grasp: Grasp, frame_id: str, container: Container) -> Grasp:
    """Return `grasp`, whose poses are in `frame_id`, in the container's frame."""
    if frame_id == OPTICAL_FRAME:
        return grasp.transformed(container.camera_pose)
    if frame_id != CONTAINER_FRAME:
        raise InputError(f"frame_id must be {CONTAINER_FRAME} or {OPTICAL_FRAME}, not {frame_id!r}")
    return grasp


def serve_cell(cell: Cell, rate: float, ros_args: Sequence[str] = ()) -> None:
    """Publish images at `rate` Hz and execute grasps, until SIGINT or SIGTERM raises KeyboardInterrupt."""
    with open_node(SIMULATOR_NODE_NAME, ros_args) as node:
        Simulator(node, cell, rate)
        node.get_logger().info(f"{len(cell.world.present_indices)} objects are in the {cell.container.name}")
        rclpy.spin(node)


class Simulator:
    """Needs a single-threaded executor: no image is published while a grasp runs, so none is stale."""

    def __init__(self, node: Node, cell: Cell, rate: float) -> None:
        self._logger = node.get_logger()
        self._cell = cell
        self._frame = cell.capture_frame()
        self._camera = SimulatedCamera(node, cell.container)
        self._report_publisher = node.create_publisher(String, REPORT_TOPIC, REPORT_QOS)
        node.create_subscription(String, REQUEST_TOPIC, self._handle_request, REQUEST_QOS)
        node.create_timer(1 / rate, self._publish_frame)

    def _publish_frame(self) -> None:
        self._camera.publish_frame(self._frame)

    def _handle_request(self, message: String) -> None:
        report: dict[str, Any] = {}
        try:
            request = json.loads(message.data)
            report["id"] = request["id"]
            grasp = deserialize_grasp(request["grasp"])
            grasp = transform_to_container(grasp, request["frame_id"], self._cell.container)
            report |= asdict(self._cell.execute_grasp(grasp))
        except InputError as error:
            report["error"] = str(error)
        except (KeyError, TypeError, ValueError) as error:
            report["error"] = f"a request must be a JSON object with id, frame_id and grasp: {error!r}"
        else:
            self._frame = self._cell.capture_frame()
        report["remaining_count"] = len(self._cell.world.present_indices)
        logged_fields = [f"{name}: {value}" for name, value in report.items() if name != "id" and value != ""]
        self._logger.info(", ".join(logged_fields))
        self._report_publisher.publish(String(data=json.dumps(report)))
