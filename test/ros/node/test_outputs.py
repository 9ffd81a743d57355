"""The messages that a planner, rviz and MoveIt receive."""

import json
import re
from dataclasses import replace
from functools import partial
from itertools import cycle

import numpy as np
import pytest
from blocks import render_blocks
from harness import (
    BLUE,
    EMPTY_FRAME,
    FRAME,
    GREEN,
    MASKS,
    OPTICAL_FRAME,
    RED,
    get_block_id,
    get_optical_center,
    get_output_stamp,
    get_point_set,
    get_pose_matrix,
    get_response_stamp,
    get_xyz,
    start_node,
)

# isort: split
from geometry_msgs.msg import Point, PointStamped
from sensor_msgs.msg import PointField
from visualization_msgs.msg import Marker

from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.sources.messages import decode_color, decode_depth

CUT_BLOCK = replace(BLUE, base=(0.33, 0.08, 0))
"""It crosses the image border."""


def wait_for_target_ids(harness, frame=FRAME):
    """The labels in the next ~/target cloud."""
    (target,) = harness.wait_for_outputs("target", frame=frame)
    return set(decode_cloud_message(target).labels.tolist())


def test_outputs_of_one_frame_share_stamp_and_ids(harness):
    names = ("scene", "labels", "overlay", "target", "obstacles", "markers", "objects")
    harness.wait_for_outputs(*names)  # After this, the node has discovered every subscription.
    scene, labels, overlay, target, obstacles, markers, _ = harness.wait_for_outputs(*names)
    objects = harness.wait_for_messages("objects", get_output_stamp(scene), 3)
    object_ids = [int(decode_cloud_message(message).labels[0]) for message in objects]
    for message in (scene, labels, overlay, target, obstacles, *objects):
        assert message.header.frame_id == OPTICAL_FRAME
    assert [field.name for field in scene.fields] == ["x", "y", "z", "rgb", "label"]
    assert [field.datatype for field in scene.fields] == [PointField.FLOAT32] * 4 + [PointField.UINT32]
    for label, block in enumerate((RED, GREEN, BLUE), 1):
        assert np.array_equal(decode_depth(labels) == get_block_id(scene, block), MASKS.labels == label)
    is_tinted = (decode_color(overlay) != FRAME.rgb).any(axis=2)
    assert is_tinted[MASKS.labels > 0].mean() > 0.99

    scene_points = get_point_set(scene)
    for object_id, message in zip(object_ids, objects, strict=True):
        expected_points = {point for point in scene_points if int.from_bytes(point[16:], "little") == object_id}
        assert get_point_set(message) == expected_points
    assert get_point_set(target) == get_point_set(objects[0])
    assert get_point_set(obstacles) == scene_points - get_point_set(target)
    expected_texts = [f"#{pick_order}:{object_id}" for pick_order, object_id in enumerate(object_ids, 1)]
    assert [marker.text for marker in markers.markers if marker.text] == expected_texts


def test_markers_delete_previous_and_give_box_per_object(harness):
    scene, message = harness.wait_for_outputs("scene", "markers")
    markers = {(marker.ns, marker.id): marker for marker in message.markers}
    assert len(markers) == len(message.markers) == 7
    assert message.markers[0].action == Marker.DELETEALL
    box = markers["boxes", get_block_id(scene, RED)]
    np.testing.assert_allclose(get_xyz(box.pose.position), get_optical_center(RED), atol=0.005)
    np.testing.assert_allclose(get_xyz(box.scale), RED.size, atol=0.006)


def test_empty_scene_is_published_and_clears_target_and_markers(harness):
    scene, labels, target, markers = harness.wait_for_outputs("scene", "labels", "target", "markers", frame=EMPTY_FRAME)
    assert scene.width > 100_000
    assert not decode_depth(labels).any()
    assert target.width == len(target.data) == 0
    assert [marker.action for marker in markers.markers] == [Marker.DELETEALL]


def test_ids_persist_when_another_object_is_removed(harness):
    before = harness.wait_for_scene()
    after = harness.wait_for_scene(render_blocks([GREEN, BLUE])[0])
    for block in (GREEN, BLUE):
        assert get_block_id(after, block) == get_block_id(before, block)


