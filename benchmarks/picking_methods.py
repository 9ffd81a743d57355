"""The methods that `picking.py` compares. Each chooses the next grasp from a frame of the simulated cell."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

import cv2
import numpy as np

from da_fusion_ros import Box, Frame, Grasp, Segmentation, Segmenter, Settings, Tracker
from da_fusion_ros.cli.benchmark import DBSCAN_MIN_POINT_COUNT, DBSCAN_RADIUS_M, OPEN3D_VOXEL_SIZE_M
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.masks import MAX_OBJECTS, Masks
from da_fusion_ros.picking import select_target
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.simulation.containers import CONTAINER_FRAME, Container

METHODS = {
    "node": "our masks and grasps, through the node in another process",
    "library": "the same in this process, without ROS",
    "box": "our masks, and the centre of the target's box",
    "open3d": "our grasps on Open3D's clusters",
    "truth": "our grasps on the true masks",
}
GRAVITY = np.array([0.0, 0.0, -1.0])
FINGER_CLEARANCE_M = 0.02
"""Added to a box's width to give the opening."""
WALL_MARGIN_M = 0.012
MIN_CLUSTER_VOXEL_COUNT = 40
CAMERA_PERIOD_S = 0.1
NODE_TIMEOUT_S = 600.0


@dataclass(frozen=True)
class Choice:
    object_id: int
    grasp: Grasp
    """In the container's frame."""


type Chooser = Callable[[Frame, Collection[int]], Choice | None]
"""Takes a frame and the ids to exclude. None means that there is nothing to pick."""


class Pipeline:
    """The node's steps in this process: masks, objects and tracking."""

    def __init__(self, method: str, container: Container, settings: Settings) -> None:
        self._method = method
        self._container = container
        self._settings = settings
        self._tracker = Tracker()
        if method in ("library", "box"):
            gripper = "none" if method == "box" else settings.gripper
            self._segmenter = Segmenter(**asdict(settings) | {"gripper": gripper})

    def segment_frame(self, frame: Frame) -> Segmentation:
        camera_pose = self._container.camera_pose
        gravity = GRAVITY @ camera_pose[:3, :3]
        poses = {CONTAINER_FRAME: camera_pose}
        if self._method in ("library", "box"):
            result = self._segmenter.segment(frame, gravity=gravity, poses=poses)
        else:
            labels = frame.labels if self._method == "truth" else cluster_with_open3d(frame, self._container)
            floor_plane = camera_pose[2].astype(np.float32)
            masks = Masks(labels, np.ones(labels.max(), np.float32), floor_plane)
            result = build_segmentation(frame, masks, self._settings, gravity, poses)
        return self._tracker.update(result, camera_pose)

    def choose_grasp(self, frame: Frame, excluded_ids: Collection[int]) -> Choice | None:
        result = self.segment_frame(frame)
        camera_pose = self._container.camera_pose
        if self._method != "box":
            target = select_target(result, exclude=excluded_ids)
            return target and Choice(target.id, target.grasps[0].transformed(camera_pose))
        for found in result.objects:
            if found.id in excluded_ids or found.box is None:
                continue
            if grasp := build_box_grasp(found.box.transformed(camera_pose), self._container, self._settings):
                return Choice(found.id, grasp)
        return None


def build_box_grasp(box: Box, container: Container, settings: Settings) -> Grasp | None:
    """Approach the box's centre along the container's axis, and close across its narrower side.

    The cup stops where it meets the object. The fingertips stop short of the far wall, and the palm of the box's near
    side. Return None if the box is wider than the fingers' opening.
    """
    axis = container.axis
    plane_axes = np.eye(3)[axis == 0]
    _, side_lengths, angle_deg = cv2.minAreaRect((box.corners @ plane_axes.T).astype(np.float32))
    closing_angle = np.radians(angle_deg if side_lengths[0] < side_lengths[1] else angle_deg + 90)
    closing_direction = np.array([np.cos(closing_angle), np.sin(closing_angle)]) @ plane_axes
    half_depth = np.ptp(box.corners @ axis) / 2
    position = box.center
    if settings.gripper == "parallel":
        if min(side_lengths) > settings.max_opening:
            return None
        max_reach = settings.finger_length - settings.finger_width
        far_wall_distance = container.size @ np.abs(axis) - container.compute_insertion_depth(box.center)
        position = box.center - max(0, half_depth - max_reach, settings.finger_width - far_wall_distance) * axis
    pose = np.eye(4)
    pose[:3] = np.stack([np.cross(closing_direction, axis), closing_direction, axis, position], axis=1)
    pregrasp_pose = pose.copy()
    pregrasp_pose[:3, 3] = box.center - (half_depth + settings.pregrasp_distance) * axis
    return Grasp(pose, pregrasp_pose, 1.0, min(settings.max_opening, min(side_lengths) + FINGER_CLEARANCE_M))


