import json
from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks
from cell_scenes import FLOOR_HEIGHT, TOTE_CAMERA_POSE, build_tote, fit_cell, move_blocks

from da_fusion_ros.cell.reference import merge_frames, read_reference
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.serialization import deserialize_status, serialize_status

DIVIDER = Block((0.1, 0, FLOOR_HEIGHT), (0.012, 0.3, 0.08), color=(200, 200, 40))
LINER = Block((-0.12, 0.05, FLOOR_HEIGHT), (0.12, 0.12, 0.002), color=(40, 200, 200))
FIXTURES = [DIVIDER, LINER, *build_tote()]
CARTON = Block((0.02, -0.07, FLOOR_HEIGHT), (0.08, 0.06, 0.04))
SHEET = Block((-0.1, -0.08, FLOOR_HEIGHT), (0.07, 0.05, 0.0005), color=(40, 40, 200))


@pytest.fixture(scope="module")
def cell_settings(tmp_path_factory):
    return fit_cell(tmp_path_factory.mktemp("cell"), FIXTURES, pixels=[(190, 150), (280, 140)])


@pytest.fixture
def segment_scene(segment_with_masks, cell_settings):
    def segment(blocks, pose=TOTE_CAMERA_POSE, edit=None, has_masks=True, **settings):
        frame, masks = render_blocks(blocks, pose, noise=0.0015)
        if edit:
            edit(frame, masks)
        if not has_masks:
            masks = Masks(np.zeros_like(masks.labels), masks.scores[:0], masks.plane)
        return segment_with_masks(frame, masks, {"base_link": pose}, **cell_settings | settings)

    return segment


def get_reasons(result):
    return sorted(rejected.reason for rejected in result.rejected)


def test_divider_and_liner_are_rejected_and_the_container_is_empty(segment_scene):
    result = segment_scene(FIXTURES)
    assert result.is_empty
    assert result.summary == "2 objects, all part of the empty container; the container is empty"
    assert deserialize_status(json.loads(json.dumps(serialize_status(result))))["container"] == result.container


def test_dimmer_light_and_a_soft_shadow_change_nothing(segment_scene):
    def dim_image(frame, masks):
        frame.rgb[:] = frame.rgb * np.linspace(0.55, 0.9, frame.rgb.shape[1])[:, None]

    assert segment_scene(FIXTURES, edit=dim_image).is_empty


def test_object_is_reported_beside_the_fixtures(segment_scene):
    result = segment_scene([CARTON, *FIXTURES])
    assert [found.id for found in result.objects] == [1]
    assert get_reasons(result) == ["reference", "reference"]
    assert result.container.state == "occupied"


@pytest.mark.parametrize(("block", "state"), [(CARTON, "occupied"), (SHEET, "uncertain")])
def test_object_that_the_model_misses_prevents_empty(segment_scene, block, state):
    result = segment_scene([block, *FIXTURES], has_masks=False)
    assert result.container.state == state
    assert "differs from the reference at pixel" in result.summary


def test_flat_object_is_listed_and_then_reported_last(segment_scene):
    result = segment_scene([SHEET, CARTON, *FIXTURES])
    assert [found.id for found in result.objects] == [2]
    assert get_reasons(result) == ["flat", "reference", "reference"]
    result = segment_scene([SHEET, *FIXTURES])
    assert [found.id for found in result.objects] == [1]
    assert not result.is_empty


def test_reflection_below_the_floor_is_no_object(segment_scene):
    def mirror_sheet(frame, masks):
        frame.depth[masks.labels == 1] += 0.03

    result = segment_scene([SHEET, CARTON, *FIXTURES], edit=mirror_sheet)
    assert [found.id for found in result.objects] == [2]


def test_object_without_depth_prevents_empty(segment_scene):
    def remove_depth(frame, masks):
        frame.depth[masks.labels == 1] = 0

    glass = replace(CARTON, color=(120, 120, 120))
    assert "depth is missing" in segment_scene([glass, *FIXTURES], edit=remove_depth, has_masks=False).summary
    assert segment_scene([glass, *FIXTURES], edit=remove_depth).objects[0].low_depth


def test_hidden_floor_prevents_empty(segment_scene):
    occluder = Block((0, 0, 0.4), (0.08, 0.5, 0.03), is_background=True)
    result = segment_scene([*FIXTURES, occluder])
    assert result.container.state == "uncertain"
    assert "of its floor is hidden" in result.summary


@pytest.mark.parametrize(("offset", "yaw"), [((0.012, 0), 0), ((0.04, -0.03), 4), ((0, 0.06), -6)])
@pytest.mark.parametrize("contents", [[], [CARTON]])
def test_moved_tote_is_followed(segment_scene, offset, yaw, contents):
    result = segment_scene(move_blocks([*contents, *FIXTURES], offset, yaw))
    assert len(result.objects) == len(contents)
    assert result.is_empty == (not contents)
    assert "has moved by" in result.summary
    origin = transform_points(TOTE_CAMERA_POSE, np.linalg.inv(result.workspace[0].pose)[:3, 3])
    assert origin == pytest.approx((*offset, FLOOR_HEIGHT), abs=0.005)


def test_moved_camera_is_no_moved_tote(segment_scene):
    result = segment_scene(FIXTURES, build_camera_pose(tilt=-6, roll=60, distance=0.95, at=(0.03, 0, 0)))
    assert result.is_empty
    assert result.container.displacement == 0


@pytest.mark.parametrize(
    "blocks",
    [[], build_tote(size=(0.35, 0.3, 0.15)), build_tote(size=(0.45, 0.3, 0.06)), build_tote((0.25, 0.1))],
    ids=["removed", "shorter", "lower", "far"],
)
def test_other_container_is_an_error(segment_scene, blocks):
    with pytest.raises(InputError, match="the bin no longer matches the reference"):
        segment_scene(blocks)


def test_reference_needs_the_pose_in_its_frame(segment_with_masks, cell_settings):
    with pytest.raises(InputError, match="the reference is in frame 'base_link'"):
        segment_with_masks(*render_blocks([]), {}, reference=cell_settings["reference"])


def test_invalid_reference_files_are_refused(tmp_path, cell_settings):
    path = tmp_path / "reference.npz"
    with pytest.raises(InputError, match="there is no file"):
        read_reference(path)
    with np.load(cell_settings["reference"]) as arrays:
        np.savez(path, **dict(arrays) | {"metadata": json.dumps({"version": 2})})
    with pytest.raises(InputError, match="has version 2, and this release reads 1"):
        read_reference(path)
    for content in (path.read_bytes()[:5000], b"workspace: 1", b""):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is corrupt"):
            read_reference(path)


def test_merged_depth_is_the_median_of_the_measurements():
    frame, _ = render_blocks([])
    frames = [replace(frame, depth=frame.depth + offset) for offset in np.float32([0, 0.002, 0.01])]
    frames[0].depth[0, :2] = 0
    frames[1].depth[0, 0] = 0
    assert merge_frames(frames).depth[0, :3] == pytest.approx((0, 0.71, 0.702))
    with pytest.raises(InputError, match="show different scenes"):
        merge_frames([frame, render_blocks(build_tote())[0]])
