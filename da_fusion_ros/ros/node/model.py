"""Loads the model, for the node and for the doctor."""

import numpy as np

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.inference.devices import has_nvidia_gpu
from da_fusion_ros.inference.runtimes import CPU_ONLY_RUNTIMES
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.settings import Settings

WARM_UP_SHAPE = (480, 640)
WARM_UP_INTRINSICS = Intrinsics(600, 600, 320, 240)


def load_segmenter(settings: Settings) -> Segmenter:
    """Load the model and run it once, so that the first camera frame pays no conversion or warm-up cost."""
    segmenter = Segmenter.from_options(settings)
    segmenter.settings = Settings()  # The workspace in `settings` may need TF poses, which the warm-up frame lacks.
    rgb = np.zeros((*WARM_UP_SHAPE, 3), np.uint8)
    depth = np.ones(WARM_UP_SHAPE, np.float32)
    segmenter(rgb, depth, WARM_UP_INTRINSICS)
    return segmenter


def has_unusable_gpu(segmenter: Segmenter, settings: Settings) -> bool:
    """Whether device `auto` fell back to the CPU although there is an NVIDIA GPU and the runtime allows one."""
    if not segmenter.predictor.device_reason:
        return False
    return settings.runtime not in CPU_ONLY_RUNTIMES and has_nvidia_gpu()


def get_model_values(segmenter: Segmenter) -> dict[str, str]:
    """The diagnostic values of a loaded model. `device reason` is present only if device `auto` selected the CPU."""
    values = {"model": segmenter.model_name, "device": segmenter.device, "runtime": segmenter.predictor.runtime}
    if segmenter.predictor.device_reason:
        values["device reason"] = segmenter.predictor.device_reason
    if segmenter.predictor.split_problem:
        values["split problem"] = segmenter.predictor.split_problem
    return values


def describe_model(values: dict[str, str]) -> str:
    """One line for the values of `get_model_values`."""
    description = f"{values['model']} on {values['device']} with the {values['runtime']} runtime"
    if "device reason" in values:
        description += f" (device auto selected the CPU: {values['device reason']})"
    if "split problem" in values:
        description += f"; {values['split problem']}"
    return description


def describe_load_error(error: Exception) -> str:
    """The message of `error`, with its type unless it is one of this package's errors."""
    return str(error) if isinstance(error, DaFusionError) else f"{type(error).__name__}: {error}"
