import itertools

import pytest
import torch
from torch.nn import functional as F

from da_fusion_ros.modeling.deformable_attention import BIAS_TABLE_SIZE, MAX_OFFSET, DeformableAttention
from da_fusion_ros.modeling.fusion import Fusion
from da_fusion_ros.modeling.presets import PRESETS


def sample_bilinear(z, x, y):
    """Equation 4, on z (C, H, W) at a position in cells."""
    cells = itertools.product(range(z.shape[1]), range(z.shape[2]))
    return sum(max(0, 1 - abs(x - rx)) * max(0, 1 - abs(y - ry)) * z[:, ry, rx] for ry, rx in cells)


def compute_reference_attention(block, target, source):
    """Equations 1-7, one query and one key at a time. With two different maps they are equations 8-14."""
    rows, columns = target.shape[1:]
    heads = block.heads
    width = block.head_width
    queries = block.query(target).view(heads, width, rows, columns)
    offsets = MAX_OFFSET * block.offset(F.avg_pool2d(queries, block.key_stride)).tanh()
    key_rows, key_columns = offsets.shape[2:]
    points = []
    projected = []
    for ky, kx in itertools.product(range(key_rows), range(key_columns)):
        reference = torch.tensor([(kx + 0.5) / key_columns, (ky + 0.5) / key_rows])
        deformed = (reference + offsets[:, :, ky, kx]).clamp(0, 1).tolist()
        sampled = [
            sample_bilinear(
                channels, min(max(x * columns - 0.5, 0), columns - 1), min(max(y * rows - 0.5, 0), rows - 1)
            )
            for channels, (x, y) in zip(source.chunk(heads), deformed, strict=True)
        ]
        points.append(deformed)
        projected.append(block.key_value(torch.cat(sampled)).view(2, heads, width))
    keys, values = torch.stack(projected).unbind(1)
    z = torch.zeros(heads, width, rows, columns)
    for m, row, column in itertools.product(range(heads), range(rows), range(columns)):
        scores = keys[:, m] @ queries[m, :, row, column] / width**0.5
        for k, point in enumerate(points):
            dx, dy = (column + 0.5) / columns - point[m][0], (row + 0.5) / rows - point[m][1]
            scores[k] += sample_bilinear(block.bias[m][None], *((d + 1) / 2 * (BIAS_TABLE_SIZE - 1) for d in (dx, dy)))[
                0
            ]
        z[m, :, row, column] = scores.softmax(0) @ values[:, m]
    return block.output(z.flatten(0, 1))


def randomize_parameters(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return module.eval()


@pytest.mark.parametrize("cross", [False, True])
@torch.no_grad()
def test_attention_equals_the_papers_equations(cross):
    block = randomize_parameters(DeformableAttention(width=6, heads=2, head_width=4, key_stride=2))
    target, other = torch.randn(2, 2, 6, 4, 6)
    source = other if cross else target
    torch.testing.assert_close(
        block(target, source)[1], compute_reference_attention(block, target[1], source[1]), atol=1e-4, rtol=1e-4
    )


@torch.no_grad()
def test_fusion_starts_as_concatenation_and_then_runs_ds_before_two_way_dc():
    fusion = Fusion(PRESETS["accurate"], 3, [960, 960], 16).eval()
    rgb, depth = torch.randn(2, 1, 128, 3, 4)
    torch.testing.assert_close(fusion([rgb, depth], [])[0], fusion.project(torch.cat([rgb, depth], 1)))
    randomize_parameters(fusion)
    ds_rgb, ds_depth = fusion.self_attention
    dc_rgb, dc_depth = fusion.cross_attention
    a, b = rgb + ds_rgb(rgb, rgb), depth + ds_depth(depth, depth)
    expected = fusion.project(torch.cat([a + dc_rgb(a, b), b + dc_depth(b, a)], 1))
    torch.testing.assert_close(fusion([rgb, depth], [])[0], expected)
