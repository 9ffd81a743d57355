import numpy as np
import pytest
import torch

from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.resizing import preprocess_frame
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.training import augmentation
from da_fusion_ros.training.samples import build_sample

NO_CROP_OR_FLIP = {
    "CROP_FRACTION_RANGE": (1, 1),
    "HEIGHT_RANGE": (1, 1),
    "WIDESCREEN_PROBABILITY": 0,
    "HORIZONTAL_FLIP_PROBABILITY": 0,
    "VERTICAL_FLIP_PROBABILITY": 0,
}


@pytest.mark.parametrize("distortion", [(), (-0.3, 0.1, 0.002, -0.001, 0)])
@pytest.mark.parametrize(("width", "height"), [(640, 480), (480, 640)])
def test_training_and_inference_use_the_same_rays(monkeypatch, distortion, width, height):
    for name, value in NO_CROP_OR_FLIP.items():
        monkeypatch.setattr(augmentation, name, value)
    intrinsics = Intrinsics(600, 590, width / 2 + 9, height / 2 - 5, distortion)
    labels = np.zeros((height, width), np.uint16)
    frame = Frame(np.zeros((height, width, 3), np.uint8), np.ones((height, width), "f4"), intrinsics, labels=labels)
    fields = [torch.tensor(field)[None] for field in build_sample(frame, (160, 120))]
    rays = augmentation.augment_samples(*fields, (96, 64)).rays[0]
    assert rays.numpy() == pytest.approx(preprocess_frame(frame, (96, 64))[2], abs=2e-4)
