"""Frames saved from ROS: the service ~/save_frame, and `da-fusion capture topics`."""

import subprocess
from pathlib import Path

import numpy as np
from harness import EMPTY_FRAME, FRAME

# isort: split
from std_srvs.srv import Trigger

from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND, start_process
from da_fusion_ros.sources import open_files


def test_service_saves_the_frame_of_the_last_request(harness, tmp_path):
    def call_save_frame():
        return harness.call_service(Trigger, "save_frame", Trigger.Request())

    assert "capture_directory is empty" in call_save_frame().message
    assert not harness.set_parameters(capture_directory=str(tmp_path))
    assert "no request has been answered" in call_save_frame().message
    assert harness.call_segment(harness.publish_frame).success
    harness.wait_for_outputs("labels", frame=EMPTY_FRAME)
    response = call_save_frame()
    assert response.success, response.message
    assert call_save_frame().message == response.message
    source = open_files(tmp_path)
    (frame,) = source
    assert frame.name == Path(response.message).stem
    assert np.array_equal(frame.rgb, FRAME.rgb)
    assert frame.labels is None
    assert len(np.unique(source.read_draft(frame))) == 4

    assert not harness.set_parameters(capture_directory=str(tmp_path / "rgb"))
    assert "was not written by a capture" in call_save_frame().message


def test_capture_saves_a_frame_from_topics(harness, tmp_path):
    options = ["--namespace", harness.namespace, "--out", tmp_path, "--frames", 1, "--still", 1, "--no-drafts"]
    with start_process(*DA_FUSION_COMMAND, "capture", "topics", *options, stderr=subprocess.PIPE, text=True) as capture:
        harness.wait_until(lambda: capture.poll() is not None, harness.publish_frame)
        assert capture.returncode == 0, capture.stderr.read()
    (frame,) = open_files(tmp_path)
    assert np.array_equal(frame.rgb, FRAME.rgb)
    assert np.array_equal(frame.depth_mm, FRAME.depth_mm)
