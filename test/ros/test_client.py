"""The Python client of ~/segment."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from blocks import CAMERA, build_camera_pose, render_blocks
from harness import BLUE, EMPTY_FRAME, FRAME, GREEN, MASKS, OPTICAL_FRAME, RED, get_optical_center

# isort: split
from geometry_msgs.msg import TransformStamped
from PIL import Image
from stub_cli import StubPredictor

from da_fusion_ros import DaFusionError, Frame, Settings
from da_fusion_ros.picking import PickOutcome, check_pick
from da_fusion_ros.ros.client import Client, NoResultError
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.node.transforms import build_transform_message
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.exports import write_contact_graspnet, write_graspnet

CAMERA_POSE = build_camera_pose(tilt=25, roll=40)
DISTORTED_CAMERA = replace(CAMERA, distortion=(0.3, -0.1, 0, 0, 0))


LEFT_COMPARTMENT = "-0.3 -0.05 -0.3 0.3 0 1"
RIGHT_COMPARTMENT = "0.075 0.3 -0.3 0.3 0 1"


@pytest.fixture(scope="module")
def client(shared_harness):
    with Client(shared_harness.segmenter_name) as client:
        yield client


@pytest.fixture
def request_snapshot(harness, client):
    """A function that calls the client on another thread, while this thread publishes `frame`."""

    def request(frame=FRAME, **options):
        with ThreadPoolExecutor() as pool:
            future = pool.submit(client.segment, 60, **options)
            harness.wait_until(future.done, lambda: harness.publish_frame(frame), interval=0.05)
            return future.result()

    return request


def find_block_id(snapshot, block):
    return next(found.id for found in snapshot.objects if (found.colors == block.color).all())


def segment_in_library(frame, snapshot):
    """The library's result for `frame` as the node decodes it, with the tracked ids of `snapshot`."""
    frame = Frame.from_arrays(frame.rgb, frame.depth_mm, frame.intrinsics)
    result = build_segmentation(frame, StubPredictor("auto", "cpu", 0, "auto")(frame, 0.5), Settings())
    return result.with_ids({found.id: int(snapshot.labels[found.mask][0]) for found in result.objects})


def assert_same_cloud(cloud, expected):
    for name in ("points", "colors", "labels", "normals"):
        assert np.array_equal(getattr(cloud, name), getattr(expected, name)), name


def assert_same_exports(snapshot, expected, directory):
    for name, result in (("live", snapshot), ("library", expected)):
        write_contact_graspnet(result, directory / f"{name}.npz")
        write_graspnet(result, directory / name)
    with np.load(directory / "live.npz") as live, np.load(directory / "library.npz") as library:
        for key in ("depth", "K", "segmap"):
            assert np.array_equal(live[key], library[key]), key
        assert np.array_equal(live["rgb"], library["rgb"] * (library["depth"] > 0)[..., None])
    for name in ("depth.png", "label.png", "workspace_mask.png"):
        assert np.array_equal(Image.open(directory / "live" / name), Image.open(directory / "library" / name)), name


@pytest.mark.parametrize(("camera", "target_frame"), [(CAMERA, ""), (DISTORTED_CAMERA, "table")])
def test_snapshot_equals_library_result(harness, request_snapshot, tmp_path, camera, target_frame):
    if target_frame:
        transform = TransformStamped(child_frame_id=OPTICAL_FRAME, transform=build_transform_message(CAMERA_POSE))
        transform.header.frame_id = target_frame
        pytest.importorskip("tf2_ros").StaticTransformBroadcaster(harness.node).sendTransform(transform)
        harness.set_parameters(target_frame=target_frame, tf_timeout=5.0)
    frame, _ = render_blocks([RED, GREEN, BLUE], CAMERA_POSE, camera)
    snapshot = request_snapshot(frame)
    expected = segment_in_library(frame, snapshot)

    assert len(snapshot.objects) == 3
    assert snapshot.target.id == expected.target.id
    assert np.array_equal(snapshot.labels, expected.labels)
    for found, expected_object in zip(snapshot.objects, expected.objects, strict=True):
        for name in ("id", "score", "depth_share", "flags", "low_depth", "has_depth", "covered_by", "carries"):
            assert getattr(found, name) == getattr(expected_object, name), name
        assert np.array_equal(found.mask, expected_object.mask)
        assert np.array_equal(found.centroid, expected_object.centroid)
        assert_same_cloud(found.cloud, expected_object.cloud)
        expected_box = expected_object.box.transformed(CAMERA_POSE if target_frame else np.eye(4))
        np.testing.assert_allclose(found.box.corners, expected_box.corners, atol=1e-6)
        assert snapshot.find(found.id) is found
        assert snapshot.nearest(expected_object.points[0]) is found
    assert_same_cloud(snapshot.scene, expected.scene)
    assert_same_cloud(snapshot.background, expected.background)
    assert_same_cloud(snapshot.obstacles(snapshot.target), expected.obstacles(expected.target))
    assert_same_exports(snapshot, expected, tmp_path)


