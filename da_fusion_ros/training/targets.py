"""Training targets, derived from a batch of label images on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from da_fusion_ros.modeling.mask_head import CENTER_HALF_EXTENT, build_center_grid
from da_fusion_ros.synth.sensor import dilate, erode, sample_grid
from da_fusion_ros.training.samples import MAX_LABEL

EROSION_COUNT = 7
"""The distance from an object's border saturates after this many cells."""
BORDER_INTERIOR = 0.25
MIN_AREA_CELLS = 8
SPLIT_OBJECT_ANCHOR_FACTOR = 2.5
"""For an object whose centroid is not on it, as when a nearer object cuts it in two."""
UNIFORM_ANCHOR_WEIGHT = 0.3
CELLS_PER_POINT = 6
"""Masks are compared at sampled points, as in Mask2Former: one for this many cells of 2x2 pixels."""
BORDER_POINT_FRACTION = 0.4
OBJECT_POINT_FRACTION = 0.3
UNIFORM_POINT_FRACTION = 0.3


class Targets(NamedTuple):
    labels: Tensor
    """(B, 1, H, W) float32 ids."""
    cell_labels: Tensor
    """(B, 1, H / 4, W / 4) the id at each cell's centre."""
    is_known: Tensor
    """Like `cell_labels`: 0 where the cell's centre is ignored, else 1. `anchors` and `points` avoid ignored pixels."""
    interior: Tensor
    """Like `cell_labels`: 1 at each object's innermost cell, falling towards its border, and 0 outside."""
    inverse_area: Tensor
    """Like `cell_labels`: one over the object's area in cells, and 0 outside."""
    centroids: Tensor
    """(B, 2, H / 4, W / 4) the centroid of each cell's object, in the units of `PixelFeatures.centre`."""
    anchors: Tensor
    """(B, N, 2) cell centres in [0, 1]. An object's number of them grows slowly with its area."""
    points: Tensor
    """(B, P, 2) in [0, 1], where masks are compared."""
    point_areas: Tensor
    """(B, 1, P) the number of 2x2-pixel cells that each point represents."""


def build_targets(labels: Tensor, anchor_count: int, ignored: Tensor | None = None) -> Targets:
    """Build the targets of (B, 1, H, W) float32 label images, with `anchor_count` anchors for each.

    `ignored` is like `labels`: 1 where the label is unknown, else 0.
    """
    is_point_known = 1 - F.max_pool2d(torch.zeros_like(labels) if ignored is None else ignored, 2)
    is_known = is_point_known[..., 1::2, 1::2]
    cell_labels = labels[..., 2::4, 2::4]
    rows, columns = cell_labels.shape[2:]
    ids = cell_labels.flatten(1).long()
    is_object = ids > 0
    distance = _compute_border_distance(labels, cell_labels).flatten(1)
    area = _reduce_by_object(torch.ones_like(distance), ids, "sum")
    relative_distance = distance / _reduce_by_object(distance, ids, "amax")
    interior = torch.where(is_object, BORDER_INTERIOR + (1 - BORDER_INTERIOR) * relative_distance, 0)
    inverse_area = torch.where(is_object, 1 / area.clamp(min=MIN_AREA_CELLS), 0)
    axes = build_center_grid(cell_labels).flatten(1)
    centroids = [_reduce_by_object(axis.expand_as(area), ids, "sum") / area for axis in axes]

    centroid_grid = torch.stack([axis / half for axis, half in zip(centroids, CENTER_HALF_EXTENT, strict=True)], 2)
    is_split = sample_grid(cell_labels, centroid_grid[:, None]).flatten(1) != ids
    anchor_weights = 2 * inverse_area**0.6 * interior**2 * torch.where(is_split, SPLIT_OBJECT_ANCHOR_FACTOR, 1.0)
    anchor_weights = anchor_weights + UNIFORM_ANCHOR_WEIGHT / (rows * columns)
    anchors = _sample_stratified_points(anchor_weights.view_as(cell_labels) * is_known, anchor_count)
    points, point_areas = _sample_mask_points(labels, inverse_area.view_as(cell_labels), is_point_known)
    return Targets(
        labels=labels,
        cell_labels=cell_labels,
        is_known=is_known,
        interior=interior.view_as(cell_labels),
        inverse_area=inverse_area.view_as(cell_labels),
        centroids=torch.stack(centroids, 1).unflatten(2, (rows, columns)),
        anchors=anchors,
        points=points,
        point_areas=point_areas,
    )


