"""The `cuda-graph` runtime: float16, with the transfers and every kernel replayed as one CUDA graph."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.instances import Instances, build_example_inputs
from da_fusion_ros.inference.weights import load_network

WARM_UP_RUNS = 3
"""Runs before the capture, in which cuDNN and cuBLAS select algorithms and allocate their workspaces."""


class CudaGraphRuntime:
    """The graph holds only addresses, so this object owns the weights and the pinned host buffers."""

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        self._device = device
        self._model = Instances(load_network(checkpoint), compact=False).eval()
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for module in self._model.modules():
            if isinstance(module, nn.Conv2d | nn.Linear):
                module.half()  # Otherwise every replay repeats autocast's conversion of the weights.

        with torch.cuda.device(device):
            self._host_inputs = [tensor.pin_memory() for tensor in build_example_inputs(checkpoint.architecture)]
            self._graph = torch.cuda.CUDAGraph()
            self._stream = torch.cuda.Stream()
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                for _ in range(WARM_UP_RUNS):
                    outputs = self._run_model()
                self._host_outputs = [torch.empty(like.shape, dtype=like.dtype, pin_memory=True) for like in outputs]
            # With "thread_local", other threads may use CUDA during the capture.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                for host_output, output in zip(self._host_outputs, self._run_model(), strict=True):
                    host_output.copy_(output, non_blocking=True)

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        for host_input, array in zip(self._host_inputs, inputs, strict=True):
            np.copyto(host_input.numpy(), array)
        with torch.cuda.stream(self._stream):
            self._graph.replay()
        self._stream.synchronize()
        return [host_output.numpy().copy() for host_output in self._host_outputs]

    def _run_model(self) -> tuple[Tensor, ...]:
        with torch.inference_mode(), torch.autocast("cuda", torch.float16, cache_enabled=False):
            return self._model(*(tensor.to(self._device, non_blocking=True) for tensor in self._host_inputs))
