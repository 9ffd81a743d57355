"""The masked-attention transformer decoder with anchored queries."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from da_fusion_ros.modeling.layers import Attention, FeedForward, PositionEmbedding, flatten_to_tokens, sample_features
from da_fusion_ros.modeling.mask_head import AnchoredMaskHead, PixelFeatures
from da_fusion_ros.modeling.presets import Architecture

MIN_INTERIOR_LOGIT = -1.5
"""A cell may anchor an object if its interior logit is above this."""
LOCAL_MAXIMUM_PRIORITY = 100
"""Added to the interior logit of a local maximum, so that it ranks above every other cell."""
ATTENTION_LOGIT_MARGIN = 2
TRAINING_ANCHORS_PER_PREDICTED_ANCHOR = 3
QUERY_LEVEL_COUNT = 3
"""A query starts from the features at its anchor on this many of the finest levels."""
MEMORY_LEVEL = 2
"""The index of the level that the queries attend to, at stride 16."""


class DecoderOutput(NamedTuple):
    pixels: PixelFeatures
    layers: list[tuple[Tensor, Tensor]]
    """Kernels (B, Q, K) and score logits (B, Q) of the initial queries and of each decoder layer."""
    interior: Tensor | None
    """(B, 1, H / 4, W / 4) logits of a cell's normalized distance to its object's boundary. Anchored queries only."""
    anchors: Tensor | None
    """(B, Q, 2) x and y in [0, 1]. Anchored queries only."""


def find_anchor_candidates(interior: Tensor) -> Tensor:
    """Return the boolean mask of the local maxima of the interior logits (B, 1, H, W) that lie on an object."""
    return (interior >= F.max_pool2d(interior, kernel_size=3, stride=1, padding=1)) & (interior > MIN_INTERIOR_LOGIT)


def select_anchor_points(interior: Tensor, count: int, shuffle: bool) -> Tensor:
    """Return the x and y (B, count, 2), in [0, 1], of the cells with the highest interior logits (B, 1, H, W).

    Local maxima on objects come first: in descending order or, with `shuffle`, in random order.
    """
    rows, columns = interior.shape[2:]
    priority = LOCAL_MAXIMUM_PRIORITY * find_anchor_candidates(interior).to(interior.dtype)
    if shuffle:
        priority = priority * (1 + torch.rand_like(interior))
    index = (interior + priority).flatten(1).topk(count).indices
    return torch.stack([(index % columns + 0.5) / columns, (index // columns + 0.5) / rows], 2)


def compute_attention_mask(pixels: PixelFeatures, kernels: Tensor) -> Tensor:
    """Return the boolean mask (B, Q, h w) of the cells that each query attends to.

    These have a mask logit within the margin of 0, or of the row's maximum if that is lower, so that no row is empty.
    """
    logits = pixels.predict_coarse_masks(kernels).flatten(2).detach()
    return logits >= logits.amax(2, keepdim=True).clamp(max=0) - ATTENTION_LOGIT_MARGIN


class AnchoredMaskDecoder(nn.Module):
    """An anchored query starts as the features at a point, and predicts the mask of the object at that point.

    Anchored queries need no matching and do not attend to each other; several may predict the same object.
    """

    def __init__(self, architecture: Architecture, level_width: int, stem_widths: list[int]) -> None:
        super().__init__()
        width = architecture.width
        self.query_count = architecture.queries
        self.head = AnchoredMaskHead(architecture, level_width, stem_widths)
        self.position = PositionEmbedding(width)
        self.cross_attention = nn.ModuleList(Attention(width) for _ in range(architecture.decoder_layers))
        self.feed_forward = nn.ModuleList(FeedForward(width) for _ in range(architecture.decoder_layers))
        self.interior = nn.Conv2d(level_width, 1, 1)
        self.from_pixel = nn.Linear(level_width + (QUERY_LEVEL_COUNT - 1) * width, width)

    def forward(self, levels: list[Tensor], stems: list[Tensor], training_anchors: Tensor | None) -> DecoderOutput:
        """Decode the pixel decoder's levels. `training_anchors` (B, N, 2) precede N // 3 predicted anchors."""
        pixels = self.head.compute_pixel_features(levels[0], stems)
        assert pixels.centre is not None
        interior = self.interior(levels[0]).float()
        anchors = self._select_anchors(interior.detach(), training_anchors)
        anchor_features = torch.cat([sample_features(level, anchors) for level in levels[:QUERY_LEVEL_COUNT]], 1)
        queries = self.from_pixel(anchor_features.transpose(1, 2)) + self.position(anchors)
        anchor_centers = sample_features(pixels.centre, anchors).transpose(1, 2)

        memory = flatten_to_tokens(levels[MEMORY_LEVEL]) + self.position.embed_cells(levels[MEMORY_LEVEL])
        memory_pixels = pixels.downsample_features(2**MEMORY_LEVEL)
        predictions = [self.head(queries, anchor_centers)]
        for attention, feed_forward in zip(self.cross_attention, self.feed_forward, strict=True):
            kernels, _ = predictions[-1]
            queries = attention(queries, memory, compute_attention_mask(memory_pixels, kernels))
            queries = feed_forward(queries)
            predictions.append(self.head(queries, anchor_centers))
        return DecoderOutput(pixels, predictions, interior, anchors)

    def _select_anchors(self, interior: Tensor, training_anchors: Tensor | None) -> Tensor:
        if training_anchors is None:
            return select_anchor_points(interior, self.query_count, shuffle=False)
        predicted_count = training_anchors.shape[1] // TRAINING_ANCHORS_PER_PREDICTED_ANCHOR
        return torch.cat([training_anchors, select_anchor_points(interior, predicted_count, shuffle=True)], 1)
