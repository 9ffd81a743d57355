"""The QoS profiles, stamps, encodings and faults of real cameras, between two processes."""

import array
import itertools
import json
import struct
import time
from dataclasses import replace

import cv2
import numpy as np
import pytest
from harness import (
    EMPTY_FRAME,
    FRAME,
    MASKS,
    OPTICAL_FRAME,
    RED,
    build_fault_frame,
    get_block_id,
    get_response_stamp,
    shift_stamp,
    start_node,
)
from stub_cli import Fault

# isort: split
from builtin_interfaces.msg import Time
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import CameraInfo, CompressedImage, Image
from std_msgs.msg import Header

from da_fusion_ros import Frame, Intrinsics
from da_fusion_ros.ros.executor import spin_for
from da_fusion_ros.ros.messages import build_camera_messages, build_image_message, decode_cloud_message
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.ros.presets import INPUT_TOPICS
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.ros.tools.camera import CameraPublisher
from da_fusion_ros.sources.messages import get_stamp_ns

COMPRESSED_TYPES = (CompressedImage, CompressedImage, CameraInfo)
COMPRESSED_TOPICS = ("color/image/compressed", "depth/image/compressedDepth", "color/camera_info")


def count_objects(scene):
    return len(np.unique(decode_cloud_message(scene).labels)) - 1


def assert_clouds_equal(actual_message, expected_message):
    actual = decode_cloud_message(actual_message)
    expected = decode_cloud_message(expected_message)
    np.testing.assert_allclose(actual.points, expected.points, atol=1e-6)
    assert np.array_equal(actual.colors, expected.colors)
    assert np.array_equal(actual.labels > 0, expected.labels > 0)


# Each function from here to the first test is, or returns, an `edit` function for `Harness.publish_frame`.


def compress_images(depth_format="16UC1; compressedDepth png", depth_extension=".png"):
    def edit(color, depth, camera_info):
        color_data = cv2.imencode(".png", FRAME.rgb[..., ::-1])[1].tobytes()
        depth_image = FRAME.depth_mm if depth_extension == ".png" else FRAME.rgb
        depth_data = cv2.imencode(depth_extension, depth_image)[1].tobytes()
        if "compressedDepth" in depth_format:
            depth_data = struct.pack("<iff", 0, 0, 0) + depth_data
        return (
            CompressedImage(header=color.header, format="rgb8; png compressed bgr8", data=array.array("B", color_data)),
            CompressedImage(header=depth.header, format=depth_format, data=array.array("B", depth_data)),
            camera_info,
        )

    return edit


def replace_depth(pixels, encoding):
    return lambda color, depth, camera_info: (color, build_image_message(depth.header, pixels, encoding), camera_info)


def shift_depth_stamp(seconds):
    return lambda color, depth, camera_info: (color, shift_stamp(depth, seconds), camera_info)


def set_fields(message_name, **fields):
    def edit(color, depth, camera_info):
        message = {"color": color, "camera_info": camera_info}[message_name]
        for name, value in fields.items():
            setattr(message, name, value)

    return edit


def set_depth_frame_id(frame_id):
    def edit(color, depth, camera_info):
        depth.header.frame_id = frame_id

    return edit


def use_depth_imager_info(color, depth, camera_info):
    camera_info.header.frame_id = "depth_imager"
    camera_info.k = replace(FRAME.intrinsics, fx=293, fy=293).matrix.ravel()


def test_missing_camera_is_reported_with_matching_preset(harness):
    topics = [f"/{harness.namespace}/{topic}" for topic in ("rgb/image_raw", "depth_to_rgb/image_raw", "info")]
    harness.connect_camera(topics=topics)
    status = harness.wait_for_status(lambda status: "match a preset" in status.message)
    assert status.level == status.ERROR
    assert f"nothing publishes /{harness.namespace}/color/image" in status.message
    assert f"camera:=azure_kinect namespace:={harness.namespace} color:={topics[0]} depth:={topics[1]}" in harness.log


def test_subscription_adapts_to_qos_of_restarted_camera(harness):
    for qos in (5, qos_profile_sensor_data, 1):
        harness.connect_camera(qos)
        assert count_objects(harness.wait_for_scene()) == 3

    def is_subscription_reliable():
        subscriptions = harness.node.get_subscriptions_info_by_topic(harness.publishers[0].topic_name)
        return [subscription.qos_profile.reliability.name for subscription in subscriptions] == ["RELIABLE"]

    assert harness.wait_until(is_subscription_reliable)


