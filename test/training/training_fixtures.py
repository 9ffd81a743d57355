"""Small architectures and generated samples that the training tests share."""

from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np
import torch

from da_fusion_ros.modeling.presets import PRESETS
from da_fusion_ros.synth.assets import Assets
from da_fusion_ros.training.samples import SampleStream

SMALL_SIZE = (96, 64)
SMALL_ARCHITECTURES = {
    "fast": replace(PRESETS["fast"], size=SMALL_SIZE, key_strides=(8, 4, 2, 1), queries=16),
    "paper": replace(
        PRESETS["paper"], size=SMALL_SIZE, width=64, mask_width=32, encoder_layers=1, decoder_layers=2, queries=16
    ),
}


@cache
def generate_stored_samples():
    """Return the batched fields of two samples in which objects cover at least 15 % of the image."""
    samples = SampleStream((144, 108), Assets()).iter_samples([3])
    selected = islice((sample for sample in samples if (sample.channels[3] > 0).mean() > 0.15), 2)
    return [torch.tensor(np.stack(field)) for field in zip(*selected, strict=True)]
