"""`fit` and `segment --params-file` on bags and files. The network is replaced by one mask for each colour."""

import json

import numpy as np
import pytest

pytest.importorskip("rosbags")
pytest.importorskip("yourdfpy")

from blocks import Block, build_camera_pose, render_blocks
from cell_bags import OPTICAL_FRAME, build_frame_messages, build_message, build_tf_message, write_bag
from cell_scenes import (
    FLOOR_HEIGHT,
    TOTE_CAMERA_POSE,
    build_arm_blocks,
    build_pose,
    build_tote,
    build_ur5e_urdf,
    compute_link_poses,
)

from da_fusion_ros import segmenter
from da_fusion_ros.cli import main
from da_fusion_ros.geometry.boxes import compute_quaternion
from da_fusion_ros.masks import Masks
from da_fusion_ros.ros.node.parameter_files import read_parameter_file
from da_fusion_ros.sources.directory import write_frame_directory

CARTON = Block((0.14, 0.06, FLOOR_HEIGHT), (0.08, 0.06, 0.04))
LINK_POSES = compute_link_poses(base_position=(-0.65, 0, -0.1))
TOOL_FROM_CAMERA = build_pose((0, 0.05, 0.02), (0, 0, 0.4))
EMPTY_FRAME = render_blocks(build_tote(), TOTE_CAMERA_POSE, noise=0.001)[0]


def predict_masks(frame, *_):
    labels = (frame.rgb[..., 0] > 160) + 2 * (frame.rgb[..., 2] > 160)
    return Masks(labels.astype(np.uint16), np.float32([0.9, 0.9]), np.float32([0, 0, -1, 1]))


@pytest.fixture(autouse=True)
def replace_network(monkeypatch):
    monkeypatch.setattr(segmenter, "Predictor", lambda *_: predict_masks)


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def build_recording(blocks, camera_poses, link_poses=None):
    """A wrist camera takes one frame each second. TF is stamped 50 ms before and after it."""
    messages = [("/tf_static", build_tf_message(0, {("tool0", OPTICAL_FRAME): TOOL_FROM_CAMERA}))]
    for stamp, pose in enumerate(camera_poses, 100):
        messages += build_frame_messages(stamp, render_blocks(blocks, pose, noise=0.001)[0])
        for offset in (-0.05, 0.05):
            transforms = {("base_link", "tool0"): build_pose((offset, 0, 0)) @ pose @ np.linalg.inv(TOOL_FROM_CAMERA)}
            transforms |= {("base_link", name): link_pose for name, link_pose in (link_poses or {}).items()}
            messages.append(("/tf", build_tf_message(stamp + offset, transforms)))
    return messages


def read_outputs(directory, name):
    return [json.loads(path.read_text()) for path in sorted((directory / name).iterdir())]


@pytest.fixture(scope="module")
def parameter_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cell")
    bag = write_bag(directory / "bag", build_recording(build_tote(), [TOTE_CAMERA_POSE] * 2))
    assert run_command("fit", bag, "--out", directory / "cellule n° 1", "--gripper", "suction") == 0
    return directory / "cellule n° 1/cell.yaml"


def test_fit_writes_parameters_in_the_robot_frame(parameter_file):
    parameters = read_parameter_file(parameter_file, "/da_fusion")
    assert parameters["target_frame"] == "base_link"
    assert [float(value) for value in parameters["approach"].split()[1:]] == pytest.approx((0, 0, -1), abs=0.01)
    assert (parameter_file.parent / "check.png").is_file()


def test_fit_never_replaces_a_file(parameter_file, capsys):
    before = parameter_file.read_bytes()
    assert run_command("fit", parameter_file.parents[1] / "bag", "--out", parameter_file.parent) == 1
    assert "cell.yaml exists" in capsys.readouterr().err
    assert parameter_file.read_bytes() == before


