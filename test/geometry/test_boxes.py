import numpy as np
import pytest
from blocks import make_rotation
from scipy.spatial.transform import Rotation

from da_fusion_ros import Box


def test_quaternion_matches_scipy():
    for rotation in [np.eye(3), make_rotation(x=180), *Rotation.random(20, 0).as_matrix()]:
        quaternion = Box(np.zeros(3), rotation, np.ones(3)).quaternion
        assert np.allclose(Rotation.from_quat(quaternion).as_matrix(), rotation, atol=1e-5)
        assert np.linalg.norm(quaternion) == pytest.approx(1)
