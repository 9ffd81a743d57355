"""The node, the doctor, the demo and the bin-emptying benchmark, with the released weights."""

import json
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from harness import REPOSITORY_ROOT, TIMEOUT_S, get_point_set, get_response_stamp, run_da_fusion, start_node

from da_fusion_ros.evaluation.metric import average_scores, compute_scores
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND, STARTUP_TIMEOUT_S
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.images import read_image
from da_fusion_ros.sources.messages import decode_depth


def assert_cloud_matches_frame(cloud, frame, labels):
    intrinsics = frame.intrinsics
    x, y, z = cloud.points.T.astype(float)
    projections = np.stack([y / z * intrinsics.fy + intrinsics.cy, x / z * intrinsics.fx + intrinsics.cx])
    pixels = tuple(projections.round().astype(int))
    assert np.abs(projections - pixels).max() < 0.01
    np.testing.assert_allclose(z, frame.depth[pixels], atol=1e-6)
    assert np.array_equal(cloud.colors, frame.rgb[pixels])
    assert ((cloud.labels == labels[pixels]) | (cloud.labels == 0)).all()
    assert (cloud.labels > 0).sum() > 0.85 * ((labels > 0) & (frame.depth > 0)).sum()


def test_doctor_loads_model_without_node():
    process = run_da_fusion("doctor", "--wait", 0.1, "--model", "fast", timeout=STARTUP_TIMEOUT_S)
    last_line = process.stdout.splitlines()[-1]
    assert last_line.startswith("ok      model: fast on "), process.stdout + process.stderr
    assert " runtime" in last_line


def test_real_frames_give_accurate_masks_and_exact_clouds(real_data):
    frames = open_files(real_data / "osd")
    scores = []
    with start_node(DA_FUSION_COMMAND, model="fast", request_timeout=60) as harness:
        harness.connect_camera()
        harness.wait_for_outputs("labels", "scene", "objects", frame=frames[0])
        harness.set_parameters(continuous=False)
        for index in range(0, len(frames), 4):
            frame = frames[index]
            response = harness.call_segment(partial(harness.publish_frame, frame))
            stamp = get_response_stamp(response)
            (label_message,) = harness.wait_for_messages("labels", stamp)
            (scene_message,) = harness.wait_for_messages("scene", stamp)
            labels = decode_depth(label_message)
            scene = decode_cloud_message(scene_message)
            scores.append(compute_scores(labels, frame.labels))
            assert_cloud_matches_frame(scene, frame, labels)

            ids_with_box = [fields["id"] for fields in json.loads(response.message)["objects"] if fields["box"]]
            object_messages = harness.wait_for_messages("objects", stamp, len(ids_with_box))
            assert [decode_cloud_message(message).labels[0] for message in object_messages] == ids_with_box
            assert set().union(*map(get_point_set, object_messages)) <= get_point_set(scene_message)
            assert sum(message.width for message in object_messages) == (scene.labels > 0).sum()
        harness.process.send_signal(signal.SIGINT)
        assert harness.process.wait(TIMEOUT_S) == 0
    assert average_scores(scores)["overlap_f"] > 0.85


def test_corrupt_weights_exit_with_one_line_error(tmp_path):
    (tmp_path / "corrupt.safetensors").write_bytes(b"not weights")
    process = run_da_fusion("node", "--ros-args", "-p", f"model:={tmp_path}/corrupt.safetensors")
    assert process.returncode == 1
    assert "corrupt.safetensors" in process.stderr
    assert len(process.stderr.splitlines()) == 1


def test_demo_prints_objects_and_saves_image(tmp_path):
    pytest.importorskip("numba")
    command = [sys.executable, "-m", "da_fusion_ros.ros.tools.demo", "--out", tmp_path / "demo.png"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=STARTUP_TIMEOUT_S + TIMEOUT_S)
    assert process.returncode == 0, process.stderr
    assert process.stdout.count(" points ") >= 3
    assert read_image(tmp_path / "demo.png", color=True).std() > 10


def test_rendered_bin_is_emptied_through_ros_interface(tmp_path):
    pytest.importorskip("numba")
    creation = pytest.importorskip("trimesh").creation
    creation.box((0.12, 0.08, 0.04)).export(tmp_path / "carton.stl")
    creation.cylinder(0.035, 0.1).export(tmp_path / "can.stl")
    creation.icosphere(2, 0.035).export(tmp_path / "ball.stl")
    command = [sys.executable, "-m", "benchmarks.empty_bins", "--scenes", "1", "--objects", "6", "--meshes", tmp_path]
    process = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, timeout=900)
    assert process.returncode == 0, process.stderr
    counts = json.loads(process.stdout)
    assert counts["cleared"] == counts["objects"] >= 5, counts
    assert counts["bins_emptied"] == 1, counts
