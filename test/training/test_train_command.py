import json
import os
import signal
import subprocess
import sys
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from training_fixtures import SMALL_ARCHITECTURES

from da_fusion_ros.cli import main
from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.weights import load_extras, save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS
from da_fusion_ros.training.buffer import SampleBuffer

COMMON_OPTIONS = ["--batch", "2", "--device", "cpu", "--assets", "none", "--validation-scenes", "0"]


@pytest.fixture(scope="module")
def initial_model(tmp_path_factory):
    path = tmp_path_factory.mktemp("initial") / "small.safetensors"
    save_checkpoint(DAFusion(SMALL_ARCHITECTURES["fast"]), path, {"samples": 1000})
    return str(path)


@pytest.fixture(scope="module")
def finished_run(initial_model, tmp_path_factory):
    """The directory and the command of a finished run with a companion."""
    directory = tmp_path_factory.mktemp("run")
    command = ["train", "--out", str(directory), "--init", initial_model, "--samples", "4", *COMMON_OPTIONS]
    command += ["--companion", initial_model, "--companion-steps", "2", "--mask-dice-weight", "7"]
    assert main(command) == 0
    return directory, command


def read_curves(directory):
    return [json.loads(line) for line in (directory / "curves.jsonl").read_text().splitlines()]


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def stop_after_file_appears(command, path, signal_number):
    with subprocess.Popen([sys.executable, "-m", "da_fusion_ros", *command], start_new_session=True) as process:
        while not path.exists() and process.poll() is None:
            time.sleep(0.1)
        os.killpg(process.pid, signal_number)
    return process.returncode


def test_killed_run_resumes_from_its_last_checkpoint(initial_model, tmp_path):
    command = ["train", "--out", str(tmp_path), "--init", initial_model, "--save-minutes", "0", *COMMON_OPTIONS]
    stop_after_file_appears(command, tmp_path / "model.safetensors", signal.SIGKILL)
    seen = Checkpoint.open(tmp_path / "state.safetensors").training["seen"]
    (tmp_path / "config.json").unlink()  # Run directories of version 0.1 have none.
    assert main([*command, "--samples", str(seen + 4)]) == 0
    assert Checkpoint.open(tmp_path / "model.safetensors").training == {"samples": 1000 + seen + 4}
    assert load_extras(Checkpoint.open(tmp_path / "state.safetensors"))["0/0/step"] == seen / 2 + 2
    assert read_curves(tmp_path)[-1]["samples"] == 1000 + seen + 4
    assert main(["train", "--out", str(tmp_path), "--preset", "paper"]) == 1


def test_sigterm_saves_a_checkpoint(initial_model, tmp_path):
    command = ["train", "--out", str(tmp_path), "--init", initial_model, *COMMON_OPTIONS]
    assert stop_after_file_appears(command, tmp_path / "curves.jsonl", signal.SIGTERM) == 130
    assert Checkpoint.open(tmp_path / "model.safetensors").training["samples"] == read_curves(tmp_path)[-1]["samples"]


def test_run_saves_its_config_and_a_curve_for_each_loss_term(finished_run):
    directory, _ = finished_run
    config = json.loads((directory / "config.json").read_text())
    assert (config["mask_dice_weight"], config["samples"], config["data"]) == (7, 4, [])
    events = EventAccumulator(str(directory / "tensorboard")).Reload()
    (point,) = read_curves(directory)
    for name in ("loss", "mask_bce", "mask_dice", "auxiliary_mask", "interior", "centroid", "iou"):
        (event,) = events.Scalars(name)
        assert (event.step, event.value) == pytest.approx((1004, point[name]), abs=1e-4)


def test_companion_takes_its_own_number_of_steps(finished_run):
    directory, _ = finished_run
    assert load_extras(Checkpoint.open(directory / "state.safetensors"))["0/0/step"] == 2
    assert load_extras(Checkpoint.open(directory / "companion" / "state.safetensors"))["0/0/step"] == 4
    assert Checkpoint.open(directory / "companion" / "model.safetensors").has_ranges


def test_repeating_a_finished_run_changes_no_file(finished_run, capsys):
    directory, command = finished_run
    expected = read_files(directory)
    assert main(command) == 0
    assert "already complete" in capsys.readouterr().out
    assert main([*command, "--rate", "0.5"]) == 1
    assert "rate=0.0, not 0.5" in capsys.readouterr().err
    assert read_files(directory) == expected


def test_two_processes_fine_tune_on_a_frame_directory(initial_model, tmp_path):
    assert main(["synth", "--out", str(tmp_path / "data"), "--count", "2", "--width", "120", "--height", "160"]) == 0
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
    options = ["--init", initial_model, "--data", tmp_path / "data", "--data-share", "1", "--samples", "12"]
    command = [*launcher, "-m", "da_fusion_ros", "train", "--out", tmp_path / "run", *options, *COMMON_OPTIONS]
    subprocess.run(command, check=True, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"})
    assert load_extras(Checkpoint.open(tmp_path / "run" / "state.safetensors"))["0/0/step"] == 3
    assert [point["samples"] for point in read_curves(tmp_path / "run")] == [1012]


def test_shipped_weights_train_at_the_size_of_another_preset(tmp_path):
    command = ["train", "--init", "fast", "--preset", "accurate", "--samples", "2", "--out", str(tmp_path)]
    assert main([*command, *COMMON_OPTIONS]) == 0
    trained = Checkpoint.open(tmp_path / "model.safetensors")
    assert trained.architecture == PRESETS["accurate"]
    assert trained.has_ranges


def test_corrupt_frame_ends_the_run_with_a_checkpoint(initial_model, tmp_path, monkeypatch, capsys):
    refill = SampleBuffer.refill

    def fail_after_first_refill(buffer, min_count, max_count):
        if buffer.received_count:
            raise InputError("frame 7 is corrupt")
        refill(buffer, min_count, max_count)

    monkeypatch.setattr(SampleBuffer, "refill", fail_after_first_refill)
    assert main(["train", "--out", str(tmp_path), "--init", initial_model, "--samples", "4", *COMMON_OPTIONS]) == 1
    assert "frame 7 is corrupt" in capsys.readouterr().err
    assert Checkpoint.open(tmp_path / "model.safetensors").training == {"samples": 1004}


def test_unlabelled_data_is_rejected(initial_model, tmp_path, capsys):
    main(["synth", "--out", str(tmp_path / "data"), "--count", "1", "--width", "96", "--height", "64"])
    (tmp_path / "data" / "label" / "000000.png").unlink()
    options = ["--init", initial_model, "--data", str(tmp_path / "data"), *COMMON_OPTIONS]
    assert main(["train", "--out", str(tmp_path / "run"), *options]) == 1
    assert "label" in capsys.readouterr().err.splitlines()[-1]
