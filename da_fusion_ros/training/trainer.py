"""One network's optimisation step: bfloat16 where it is native, a CUDA graph on one GPU, DDP on several devices."""

import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.inference.quantization import measure_ranges
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.training.augmentation import Batch, augment_samples
from da_fusion_ros.training.buffer import SampleBuffer
from da_fusion_ros.training.losses import LossWeights, compute_anchored_losses, compute_matched_losses
from da_fusion_ros.training.optimization import build_optimizers, compute_rate_factor
from da_fusion_ros.training.targets import Targets, build_targets

ANCHORS_PER_IMAGE = {"cuda": 36, "cpu": 24}
"""A CPU learns more from more images than from more masks in each."""
MAX_GRADIENT_NORM = 2.0
STEPS_BEFORE_CAPTURE = 2
"""These compile the kernels, select cuDNN's algorithms and allocate the optimisers' state."""
MAX_CONSECUTIVE_ROLLBACKS = 3
COMPILE_OPTIONS: dict[str, Any] = {"triton.autotune_pointwise": False, "shape_padding": False}
"""Both would benchmark hundreds of kernels, which lengthens the compilation."""
CALIBRATION_BATCH_COUNT = 8
CALIBRATION_BATCH_SIZE = 8

logger = logging.getLogger(__name__)


class Objective(nn.Module):
    """The network's forward pass and its loss terms, as one module for DDP and torch.compile."""

    def __init__(self, network: DAFusion, loss_weights: LossWeights, uses_bfloat16: bool) -> None:
        super().__init__()
        self.network = network
        self.loss_weights = loss_weights
        self.uses_bfloat16 = uses_bfloat16

    def forward(self, batch: Batch, targets: Targets) -> dict[str, Tensor]:
        with torch.autocast(batch.rgb.device.type, torch.bfloat16, enabled=self.uses_bfloat16, cache_enabled=False):
            output, _ = self.network(batch.rgb, batch.depth, batch.rays, targets.anchors)
            if self.network.architecture.mask2former:
                return compute_matched_losses(output, targets, self.loss_weights)
            return compute_anchored_losses(output, targets)


