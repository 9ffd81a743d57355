"""`da-fusion doctor`. The node has the stub predictor, and so has the doctor where it loads a model."""

import re

from harness import STUB_COMMAND, run_da_fusion, start_node


def test_working_node_passes_and_its_loaded_model_is_reported(harness):
    harness.wait_for_status(lambda status: status.level == status.OK, harness.publish_frame)
    exit_code, output = harness.run_doctor()
    assert exit_code == 0, output
    assert "400x300" in output
    assert "ok      objects: 3 objects\n" in output
    assert "ok      model: stub on cpu with the opencv runtime" in output


def test_clock_offset_and_disconnected_frame_are_reported(harness):
    exit_code, output = harness.run_doctor("--frame", "base_link", stamp_offset=-15)
    assert exit_code == 1
    assert "s behind this host's" in output
    assert any(line.startswith("PROBLEM TF") and "base_link" in line for line in output.splitlines())


def test_unaligned_depth_is_reported(harness):
    def set_depth_frame(color, depth, camera_info):
        depth.header.frame_id = "other"

    exit_code, output = harness.run_doctor(edit=set_depth_frame)
    assert exit_code == 1
    assert "PROBLEM camera" in output
    assert "align_depth.enable:=true" in output


def test_objects_outside_workspace_are_reported_for_on_demand_node(harness):
    harness.set_parameters(continuous=False, workspace="-0.3 0.3 -0.3 0.3 -1 0")
    exit_code, output = harness.run_doctor()
    assert exit_code == 1
    assert re.search("PROBLEM node: .*3 objects, all outside the workspace", output)
    assert "note    gravity: from the dominant plane" in output


def test_camera_info_of_depth_imager_is_reported(harness):
    def set_info_frame(color, depth, camera_info):
        camera_info.header.frame_id = "camera_depth_optical_frame"

    exit_code, output = harness.run_doctor(edit=set_info_frame)
    assert exit_code == 1
    assert re.search(f"PROBLEM camera: CameraInfo is for the frame .* /{harness.namespace}/color/camera_info", output)


def test_model_of_unconfigured_node_is_loaded_from_its_parameters():
    with start_node(autostart=False, model="node_model", device="cpu") as harness:
        harness.connect_camera()
        exit_code, output = harness.run_doctor("--model", "option_model", command=STUB_COMMAND)
    assert exit_code == 1
    assert f"ros2 lifecycle set {harness.segmenter_name} configure" in output
    assert "ok      model: node_model on cpu with the opencv runtime\n" in output


def test_missing_node_camera_and_model_are_reported(tmp_path):
    process = run_da_fusion(
        "doctor", "--wait", 0.5, "--camera", "realsense", "--model", tmp_path / "absent.safetensors"
    )
    assert process.returncode == 1
    assert "nothing publishes /camera/camera/color/image_raw" in process.stdout
    assert "/da_fusion is not running" in process.stdout
    assert "device: torch" in process.stdout
    last_line = process.stdout.splitlines()[-1]
    assert last_line.startswith("PROBLEM model")
    assert "absent.safetensors" in last_line
