from dataclasses import replace

import pytest
import torch
from training_fixtures import generate_stored_samples

from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.weights import load_network, save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS
from da_fusion_ros.training.augmentation import augment_samples
from da_fusion_ros.training.pretrained import load_pretrained_weights


@torch.no_grad()
def test_added_layers_barely_change_the_output(tmp_path):
    torch.manual_seed(0)
    shallow = DAFusion(replace(PRESETS["fast"], pyramid_depth=(1, 1, 1), feedback=False))
    save_checkpoint(shallow, tmp_path / "shallow.safetensors", {}, {})
    deep = load_pretrained_weights(Checkpoint.open(tmp_path / "shallow.safetensors"), "fast")
    inputs = augment_samples(*generate_stored_samples(), (320, 224))[:3]
    before, after = (network(*inputs)[0].pixels.embedding for network in (shallow, deep))
    assert deep.architecture == PRESETS["fast"]
    assert 0 < (after - before).norm() < 0.2 * before.norm()


def test_weights_do_not_load_into_a_preset_with_other_layers():
    with pytest.raises(InputError, match="do not fit the preset paper"):
        load_pretrained_weights(Checkpoint.open("fast"), "paper")


def test_a_preset_with_fewer_layers_keeps_the_other_weights():
    checkpoint = Checkpoint.open("accurate")
    weights = load_pretrained_weights(checkpoint, "fast").state_dict()
    source_weights = load_network(checkpoint).state_dict()
    assert weights.keys() < source_weights.keys()
    torch.testing.assert_close(weights, {name: source_weights[name] for name in weights})


def test_hiera_preset_keeps_every_weight_of_accurate():
    checkpoint = Checkpoint.open("accurate")
    network = load_pretrained_weights(checkpoint, "hiera", pretrained=False)
    assert network.architecture == PRESETS["hiera"]
    network.rgb_encoder = None
    torch.testing.assert_close(network.state_dict(), load_network(checkpoint).state_dict())
