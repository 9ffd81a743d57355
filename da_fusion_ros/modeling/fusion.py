"""One stage's fusion of the branches: DS on each, two-way DC between them, and a projection of both."""

import torch
from torch import Tensor, nn

from da_fusion_ros.modeling.deformable_attention import DeformableAttention
from da_fusion_ros.modeling.deformable_cross_attention import DeformableCrossAttention
from da_fusion_ros.modeling.deformable_self_attention import DeformableSelfAttention
from da_fusion_ros.modeling.layers import build_conv_bn_relu, zero_parameters
from da_fusion_ros.modeling.presets import STAGE_COUNT, Architecture


class Fusion(nn.Module):
    def __init__(self, architecture: Architecture, stage: int, backbone_widths: list[int], out_channels: int) -> None:
        """`backbone_widths` holds the channels of each branch's backbone at this stage, before their projection."""
        super().__init__()
        width = architecture.stage_widths[stage]
        heads = architecture.attention_heads[stage]
        branch_count = len(backbone_widths)

        def build_attention_modules() -> list[DeformableAttention]:
            key_stride = architecture.key_strides[stage]
            return [DeformableAttention(width, heads, architecture.head_width, key_stride) for _ in backbone_widths]

        is_two_way = architecture.fusion == "ds+dc" and branch_count == 2
        has_self_attention = heads > 0 and architecture.fusion != "concat"
        has_cross_attention = heads > 0 and is_two_way
        self.self_attention = DeformableSelfAttention(build_attention_modules()) if has_self_attention else None
        self.cross_attention = DeformableCrossAttention(build_attention_modules()) if has_cross_attention else None
        self.project = build_conv_bn_relu(branch_count * width, out_channels)
        self.feedback = nn.ModuleList()
        if architecture.feedback and is_two_way and stage < STAGE_COUNT - 1:
            self.feedback.extend(nn.Conv2d(out_channels, backbone_width, 1) for backbone_width in backbone_widths)
            zero_parameters(self.feedback)

    def forward(self, features: list[Tensor], backbone_features: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Fuse each branch's projected `features` (B, C, H, W).

        Returns the fused features (B, out_channels, H, W), and `backbone_features` with any feedback added.
        """
        if self.self_attention is not None:
            features = self.self_attention(features)
        if self.cross_attention is not None:
            features = self.cross_attention(features)
        fused = self.project(torch.cat(features, 1))
        if self.feedback:
            pairs = zip(backbone_features, self.feedback, strict=True)
            backbone_features = [branch_features + project(fused) for branch_features, project in pairs]
        return fused, backbone_features
