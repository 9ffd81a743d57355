"""From an image to one label for each cell, as one module, so that every runtime runs the same graph.

Divisors in this graph are guarded by clamping: ONNX's optimizer removes an added term under 1e-8.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from da_fusion_ros.modeling.layers import MASKED_LOGIT_PENALTY, sample_features
from da_fusion_ros.modeling.mask_decoder import MIN_INTERIOR_LOGIT, DecoderOutput, find_anchor_candidates
from da_fusion_ros.modeling.presets import Architecture

if TYPE_CHECKING:
    from da_fusion_ros.modeling.model import DAFusion

MIN_DUPLICATE_IOU = 0.6
"""Queries whose masks have a higher IoU predict the same object, and are averaged."""
MAX_OVERLAP_FRACTION = 0.25
"""A mask is suppressed when more of it than this lies inside one with a higher score."""
SUPPRESSION_ITERATIONS = 4
OVERLAP_SAMPLE_STRIDE = 3
"""Overlaps are counted on every third cell of the flattened masks."""
MIN_FOREGROUND_PROBABILITY = 0.2
MIN_UNANCHORED_OBJECT_LOGIT = 0.0
"""An anchor candidate with this interior logit, and with neither a query nor a mask, is a dropped object."""
MIN_DIVISOR = 1e-9
X_AXIS = -1
Y_AXIS = -2
VIEW_FLIP_AXES: tuple[list[int], ...] = ([], [X_AXIS], [Y_AXIS], [Y_AXIS, X_AXIS])


class Instances(nn.Module):
    """The whole model for one frame. With `compact`, suppressed queries cost nothing, but inner shapes are dynamic."""

    def __init__(self, network: DAFusion, compact: bool) -> None:
        super().__init__()
        self.network = network
        self.compact = compact
        self.flip_axes = VIEW_FLIP_AXES[: network.architecture.views]

    def forward(self, rgb: Tensor, depth: Tensor, rays: Tensor, threshold: Tensor) -> tuple[Tensor, ...]:
        """Segment colour (H, W, 3) uint8 and depth (H, W) float32 in metres, given rays (2, H, W) and a threshold (1,).

        Returns:
            labels: (h, w) int32, 0 for the background.
            coverage: (h, w) float32, the fraction of each cell that its label covers.
            scores: (Q,) float32, of label i + 1; descending, and 0 after the last object.
            plane: (4,) float32, the support plane.
            is_truncated: (1,) bool, whether an object has no mask for lack of queries.
        """
        output, planes = self.network(*self._build_views(rgb, depth, rays))
        with torch.autocast(rgb.device.type, enabled=False):
            logits, scores = self._predict_object_masks(output, threshold)
            labels, coverage = assign_labels(logits)
        return labels, coverage, scores, planes[0], _detect_truncation(output, labels, scores)

    def _build_views(self, rgb: Tensor, depth: Tensor, rays: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the network's inputs, with one batch element for each view."""
        view_count = len(self.flip_axes)
        x, y = rays.unbind()
        mirrored_rays = [
            torch.stack([-x if X_AXIS in axes else x, -y if Y_AXIS in axes else y]) for axes in self.flip_axes
        ]
        return (
            self._flip_views([rgb.float().permute(2, 0, 1) / 255] * view_count),
            self._flip_views([depth[None]] * view_count),
            self._flip_views(mirrored_rays),
        )

    def _flip_views(self, images: Sequence[Tensor]) -> Tensor:
        """Apply each view's flip, which is its own inverse, to that view's image, and stack the results."""
        pairs = zip(images, self.flip_axes, strict=True)
        return torch.stack([image.flip(axes) if axes else image for image, axes in pairs])

    def _predict_object_masks(self, output: DecoderOutput, threshold: Tensor) -> tuple[Tensor, Tensor]:
        """Return the objects' mask logits (at most Q, h, w), averaged over queries and views, and their scores (Q,)."""
        kernels, score_logits = output.layers[-1]
        pixels = output.pixels.map_features(lambda features: self._flip_views(features.float().unbind()))
        query_scores = score_logits.sigmoid()
        if output.interior is not None and output.anchors is not None:
            is_on_object = sample_features(output.interior, output.anchors)[:, 0] > MIN_INTERIOR_LOGIT
            query_scores = query_scores * is_on_object
        sparse_pixels = pixels.map_features(lambda features: features.flatten(2)[:, :, None, ::OVERLAP_SAMPLE_STRIDE])
        sparse_masks = sparse_pixels.predict_coarse_masks(kernels)[:, :, 0] > 0
        weights, scores = merge_queries(sparse_masks, query_scores, threshold)

        row_scores = scores
        if self.compact:  # The first row always stays, so that no tensor is empty.
            rows = (torch.cat([torch.ones_like(scores[:1]), scores[1:]]) > 0).nonzero()[:, 0]
            weights = weights[:, rows]
            row_scores = scores[rows]
        view_weights = weights.sum(2, keepdim=True)
        logits = pixels.predict_masks(weights @ kernels / view_weights.clamp(min=MIN_DIVISOR))
        logits = (logits * view_weights[..., None]).sum(0) if len(self.flip_axes) > 1 else logits[0]
        return logits - MASKED_LOGIT_PENALTY * (row_scores == 0)[:, None, None], scores


