"""Split masks that cover several identical products, packed side by side, where depth shows no seam.

SAM proposes parts inside each flat region. They replace it only if they tile it, and each has a twin of similar size,
colour and orientation. The faces of one box, and the panels of its print, have no twins.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.refinement import select_roi, sort_by_score
from da_fusion_ros.inference.resizing import preprocess_frame
from da_fusion_ros.masks import Masks

SAM2_REPOSITORY = "facebook/sam2.1-hiera-tiny"
INPUT_SIDE = 640
"""Of SAM's input, in pixels. The published 1024 takes three times as long, for 0.02 more IoU on packed cartons."""
LOGIT_SIDE = INPUT_SIDE // 4
MIN_REGION_SCORE = 0.15
"""The network gives a whole block of cartons a low score. Down to this one, it is still a region to split."""
MAX_DOUBTFUL_SCORE = 0.85
"""A frame is examined only if a flat mask has a lower score."""
MAX_SPLIT_SCORE = 0.97
MAX_REGION_COUNT = 24
"""The largest regions are examined, which bounds the time for a frame."""
MIN_REGION_CELLS = 160
MIN_PART_CELLS = 50
FLATNESS_TOLERANCE_M = 0.006
MIN_FLAT_FRACTION = 0.55
PLANE_FIT_ITERATIONS = 4
MIN_PLANE_POINTS = 10
PROMPTS_PER_ROUND = 4
MAX_PROMPT_ROUNDS = 4
MIN_ROUND_GAIN_FRACTION = 0.08
"""Another round needs the last one to have covered this much of the region, and twice as much to be left."""
MIN_PART_SCORE = 0.6
MIN_PART_SOLIDITY = 0.75
MIN_PART_INSIDE_FRACTION = 0.7
PART_AREA_FRACTION_RANGE = (0.03, 0.58)
"""Of the region."""
PART_AREA_EXPONENT = 0.2
"""Proposals are ranked by their score times this power of their area, which prefers a carton to its logo."""
MAX_PART_OVERLAP_FRACTION = 0.15
MIN_TWIN_AREA_RATIO = 0.72
MAX_TWIN_COLOR_DISTANCE = 18.0
"""Between the mean colours, in CIELAB."""
MAX_TWIN_ANGLE_RAD = np.radians(25)
MIN_COVERAGE = 0.6
MAX_ABSORBED_SCORE = 0.7
"""A mask with a lower score is absorbed by a part that contains it."""
NEIGHBORHOOD = np.ones((3, 3), np.uint8)

type Proposer = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From (N, 2) cells, as row and column, to mask logits (3 N, LOGIT_SIDE, LOGIT_SIDE) and predicted IoUs (3 N,)."""


class CellImage(NamedTuple):
    """A region of a frame, at the size of SAM's logits."""

    points: np.ndarray
    """(S, S, 3) in metres; z is 0 where depth is missing."""
    colors: np.ndarray
    """(S, S, 3) CIELAB."""


class Parts(NamedTuple):
    logits: np.ndarray
    """(N, S, S)."""
    scores: np.ndarray
    """(N,): SAM's predicted IoU times the fraction of the region that the parts cover."""


def split_packed_masks(
    frame: Frame,
    masks: Masks,
    score_threshold: float,
    predict_regions: Callable[[float], Masks],
    encode_image: Callable[[np.ndarray], Proposer],
) -> Masks:
    """Return `masks` with blocks of identical products split. `predict_regions` runs the network at a threshold."""
    if len(masks.scores) and not _has_doubtful_flat_mask(frame, masks):
        return masks
    labels, scores = _add_rejected_regions(masks, predict_regions(min(MIN_REGION_SCORE, score_threshold)))
    if not labels.any():
        return masks
    roi = select_roi(labels, (INPUT_SIDE, INPUT_SIDE)) or np.s_[:, :]
    image = _build_cell_image(frame, roi)
    cell_labels = _resize_to_cells(labels[roi])
    region_labels = _select_flat_labels(image, cell_labels, scores < MAX_SPLIT_SCORE)
    if not region_labels:
        return masks
    propose_masks = encode_image(frame.rgb[roi])
    for label in region_labels:
        region = cell_labels == label
        parts = _find_parts(image, region, propose_masks) if region.any() else None  # It may have been absorbed.
        if parts is None or parts.scores.mean() <= score_threshold:
            continue
        absorbed_labels = _find_absorbed_labels(cell_labels, scores, parts)
        is_replaced = np.isin(labels[roi], [label, *absorbed_labels])
        labels[roi][is_replaced] = len(scores) + _assign_pixels(parts.logits, is_replaced)
        cell_labels[np.isin(cell_labels, absorbed_labels)] = 0
        scores[[label, *absorbed_labels]] = 0
        scores = np.append(scores, parts.scores * (parts.scores > score_threshold))
    return sort_by_score(replace(masks, labels=labels, scores=scores[1:]))


