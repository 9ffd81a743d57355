import numpy as np
import pytest
from blocks import render_blocks

from da_fusion_ros import Intrinsics
from da_fusion_ros.scene.projection import project_points


@pytest.mark.parametrize(
    "distortion_options",
    [{}, {"distortion": (-0.2, 0.05, 0.001, 0, 0)}, {"distortion": (0.02, 0, 0, 0), "model": "equidistant"}],
)
def test_projection_inverts_rays(distortion_options):
    frame, _ = render_blocks([], camera=Intrinsics(300, 300, 199.5, 149.5, **distortion_options))
    x, y = frame.intrinsics.get_rays(400, 300)
    pixels, in_view = project_points(frame, x, y)
    assert in_view.all()
    assert np.array_equal(pixels.ravel(), np.arange(x.size))
    assert not project_points(frame, x[:, 0] - 0.02, y[:, 0])[1].any()
