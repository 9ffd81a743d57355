"""Generated scenes as a camera would deliver them: labelled Frames with sensor noise."""

import numpy as np
import torch
from torch.nn import functional as F

from da_fusion_ros.frame import Frame
from da_fusion_ros.synth.render import View
from da_fusion_ros.synth.sensor import simulate_color_noise, simulate_depth_noise


def simulate_camera(view: View, seed: int, name: str = "") -> Frame:
    """The view through one random camera, which the seed chooses. The labels stay true."""
    grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, *view.depth.shape], align_corners=False)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        depth = simulate_depth_noise(
            torch.tensor(view.sensor_depth)[None, None], torch.tensor(view.return_strength)[None, None] / 255, grid
        )
        rgb = simulate_color_noise(torch.tensor(view.rgb).permute(2, 0, 1)[None] / 255, grid)
    color = (rgb[0].permute(1, 2, 0) * 255).round().byte().contiguous().numpy()
    return Frame(color, depth[0, 0].numpy(), view.camera.intrinsics, name, view.labels.astype(np.uint16))
