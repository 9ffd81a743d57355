"""The one export path: a checkpoint to a `torch.export` program, and that to OpenVINO or ONNX."""

from __future__ import annotations

import logging
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from da_fusion_ros.inference.checkpoint import RANGE_PREFIX, Checkpoint
from da_fusion_ros.inference.instances import Instances, build_example_inputs
from da_fusion_ros.inference.openvino_import import import_openvino
from da_fusion_ros.inference.quantization import quantize_convolutions
from da_fusion_ros.inference.weights import load_extras, load_network

if TYPE_CHECKING:
    import openvino

INPUT_NAMES = ("rgb", "depth", "rays", "threshold")
OUTPUT_NAMES = ("labels", "cover", "scores", "plane")

logger = logging.getLogger(__name__)


def log_progress(checkpoint: Checkpoint, stage: str) -> None:
    """Log at WARNING, the lowest level that is shown in a program that has not configured logging."""
    logger.warning("converting %s: %s", checkpoint.path.name, stage)


def export_program(checkpoint: Checkpoint, *, compact: bool, int8: bool = False) -> torch.export.ExportedProgram:
    """Capture the graph of `Instances` for the checkpoint's input size. `compact` is the argument of `Instances`."""
    network = load_network(checkpoint)
    if int8:
        quantize_convolutions(network, load_extras(checkpoint, RANGE_PREFIX))
    model = Instances(network, compact).eval().requires_grad_(False)
    return torch.export.export(model, build_example_inputs(checkpoint.architecture))


def convert_to_openvino(checkpoint: Checkpoint, int8: bool) -> openvino.Model:
    """Return the checkpoint as an uncompiled OpenVINO model with static input shapes."""
    input_shapes = [list(tensor.shape) for tensor in build_example_inputs(checkpoint.architecture)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch and OpenVINO warn about their own deprecated internals.
        log_progress(checkpoint, "step 1 of 3, capturing the graph (about a minute in all; the result is cached)")
        program = export_program(checkpoint, compact=True, int8=int8)
        log_progress(checkpoint, "step 2 of 3, decomposing operators")
        decompositions = torch.export.default_decompositions()
        decompositions.pop(torch.ops.aten.scaled_dot_product_attention.default)  # OpenVINO's own takes fewer steps.
        program = program.run_decompositions(decompositions)
        log_progress(checkpoint, "step 3 of 3, compiling for this CPU with OpenVINO")
        return import_openvino().convert_model(program, input=input_shapes)


def write_onnx(checkpoint: Checkpoint, path: Path) -> None:
    """Write the checkpoint as one float32 ONNX file in which every shape is static."""
    log_progress(checkpoint, "step 1 of 2, capturing the graph")
    program = export_program(checkpoint, compact=False)
    log_progress(checkpoint, "step 2 of 2, translating to ONNX")
    onnx_program = torch.onnx.export(program, input_names=INPUT_NAMES, output_names=OUTPUT_NAMES, verbose=False)
    assert onnx_program is not None
    del onnx_program.model.graph.outputs[len(OUTPUT_NAMES) :]  # The documented interface has no `is_truncated`.
    onnx_program.save(path, external_data=False)
