"""Checkpoints: one safetensors file that holds its format version, architecture, HHA settings and weights.

This module reads the header without torch, which a cached runtime does not need. `weights.py` reads the tensors.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError, safe_open

from da_fusion_ros.errors import CheckpointError
from da_fusion_ros.geometry.hha_settings import HHASettings
from da_fusion_ros.modeling.presets import Architecture
from da_fusion_ros.paths import get_package_path

FORMAT_VERSION = 4
MIN_FORMAT_VERSION = 2
HEADER_KEY = "da_fusion"
SHIPPED_MODELS = ("fast", "accurate")
EXTRA_PREFIX = "extra:"
"""Of the tensors that are not weights, such as an optimizer's state."""
RANGE_PREFIX = EXTRA_PREFIX + "range:"
"""Of the activation ranges that the int8 runtime needs."""
MAX_CAUSE_LENGTH = 160
"""Characters of another library's message that an error repeats."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose header has been read and whose checksum has been verified."""

    path: Path
    architecture: Architecture
    hha: HHASettings
    training: dict[str, Any]
    """What the trainer recorded, such as `samples`."""
    digest: str
    """The SHA-256 of the tensors."""
    has_ranges: bool
    """Whether it can run in int8."""

    @classmethod
    def open(cls, model: str | Path) -> Self:
        """Open a checkpoint by its path, or by the name of a shipped model."""
        path = get_package_path(f"models/{model}.safetensors") if model in SHIPPED_MODELS else Path(model).expanduser()
        if not path.is_file():
            shipped = " and ".join(SHIPPED_MODELS)
            raise CheckpointError(f"there are no weights at {path}; the shipped models are {shipped}")
        with translate_read_errors(path), safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[HEADER_KEY])
            architecture = _read_architecture(header, path)
            names = sorted(file.keys())
            if compute_digest(file.get_tensor(name) for name in names) != header["digest"]:
                raise CheckpointError(f"{path} is corrupt: its contents do not match its checksum; copy it again")
            has_ranges = any(name.startswith(RANGE_PREFIX) for name in names)
            hha = HHASettings(**header["hha"])
            return cls(path, architecture, hha, header["training"], header["digest"], has_ranges)


def _read_architecture(header: dict[str, Any], path: Path) -> Architecture:
    """Check the header's format version, and migrate its architecture to the current one."""
    version = header["format"]
    if not MIN_FORMAT_VERSION <= version <= FORMAT_VERSION:
        origin = "from a newer release" if version > FORMAT_VERSION else "which is not supported"
        raise CheckpointError(
            f"{path} has format {version}, {origin}; this release reads {MIN_FORMAT_VERSION} to {FORMAT_VERSION}"
        )
    fields = dict(header["architecture"])
    if version == 2 and (context := fields.pop("context", "")):
        raise CheckpointError(
            f"{path} has context={context!r}, from the preset large, which was removed; use the model accurate"
        )
    if version <= 3:
        depth = fields.get("pyramid_depth", 1)
        fields["pyramid_depth"] = (depth, depth, depth + 1)
    for name, value in fields.items():
        if isinstance(value, list):
            fields[name] = tuple(value)
    return Architecture(**fields)


def compute_digest(tensors: Iterable[np.ndarray]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.ravel().data)
    return digest.hexdigest()


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
        raise CheckpointError(f"{path} is corrupt or not a DA-Fusion checkpoint ({cause})") from error
