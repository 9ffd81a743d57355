"""The `openvino` and `int8` runtimes, and the disk cache of their compiled models."""

import hashlib
import io
import logging
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.openvino_import import import_openvino

GRAPH_SOURCE_PATTERNS = (
    "modeling/*.py",
    "inference/export.py",
    "inference/instances.py",
    "inference/quantization.py",
    "inference/weights.py",
    "geometry/hha.py",
    "geometry/normals.py",
    "geometry/plane.py",
)
"""The package's source files that determine the exported graph."""
GRAPH_LIBRARIES = ("torch", "timm")
CACHE_KEY_LENGTH = 24

logger = logging.getLogger(__name__)


class OpenVinoRuntime:
    """OpenVINO on the CPU, in float32 or with int8 convolutions. With `threads` 0 it uses every core."""

    def __init__(self, checkpoint: Checkpoint, threads: int, int8: bool) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        processor = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        cache_path = get_cache_path(checkpoint, int8, target=f"{openvino.__version__} {processor}")
        options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}
        try:
            self.compiled_model = core.import_model(read_cache(cache_path), "CPU", options)
        except (OSError, RuntimeError):
            from da_fusion_ros.inference.export import convert_to_openvino  # It imports torch.

            self.compiled_model = core.compile_model(convert_to_openvino(checkpoint, int8), "CPU", options)
            self._write_cache(cache_path)
        self._request = self.compiled_model.create_infer_request()

    def __call__(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return list(self._request.infer(list(inputs)).values())

    def _write_cache(self, cache_path: Path) -> None:
        blob = io.BytesIO()
        self.compiled_model.export_model(blob)
        try:
            with write_atomically(cache_path) as temporary_path:
                temporary_path.write_bytes(hashlib.sha256(blob.getbuffer()).digest() + blob.getbuffer())
        except OSError as error:
            logger.warning("cannot write %s, so every start converts the model again: %s", cache_path, error)


def read_cache(cache_path: Path) -> io.BytesIO:
    """Return the compiled model, which follows its SHA-256. OpenVINO itself would load corrupt weights."""
    with cache_path.open("rb") as file:
        expected_digest = file.read(hashlib.sha256().digest_size)
        blob = file.read()
    if hashlib.sha256(blob).digest() != expected_digest:
        raise OSError(f"{cache_path} does not match its checksum")
    return io.BytesIO(blob)


def get_cache_path(checkpoint: Checkpoint, int8: bool, target: str) -> Path:
    """Return a path that depends on every input of the conversion. `target` identifies the compiler and the CPU."""
    from platformdirs import user_cache_path

    library_versions = [version(name) for name in GRAPH_LIBRARIES]
    identity = (checkpoint.digest, checkpoint.architecture, checkpoint.hha, int8, target, library_versions)
    key = hashlib.sha256(repr(identity).encode())
    package_directory = Path(__file__).parents[1]
    for pattern in GRAPH_SOURCE_PATTERNS:
        for source_path in sorted(package_directory.glob(pattern)):
            key.update(source_path.read_bytes())
    return user_cache_path("da_fusion_ros") / f"{key.hexdigest()[:CACHE_KEY_LENGTH]}.blob"