def test_latched_camera_info_is_received(harness):
    harness.connect_camera(QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL))
    harness.publish_frame(replace(FRAME, intrinsics=replace(FRAME.intrinsics, fx=200)))
    latched_publisher = harness.publishers.pop()
    harness.publishers.append(harness.node.create_publisher(CameraInfo, "unused_camera_info", 1))
    try:
        assert harness.wait_until(lambda: decode_cloud_message(harness.wait_for_scene()).points[:, 0].max() > 0.6)
    finally:
        harness.node.destroy_publisher(latched_publisher)


def test_small_stamp_gap_is_paired_with_color_stamp(harness):
    assert count_objects(harness.wait_for_scene(edit=shift_depth_stamp(0.0002))) == 3


def test_large_stamp_gap_is_measured_and_reported(harness):
    harness.subscribe_outputs("scene")
    # The period does not divide the gap. test_image_synchronizer.py covers the periods that do.
    stamps = itertools.count(1000, 0.08)

    def set_stamps(color, depth, camera_info):
        shift_stamp(color, next(stamps) - get_stamp_ns(color) / 1e9)
        depth.header = color.header
        shift_stamp(depth, 0.2)

    problem, published_stamps = harness.wait_for_problem("depth is stamped 200 ms after", edit=set_stamps)
    assert "enable_sync:=true" in problem
    assert not published_stamps & harness.get_stamps("scene")


def test_results_continue_after_backward_jump_with_full_queues(harness):
    harness.wait_for_scene(stamp_offset=1000)
    for _ in range(40):
        harness.publish_frame(stamp_offset=1000, edit=shift_depth_stamp(5))
        harness.executor.spin_once(timeout_sec=0.01)
    assert count_objects(harness.wait_for_scene(stamp_offset=-1000)) == 3


def test_results_continue_with_paused_sim_time(harness):
    assert not harness.set_parameters(use_sim_time=True)
    harness.connect_camera(qos_profile_sensor_data)  # The node adapts to this QoS only if its timers run.
    assert count_objects(harness.wait_for_scene(stamp_offset=100 - time.time())) == 3
    assert harness.call_segment(lambda: harness.publish_frame(stamp_offset=-1e9)).success


def test_slow_model_skips_to_newest_frame(harness):
    harness.subscribe_outputs("labels")
    frame = build_fault_frame(Fault.SLOW)
    published_stamps = []
    ages_in_frames = []

    def publish_and_record_ages():
        published_stamps.append(harness.publish_frame(frame))
        for stamp in map(get_stamp_ns, harness.messages["labels"]):
            if stamp in published_stamps:
                ages_in_frames.append(len(published_stamps) - published_stamps.index(stamp))
        harness.messages["labels"].clear()

    harness.wait_until(lambda: len(ages_in_frames) >= 10, publish_and_record_ages, interval=1 / 30)
    assert np.median(ages_in_frames) <= 20  # The model takes 9 frames. A backlog would add 8 for each result.
    assert int(get_status_values(harness.wait_for_status())["dropped: busy"]) > 0


def test_stale_result_is_not_published(harness):
    harness.subscribe_outputs("scene")
    harness.set_parameters(max_age=0.2)
    _, published_stamps = harness.wait_for_problem("raise max_age", frame=build_fault_frame(Fault.SLOW))
    assert not published_stamps & harness.get_stamps("scene")


def test_default_max_age_drops_late_frame_but_not_requested_result(harness):
    harness.wait_for_scene()
    harness.set_parameters(max_age=NodeSettings.max_age)
    _, published_stamps = harness.wait_for_problem("synchronise its host's clock", stamp_offset=-1.5)
    assert not published_stamps & harness.get_stamps("scene")
    harness.set_parameters(continuous=False)
    response = harness.call_segment(lambda: harness.publish_frame(build_fault_frame(Fault.VERY_SLOW)))
    assert harness.wait_for_messages("scene", get_response_stamp(response))


def test_depth_in_tenths_of_millimetre_is_rejected_until_depth_scale_is_set(harness):
    expected = harness.wait_for_scene()
    edit = replace_depth(FRAME.depth_mm * 10, "16UC1")
    problem, published_stamps = harness.wait_for_problem("unit seems wrong", edit=edit)
    assert "0.0001 for 0.1 mm" in problem
    assert not published_stamps & harness.get_stamps("scene")
    harness.set_parameters(depth_scale=0.0001)
    assert_clouds_equal(harness.wait_for_scene(edit=edit), expected)


