"""The boxes in MoveIt's planning scene."""

from dataclasses import replace

import numpy as np
import pytest
from blocks import build_camera_pose, render_blocks
from harness import BLUE, FRAME, GREEN, OPTICAL_FRAME, RED, get_block_id, get_pose_matrix, start_node

# isort: split
from geometry_msgs.msg import TransformStamped

from da_fusion_ros import Box
from da_fusion_ros.ros.node.collision_diffs import BoxSynchronizer
from da_fusion_ros.ros.node.transforms import build_transform_message

BOX = Box(np.zeros(3), np.eye(3), np.array([0.1, 0.06, 0.04]))


def take_operations(synchronizer, is_refresh=False):
    return {change.object_id: change.operation.name for change in synchronizer.take_changes(is_refresh)}


@pytest.fixture
def synchronizer():
    """It has sent boxes 1 and 2."""
    synchronizer = BoxSynchronizer()
    synchronizer.update_boxes({1: BOX, 2: BOX}, {1, 2})
    assert take_operations(synchronizer) == {1: "ADD", 2: "ADD"}
    return synchronizer


def test_missed_object_is_removed_only_when_its_track_ends(synchronizer):
    synchronizer.update_boxes({1: BOX}, {1, 2})
    assert not synchronizer.has_changes
    assert take_operations(synchronizer, is_refresh=True) == {1: "ADD", 2: "ADD"}
    synchronizer.update_boxes({1: BOX}, {1})
    assert take_operations(synchronizer) == {2: "REMOVE"}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"center": np.array([0.002, 0, 0])}, {}),
        ({"center": np.array([0.02, 0, 0])}, {2: "MOVE"}),
        ({"size": BOX.size + 0.01}, {2: "ADD"}),
    ],
)
def test_only_changes_beyond_noise_are_sent(synchronizer, changes, expected):
    synchronizer.update_boxes({1: BOX, 2: replace(BOX, **changes)}, {1, 2})
    assert take_operations(synchronizer) == expected


def test_attached_object_is_neither_added_nor_removed(synchronizer):
    synchronizer.update_boxes({1: BOX, 2: replace(BOX, size=BOX.size + 0.01)}, {1, 2})
    synchronizer.release_objects({2})
    assert take_operations(synchronizer, is_refresh=True) == {1: "ADD"}
    assert take_operations(synchronizer, is_refresh=True) == {1: "ADD"}  # It has been detached elsewhere.
    synchronizer.update_boxes({1: BOX}, {1})
    assert take_operations(synchronizer) == {}


def test_diffs_send_frame_transform_keep_hidden_objects_and_skip_attached_ones():
    moveit_msgs = pytest.importorskip("moveit_msgs.msg")
    moveit_services = pytest.importorskip("moveit_msgs.srv")
    tf2_ros = pytest.importorskip("tf2_ros")
    world_from_bin = build_camera_pose(tilt=180, roll=30, at=(0.5, 0.1, 0))
    attached_objects = []
    diffs = []

    def handle_query(request, response):
        response.scene.robot_state.attached_collision_objects = attached_objects
        if request.components.components & request.components.TRANSFORMS:
            response.scene.fixed_frame_transforms = [TransformStamped(child_frame_id="world")]
        return response

    def get_changed_ids(diff):
        return {int(change.id.rpartition("_")[2]) for change in diff.world.collision_objects}

    with start_node(collision_objects=True, target_frame="bin", continuous=False) as harness:
        broadcaster = tf2_ros.StaticTransformBroadcaster(harness.node)
        for parent, child, pose in (("world", "bin", world_from_bin), ("bin", OPTICAL_FRAME, build_camera_pose())):
            transform = TransformStamped(child_frame_id=child, transform=build_transform_message(pose))
            transform.header.frame_id = parent
            broadcaster.sendTransform(transform)
        harness.node.create_service(moveit_services.GetPlanningScene, "/get_planning_scene", handle_query)
        harness.node.create_subscription(moveit_msgs.PlanningScene, "/planning_scene", diffs.append, 10)
        harness.subscribe_outputs("scene")
        harness.connect_camera()
        harness.wait_until(lambda: harness.messages["scene"], lambda: harness.call_segment(harness.publish_frame))
        red_id, green_id, blue_id = (get_block_id(harness.messages["scene"][-1], block) for block in (RED, GREEN, BLUE))

        (transform,) = harness.wait_until(lambda: diffs and diffs[-1].fixed_frame_transforms)
        assert (transform.header.frame_id, transform.child_frame_id) == ("bin", "world")
        pose = get_pose_matrix(transform.transform.translation, transform.transform.rotation)
        np.testing.assert_allclose(pose, world_from_bin, atol=1e-9)

        attached_objects.append(moveit_msgs.AttachedCollisionObject())
        attached_objects[0].object.id = f"{harness.namespace}_da_fusion_{red_id}"
        frame_with_missed_blue = replace(FRAME, rgb=render_blocks([RED, GREEN])[0].rgb)
        assert harness.call_segment(lambda: harness.publish_frame(frame_with_missed_blue)).success
        harness.wait_until(lambda: get_changed_ids(diffs[-1]) == {green_id, blue_id})  # The timer's refresh.
        operations = {change.operation for diff in diffs for change in diff.world.collision_objects}
        assert operations == {moveit_msgs.CollisionObject.ADD}