def test_target_id_selects_target_without_fallback(harness):
    blue_id = get_block_id(harness.wait_for_scene(), BLUE)
    harness.set_parameters(target_id=blue_id)
    assert wait_for_target_ids(harness) == {blue_id}
    frame_without_blue = render_blocks([RED, GREEN])[0]
    assert wait_for_target_ids(harness, frame_without_blue) == set()
    problem, _ = harness.wait_for_problem(f"object {blue_id} is gone", frame=frame_without_blue)
    assert "set target_id to 0" in problem


def test_click_selects_object_and_background_click_restores_pick_order(harness):
    scene = harness.wait_for_scene()
    click_publisher = harness.node.create_publisher(PointStamped, "da_fusion/clicked_point", 1)

    def click_until_target_is(expected_id, x, y, z):
        publish_click = partial(click_publisher.publish, PointStamped(header=scene.header, point=Point(x=x, y=y, z=z)))
        return harness.wait_until(lambda: wait_for_target_ids(harness) == {expected_id}, publish_click)

    (first_id,) = wait_for_target_ids(harness)
    other_block = next(block for block in (GREEN, BLUE) if get_block_id(scene, block) != first_id)
    assert click_until_target_is(get_block_id(scene, other_block), *get_optical_center(other_block).tolist())
    assert click_until_target_is(first_id, 0.3, -0.2, 0.7)


def test_global_clicked_point_is_not_subscribed(harness):
    harness.wait_until(lambda: harness.node.count_subscribers("da_fusion/clicked_point"))
    assert not harness.node.count_subscribers("/clicked_point")


def test_markers_and_diagnostics_show_flags_and_rejected_objects(harness):
    harness.set_parameters(max_size=0.09)
    scene, message = harness.wait_for_outputs("scene", "markers", frame=render_blocks([RED, GREEN, CUT_BLOCK])[0])
    markers = {(marker.ns, marker.id): marker for marker in message.markers}
    cut_id = get_block_id(scene, CUT_BLOCK)
    assert markers["ids", cut_id].text == f"#2:{cut_id}\ntruncated"
    reason, value, limit = re.split("[\n>]", markers["rejected", 0].text)
    assert (reason, limit) == ("max_size", "0.09")
    assert float(value) == pytest.approx(RED.size[0], abs=0.006)
    np.testing.assert_allclose(get_xyz(markers["rejected", 0].pose.position), get_optical_center(RED), atol=0.05)
    values = get_status_values(harness.wait_for_status(lambda status: "flagged objects" in get_status_values(status)))
    assert values["flagged objects"] == f"{cut_id} (truncated)"
    assert "1 larger than max_size" in values["objects"]


@pytest.mark.parametrize(
    ("gripper", "part_types"), [("suction", [Marker.CYLINDER] * 2), ("parallel", [Marker.CUBE] * 3)]
)
def test_grasps_agree_between_topic_markers_and_response(harness, gripper, part_types):
    harness.set_parameters(gripper=gripper, target_id=get_block_id(harness.wait_for_scene(), RED))
    harness.wait_for_outputs("grasps", "markers")
    response = harness.call_segment(harness.publish_frame)
    (grasps,) = harness.wait_for_messages("grasps", get_response_stamp(response))
    (markers,) = harness.wait_for_messages("markers", get_response_stamp(response))
    result = json.loads(response.message)
    records = next(fields["grasps"] for fields in result["objects"] if fields["id"] == result["target"])

    poses = np.array([get_pose_matrix(pose.position, pose.orientation) for pose in grasps.poses])
    assert grasps.header.frame_id == OPTICAL_FRAME
    np.testing.assert_allclose(poses, [record["pose"] for record in records], atol=1e-6)
    np.testing.assert_allclose(poses[0, :3, 3], get_optical_center(RED), atol=0.045)
    parts = [marker for marker in markers.markers if marker.ns == "gripper"]
    assert [marker.type for marker in parts] == part_types
    body_pose = np.linalg.inv(poses[0]) @ get_pose_matrix(parts[-1].pose.position, parts[-1].pose.orientation)
    np.testing.assert_allclose(body_pose[:3, :3], np.eye(3), atol=1e-6)
    np.testing.assert_allclose(body_pose[:2, 3], 0, atol=1e-6)
    assert body_pose[2, 3] < -0.05
    (arrow,) = [marker for marker in markers.markers if marker.ns == "approach"]
    np.testing.assert_allclose(get_xyz(arrow.points[0]), np.array(records[0]["pregrasp_pose"])[:3, 3])
    assert not harness.wait_for_outputs("grasps", frame=EMPTY_FRAME)[0].poses


