"""The named loss terms, for anchored queries and for Hungarian-matched ones."""

from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from da_fusion_ros.modeling.layers import compute_cell_centers, sample_features
from da_fusion_ros.modeling.mask_decoder import DecoderOutput
from da_fusion_ros.settings import SettingsGroup, declare_setting
from da_fusion_ros.training.targets import Targets, compute_coverage, sample_nearest

WEIGHT_RANGE = (0, 1000)
DICE_EPSILON = 4e-4
SMALL_OBJECT_AREA_CELLS = 60
"""The interior loss counts an object of this area twice, and smaller ones more."""
MAX_SMALL_OBJECT_WEIGHT = 5
CENTROID_BETA = 0.05
AUXILIARY_POINT_STRIDE = 3
NO_OBJECT_WEIGHT = 0.05
"""Of an unmatched query in the objectness loss, relative to a matched one."""
IGNORED_GRID_SIDE = 48
MAX_IGNORED_MASK_FRACTION = 0.5
"""An unmatched query with more of its mask on ignored pixels may have found an object, and has no objectness loss."""


@dataclass(frozen=True)
class LossWeights(SettingsGroup):
    """One weight for each term. The mask and objectness weights are the paper's."""

    mask_bce_weight: float = declare_setting(5.0, "Weight of the masks' binary cross-entropy", WEIGHT_RANGE)
    mask_dice_weight: float = declare_setting(5.0, "Weight of the masks' dice loss", WEIGHT_RANGE)
    auxiliary_mask_weight: float = declare_setting(
        2.0, "Weight of the earlier decoder layers' mask losses; not for the paper preset", WEIGHT_RANGE
    )
    interior_weight: float = declare_setting(
        4.0, "Weight of the map that selects anchors; not for the paper preset", WEIGHT_RANGE
    )
    centroid_weight: float = declare_setting(
        3.0, "Weight of each pixel's predicted object centroid; not for the paper preset", WEIGHT_RANGE
    )
    iou_weight: float = declare_setting(1.5, "Weight of the predicted IoU; not for the paper preset", WEIGHT_RANGE)
    objectness_weight: float = declare_setting(2.0, "Weight of the paper preset's query classification", WEIGHT_RANGE)

    def sum_terms(self, terms: dict[str, Tensor]) -> Tensor:
        """Return the weighted sum of the named terms."""
        return torch.stack([getattr(self, f"{name}_weight") * value for name, value in terms.items()]).sum()


def compute_anchored_losses(output: DecoderOutput, targets: Targets) -> dict[str, Tensor]:
    """Each query's target mask is the object under its anchor, and its target score is the IoU that it reaches."""
    assert output.anchors is not None and output.interior is not None and output.pixels.centre is not None
    ids = sample_nearest(targets.cell_labels, output.anchors)[:, 0]
    is_anchor_known = sample_nearest(targets.is_known, output.anchors)[:, 0]
    is_on_object = (ids > 0) & (is_anchor_known > 0)
    query_weights = is_on_object / is_on_object.sum().clamp(min=1)
    target_masks = compute_coverage(targets.labels, ids, targets.points)
    kernels, score_logits = output.layers[-1]
    mask_logits = output.pixels.predict_masks(kernels, targets.points).float()
    bce, dice = _compute_mask_losses(mask_logits, target_masks)
    iou = torch.where(is_on_object, _estimate_iou(mask_logits.detach() > 0, target_masks, targets.point_areas), 0)
    small_object_weights = (SMALL_OBJECT_AREA_CELLS * targets.inverse_area).clamp(max=MAX_SMALL_OBJECT_WEIGHT)
    cell_weights = (1 + small_object_weights) * targets.is_known
    return {
        "mask_bce": (bce * query_weights).sum(),
        "mask_dice": (dice * query_weights).sum(),
        "auxiliary_mask": (_compute_auxiliary_loss(output, targets.points, target_masks) * query_weights).sum(),
        "interior": F.binary_cross_entropy_with_logits(output.interior, targets.interior, cell_weights),
        "centroid": _compute_centroid_loss(output.pixels.centre[:, :2], targets),
        "iou": F.binary_cross_entropy_with_logits(score_logits, iou, is_anchor_known),
    }