def _detect_truncation(output: DecoderOutput, labels: Tensor, scores: Tensor) -> Tensor:
    """Return `is_truncated` of `Instances`, from the first view, which is not flipped."""
    if output.interior is None or output.anchors is None:
        return scores[-1:] > 0
    interior = output.interior[:1]
    candidates = find_anchor_candidates(interior)[0, 0]
    stride = labels.shape[0] // candidates.shape[0]
    anchor_logits = sample_features(interior, output.anchors[:1])
    lacks_query = candidates & (interior[0, 0] < anchor_logits.min()) & (interior[0, 0] > MIN_UNANCHORED_OBJECT_LOGIT)
    dropped_count = (lacks_query & (labels[::stride, ::stride] == 0)).sum()
    return ((candidates.sum() > scores.shape[0]) & (dropped_count > 0))[None]


def build_example_inputs(architecture: Architecture) -> tuple[Tensor, ...]:
    """Return inputs of `Instances` with the right shapes and dtypes, for export and graph capture."""
    width, height = architecture.size
    rgb = torch.zeros(height, width, 3, dtype=torch.uint8)
    return rgb, torch.ones(height, width), torch.zeros(2, height, width), torch.zeros(1)


def assign_labels(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the labels and the coverage (h, w) that `Instances` documents, from mask logits (objects, h, w)."""
    max_logit, index = logits.max(0)
    max_probability = max_logit.sigmoid()
    total_probability = logits.sigmoid().sum(0)
    background_probability = 1 - total_probability
    is_foreground = max_probability > background_probability.clamp(min=MIN_FOREGROUND_PROBABILITY)
    coverage = torch.where(is_foreground, max_probability, background_probability) / total_probability.clamp(min=1)
    return ((index + 1) * is_foreground).int(), coverage


def merge_queries(masks: Tensor, scores: Tensor, threshold: Tensor) -> tuple[Tensor, Tensor]:
    """Group the boolean masks (V, Q, N) of all views' queries, with scores (V, Q), into Q objects, by descending score.

    Returns each query's weight in each object (V, objects, Q), and the objects' scores, which are 0 after the last.
    """
    view_count, query_count = scores.shape
    masks = masks.flatten(0, 1).float()
    scores = scores.flatten()
    area = masks.sum(1)
    intersection = masks @ masks.T
    is_duplicate = intersection > MIN_DUPLICATE_IOU * (area[:, None] + area - intersection)
    weights = is_duplicate * scores * (scores > threshold)
    if view_count > 1:
        is_in_view = weights.unflatten(1, (view_count, query_count)).amax(2) > 0
        scores = scores * (1 + is_in_view.float().mean(1)) / 2
    scores = scores * ((scores > threshold) & (area > 0))
    scores, order = _suppress_overlaps(scores, intersection > MAX_OVERLAP_FRACTION * area).topk(query_count)
    weights = weights[order]
    weights = weights / weights.sum(1, keepdim=True).clamp(min=MIN_DIVISOR)
    return weights.unflatten(1, (view_count, query_count)).transpose(0, 1), scores


def _suppress_overlaps(scores: Tensor, covers: Tensor) -> Tensor:
    """Zero the scores (N,) that greedy non-maximum suppression removes. `covers[i, j]`: mask i covers much of mask j.

    It iterates towards a fixed point with static shapes; each iteration resolves one more link of a chain of overlaps.
    """
    index = torch.arange(scores.shape[0], device=scores.device)
    wins_tie = (scores[:, None] == scores) & (index[:, None] < index)
    suppresses = (((scores[:, None] > scores) | wins_tie) & covers).float()
    kept_scores = scores
    for _ in range(SUPPRESSION_ITERATIONS):
        kept_scores = scores * ((kept_scores[:, None] * suppresses).sum(0) == 0)
    return kept_scores
