"""Converts arrays to ROS messages, and point cloud messages back to arrays."""

import array

import cv2
import numpy as np
from geometry_msgs.msg import Point, Pose, Quaternion, Vector3
from sensor_msgs.msg import CameraInfo, Image, PointCloud2, PointField, RegionOfInterest
from std_msgs.msg import Header

from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.scene.clouds import Cloud
from da_fusion_ros.sources.camera_info import serialize_camera_info

FIELD_SIZE_BYTES = 4
POINT_FIELDS = [
    PointField(name="x", offset=0, datatype=PointField.FLOAT32, count=1),
    PointField(name="y", offset=4, datatype=PointField.FLOAT32, count=1),
    PointField(name="z", offset=8, datatype=PointField.FLOAT32, count=1),
    PointField(name="rgb", offset=12, datatype=PointField.FLOAT32, count=1),
    PointField(name="label", offset=16, datatype=PointField.UINT32, count=1),
]
"""PCL's PointXYZRGBL."""
NORMAL_FIELDS = [
    PointField(name="normal_x", offset=20, datatype=PointField.FLOAT32, count=1),
    PointField(name="normal_y", offset=24, datatype=PointField.FLOAT32, count=1),
    PointField(name="normal_z", offset=28, datatype=PointField.FLOAT32, count=1),
]
RGB_BYTE_OFFSETS = slice(14, 11, -1)
"""Red, green and blue within a point. The `rgb` field stores blue first."""
LABEL_COLUMN = 4
MIN_BOX_SIDE_M = 0.001
"""rviz and MoveIt reject a box with a side of zero, which a flat object can have."""


def build_image_message(header: Header, image: np.ndarray, encoding: str) -> Image:
    """`image` is (H, W) or (H, W, C), in the dtype and channel order that `encoding` names."""
    data = array.array("B")  # The message takes this type without a conversion.
    data.frombytes(np.ascontiguousarray(image).view(np.uint8).data)
    height, width = image.shape[:2]
    return Image(header=header, height=height, width=width, encoding=encoding, step=len(data) // height, data=data)


def build_camera_messages(header: Header, frame: Frame) -> tuple[Image, Image, CameraInfo]:
    """The rgb8 image, the 16UC1 depth image and the CameraInfo that a driver would publish for `frame`."""
    height, width = frame.depth.shape
    fields = serialize_camera_info(frame.intrinsics, width, height)
    camera_info = CameraInfo(header=header, **fields | {"roi": RegionOfInterest(**fields["roi"])})
    color = build_image_message(header, frame.rgb, "rgb8")
    depth = build_image_message(header, frame.depth_mm, "16UC1")
    return color, depth, camera_info


def build_cloud_message(header: Header, cloud: Cloud | None) -> PointCloud2:
    """An unorganised cloud of finite points. `None` gives a message with no points."""
    point_count = 0 if cloud is None else len(cloud)
    has_normals = cloud is not None and cloud.normals is not None
    fields = POINT_FIELDS + NORMAL_FIELDS if has_normals else POINT_FIELDS
    point_step = FIELD_SIZE_BYTES * len(fields)
    data = array.array("B", [0]) * (point_count * point_step)
    if cloud is not None and point_count:
        _interleave_fields(cloud, np.frombuffer(data, np.int32).reshape(1, point_count, len(fields)))
    return PointCloud2(
        header=header,
        height=1,
        width=point_count,
        fields=fields,
        point_step=point_step,
        row_step=len(data),
        is_dense=True,
        data=data,
    )


def decode_cloud_message(message: PointCloud2) -> Cloud:
    """The inverse of `build_cloud_message`. It does not read other field layouts."""
    field_count = message.point_step // FIELD_SIZE_BYTES
    rows = np.frombuffer(message.data, np.float32).reshape(-1, field_count)
    points = rows[:, :3].copy()
    colors = rows.view(np.uint8)[:, RGB_BYTE_OFFSETS].copy()
    labels = rows.view(np.uint32)[:, LABEL_COLUMN].astype(np.uint16)
    normals = rows[:, len(POINT_FIELDS) :].copy() if field_count > len(POINT_FIELDS) else None
    return Cloud(points, colors, labels, normals)


def build_pose_message(box: Box) -> Pose:
    """The pose of the centre of `box`."""
    x, y, z = box.center.tolist()
    qx, qy, qz, qw = box.quaternion.tolist()
    return Pose(position=Point(x=x, y=y, z=z), orientation=Quaternion(x=qx, y=qy, z=qz, w=qw))


def build_matrix_pose_message(pose: np.ndarray) -> Pose:
    """The message for a (4, 4) rigid transform."""
    return build_pose_message(Box(pose[:3, 3], pose[:3, :3], np.zeros(3)))


def build_size_message(box: Box) -> Vector3:
    """The side lengths of `box` in metres, each at least `MIN_BOX_SIDE_M`."""
    x, y, z = np.maximum(box.size, MIN_BOX_SIDE_M).tolist()
    return Vector3(x=x, y=y, z=z)


def _interleave_fields(cloud: Cloud, output: np.ndarray) -> None:
    """Write the bits of each field into `output`, which is (1, N, field count) int32."""
    packed_colors = cv2.cvtColor(np.ascontiguousarray(cloud.colors)[None], cv2.COLOR_RGB2BGRA).view(np.int32)
    packed_colors &= 0xFFFFFF  # With an alpha of 255, half of all colours would be NaN as a float32.
    columns = [_view_as_int32(cloud.points), packed_colors, cloud.labels.astype(np.int32)[None]]
    if cloud.normals is not None:
        columns.append(_view_as_int32(cloud.normals))
    channel_pairs = np.arange(output.shape[2]).repeat(2).tolist()
    cv2.mixChannels(columns, [output], channel_pairs)


def _view_as_int32(vectors: np.ndarray) -> np.ndarray:
    """The float32 bits of (N, 3) vectors, as (1, N, 3) int32."""
    return np.ascontiguousarray(vectors, np.float32).view(np.int32)[None]
