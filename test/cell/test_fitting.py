import numpy as np
import pytest
from blocks import Block, build_camera_pose, render_blocks
from cell_scenes import FLOOR_HEIGHT, TOTE_CAMERA_POSE, TOTE_SIZE, build_shelf, build_tote

from da_fusion_ros.cell.fitting import ContainerKind, fit_container
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points


def get_world_corners(fit, camera_pose):
    return transform_points(camera_pose @ np.linalg.inv(fit.volume.pose), fit.volume.local_corners)


def assert_corners_match(corners, lower, upper, tolerance=0.006):
    expected = np.where(np.indices((2, 2, 2)).reshape(3, -1).T, upper, lower)
    assert np.linalg.norm(corners[:, None] - expected, axis=2).min(0).max() < tolerance


def assert_fit_is_tote(fit, camera_pose, tolerance=0.006):
    length, width, height = TOTE_SIZE
    lower = (-length / 2, -width / 2, FLOOR_HEIGHT)
    upper = (length / 2, width / 2, FLOOR_HEIGHT + height)
    assert_corners_match(get_world_corners(fit, camera_pose), lower, upper, tolerance)


@pytest.mark.parametrize(("tilt", "roll", "hidden_count"), [(0, 0, 0), (5, 35, 0), (30, 90, 1)])
def test_bin_is_fitted_from_any_view(tilt, roll, hidden_count):
    pose = build_camera_pose(tilt, roll, distance=0.85)
    fit = fit_container(render_blocks(build_tote(), pose, noise=0.002)[0], ContainerKind.BIN)
    assert_fit_is_tote(fit, pose, tolerance=0.01)
    assert len(fit.edge_only_sides) == hidden_count
    assert not fit.unmeasured_sides


def test_leaning_walls_give_a_taper():
    walls = [
        Block((0.16 * x, 0.16 * y, 0), (0.002 + 0.5 * abs(y), 0.002 + 0.5 * abs(x), 0.15), (-12 * y, 12 * x, 0))
        for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))
    ]
    volume = fit_container(render_blocks(walls, TOTE_CAMERA_POSE)[0], ContainerKind.BIN).volume
    assert np.degrees(np.arctan(volume.taper)) == pytest.approx(12, abs=1)
    assert volume.max_corner == pytest.approx((0.159, 0.159, 0.147), abs=0.006)


def test_pixels_on_both_sides_of_a_divider_select_the_whole_bin():
    frame, _ = render_blocks([*build_tote(), Block((0.08, 0, 0), (0.01, 0.3, 0.17))], TOTE_CAMERA_POSE)
    assert 2 * fit_container(frame, ContainerKind.BIN).volume.max_corner[0] == pytest.approx(0.3, abs=0.006)
    assert_fit_is_tote(fit_container(frame, ContainerKind.BIN, [(170, 150), (275, 140)]), TOTE_CAMERA_POSE)


def test_wall_out_of_view_is_reported():
    pose = build_camera_pose(distance=0.6, at=(0.12, 0, 0))
    fit = fit_container(render_blocks(build_tote(), pose)[0], ContainerKind.BIN)
    assert fit.unmeasured_sides == [2]


def test_shelf_has_its_floor_at_the_lowest_y():
    pose = build_camera_pose(tilt=84, roll=180, distance=0.75, at=(0.02, 0, 0.6))
    fit = fit_container(render_blocks(build_shelf(), pose, noise=0.001)[0], ContainerKind.SHELF, up=pose[2, :3])
    assert_corners_match(get_world_corners(fit, pose), (-0.2, -0.15, 0.5), (0.2, 0.15, 0.75), tolerance=0.01)
    axes = pose[:3, :3] @ fit.volume.pose[:3, :3].T
    assert pytest.approx(np.array([(0, 0, 1), (0, -1, 0)]), abs=0.02) == axes[:, 1:].T


@pytest.mark.parametrize("kind", ContainerKind)
def test_bare_table_is_no_container(kind):
    with pytest.raises(InputError, match=r"sides are in view|only one plane"):
        fit_container(render_blocks([], noise=0.001)[0], kind)


def test_pixel_outside_the_image_is_refused():
    with pytest.raises(InputError, match="pixel 400 10 is outside the 400x300 image"):
        fit_container(render_blocks([])[0], ContainerKind.BIN, [(400, 10)])
