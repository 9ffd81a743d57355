"""The RGB and HHA branches: timm backbones, run one stage at a time so that the fusion can act between stages."""

import logging
from abc import ABC, abstractmethod
from typing import Any

import timm
from torch import Tensor, nn

from da_fusion_ros.modeling.layers import build_conv_bn
from da_fusion_ros.modeling.presets import STAGE_COUNT, Architecture

INITIAL_ENCODER_GAIN = 0.3
"""Relative to the RGB branch's features: trained weights still work when the encoder is added to them."""

logging.getLogger("timm").setLevel(logging.ERROR)  # It warns that the classifier's weights are unused.


class Branch(nn.Module, ABC):
    """The encoder of one modality. Images and features are (B, C, H, W)."""

    widths: list[int]
    """Channels of the stem's features first, and of the four stages' features last."""
    project: nn.ModuleList
    """For each stage, the normalized projection of its features to `Architecture.stage_widths`."""

    @abstractmethod
    def run_stem(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the high-resolution features for the mask head, and the input of stage 0."""

    @abstractmethod
    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        """Return the backbone's features at a stage, given that stage's input."""


class MobileNetBranch(Branch):
    def __init__(self, architecture: Architecture, in_channels: int, pretrained: bool) -> None:
        super().__init__()
        self.backbone = _create_timm_model(architecture.backbone, pretrained, features_only=True, in_chans=in_channels)
        if not (hasattr(self.backbone, "conv_stem") and hasattr(self.backbone, "blocks")):
            raise ValueError(f"its backbone, {architecture.backbone}, is neither a Swin nor a MobileNet")
        self.widths = self.backbone.feature_info.channels()
        self.project = _build_projections(self.widths, architecture)
        self._stage_boundaries = self.backbone.feature_info.get("stage")

    def run_stem(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone.act1(self.backbone.bn1(self.backbone.conv_stem(image)))
        return features, features

    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        for index in range(self._stage_boundaries[stage], self._stage_boundaries[stage + 1]):
            features = self.backbone.blocks[index](features)
        return features


class SwinBranch(Branch):
    def __init__(self, architecture: Architecture, in_channels: int, pretrained: bool) -> None:
        super().__init__()
        width, height = architecture.size
        self.backbone = _create_timm_model(
            architecture.backbone, pretrained, features_only=True, in_chans=in_channels, img_size=(height, width)
        )
        self.widths = self.backbone.feature_info.channels()
        self.project = _build_projections(self.widths, architecture)

    def run_stem(self, image: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone.patch_embed(image).permute(0, 3, 1, 2)
        return features, features

    def run_stage(self, stage: int, features: Tensor) -> Tensor:
        return self.backbone[f"layers_{stage}"](features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class HieraEncoder(nn.Module):
    """SAM 2.1's image encoder, whose features are added to the RGB branch's at each stage.

    `transformer` is initialized randomly; training loads SAM 2.1's weights into it.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.transformer = _create_timm_model(architecture.rgb_backbone, pretrained=False, num_classes=0)
        if not hasattr(self.transformer, "pos_embed_window"):
            raise ValueError(f"its rgb_backbone, {architecture.rgb_backbone}, is not a SAM 2 Hiera model")
        self.transformer.head = nn.Identity()
        self.project = nn.ModuleList()
        for stage, out_channels in zip(self.transformer.feature_info, architecture.stage_widths, strict=True):
            projection = build_conv_bn(stage["num_chs"], out_channels)
            nn.init.constant_(projection.get_parameter("1.weight"), INITIAL_ENCODER_GAIN)
            self.project.append(nn.Sequential(nn.BatchNorm2d(stage["num_chs"], affine=False), projection))

    def forward(self, image: Tensor) -> list[Tensor]:
        """Return the four stages' features (B, stage_widths[i], H, W) of a normalized image."""
        tokens = self.transformer._pos_embed(self.transformer.patch_embed(image))
        stages: list[Tensor] = []
        for index, block in enumerate(self.transformer.blocks):
            tokens = block(tokens)
            if index in self.transformer.stage_ends:
                stages.append(self.project[len(stages)](tokens.permute(0, 3, 1, 2)))
        return stages


def build_branch(architecture: Architecture, in_channels: int, pretrained: bool) -> Branch:
    """Build the branch for `architecture.backbone`. With `pretrained`, timm downloads its weights."""
    branch_class = SwinBranch if architecture.backbone.startswith("swin") else MobileNetBranch
    return branch_class(architecture, in_channels, pretrained)


def _create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    # timm would fetch a name with a source prefix, such as "hf-hub:", and names come from checkpoint files.
    if ":" in name or not timm.is_model(name):
        raise ValueError(f"its backbone, {name}, is not one of timm's own")
    return timm.create_model(name, pretrained, **options)


def _build_projections(widths: list[int], architecture: Architecture) -> nn.ModuleList:
    """Normalize every stage: some pretrained channels are 50 times the rest, and would saturate the attention."""
    return nn.ModuleList(
        nn.BatchNorm2d(out_channels) if in_channels == out_channels else build_conv_bn(in_channels, out_channels)
        for in_channels, out_channels in zip(widths[-STAGE_COUNT:], architecture.stage_widths, strict=True)
    )