class Trainer:
    """Trains one network on a buffer's samples. On CUDA it has its own stream, so several trainers can overlap."""

    def __init__(
        self,
        network: DAFusion,
        buffer: SampleBuffer,
        batch_size: int,
        learning_rate: float,
        loss_weights: LossWeights,
        compiled: bool = False,
    ) -> None:
        device = buffer.device
        is_cuda = device.type == "cuda"
        self.network = network.to(device, memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.buffer = buffer
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.loss_weights = loss_weights
        self.step_count = 0
        # On a CPU, torch.compile's C++ for bfloat16 does not build.
        uses_bfloat16 = is_cuda or (torch.cpu._is_avx512_bf16_supported() and not compiled)
        self.optimizers = build_optimizers(network, device, torch.bfloat16 if uses_bfloat16 else torch.float32)
        self.objective: Callable[..., dict[str, Tensor]] = Objective(network, loss_weights, uses_bfloat16)
        self.prepare_batch: Callable[..., tuple[Batch, Targets]] = partial(_prepare_batch, network.architecture.size)
        if torch.distributed.is_initialized():
            self.objective = nn.parallel.DistributedDataParallel(self.objective)
        if compiled:
            self.objective = torch.compile(self.objective, dynamic=False, options=COMPILE_OPTIONS)
            self.prepare_batch = torch.compile(self.prepare_batch, dynamic=False, options=COMPILE_OPTIONS)
        else:
            for module in network.modules():
                if isinstance(module, nn.BatchNorm2d) or module is network.pixel_decoder:
                    module.register_forward_hook(_keep_gradients_channels_last)
        if uses_bfloat16 and not is_cuda:
            _run_depthwise_convolutions_in_float32(network)
        torch.backends.cudnn.benchmark = True

        # Hungarian matching runs on the host, so it cannot be captured.
        uses_graph = is_cuda and not network.architecture.mask2former and not torch.distributed.is_initialized()
        self._stream = torch.cuda.Stream(device) if uses_graph else None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._metric_sums: dict[str, Tensor] = {}
        self._collected_step_count = 0
        self._snapshot: list[Tensor] = []
        self._rollback_count = 0

    def run_step(self, progress: float) -> None:
        """Start one step, at `progress` in [0, 1] through the schedule. On CUDA, this does not wait for its end."""
        rate = self.learning_rate * compute_rate_factor(self.network.architecture, self.step_count, progress)
        if self._stream:
            self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            for optimizer in self.optimizers:
                for group in optimizer.param_groups:
                    group["lr"].fill_(rate * group["factor"])
            if self._stream and self.step_count == STEPS_BEFORE_CAPTURE:
                self._graph = self._capture_graph()
            if self._graph:
                self._graph.replay()
            else:
                self._update_weights()
        self.step_count += 1

    def collect_metrics(self) -> dict[str, float] | None:
        """Wait for the started steps, and return the means of "loss", its terms and "gradient_norm" over them.

        If one is not finite, roll the weights and optimisers back to the previous call, and return None.
        """
        if self._stream:
            self._stream.synchronize()
        sums = list(self._metric_sums.values())
        means = torch.stack(sums) / (self.step_count - self._collected_step_count)
        torch._foreach_zero_(sums)
        self._collected_step_count = self.step_count
        if torch.distributed.is_initialized():
            torch.distributed.all_reduce(means.div_(torch.distributed.get_world_size()))
        metrics = dict(zip(self._metric_sums, means.tolist(), strict=True))
        tensors = [*self.network.state_dict().values(), *self.get_optimizer_state().values()]
        if all(map(math.isfinite, metrics.values())):
            self._snapshot = [tensor.clone() for tensor in tensors]
            self._rollback_count = 0
            return metrics
        self._rollback_count += 1
        if not self._snapshot or self._rollback_count > MAX_CONSECUTIVE_ROLLBACKS:
            raise DaFusionError(f"the loss is not finite at step {self.step_count}; lower --rate")
        logger.warning("the loss is not finite at step %d; rolling back the last steps", self.step_count)
        torch._foreach_copy_(tensors, self._snapshot)
        return None

    def measure_int8_ranges(self) -> dict[str, Tensor]:
        """Calibrate int8 on the buffer's samples. The paper's architecture has too few convolutions to gain from it."""
        if self.network.architecture.mask2former:
            return {}
        size = self.network.architecture.size
        draws = (self.buffer.draw(CALIBRATION_BATCH_SIZE) for _ in range(CALIBRATION_BATCH_COUNT))
        batches = (_prepare_batch(size, *fields)[0][:3] for fields in draws)
        return measure_ranges(self.network, batches)

    def get_optimizer_state(self) -> dict[str, Tensor]:
        """Return the optimisers' tensors, by "optimiser index/weight index/name"."""
        return {
            f"{optimizer_index}/{weight_index}/{name}": value
            for optimizer_index, optimizer in enumerate(self.optimizers)
            for weight_index, values in optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }

    def load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        for key, value in state.items():
            optimizer_index, weight_index, name = key.split("/")
            optimizer = self.optimizers[int(optimizer_index)]
            weight = [weight for group in optimizer.param_groups for weight in group["params"]][int(weight_index)]
            destination = torch.empty_like(weight) if value.ndim else weight.new_empty(())
            optimizer.state[weight][name] = destination.copy_(value)

    def _update_weights(self) -> None:
        terms = self.objective(*self.prepare_batch(*self.buffer.draw(self.batch_size)))
        loss = self.loss_weights.sum_terms(terms)
        self.network.zero_grad()
        loss.backward()
        gradient_norm = nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        for optimizer in self.optimizers:
            optimizer.step()
        for name, value in {"loss": loss, **terms, "gradient_norm": gradient_norm}.items():
            if name not in self._metric_sums:
                self._metric_sums[name] = torch.zeros((), device=value.device)
            self._metric_sums[name] += value.detach()

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        self.network.zero_grad()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
            self._update_weights()
        return graph


def _prepare_batch(
    size: tuple[int, int], channels: Tensor, depth: Tensor, rays: Tensor, is_rendered: Tensor
) -> tuple[Batch, Targets]:
    batch = augment_samples(channels, depth, rays, is_rendered, size)
    return batch, build_targets(batch.labels, ANCHORS_PER_IMAGE[depth.device.type], batch.ignored)


def _keep_gradients_channels_last(module: nn.Module, inputs: object, output: Tensor | list[Tensor]) -> None:
    """The mask decoder returns planar gradients and a concatenation strided ones, for which CPU kernels are slow."""
    for features in output if isinstance(output, list) else [output]:
        if features.requires_grad:
            features.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))


def _run_depthwise_convolutions_in_float32(network: DAFusion) -> None:
    """On a CPU, a depthwise convolution's gradient is several times slower in bfloat16."""

    def forward_in_float32(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return forward(features.float()).to(features.dtype)

    for layer in network.modules():
        if isinstance(layer, nn.Conv2d) and layer.groups > 1:
            layer.forward = partial(forward_in_float32, layer.forward)  # type: ignore[method-assign,assignment]