def compute_matched_losses(output: DecoderOutput, targets: Targets, weights: LossWeights) -> dict[str, Tensor]:
    """Mask2Former's set loss, averaged over the decoder layers."""
    target_masks = []
    for index, cell_labels in enumerate(targets.cell_labels * targets.is_known):
        ids = cell_labels[cell_labels > 0].unique()
        target_masks.append(compute_coverage(targets.labels[[index]], ids[None], targets.points[[index]])[0])
    object_count = max(1, sum(map(len, target_masks)))
    terms = dict.fromkeys(("mask_bce", "mask_dice", "objectness"), targets.labels.new_zeros(()))
    for kernels, score_logits in output.layers:
        mask_logits = output.pixels.predict_masks(kernels, targets.points).float()
        is_matched = torch.zeros_like(score_logits)
        for index, masks in enumerate(target_masks):
            cost = _compute_matching_cost(mask_logits[index], score_logits[index], masks, weights)
            queries, objects = linear_sum_assignment(cost.cpu().numpy())
            is_matched[index, queries] = 1
            bce, dice = _compute_mask_losses(mask_logits[index, queries], masks[objects])
            terms["mask_bce"] = terms["mask_bce"] + bce.sum() / object_count
            terms["mask_dice"] = terms["mask_dice"] + dice.sum() / object_count
        unmatched_weights = torch.where(_find_ignored_queries(output, kernels, targets), 0.0, NO_OBJECT_WEIGHT)
        query_weights = torch.where(is_matched > 0, 1.0, unmatched_weights)
        objectness = F.binary_cross_entropy_with_logits(score_logits, is_matched, query_weights, reduction="sum")
        terms["objectness"] = terms["objectness"] + objectness / query_weights.sum().clamp(min=NO_OBJECT_WEIGHT)
    return {name: value / len(output.layers) for name, value in terms.items()}


@torch.no_grad()
def _find_ignored_queries(output: DecoderOutput, kernels: Tensor, targets: Targets) -> Tensor:
    """Return (B, Q) bool: whether each query's mask lies mostly on ignored pixels, as sampled on a regular grid."""
    centers = compute_cell_centers(IGNORED_GRID_SIDE, kernels.device)
    points = torch.cartesian_prod(centers, centers).expand(len(kernels), -1, -1)
    masks = output.pixels.predict_masks(kernels, points) > 0
    is_ignored = sample_nearest(targets.is_known, points) == 0
    return (masks & is_ignored).sum(2) > MAX_IGNORED_MASK_FRACTION * masks.sum(2)


def _compute_mask_losses(logits: Tensor, target_masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy and the dice loss (..., Q) of logits and targets (..., Q, N) at sampled points."""
    probabilities = logits.sigmoid()
    bce = F.binary_cross_entropy_with_logits(logits, target_masks, reduction="none").mean(-1)
    total_area = probabilities.mean(-1) + target_masks.mean(-1) + DICE_EPSILON
    return bce, (probabilities - target_masks).abs().mean(-1) / total_area


def _compute_auxiliary_loss(output: DecoderOutput, points: Tensor, target_masks: Tensor) -> Tensor:
    """Return (B, Q): cross-entropy plus dice of the earlier layers' coarse masks, on a subset of the points."""
    points = points[:, ::AUXILIARY_POINT_STRIDE]
    target_masks = target_masks[..., ::AUXILIARY_POINT_STRIDE]
    features = output.pixels._replace(detail=None).map_features(lambda part: sample_features(part, points)[:, :, None])
    losses = []
    for kernels, _ in output.layers[:-1]:
        bce, dice = _compute_mask_losses(features.predict_masks(kernels)[:, :, 0], target_masks)
        losses.append(bce + dice)
    return torch.stack(losses).mean(0)


def _compute_centroid_loss(centroids: Tensor, targets: Targets) -> Tensor:
    cell_weights = targets.inverse_area.sqrt() * targets.is_known
    error = F.smooth_l1_loss(centroids, targets.centroids, reduction="none", beta=CENTROID_BETA)
    return (error * cell_weights).sum() / (cell_weights.sum() + 1)


def _estimate_iou(predicted_masks: Tensor, target_masks: Tensor, point_areas: Tensor) -> Tensor:
    """Return the IoU (B, Q) of masks (B, Q, N) at sampled points, each of which represents its area."""
    intersection = (target_masks * predicted_masks * point_areas).sum(2)
    union = ((predicted_masks + target_masks) * point_areas).sum(2) - intersection
    return intersection / (union + 0.5)


@torch.no_grad()
def _compute_matching_cost(logits: Tensor, score_logits: Tensor, target_masks: Tensor, weights: LossWeights) -> Tensor:
    """Return the cost (Q, objects) of assigning each query's mask logits (Q, N) to each target (objects, N)."""
    with torch.autocast(logits.device.type, enabled=False):
        probabilities = logits.sigmoid()
        normalized_targets = target_masks.T / target_masks.shape[1]
        bce = F.softplus(logits).mean(1, True) - logits @ normalized_targets
        total_area = probabilities.mean(1, True) + normalized_targets.sum(0) + DICE_EPSILON
        dice = 1 - 2 * probabilities @ normalized_targets / total_area
        return (
            weights.mask_bce_weight * bce
            + weights.mask_dice_weight * dice
            - (weights.objectness_weight * score_logits[:, None].sigmoid())
        )
