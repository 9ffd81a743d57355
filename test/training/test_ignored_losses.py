from dataclasses import replace

import numpy as np
import pytest
import torch
from blocks import Block, render_blocks
from torch.utils._pytree import tree_map_only
from training_fixtures import SMALL_ARCHITECTURES, SMALL_SIZE, generate_stored_samples

from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.training.augmentation import augment_samples
from da_fusion_ros.training.losses import LossWeights, compute_anchored_losses
from da_fusion_ros.training.samples import build_sample
from da_fusion_ros.training.targets import build_targets, sample_nearest
from da_fusion_ros.training.trainer import Objective


def build_batch(ignored_columns):
    torch.manual_seed(0)
    batch = augment_samples(*generate_stored_samples(), SMALL_SIZE)
    batch.ignored[..., ignored_columns] = 1
    return batch, build_targets(batch.labels, 15, batch.ignored)


def test_sample_does_not_depend_on_the_labels_of_ignored_pixels():
    frame, masks = render_blocks([Block((0, 0, 0))])
    ignored = np.zeros(frame.depth.shape, bool)
    ignored[:, 200:] = True
    first, second = (
        build_sample(replace(frame, labels=np.where(ignored, label, masks.labels)), (200, 150), ignored=ignored)
        for label in (0, 7)
    )
    assert np.array_equal(first.channels, second.channels)
    assert np.array_equal(first.channels[5], ignored[::2, ::2])


def test_ignored_pixels_get_no_anchor_point_or_gradient():
    batch, targets = build_batch(slice(0, 40))
    assert not sample_nearest(batch.ignored, targets.anchors).any()
    assert not sample_nearest(batch.ignored, targets.points).any()
    output, _ = DAFusion(SMALL_ARCHITECTURES["fast"])(*batch[:3], targets.anchors)
    terms = compute_anchored_losses(output, targets)
    for name, prediction in (("interior", output.interior), ("centroid", output.pixels.centre)):
        (gradient,) = torch.autograd.grad(terms[name], prediction, retain_graph=True)
        assert not gradient[..., :10].any()
        assert gradient[..., 10:].any()


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_wholly_ignored_batch_has_no_loss(preset):
    network = DAFusion(SMALL_ARCHITECTURES[preset])
    terms = Objective(network, LossWeights(), False)(*build_batch(slice(None)))
    assert {name: value.item() for name, value in terms.items()} == dict.fromkeys(terms, 0)


def test_targets_and_losses_read_no_tensor_value_on_the_host():
    """A CUDA graph allows no such read and no shape that depends on data. Meta tensors fail on both."""
    batch, targets = build_batch(slice(0, 40))
    output, _ = DAFusion(SMALL_ARCHITECTURES["fast"])(*batch[:3], targets.anchors)
    batch, output = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), (batch, output))
    targets = build_targets(batch.labels, 15, batch.ignored)
    assert LossWeights().sum_terms(compute_anchored_losses(output, targets)).shape == ()
