import pytest
import torch
from training_fixtures import generate_stored_samples

from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.weights import load_network
from da_fusion_ros.training.augmentation import augment_samples
from da_fusion_ros.training.losses import LossWeights, compute_anchored_losses
from da_fusion_ros.training.targets import build_targets


def test_anchor_count_grows_slowly_with_object_area():
    torch.manual_seed(0)
    labels = torch.zeros(1, 1, 128, 128)
    labels[..., 8:88, 8:88] = 1
    labels[..., 100:116, 100:116] = 2
    x, y = (build_targets(labels, 100).anchors[0] * 128).long().T
    background_count, large_count, small_count = labels[0, 0, y, x].long().bincount(minlength=3)
    assert background_count < 5
    assert 1.5 < large_count / small_count < 4


def test_split_object_gets_more_anchors_than_two_objects():
    def count_outer_anchors(right_label):
        torch.manual_seed(0)
        labels = torch.zeros(1, 1, 96, 128)
        labels[..., 32:64, 8:40] = 1
        labels[..., 8:88, 40:88] = 2
        labels[..., 32:64, 88:120] = right_label
        return ((build_targets(labels, 100).anchors[0, :, 0] - 0.5).abs() > 24 / 128).sum()

    assert count_outer_anchors(1) > 1.15 * count_outer_anchors(3)


@torch.no_grad()
def test_sampled_points_detect_a_two_pixel_label_shift():
    torch.manual_seed(0)
    rgb, depth, rays, labels, _ = augment_samples(*generate_stored_samples(), (320, 224))
    targets = build_targets(labels, 24)
    output, _ = load_network(Checkpoint.open("fast"))(rgb, depth, rays, targets.anchors)
    losses = []
    for shift in (0, 0, 2, -2):
        shifted = build_targets(labels.roll(shift, 3), 24)
        shifted = targets._replace(labels=shifted.labels, points=shifted.points, point_areas=shifted.point_areas)
        losses.append(LossWeights().sum_terms(compute_anchored_losses(output, shifted)).item())
    assert max(losses[:2]) < min(losses[2:])
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
