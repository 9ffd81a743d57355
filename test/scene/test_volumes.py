import numpy as np
import pytest
from blocks import Block, build_camera_pose, segment_blocks

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.volumes import locate_volumes
from da_fusion_ros.settings import Volume

POSE = build_camera_pose(35, 20)


@pytest.mark.parametrize("angles", [(0, 0, 0), (0, 0, 25), (0, 0, 90), (20, 0, 40)])
@pytest.mark.parametrize("limits", [(-1, 0.04, -1, 1, -1, 1), (-1, 0.06, -0.05, 1, 0.02, np.inf)])
def test_cloud_and_box_stay_inside_the_workspace(angles, limits):
    blocks = [Block((0, 0, 0.01), (0.16, 0.08, 0.06), angles)]
    result = segment_blocks(blocks, POSE, poses={"base": POSE}, workspace=" ".join(map(str, ("base", *limits))))
    (found,) = result.objects
    box = found.box.transformed(POSE)
    for points in (transform_points(POSE, found.points), box.corners):
        assert (points >= np.array(limits[::2]) - 1e-6).all()
        assert (points <= np.array(limits[1::2]) + 1e-6).all()
    assert box.size[0] >= box.size[1]
    assert np.linalg.det(box.rotation) == pytest.approx(1)
    assert box.size.prod() > 0.2 * np.prod(blocks[0].size)
    assert len(result.scene) == len(segment_blocks(blocks, POSE).scene)


def test_object_across_two_workspace_boxes_is_clipped_only_at_outer_faces():
    workspace = "base -1 0 -1 1 0.01 1; base 0 1 -1 1 0.01 1"
    found = segment_blocks([Block((0, 0, 0))], POSE, poses={"base": POSE}, workspace=workspace).target
    assert found.box.size == pytest.approx([0.1, 0.06, 0.04], abs=0.003)
    assert not found.truncated


def test_posed_and_tapered_box_contains_points_in_its_own_axes():
    text = "base_link -0.2 0.2 -0.1 0.1 0 0.1 at 1 0 0 0 0 0.70711 0.70711 taper 30"
    volumes = Volume.parse(text, "workspace")
    assert Volume.parse(str(volumes[0]), "workspace") == volumes
    (volume,) = locate_volumes(volumes, {"base_link": np.eye(4)})
    points = np.array([(1, 0.19, 0.001), (1, 0.21, 0.001), (1, 0.25, 0.099), (1.15, 0, 0.099), (1.17, 0, 0.099)])
    assert volume.contains_points(points).tolist() == [True, False, True, True, False]


def test_walls_enclose_the_interior_without_entering_it():
    (volume,) = locate_volumes(Volume.parse("-0.2 0.2 -0.1 0.1 0 0.1 at 0 0 1 1 0 0 0 taper 10", "workspace"), {})
    points = np.random.default_rng(0).uniform((-0.3, -0.2, 0.91), (0.3, 0.2, 1.1), (20000, 3))
    is_in_wall = np.any(
        [(np.abs((points - wall.center) @ wall.rotation) <= wall.size / 2).all(1) for wall in volume.build_walls(0.02)],
        axis=0,
    )
    is_inside = volume.contains_points(points)
    assert not (is_in_wall & is_inside).any()
    assert is_in_wall[volume.padded(0.003).contains_points(points) & ~is_inside].mean() > 0.98


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("at 0 0 0", "at must be used as in"),
        ("at 0 0 0 0 0 0 2", "quaternion must have length 1"),
        ("at 500 0 0 0 0 0 1", "in metres"),
        ("taper 60", "between 0 and 40 degrees"),
    ],
)
def test_invalid_pose_or_taper_is_refused(suffix, message):
    with pytest.raises(InputError, match=message):
        Volume.parse(f"0 1 0 1 0 1 {suffix}", "workspace")