def _has_doubtful_flat_mask(frame: Frame, masks: Masks) -> bool:
    is_doubtful = np.append(False, masks.scores < MAX_DOUBTFUL_SCORE)
    if not is_doubtful.any():
        return False
    roi = select_roi(masks.labels, (INPUT_SIDE, INPUT_SIDE)) or np.s_[:, :]
    return bool(_select_flat_labels(_build_cell_image(frame, roi), _resize_to_cells(masks.labels[roi]), is_doubtful))


def _add_rejected_regions(masks: Masks, candidates: Masks) -> tuple[np.ndarray, np.ndarray]:
    """Return labels (H, W) and scores (N + 1,) in which each area that only `candidates` cover has a score of 0."""
    is_rejected = ((candidates.labels > 0) & (masks.labels == 0)).view(np.uint8)
    kernel_side = 3 * max(is_rejected.shape) // LOGIT_SIDE | 1
    is_rejected = cv2.morphologyEx(is_rejected, cv2.MORPH_OPEN, np.ones((kernel_side, kernel_side), np.uint8))
    component_count, components = cv2.connectedComponents(is_rejected, ltype=cv2.CV_16U)
    labels = np.where(components > 0, components + len(masks.scores), masks.labels)
    return labels, np.pad(masks.scores, (1, component_count - 1))


def _resize_to_cells(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (LOGIT_SIDE, LOGIT_SIDE), interpolation=cv2.INTER_NEAREST_EXACT)


def _build_cell_image(frame: Frame, roi: tuple[slice, slice]) -> CellImage:
    rgb, depth, rays = preprocess_frame(frame, (LOGIT_SIDE, LOGIT_SIDE), roi)
    image = CellImage(np.dstack([*(rays * depth), depth]), cv2.cvtColor(rgb / np.float32(255), cv2.COLOR_RGB2Lab))
    height, width = frame.depth[roi].shape
    return CellImage(*(field.transpose(1, 0, 2) for field in image)) if height > width else image


