"""Conversions between quaternions and pose matrices, against SciPy."""

import numpy as np
import pytest
from harness import get_xyz
from scipy.spatial.transform import Rotation

from da_fusion_ros.geometry.boxes import build_pose_matrix
from da_fusion_ros.ros.node.transforms import build_transform_message

TRANSLATION = (0.1, -0.2, 0.3)
QUATERNIONS = [(0, 0, 0, 1), (0, 0, 0, -1), (1, 0, 0, 0), (0.5, -0.5, 0.5, -0.5), (0.1, 0.7, -0.2, 0.68)]


@pytest.mark.parametrize("quaternion", QUATERNIONS)
def test_pose_matrix_and_transform_message_match_scipy(quaternion):
    expected_rotation = Rotation.from_quat(quaternion).as_matrix()
    pose = build_pose_matrix(TRANSLATION, quaternion)
    np.testing.assert_allclose(pose[:3, :3], expected_rotation, atol=1e-12)
    np.testing.assert_allclose(pose[:, 3], (*TRANSLATION, 1))

    message = build_transform_message(pose)
    rotation = Rotation.from_quat([*get_xyz(message.rotation), message.rotation.w])
    np.testing.assert_allclose(rotation.as_matrix(), expected_rotation, atol=1e-7)
    np.testing.assert_allclose(get_xyz(message.translation), TRANSLATION)