def test_depth_in_quarter_millimetres_gives_warning(harness):
    edit = replace_depth(FRAME.depth_mm * 4, "16UC1")
    harness.set_parameters(max_depth=2.7)
    warning, _ = harness.wait_for_problem("unit may be wrong", edit=edit)
    assert "max_depth (2.7 m)" in warning
    assert json.loads(harness.call_segment(lambda: harness.publish_frame(edit=edit)).message)["warning"] == warning


def test_lost_depth_is_error_and_keeps_ids(harness):
    before = harness.wait_for_scene()
    harness.set_parameters(request_timeout=0.5)
    edit = replace_depth(np.zeros_like(FRAME.depth_mm), "16UC1")
    _, published_stamps = harness.wait_for_problem("no valid depth", edit=edit)
    harness.wait_until(
        lambda: "no valid depth" in harness.call_segment(lambda: harness.publish_frame(edit=edit)).message
    )
    assert not published_stamps & harness.get_stamps("scene")
    assert np.array_equal(decode_cloud_message(harness.wait_for_scene()).labels, decode_cloud_message(before).labels)


def test_rectified_topic_uses_projection_matrix_without_distortion():
    def add_raw_calibration(color, depth, camera_info):
        camera_info.k = replace(FRAME.intrinsics, fx=450, fy=450).matrix.ravel()
        camera_info.d = [-0.3, 0.0, 0.0, 0.0, 0.0]

    with start_node(remappings=["color/image:=color/image_rect_color"]) as harness:
        harness.connect_camera(topics=["color/image_rect_color", *INPUT_TOPICS[1:]])
        points = decode_cloud_message(harness.wait_for_scene(edit=add_raw_calibration)).points
    assert (points[:, 0] / points[:, 2]).max() == pytest.approx(FRAME.intrinsics.cx / FRAME.intrinsics.fx, abs=0.003)


@pytest.mark.parametrize("is_info_late", [False, True])
def test_frame_uses_camera_info_of_its_own_stamp(harness, is_info_late):
    """Either the frame's CameraInfo arrives after its images, or that of the next frame arrives before them."""
    color_publisher, depth_publisher, info_publisher = harness.publishers
    wide_frame = replace(FRAME, intrinsics=replace(FRAME.intrinsics, fx=300, fy=300))

    def has_own_calibration():
        harness.wait_for_scene()
        header = Header(stamp=harness.node.get_clock().now().to_msg(), frame_id=OPTICAL_FRAME)
        color, depth, own_info = build_camera_messages(header, wide_frame)
        next_info = shift_stamp(build_camera_messages(header, FRAME)[2], 0.01)
        image_events = [(color_publisher, color), (depth_publisher, depth)]
        if is_info_late:
            events = [*image_events, (info_publisher, own_info)]
        else:
            events = [(info_publisher, own_info), (info_publisher, next_info), *image_events]
        for publisher, message in events:
            publisher.publish(message)
            spin_for(harness.executor, 0.02)
        (scene,) = harness.wait_for_messages("scene", get_stamp_ns(color))
        points = decode_cloud_message(scene).points
        return (points[:, 0] / points[:, 2]).max() == pytest.approx(FRAME.intrinsics.cx / 300, abs=0.004)

    # On a loaded machine, a late CameraInfo can miss its timeout.
    assert harness.wait_until(has_own_calibration)


def test_zero_stamps_are_rejected_and_dropped_images_are_counted(harness):
    def clear_stamps(*messages):
        for message in messages:
            message.header.stamp = Time()

    harness.wait_for_scene()
    initial_values = get_status_values(harness.wait_for_status())
    problem, _ = harness.wait_for_problem("images stay at 0.0", edit=clear_stamps)
    assert "header.stamp" in problem
    values = get_status_values(harness.statuses[-1])
    for key in ("dropped: unpaired", "dropped: unpaired depth"):
        assert int(values[key]) > int(initial_values.get(key, 0))
    assert count_objects(harness.wait_for_scene()) == 3


