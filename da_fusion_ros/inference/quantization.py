"""int8 for the convolutions that gain from it. Geometry, attention and the queries' masks stay in float32."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MAX_WEIGHT_LEVEL = 63
"""The largest magnitude of a quantized weight. With 127, sums overflow on processors without VNNI."""
MIN_INPUT_MAGNITUDE = 1e-3
MIN_WEIGHT_MAGNITUDE = 1e-12
UINT8_LIMITS = (0, 255)
INT8_LIMITS = (-128, 127)
SYMMETRIC_INT8_LIMITS = (-127, 127)
FLOAT32_LAYER_NAMES = ("attention", "embedding", "centre", "interior", "head.narrow")
"""A convolution whose qualified name contains one of these is not quantized."""


class QuantizedConv2d(nn.Module):
    """A convolution with fake-quantized input and weight, which OpenVINO compiles to an int8 kernel."""

    weight_scale: Tensor
    weight_zero_point: Tensor

    def __init__(self, convolution: nn.Conv2d, input_range: Tensor) -> None:
        """`input_range` (2, C) holds the minimum and the maximum of each input channel."""
        super().__init__()
        self.convolution = convolution
        minimum, maximum = input_range.float()
        self.input_limits = UINT8_LIMITS if minimum.min() >= 0 else INT8_LIMITS
        input_magnitude = torch.maximum(maximum, -minimum).max().clamp(min=MIN_INPUT_MAGNITUDE).item()
        self.input_scale = input_magnitude / self.input_limits[1]
        weight_magnitude = convolution.weight.detach().abs().amax((1, 2, 3)).clamp(min=MIN_WEIGHT_MAGNITUDE)
        self.register_buffer("weight_scale", weight_magnitude / MAX_WEIGHT_LEVEL)
        self.register_buffer("weight_zero_point", torch.zeros_like(weight_magnitude, dtype=torch.int32))

    def forward(self, features: Tensor) -> Tensor:
        layer = self.convolution
        features = torch.fake_quantize_per_tensor_affine(features, self.input_scale, 0, *self.input_limits)
        weight = torch.fake_quantize_per_channel_affine(
            layer.weight, self.weight_scale, self.weight_zero_point, 0, *SYMMETRIC_INT8_LIMITS
        )
        return F.conv2d(features, weight, layer.bias, layer.stride, layer.padding, layer.dilation)


@torch.no_grad()
def measure_ranges(network: nn.Module, batches: Iterable[Sequence[Tensor]]) -> dict[str, Tensor]:
    """Return, for each quantizable convolution, (2, C): each input channel's minimum and maximum, batch-averaged."""
    batch_ranges: dict[str, list[Tensor]] = defaultdict(list)

    def record_range(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        batch_ranges[name].append(torch.stack([inputs[0].amin((0, 2, 3)), inputs[0].amax((0, 2, 3))]))

    convolutions = _find_quantizable_convolutions(network)
    hooks = [layer.register_forward_pre_hook(partial(record_range, name)) for name, layer in convolutions.items()]
    was_training = network.training
    network.eval()
    try:
        for batch in batches:
            network(*batch)
    finally:
        network.train(was_training)
        for hook in hooks:
            hook.remove()
    return {name: torch.stack(ranges).mean(0) for name, ranges in batch_ranges.items()}


def quantize_convolutions(network: nn.Module, ranges: Mapping[str, Tensor]) -> None:
    """Replace, in place, each quantizable convolution that has an entry in `ranges` with a `QuantizedConv2d`."""
    for name, layer in _find_quantizable_convolutions(network).items():
        if name in ranges:
            network.set_submodule(name, QuantizedConv2d(layer, ranges[name]))


def _find_quantizable_convolutions(network: nn.Module) -> dict[str, nn.Conv2d]:
    """Exclude depthwise convolutions: OpenVINO runs them in float32, so quantizing their inputs only costs time."""
    return {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and not any(part in name for part in FLOAT32_LAYER_NAMES)
    }
