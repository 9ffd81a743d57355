import json

import numpy as np
from blocks import Block, build_camera_pose, segment_blocks

from da_fusion_ros.scene.serialization import deserialize_objects, serialize_object

STACK = [Block((0, 0, 0), (0.2, 0.1, 0.05)), Block((0, 0, 0.05), angles=(0, 0, 30))]


def test_json_has_documented_keys():
    found = segment_blocks(STACK).objects[0]
    record = serialize_object(found, found.box)
    assert set(record) == {
        "id", "score", "depth_share", "low_depth", "truncated", "unreliable_depth", "covered_by", "carries",
        "centroid", "points", "box", "grasps", "is_pickable",
    }  # fmt: skip
    assert set(record["box"]) == {"center", "quaternion", "rotation", "size"}
    assert record["points"] == len(found.cloud)
    np.testing.assert_allclose(record["centroid"], found.cloud.points.mean(0, float), atol=1e-12)


def test_round_trip_preserves_objects_and_ignores_unknown_keys():
    result = segment_blocks(STACK)
    records = [serialize_object(found, found.box) for found in result.objects]
    text = json.dumps([record | {"unknown": 1} for record in records])
    objects = deserialize_objects(json.loads(text), result.scene, result.labels)
    assert [serialize_object(found, found.box) for found in objects] == records
    assert objects[1].carries == (2,)


def test_grasps_are_serialized_in_the_output_frame():
    pose = build_camera_pose()
    result = segment_blocks([Block((0, 0, 0)), Block((0.15, 0, 0), (0.02, 0.02, 0.02))], gripper="suction")
    records = json.loads(json.dumps([serialize_object(result.find(id), None, pose) for id in (1, 2)]))
    large, small = deserialize_objects(records, result.scene, result.labels)
    assert (large.is_pickable, small.is_pickable) == (True, False)
    for received, grasp in zip(large.grasps, result.find(1).grasps, strict=True):
        np.testing.assert_array_equal(received.pose, pose @ grasp.pose)
        np.testing.assert_array_equal(received.pregrasp_pose, pose @ grasp.pregrasp_pose)
        assert (received.quality, received.width) == (grasp.quality, grasp.width)
    assert serialize_object(result.target, None, with_grasps=False)["grasps"] == []