def cluster_with_open3d(frame: Frame, container: Container) -> np.ndarray:
    """Return (H, W) uint16 labels from voxel downsampling and DBSCAN.

    The container is removed by its known geometry. RANSAC would remove only one of its five planes.
    """
    import open3d
    from scipy.spatial import KDTree

    rows, columns = frame.depth.nonzero()
    intrinsics = frame.intrinsics
    rays = np.stack([(columns - intrinsics.cx) / intrinsics.fx, (rows - intrinsics.cy) / intrinsics.fy], axis=1)
    points = transform_points(container.camera_pose, np.insert(rays, 2, 1, axis=1) * frame.depth[rows, columns, None])
    is_inside = container.contains(points, WALL_MARGIN_M)
    labels = np.zeros(frame.depth.shape, np.uint16)
    if not is_inside.any():
        return labels
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(points[is_inside]))
    voxels = cloud.voxel_down_sample(OPEN3D_VOXEL_SIZE_M)
    clusters = np.array(voxels.cluster_dbscan(DBSCAN_RADIUS_M, DBSCAN_MIN_POINT_COUNT)) + 1
    is_kept = np.bincount(clusters) >= MIN_CLUSTER_VOXEL_COUNT
    is_kept[0] = False
    cluster_labels = np.cumsum(is_kept)
    cluster_labels[~is_kept | (cluster_labels > MAX_OBJECTS)] = 0
    _, voxel_indices = KDTree(np.asarray(voxels.points)).query(points[is_inside])
    labels[rows[is_inside], columns[is_inside]] = cluster_labels[clusters[voxel_indices]]
    return labels


@contextmanager
def open_chooser(method: str, container: Container, settings: Settings) -> Iterator[Chooser]:
    if method == "node":
        with open_node_chooser(container, settings) as choose_grasp:
            yield choose_grasp
    else:
        yield Pipeline(method, container, settings).choose_grasp


@contextmanager
def open_node_chooser(container: Container, settings: Settings) -> Iterator[Chooser]:
    """Start the node on a private domain. A choice publishes its frame until the client's request returns."""
    from concurrent.futures import ThreadPoolExecutor, wait

    from da_fusion_ros.ros.client import Client
    from da_fusion_ros.ros.process import open_node
    from da_fusion_ros.ros.tools import subprocesses
    from da_fusion_ros.ros.tools.simulator import SimulatedCamera, build_node_parameters, transform_to_container

    subprocesses.isolate_ros_domain()
    parameters = {name: value for name, value in asdict(settings).items() if value != getattr(Settings, name)}
    parameters |= {"request_timeout": NODE_TIMEOUT_S, **build_node_parameters(container)}
    command = [*subprocesses.DA_FUSION_COMMAND, "node", *subprocesses.build_parameter_arguments(**parameters)]
    with (
        open_node("picking_benchmark") as node,
        ThreadPoolExecutor(1) as executor,
        subprocesses.start_process(*command, "--log-level", "error"),
        Client() as client,
    ):
        camera = SimulatedCamera(node, container)

        def choose_grasp(frame: Frame, excluded_ids: Collection[int]) -> Choice | None:
            request = executor.submit(client.segment, NODE_TIMEOUT_S, exclude=excluded_ids)
            while wait([request], CAMERA_PERIOD_S).not_done:
                camera.publish_frame(frame)
            snapshot = request.result()
            target = snapshot.target
            if target is None:
                return None
            return Choice(target.id, transform_to_container(target.grasps[0], snapshot.target_frame, container))

        yield choose_grasp
