"""The node's parameters, lifecycle, ~/segment service, diagnostics and signal handling."""

import json
import os
import re
import signal
import time
from collections import deque
from pathlib import Path

import pytest
from harness import BLUE, OPTICAL_FRAME, TIMEOUT_S, build_fault_frame, get_response_stamp, run_da_fusion, start_node
from stub_cli import Fault

# isort: split
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import DescribeParameters
from std_srvs.srv import Trigger

from da_fusion_ros.ros.dds import PROFILE_VARIABLES
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.ros.settings import NodeSettings


def test_output_is_built_only_with_subscriber(harness):
    harness.wait_for_scene()
    assert "drawing" not in harness.log
    harness.wait_for_outputs("overlay")
    assert "drawing" in harness.log


def test_startup_log_gives_model_device_runtime_and_reason_for_cpu(harness):
    (line,) = [line for line in harness.log.splitlines() if "loaded the model" in line]
    assert "stub on cpu with the opencv runtime" in line
    assert "the stub has no GPU support" in line


def test_parameter_descriptors_match_declarations(harness):
    settings = NodeSettings.get_declarations()
    request = DescribeParameters.Request(names=[setting.name for setting in settings])
    descriptors = harness.call_service(DescribeParameters, "describe_parameters", request).descriptors
    for descriptor, setting in zip(descriptors, settings, strict=True):
        assert descriptor.description == setting.description
        ranges = [*descriptor.floating_point_range, *descriptor.integer_range]
        bounds = (ranges[0].from_value, ranges[0].to_value) if ranges else None
        assert bounds == setting.range


def test_workspace_and_score_threshold_change_at_run_time(harness):
    assert not harness.set_parameters(workspace="0.08 0.3 -0.3 0.3 0 1")
    cloud = decode_cloud_message(harness.wait_for_scene())
    assert cloud.labels.any()
    assert (cloud.colors[cloud.labels > 0] == BLUE.color).all()
    assert not harness.set_parameters(score_threshold=1)
    assert not decode_cloud_message(harness.wait_for_scene()).labels.any()


@pytest.mark.parametrize(
    ("values", "expected_reason"),
    [
        ({"score_threshold": 1.5}, "out of range"),
        ({"score_threshold": float("nan")}, "out of range"),
        ({"max_depth": "far"}, "must be of type float"),
        ({"min_depth": 5.0}, "less than max_depth"),
        ({"workspace": "1 0 0 1 0 1"}, "x runs from 1.0 to 0.0"),
        ({"target_frame": "/base_link"}, "no leading slash"),
        ({"workspace": "base_link 310 690 -290 290 -20 350"}, "millimetres"),
        ({"target_policy": "nearest"}, "target_point must be"),
        ({"model": "accurate"}, "start-up"),
    ],
)
def test_invalid_parameter_is_rejected_with_reason(harness, values, expected_reason):
    assert expected_reason in harness.set_parameters(**values)


def test_on_demand_mode_publishes_only_for_segment_call(harness):
    harness.wait_for_scene()
    harness.set_parameters(continuous=False)
    published_stamps = set()
    harness.wait_for_status(
        lambda status: "waiting for" in status.message and len(published_stamps) > 5,
        lambda: published_stamps.add(harness.publish_frame()),
    )
    assert not published_stamps & harness.get_stamps("scene")
    response = harness.call_segment(harness.publish_frame)
    assert harness.wait_until(lambda: get_response_stamp(response) in harness.get_stamps("scene"))
    scene = decode_cloud_message(harness.messages["scene"][-1])
    assert {0, *json.loads(response.message)["ids"]} == set(scene.labels.tolist())