def test_replay_uses_tf_and_the_robot_description_of_the_bag(parameter_file, tmp_path):
    blocks = [CARTON, *build_tote(), *build_arm_blocks(LINK_POSES)]
    messages = build_recording(blocks, [TOTE_CAMERA_POSE, build_camera_pose(-4, 40, 0.95)], LINK_POSES)
    bag = write_bag(
        tmp_path / "bag", [("/robot_description", build_message("std_msgs/String", build_ur5e_urdf())), *messages]
    )
    options = ["--params-file", parameter_file, "--robot-description", "/robot_description"]
    assert run_command("segment", bag, "--out", tmp_path / "out", *options) == 0
    for (record,) in read_outputs(tmp_path / "out", "objects"):
        assert record["id"] == 1
        assert record["box"]["center"] == pytest.approx(CARTON.center, abs=0.006)
        assert np.array(record["grasps"][0]["pose"])[2, 2:] == pytest.approx((-1, FLOOR_HEIGHT + 0.04), abs=0.01)
    statuses = read_outputs(tmp_path / "out", "status")
    assert [[rejected["reason"] for rejected in status["rejected"]] for status in statuses] == [["robot"]] * 2
    assert {(status["gravity_source"], status["target_frame"]) for status in statuses} == {("given", "base_link")}


def test_replay_without_tf_or_a_description_fails(parameter_file, tmp_path, capsys):
    bag = write_bag(tmp_path / "bag", build_frame_messages(1, EMPTY_FRAME))
    arguments = ["segment", bag, "--out", tmp_path / "out", "--params-file", parameter_file]
    assert run_command(*arguments) == 1
    assert "record /tf and /tf_static" in capsys.readouterr().err
    assert run_command(*arguments, "--robot-description", "/robot_description") == 1
    assert "no robot description on /robot_description" in capsys.readouterr().err


def test_hand_eye_locates_a_directory_of_frames(tmp_path):
    write_frame_directory(tmp_path / "frames", [EMPTY_FRAME])
    values = (*TOTE_CAMERA_POSE[:3, 3], *compute_quaternion(TOTE_CAMERA_POSE[:3, :3]))
    hand_eye = f"base_link {' '.join(map(str, values))}"
    assert run_command("fit", tmp_path / "frames", "--out", tmp_path / "cell", "--hand-eye", hand_eye) == 0
    assert (
        run_command(
            "segment", tmp_path / "frames", "--out", tmp_path / "out", "--params-file", tmp_path / "cell/cell.yaml"
        )
        == 0
    )
    (status,) = read_outputs(tmp_path / "out", "status")
    assert status["container"]["state"] == "empty"
    assert status["camera_pose"] == pytest.approx(TOTE_CAMERA_POSE)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_parameters_are_read_by_their_declared_types(tmp_path, encoding):
    text = "wrist:\r\n  da_fusion:\r\n    ros__parameters: {min_size: 1e-2, max_depth: 2, normals: True}\r\n"
    (tmp_path / "cell.yaml").write_bytes(text.encode(encoding))
    expected = {"min_size": 0.01, "max_depth": 2.0, "normals": True}
    assert read_parameter_file(tmp_path / "cell.yaml", "/wrist/da_fusion") == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workspace: 0 1 0 1 0 1", "has no setting of /da_fusion"),
        ("/**: {ros__parameters: {max_depth: far}}", "max_depth must be of type float, not 'far'"),
        ("/**: {ros__parameters: {workspce: ''}}", "use workspace"),
        ("/other: {ros__parameters: {max_depth: 1}}", "is for /other"),
        ("a: [", "not valid YAML"),
    ],
)
def test_invalid_parameter_file_is_refused(tmp_path, capsys, text, message):
    (tmp_path / "cell.yaml").write_text(text)
    assert run_command("segment", tmp_path, "--out", tmp_path / "out", "--params-file", tmp_path / "cell.yaml") == 1
    assert message in capsys.readouterr().err