def test_two_cameras_on_same_topics_are_rejected_with_their_names(harness, ros_context):
    harness.wait_for_scene()
    other_node = Node("other_camera", namespace=harness.namespace, context=ros_context)
    other_camera = CameraPublisher(other_node, OPTICAL_FRAME)
    harness.wait_until(lambda: other_camera.has_subscribers)

    def publish_both():
        other_camera.publish_frame(EMPTY_FRAME)
        spin_for(harness.executor, 0.03)
        return harness.publish_frame()

    names = f"(/{harness.namespace}/harness, /{harness.namespace}/other_camera)"
    harness.wait_for_status(lambda status: names in status.message, publish_both)
    published_stamps = set()
    status = harness.wait_for_status(action=lambda: published_stamps.add(publish_both()))
    assert status.level != status.OK
    assert int(get_status_values(status)["dropped: several publishers"]) > 0
    assert not published_stamps & harness.get_stamps("scene")
    assert count_objects(harness.wait_for_scene()) == 3  # An idle publisher is no conflict.
    other_node.destroy_node()


def test_depth_encodings_give_equal_clouds(harness):
    depth_mm = FRAME.depth_mm.copy()
    depth_mm[:20, :60] = 0
    depth_m = depth_mm * np.float32(0.001)
    depth_m[:20, :20] = np.nan
    depth_m[:20, 20:40] = np.inf
    depth_m[:20, 40:60] = -np.inf

    def use_big_endian_depth(color, depth, camera_info):
        depth = build_image_message(depth.header, depth_mm.byteswap(), "16UC1")
        depth.is_bigendian = 1
        return color, depth, camera_info

    expected = harness.wait_for_scene(edit=replace_depth(depth_mm, "16UC1"))
    for edit in (replace_depth(depth_mm, "mono16"), replace_depth(depth_m, "32FC1"), use_big_endian_depth):
        assert_clouds_equal(harness.wait_for_scene(edit=edit), expected)


@pytest.mark.parametrize("encoding", ["rgb8", "bgr8", "rgba8", "bgra8"])
def test_color_encodings_with_padded_rows_give_correct_point_colors(harness, encoding):
    rgba = np.dstack([FRAME.rgb, np.full(FRAME.depth.shape, 255, np.uint8)])
    pixels = rgba[..., ["rgba".index(channel) for channel in encoding.removesuffix("8")]]

    def use_padded_color(color, depth, camera_info):
        padded = build_image_message(color.header, np.pad(pixels, ((0, 0), (0, 3), (0, 0))), encoding)
        padded.width = color.width
        return padded, depth, camera_info

    scene = harness.wait_for_scene(edit=use_padded_color)
    assert_clouds_equal(scene, harness.wait_for_scene())
    _, _, _, packed_colors, labels = np.frombuffer(scene.data, np.uint32).reshape(-1, 5).T
    assert set(packed_colors[labels == get_block_id(scene, RED)]) == {200 << 16 | 40 << 8 | 40}


def test_truncated_image_is_logged_once_and_results_continue(harness):
    harness.subscribe_outputs("scene")
    truncate_color = set_fields("color", data=array.array("B", bytes(1000)))
    _, published_stamps = harness.wait_for_problem("truncated", edit=truncate_color)
    assert count_objects(harness.wait_for_scene()) == 3
    assert harness.log.count("truncated") == 1
    assert not published_stamps & harness.get_stamps("scene")


@pytest.mark.parametrize("topics", [COMPRESSED_TOPICS, INPUT_TOPICS], ids=["subtopics", "remapped"])
def test_compressed_topics_are_discovered_and_decoded(harness, topics):
    expected = harness.wait_for_scene()
    harness.connect_camera(message_types=COMPRESSED_TYPES, topics=topics)
    assert_clouds_equal(harness.wait_for_scene(edit=compress_images()), expected)


def test_transport_parameter_prefers_compressed_over_raw(harness):
    raw_publishers = [harness.node.create_publisher(Image, topic, 1) for topic in INPUT_TOPICS[:2]]
    harness.set_parameters(transport="compressed")
    harness.connect_camera(message_types=COMPRESSED_TYPES, topics=COMPRESSED_TOPICS)
    assert count_objects(harness.wait_for_scene(edit=compress_images())) == 3
    assert harness.wait_until(lambda: harness.node.count_subscribers(f"/{harness.namespace}/depth/camera_info"))
    for publisher in raw_publishers:
        assert harness.node.destroy_publisher(publisher)


@pytest.mark.parametrize(
    ("edit", "cause", "expected_advice"),
    [
        (compress_images("16UC1; compressedDepth rvl"), "RVL", "format"),
        (compress_images("16UC1; jpeg compressed", ".jpg"), "JPEG", "compressedDepth"),
    ],
)
def test_jpeg_and_rvl_depth_are_rejected_with_advice(harness, edit, cause, expected_advice):
    harness.connect_camera(message_types=COMPRESSED_TYPES, topics=COMPRESSED_TOPICS)
    problem, _ = harness.wait_for_problem(cause, edit=edit)
    assert expected_advice in problem