def sample_nearest(image: Tensor, points: Tensor) -> Tensor:
    """Return the nearest values (B, C, N) of an image (B, C, H, W) at points (B, N, 2) in [0, 1]."""
    return sample_grid(image, points[:, None] * 2 - 1)[:, :, 0]


def compute_coverage(labels: Tensor, ids: Tensor, points: Tensor) -> Tensor:
    """Return (B, Q, N): the fraction of the four pixels around each point that each object in `ids` (B, Q) covers."""
    corners = sample_nearest(F.pixel_unshuffle(labels, 2), points)
    return (corners[:, None] == ids[..., None, None]).sum(2, dtype=torch.uint8) / 4


def _find_borders(labels: Tensor) -> Tensor:
    return dilate(labels) != erode(labels)


def _compute_border_distance(labels: Tensor, cell_labels: Tensor) -> Tensor:
    """Return a smoothed distance from each cell to its object's border, in cells."""
    distance = F.avg_pool2d((labels == F.interpolate(cell_labels, scale_factor=4.0)).float(), 4) ** 2
    inside = (~_find_borders(cell_labels)).float()
    for _ in range(EROSION_COUNT):
        distance = distance + F.avg_pool2d(inside, 3, 1, 1)
        inside = erode(inside)
    return distance


def _reduce_by_object(values: Tensor, ids: Tensor, reduction: str) -> Tensor:
    """Replace each of the values (B, N) with the reduction over all values that have its id."""
    return values.new_zeros(len(ids), MAX_LABEL + 1).scatter_reduce(1, ids, values, reduction).gather(1, ids)


def _sample_stratified_points(weights: Tensor, count: int) -> Tensor:
    """Return (B, count, 2) cell centres in [0, 1], sampled in proportion to the weights (B, 1, H, W)."""
    rows, columns = weights.shape[2:]
    cumulative = weights.flatten(1).cumsum(1)
    jitter = torch.rand(len(weights), count, device=weights.device)
    quantiles = (torch.arange(count, device=weights.device) + jitter) / count
    index = torch.searchsorted(cumulative, quantiles * cumulative[:, -1:]).clamp(max=rows * columns - 1)
    return torch.stack([(index % columns + 0.5) / columns, (index // columns + 0.5) / rows], 2)


def _sample_mask_points(labels: Tensor, inverse_area: Tensor, is_known: Tensor) -> tuple[Tensor, Tensor]:
    """Return `Targets.points` and their areas: some near borders, some equally for each object, and some anywhere."""
    near_border = F.avg_pool2d(dilate(_find_borders(labels).float()), 2)
    components = [
        (BORDER_POINT_FRACTION, near_border * is_known),
        (OBJECT_POINT_FRACTION, F.interpolate(inverse_area, scale_factor=2.0) * is_known),
        (UNIFORM_POINT_FRACTION, is_known),
    ]
    densities = [fraction * weights / (weights.sum((2, 3), True) + 1e-6) for fraction, weights in components]
    probabilities = torch.stack(densities).sum(0)
    point_count = probabilities[0].numel() // CELLS_PER_POINT
    points = _sample_stratified_points(probabilities, point_count)
    point_probabilities = sample_nearest(probabilities, points)  # They are 0 if the whole image is ignored.
    return points, torch.where(point_probabilities > 0, 1 / (point_probabilities * point_count), 0)