def test_objects_without_any_grasp_give_warning(harness):
    harness.set_parameters(gripper="suction", cup_diameter=0.09)
    warning, _ = harness.wait_for_problem("no object has")
    assert warning == "there is no target, as no object has a suction grasp"


def test_normal_fields_follow_point_fields(harness):
    harness.set_parameters(normals=True)
    scene = harness.wait_for_scene()
    assert [field.name for field in scene.fields[5:]] == ["normal_x", "normal_y", "normal_z"]
    np.testing.assert_allclose(np.median(decode_cloud_message(scene).normals, axis=0), (0, 0, -1), atol=0.01)


def test_detections_give_id_score_and_box_in_pick_order(harness):
    harness.subscribe_outputs("detections", message_type=pytest.importorskip("vision_msgs.msg").Detection3DArray)
    scene, message, target = harness.wait_for_outputs("scene", "detections", "target")
    assert message.detections[0].id == str(decode_cloud_message(target).labels[0])
    red = next(detection for detection in message.detections if detection.id == str(get_block_id(scene, RED)))
    assert red.header == scene.header
    assert red.results[0].hypothesis.score == pytest.approx(0.9)
    np.testing.assert_allclose(get_xyz(red.bbox.center.position), get_optical_center(RED), atol=0.005)
    np.testing.assert_allclose(get_xyz(red.bbox.size), RED.size, atol=0.006)
    (message,) = harness.wait_for_outputs("detections", frame=render_blocks([CUT_BLOCK])[0])
    assert [result.hypothesis.class_id for result in message.detections[0].results] == ["object", "truncated"]
    assert not harness.wait_for_outputs("detections", frame=EMPTY_FRAME)[0].detections


def test_collision_objects_are_added_moved_and_removed_by_id():
    moveit_msgs = pytest.importorskip("moveit_msgs.msg")
    with start_node(collision_objects=True, target_frame=OPTICAL_FRAME) as harness:
        harness.connect_camera()
        scene = harness.wait_for_scene()
        diffs = []
        harness.node.create_subscription(moveit_msgs.PlanningScene, "/planning_scene", diffs.append, 10)

        def find_change(block, operation_name):
            object_id = f"{harness.namespace}_da_fusion_{block_ids[block.color]}"
            operation = getattr(moveit_msgs.CollisionObject, operation_name)
            changes = [change for diff in diffs for change in diff.world.collision_objects]
            return next((change for change in changes if (change.id, change.operation) == (object_id, operation)), None)

        block_ids = {block.color: get_block_id(scene, block) for block in (RED, GREEN, BLUE)}
        harness.wait_until(
            lambda: all(find_change(block, "ADD") for block in (RED, GREEN, BLUE)), harness.publish_frame
        )
        np.testing.assert_allclose(find_change(RED, "ADD").primitives[0].dimensions, RED.size, atol=0.006)

        red_blocks = [replace(RED, base=(-0.105, 0.02, 0)), RED]
        frames = cycle([render_blocks([block, GREEN])[0] for block in red_blocks])
        move = harness.wait_until(
            lambda: find_change(BLUE, "REMOVE") and find_change(RED, "MOVE"),
            lambda: harness.publish_frame(next(frames)),
            interval=0.3,
        )
        assert not move.primitives
        errors = [np.linalg.norm(get_xyz(move.pose.position) - get_optical_center(block)) for block in red_blocks]
        assert min(errors) < 0.005
        assert not find_change(GREEN, "MOVE")
        assert not find_change(GREEN, "REMOVE")
        assert not find_change(RED, "REMOVE")

        harness.change_state("deactivate")
        harness.wait_until(lambda: find_change(RED, "REMOVE") and find_change(GREEN, "REMOVE"))
        assert all(diff.is_diff and diff.robot_state.is_diff for diff in diffs)
