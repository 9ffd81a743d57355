"""The `torch` runtime."""

from collections.abc import Sequence

import numpy as np
import torch

from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.instances import Instances
from da_fusion_ros.inference.weights import load_network


class TorchRuntime:
    """Eager torch in float32: the reference for the other runtimes."""

    def __init__(self, checkpoint: Checkpoint, device: str, threads: int) -> None:
        self._device = device
        self._threads = threads
        self._model = Instances(load_network(checkpoint), compact=True)
        self._model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.inference_mode()
    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        if self._threads:
            torch.set_num_threads(self._threads)
        outputs = self._model(*(torch.tensor(array, device=self._device) for array in inputs))
        return [output.cpu().numpy() for output in outputs]
