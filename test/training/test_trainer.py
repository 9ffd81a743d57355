from types import SimpleNamespace

import pytest
import torch
from training_fixtures import SMALL_ARCHITECTURES, SMALL_SIZE, generate_stored_samples

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.inference.instances import Instances, build_example_inputs
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.training.augmentation import augment_samples
from da_fusion_ros.training.losses import LossWeights
from da_fusion_ros.training.muon import Muon
from da_fusion_ros.training.targets import build_targets
from da_fusion_ros.training.trainer import MAX_CONSECUTIVE_ROLLBACKS, Trainer


def build_fixed_batch_trainer(preset, learning_rate, **loss_weights):
    """Return a trainer whose every step uses the same batch."""
    torch.manual_seed(0)
    batch = augment_samples(*generate_stored_samples(), SMALL_SIZE)
    buffer = SimpleNamespace(device=torch.device("cpu"), draw=lambda count: ())
    trainer = Trainer(DAFusion(SMALL_ARCHITECTURES[preset]), buffer, 2, learning_rate, LossWeights(**loss_weights))
    trainer.prepare_batch = lambda: (batch, build_targets(batch.labels, 15))
    return trainer


def run_one_step(trainer):
    trainer.run_step(0.05)
    return trainer.collect_metrics()


@pytest.mark.parametrize(("preset", "learning_rate", "step_count"), [("fast", 1e-2, 50), ("paper", 1e-3, 24)])
def test_preset_overfits_two_scenes(preset, learning_rate, step_count):
    trainer = build_fixed_batch_trainer(preset, learning_rate)
    losses = [run_one_step(trainer)["loss"] for _ in range(step_count)]
    assert losses[-1] < 0.8 * losses[0]
    model = Instances(trainer.network, compact=False).eval()
    labels, coverage, scores, *_ = model(*build_example_inputs(SMALL_ARCHITECTURES[preset]))
    assert labels.shape == coverage.shape
    assert labels.max() <= (scores > 0).sum()


def test_loss_is_the_weighted_sum_of_its_named_terms():
    trainer = build_fixed_batch_trainer("fast", 1e-3, mask_dice_weight=7, interior_weight=0)
    metrics = run_one_step(trainer)
    weights = {"mask_bce": 5, "mask_dice": 7, "auxiliary_mask": 2, "interior": 0, "centroid": 3, "iou": 1.5}
    assert set(metrics) == {"loss", "gradient_norm", *weights}
    assert metrics["loss"] == pytest.approx(sum(weight * metrics[name] for name, weight in weights.items()), rel=1e-5)


def test_non_finite_step_is_rolled_back_until_the_limit():
    trainer = build_fixed_batch_trainer("fast", 1e-3)
    run_one_step(trainer)
    expected = {name: value.clone() for name, value in trainer.network.state_dict().items()}
    trainer.network.fusion[0].project[0].weight.register_hook(lambda gradient: gradient * torch.nan)
    for _ in range(MAX_CONSECUTIVE_ROLLBACKS):
        assert run_one_step(trainer) is None
        torch.testing.assert_close(dict(trainer.network.state_dict()), expected, rtol=0, atol=0)
    with pytest.raises(DaFusionError, match="lower --rate"):
        run_one_step(trainer)


def test_muon_steps_along_the_orthogonalized_gradient():
    torch.manual_seed(0)
    weight = torch.zeros(40, 20, requires_grad=True)
    weight.grad = torch.randn(40, 20) * torch.linspace(0.1, 1, 20)
    left, _, right = torch.linalg.svd(weight.grad, full_matrices=False)
    Muon([{"params": [weight], "lr": torch.tensor(1.0)}], 0, torch.float32).step()
    assert torch.cosine_similarity(weight.flatten(), -(left @ right).flatten(), 0) > 0.97


@pytest.mark.parametrize("shape", [(40, 20), (20, 40), (24, 16, 3, 3)])
def test_muon_matches_torch_muon(shape):
    torch.manual_seed(0)
    initial = torch.randn(shape)
    weight = initial.clone(memory_format=torch.channels_last if len(shape) == 4 else torch.contiguous_format)
    reference = initial.flatten(1).clone()
    optimizer = Muon([{"params": [weight], "lr": torch.tensor(0.1)}], 0.05, torch.float32)
    reference_optimizer = torch.optim.Muon([reference], 0.1, weight_decay=0.05, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        weight.grad = torch.randn_like(weight)
        reference.grad = weight.grad.flatten(1).clone()
        optimizer.step()
        reference_optimizer.step()
    assert (weight.flatten(1) - reference).norm() < 0.03 * (reference - initial.flatten(1)).norm()