def test_snapshot_target_follows_target_id(harness, request_snapshot):
    last_id = request_snapshot().objects[-1].id
    harness.set_parameters(target_id=last_id)
    snapshot = request_snapshot()
    assert snapshot.target is snapshot.objects[-1]


def test_export_of_subsampled_snapshot_is_rejected(harness, request_snapshot, tmp_path):
    harness.set_parameters(max_object_points=100)
    snapshot = request_snapshot()
    assert len(snapshot.target.points) == 100
    with pytest.raises(DaFusionError, match="max_object_points"):
        write_contact_graspnet(snapshot, tmp_path / "scene.npz")


def test_client_and_exports_do_not_import_torch():
    code = "import sys, da_fusion_ros.ros.client, da_fusion_ros.scene.exports; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_snapshot_has_objects_and_scene_of_one_new_frame(harness, request_snapshot):
    harness.wait_for_scene(EMPTY_FRAME)
    snapshot = request_snapshot()
    assert snapshot.target is snapshot.objects[0]
    assert snapshot.frame_id == snapshot.target_frame == OPTICAL_FRAME
    assert len(snapshot.objects) == 3
    red = next(instance for instance in snapshot.objects if (instance.colors == RED.color).all())
    assert np.array_equal(red.points, snapshot.scene.points[snapshot.scene.labels == red.id])
    assert np.array_equal(snapshot.labels == red.id, MASKS.labels == 1)
    np.testing.assert_allclose(red.box.center, get_optical_center(RED), atol=0.005)


def test_object_without_depth_has_mask_and_flag_but_no_cloud(harness, request_snapshot):
    frame = replace(FRAME, depth=np.where(MASKS.labels == 1, 0, FRAME.depth))
    snapshot = request_snapshot(frame)
    instance = snapshot.objects[-1]
    assert instance.low_depth is True
    assert instance.box is None
    assert len(instance.points) == 0
    assert not instance.has_depth
    assert instance.centroid is None
    assert np.array_equal(snapshot.labels == instance.id, MASKS.labels == 1)
    harness.set_parameters(target_id=instance.id)
    (target,) = harness.wait_for_outputs("target", frame=frame)
    assert target.width == 0


def test_timeout_error_gives_cause(harness):
    harness.disconnect_camera()
    harness.set_parameters(request_timeout=0.5)
    with Client(harness.segmenter_name) as client, pytest.raises(NoResultError, match="no result within"):
        client.segment(60)
    with Client("absent") as client, pytest.raises(TimeoutError, match="no node provides /absent/segment"):
        client.segment(0.2)


def test_snapshot_lists_rejected_objects(harness, request_snapshot):
    harness.set_parameters(max_size=0.09)
    snapshot = request_snapshot()
    (rejected,) = snapshot.rejected
    assert (rejected.reason, rejected.limit) == ("max_size", 0.09)
    assert rejected.value == pytest.approx(RED.size[0], abs=0.006)
    assert snapshot.summary.startswith("2 objects, and 1 rejected")
    assert snapshot.gravity_source == "dominant_plane"
    assert snapshot.warning is None


def test_options_apply_to_one_request(request_snapshot):
    first = request_snapshot()
    ids = [found.id for found in first.objects]
    skipped = request_snapshot(exclude=[first.target.id])
    assert [found.id for found in skipped.objects] == ids
    assert skipped.target.id == ids[1]
    assert request_snapshot(exclude=ids).target is None
    assert request_snapshot(target=ids[2]).target.id == ids[2]
    assert request_snapshot(target=ids[2], exclude={ids[2]}).target is None
    assert request_snapshot(target="highest").target.id == find_block_id(first, RED)
    assert request_snapshot(target=get_optical_center(BLUE)).target.id == find_block_id(first, BLUE)
    assert request_snapshot().target.id == first.target.id


