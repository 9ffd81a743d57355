"""target_frame, the hand-eye calibration, and volumes in TF frames, with the real tf2_ros."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
from blocks import build_camera_pose, render_blocks
from harness import BLUE, GREEN, OPTICAL_FRAME, RED, get_block_id, get_pose_matrix, get_xyz, start_node

# isort: split
from geometry_msgs.msg import Point, PointStamped, TransformStamped
from rclpy.time import Time
from scipy.spatial.transform import Rotation

from da_fusion_ros import DaFusionError
from da_fusion_ros.ros.client import Client
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.ros.node.transforms import Transforms, build_transform_message

tf2_ros = pytest.importorskip("tf2_ros")

CAMERA_POSE = build_camera_pose(tilt=25, roll=40)
FRAME = render_blocks([RED, GREEN, BLUE], CAMERA_POSE)[0]
CAMERA_LINK_FROM_OPTICAL = np.linalg.inv(build_camera_pose(30, 90, 0.05))


def build_stamped_transform(parent, child, pose, stamp_ns=0):
    message = TransformStamped(child_frame_id=child, transform=build_transform_message(pose))
    message.header.frame_id = parent
    message.header.stamp = Time(nanoseconds=stamp_ns).to_msg()
    return message


def get_box_marker(marker_array, object_id):
    return next(marker for marker in marker_array.markers if marker.ns == "boxes" and marker.id == object_id)


@pytest.fixture
def publish_with_tf(harness):
    """A function that publishes a transform before a frame's stamp, the frame, and 20 ms later a transform after it.

    `stamp_offset` shifts the frame's stamp alone, and `clock_offset` every stamp. `next_pose` follows 1 ms later.
    """
    harness.set_parameters(target_frame="base_link", tf_timeout=5.0)
    broadcaster = tf2_ros.TransformBroadcaster(harness.node)

    def publish_pose(pose, stamp_ns):
        broadcaster.sendTransform(build_stamped_transform("base_link", OPTICAL_FRAME, pose, stamp_ns))

    def publish(pose=CAMERA_POSE, frame=FRAME, next_pose=None, stamp_offset=0.0, clock_offset=0.0):
        clock_offset_ns = round(clock_offset * 1e9)
        start_ns = time.time_ns() + clock_offset_ns
        publish_pose(pose, start_ns - 10_000_000)
        stamp = harness.publish_frame(frame, stamp_offset=stamp_offset + clock_offset)
        time.sleep(0.02)
        end_ns = max(time.time_ns() + clock_offset_ns, start_ns + 1)
        publish_pose(pose, end_ns)
        if next_pose is not None:
            publish_pose(next_pose, end_ns + 1_000_000)
        return stamp

    yield publish
    harness.node.destroy_publisher(broadcaster.pub_tf)


def test_lookup_waits_for_late_tf_and_uses_image_stamp(harness, publish_with_tf):
    publish = partial(publish_with_tf, next_pose=np.eye(4))
    scene, target, markers = harness.wait_for_outputs("scene", "target", "markers", publish=publish)
    box = get_box_marker(markers, get_block_id(scene, RED))
    assert scene.header.frame_id == OPTICAL_FRAME
    assert target.header.frame_id == box.header.frame_id == "base_link"
    np.testing.assert_allclose(get_xyz(box.pose.position), RED.center, atol=0.005)
    scene_cloud = decode_cloud_message(scene)
    target_cloud = decode_cloud_message(target)
    expected = scene_cloud[scene_cloud.labels == target_cloud.labels[0]].transformed(CAMERA_POSE)
    np.testing.assert_allclose(target_cloud.points, expected.points, atol=1e-5)


@pytest.mark.parametrize(("stamp_offset", "direction"), [(15, "after"), (-15, "before")])
def test_camera_clock_offset_is_reported_and_suppresses_target(harness, publish_with_tf, stamp_offset, direction):
    harness.wait_for_outputs("target", "labels", publish=publish_with_tf)
    publish = partial(publish_with_tf, stamp_offset=stamp_offset)
    published_stamps = set()
    status = harness.wait_for_status(
        lambda status: f"s {direction} the newest transform" in status.message, lambda: published_stamps.add(publish())
    )
    assert "different clocks" in status.message
    assert harness.wait_for_outputs("labels", publish=publish)
    assert not published_stamps & harness.get_stamps("target")


def test_zero_stamp_does_not_use_latest_transform(harness, publish_with_tf):
    harness.wait_for_outputs("target", publish=publish_with_tf)

    def clear_stamps(*messages):
        for message in messages:
            message.header.stamp = Time().to_msg()

    def publish_unstamped():
        publish_with_tf()
        harness.executor.spin_once(timeout_sec=0.05)
        return harness.publish_frame(FRAME, edit=clear_stamps)

    harness.wait_for_outputs("labels", publish=publish_unstamped)
    harness.wait_for_outputs("target", publish=publish_with_tf)
    assert 0 not in harness.get_stamps("target")


def test_lookups_continue_after_all_clocks_jump_back(harness, publish_with_tf):
    harness.wait_for_outputs("target", publish=publish_with_tf)
    (target,) = harness.wait_for_outputs("target", publish=partial(publish_with_tf, clock_offset=-100))
    assert target.width


def test_static_transforms_survive_clearing_without_their_publisher(harness, monkeypatch):
    monkeypatch.setattr(tf2_ros.Buffer, "clear", lambda _: pytest.fail("on Lyrical, this drops static transforms"))
    transforms = Transforms(harness.node)
    transforms.start_listener()
    broadcaster = tf2_ros.StaticTransformBroadcaster(harness.node)
    broadcaster.sendTransform(build_stamped_transform("stand", "mount", CAMERA_POSE))

    def is_connected():
        with suppress(DaFusionError):
            return transforms.lookup_pose("stand", "mount", 1).any()

    harness.wait_until(is_connected)
    harness.node.destroy_publisher(broadcaster.pub_tf)
    transforms.clear_buffer()
    np.testing.assert_allclose(transforms.lookup_pose("stand", "mount", 1), CAMERA_POSE, atol=1e-9)


def test_ids_persist_while_camera_moves(harness, publish_with_tf):
    new_pose = build_camera_pose(tilt=-20, roll=170, at=(0.03, 0.02, 0))
    new_frame = render_blocks([RED, GREEN, BLUE], new_pose)[0]
    before, _ = harness.wait_for_outputs("scene", "target", publish=publish_with_tf)
    time.sleep(0.02)  # The stamps of the two poses must not overlap.
    after, _ = harness.wait_for_outputs("scene", "target", publish=partial(publish_with_tf, new_pose, new_frame))
    for block in (RED, GREEN, BLUE):
        assert get_block_id(before, block) == get_block_id(after, block)


def test_workspace_and_excluded_volume_in_tf_frames_filter_objects(harness, publish_with_tf):
    gripper_pose = np.eye(4)
    gripper_pose[:3, 3] = GREEN.center
    broadcaster = tf2_ros.StaticTransformBroadcaster(harness.node)
    broadcaster.sendTransform(build_stamped_transform("base_link", "gripper", gripper_pose))
    harness.set_parameters(
        workspace="base_link -0.04 0.5 -0.5 0.5 -0.1 0.5", excluded="gripper -0.06 0.06 -0.06 0.06 -0.06 0.06"
    )
    cloud = decode_cloud_message(harness.wait_for_scene(publish=publish_with_tf))
    assert set(map(tuple, cloud.colors[cloud.labels > 0].tolist())) == {BLUE.color}


def test_click_in_base_frame_selects_object(harness, publish_with_tf):
    scene, _ = harness.wait_for_outputs("scene", "target", publish=publish_with_tf)
    blue_id = get_block_id(scene, BLUE)
    click = PointStamped(point=Point(x=0.12, y=0.08, z=0.02))
    click.header.frame_id = "base_link"
    click_publisher = harness.node.create_publisher(PointStamped, "da_fusion/clicked_point", 1)
    harness.changed_parameters.add("target_id")
    harness.wait_until(lambda: f"the target is object {blue_id}" in harness.log, lambda: click_publisher.publish(click))
    (target,) = harness.wait_for_outputs("target", publish=publish_with_tf)
    assert set(decode_cloud_message(target).labels) == {blue_id}


def test_grasps_and_nearest_point_are_in_target_frame(harness, publish_with_tf):
    buffer = tf2_ros.Buffer()
    listener = tf2_ros.TransformListener(buffer, harness.node)
    grasp_frame = f"{harness.namespace}_da_fusion_grasp"
    harness.set_parameters(gripper="suction", approach="base_link 0 0 -1")
    harness.set_parameters(target_policy="nearest", target_point="0.02 -0.08 0.04")
    harness.wait_for_outputs("grasps", publish=publish_with_tf)
    harness.wait_until(lambda: buffer.can_transform("base_link", grasp_frame, Time()), publish_with_tf)
    with Client(harness.segmenter_name) as client, ThreadPoolExecutor() as pool:
        future = pool.submit(client.segment, 60)
        harness.wait_until(future.done, publish_with_tf)
    snapshot = future.result()
    pose = snapshot.target.grasps[0].pose
    np.testing.assert_allclose(pose[:3, 3], (0.02, -0.08, 0.04), atol=0.012)
    np.testing.assert_allclose(pose[:3, 2], (0, 0, -1), atol=0.05)

    stamp = Time.from_msg(snapshot.stamp)
    (grasps,) = harness.wait_for_messages("grasps", stamp.nanoseconds)
    assert grasps.header.frame_id == "base_link"
    np.testing.assert_allclose(get_pose_matrix(grasps.poses[0].position, grasps.poses[0].orientation), pose, atol=1e-6)
    harness.wait_until(lambda: buffer.can_transform("base_link", grasp_frame, stamp))
    transform = buffer.lookup_transform("base_link", grasp_frame, stamp).transform
    np.testing.assert_allclose(get_pose_matrix(transform.translation, transform.rotation), pose, atol=1e-6)
    assert snapshot.gravity_source == "given"
    assert get_status_values(harness.wait_for_status())["gravity source"] == "TF (base_link)"
    listener.unregister()


def test_hand_eye_is_published_to_root_of_driver_tree():
    pose_values = [*CAMERA_POSE[:3, 3], *Rotation.from_matrix(CAMERA_POSE[:3, :3]).as_quat()]
    hand_eye = " ".join(map(str, ["stand", *pose_values]))
    with start_node(hand_eye=hand_eye, camera_link="camera_link", target_frame="stand", continuous=False) as harness:
        harness.connect_camera()
        buffer = tf2_ros.Buffer()
        _listener = tf2_ros.TransformListener(buffer, harness.node)  # It unsubscribes when garbage-collected.
        problem, _ = harness.wait_for_problem("hand_eye waits", frame=FRAME)
        assert "'camera_link'" in problem

        broadcaster = tf2_ros.StaticTransformBroadcaster(harness.node)
        broadcaster.sendTransform(build_stamped_transform("camera_link", OPTICAL_FRAME, CAMERA_LINK_FROM_OPTICAL))
        harness.wait_until(lambda: buffer.can_transform("stand", "camera_link", Time()), harness.publish_frame)
        harness.set_parameters(continuous=True)
        scene, markers = harness.wait_for_outputs("scene", "markers", frame=FRAME)
        box = get_box_marker(markers, get_block_id(scene, RED))
        np.testing.assert_allclose(get_xyz(box.pose.position), RED.center, atol=0.005)
        response = harness.call_segment(lambda: harness.publish_frame(FRAME))
        np.testing.assert_allclose(json.loads(response.message)["camera_pose"], CAMERA_POSE, atol=1e-9)
        translation = buffer.lookup_transform("stand", "camera_link", Time()).transform.translation
        expected_pose = CAMERA_POSE @ np.linalg.inv(CAMERA_LINK_FROM_OPTICAL)
        np.testing.assert_allclose(get_xyz(translation), expected_pose[:3, 3], atol=1e-9)
        _, output = harness.run_doctor()
        assert f"ok      TF: {OPTICAL_FRAME} is at" in output
