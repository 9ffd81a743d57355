import json
from dataclasses import replace

import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks, segment_blocks

from da_fusion_ros import Settings
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.serialization import deserialize_status, serialize_status

ROW = [Block((-0.2, 0, 0), (0.03, 0.03, 0.03)), Block((0, 0, 0)), Block((0.15, 0, 0), (0.06, 0.25, 0.2))]


@pytest.mark.parametrize(
    ("settings", "label", "value", "limit"),
    [
        ({"min_depth": 0.6}, 3, 0.5, 0.6),
        ({"max_depth": 0.66}, 1, 0.67, 0.66),
        ({"min_size": 0.05}, 1, 0.03, 0.05),
        ({"max_size": 0.21}, 3, 0.25, 0.21),
        ({"workspace": "-0.1 1 -1 1 0 1"}, 1, 0, 0.5),
        ({"excluded": "-0.1 0.1 -1 1 0 1"}, 2, 1, 0.5),
    ],
)
def test_rejected_object_has_reason_value_limit_and_mask(settings, label, value, limit):
    (rejected,) = segment_blocks(ROW, **settings).rejected
    assert [rejected.reason] == list(settings)
    assert rejected.value == pytest.approx(value, abs=0.003)
    assert rejected.limit == limit
    assert np.array_equal(rejected.mask, render_blocks(ROW)[1].labels == label)


@pytest.mark.parametrize(
    ("blocks", "settings", "expected"),
    [
        ([], {}, "no objects"),
        (ROW, {}, "3 objects"),
        (ROW, {"workspace": "-1 1 -1 1 -1 -0.1"}, "3 objects, all outside the workspace"),
        (ROW[1:2], {"max_depth": 0.5}, "1 object, farther than max_depth (0.650 m, limit 0.5 m)"),
        (ROW, {"min_depth": 0.6}, "2 objects, and 1 rejected: 1 nearer than min_depth (0.500 m, limit 0.6 m)"),
        (
            ROW,
            {"workspace": "-0.1 1 -1 1 0 1", "excluded": "-1 1 -1 1 0 1"},
            "3 objects, all rejected: 1 outside the workspace, 2 in an excluded box",
        ),
    ],
)
def test_summary_names_counts_and_reasons(blocks, settings, expected):
    assert segment_blocks(blocks, **settings).summary == expected


def test_size_filter_measures_the_whole_object_beyond_the_workspace():
    (rejected,) = segment_blocks(ROW[2:], workspace="-1 1 -0.09 0.09 0 1", max_size=0.22).rejected
    assert rejected.value == pytest.approx(0.25, abs=0.003)


def test_result_reports_the_query_limit():
    frame, masks = render_blocks(ROW)
    result = build_segmentation(frame, replace(masks, is_truncated=True), Settings())
    assert result.is_truncated
    assert "limit" in result.summary


def test_result_reports_the_source_of_gravity():
    pose = build_camera_pose(30)
    frame, masks = render_blocks(ROW, pose)
    from_plane = build_segmentation(frame, masks, Settings())
    assert from_plane.gravity_source == "dominant_plane"
    assert from_plane.gravity == pytest.approx(-pose[2, :3], abs=1e-6)
    assert build_segmentation(frame, masks, Settings(), gravity=(0, 2, 0)).gravity_source == "given"
    without_plane = build_segmentation(frame, replace(masks, plane=masks.plane * 0), Settings())
    assert without_plane.gravity_source == "optical_axis"
    assert not any(found.unreliable_depth for found in without_plane.objects)


def test_status_survives_a_json_round_trip():
    result = segment_blocks(ROW, max_size=0.21, workspace="-0.1 1 -1 1 0 1")
    restored = replace(result, **deserialize_status(json.loads(json.dumps(serialize_status(result)))))
    assert serialize_status(restored) == serialize_status(result)
    assert [rejected.mask for rejected in restored.rejected] == [None, None]