@pytest.mark.parametrize(("clock_offset", "delay_frames"), [(0, 6), (-15, 2), (15, 2)])
def test_segment_uses_frame_captured_after_call(harness, clock_offset, delay_frames):
    """Each frame is published `delay_frames` periods after its capture, so older frames arrive after the call."""
    harness.set_parameters(camera_latency=1.0)
    capture_times = deque(maxlen=delay_frames + 1)

    def publish_delayed():
        capture_times.append(time.time())
        return harness.publish_frame(stamp_offset=clock_offset + capture_times[0] - time.time())

    harness.wait_for_outputs("labels", publish=publish_delayed)
    harness.wait_until(lambda: len(capture_times) > delay_frames, publish_delayed)
    call_time = time.time()
    response = harness.call_segment(publish_delayed)
    assert get_response_stamp(response) / 1e9 - clock_offset > call_time


def test_concurrent_segment_calls_all_succeed(harness):
    """The node is paused while the calls are sent, so that all of them are in its queue at once."""
    harness.call_segment(harness.publish_frame)
    harness.process.send_signal(signal.SIGSTOP)
    try:
        futures = [harness.call_service_async(Trigger, "segment", Trigger.Request()) for _ in range(24)]
    finally:
        harness.process.send_signal(signal.SIGCONT)
    harness.wait_until(lambda: all(future.done() for future in futures), harness.publish_frame)
    assert [len(json.loads(future.result().message)["ids"]) for future in futures] == [3] * 24


@pytest.mark.parametrize("transition_id", [Transition.TRANSITION_CONFIGURE, 0, 200])
def test_unavailable_transition_is_refused(harness, transition_id):
    request = ChangeState.Request(transition=Transition(id=transition_id))
    assert not harness.call_service(ChangeState, "change_state", request).success
    assert harness.call_segment(harness.publish_frame).success


def test_objects_outside_workspace_are_explained_in_response_and_diagnostics(harness):
    harness.set_parameters(workspace="-0.3 0.3 -0.3 0.3 -1 0")
    response = json.loads(harness.call_segment(harness.publish_frame).message)
    assert response["ids"] == []
    assert response["summary"] == "3 objects, all outside the workspace"
    assert [rejected["reason"] for rejected in response["rejected"]] == ["workspace"] * 3
    status = harness.wait_for_status(lambda status: response["summary"] in status.message)
    assert status.level != status.OK
    assert get_status_values(status)["gravity source"] == response["gravity_source"] == "dominant_plane"


def test_object_limit_is_reported_in_response_and_diagnostics(harness):
    frame = build_fault_frame(Fault.TOO_MANY_OBJECTS)
    assert json.loads(harness.call_segment(lambda: harness.publish_frame(frame)).message)["is_truncated"]
    status = harness.wait_for_status(lambda status: "the model's limit" in status.message)
    assert status.level != status.OK


def test_node_without_shared_memory_reports_it_and_answers_while_model_loads_or_hangs(tmp_path, monkeypatch):
    for name in PROFILE_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("STUB_SHARED_MEMORY_DIRECTORY", str(tmp_path / "absent"))
    model_path = tmp_path / "model.fifo"
    os.mkfifo(model_path)
    with start_node(autostart=False, model=model_path, request_timeout=0.3) as harness:
        assert "0 MiB free" in get_status_values(harness.statuses[0])["DDS profile"]
        assert "the DDS profile is not applied" in harness.log
        request = ChangeState.Request(transition=Transition(id=Transition.TRANSITION_CONFIGURE))
        configuration = harness.call_service_async(ChangeState, "change_state", request)
        harness.wait_until(lambda: "loading" in harness.log)
        assert harness.call_segment().message == "the node is configuring, not active"
        model_path.write_bytes(b"")
        harness.wait_until(configuration.done)
        assert harness.change_state("activate")

        harness.connect_camera()
        harness.set_parameters(continuous=False)
        frame = build_fault_frame(Fault.HANG)
        harness.wait_until(lambda: "still busy" in harness.call_segment(lambda: harness.publish_frame(frame)).message)
        harness.set_parameters(request_timeout=600.0)
        waiting_call = harness.call_service_async(Trigger, "segment", Trigger.Request())
        assert harness.change_state("deactivate")
        harness.wait_until(waiting_call.done)
        assert re.search("deactivated|inactive", waiting_call.result().message)


