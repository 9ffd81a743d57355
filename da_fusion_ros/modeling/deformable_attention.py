"""Deformable attention, the operator of both DS and DC: equations 1-14 of the DA-Fusion paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from da_fusion_ros.modeling.layers import (
    build_cell_grid,
    compute_cell_centers,
    flatten_to_tokens,
    sample_features,
    zero_parameters,
)

BIAS_TABLE_SIZE = 16
"""Entries along each axis of the relative position bias."""
MAX_OFFSET = 0.25
"""The largest offset of a key along each axis, as a fraction of the image's size."""
INITIAL_BIAS_SLOPE = -12
"""The first head's initial bias, in logits per image size of distance. It halves with each further head."""


class DeformableAttention(nn.Module):
    """Every cell of one feature map attends to one shared grid of keys, sampled from another at learned offsets.

    Each head has its own offsets and samples its own group of channels. The output is initialized to 0, so that a
    residual block starts as the identity.
    """

    def __init__(self, width: int, heads: int, head_width: int, key_stride: int) -> None:
        super().__init__()
        self.heads = heads
        self.head_width = head_width
        self.key_stride = key_stride
        inner_width = heads * head_width
        self.query = nn.Conv2d(width, inner_width, 1)
        self.key_value = nn.Linear(width, 2 * inner_width)
        self.output = nn.Conv2d(inner_width, width, 1)
        self.offset = nn.Sequential(
            nn.Conv2d(head_width, head_width, 3, padding=1, groups=head_width), nn.GELU(), nn.Conv2d(head_width, 2, 1)
        )
        zero_parameters(self.output)
        zero_parameters(self.offset[-1])
        # The table's rows are query y - key y, and its columns query x - key x, both over [-1, 1].
        displacements = torch.linspace(-1, 1, BIAS_TABLE_SIZE)
        distance = (displacements[:, None] ** 2 + displacements**2).sqrt()
        self.bias = nn.Parameter(torch.stack([INITIAL_BIAS_SLOPE / 2**head * distance for head in range(heads)]))

    def forward(self, target: Tensor, source: Tensor) -> Tensor:
        """Attend from `target` to `source`. Both, and the result, are (B, C, H, W)."""
        batch_size, width, rows, columns = target.shape
        query = self.query(target)
        points = self._predict_key_points(query)
        sampled = sample_features(source.reshape(batch_size * self.heads, -1, rows, columns), points)
        key_value = self.key_value(sampled.reshape(batch_size, width, -1).transpose(1, 2))
        key, value = key_value.unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4)

        # The logits are (B, heads, keys, H W), which needs no transpose of the bias or of the feature maps.
        logits = (key * self.head_width**-0.5) @ query.reshape(batch_size, self.heads, self.head_width, -1)
        logits = logits + self._compute_position_bias(points.unflatten(0, (batch_size, self.heads)), rows, columns)
        attended = value.transpose(2, 3) @ logits.softmax(2, dtype=logits.dtype)
        return self.output(attended.reshape(batch_size, -1, rows, columns))

    def _predict_key_points(self, query: Tensor) -> Tensor:
        """Return the keys' x and y (B heads, keys, 2), in [0, 1]: a regular grid plus the predicted offsets."""
        pooled = F.avg_pool2d(query, self.key_stride, ceil_mode=True) if self.key_stride > 1 else query
        offsets = self.offset(pooled.reshape(-1, self.head_width, *pooled.shape[2:]))
        return flatten_to_tokens(build_cell_grid(pooled) + MAX_OFFSET * offsets.float().tanh()).clamp(0, 1)

    def _compute_position_bias(self, points: Tensor, rows: int, columns: int) -> Tensor:
        """Return the table (B, heads, keys, H W) at each query's displacement from each key point (B, heads, keys, 2).

        Bilinear interpolation is separable, so two small matrix products replace a lookup for every pair.
        """
        row_weights = _compute_interpolation_weights(rows, points[..., 1])
        column_weights = _compute_interpolation_weights(columns, points[..., 0])
        bias_by_row = (row_weights.flatten(2, 3) @ self.bias).unflatten(2, (-1, rows))
        return (bias_by_row @ column_weights.transpose(3, 4)).flatten(3)


def _compute_interpolation_weights(cell_count: int, key_coordinates: Tensor) -> Tensor:
    """Return the weights (..., cell_count, BIAS_TABLE_SIZE) of the table's entries along one axis."""
    device = key_coordinates.device
    displacement = compute_cell_centers(cell_count, device) - key_coordinates[..., None]
    table_index = (displacement + 1) * ((BIAS_TABLE_SIZE - 1) / 2)
    return (1 - (table_index[..., None] - torch.arange(BIAS_TABLE_SIZE, device=device)).abs()).clamp(min=0)
