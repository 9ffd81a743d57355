"""The lightweight pixel decoder: self-attention at stride 32, then a feature pyramid down to stride 4."""

from torch import Tensor, nn

from da_fusion_ros.modeling.layers import (
    Attention,
    FeedForward,
    PositionEmbedding,
    build_conv_bn_relu,
    flatten_to_tokens,
    resize_like,
    unflatten_tokens,
)
from da_fusion_ros.modeling.presets import Architecture


class PyramidPixelDecoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.widths = (width // 2, width, width, width)
        self.position = PositionEmbedding(width)
        self.attention = nn.ModuleList(Attention(width) for _ in range(architecture.encoder_layers))
        self.feed_forward = nn.ModuleList(FeedForward(width) for _ in range(architecture.encoder_layers))
        self.narrow = nn.Conv2d(width, width // 2, 1)
        self.refine = nn.ModuleList(
            nn.ModuleList(build_conv_bn_relu(channels, channels, 3) for _ in range(layer_count))
            for channels, layer_count in zip(self.widths[:-1], architecture.pyramid_depth, strict=True)
        )

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        """Map the four fused stages (B, widths[i], H, W), at strides 4 to 32, to four levels of the same shapes."""
        coarsest = stages[-1]
        tokens = flatten_to_tokens(coarsest) + self.position.embed_cells(coarsest)
        for attention, feed_forward in zip(self.attention, self.feed_forward, strict=True):
            tokens = feed_forward(attention(tokens, tokens))
        levels = [unflatten_tokens(tokens.to(coarsest.dtype), coarsest)]
        for stage in (2, 1, 0):
            coarser = self.narrow(levels[0]) if stage == 0 else levels[0]
            level = stages[stage] + resize_like(coarser, stages[stage])
            for layer in self.refine[stage].children():
                level = level + layer(level)
            levels.insert(0, level)
        return levels
