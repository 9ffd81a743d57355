"""Frame to Masks: resizes to the network's input, runs it, and upsamples its labels to the frame's size."""

import logging
import threading
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from da_fusion_ros.errors import CheckpointError, DaFusionError
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.devices import diagnose_cuda, has_nvidia_gpu, select_device, summarize_error
from da_fusion_ros.inference.refinement import merge_missed_masks, select_second_pass_roi
from da_fusion_ros.inference.resizing import Roi, preprocess_frame, upsample_labels
from da_fusion_ros.inference.runtimes import CPU_ONLY_RUNTIMES, build_runtime, select_runtime
from da_fusion_ros.inference.splitting import SAM2_REPOSITORY, split_packed_masks
from da_fusion_ros.masks import Masks

if TYPE_CHECKING:
    from da_fusion_ros.inference.sam import Sam

DEFAULT_SPLIT_MODELS = {"accurate": SAM2_REPOSITORY}

logger = logging.getLogger(__name__)


class Predictor:
    """A model on a device. `model_name`, `device` and `runtime` hold the values in use, with "auto" resolved."""

    model_name: str
    device: str
    runtime: str
    device_reason: str
    """Why device "auto" selected the CPU, in one line; otherwise empty."""
    size: tuple[int, int]
    second_pass: bool
    sam: "Sam | None"
    """The model that splits packed products, if one is in use."""
    split_problem: str
    """Why split_model "auto" could not be loaded, in one line; otherwise empty."""

    def __init__(
        self,
        model: str | Path = "auto",
        device: str = "auto",
        threads: int = 0,
        runtime: str = "auto",
        split_model: str = "auto",
    ) -> None:
        self._lock = threading.Lock()
        self.device_reason = ""
        self._load_on_best_device(model, device, threads, runtime)
        self._load_sam(split_model, threads)

    def __call__(self, frame: Frame, score_threshold: float, workspace_roi: Roi | None = None) -> Masks:
        """`workspace_roi` bounds the pixels that show the workspace, if there is one."""
        masks = self.refine_in_roi(frame, self._run_first_pass(frame, score_threshold), score_threshold, workspace_roi)
        return self.split_masks(frame, masks, score_threshold)

    def run_network(self, inputs: tuple[np.ndarray, ...], score_threshold: float) -> list[np.ndarray]:
        """Return the outputs of `Instances` for the result of `preprocess_frame`. It is thread-safe."""
        with self._lock:
            return self._run((*inputs, np.array([score_threshold], np.float32)))

    @staticmethod
    def postprocess_masks(outputs: list[np.ndarray], shape: tuple[int, ...]) -> Masks:
        """Convert the outputs of `Instances` to the size and the orientation of an image of `shape`, (H, W)."""
        labels, coverage, scores, plane, is_truncated = outputs
        height, width = shape
        if height > width:
            labels = labels.T
            coverage = coverage.T
            plane = plane[[1, 0, 2, 3]]
        labels = upsample_labels(labels.astype(np.uint16), coverage, (width, height))
        return Masks(labels, scores[scores > 0], plane, bool(is_truncated[0]))

    def refine_in_roi(
        self, frame: Frame, masks: Masks, score_threshold: float, workspace_roi: Roi | None = None
    ) -> Masks:
        """Return the masks of a second pass over the objects in the workspace, if the model has one."""
        roi = select_second_pass_roi(masks, self.size, workspace_roi) if self.second_pass else None
        if roi is None:
            return masks
        outputs = self.run_network(preprocess_frame(frame, self.size, roi), score_threshold)
        roi_masks = self.postprocess_masks(outputs, masks.labels[roi].shape)
        labels = np.zeros_like(masks.labels)
        labels[roi] = roi_masks.labels
        refined = Masks(labels, roi_masks.scores, masks.plane, masks.is_truncated or roi_masks.is_truncated)
        if not labels.any():  # The second pass rejects every mask that it saw.
            masks = replace(masks, labels=masks.labels.copy())
            masks.labels[roi] = 0
        return merge_missed_masks(refined, masks)

    def split_masks(self, frame: Frame, masks: Masks, score_threshold: float) -> Masks:
        """Return `masks` with blocks of identical products split, if `sam` is in use."""
        if self.sam is None:
            return masks
        predict_regions = partial(self._run_first_pass, frame)
        return split_packed_masks(frame, masks, score_threshold, predict_regions, self.sam.encode_image)

    def _run_first_pass(self, frame: Frame, score_threshold: float) -> Masks:
        outputs = self.run_network(preprocess_frame(frame, self.size), score_threshold)
        return self.postprocess_masks(outputs, frame.depth.shape)

    def _load_sam(self, split_model: str, threads: int) -> None:
        name = DEFAULT_SPLIT_MODELS.get(self.model_name, "none") if split_model == "auto" else split_model
        self.sam = None
        self.split_problem = ""
        try:
            if name != "none":
                from da_fusion_ros.inference.sam import Sam  # It imports torch.

                self.sam = Sam(name, self.device, threads)
        except CheckpointError as error:
            if split_model != "auto":
                raise
            self.split_problem = f"packed cartons may be merged: {error}"
            logger.warning("%s", self.split_problem)

    def _load_on_best_device(self, model: str | Path, device: str, threads: int, runtime: str) -> None:
        if device != "auto":
            self._load_model(model, select_device(device), threads, runtime)
            return
        if runtime in CPU_ONLY_RUNTIMES:
            self.device_reason = f"the runtime {runtime} runs only on the CPU"
        elif not has_nvidia_gpu():
            self.device_reason = "no NVIDIA GPU was found"
        elif problem := diagnose_cuda():
            self._record_cpu_fallback(problem)
        else:
            try:
                self._load_model(model, "cuda", threads, runtime)
                return
            except CudaStartupError as error:
                self._record_cpu_fallback(str(error))
        self._load_model(model, "cpu", threads, runtime)

    def _load_model(self, model: str | Path, device: str, threads: int, runtime: str) -> None:
        default_model = "fast" if device == "cpu" else "accurate"
        self.model_name = default_model if model == "auto" else str(model)
        checkpoint = Checkpoint.open(self.model_name)
        self.device = device
        self.runtime = select_runtime(runtime, device, checkpoint)
        self.size = checkpoint.architecture.size
        self.second_pass = checkpoint.architecture.second_pass
        try:
            self._run = build_runtime(self.runtime, checkpoint, device, threads)
        except RuntimeError as error:
            if device == "cpu":
                raise
            message = f"the runtime {self.runtime} failed to start on {device}: {summarize_error(error)}"
            raise CudaStartupError(message) from error

    def _record_cpu_fallback(self, reason: str) -> None:
        self.device_reason = reason
        logger.warning("cannot use the NVIDIA GPU, so the CPU is used: %s", reason)


class CudaStartupError(DaFusionError):
    """A model could not be loaded onto a CUDA device, for example for lack of memory."""
