import numpy as np
import pytest
from blocks import build_camera_pose, render_blocks
from cell_scenes import build_pose, build_shelf, build_tote

from da_fusion_ros.cell.hand_eye import (
    BODY_FROM_OPTICAL,
    HALF_TURN,
    check_support,
    describe_unseen_workspace,
    measure_scene_motion,
)
from da_fusion_ros.geometry.boxes import build_pose_matrix, compute_quaternion
from da_fusion_ros.scene.volumes import locate_volumes
from da_fusion_ros.settings import Volume

POSE = build_pose((0.6, 0, 0.1), (0, 0, 0.7)) @ build_camera_pose(tilt=25, roll=20)
FRAME, _ = render_blocks([], build_camera_pose(tilt=25, roll=20), noise=0.001)


def test_body_frame_looks_along_x_with_z_up():
    assert pytest.approx(np.array([(0, 0, -1), (1, 0, 0)])) == BODY_FROM_OPTICAL[:3, 1:3].T


def test_support_has_its_height_and_tilt():
    support = check_support(FRAME, POSE, POSE)
    assert (support.height, support.tilt) == pytest.approx((0.1, 0), abs=0.05)
    assert support.height == pytest.approx(0.1, abs=0.001)
    assert not support.mistakes
    assert check_support(FRAME, build_pose((0, 0, 0), (np.radians(3), 0, 0)) @ POSE).tilt == pytest.approx(3, abs=0.1)


@pytest.mark.parametrize(
    ("calibration", "mistake"),
    [
        (POSE @ BODY_FROM_OPTICAL, "the optical frame's pose is given for the camera's base"),
        (POSE @ BODY_FROM_OPTICAL.T, "the pose of the camera's base is given for its optical frame"),
        (np.linalg.inv(POSE), "the calibration is inverted"),
        (
            build_pose_matrix(POSE[:3, 3], np.roll(compute_quaternion(POSE[:3, :3]), 1)),
            "the quaternion is in the order W X Y Z",
        ),
    ],
)
def test_common_mistake_is_named(calibration, mistake):
    assert check_support(FRAME, calibration, calibration).mistakes == [mistake]


def test_shelf_board_is_the_support():
    pose = build_camera_pose(tilt=80, distance=0.45, at=(0, 0, 0.6))
    support = check_support(render_blocks(build_shelf(), pose)[0], pose)
    assert not support.is_largest
    assert support.height == pytest.approx(0.5, abs=0.002)


@pytest.mark.parametrize(
    ("pose", "expected"), [(POSE, None), (HALF_TURN @ POSE, "UR's base"), (build_pose((0, 3, 0)) @ POSE, "looks at")]
)
def test_workspace_out_of_view_is_explained(pose, expected):
    workspace = locate_volumes(Volume.parse("base_link 0.4 0.8 -0.2 0.2 0.05 0.3", "workspace"), {"base_link": pose})
    problem = describe_unseen_workspace(FRAME, workspace, pose)
    assert expected in problem if expected else not problem


@pytest.mark.parametrize("error", [0.0, 0.01, 0.03])
def test_calibration_error_moves_the_scene_between_views(error):
    poses = [build_camera_pose(tilt=10, roll=roll, distance=0.8) for roll in (0, 90)]
    frames = [render_blocks(build_tote(), pose, noise=0.001)[0] for pose in poses]
    motion = measure_scene_motion(frames, [pose @ build_pose((error, 0, 0)) for pose in poses])
    assert motion == pytest.approx(error * 2**0.5, abs=0.002)
