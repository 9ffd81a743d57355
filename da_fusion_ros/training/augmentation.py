"""Random crops, flips and sensor noise for batches of stored samples, on the training device."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from da_fusion_ros.modeling.layers import compute_cell_centers
from da_fusion_ros.synth.sensor import (
    BatchSampler,
    sample_grid,
    simulate_color_noise,
    simulate_depth_noise,
    widen_holes,
)
from da_fusion_ros.training.samples import DEPTH_UNIT_M

CROP_FRACTION_RANGE = (0.68, 1.15)
"""Of a sample's width. Values over 1 give the whole width."""
WIDESCREEN_PROBABILITY = 0.3
WIDESCREEN_HEIGHT_RANGE = (0.68, 0.85)
HEIGHT_RANGE = (0.95, 1.05)
HORIZONTAL_FLIP_PROBABILITY = 0.5
VERTICAL_FLIP_PROBABILITY = 0.05
DEPTH_SCALE_RANGE = (0.85, 1.2)
BAD_EXPOSURE_PROBABILITY = 0.2
LOG_EXPOSURE_RANGE = (-0.7, 0.6)
DEFOCUS_PROBABILITY = 0.2
OVERSATURATION_PROBABILITY = 0.4
MAX_SATURATION_GAIN = 2.0
DEPTH_SMOOTHING_PROBABILITY = 0.15
DEPTH_SMOOTHING_COLUMNS = 80
MAX_SMOOTHED_STEP_M = 0.02


class Batch(NamedTuple):
    rgb: Tensor
    """(B, 3, H, W) in [0, 1]."""
    depth: Tensor
    """(B, 1, H, W) in metres; 0 is missing."""
    rays: Tensor
    """(B, 2, H, W)."""
    labels: Tensor
    """(B, 1, H, W) float32 ids."""
    ignored: Tensor
    """(B, 1, H, W) float32: 1 where the label is unknown, else 0."""


def augment_samples(
    channels: Tensor, depth: Tensor, ray_grid: Tensor, is_rendered: Tensor, size: tuple[int, int]
) -> Batch:
    """Crop, stretch and flip the batched fields of `Sample` to `size`, and add sensor noise."""
    x, y = (2 * compute_cell_centers(side, depth.device) - 1 for side in size)
    cells = torch.stack(torch.meshgrid(x, y, indexing="xy"))[None].expand(len(depth), -1, -1, -1)
    sampler = BatchSampler(cells.permute(0, 2, 3, 1))
    crop_width = sampler.sample_uniform(*CROP_FRACTION_RANGE).clamp(max=1)
    is_widescreen = sampler.sample_bernoulli(WIDESCREEN_PROBABILITY)
    aspect = torch.where(
        is_widescreen, sampler.sample_uniform(*WIDESCREEN_HEIGHT_RANGE), sampler.sample_uniform(*HEIGHT_RANGE)
    )
    extent = torch.cat([crop_width, (crop_width * aspect).clamp(max=1)], 1)
    is_flipped = torch.cat(
        [sampler.sample_bernoulli(HORIZONTAL_FLIP_PROBABILITY), sampler.sample_bernoulli(VERTICAL_FLIP_PROBABILITY)], 1
    )
    flip_sign = torch.where(is_flipped, -1.0, 1.0)
    grid = cells * extent * flip_sign + (1 - extent) * sampler.sample_uniform(-1, 1, 2)
    grid = grid.permute(0, 2, 3, 1)
    rays = F.grid_sample(ray_grid, grid, align_corners=True) * flip_sign

    rgb, labels, return_strength, ignored = channels.split([3, 1, 1, 1], 1)
    depth_m = depth * DEPTH_UNIT_M * sampler.sample_uniform(*DEPTH_SCALE_RANGE)
    noisy_depth = widen_holes(simulate_depth_noise(depth_m, return_strength / 255, grid))
    depth_m = torch.where(is_rendered, noisy_depth, sample_grid(depth_m, grid))
    rgb = _degrade_color(simulate_color_noise(rgb / 255, grid), sampler)
    depth_m = _smooth_depth(depth_m, sampler)
    return Batch(rgb, depth_m, rays, sample_grid(labels.float(), grid), sample_grid(ignored.float(), grid))


def _degrade_color(rgb: Tensor, sampler: BatchSampler) -> Tensor:
    """Oversaturate some images, defocus some, and over- or underexpose some."""
    saturated = torch.lerp(rgb.mean(1, keepdim=True), rgb, sampler.sample_uniform(1, MAX_SATURATION_GAIN)).clamp(0, 1)
    rgb = torch.where(sampler.sample_bernoulli(OVERSATURATION_PROBABILITY), saturated, rgb)
    blurred = F.interpolate(F.avg_pool2d(rgb, 2), rgb.shape[-2:], mode="bilinear")
    rgb = torch.where(
        sampler.sample_bernoulli(DEFOCUS_PROBABILITY), torch.lerp(rgb, blurred, sampler.sample_uniform(0.3, 1)), rgb
    )
    log_gain = sampler.sample_uniform(*LOG_EXPOSURE_RANGE) + 0.2 * sampler.sample_smooth_noise(4)
    return torch.where(sampler.sample_bernoulli(BAD_EXPOSURE_PROBABILITY), (rgb * log_gain.exp()).clamp(max=1), rgb)


def _smooth_depth(depth: Tensor, sampler: BatchSampler) -> Tensor:
    """Remove the small steps from some depth maps, so that colour must separate the objects."""
    is_valid = depth > 0
    window = max(1, depth.shape[-1] // DEPTH_SMOOTHING_COLUMNS)
    pooled = F.avg_pool2d(torch.cat([depth, is_valid.float()], 1), window)
    total, weight = F.interpolate(pooled, depth.shape[-2:], mode="bilinear").split(1, 1)
    smooth = total / weight.clamp(min=1e-3)
    is_small_step = (smooth - depth).abs() < MAX_SMOOTHED_STEP_M
    return torch.where(sampler.sample_bernoulli(DEPTH_SMOOTHING_PROBABILITY) & is_small_step & is_valid, smooth, depth)
