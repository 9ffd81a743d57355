"""DA-Fusion: two branches, fusion at four stages, a pixel decoder and a mask decoder."""

from typing import Any

import torch
from torch import Tensor, nn

from da_fusion_ros.geometry.hha import CHANNELS, HHA
from da_fusion_ros.geometry.hha_settings import HHASettings
from da_fusion_ros.modeling.backbones import Branch, HieraEncoder, build_branch
from da_fusion_ros.modeling.deformable_pixel_decoder import DeformablePixelDecoder
from da_fusion_ros.modeling.fusion import Fusion
from da_fusion_ros.modeling.mask2former_decoder import Mask2FormerDecoder
from da_fusion_ros.modeling.mask_decoder import AnchoredMaskDecoder, DecoderOutput
from da_fusion_ros.modeling.pixel_decoder import PyramidPixelDecoder
from da_fusion_ros.modeling.presets import STAGE_COUNT, Architecture

RGB_MEAN = 0.45
RGB_STD = 0.225


class DAFusion(nn.Module):
    def __init__(self, architecture: Architecture, hha: HHASettings | None = None, pretrained: bool = False) -> None:
        """With `pretrained`, the branches of `architecture.backbone` start from timm's weights, which it downloads."""
        super().__init__()
        self.architecture = architecture
        self.hha = HHA(architecture.size, hha or HHASettings())
        branches = _build_branches(architecture, pretrained)
        self.branches = nn.ModuleDict(branches)
        self.rgb_encoder = HieraEncoder(architecture) if architecture.rgb_backbone and "rgb" in branches else None
        pixel_decoder_class = DeformablePixelDecoder if architecture.mask2former else PyramidPixelDecoder
        self.pixel_decoder = pixel_decoder_class(architecture)
        level_widths = self.pixel_decoder.widths
        self.fusion = nn.ModuleList()
        for stage in range(STAGE_COUNT):
            backbone_widths = [branch.widths[stage - STAGE_COUNT] for branch in branches.values()]
            self.fusion.append(Fusion(architecture, stage, backbone_widths, level_widths[stage]))
        self.mask_decoder: nn.Module
        if architecture.mask2former:
            self.mask_decoder = Mask2FormerDecoder(architecture, level_widths[0])
        else:
            stem_widths = [branch.widths[0] for branch in branches.values()]
            self.mask_decoder = AnchoredMaskDecoder(architecture, level_widths[0], stem_widths)

    def forward(
        self, rgb: Tensor, depth: Tensor, rays: Tensor, anchors: Tensor | None = None
    ) -> tuple[DecoderOutput, Tensor]:
        """Return the decoder's output and the support planes (B, 4) of images at `architecture.size`.

        Args:
            rgb: (B, 3, H, W) float32 in [0, 1].
            depth: (B, 1, H, W) float32 in metres, 0 where it is missing.
            rays: (B, 2, H, W) float32, each pixel's x / z and y / z.
            anchors: (B, N, 2) x and y in [0, 1] of the queries to train. By default the network selects them.
        """
        with torch.autocast(depth.device.type, enabled=False):
            hha, plane = self.hha(depth, rays)
        stems, stages = self._encode_images({"rgb": (rgb - RGB_MEAN) / RGB_STD, "hha": hha})
        return self.mask_decoder(self.pixel_decoder(stages), stems, anchors), plane

    def _encode_images(self, images: dict[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each branch's stem features, and the four fused stages."""
        branches: list[Any] = list(self.branches.values())
        stems = []
        features = []
        for name, branch in zip(self.branches, branches, strict=True):
            stem, stage_input = branch.run_stem(images[name].contiguous(memory_format=torch.channels_last))
            stems.append(stem)
            features.append(stage_input)
        encoder_stages = self.rgb_encoder(images["rgb"]) if self.rgb_encoder else None
        stages = []
        for stage, fusion in enumerate(self.fusion):
            features = [branch.run_stage(stage, inputs) for branch, inputs in zip(branches, features, strict=True)]
            projected = [branch.project[stage](inputs) for branch, inputs in zip(branches, features, strict=True)]
            if encoder_stages:
                projected[0] = projected[0] + encoder_stages[stage]
            fused, features = fusion(projected, features)
            stages.append(fused)
        return stems, stages


def _build_branches(architecture: Architecture, pretrained: bool) -> dict[str, Branch]:
    branches: dict[str, Branch] = {}
    if architecture.inputs != "depth":
        branches["rgb"] = build_branch(architecture, 3, pretrained)
    if architecture.inputs != "rgb":
        branches["hha"] = build_branch(architecture, CHANNELS, pretrained)
    return branches
