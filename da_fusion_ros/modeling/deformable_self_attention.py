"""DS, the deformable self-attention block: equations 1-7 of the DA-Fusion paper."""

from torch import Tensor, nn


class DeformableSelfAttention(nn.ModuleList):
    """One `DeformableAttention` for each branch, with which that branch attends to itself."""

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        """Update each branch's features (B, C, H, W)."""
        return [target + attention(target, target) for attention, target in zip(self, features, strict=True)]
