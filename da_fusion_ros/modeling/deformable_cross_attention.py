"""DC, the deformable cross-attention block: equations 8-14 of the DA-Fusion paper."""

from torch import Tensor, nn


class DeformableCrossAttention(nn.ModuleList):
    """Two `DeformableAttention` modules: from the RGB branch to the depth branch, and from depth to RGB."""

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Update the RGB and the depth features, each (B, C, H, W), from each other."""
        rgb, depth = features
        rgb_attention, depth_attention = self
        return [rgb + rgb_attention(rgb, depth), depth + depth_attention(depth, rgb)]
