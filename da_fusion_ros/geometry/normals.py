"""Surface normals of a batch of depth images."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional as F

ROW_AXIS = 2
COLUMN_AXIS = 3
MIN_DIVISOR = 1e-9


def compute_normals(disparity: Tensor, valid: Tensor, rays: Tensor) -> Tensor:
    """Return unit normals (B, 3, H, W) that face the camera, and 0 where depth is missing.

    Takes 1/z and its 0-or-1 validity, each (B, 1, H, W), and rays (B, 2, H, W). On a plane 1/z is linear in the ray,
    so its slopes give the normal.
    """
    x = rays[:, :1]
    y = rays[:, 1:]
    a = _compute_slope(disparity, valid, x, COLUMN_AXIS)
    b = _compute_slope(disparity, valid, y, ROW_AXIS)
    c = disparity - a * x - b * y
    length = (a * a + b * b + c * c).clamp(min=MIN_DIVISOR).sqrt()
    return torch.cat([a, b, c], 1) * (-valid / length)


def reduce_sliding_window(
    values: Tensor, axis: int, window: int, combine: Callable[[Tensor, Tensor], Tensor] = torch.add
) -> Tensor:
    """Combine each run of `window` values along an axis, which gets shorter by `window` - 1."""
    length = values.shape[axis] - window + 1
    return reduce(combine, (values.narrow(axis, start, length) for start in range(window)))


def _compute_slope(disparity: Tensor, valid: Tensor, ray: Tensor, axis: int) -> Tensor:
    """Return d disparity / d ray along an image axis, averaged over the valid pixel pairs of each 3x3 neighbourhood."""
    length = ray.shape[axis] - 1
    other_axis = ROW_AXIS if axis == COLUMN_AXIS else COLUMN_AXIS
    pair_valid = valid.narrow(axis, 1, length) * valid.narrow(axis, 0, length)

    def sum_differences(values: Tensor) -> Tensor:
        differences = pair_valid * (values.narrow(axis, 1, length) - values.narrow(axis, 0, length))
        padded = F.pad(differences, (1, 1, 1, 1))
        return reduce_sliding_window(reduce_sliding_window(padded, axis, 2), other_axis, 3)

    return sum_differences(disparity) / sum_differences(ray).clamp(min=MIN_DIVISOR)
