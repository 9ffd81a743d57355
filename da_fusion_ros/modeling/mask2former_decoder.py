"""Mask2Former's masked-attention transformer decoder with learned queries, as in the DA-Fusion paper."""

import torch
from torch import Tensor, nn

from da_fusion_ros.modeling.layers import Attention, FeedForward, PositionEmbedding, flatten_to_tokens
from da_fusion_ros.modeling.mask_decoder import DecoderOutput, compute_attention_mask
from da_fusion_ros.modeling.mask_head import Mask2FormerHead
from da_fusion_ros.modeling.presets import Architecture

FEED_FORWARD_EXPANSION = 8
MEMORY_LEVELS = (3, 2, 1)
"""The indices of the levels that successive layers attend to, cyclically: strides 32, 16 and 8."""


class Mask2FormerDecoder(nn.Module):
    def __init__(self, architecture: Architecture, level_width: int) -> None:
        super().__init__()
        width = architecture.width
        layer_count = architecture.decoder_layers
        self.head = Mask2FormerHead(architecture, level_width)
        self.position = PositionEmbedding(width)
        self.cross_attention = nn.ModuleList(Attention(width) for _ in range(layer_count))
        self.feed_forward = nn.ModuleList(FeedForward(width, FEED_FORWARD_EXPANSION) for _ in range(layer_count))
        self.queries = nn.Parameter(torch.randn(1, architecture.queries, width))
        self.self_attention = nn.ModuleList(Attention(width) for _ in range(layer_count))

    def forward(self, levels: list[Tensor], stems: list[Tensor], training_anchors: Tensor | None) -> DecoderOutput:
        """Decode the pixel decoder's levels. The other arguments, those of `AnchoredMaskDecoder`, are unused."""
        pixels = self.head.compute_pixel_features(levels[0])
        memories = [flatten_to_tokens(levels[i]) + self.position.embed_cells(levels[i]) for i in MEMORY_LEVELS]
        memory_pixels = [pixels.downsample_features(2**i) for i in MEMORY_LEVELS]
        queries = self.queries.expand(levels[0].shape[0], -1, -1)
        predictions = [self.head(queries)]
        layers = zip(self.cross_attention, self.self_attention, self.feed_forward, strict=True)
        for layer_index, (cross_attention, self_attention, feed_forward) in enumerate(layers):
            memory_index = layer_index % len(MEMORY_LEVELS)
            kernels, _ = predictions[-1]
            attention_mask = compute_attention_mask(memory_pixels[memory_index], kernels)
            queries = cross_attention(queries, memories[memory_index], attention_mask)
            queries = self_attention(queries, queries)
            queries = feed_forward(queries)
            predictions.append(self.head(queries))
        return DecoderOutput(pixels, predictions, interior=None, anchors=None)
