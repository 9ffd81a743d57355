from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, render_blocks

from da_fusion_ros.cli import capture, main
from da_fusion_ros.labeling import capture_directory
from da_fusion_ros.labeling.capture_directory import CaptureDirectory
from da_fusion_ros.labeling.selection import FrameSelector, Thumbnail
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.directory import write_frame_directory

FRAMES = [render_blocks([Block((x, 0, 0))])[0] for x in (-0.1, 0, 0.1)]


def add_noise(frame):
    random = np.random.default_rng(0)
    rgb = (1.15 * frame.rgb + random.normal(0, 6, frame.rgb.shape)).clip(0, 255).astype(np.uint8)
    depth = frame.depth + random.normal(0, 0.003, frame.depth.shape).astype(np.float32)
    return replace(frame, rgb=rgb, depth=depth * (random.random(depth.shape) > 0.05))


def read_images(directory):
    return {path: path.read_bytes() for path in directory.rglob("*.png")}


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """Two scenes and a noisy copy of the first. A depth threshold replaces the model."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capture, "_load_draft_predictor", lambda args: lambda frame: np.uint16(frame.depth < 0.68))
    write_frame_directory(tmp_path / "recording", [*FRAMES[:2], add_noise(FRAMES[0])])
    return tmp_path / "recording"


def test_capture_skips_duplicates_and_appends(recording, tmp_path, capsys):
    assert main(["capture", "recording", "--out", "out", "--frames", "1"]) == 0
    expected = read_images(tmp_path / "out")
    assert main(["capture", "recording", "--out", "out"]) == 0
    assert "1 frames saved, 2 near-duplicates" in capsys.readouterr().out.splitlines()[-1]
    assert expected.items() < read_images(tmp_path / "out").items()
    source = open_files("out")
    for frame, original in zip(source, FRAMES[:2], strict=True):
        assert np.array_equal(frame.rgb, original.rgb)
        assert np.array_equal(frame.depth_mm, original.depth_mm)
        assert frame.intrinsics == original.intrinsics
        assert frame.labels is None
        assert source.read_draft(frame).any()


@pytest.mark.parametrize("command", ["evaluate out", "train --data out --out run"])
def test_drafts_are_not_ground_truth(recording, capsys, command):
    main(["capture", "recording", "--out", "out"])
    assert main(command.split()) == 1
    assert "only draft labels" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("recording --out recording", "was not written by a capture"),
        ("recording --out out --frames 0", "--frames must be at least 1"),
        ("recording --out out --camera realsense", "apply only to the input `topics`"),
        ("topics --out out --fps 5", "--fps does not apply to topics"),
        ("recording --out out --still 2", "never at rest"),
    ],
)
def test_invalid_capture_writes_no_image(recording, tmp_path, capsys, options, message):
    expected = read_images(tmp_path)
    assert main(["capture", *options.split()]) == 1
    assert message in capsys.readouterr().err
    assert read_images(tmp_path) == expected


@pytest.mark.parametrize(
    "block", [Block((0.2, 0, 0), (0.03, 0.03, 0.015), color=(120, 120, 120)), Block((0.2, 0, 0), (0.03, 0.03, 0.001))]
)
def test_small_change_of_depth_or_color_is_not_a_duplicate(block):
    frames = [render_blocks([])[0], add_noise(render_blocks([block])[0])]
    first, second = map(Thumbnail.from_frame, frames)
    assert not first.matches(second)


def test_scene_is_selected_once_it_is_at_rest():
    selector = FrameSelector(still_count=2)
    assert [selector.select_frame(FRAMES[index]) for index in (0, 0, 1, 1, 1)] == [False, False, False, False, True]


def test_concurrent_writers_lose_no_frame(tmp_path):
    with ThreadPoolExecutor(3) as executor:
        names = list(executor.map(lambda frame: CaptureDirectory(tmp_path, {}).append_frame(frame, None), FRAMES * 2))
    assert [frame.name for frame in open_files(tmp_path)] == sorted(set(names))
    assert len(set(names)) == len(FRAMES)


def test_interrupted_write_leaves_no_partial_frame(tmp_path, monkeypatch):
    write_image = capture_directory.write_image

    def interrupt_color_image(path, image):
        if image.ndim == 3:
            raise KeyboardInterrupt
        write_image(path, image)

    monkeypatch.setattr(capture_directory, "write_image", interrupt_color_image)
    with pytest.raises(KeyboardInterrupt):
        CaptureDirectory(tmp_path, {}).append_frame(FRAMES[0], None)
    assert not read_images(tmp_path)
