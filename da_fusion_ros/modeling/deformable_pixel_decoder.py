"""Mask2Former's pixel decoder: multi-scale deformable attention over strides 8 to 32, then one step to stride 4."""

import math

import torch
from torch import Tensor, nn

from da_fusion_ros.modeling.layers import (
    FeedForward,
    PositionEmbedding,
    build_cell_grid,
    flatten_to_tokens,
    resize_like,
    sample_features,
    unflatten_tokens,
    zero_parameters,
)
from da_fusion_ros.modeling.presets import STAGE_COUNT, Architecture

HEAD_COUNT = 8
LEVEL_COUNT = 3
POINT_COUNT = 4
"""Sampling points of each head on each level."""
FEED_FORWARD_EXPANSION = 4
NORM_GROUP_COUNT = 32


class MultiScaleDeformableAttention(nn.Module):
    """Each cell takes a weighted sum of a few points around itself on every level."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(width, HEAD_COUNT * LEVEL_COUNT * POINT_COUNT * 2)
        self.weights = nn.Linear(width, HEAD_COUNT * LEVEL_COUNT * POINT_COUNT)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)
        zero_parameters(self.offsets)
        zero_parameters(self.weights)
        # Each head starts with its points in one direction, 1 to POINT_COUNT cells away.
        angles = torch.arange(HEAD_COUNT) * (2 * math.pi / HEAD_COUNT)
        directions = torch.stack([angles.cos(), angles.sin()], 1)
        initial_offsets = directions[:, None, None] * torch.arange(1, POINT_COUNT + 1)[:, None]
        self.offsets.bias = nn.Parameter(initial_offsets.expand(-1, LEVEL_COUNT, -1, -1).flatten())

    def forward(self, tokens: Tensor, position: Tensor, cell_centers: Tensor, levels: list[Tensor]) -> Tensor:
        """Update the tokens (B, N, C) of all `levels`, given their embedding (1, N, C) and centers (1, N, 2)."""
        batch_size, token_count, width = tokens.shape
        query = tokens + position
        offsets = self.offsets(query).view(batch_size, token_count, HEAD_COUNT, LEVEL_COUNT, POINT_COUNT, 2)
        offsets = offsets.transpose(1, 2).flatten(0, 1)
        weights = self.weights(query).view(batch_size, token_count, HEAD_COUNT, -1).softmax(3)
        weights = weights.transpose(1, 2).flatten(0, 1)
        samples = []
        for index, value in enumerate(split_levels(self.value(tokens), levels)):
            rows, columns = value.shape[2:]
            x, y = offsets[:, :, index].float().unbind(3)
            points = cell_centers[:, :, None] + torch.stack([x / columns, y / rows], 3)
            head_values = value.reshape(batch_size * HEAD_COUNT, -1, rows, columns)
            samples.append(sample_features(head_values, points.flatten(1, 2)).unflatten(2, (token_count, POINT_COUNT)))
        attended = (torch.cat(samples, 3) * weights[:, None]).sum(3).reshape(batch_size, width, token_count)
        return self.norm(tokens + self.output(attended.transpose(1, 2)))


def split_levels(tokens: Tensor, levels: list[Tensor]) -> list[Tensor]:
    """Split concatenated tokens (B, N, C) into feature maps with the sizes of `levels`."""
    parts = tokens.split([level.shape[2] * level.shape[3] for level in levels], 1)
    return [unflatten_tokens(part, level) for part, level in zip(parts, levels, strict=True)]


class DeformablePixelDecoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        layer_count = architecture.encoder_layers
        self.widths = (width,) * STAGE_COUNT
        self.position = PositionEmbedding(width)
        self.level = nn.Parameter(torch.randn(LEVEL_COUNT, width))
        self.attention = nn.ModuleList(MultiScaleDeformableAttention(width) for _ in range(layer_count))
        self.feed_forward = nn.ModuleList(FeedForward(width, FEED_FORWARD_EXPANSION) for _ in range(layer_count))
        self.refine = nn.Sequential(
            nn.Conv2d(width, width, 3, padding=1), nn.GroupNorm(NORM_GROUP_COUNT, width), nn.ReLU(inplace=True)
        )

    def forward(self, stages: list[Tensor]) -> list[Tensor]:
        """Map the four fused stages (B, width, H, W), at strides 4 to 32, to four levels of the same shapes."""
        finest, *levels = stages
        tokens = torch.cat([flatten_to_tokens(level) for level in levels], 1)
        cell_centers = torch.cat([flatten_to_tokens(build_cell_grid(level)[None]) for level in levels], 1)
        position = torch.cat([self.position.embed_cells(level) + self.level[i] for i, level in enumerate(levels)], 1)
        for attention, feed_forward in zip(self.attention, self.feed_forward, strict=True):
            tokens = feed_forward(attention(tokens, position, cell_centers, levels))
        levels = split_levels(tokens, levels)
        return [self.refine(finest + resize_like(levels[0], finest)), *levels]
