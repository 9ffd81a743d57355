"""Layers and tensor functions that several blocks of the network use."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

POSITION_OCTAVES = 4
MIN_ATTENTION_HEADS = 4
ATTENTION_HEAD_CHANNELS = 32
MASKED_LOGIT_PENALTY = 1e4
"""Subtracted from a logit to exclude it. It is finite in float16."""


def build_conv_bn(in_channels: int, out_channels: int) -> nn.Sequential:
    """Build a 1x1 convolution followed by batch normalization."""
    return nn.Sequential(nn.Conv2d(in_channels, out_channels, 1, bias=False), nn.BatchNorm2d(out_channels))


def build_conv_bn_relu(in_channels: int, out_channels: int, kernel_size: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def build_mlp(in_channels: int, hidden_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(in_channels, hidden_channels), nn.ReLU(inplace=True), nn.Linear(hidden_channels, out_channels)
    )


def zero_parameters(module: nn.Module) -> None:
    for parameter in module.parameters():
        nn.init.zeros_(parameter)


def compute_cell_centers(count: int, device: torch.device) -> Tensor:
    """Return the centers (count,) of equal cells that span [0, 1]."""
    return (torch.arange(count, device=device) + 0.5) / count


def build_cell_grid(features: Tensor) -> Tensor:
    """Return the x and y (2, H, W), in [0, 1], of the cells of a feature map (..., H, W)."""
    x = compute_cell_centers(features.shape[-1], features.device)
    y = compute_cell_centers(features.shape[-2], features.device)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def sample_features(features: Tensor, points: Tensor) -> Tensor:
    """Return bilinear samples (B, C, N) of features (B, C, H, W) at points (B, N, 2), x and y in [0, 1]."""
    return F.grid_sample(features, points[:, None] * 2 - 1, padding_mode="border", align_corners=False)[:, :, 0]


def resize_like(features: Tensor, reference: Tensor) -> Tensor:
    """Resize bilinearly to the size of `reference`, in the dtype of `features`, which autocast would widen."""
    with torch.autocast(features.device.type, enabled=False):
        return F.interpolate(features, reference.shape[-2:], mode="bilinear")


def flatten_to_tokens(features: Tensor) -> Tensor:
    """(B, C, H, W) to (B, H W, C)."""
    return features.flatten(2).transpose(1, 2)


def unflatten_tokens(tokens: Tensor, reference: Tensor) -> Tensor:
    """(B, H W, C) to (B, C, H, W), with the H and W of `reference`."""
    return tokens.transpose(1, 2).unflatten(2, reference.shape[-2:])


class PositionEmbedding(nn.Module):
    """Embeds points (..., 2) in [0, 1] as (..., width): a projection of their Fourier features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Linear(4 * POSITION_OCTAVES, width)

    def forward(self, points: Tensor) -> Tensor:
        angles = torch.cat([points * (math.pi * 2**octave) for octave in range(POSITION_OCTAVES)], -1)
        return self.project(torch.cat([angles.sin(), angles.cos()], -1))

    def embed_cells(self, features: Tensor) -> Tensor:
        """Return the embedding (1, H W, width) of the cells of a feature map (B, C, H, W)."""
        return self(flatten_to_tokens(build_cell_grid(features)[None]))


class Attention(nn.Module):
    """Multi-head attention with a residual connection, followed by layer normalization."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(MIN_ATTENTION_HEADS, width // ATTENTION_HEAD_CHANNELS)
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, queries: Tensor, memory: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        """Update queries (B, Q, C) from memory (B, N, C), where the boolean `attention_mask` (B, Q, N) is true."""
        query = self._split_heads(self.query(queries))
        key = self._split_heads(self.key(memory))
        value = self._split_heads(self.value(memory))
        bias = None
        if attention_mask is not None:
            bias = (attention_mask[:, None].to(query.dtype) - 1) * MASKED_LOGIT_PENALTY
        attended = F.scaled_dot_product_attention(query, key, value, bias)
        return self.norm(queries + self.output(attended.transpose(1, 2).flatten(2)))

    def _split_heads(self, tokens: Tensor) -> Tensor:
        """(B, N, C) to (B, heads, N, C / heads)."""
        return tokens.unflatten(2, (self.heads, -1)).transpose(1, 2)


class FeedForward(nn.Module):
    """An MLP with a residual connection, followed by layer normalization."""

    def __init__(self, width: int, expansion: int = 3) -> None:
        super().__init__()
        self.layers = build_mlp(width, expansion * width, width)
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm(tokens + self.layers(tokens))
