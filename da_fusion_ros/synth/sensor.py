"""Sensor noise models on batches of tensors. Each image gets its own random sensor parameters."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from da_fusion_ros.geometry.normals import reduce_sliding_window

SHIFT_UNITS_PER_HALF_WIDTH = 160
SHIFT_UNITS_PER_HALF_HEIGHT = 120
"""Shifts are in pixels of a 320x240 image, whatever the resolution."""

MAX_INTERPOLATED_RELATIVE_STEP = 0.004
"""Disparity is interpolated only where that changes it by less than this fraction, so that edges stay sharp."""
MIN_DILATED_DISPARITY_RATIO = 1.02
WIDE_BLUR_PROBABILITY = 0.45
ROUGHNESS_OCTAVES = ((200, 0.0013), (60, 0.0022), (18, 0.0025), (5, 0.004))
"""Noise cells across the image, and the largest standard deviation in metres at a depth of 1 m."""
WEAK_RETURN_STRENGTH = 0.7
"""Roughness increases below this return strength."""

HORIZONTAL_BASELINE_PROBABILITY = 0.75
SHADOW_PROBABILITY = 0.8
TWO_SIDED_SHADOW_PROBABILITY = 0.35
SHADOW_OFFSETS_PX = (1, 2.5, 4.5, 8, -1.5, -3.5)
"""Distances along the baseline at which an occluder is tested. Negative ones apply to two-sided shadows only."""
LARGE_HOLES_PROBABILITY = 0.05
SHORT_RANGE_PROBABILITY = 0.4
DEFAULT_MAX_RANGE_M = 5.5
MIN_RANGE_LIMITS_M = (0.1, 0.32)
FULL_BORDER_PROBABILITY = 0.55
EMPTY_GRID_LINES_PROBABILITY = 0.08
SPECKLE_PROBABILITY = 0.04
HOLE_FREE_PROBABILITY = 0.04
HOLE_FREE_MAX_RANGE_M = 6
MIN_HOLE_WIDENING_PROBABILITY = 0.05
MAX_HOLE_WIDENING_PROBABILITY_INCREASE = 0.35

CHANNEL_SWAP_PROBABILITY = 0.15
GRAYSCALE_PROBABILITY = 0.03
MAX_COLOR_NOISE_STD = 0.025


class BatchSampler:
    """Random values for each image of a batch: scalars (B, C, 1, 1) and smooth fields (B, C, H, W)."""

    def __init__(self, grid: Tensor) -> None:
        self.batch, self.rows, self.columns = grid.shape[:3]
        self.device = grid.device

    def sample_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        return low + (high - low) * torch.rand(self.batch, channels, 1, 1, device=self.device)

    def sample_normal(self, std: float, channels: int = 1) -> Tensor:
        return std * torch.randn(self.batch, channels, 1, 1, device=self.device)

    def sample_bernoulli(self, probability: float) -> Tensor:
        return self.sample_uniform(0, 1) < probability

    def sample_smooth_noise(self, cells: int, channels: int = 1) -> Tensor:
        """Return smooth noise with a standard deviation of about 1, and `cells` features across the image."""
        coarse = torch.randn(self.batch, channels, cells * 3 // 4, cells, device=self.device)
        return 1.4 * F.interpolate(coarse, (self.rows, self.columns), mode="bilinear")


def sample_grid(image: Tensor, grid: Tensor, shift: Tensor | None = None, mode: str = "nearest") -> Tensor:
    """Sample `image` (B, C, h, w) at `grid` (B, H, W, 2) in [-1, 1], and return (B, C, H, W).

    `shift` (B, 2, H, W) or (B, 2, 1, 1) is added to the grid, in pixels of a 320x240 image.
    """
    if shift is not None:
        x = grid[..., 0] + shift[:, 0] / SHIFT_UNITS_PER_HALF_WIDTH
        y = grid[..., 1] + shift[:, 1] / SHIFT_UNITS_PER_HALF_HEIGHT
        grid = torch.stack([x, y], 1).permute(0, 2, 3, 1)
    return F.grid_sample(image, grid, mode, "border", align_corners=False)


def _apply_box_filter(image: Tensor, side: int, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Reduce each `side` x `side` window with `combine`. On a CPU, torch's pooling is slower on few channels."""
    image = F.pad(image, (side // 2,) * 4, "replicate")
    return reduce_sliding_window(reduce_sliding_window(image, 2, side, combine), 3, side, combine)


def dilate(image: Tensor) -> Tensor:
    """Return the 3x3 maximum of `image` (B, C, H, W)."""
    return _apply_box_filter(image, 3, torch.maximum)


def erode(image: Tensor) -> Tensor:
    """Return the 3x3 minimum of `image` (B, C, H, W)."""
    return _apply_box_filter(image, 3, torch.minimum)


def _apply_box_blur(image: Tensor, side: int) -> Tensor:
    return _apply_box_filter(image, side, torch.add) / side**2


def _sample_depth_warp(sampler: BatchSampler) -> Tensor:
    """Return a (B, 2, H, W) shift that distorts edges and misaligns depth from the labels."""
    amplitude = sampler.sample_uniform(0, 1) ** 1.5
    distortion = 0.75 * sampler.sample_smooth_noise(120, 2) + 0.6 * sampler.sample_smooth_noise(28, 2)
    return amplitude * distortion + sampler.sample_normal(0.35, 2)


def _resample_disparity(true_disparity: Tensor, grid: Tensor, shift: Tensor) -> Tensor:
    """Sample bilinearly on continuous surfaces, and by nearest neighbour at depth edges."""
    nearest = sample_grid(true_disparity, grid, shift)
    interpolated = sample_grid(true_disparity, grid, shift, "bilinear")
    is_continuous = (interpolated - nearest).abs() < MAX_INTERPOLATED_RELATIVE_STEP * nearest
    return torch.where(is_continuous, interpolated, nearest)


def _dilate_foreground(sampler: BatchSampler, disparity: Tensor, max_disparity: Tensor) -> Tensor:
    """Extend near surfaces along parts of their edges, as stereo matching windows do."""
    is_behind_edge = max_disparity > MIN_DILATED_DISPARITY_RATIO * disparity
    is_selected = sampler.sample_smooth_noise(50) > sampler.sample_uniform(-0.7, 3.5)
    return torch.where(is_behind_edge & is_selected, max_disparity, disparity)


def _blur_small_steps(sampler: BatchSampler, disparity: Tensor) -> Tensor:
    """Smooth disparity except at large steps, as spatial filters and mixed pixels do."""
    narrow_blur = _apply_box_blur(disparity, 3)
    kernel_size = 2 * round(sampler.columns / 160) + 1
    wide_blur = _apply_box_blur(_apply_box_blur(narrow_blur, kernel_size), 3)
    blurred = torch.where(sampler.sample_bernoulli(WIDE_BLUR_PROBABILITY), wide_blur, narrow_blur)
    blur_weight = sampler.sample_uniform(-0.8, 1.6).clamp(0, 1)
    max_relative_change = sampler.sample_uniform(0.05, 0.35) ** 2
    change = blurred - disparity
    is_small_step = change.abs() < disparity * max_relative_change
    return torch.where(is_small_step, disparity + blur_weight * change, disparity)


def _add_roughness(sampler: BatchSampler, depth: Tensor, return_strength: Tensor) -> Tensor:
    """Add smooth noise that grows with the square of depth, and where the return is weak."""
    roughness_m = sum(
        sampler.sample_uniform(0, 1) ** 2 * max_std_m * sampler.sample_smooth_noise(cell_count)
        for cell_count, max_std_m in ROUGHNESS_OCTAVES
    )
    weak_return_gain = 1 + 2.5 * (WEAK_RETURN_STRENGTH - return_strength).clamp(min=0)
    return depth + depth * depth.clamp(0.6, 4) * roughness_m * weak_return_gain


def _quantize_disparity(sampler: BatchSampler, depth: Tensor) -> Tensor:
    """Return `depth` with its inverse rounded to a random step."""
    step_per_m = 0.0002 + 0.003 * sampler.sample_uniform(0, 1) ** 2
    disparity = ((1 / depth) / step_per_m).round() * step_per_m
    return 1 / disparity.clamp(min=0.01)


def _sample_baseline_direction(sampler: BatchSampler) -> Tensor:
    """Return the (B, 2, 1, 1) unit direction of the projector's baseline in the image."""
    jitter_rad = sampler.sample_normal(0.05)
    is_horizontal = sampler.sample_bernoulli(HORIZONTAL_BASELINE_PROBABILITY)
    horizontal_quadrant = torch.where(sampler.sample_bernoulli(0.5), 2, 0)
    any_quadrant = sampler.sample_uniform(0, 4).floor()
    angle_rad = jitter_rad + math.pi / 2 * torch.where(is_horizontal, horizontal_quadrant, any_quadrant)
    return torch.cat([angle_rad.cos(), angle_rad.sin()], 1)


def _sample_edge_holes(
    sampler: BatchSampler, true_disparity: Tensor, disparity: Tensor, relative_step: Tensor, grid: Tensor, shift: Tensor
) -> Tensor:
    """Return the mask of dropouts at depth edges, and of the projector's shadow beside near surfaces."""
    direction = _sample_baseline_direction(sampler)
    parallax_px_m = sampler.sample_uniform(4, 22)
    parallax_px_m = torch.where(sampler.sample_bernoulli(SHADOW_PROBABILITY), parallax_px_m, 0)
    is_edge = relative_step > sampler.sample_uniform(0.015, 0.14)
    is_missing = is_edge & (sampler.sample_smooth_noise(70) > sampler.sample_uniform(-1.5, 2.5))
    is_two_sided = sampler.sample_bernoulli(TWO_SIDED_SHADOW_PROBABILITY)
    for offset_px in SHADOW_OFFSETS_PX:
        occluder_disparity = sample_grid(true_disparity, grid, shift + offset_px * direction)
        is_shadowed = (occluder_disparity - disparity) * parallax_px_m > abs(offset_px)
        if offset_px < 0:
            is_shadowed = is_shadowed & is_two_sided
        is_missing = is_missing | is_shadowed
    return is_missing


def _sample_surface_holes(sampler: BatchSampler, return_strength: Tensor, patch_noise: Tensor) -> Tensor:
    """Return the mask of weak returns and of random blobs."""
    min_return_strength = 0.15 + 0.6 * sampler.sample_uniform(0, 1) ** 2
    is_weak = return_strength + 0.13 * patch_noise < min_return_strength
    blob_noise = sampler.sample_smooth_noise(9) + 0.6 * patch_noise
    blob_threshold = sampler.sample_uniform(1.6, 7)
    has_large_holes = sampler.sample_bernoulli(LARGE_HOLES_PROBABILITY)
    blob_threshold = torch.where(has_large_holes, blob_threshold - 3, blob_threshold)
    return is_weak | (blob_noise > blob_threshold)


def _sample_range_holes(sampler: BatchSampler, depth: Tensor, disparity: Tensor, patch_noise: Tensor) -> Tensor:
    """Return the mask of depths outside the sensor's range."""
    center_rows = slice(sampler.rows // 3, -sampler.rows // 3)
    center_columns = slice(sampler.columns // 3, -sampler.columns // 3)
    center_depth_m = 1 / disparity[..., center_rows, center_columns].mean((2, 3), keepdim=True)
    is_short_range = sampler.sample_bernoulli(SHORT_RANGE_PROBABILITY)
    max_range_m = torch.where(is_short_range, center_depth_m * sampler.sample_uniform(1.1, 2.4), DEFAULT_MAX_RANGE_M)
    min_range_m = sampler.sample_uniform(*MIN_RANGE_LIMITS_M)
    return (depth * (1 + 0.03 * patch_noise) > max_range_m) | (depth < min_range_m)


def _sample_registration_holes(sampler: BatchSampler, disparity: Tensor, grid: Tensor) -> Tensor:
    """Return the mask of the borders, grid lines and speckle that registration to the colour camera leaves empty."""
    x = grid[:, None, ..., 0]
    y = grid[:, None, ..., 1]
    limits = 1 - sampler.sample_uniform(-0.08, 0.2, 4)
    limits = torch.where(sampler.sample_bernoulli(FULL_BORDER_PROBABILITY), limits + 1, limits)
    left, right, top, bottom = limits[:, :, None].unbind(1)
    is_border = (-x > left) | (x > right) | (-y > top) | (y > bottom)

    line_frequency = sampler.sample_uniform(10, 70)
    line_fraction = sampler.sample_uniform(0.05, 0.45)
    column_phase = (x * line_frequency + 6 * disparity) % 1
    row_phase = (y * line_frequency * 0.75 + 0.4 * x * x) % 1
    is_grid_line = (column_phase < line_fraction) | (row_phase < line_fraction)
    has_grid_lines = sampler.sample_bernoulli(EMPTY_GRID_LINES_PROBABILITY)

    is_speckle = torch.rand_like(x) < sampler.sample_uniform(0.03, 0.5)
    has_speckle = sampler.sample_bernoulli(SPECKLE_PROBABILITY)
    return is_border | (is_grid_line & has_grid_lines) | (is_speckle & has_speckle)


def simulate_depth_noise(true_depth: Tensor, return_strength: Tensor, grid: Tensor) -> Tensor:
    """Return a stereo, structured-light or time-of-flight reading at `grid`: (B, 1, H, W) metres, 0 is missing.

    `true_depth` is depth in metres and `return_strength` is from 0 to 1; both are (B, 1, h, w).
    """
    sampler = BatchSampler(grid)
    true_disparity = 1 / true_depth.clamp(min=0.1)
    shift = _sample_depth_warp(sampler)
    disparity = _resample_disparity(true_disparity, grid, shift)
    return_strength = sample_grid(return_strength, grid, shift)
    max_disparity = dilate(disparity)
    relative_step = max_disparity / erode(disparity) - 1

    matched_disparity = _dilate_foreground(sampler, disparity, max_disparity)
    depth = 1 / _blur_small_steps(sampler, matched_disparity)
    depth = _add_roughness(sampler, depth, return_strength)
    depth = _quantize_disparity(sampler, depth)

    is_missing = _sample_edge_holes(sampler, true_disparity, disparity, relative_step, grid, shift)
    patch_noise = 0.8 * sampler.sample_smooth_noise(18) + 0.5 * sampler.sample_smooth_noise(90)
    is_missing |= _sample_surface_holes(sampler, return_strength, patch_noise)
    is_missing |= _sample_range_holes(sampler, depth, disparity, patch_noise)
    is_missing |= _sample_registration_holes(sampler, disparity, grid)
    is_filled = sampler.sample_bernoulli(HOLE_FREE_PROBABILITY) & (depth < HOLE_FREE_MAX_RANGE_M)
    return torch.where(is_filled | ~is_missing, depth, 0)


def widen_holes(depth: Tensor) -> Tensor:
    """Enlarge the holes of some images of `depth` (B, 1, H, W). The probability grows with the missing fraction."""
    sampler = BatchSampler(depth.permute(0, 2, 3, 1))
    hole_mask = (depth == 0).float()
    missing_fraction = hole_mask.mean((2, 3), keepdim=True)
    probability = MIN_HOLE_WIDENING_PROBABILITY + missing_fraction.clamp(max=MAX_HOLE_WIDENING_PROBABILITY_INCREASE)
    is_selected = sampler.sample_uniform(0, 1) < probability
    hole_density = _apply_box_blur(_apply_box_blur(erode(hole_mask), 7), 7)
    noise_gain = (sampler.sample_smooth_noise(14) + 0.5 * sampler.sample_smooth_noise(90)).exp()
    is_near_hole = hole_density * noise_gain > sampler.sample_uniform(0.03, 0.25)
    return torch.where(is_selected & is_near_hole, 0, depth)


def _vary_sharpness_and_saturation(sampler: BatchSampler, image: Tensor) -> Tensor:
    """Blur chroma, blur or sharpen luma, and scale saturation."""
    blurred = _apply_box_blur(image, 3)
    luma = image.mean(1, keepdim=True)
    blurred_luma = blurred.mean(1, keepdim=True)
    chroma = torch.lerp(image - luma, blurred - blurred_luma, sampler.sample_uniform(0, 1))
    luma = torch.lerp(luma, blurred_luma, sampler.sample_uniform(-0.7, 0.9))
    saturation = sampler.sample_uniform(0.45, 1.15)
    saturation = torch.where(sampler.sample_bernoulli(GRAYSCALE_PROBABILITY), 0, saturation)
    return luma + chroma * saturation


def _vary_exposure(sampler: BatchSampler, image: Tensor, grid: Tensor) -> Tensor:
    """Apply a random vignette, exposure, white balance, uneven illumination, black level and gamma."""
    squared_radius = (grid * grid).sum(3)[:, None]
    vignette = 1 - sampler.sample_uniform(-0.2, 0.25).clamp(min=0) * squared_radius
    exposure = sampler.sample_normal(0.2).exp()
    white_balance = sampler.sample_normal(0.05, 3).exp()
    illumination = 1 + sampler.sample_uniform(0, 0.12) * sampler.sample_smooth_noise(4)
    gain = exposure * white_balance * vignette * illumination
    black_level = sampler.sample_uniform(-0.06, 0.1)
    gamma = sampler.sample_normal(0.2).exp()
    return (image * gain + black_level).clamp(1e-4, 1) ** gamma


def _add_pixel_noise(sampler: BatchSampler, image: Tensor) -> Tensor:
    luma_noise = torch.randn_like(image[:, :1])
    chroma_noise = 0.6 * sampler.sample_smooth_noise(100, 3)
    noise_std = MAX_COLOR_NOISE_STD * sampler.sample_uniform(0, 1) ** 2
    return (image + noise_std * (luma_noise + chroma_noise)).clamp(0, 1)


def simulate_color_noise(rgb: Tensor, grid: Tensor) -> Tensor:
    """Return a colour camera's (B, 3, H, W) image of `rgb` (B, 3, h, w) at `grid`; both are in [0, 1].

    The result is slightly misaligned from depth, and has random sharpness, exposure and pixel noise.
    """
    sampler = BatchSampler(grid)
    misalignment = sampler.sample_normal(0.8, 2) * sampler.sample_uniform(0, 1)
    distortion = 0.25 * sampler.sample_smooth_noise(4, 2)
    image = sample_grid(rgb, grid, misalignment + distortion, "bilinear")
    image = torch.where(sampler.sample_bernoulli(CHANNEL_SWAP_PROBABILITY), image.flip(1), image)
    image = _vary_sharpness_and_saturation(sampler, image)
    image = _vary_exposure(sampler, image, grid)
    return _add_pixel_noise(sampler, image)