def test_request_policy_overrides_target_id_of_node(harness, request_snapshot):
    first = request_snapshot()
    harness.set_parameters(target_id=find_block_id(first, BLUE))
    assert request_snapshot(target="highest").target.id == find_block_id(first, RED)


def test_request_workspace_keeps_ids_and_leaves_continuous_topics_alone(harness, request_snapshot):
    everything = request_snapshot()
    harness.set_parameters(workspace=LEFT_COMPARTMENT)
    harness.wait_for_outputs("target")
    harness.messages["target"].clear()
    right = request_snapshot(workspace=RIGHT_COMPARTMENT)
    assert [found.id for found in right.objects] == [find_block_id(everything, BLUE)]
    harness.wait_for_outputs("target")
    target_ids = {int(decode_cloud_message(message).labels[0]) for message in harness.messages["target"]}
    assert target_ids == {find_block_id(everything, RED)}


def test_concurrent_callers_each_get_their_own_options(harness, client, request_snapshot):
    """Two threads share one client, two have their own, and one caller uses the Trigger service."""
    first = request_snapshot()
    ids = [found.id for found in first.objects]
    cases = [
        ({"workspace": LEFT_COMPARTMENT}, [find_block_id(first, RED)], find_block_id(first, RED)),
        ({"workspace": RIGHT_COMPARTMENT}, [find_block_id(first, BLUE)], find_block_id(first, BLUE)),
        ({"exclude": ids[:1]}, ids, ids[1]),
        ({"exclude": ids[:2]}, ids, ids[2]),
    ]
    with ExitStack() as exit_stack, ThreadPoolExecutor(len(cases)) as pool:
        own_clients = [exit_stack.enter_context(Client(harness.segmenter_name)) for _ in range(2)]
        callers = zip([*own_clients, client, client], cases, strict=True)
        futures = [pool.submit(caller.segment, 60, **options) for caller, (options, _, _) in callers]
        response = harness.call_segment(harness.publish_frame)
        harness.wait_until(lambda: all(future.done() for future in futures), harness.publish_frame)
    assert json.loads(response.message)["target"] == ids[0]
    for future, (_, expected_ids, expected_target) in zip(futures, cases, strict=True):
        snapshot = future.result()
        assert snapshot.target.id == expected_target
        assert [found.id for found in snapshot.objects] == expected_ids
        assert set(np.unique(snapshot.labels)) == set(np.unique(snapshot.scene.labels)) == {0, *expected_ids}


def test_standard_service_takes_options_and_on_demand_topics_follow_them(harness):
    harness.wait_for_outputs("target")
    harness.set_parameters(continuous=False)
    ids = json.loads(harness.call_segment(harness.publish_frame).message)["ids"]
    result = harness.call_segment_with_options(harness.publish_frame, exclude=ids[:1])
    response = json.loads(result.reason)
    assert result.successful
    assert response["target"] == ids[1]
    (target,) = harness.wait_for_messages("target", response["stamp"]["sec"] * 10**9 + response["stamp"]["nanosec"])
    assert set(decode_cloud_message(target).labels) == {ids[1]}


@pytest.mark.parametrize(
    ("options", "expected_reason"),
    [
        ({"model": "accurate"}, "there is no option 'model'"),
        ({"exclude": "3"}, "list of object ids"),
        ({"exclude": 3}, "list of object ids"),
        ({"workspace": "1 0 0 1 0 1"}, "workspace is empty"),
        ({"target_point": "1 2"}, "target_point must be"),
    ],
)
def test_node_rejects_invalid_option_without_waiting_for_frame(harness, options, expected_reason):
    result = harness.call_segment_with_options(**options)
    assert not result.successful
    assert expected_reason in result.reason


@pytest.mark.parametrize("options", [{"exclude": [0]}, {"target": "lowest"}, {"target": (1, 2)}, {"workspace": "1 2"}])
def test_client_rejects_invalid_option(client, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        client.segment(**options)


def test_check_pick_compares_snapshots(request_snapshot):
    before = request_snapshot()
    after = request_snapshot(render_blocks([GREEN, BLUE])[0])
    assert check_pick(before, find_block_id(before, RED), after) == PickOutcome.GONE
    assert check_pick(before, find_block_id(before, GREEN), after) == PickOutcome.PRESENT
