"""Selects and builds a runtime: a callable from the inputs of `Instances` to its outputs, both as NumPy arrays."""

import platform
from collections.abc import Callable, Sequence

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.openvino_runtime import OpenVinoRuntime

type Runtime = Callable[[Sequence[np.ndarray]], list[np.ndarray]]

CPU_ONLY_RUNTIMES = ("int8", "openvino")


def select_runtime(name: str, device: str, checkpoint: Checkpoint) -> str:
    """Return `name` if that runtime can run the checkpoint on the device, and for "auto" the preferred one."""
    if device != "cpu":
        supported = ["torch", "cuda-graph"]  # cuda-graph is not yet verified on a GPU.
    elif checkpoint.has_ranges and platform.machine() == "x86_64":
        supported = ["int8", "openvino", "torch"]
    else:
        supported = ["openvino", "torch"]
    if name == "auto":
        return supported[0]
    if name not in supported:
        raise InputError(f"the runtime {name!r} cannot run {checkpoint.path.name} on {device}; use one of {supported}")
    return name


def build_runtime(name: str, checkpoint: Checkpoint, device: str, threads: int) -> Runtime:
    """Build the runtime that `select_runtime` returned. torch takes over a second to import, so it is imported late."""
    match name:
        case "torch":
            from da_fusion_ros.inference.torch_runtime import TorchRuntime

            return TorchRuntime(checkpoint, device, threads)
        case "cuda-graph":
            from da_fusion_ros.inference.cuda_runtime import CudaGraphRuntime

            return CudaGraphRuntime(checkpoint, device)
        case _:
            return OpenVinoRuntime(checkpoint, threads, int8=name == "int8")
