"""Builds the ~/markers message, which shows boxes, ids, flags, rejected objects and the best grasp in rviz."""

from collections.abc import Iterator

import numpy as np
from geometry_msgs.msg import Point, Vector3
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from da_fusion_ros.geometry.boxes import Box, transform_points
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.grasping.gripper import build_gripper_parts
from da_fusion_ros.overlay import get_label_color
from da_fusion_ros.ros.messages import build_pose_message, build_size_message
from da_fusion_ros.ros.node.result import FrameResult
from da_fusion_ros.settings import Settings

BOX_OPACITY = 0.25
TARGET_BOX_OPACITY = 0.7
TEXT_HEIGHT_M = 0.025
TEXT_OFFSET_M = 0.02
"""From the top face of a box to its text."""
TEXT_COLOR = ColorRGBA(r=1.0, g=1.0, b=1.0, a=1.0)
FLAGGED_TEXT_COLOR = ColorRGBA(r=1.0, g=0.8, b=0.0, a=1.0)
REJECTED_TEXT_COLOR = ColorRGBA(r=1.0, g=0.3, b=0.3, a=1.0)
GRIPPER_COLOR = ColorRGBA(r=0.2, g=0.8, b=1.0, a=0.6)
ARROW_SCALE_M = Vector3(x=0.004, y=0.012, z=0.015)
"""The shaft's diameter, the head's diameter and the head's length."""
GRIPPER_MARKER_TYPES = {"box": Marker.CUBE, "cylinder": Marker.CYLINDER}


def build_delete_all_message(header: Header) -> MarkerArray:
    """Deletes every marker. No other marker has its empty namespace, so rviz reports no duplicate id."""
    return MarkerArray(markers=[Marker(header=header, action=Marker.DELETEALL)])


def build_marker_message(result: FrameResult) -> MarkerArray:
    """Each kind of marker has its own namespace, so that rviz can hide it."""
    header = result.target_header
    message = build_delete_all_message(header)
    message.markers += [*_build_object_markers(result), *_build_rejection_markers(result)]
    if result.grasps:
        message.markers += _build_gripper_markers(header, result.grasps[0], result.settings)
    return message


def _build_object_markers(result: FrameResult) -> Iterator[Marker]:
    """A translucent box for each object, with the text `#ORDER:ID` and its flags above it."""
    header = result.target_header
    for pick_order, (instance, box) in enumerate(result.boxes.items(), 1):
        red, green, blue = (channel / 255 for channel in get_label_color(instance.id))
        opacity = TARGET_BOX_OPACITY if instance is result.target else BOX_OPACITY
        yield _build_solid_marker(header, "boxes", instance.id, box, ColorRGBA(r=red, g=green, b=blue, a=opacity))
        position = box.center + box.rotation[:, 2] * (box.size[2] / 2 + TEXT_OFFSET_M)
        text = "\n".join([f"#{pick_order}:{instance.id}", *instance.flags])
        color = FLAGGED_TEXT_COLOR if instance.flags else TEXT_COLOR
        yield _build_text_marker(header, "ids", instance.id, position, text, color)


def _build_rejection_markers(result: FrameResult) -> Iterator[Marker]:
    """The reason and, for a length, the value and the limit."""
    for index, rejected in enumerate(result.segmentation.rejected):
        text = rejected.reason.value
        if not rejected.reason.is_volume:
            relation = ">" if rejected.value > rejected.limit else "<"
            text += f"\n{rejected.value:.3f}{relation}{rejected.limit:g}"
        position = transform_points(result.camera_pose, rejected.center)
        yield _build_text_marker(result.target_header, "rejected", index, position, text, REJECTED_TEXT_COLOR)


def _build_gripper_markers(header: Header, grasp: Grasp, settings: Settings) -> list[Marker]:
    """The gripper's parts at the grasp, and an arrow along the approach path."""
    markers = []
    for index, part in enumerate(build_gripper_parts(settings, grasp.width)):
        box = Box(np.array(part.center, float), np.eye(3), np.array(part.size, float)).transformed(grasp.pose)
        marker = _build_solid_marker(header, "gripper", index, box, GRIPPER_COLOR)
        marker.type = GRIPPER_MARKER_TYPES[part.shape]
        markers.append(marker)
    arrow = Marker(header=header, ns="approach", type=Marker.ARROW, scale=ARROW_SCALE_M, color=TEXT_COLOR)
    arrow.points = [_build_point(grasp.pregrasp_pose[:3, 3]), _build_point(grasp.pose[:3, 3])]
    return [*markers, arrow]


def _build_solid_marker(header: Header, namespace: str, marker_id: int, box: Box, color: ColorRGBA) -> Marker:
    marker = Marker(header=header, ns=namespace, id=marker_id, type=Marker.CUBE, color=color)
    marker.pose = build_pose_message(box)
    marker.scale = build_size_message(box)
    return marker


def _build_text_marker(
    header: Header, namespace: str, marker_id: int, position: np.ndarray, text: str, color: ColorRGBA
) -> Marker:
    marker = Marker(header=header, ns=namespace, id=marker_id, type=Marker.TEXT_VIEW_FACING, text=text, color=color)
    marker.pose.position = _build_point(position)
    marker.scale.z = TEXT_HEIGHT_M
    return marker


def _build_point(position: np.ndarray) -> Point:
    x, y, z = position.tolist()
    return Point(x=x, y=y, z=z)
