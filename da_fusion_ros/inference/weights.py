"""Reads a checkpoint's tensors into a network, and writes a network as a checkpoint."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import CheckpointError
from da_fusion_ros.inference.checkpoint import (
    EXTRA_PREFIX,
    FORMAT_VERSION,
    HEADER_KEY,
    RANGE_PREFIX,
    Checkpoint,
    compute_digest,
    translate_read_errors,
)
from da_fusion_ros.modeling.model import DAFusion

SCALE_SUFFIX = ":scale"
"""Of an int8 matrix's scales: the largest magnitude in each group of a row."""
QUANTIZATION_GROUP_SIZE = 32
MAX_INT8 = 127
MIN_SCALE = 1e-4


def load_network(checkpoint: Checkpoint) -> DAFusion:
    """Build the network in evaluation mode. Nothing is downloaded."""
    with translate_read_errors(checkpoint.path):
        network = DAFusion(checkpoint.architecture, checkpoint.hha)
        network.load_state_dict(_decompress_weights(safetensors.torch.load_file(checkpoint.path)))
    return network.eval()


def load_extras(checkpoint: Checkpoint, prefix: str = EXTRA_PREFIX) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, by the rest of their names."""
    tensors = safetensors.torch.load_file(checkpoint.path)
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def save_checkpoint(
    network: DAFusion,
    path: Path,
    training: dict[str, Any],
    extras: dict[str, Tensor] | None = None,
    ranges: dict[str, Tensor] | None = None,
) -> None:
    """Write a checkpoint atomically. With `extras` the weights stay exact; without, they are compressed."""
    weights = network.state_dict()
    tensors = _compress_weights(weights) if extras is None else dict(weights)
    tensors |= {EXTRA_PREFIX + name: value for name, value in (extras or {}).items()}
    tensors |= {RANGE_PREFIX + name: value for name, value in (ranges or {}).items()}
    tensors = {name: tensors[name].detach().cpu().contiguous() for name in sorted(tensors)}
    if not all(value.isfinite().all() for value in tensors.values()):
        raise CheckpointError(f"the weights are not finite, so {path} was not written; lower the learning rate")
    header = {
        "format": FORMAT_VERSION,
        "architecture": asdict(network.architecture),
        "hha": asdict(network.hha.settings),
        "training": training,
        "digest": compute_digest(tensor.numpy() for tensor in tensors.values()),
    }
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header)}))


def _compress_weights(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Store a transformer's matrices as int8 with group scales, other matrices as float16, and vectors unchanged."""
    tensors = {}
    for name, value in weights.items():
        if value.ndim == 2 and ".transformer." in name:
            groups = value.unflatten(1, (-1, QUANTIZATION_GROUP_SIZE))
            scale = groups.abs().amax(2, keepdim=True).clamp(min=MIN_SCALE).half()
            tensors[name] = (MAX_INT8 * groups / scale).round().clamp(-MAX_INT8, MAX_INT8).to(torch.int8)
            tensors[name + SCALE_SUFFIX] = scale
        elif value.ndim >= 2:
            tensors[name] = value.half()
        else:
            tensors[name] = value
    return tensors


def _decompress_weights(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return the state dict among a checkpoint's tensors."""
    weights = {}
    for name, value in tensors.items():
        if name.startswith(EXTRA_PREFIX) or name.endswith(SCALE_SUFFIX):
            continue
        scale = tensors.get(name + SCALE_SUFFIX)
        weights[name] = value if scale is None else (value * scale.float() / MAX_INT8).flatten(1)
    return weights