INVALID_FRAME_CASES = {
    "millimetres": (replace_depth(FRAME.depth * 1000, "32FC1"), "in metres"),
    "'fx': 0.0": (set_fields("camera_info", k=np.zeros(9)), "camera_info_url"),
    "'fx': nan": (set_fields("camera_info", k=np.diag([np.nan, 400, 1]).ravel()), "camera_info_url"),
    "CameraInfo is for 1280x720": (set_fields("camera_info", width=1280, height=720), "camera_info"),
    "depth is 200x150": (replace_depth(FRAME.depth_mm[::2, ::2], "16UC1"), "align_depth.enable:=true"),
    "camera_depth_optical_frame": (set_depth_frame_id("camera_depth_optical_frame"), "depth_registration:=true"),
    "holds no distances": (replace_depth(FRAME.rgb, "rgb8"), "colorizer.enable:=false"),
    "frame depth_imager": (use_depth_imager_info, "/color/camera_info"),
    "for about 200x150": (set_fields("camera_info", k=FRAME.intrinsics.rescale(0.5, 0.5).matrix.ravel()), "400x300"),
    "5.25e+08": (set_fields("camera_info", k=replace(FRAME.intrinsics, fx=5.25e8).matrix.ravel()), "in pixels"),
    "60000x60000": (set_fields("color", width=60000, height=60000), "4096x3072"),
}


@pytest.mark.parametrize("cause", INVALID_FRAME_CASES)
def test_invalid_frame_is_dropped_with_cause_and_advice(harness, cause):
    edit, expected_advice = INVALID_FRAME_CASES[cause]
    harness.subscribe_outputs("scene")
    problem, published_stamps = harness.wait_for_problem(cause, edit=edit)
    assert expected_advice in problem
    published_stamps.discard(min(published_stamps, default=None))  # The new CameraInfo may not be connected yet.
    assert not published_stamps & harness.get_stamps("scene")


@pytest.mark.parametrize(
    ("fault", "expected_message"),
    [(Fault.EXCEPTION, "RuntimeError: the model failed"), (Fault.OUT_OF_MEMORY, "free some memory")],
)
def test_model_exception_is_reported_and_drops_one_frame(harness, fault, expected_message):
    harness.wait_for_problem(expected_message, frame=build_fault_frame(fault))
    assert expected_message in harness.log
    assert count_objects(harness.wait_for_scene()) == 3


def test_eight_coefficients_labelled_plumb_bob_give_correct_corner_points(harness):
    intrinsics = Intrinsics(300, 300, 199.5, 149.5, (0.5, -2.6, 7e-4, -2e-4, 1.5, 0.38, -2.4, 1.43))
    scene = harness.wait_for_scene(Frame.from_arrays(FRAME.rgb, FRAME.depth, intrinsics))
    points = decode_cloud_message(scene).points.astype(float)
    distortion = np.array(intrinsics.distortion)
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), intrinsics.matrix, distortion)[0][:, 0]
    assert np.abs(pixels - pixels.round()).max() < 0.1
    corners = [(0, 0), (399, 0), (0, 299), (399, 299)]
    corner_distances = np.linalg.norm(pixels[:, None] - corners, axis=2).min(axis=0)
    assert corner_distances.max() < 3


def test_maximum_image_size_gives_full_size_labels(harness):
    rgb = cv2.resize(FRAME.rgb, (4096, 3072), interpolation=cv2.INTER_NEAREST)
    depth = cv2.resize(FRAME.depth, (4096, 3072), interpolation=cv2.INTER_NEAREST)
    frame = Frame.from_arrays(rgb, depth, FRAME.intrinsics.rescale(10.24, 10.24))
    harness.set_parameters(max_background_points=1000, max_object_points=1000, max_color_delay=10.0, max_age=600.0)
    harness.wait_for_outputs("labels")
    label_messages = harness.messages["labels"]
    harness.wait_until(lambda: label_messages[-1].width == 4096, lambda: harness.publish_frame(frame), interval=20)
    labels = np.frombuffer(label_messages[-1].data, np.uint16).reshape(3072, 4096)
    assert abs((labels > 0).mean() - (MASKS.labels > 0).mean()) < 0.001