def test_segment_fails_with_reason_without_usable_frame(harness):
    harness.set_parameters(request_timeout=1.0)
    frame = build_fault_frame(Fault.EXCEPTION)
    assert harness.wait_until(
        lambda: "the model failed" in harness.call_segment(lambda: harness.publish_frame(frame)).message
    )
    harness.disconnect_camera()
    assert harness.wait_until(lambda: "nothing publishes" in harness.call_segment().message)
    assert not harness.call_segment().success


def test_missing_target_transform_suppresses_only_target_frame_outputs(harness):
    harness.wait_for_outputs("target", "markers")
    harness.set_parameters(target_frame="missing_frame", request_timeout=1.0)
    problem, published_stamps = harness.wait_for_problem("missing_frame")
    assert OPTICAL_FRAME in problem
    assert harness.wait_for_scene().header.frame_id == OPTICAL_FRAME
    assert not published_stamps & (harness.get_stamps("target") | harness.get_stamps("markers"))
    assert harness.wait_until(lambda: "missing_frame" in harness.call_segment(harness.publish_frame).message)


def test_missing_workspace_transform_suppresses_all_outputs(harness):
    harness.wait_for_scene()
    harness.set_parameters(workspace="workspace_frame 0 1 0 1 0 1")
    _, published_stamps = harness.wait_for_problem("workspace_frame")
    assert not published_stamps & harness.get_stamps("scene")


def test_diagnostics_report_rates_latency_device_and_runtime(harness):
    status = harness.wait_for_status(
        lambda status: status.level == status.OK and "latency (ms)" in get_status_values(status), harness.publish_frame
    )
    values = get_status_values(status)
    assert status.message == "segmenting"
    assert values["device"] == "cpu"
    assert values["runtime"] == "opencv"
    for key in ("input rate (Hz)", "result rate (Hz)", "latency (ms)"):
        assert float(values[key]) > 0


def test_managed_node_follows_lifecycle_and_exits_on_sigint_during_frame():
    with start_node(autostart=False, max_depht=2) as harness:
        assert "did you mean max_depth?" in harness.log
        harness.connect_camera()
        assert "unconfigured" in harness.call_segment().message
        assert get_status_values(harness.wait_for_status())["color"] == f"/{harness.namespace}/color/image"
        for _ in range(2):
            assert not harness.set_parameters(model="other")
            assert harness.change_state("configure")
            assert harness.change_state("activate")
            assert len(harness.wait_for_outputs("markers")[0].markers) == 7
            assert harness.change_state("deactivate")
            assert harness.wait_until(lambda: len(harness.messages["markers"][-1].markers) == 1)
            assert harness.wait_until(lambda: not harness.publishers[0].get_subscription_count())
            assert "inactive" in harness.call_segment().message
            assert harness.change_state("cleanup")

        assert harness.change_state("configure")
        assert harness.change_state("activate")
        harness.wait_until(
            lambda: "hanging" in harness.log, lambda: harness.publish_frame(build_fault_frame(Fault.HANG))
        )
        memory_maps = Path(f"/proc/{harness.process.pid}/maps").read_text()
        segment_paths = set(re.findall(r"/dev/shm/fast\w+_[0-9a-f]{16}", memory_maps))
        harness.process.send_signal(signal.SIGINT)
        assert harness.process.wait(TIMEOUT_S) == 0
        # The node's shared memory segment is deleted. This process's segment, which the node mapped too, remains.
        assert not segment_paths or not all(map(os.path.exists, segment_paths))
        assert "Traceback" not in harness.log


@pytest.mark.parametrize(
    ("parameter", "expected_message"),
    [("max_depth:=-1", "max_depth must be between"), ("hand_eye:=tool0 0 0 0", "PARENT [CHILD] X Y Z")],
)
def test_invalid_startup_parameter_exits_with_one_line_error(parameter, expected_message):
    process = run_da_fusion("node", "--ros-args", "-p", parameter)
    assert process.returncode == 1
    assert expected_message in process.stderr
    assert len(process.stderr.splitlines()) == 1
