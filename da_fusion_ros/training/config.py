"""The settings of a training run, and the values that 0 stands for."""

from dataclasses import dataclass

from da_fusion_ros.modeling.presets import FUSIONS, INPUTS, PRESETS, Architecture
from da_fusion_ros.settings import declare_setting
from da_fusion_ros.synth.scans import MeshOptions
from da_fusion_ros.training.losses import LossWeights

PAPER_BATCH_SIZE = 2
PAPER_LEARNING_RATE = 1e-4
MIN_BATCH_SIZE = 8
MAX_BATCH_SIZE = 64
MAX_HIERA_BATCH_SIZE = 24
BATCH_PIXELS_PER_GIGABYTE = 100_000
LEARNING_RATE = 2e-3
FULL_RATE_BATCH_SIZE = 16
FINE_TUNING_RATE_FACTOR = 0.2
RESUMABLE_CHANGES = ("minutes", "samples", "batch", "device", "workers", "compile", "save_minutes")
"""The settings that may differ when a run is resumed."""


@dataclass(frozen=True)
class TrainingConfig(LossWeights, MeshOptions):
    """How to train. 0 selects a value that suits the preset and the device."""

    assets: str = declare_setting(
        "auto", "Directory of scans and photographs for the scenes; auto is the clone's assets/, none uses none"
    )
    preset: str = declare_setting(
        "auto", "The architecture; auto is that of --init, or else fast", choices=("auto", *PRESETS)
    )
    inputs: str = declare_setting("rgbd", "The branches, when there is no --init", choices=INPUTS)
    fusion: str = declare_setting("ds+dc", "How the branches are fused, when there is no --init", choices=FUSIONS)
    pretrained: bool = declare_setting(True, "Start new branches from published weights, which are downloaded")
    init: str = declare_setting("", "Start from these weights: fast, accurate or a checkpoint")
    companion: str = declare_setting(
        "", "Also train these weights on the same samples, into OUT/companion: fast, accurate or a checkpoint"
    )
    companion_steps: int = declare_setting(1, "Steps of the companion for each step of the main model", (1, 100))
    minutes: float = declare_setting(60.0, "Total training time; the schedule ends with it", (0.01, 1e6))
    samples: int = declare_setting(0, "Stop after this many samples instead of by time", (0, 1e10))
    batch: int = declare_setting(0, "Batch size of the main model in each process", (0, 4096))
    rate: float = declare_setting(0.0, "Peak learning rate", (0, 1))
    data_share: float = declare_setting(0.5, "Fraction of samples taken from --data; the rest are generated", (0, 1))
    holdout: float = declare_setting(
        0.2, "Fraction of --data that is scored and not trained on, unless --validation-data is given", (0, 0.5)
    )
    validation_scenes: int = declare_setting(24, "Generated scenes on which each checkpoint is scored", (0, 1000))
    device: str = declare_setting("auto", "cpu, cuda, cuda:N or auto")
    workers: int = declare_setting(0, "Processes that generate or read samples", (0, 512))
    compile: bool = declare_setting(False, "Use torch.compile: faster steps after minutes of compilation")
    save_minutes: float = declare_setting(3.0, "Minutes between checkpoints", (0, 1e6))
    seed: int = declare_setting(0, "Seed of the scenes and of new weights", (0, 2**31))

    def select_batch_size(self, architecture: Architecture, gpu_gigabytes: float) -> int:
        """Return `batch`, or a size that fits in `gpu_gigabytes`, which is 0 on a CPU."""
        if self.batch:
            return self.batch
        if architecture.mask2former:
            return PAPER_BATCH_SIZE
        width, height = architecture.size
        fitting_size = int(gpu_gigabytes * BATCH_PIXELS_PER_GIGABYTE / (width * height))
        max_size = MAX_HIERA_BATCH_SIZE if architecture.rgb_backbone else MAX_BATCH_SIZE
        return max(MIN_BATCH_SIZE, min(fitting_size, max_size))

    def select_learning_rate(self, architecture: Architecture, batch_size: int) -> float:
        if self.rate:
            return self.rate
        if architecture.mask2former:
            return PAPER_LEARNING_RATE
        rate = LEARNING_RATE * min(1, batch_size / FULL_RATE_BATCH_SIZE) ** 0.5
        return rate * FINE_TUNING_RATE_FACTOR if self.init else rate
