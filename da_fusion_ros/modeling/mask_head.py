"""The prediction heads: each query becomes a score and a kernel, which is applied to per-pixel features."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from da_fusion_ros.modeling.layers import build_cell_grid, build_conv_bn, build_mlp, resize_like, sample_features
from da_fusion_ros.modeling.presets import Architecture

CENTER_CHANNELS = 3
CENTER_HALF_EXTENT = (4, 3)
"""Half the image's width and height, in the units of `PixelFeatures.centre`."""
SHARPNESS_INDEX = -CENTER_CHANNELS - 1
"""An anchored kernel holds the embedding's weights, the detail's weights, a sharpness and a center, in that order."""
SHARPNESS_SCALE = 4
SHARPNESS_BIAS = 0.5
LOGIT_AT_CENTER = 2
SQUARED_DISTANCE_EPSILON = 0.01
"""Keeps the gradient of the distance between two centers finite at 0."""
PIXEL_CENTER_OFFSET_SCALE = 0.5
QUERY_CENTER_OFFSET_SCALE = 0.1


def build_center_grid(features: Tensor) -> Tensor:
    """Return each cell's x and y (2, H, W), in the units of `PixelFeatures.centre`."""
    axes = zip(CENTER_HALF_EXTENT, build_cell_grid(features), strict=True)
    return torch.stack([half_extent * (2 * coordinate - 1) for half_extent, coordinate in axes])


class PixelFeatures(NamedTuple):
    """Per-pixel mask features."""

    embedding: Tensor
    """(B, E, H / 4, W / 4)."""
    centre: Tensor | None
    """(B, 3, H / 4, W / 4) float32: a point that is the same for all pixels of one object. Anchored queries only."""
    detail: Tensor | None
    """(B, D, H / 2, W / 2). Anchored queries only."""

    def map_features(self, transform: Callable[[Tensor], Tensor]) -> PixelFeatures:
        """Apply `transform` to each field that is not None."""
        center = None if self.centre is None else transform(self.centre)
        detail = None if self.detail is None else transform(self.detail)
        return PixelFeatures(transform(self.embedding), center, detail)

    def downsample_features(self, factor: int) -> PixelFeatures:
        """Average-pool the fields that `predict_coarse_masks` uses."""
        coarse = PixelFeatures(self.embedding, self.centre, None)
        return coarse.map_features(lambda features: F.avg_pool2d(features, factor, ceil_mode=True))

    def predict_coarse_masks(self, kernels: Tensor) -> Tensor:
        """Return logits (B, Q, h, w) at the embedding's size: a dot product minus the scaled distance of centers."""
        embedding_weights = kernels[..., : self.embedding.shape[1]].to(self.embedding.dtype)
        logits = embedding_weights @ self.embedding.flatten(2)
        if self.centre is not None:
            query_centers = kernels[..., -CENTER_CHANNELS:, None]
            pixel_centers = self.centre.flatten(2)[:, None]
            x, y, z = (query_centers[:, :, axis] - pixel_centers[:, :, axis] for axis in range(CENTER_CHANNELS))
            distance = (x * x + y * y + z * z + SQUARED_DISTANCE_EPSILON).sqrt()
            sharpness = SHARPNESS_SCALE * F.softplus(kernels[..., SHARPNESS_INDEX, None] + SHARPNESS_BIAS)
            logits = logits + LOGIT_AT_CENTER - sharpness * distance
        return logits.unflatten(2, self.embedding.shape[2:])

    def predict_masks(self, kernels: Tensor, points: Tensor | None = None) -> Tensor:
        """Return logits (B, Q, h, w) at the finest size, or (B, Q, N) at points (B, N, 2), x and y in [0, 1]."""
        logits = self.predict_coarse_masks(kernels)
        if points is not None:
            logits = sample_features(logits, points)
        if self.detail is None:
            return logits
        detail_weights = kernels[..., self.embedding.shape[1] : SHARPNESS_INDEX].to(self.detail.dtype)
        if points is not None:
            return logits + detail_weights @ sample_features(self.detail, points)
        detail_logits = (detail_weights @ self.detail.flatten(2)).unflatten(2, self.detail.shape[2:])
        return resize_like(logits, self.detail) + detail_logits


class AnchoredMaskHead(nn.Module):
    """The head for anchored queries, with masks at stride 2."""

    def __init__(self, architecture: Architecture, level_width: int, stem_widths: list[int]) -> None:
        super().__init__()
        width = architecture.width
        detail_width = architecture.detail_width
        hidden_width = 2 * detail_width
        self.embedding = nn.Conv2d(level_width, architecture.mask_width, 1)
        self.kernel = build_mlp(width, width, architecture.mask_width + detail_width + 1 + CENTER_CHANNELS)
        self.score = build_mlp(width, width, 1)
        self.centre = nn.Conv2d(level_width, CENTER_CHANNELS, 1)
        self.stems = nn.ModuleList(build_conv_bn(stem_width, hidden_width) for stem_width in stem_widths)
        self.narrow = nn.Conv2d(level_width, hidden_width, 1)
        self.detail = nn.Sequential(nn.ReLU(), nn.Conv2d(hidden_width, detail_width, 3, padding=1))

    def compute_pixel_features(self, level: Tensor, stems: list[Tensor]) -> PixelFeatures:
        """Take the pixel decoder's stride-4 level and each branch's stride-2 features."""
        cell_positions = F.pad(build_center_grid(level), (0, 0, 0, 0, 0, 1))  # The third coordinate is 0.
        center = cell_positions + PIXEL_CENTER_OFFSET_SCALE * self.centre(level).float()
        detail = resize_like(self.narrow(level), stems[0])
        for project, stem in zip(self.stems, stems, strict=True):
            detail = detail + project(stem)
        return PixelFeatures(self.embedding(level), center, self.detail(detail))

    def forward(self, queries: Tensor, anchor_centers: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 kernels (B, Q, K) and score logits (B, Q), given the centers (B, Q, 3) at the anchors."""
        kernels = self.kernel(queries).float()
        centers = anchor_centers + QUERY_CENTER_OFFSET_SCALE * kernels[..., -CENTER_CHANNELS:]
        return torch.cat([kernels[..., :-CENTER_CHANNELS], centers], 2), self.score(queries)[..., 0].float()


class Mask2FormerHead(nn.Module):
    """The head for learned queries: a mask is the dot product of a kernel and the stride-4 embedding."""

    def __init__(self, architecture: Architecture, level_width: int) -> None:
        super().__init__()
        width = architecture.width
        self.embedding = nn.Conv2d(level_width, architecture.mask_width, 1)
        self.kernel = build_mlp(width, width, architecture.mask_width)
        self.score = build_mlp(width, width, 1)

    def compute_pixel_features(self, level: Tensor) -> PixelFeatures:
        """Take the pixel decoder's stride-4 level."""
        return PixelFeatures(self.embedding(level), None, None)

    def forward(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Return float32 kernels (B, Q, K) and score logits (B, Q)."""
        return self.kernel(queries).float(), self.score(queries)[..., 0].float()