def _fit_plane(image: CellImage, mask: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the unit normal of the mask's main plane, and the fraction of its points on it. Zeros without depth."""
    points = image.points[mask & (image.points[..., 2] > 0)]
    if len(points) < MIN_PLANE_POINTS:
        return np.zeros(3), 0.0
    inliers = points
    for _ in range(PLANE_FIT_ITERATIONS):
        normal = np.linalg.eigh(np.cov(inliers.T))[1][:, 0]
        distances = np.abs((points - inliers.mean(0)) @ normal)
        inliers = points[distances <= np.median(distances)]
    return normal, float((distances < FLATNESS_TOLERANCE_M).mean())


def _select_flat_labels(image: CellImage, cell_labels: np.ndarray, is_eligible: np.ndarray) -> list[int]:
    """Return the eligible labels that are large and mostly flat, largest first."""
    areas = np.bincount(cell_labels.ravel(), minlength=len(is_eligible)) * is_eligible
    labels = [label for label in np.argsort(-areas).tolist() if label and areas[label] >= MIN_REGION_CELLS]
    flat_labels = [label for label in labels if _fit_plane(image, cell_labels == label)[1] >= MIN_FLAT_FRACTION]
    return flat_labels[:MAX_REGION_COUNT]


def _find_parts(image: CellImage, region: np.ndarray, propose_masks: Proposer) -> Parts | None:
    """Prompt the uncovered rest of the (S, S) bool `region`, for as long as that finds more parts."""
    logits = np.empty((0, *region.shape), np.float32)
    scores = np.empty(0, np.float32)
    uncovered = region
    indices: list[int] = []
    for _ in range(MAX_PROMPT_ROUNDS):
        if not len(cells := _select_prompts(uncovered)):
            break
        new_logits, new_scores = propose_masks(cells)
        logits = np.concatenate([logits, new_logits])
        scores = np.concatenate([scores, new_scores])
        indices = _select_disjoint_parts(region, logits > 0, scores)
        previous_area = uncovered.sum()
        uncovered = region & ~(logits[indices] > 0).any(0)
        gained_area = previous_area - uncovered.sum()
        if min(gained_area, uncovered.sum() / 2) < MIN_ROUND_GAIN_FRACTION * region.sum():
            break
    indices = _select_twins(image, logits > 0, indices)
    coverage = (logits[indices] > 0).any(0)[region].mean(dtype=np.float32)
    return Parts(logits[indices], coverage * scores[indices]) if coverage >= MIN_COVERAGE else None


def _select_prompts(mask: np.ndarray) -> np.ndarray:
    """Return up to PROMPTS_PER_ROUND cells (N, 2) inside the mask: the two halves' centres along each of its axes."""
    cells = np.argwhere(cv2.erode(mask.view(np.uint8), NEIGHBORHOOD))
    if len(cells) < MIN_PART_CELLS:
        return cells[:0]
    minor, major = ((cells - cells.mean(0)) @ np.linalg.eigh(np.cov(cells.T))[1]).T
    strips = np.array_split(np.argsort(major), PROMPTS_PER_ROUND)
    prompts = []
    for strip, quantile in zip(strips, (0.15, 0.6, 0.4, 0.85), strict=True):
        offsets = np.hypot(major[strip] - np.median(major[strip]), minor[strip] - np.quantile(minor[strip], quantile))
        prompts.append(cells[strip[offsets.argmin()]])
    return np.array(prompts)


def _select_disjoint_parts(region: np.ndarray, proposals: np.ndarray, scores: np.ndarray) -> list[int]:
    """Return the indices of compact proposals (N, S, S) that lie inside the region and do not overlap."""
    areas = proposals.sum((1, 2))
    inside_areas = (proposals & region).sum((1, 2))
    min_fraction, max_fraction = PART_AREA_FRACTION_RANGE
    is_part = (
        (scores >= MIN_PART_SCORE)
        & (inside_areas >= MIN_PART_INSIDE_FRACTION * areas)
        & (inside_areas >= max(MIN_PART_CELLS, min_fraction * region.sum()))
        & (inside_areas <= max_fraction * region.sum())
    )
    indices = []
    occupied = np.zeros_like(region)
    for index in np.argsort(-scores * areas**PART_AREA_EXPONENT).tolist():
        proposal = proposals[index]
        if not is_part[index] or (proposal & occupied).sum() > MAX_PART_OVERLAP_FRACTION * areas[index]:
            continue
        hull = cv2.convexHull(np.argwhere(proposal).astype(np.int32))
        if areas[index] >= MIN_PART_SOLIDITY * cv2.contourArea(hull):
            indices.append(index)
            occupied |= proposal
    return indices


def _select_twins(image: CellImage, proposals: np.ndarray, indices: list[int]) -> list[int]:
    """Return those of `indices` whose proposal resembles another's."""
    if len(indices) < 2:
        return []
    parts = proposals[indices]
    areas = parts.sum((1, 2))
    colors = np.array([image.colors[part].mean(0) for part in parts])
    normals = np.array([_fit_plane(image, part)[0] for part in parts])
    is_twin = (
        (np.minimum(areas[:, None], areas) >= MIN_TWIN_AREA_RATIO * np.maximum(areas[:, None], areas))
        & (np.linalg.norm(colors[:, None] - colors, axis=2) <= MAX_TWIN_COLOR_DISTANCE)
        & (np.abs(normals @ normals.T) >= np.cos(MAX_TWIN_ANGLE_RAD))
    )
    np.fill_diagonal(is_twin, False)
    return [index for index, has_twin in zip(indices, is_twin.any(1), strict=True) if has_twin]


def _find_absorbed_labels(cell_labels: np.ndarray, scores: np.ndarray, parts: Parts) -> list[int]:
    """Return the doubtful labels that lie mostly inside the parts, such as that of a logo."""
    areas = np.bincount(cell_labels.ravel(), minlength=len(scores))
    inside_areas = np.bincount(cell_labels[(parts.logits > 0).any(0)], minlength=len(scores))
    is_absorbed = (inside_areas > MIN_PART_INSIDE_FRACTION * areas) & (scores < MAX_ABSORBED_SCORE)
    return (np.flatnonzero(is_absorbed[1:]) + 1).tolist()


def _assign_pixels(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return, for each pixel of the (H, W) bool `mask`, the index of the part (N, S, S) that it is in or nearest to."""
    distances = [cv2.distanceTransform((part <= 0).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_3) for part in logits]
    affinities = np.tanh(logits) - distances
    return np.argmax([cv2.resize(affinity, mask.shape[::-1])[mask] for affinity in affinities], 0)
