"""Keeps the objects' boxes in MoveIt's planning scene. The only importer of moveit_msgs, which is optional."""

import math
import threading
import time

from geometry_msgs.msg import Pose, TransformStamped
from moveit_msgs.msg import CollisionObject, PlanningScene, PlanningSceneComponents
from moveit_msgs.srv import GetPlanningScene
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.task import Future
from shape_msgs.msg import SolidPrimitive
from std_msgs.msg import Header

from da_fusion_ros.geometry.boxes import Box
from da_fusion_ros.ros.messages import build_pose_message, build_size_message
from da_fusion_ros.ros.node.collision_diffs import BoxChange, BoxSynchronizer, Operation
from da_fusion_ros.ros.node.result import FrameResult
from da_fusion_ros.ros.node.transforms import TransformError, Transforms, build_transform_message

POLL_INTERVAL_S = 0.1
QUERY_INTERVAL_S = 0.5
"""The attached objects are queried before each diff, and at least at this interval."""
QUERY_TIMEOUT_S = 2.0
REFRESH_INTERVAL_S = 3.0
"""Every box is published again at this interval, in case MoveIt has just started or has missed a diff."""
QUEUE_DEPTH = 10


class CollisionPublisher:
    """Publishes changes from a timer, as one diff, because MoveIt's queue for single objects holds only ten."""

    def __init__(self, node: Node, transforms: Transforms, id_prefix: str) -> None:
        self._node = node
        self._transforms = transforms
        self._id_prefix = id_prefix
        self._publisher = node.create_publisher(PlanningScene, "/planning_scene", QUEUE_DEPTH)
        self._scene_client = node.create_client(GetPlanningScene, "/get_planning_scene")
        self._walls: dict[int, Box] = {}
        """By negative id, so that no object has the same."""
        self._lock = threading.Lock()
        """Guards the next three attributes, which the worker's thread writes."""
        self._synchronizer = BoxSynchronizer()
        self._header = Header()
        self._world_frame = ""
        self._planning_frame = ""
        """Empty until MoveIt has named it."""
        self._query: Future | None = None
        self._query_time = -math.inf
        self._refresh_time = -math.inf
        self._refreshed_frame = ""
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._timer = node.create_timer(POLL_INTERVAL_S, self._handle_timer, clock=steady_clock)

    def update_boxes(self, result: FrameResult) -> None:
        boxes = {instance.id: box for instance, box in result.boxes.items()}
        if result.has_own_workspace:
            self._walls = {-number: wall for number, wall in enumerate(result.walls, 1)}
        with self._lock:
            has_same_frame = result.target_header.frame_id == self._header.frame_id
            if not has_same_frame and not result.has_own_workspace:
                self._walls = {}
            self._synchronizer.update_boxes(boxes | self._walls, result.retained_ids if has_same_frame else ())
            self._header = result.target_header
            self._world_frame = result.settings.world_frame

    def remove_boxes(self) -> None:
        with self._lock:
            self._synchronizer.update_boxes({}, ())
        self._publish_changes(attached_ids=set())

    def close(self) -> None:
        self._node.destroy_timer(self._timer)
        self._node.destroy_client(self._scene_client)
        self._node.destroy_publisher(self._publisher)

    def _handle_timer(self) -> None:
        query_age = time.monotonic() - self._query_time
        if self._query is not None:
            if query_age < QUERY_TIMEOUT_S:
                return
            self._scene_client.remove_pending_request(self._query)
            self._query = None
        if not self._publisher.get_subscription_count():
            return
        if not self._scene_client.service_is_ready():
            self._publish_changes(attached_ids=set())
            return
        with self._lock:
            is_query_due = query_age > QUERY_INTERVAL_S or self._synchronizer.has_changes
        if is_query_due:
            self._query_scene()

    def _query_scene(self) -> None:
        request = GetPlanningScene.Request()
        request.components.components = PlanningSceneComponents.ROBOT_STATE_ATTACHED_OBJECTS
        if not self._planning_frame:
            request.components.components |= PlanningSceneComponents.TRANSFORMS
        self._query_time = time.monotonic()
        self._query = self._scene_client.call_async(request)
        self._query.add_done_callback(self._handle_scene)

    def _handle_scene(self, query: Future) -> None:
        if query is not self._query:
            return
        self._query = None
        scene = query.result().scene
        if scene.fixed_frame_transforms:
            self._planning_frame = scene.fixed_frame_transforms[0].child_frame_id
        names = [attached.object.id for attached in scene.robot_state.attached_collision_objects]
        suffixes = [name.removeprefix(self._id_prefix) for name in names if name.startswith(self._id_prefix)]
        self._publish_changes({int(suffix) for suffix in suffixes if suffix.isdecimal()})

    def _publish_changes(self, attached_ids: set[int]) -> None:
        with self._lock:
            header = self._header
            is_refresh_due = time.monotonic() - self._refresh_time > REFRESH_INTERVAL_S
            is_refresh = is_refresh_due or header.frame_id != self._refreshed_frame
            self._synchronizer.release_objects(attached_ids)
            changes = self._synchronizer.take_changes(is_refresh)
        if is_refresh:
            self._refresh_time = time.monotonic()
            self._refreshed_frame = header.frame_id
        if not changes:
            return
        diff = PlanningScene(is_diff=True, fixed_frame_transforms=self._build_frame_transforms(header))
        diff.robot_state.is_diff = True
        diff.world.collision_objects = [self._build_change_message(header, change) for change in changes]
        self._publisher.publish(diff)

    def _build_frame_transforms(self, header: Header) -> list[TransformStamped]:
        """The pose of the boxes' frame in the planning frame. MoveIt does not read TF when it applies a diff."""
        planning_frame = self._planning_frame or self._world_frame
        if planning_frame in ("", header.frame_id):
            return []
        try:
            pose = self._transforms.lookup_latest_pose(planning_frame, header.frame_id)
        except TransformError:
            return []
        # MoveIt reads this message as the pose of header.frame_id in child_frame_id, the reverse of TF.
        return [TransformStamped(header=header, child_frame_id=planning_frame, transform=build_transform_message(pose))]

    def _build_change_message(self, header: Header, change: BoxChange) -> CollisionObject:
        operation = getattr(CollisionObject, change.operation.name)
        name = str(change.object_id) if change.object_id > 0 else f"wall_{-change.object_id}"
        message = CollisionObject(header=header, id=f"{self._id_prefix}{name}", operation=operation)
        if change.operation != Operation.REMOVE:
            message.pose = build_pose_message(change.box)
        if change.operation == Operation.ADD:
            size = build_size_message(change.box)
            message.primitives = [SolidPrimitive(type=SolidPrimitive.BOX, dimensions=[size.x, size.y, size.z])]
            message.primitive_poses = [Pose()]
        return message
