"""A fitted cell in the node: from topics to the result, its replay, the robot's mask, the walls and the doctor."""

import json
import re
import subprocess

import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks
from cell_scenes import (
    FLOOR_HEIGHT,
    TOTE_CAMERA_POSE,
    build_arm_blocks,
    build_pose,
    build_tote,
    build_ur5e_urdf,
    compute_link_poses,
    fit_cell,
)
from harness import OPTICAL_FRAME, STUB_COMMAND, get_pose_matrix, start_node

# isort: split
from geometry_msgs.msg import TransformStamped
from std_msgs.msg import String

from da_fusion_ros.cell.hand_eye import BODY_FROM_OPTICAL
from da_fusion_ros.ros.node.parameter_files import read_parameter_file
from da_fusion_ros.ros.node.robot_description import LATCHED_QOS
from da_fusion_ros.ros.node.transforms import build_transform_message
from da_fusion_ros.ros.tools.subprocesses import start_process
from da_fusion_ros.sources.directory import write_frame_directory

CARTON = Block((0.14, 0.06, FLOOR_HEIGHT), (0.08, 0.06, 0.04))
EMPTY_FRAME = render_blocks(build_tote(), TOTE_CAMERA_POSE)[0]
CARTON_FRAME = render_blocks([CARTON, *build_tote()], TOTE_CAMERA_POSE)[0]


def build_tf_publisher(harness):
    """Return a function that publishes the pose of each frame in base_link, stamped around the current time."""
    broadcaster = pytest.importorskip("tf2_ros").TransformBroadcaster(harness.node)

    def publish_poses(poses):
        messages = []
        for child, pose in poses.items():
            message = TransformStamped(child_frame_id=child, transform=build_transform_message(pose))
            message.header.frame_id = "base_link"
            message.header.stamp = harness.node.get_clock().now().to_msg()
            messages.append(message)
        broadcaster.sendTransform(messages)

    return publish_poses


def request_result(harness, frame):
    response = harness.call_segment(lambda: harness.publish_frame(frame))
    assert response.success, response.message
    return json.loads(response.message)


def test_fit_from_topics_gives_the_same_result_in_the_node_and_in_a_replay(harness, tmp_path):
    options = ["--frames", 2, "--namespace", harness.namespace, "--world-frame", "", "--wait", 60]
    with start_process(*STUB_COMMAND, "fit", "topics", "--out", tmp_path, *options) as fit:
        harness.wait_until(lambda: fit.poll() is not None, lambda: harness.publish_frame(EMPTY_FRAME))
    assert fit.returncode == 0
    assert not harness.set_parameters(continuous=False, **read_parameter_file(tmp_path / "cell.yaml", "/da_fusion"))
    assert request_result(harness, EMPTY_FRAME)["container"]["state"] == "empty"
    response = request_result(harness, CARTON_FRAME)

    write_frame_directory(tmp_path / "frames", [CARTON_FRAME])
    arguments = ["segment", tmp_path / "frames", "--out", tmp_path / "out", "--params-file", tmp_path / "cell.yaml"]
    subprocess.run([*STUB_COMMAND, *arguments], check=True)
    (replayed,) = json.loads(next((tmp_path / "out/objects").iterdir()).read_text())
    (live,) = response["objects"]
    assert replayed == live | {"id": replayed["id"]}

    harness.set_parameters(continuous=True)
    harness.wait_for_problem("no longer matches the reference", frame=render_blocks([], TOTE_CAMERA_POSE)[0])


def test_robot_is_masked_and_walls_reach_moveit(tmp_path):
    planning_scene_type = pytest.importorskip("moveit_msgs.msg").PlanningScene
    link_poses = compute_link_poses(base_position=(-0.65, 0, -0.1))
    frame = render_blocks([CARTON, *build_tote(), *build_arm_blocks(link_poses)], TOTE_CAMERA_POSE)[0]
    parameters = {"target_frame": "base_link", "collision_objects": True, "wall_thickness": 0.02, "tf_timeout": 2.0}
    with start_node(robot_description="description", **parameters, **fit_cell(tmp_path, build_tote())) as harness:
        publish_poses = build_tf_publisher(harness)
        poses = {OPTICAL_FRAME: TOTE_CAMERA_POSE}
        harness.node.create_timer(0.02, lambda: publish_poses(poses))
        diffs = []
        harness.node.create_subscription(planning_scene_type, "/planning_scene", diffs.append, 10)
        harness.connect_camera()
        harness.wait_for_problem("no robot description has arrived", frame=frame)
        harness.node.create_publisher(String, "description", LATCHED_QOS).publish(String(data=build_ur5e_urdf()))
        harness.wait_for_problem("to base_link_inertia", frame=frame)
        poses |= link_poses
        response = request_result(harness, frame)
        assert len(response["objects"]) == 1
        assert {rejected["reason"] for rejected in response["rejected"]} == {"robot"}

        harness.wait_until(lambda: diffs)
        walls = [item.pose for item in diffs[0].world.collision_objects if "_wall_" in item.id]
        centers = np.array([get_pose_matrix(wall.position, wall.orientation)[:3, 3] for wall in walls])
        assert sorted(np.linalg.norm(centers[:, :2], axis=1)) == pytest.approx((0, 0.16, 0.16, 0.235, 0.235), abs=0.005)


def test_doctor_names_a_mistake_in_the_calibration(harness):
    publish_poses = build_tf_publisher(harness)
    timer = harness.node.create_timer(
        0.02, lambda: publish_poses({OPTICAL_FRAME: TOTE_CAMERA_POSE @ BODY_FROM_OPTICAL})
    )
    _, output = harness.run_doctor(frame=render_blocks([], TOTE_CAMERA_POSE)[0])
    harness.node.destroy_timer(timer)
    assert "the optical frame's pose is given for the camera's base" in output


def test_doctor_measures_motion_between_views(harness, tmp_path):
    publish_poses = build_tf_publisher(harness)
    views = [
        (pose, render_blocks(build_tote(), pose)[0]) for pose in (TOTE_CAMERA_POSE, build_camera_pose(5, 100, 0.85))
    ]
    log_path = tmp_path / "doctor.log"

    def publish_view():
        pose, frame = views["view 2:" in log_path.read_text()]
        poses = {OPTICAL_FRAME: pose @ build_pose((0.01, 0, 0))}
        publish_poses(poses)
        harness.publish_frame(frame)
        publish_poses(poses)

    arguments = ["doctor", "--namespace", harness.namespace, "--wait", 60, "--views", 2]
    with log_path.open("w") as log, start_process(*STUB_COMMAND, *arguments, stdout=log) as doctor:
        harness.wait_until(lambda: doctor.poll() is not None, publish_view)
    output = log_path.read_text()
    assert re.search(
        r"ok +hand-eye: the support plane is at z = 0\.0[012]\d m in base_link, tilted by 0\.\d", output
    ), output
    assert re.search(r"PROBLEM +hand-eye: static objects move by 1[345]\.\d mm", output), output
