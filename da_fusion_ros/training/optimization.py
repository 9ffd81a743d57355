"""Which optimiser updates each weight, and at which learning rate."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import Architecture
from da_fusion_ros.training.muon import Muon

WEIGHT_DECAY = 0.05
ADAM_BETAS = (0.9, 0.99)
MIN_MUON_SIDE = 16
RATE_FACTORS = {"rgb.backbone.": 0.4, ".transformer.": 0.04}
"""Pretrained parts learn more slowly, so that they keep what real images taught them."""
FROZEN_PARTS = tuple(
    f".transformer.{part}" for part in ("patch_embed.", "pos_embed", "blocks.0.", "blocks.1.", "blocks.2.")
)
"""Hiera's first two stages, whose backward pass is the most expensive."""
WARMUP_STEPS = 100
DECAY_FRACTION = 0.7
FINAL_RATE_FACTOR = 0.01
PAPER_WARMUP_FRACTION = 0.02


class GroupKey(NamedTuple):
    uses_muon: bool
    has_weight_decay: bool
    rate_factor: float


def build_optimizers(network: DAFusion, device: torch.device, dtype: torch.dtype) -> list[torch.optim.Optimizer]:
    """Return AdamW and, except for the paper's architecture, Muon for the matrices. Freezes FROZEN_PARTS.

    A group's "lr" is a tensor on the device, and its "factor" is relative to the schedule's rate.
    """
    weights_by_key: dict[GroupKey, list[Tensor]] = defaultdict(list)
    for name, weight in network.named_parameters():
        weight.requires_grad_(not any(part in name for part in FROZEN_PARTS))
        if weight.requires_grad:
            weights_by_key[_get_group_key(network.architecture, name, weight)].append(weight)
    adam_groups: list[dict[str, Any]] = []
    muon_groups: list[dict[str, Any]] = []
    for key, weights in weights_by_key.items():
        group = {
            "params": weights,
            "lr": torch.zeros((), device=device),
            "factor": key.rate_factor,
            "weight_decay": WEIGHT_DECAY if key.has_weight_decay else 0.0,
        }
        (muon_groups if key.uses_muon else adam_groups).append(group)
    adam = torch.optim.AdamW(adam_groups, betas=ADAM_BETAS, fused=True, capturable=device.type == "cuda")
    return [adam, Muon(muon_groups, WEIGHT_DECAY, dtype)] if muon_groups else [adam]


def compute_rate_factor(architecture: Architecture, step_count: int, progress: float) -> float:
    """Return the fraction of the peak learning rate after `step_count` steps, at `progress` in [0, 1]."""
    warmup = (step_count + 1) / WARMUP_STEPS
    if architecture.mask2former:
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return min(warmup, PAPER_WARMUP_FRACTION + progress / PAPER_WARMUP_FRACTION, cosine)
    return min(1, warmup, (1 - progress) / DECAY_FRACTION + FINAL_RATE_FACTOR)


def _get_group_key(architecture: Architecture, name: str, weight: Tensor) -> GroupKey:
    is_matrix = weight.ndim in (2, 4)
    if architecture.mask2former:
        return GroupKey(False, is_matrix, 1.0)
    rate_factor = next((factor for part, factor in RATE_FACTORS.items() if part in name), 1.0)
    uses_muon = is_matrix and min(weight.shape[:2]) >= MIN_MUON_SIDE and ".transformer." not in name
    return GroupKey(uses_muon, is_matrix, rate_factor)
