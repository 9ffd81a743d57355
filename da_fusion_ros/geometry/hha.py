"""HHA for a robot's working range: disparity, height above the support plane and angle to its normal, as floats."""

import torch
from torch import Tensor, nn

from da_fusion_ros.geometry.hha_settings import HHASettings
from da_fusion_ros.geometry.normals import compute_normals
from da_fusion_ros.geometry.plane import SupportPlane

CHANNELS = 6
MAX_RELATIVE_DISPARITY = 1.5
DISPARITY_GAIN = 3
HEIGHT_GAIN = 0.5


class HHA(nn.Module):
    """Encodes depth images of one size, (width, height)."""

    def __init__(self, size: tuple[int, int], settings: HHASettings) -> None:
        super().__init__()
        self.settings = settings
        self.support = SupportPlane(size, settings.plane_tolerance)

    def forward(self, depth: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
        """Return the encoding (B, 6, H, W) and the planes (B, 4) of depth (B, 1, H, W) in metres and rays (B, 2, H, W).

        The channels are: 3 (disparity / the typical disparity - 1); asinh(height / height_unit) / 2; the cosine of the
        angle to the plane's normal; the normal's x and y; and 1 for valid depth. All are 0 where depth is missing.
        """
        settings = self.settings
        valid = ((depth > settings.nearest) & (depth < settings.farthest)).float()
        depth = depth * valid
        plane, typical_depth = self.support(depth, rays)
        a, b, c, d = plane[:, :, None, None, None].unbind(1)

        disparity = valid / depth.clamp(min=settings.nearest)
        relative_disparity = disparity * typical_depth[:, None, None, None] - 1
        encoded_disparity = relative_disparity.clamp(max=MAX_RELATIVE_DISPARITY) * DISPARITY_GAIN

        height = depth * (a * rays[:, :1] + b * rays[:, 1:] + c) + d
        height = height.clamp(-settings.height_limit, settings.height_limit)
        encoded_height = _compute_asinh(height / settings.height_unit) * HEIGHT_GAIN

        normals = compute_normals(disparity, valid, rays)
        cosine = a * normals[:, :1] + b * normals[:, 1:2] + c * normals[:, 2:]
        return torch.cat([encoded_disparity * valid, encoded_height * valid, cosine, normals[:, :2], valid], 1), plane


def _compute_asinh(values: Tensor) -> Tensor:
    """`torch.asinh`, from operators that every runtime supports."""
    return (values + (values * values + 1).sqrt()).log()
