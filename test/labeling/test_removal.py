from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks

from da_fusion_ros.cli import main
from da_fusion_ros.evaluation.metric import compute_scores
from da_fusion_ros.labeling.removal import Step, label_removal_sequence
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.directory import write_frame_directory

LEFT = Block((-0.05, 0, 0), (0.1, 0.08, 0.04))
RIGHT = Block((0.05, 0, 0), (0.1, 0.08, 0.04))
TOP = Block((0, 0.03, 0.04), (0.06, 0.1, 0.03), color=(40, 40, 200))
SHEET = Block((0, -0.15, 0), (0.1, 0.06, 0.001), color=(250, 250, 250))
HAND = Block((0.18, 0.1, 0.15), (0.12, 0.1, 0.03), color=(220, 170, 140))
SEQUENCE = ([LEFT, RIGHT, TOP], [LEFT, RIGHT], [LEFT], [])


def render_sequence(scenes):
    """Return labelled frames with independent depth noise."""
    random = np.random.default_rng(0)
    frames = []
    for blocks in scenes:
        frame, masks = render_blocks(blocks)
        depth = frame.depth + random.normal(0, 0.002, frame.depth.shape).astype(np.float32)
        frames.append(replace(frame, depth=depth, labels=masks.labels))
    return frames


def label_frames(frames, ends_empty=True):
    return list(label_removal_sequence(frames, ends_empty))[::-1]


def write_sequence(directory, frames):
    write_frame_directory(directory, [replace(frame, labels=None) for frame in frames])
    return ["labels", "from-removal", str(directory), "--last-frame", "empty"]


def test_touching_and_stacked_objects_are_separated(tmp_path, capsys):
    expected_frames = render_sequence(SEQUENCE)
    command = write_sequence(tmp_path, expected_frames)
    assert main(command) == 0
    assert "3 objects in 4 frames" in capsys.readouterr().out
    source = open_files(tmp_path)
    assert source.is_removal_sequence
    for frame, expected in zip(source, expected_frames, strict=True):
        assert compute_scores(frame.labels, expected.labels, source.read_ignored_mask(frame))["overlap_f"] > 0.99
        assert np.count_nonzero(frame.labels) >= 0.75 * np.count_nonzero(expected.labels)

    assert main(command) == 1
    assert "never overwritten" in capsys.readouterr().err


def test_object_without_depth_contrast_is_ignored():
    frame, truth, step = label_frames(render_sequence([[SHEET, LEFT], [LEFT], []]))[0]
    assert step == Step.UNCHANGED
    assert truth.ignored[frame.labels == 1].all()


def test_missing_depth_on_a_removed_object_is_ignored():
    frames = render_sequence([[LEFT], []])
    frames[0].depth[145:155, 165:175] = 0
    truth = label_frames(frames)[0].truth
    assert truth.labels.any()
    assert truth.ignored[146:154, 166:174].all()


def test_hand_is_not_an_object():
    steps = label_frames(render_sequence([[LEFT], [LEFT, HAND], [LEFT], []]))
    assert [step for _, _, step in steps] == [Step.MOVED, Step.MOVED, Step.REMOVED, Step.LAST]
    frame, truth, _ = steps[1]
    assert not truth.labels[frame.labels == 2].any()


def test_object_that_slides_is_not_merged_with_the_removed_one():
    frame, truth, step = label_frames(render_sequence([[LEFT, RIGHT], [replace(RIGHT, base=(0.05, 0.04, 0))], []]))[0]
    assert step == Step.MOVED
    assert truth.ignored[frame.labels == 1].all()


def test_two_separate_removals_are_ignored():
    _, truth, step = label_frames(render_sequence([[LEFT, replace(RIGHT, base=(0.15, 0, 0))], []]))[0]
    assert step == Step.AMBIGUOUS
    assert not truth.labels.any()


def test_remaining_objects_are_not_background():
    frame, truth, _ = label_frames(render_sequence(SEQUENCE[1:3]), ends_empty=False)[0]
    assert truth.ignored[frame.labels == 1].all()
    assert truth.labels[frame.labels == 2].mean() > 0.8


@pytest.mark.parametrize(
    ("build_frames", "message"),
    [
        (lambda: render_sequence(SEQUENCE[::-1]), "no removal was found"),
        (lambda: render_sequence(SEQUENCE[:1]), "at least 2 frames"),
        (
            lambda: [render_blocks([LEFT], build_camera_pose(distance=0.8))[0], *render_sequence([[LEFT], []])],
            "must not move",
        ),
    ],
)
def test_invalid_sequence_writes_nothing(tmp_path, capsys, build_frames, message):
    assert main(write_sequence(tmp_path, build_frames())) == 1
    assert message in capsys.readouterr().err
    assert {path.name for path in tmp_path.iterdir()} == {"rgb", "depth", "camera.json"}
