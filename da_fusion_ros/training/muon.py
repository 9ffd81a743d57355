"""The Muon optimiser, which orthogonalises each weight matrix's momentum."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
ADAMW_UPDATE_RMS = 0.2
MIN_PADDED_SIDE = 64


class Muon(torch.optim.Optimizer):
    """Equivalent to `torch.optim.Muon(adjust_lr_fn="match_rms_adamw")`, with the learning rate as a tensor.

    That class rejects convolution weights and always iterates in bfloat16: for `fast` on a CPU without native
    bfloat16, its step takes 2.9 s against this one's 0.18 s.
    """

    def __init__(self, groups: list[dict[str, Any]], weight_decay: float, dtype: torch.dtype) -> None:
        """`dtype` is the precision of the Newton-Schulz iteration."""
        super().__init__(groups, {"weight_decay": weight_decay})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update the weights. Their gradients are overwritten with the updates."""
        for group in self.param_groups:
            self._apply_nesterov_momentum(group["params"])
        self._orthogonalize_in_place(
            [_view_as_matrix(weight.grad) for group in self.param_groups for weight in group["params"]]
        )
        for group in self.param_groups:
            updates = [weight.grad for weight in group["params"]]
            torch._foreach_mul_(group["params"], 1 - group["lr"] * group["weight_decay"])
            torch._foreach_mul_(updates, group["lr"])
            torch._foreach_sub_(group["params"], updates)

    def _apply_nesterov_momentum(self, weights: list[Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
        gradients = [weight.grad for weight in weights]
        momenta = [self.state[weight]["momentum"] for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
        torch._foreach_lerp_(gradients, momenta, MOMENTUM)

    def _orthogonalize_in_place(self, matrices: list[Tensor]) -> None:
        # Zero padding does not change the iteration, so a GPU takes matrices of similar shapes as one batch.
        buckets = defaultdict(list)
        for matrix in matrices:
            padded_shape = tuple(max(MIN_PADDED_SIDE, 1 << (side - 1).bit_length()) for side in matrix.shape)
            buckets[padded_shape if matrix.is_cuda else tuple(matrix.shape)].append(matrix)
        for shape, bucket in buckets.items():
            batch = bucket[0].new_zeros(len(bucket), *shape, dtype=self.dtype)
            for padded, matrix in zip(batch, bucket, strict=True):
                padded[: matrix.shape[0], : matrix.shape[1]] = matrix
            for padded, matrix in zip(_iterate_newton_schulz(batch), bucket, strict=True):
                rows, columns = matrix.shape
                torch.mul(padded[:rows, :columns], ADAMW_UPDATE_RMS * columns**0.5, out=matrix)


def _view_as_matrix(tensor: Tensor) -> Tensor:
    """Return a view, no taller than it is wide, of a matrix or of a convolution's channels-last weights."""
    matrix = (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).view(len(tensor), -1)
    return matrix.T if matrix.shape[0] > matrix.shape[1] else matrix


def _iterate_newton_schulz(batch: Tensor) -> Tensor:
    """Bring every singular value of the matrices (B, rows, columns) near 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    batch = batch / (batch.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = batch @ batch.mT
        batch = torch.baddbmm(batch, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), batch, beta=linear)
    return batch
