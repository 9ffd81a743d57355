"""`segment`, `evaluate` and the dispatcher. The `run_cli` fixture replaces the network by a colour threshold."""

import json
import re
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
from samples import make_frame

from da_fusion_ros import result_directory, segmenter
from da_fusion_ros.cli import COMMANDS, main
from da_fusion_ros.masks import Masks
from da_fusion_ros.output_directory import RECORD_FILE
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.directory import write_frame_directory
from da_fusion_ros.sources.images import read_image, write_image

FRAME = make_frame()


class RedRegionPredictor:
    model_name = "red"
    device = "cpu"
    runtime = "none"

    def __init__(self, *settings):
        pass

    def __call__(self, frame, score_threshold, workspace_roi=None):
        count, labels = cv2.connectedComponents(cv2.inRange(frame.rgb, (255, 0, 0), (255, 0, 0)), ltype=cv2.CV_16U)
        return Masks(labels, np.full(count - 1, 0.9, np.float32), np.float32([0, 0, -1, 0.8]))


@pytest.fixture
def run_cli(tmp_path, monkeypatch, capsys):
    """Return a function from a command line to (exit code, stdout, stderr lines). `in` is a frame directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(segmenter, "Predictor", RedRegionPredictor)
    write_frame_directory(tmp_path / "in", [make_frame(name) for name in "abc"])

    def run_command(command_line):
        status = main(command_line.split())
        captured = capsys.readouterr()
        return status, captured.out, captured.err.splitlines()

    return run_command


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != RECORD_FILE
    }


def list_page_images(page_path):
    urls = re.findall(r'<img src="([^"]*)"', page_path.read_text())
    assert all((page_path.parent / url).is_file() for url in urls)
    return urls


def test_segment_writes_labels_overlays_objects_and_clouds(run_cli, tmp_path):
    trimesh = pytest.importorskip("trimesh")
    assert run_cli("segment in --out out --normals") == (0, "6 objects in 3 frames: out\n", [])
    labels = read_image(tmp_path / "out/label/b.png")
    assert labels.dtype == np.uint16
    assert ((labels > 0) == (FRAME.labels > 0)).all()
    assert read_image(tmp_path / "out/overlay/b.png").shape == FRAME.rgb.shape
    for found in json.loads((tmp_path / "out/objects/b.json").read_text()):
        cloud = trimesh.load(tmp_path / f"out/cloud/b/{found['id']}.ply")
        assert len(cloud.vertices) == found["points"] > 0.8 * (labels == found["id"]).sum()
        assert np.allclose(cloud.vertices[:, 2], 0.7)
        assert (cloud.colors[:, :3] == (255, 0, 0)).all()
        assert found["centroid"] == pytest.approx(cloud.vertices.mean(0))
        assert len(found["box"]["quaternion"]) == 4


def test_segment_writes_only_requested_outputs(run_cli, tmp_path):
    pair = "in/rgb/a.png --depth in/depth/a.png --intrinsics in/camera.json"
    assert run_cli(f"segment {pair} --out out --write scene --export contact-graspnet --export graspnet")[0] == 0
    written = set(read_files(tmp_path / "out"))
    assert {"label/a.png", "scene/a.ply", "contact-graspnet/a.npz", "graspnet/a/meta.mat"} <= written
    assert not any(name.startswith(("overlay", "cloud")) for name in written)


def test_segment_writes_empty_scene_and_object_without_depth(run_cli, tmp_path):
    without_depth = replace(FRAME, name="no_depth", depth=FRAME.depth * (FRAME.labels != 1))
    write_frame_directory(tmp_path / "edge_cases", [replace(FRAME, name="empty", rgb=FRAME.rgb * 0), without_depth])
    assert run_cli("segment edge_cases --out out --track")[0] == 0
    assert json.loads((tmp_path / "out/objects/empty.json").read_text()) == []
    assert json.loads((tmp_path / "out/objects/no_depth.json").read_text())[-1]["box"] is None
    assert len(list((tmp_path / "out/cloud/no_depth").iterdir())) == 1


def test_segment_reports_invalid_frame_and_resumes(run_cli, tmp_path):
    (tmp_path / "in/depth/b.png").write_bytes(b"")
    status, output, (error,) = run_cli("segment in --out out")
    assert status == 1
    assert "2 frames, 1 failed" in output
    assert "in/depth/b.png" in error
    write_image(tmp_path / "in/depth/b.png", FRAME.depth_mm)
    assert run_cli("segment in --out out --resume") == (0, "2 objects in 1 frames, 2 skipped: out\n", [])


def test_segment_replaces_existing_results_only_with_overwrite(run_cli, tmp_path):
    run_cli("segment in --out out --frames 1")
    original_files = read_files(tmp_path / "out")
    status, _, (error,) = run_cli("segment in --out out")
    assert status == 1
    assert "--overwrite" in error
    assert read_files(tmp_path / "out") == original_files
    assert run_cli("segment in --out out --frames 1 --overwrite --write label")[0] == 0
    assert list(read_files(tmp_path / "out")) == ["label/a.png"]


@pytest.mark.parametrize("options", ["", "--overwrite", "--resume"])
@pytest.mark.parametrize("unlabelled_names", ["", "b", "abc"])
def test_segment_never_writes_into_a_frame_directory(run_cli, tmp_path, options, unlabelled_names):
    for name in unlabelled_names:
        (tmp_path / f"in/label/{name}.png").unlink()
    original_files = read_files(tmp_path / "in")
    assert run_cli(f"segment in --out in {options}")[0] == 1
    assert read_files(tmp_path / "in") == original_files


@pytest.mark.parametrize(("failure", "status"), [(OSError(28, "No space left on device"), 1), (KeyboardInterrupt, 130)])
def test_failed_write_preserves_existing_results(run_cli, tmp_path, monkeypatch, failure, status):
    def raise_failure(*_):
        raise failure

    run_cli("segment in --out out")
    original_files = read_files(tmp_path / "out")
    monkeypatch.setattr(result_directory, "write_ply", raise_failure)
    assert run_cli("segment in --out out --overwrite")[0] == status
    assert read_files(tmp_path / "out") == original_files


@pytest.mark.parametrize("option", ["--overwrite", "--resume"])
@pytest.mark.parametrize("user_file", ["label/b.png", "scene/b.ply", "cloud/b/scan.ply"])
def test_segment_never_replaces_a_file_that_it_did_not_write(run_cli, tmp_path, option, user_file):
    run_cli("segment in --out out --frames 1")
    (tmp_path / "out" / user_file).parent.mkdir(exist_ok=True)
    (tmp_path / "out" / user_file).write_text("mine")
    original_files = read_files(tmp_path / "out")
    status, _, (error,) = run_cli(f"segment in --out out {option}")
    assert status == 1
    assert f"{user_file} was not written by da-fusion" in error
    assert read_files(tmp_path / "out") == original_files


def test_overwrite_preserves_a_file_added_to_a_result(run_cli, tmp_path):
    run_cli("segment in --out out")
    (tmp_path / "out/cloud/a/notes.txt").write_text("mine")
    assert run_cli("segment in --out out --overwrite")[0] == 1
    assert (tmp_path / "out/cloud/a/notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [("other", "input="), ("in --write scene", "outputs="), ("in --max-depth 2", "max_depth=3.0, not 2.0")],
)
def test_resume_names_the_setting_that_differs(run_cli, tmp_path, arguments, expected_message):
    write_frame_directory(tmp_path / "other", [make_frame("a")])
    run_cli("segment in --out out")
    status, _, (error,) = run_cli(f"segment {arguments} --out out --resume")
    assert status == 1
    assert expected_message in error


def test_resume_detects_frames_left_over_from_a_partial_overwrite(run_cli):
    run_cli("segment in --out out")
    run_cli("segment in --out out --overwrite --frames 1 --max-depth 2")
    assert "label/b.png was written with max_depth=3.0" in run_cli("segment in --out out --resume --max-depth 2")[2][0]


def test_directories_without_a_record_resume_and_overwrite(run_cli, tmp_path):
    run_cli("segment in --out out --frames 2")
    run_cli("evaluate in --out out")
    (tmp_path / "out" / RECORD_FILE).unlink()
    assert run_cli("segment in --out out --resume") == (0, "2 objects in 1 frames, 2 skipped: out\n", [])
    assert run_cli("segment in --out out --overwrite")[0] == 0
    assert run_cli("evaluate in --out out --overwrite")[0] == 0


@pytest.mark.parametrize("objects_text", ["mine", "[]", '[{"id": 1}]', '[{"id": 9, "depth_share": 1}]', "7"])
def test_user_files_with_the_names_of_a_result_are_not_replaced(run_cli, tmp_path, objects_text):
    run_cli("segment in --out out --frames 1")
    (tmp_path / "out" / RECORD_FILE).unlink()
    (tmp_path / "out/objects/a.json").write_text(objects_text)
    original_files = read_files(tmp_path / "out")
    assert "was not written by da-fusion" in run_cli("segment in --out out --overwrite")[2][0]
    assert read_files(tmp_path / "out") == original_files


def test_overwrite_preserves_a_file_added_to_a_result_without_a_record(run_cli, tmp_path):
    run_cli("segment in --out out")
    (tmp_path / "out" / RECORD_FILE).unlink()
    (tmp_path / "out/cloud/a/scan.ply").write_text("mine")
    assert "scan.ply was not written by da-fusion" in run_cli("segment in --out out --overwrite")[2][0]


def test_evaluate_never_replaces_a_file_that_it_did_not_write(run_cli, tmp_path):
    (tmp_path / "worst.png").write_text("mine")
    (tmp_path / "scores.json").write_text("mine")
    assert "was not written by da-fusion" in run_cli("evaluate in --out . --overwrite")[2][0]
    assert (tmp_path / "scores.json").read_text() == "mine"


def test_sigterm_leaves_synth_output_usable(tmp_path):
    options = ["--out", tmp_path, "--count", "100000", "--width", "64", "--height", "64"]
    with subprocess.Popen([sys.executable, "-m", "da_fusion_ros", "synth", *options]) as process:
        while not (tmp_path / "rgb/000002.png").exists() and process.poll() is None:
            time.sleep(0.01)
        process.terminate()
    assert process.returncode == 130
    assert len([frame.labels.shape for frame in open_files(tmp_path)]) >= 2
    assert json.loads((tmp_path / RECORD_FILE).read_text().splitlines()[0])["settings"]["width"] == 64


def test_evaluate_scores_model_and_saved_predictions_equally(run_cli, tmp_path):
    write_image(tmp_path / "in/label/b.png", FRAME.labels * (FRAME.labels == 2))
    run_cli("segment in --out out")
    assert run_cli("evaluate in --out report --worst 2") == run_cli("evaluate in --predictions out")
    report = json.loads((tmp_path / "report/scores.json").read_text())
    assert [report["frames"][name]["overlap_f"] for name in "abc"] == pytest.approx([1, 0.75, 1])
    assert report["mean"]["overlap_f"] == pytest.approx(2.75 / 3)
    assert report["objects_true"] == 5
    rows = read_image(tmp_path / "report/worst.png").reshape(2, -1, 3, 480, 3)
    image = rows[:, 80:120, 0, 60:160]
    ground_truth = rows[:, 80:120, 1, 60:160]
    assert (image == ground_truth).all((1, 2, 3)).tolist() == [True, False]
    assert "--overwrite" in run_cli("evaluate in --out report")[2][0]


def test_evaluate_requires_labels_or_empty_flag(run_cli, tmp_path):
    write_frame_directory(tmp_path / "unlabelled", [replace(FRAME, labels=None)])
    assert "--empty" in run_cli("evaluate unlabelled")[2][0]
    assert run_cli("evaluate unlabelled --empty")[1].split()[-2:] == ["2", "0"]


def test_evaluate_rejects_missing_predictions_before_scoring(run_cli, tmp_path):
    write_image(tmp_path / "saved/a.png", FRAME.labels)
    status, output, (error,) = run_cli("evaluate in --predictions saved --out report")
    assert (status, output) == (1, "")
    assert "no prediction for 2 of 3 frames, such as b.png, c.png" in error
    assert not (tmp_path / "report/scores.json").exists()


def test_evaluate_reports_invalid_prediction(run_cli, tmp_path):
    for name in "ac":
        write_image(tmp_path / f"saved/{name}.png", FRAME.labels)
    write_image(tmp_path / "saved/b.png", FRAME.labels[:10])
    status, _, (error,) = run_cli("evaluate in --predictions saved")
    assert status == 1
    assert "labels are 64x10" in error


def test_evaluate_counts_errors_and_lists_worst_frame_first(run_cli, tmp_path):
    write_image(tmp_path / "saved/a.png", FRAME.labels)
    write_image(tmp_path / "saved/b.png", FRAME.labels * (FRAME.labels == 2))
    write_image(tmp_path / "saved/c.png", FRAME.labels.clip(0, 1))
    header, values = map(str.split, run_cli("evaluate in --predictions saved --out report")[1].splitlines())
    assert header[-6:] == ["missed", "merged", "split", "false", "found", "true"]
    assert values[-6:] == ["1", "2", "0", "0", "4", "6"]
    report = json.loads((tmp_path / "report/scores.json").read_text())
    assert (report["objects_missed"], report["frames"]["c"]["objects_merged"]) == (1, 2)
    assert list_page_images(tmp_path / "report/index.html") == [f"comparison/{name}.jpg" for name in "cba"]


def test_evaluate_overwrite_removes_only_its_stale_images(run_cli, tmp_path):
    write_frame_directory(tmp_path / "other", [make_frame("a")])
    run_cli("evaluate in --out report")
    (tmp_path / "report/comparison/mine.jpg").write_text("mine")
    assert run_cli("evaluate other --out report --overwrite")[0] == 0
    assert set(read_files(tmp_path / "report/comparison")) == {"a.jpg", "mine.jpg"}


@pytest.mark.parametrize(
    ("command", "user_file"),
    [
        ("segment", "index.html"),
        ("segment", "status/a.json"),
        ("evaluate", "index.html"),
        ("evaluate", "comparison/b.jpg"),
    ],
)
def test_pages_never_replace_a_user_file(run_cli, tmp_path, command, user_file):
    (tmp_path / "out" / user_file).parent.mkdir(parents=True)
    (tmp_path / "out" / user_file).write_text("mine")
    assert f"{user_file} was not written by da-fusion" in run_cli(f"{command} in --out out --overwrite")[2][0]
    assert read_files(tmp_path / "out") == {user_file: b"mine"}


def test_segment_page_lists_the_frames_of_every_run(run_cli, tmp_path):
    run_cli("segment in --out out --frames 1")
    assert list_page_images(tmp_path / "out/index.html") == ["overlay/a.png"]
    run_cli("segment in --out out --resume")
    run_cli("evaluate in --predictions out --out out")
    assert list_page_images(tmp_path / "out/index.html") == [f"overlay/{name}.png" for name in "abc"]
    assert len(list_page_images(tmp_path / "out/evaluation.html")) == 3


def test_segment_writes_rejected_objects_and_grasps(run_cli, tmp_path):
    run_cli("segment in --out out --frames 1 --max-size 0.3 --gripper suction")
    status = json.loads((tmp_path / "out/status/a.json").read_text())
    (found,) = json.loads((tmp_path / "out/objects/a.json").read_text())
    (rejected,) = status["rejected"]
    assert (rejected["reason"], rejected["limit"]) == ("max_size", 0.3)
    assert status["target"] == found["id"]
    assert np.array(found["grasps"][0]["pose"])[2, 3] == pytest.approx(0.7, abs=0.002)
    assert status["summary"] in (tmp_path / "out/index.html").read_text()


@pytest.mark.parametrize(
    "command_line",
    [
        "segment nowhere --out out",
        "segment in --out in/camera.json",
        "segment in --out out --max-depth -1",
        "evaluate .",
    ],
)
def test_invalid_arguments_print_one_line_and_exit_with_1(run_cli, command_line):
    status, output, errors = run_cli(command_line)
    assert (status, output, len(errors)) == (1, "", 1)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    if command in ("synth", "train"):
        pytest.importorskip("numba")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: da-fusion {command}" in capsys.readouterr().out


def test_default_model_segments_real_frames(real_data, tmp_path):
    command = [sys.executable, "-m", "da_fusion_ros"]
    write_frame_directory(tmp_path / "in", islice(open_files(real_data / "osd"), 3))
    subprocess.run([*command, "segment", tmp_path / "in", "--out", tmp_path], check=True)
    assert main(["evaluate", str(tmp_path / "in"), "--predictions", str(tmp_path), "--out", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "scores.json").read_text())["mean"]["overlap_f"] > 0.7


@pytest.mark.parametrize("package", ["tensorboard", "huggingface_hub"])
def test_missing_training_package_error_gives_install_command(run_cli, monkeypatch, package):
    def raise_missing_module(name):
        raise ModuleNotFoundError(name=f"{package}.submodule")

    monkeypatch.setattr("da_fusion_ros.cli.import_module", raise_missing_module)
    assert run_cli("train") == (1, "", [f"da-fusion train: {package} is not installed: pip install {package}"])
