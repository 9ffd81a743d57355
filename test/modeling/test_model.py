from dataclasses import replace

import pytest
import timm
import torch

from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.modeling.layers import build_cell_grid, flatten_to_tokens
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import PRESETS

SIZE = (96, 64)
SMALL_PRESETS = {
    "fast": replace(PRESETS["fast"], size=SIZE, key_strides=(8, 4, 2, 1), queries=16),
    "hiera": replace(PRESETS["hiera"], size=SIZE, key_strides=(8, 4, 2, 1), queries=16),
    "paper": replace(
        PRESETS["paper"], size=SIZE, width=64, mask_width=32, encoder_layers=1, decoder_layers=2, queries=16
    ),
}


@pytest.fixture(autouse=True)
def disable_gradients():
    with torch.no_grad():
        yield


@pytest.fixture
def images():
    """Random colour, depth and rays for a batch of two."""
    torch.manual_seed(0)
    width, height = SIZE
    rays = torch.tensor(Intrinsics(width, width, width / 2, height / 2).get_rays(width, height))
    return torch.rand(2, 3, height, width), 0.6 + 0.1 * torch.rand(2, 1, height, width), rays.expand(2, -1, -1, -1)


@pytest.mark.parametrize(("inputs", "fusion"), [("rgb", "ds"), ("depth", "ds"), ("rgbd", "concat"), ("rgbd", "ds+dc")])
def test_a_variant_depends_only_on_its_inputs(images, inputs, fusion):
    network = DAFusion(replace(SMALL_PRESETS["fast"], inputs=inputs, fusion=fusion))
    rgb, depth, rays = images
    original = network(rgb, depth, rays)[0].interior
    assert torch.equal(original, network(1 - rgb, depth, rays)[0].interior) == (inputs == "depth")
    assert torch.equal(original, network(rgb, depth.flip(3), rays)[0].interior) == (inputs == "rgb")


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_masks_at_points_equal_the_dense_masks(images, preset):
    output, _ = DAFusion(SMALL_PRESETS[preset])(*images)
    kernels, _ = output.layers[-1]
    dense_masks = output.pixels.predict_masks(kernels)
    points = flatten_to_tokens(build_cell_grid(dense_masks)[None]).expand(2, -1, -1)
    assert torch.allclose(output.pixels.predict_masks(kernels, points), dense_masks.flatten(2), atol=1e-3)


def test_a_backbone_with_large_activations_gives_normalized_stages(images):
    network = DAFusion(SMALL_PRESETS["fast"])
    network.branches["rgb"].backbone.blocks[2][-1].pw_proj.bn.weight.fill_(50)
    deviations = []
    for fusion in network.fusion:
        fusion.register_forward_pre_hook(lambda _, inputs: deviations.append(inputs[0][0].std().item()))
    network(*images)
    assert deviations == pytest.approx([1] * 4, abs=0.1)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_a_branch_run_by_stages_equals_the_timm_backbone(images, preset):
    branch = DAFusion(replace(SMALL_PRESETS[preset], inputs="rgb")).branches["rgb"].eval()
    rgb = images[0]
    stages = branch.backbone(rgb)[-4:]
    _, features = branch.run_stem(rgb)
    for stage, expected in zip(range(4), stages, strict=True):
        features = branch.run_stage(stage, features)
        torch.testing.assert_close(features, expected.permute(0, 3, 1, 2) if preset == "paper" else expected)


def test_the_hiera_encoder_projects_the_stages_of_the_timm_model(images):
    encoder = DAFusion(SMALL_PRESETS["hiera"]).rgb_encoder.eval()
    stages = encoder.transformer.forward_intermediates(images[0], intermediates_only=True)
    expected = [project(stage) for project, stage in zip(encoder.project, stages, strict=True)]
    torch.testing.assert_close(encoder(images[0]), expected)


@pytest.mark.parametrize("feedback", [False, True])
def test_feedback_makes_the_depth_branch_depend_on_colour(images, feedback):
    network = DAFusion(replace(SMALL_PRESETS["fast"], feedback=feedback))
    for weight in network.fusion.parameters():
        weight.normal_(0, 0.1)
    outputs = []
    network.branches["hha"].project[3].register_forward_hook(lambda _, inputs, output: outputs.append(output))
    rgb, depth, rays = images
    network(rgb, depth, rays)
    network(1 - rgb, depth, rays)
    assert torch.equal(*outputs) != feedback


def test_the_hiera_encoder_never_requests_pretrained_weights(monkeypatch):
    create_model = timm.create_model
    requests = {}

    def record_request(name, pretrained, **options):
        requests[name] = pretrained
        return create_model(name, False, **options)

    monkeypatch.setattr(timm, "create_model", record_request)
    architecture = SMALL_PRESETS["hiera"]
    DAFusion(architecture, pretrained=True)
    assert requests == {architecture.rgb_backbone: False, architecture.backbone: True}
