"""The support plane of a batch of depth images, by RANSAC with static shapes and precomputed random samples."""

import numpy as np
import torch
from torch import Tensor, nn

SAMPLE_COUNT = 512
HYPOTHESIS_COUNT = 256
REFINEMENT_COUNT = 2
GRID_COLUMNS = 80
"""Points are sampled from a grid with about this many columns."""
CENTER_BIAS = 1.2
"""A cell's sampling weight is exp(-CENTER_BIAS r^2), where r is 0 at the image's center and 1 at an edge's middle."""
MIN_DEPTH_M = 0.1
MAX_POINT_WEIGHT = 2
"""A point's weight is its disparity in 1/m, up to this."""
MIN_CAMERA_HEIGHT_M = 0.05
"""A hypothesis that passes closer than this to the camera is rejected."""


class SupportPlane(nn.Module):
    """Finds the plane with the most inliers, weighted towards the camera and the image's center.

    Planes are fitted as 1/z = a x/z + b y/z + c, which cannot describe one that passes through the camera.
    The result does not depend on the direction of gravity in the image.
    """

    priority: Tensor
    triples: Tensor

    def __init__(self, size: tuple[int, int], tolerance: float) -> None:
        """`size` is the images' width and height, and `tolerance` an inlier's largest distance in metres."""
        super().__init__()
        self.tolerance = tolerance
        self.step = max(1, size[0] // GRID_COLUMNS)
        x, y = np.meshgrid(*(np.linspace(-1, 1, len(range(0, side, self.step))) for side in size))
        random = np.random.RandomState(0)  # Its stream is the same in every NumPy release.
        priority = random.rand(*x.shape) ** np.exp(CENTER_BIAS * (x * x + y * y))
        triples = random.randint(SAMPLE_COUNT, size=(3, HYPOTHESIS_COUNT))
        self.register_buffer("priority", torch.tensor(priority, dtype=torch.float32).flatten(), persistent=False)
        self.register_buffer("triples", torch.tensor(triples), persistent=False)

    def forward(self, depth: Tensor, rays: Tensor) -> tuple[Tensor, Tensor]:
        """Return the planes (B, 4) and the typical depths (B,) of depth (B, 1, H, W) in metres and rays (B, 2, H, W).

        A plane is a unit normal towards the camera and the camera's height above it. The typical depth is the weighted
        geometric mean of the sampled depths.
        """
        x, y, z = self._sample_points(depth, rays)
        disparity = 1 / z.clamp(min=MIN_DEPTH_M)
        weight = (z > 0).float() * disparity.clamp(max=MAX_POINT_WEIGHT)
        typical_depth = ((weight * -disparity.log()).sum(1) / (weight.sum(1) + 1e-6)).exp()

        def compute_inlier_weights(a: Tensor, b: Tensor, c: Tensor) -> Tensor:
            """Return weights (B, planes, samples), which decrease to 0 at the tolerance, for planes (B, planes)."""
            a, b, c = a[..., None], b[..., None], c[..., None]
            residual = z[:, None] * (a * x[:, None] + b * y[:, None] + c) - 1
            squared_height = residual * residual / (a * a + b * b + c * c).clamp(min=1e-9)
            return weight[:, None] * (1 - squared_height / self.tolerance**2).clamp(min=0)

        a, b, c = _fit_planes(*(values[:, self.triples].transpose(1, 2) for values in (x, y, disparity, weight)))
        is_plausible = a * a + b * b + c * c < MIN_CAMERA_HEIGHT_M**-2
        hypothesis_weights = compute_inlier_weights(a, b, c) * is_plausible[..., None].float()
        best_index = hypothesis_weights.sum(2).argmax(1)
        inlier_weights = hypothesis_weights.gather(1, best_index[:, None, None].expand(-1, 1, SAMPLE_COUNT))

        points = (x[:, None], y[:, None], disparity[:, None])
        for _ in range(REFINEMENT_COUNT):
            inlier_weights = compute_inlier_weights(*_fit_planes(*points, inlier_weights))
        a, b, c = _fit_planes(*points, inlier_weights)
        c = torch.where(inlier_weights.sum(2) > 0, c, 1.0)  # Without inliers, the plane is z = 1 m.
        return torch.cat([-a, -b, -c, torch.ones_like(c)], 1) / (a * a + b * b + c * c).sqrt(), typical_depth

    def _sample_points(self, depth: Tensor, rays: Tensor) -> tuple[Tensor, ...]:
        """Return x / z, y / z and z, each (B, SAMPLE_COUNT), of the highest-priority cells, those with depth first."""
        grid = torch.cat([rays[..., :: self.step, :: self.step], depth[..., :: self.step, :: self.step]], 1).flatten(2)
        has_depth = grid[:, 2] > 0
        indices = (self.priority + has_depth.float()).topk(SAMPLE_COUNT).indices
        return grid.gather(2, indices[:, None].expand(-1, 3, -1)).unbind(1)


def _fit_planes(x: Tensor, y: Tensor, disparity: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return a, b and c of disparity = a x + b y + c, by weighted least squares along the last axis."""
    weight = weight / weight.sum(-1, keepdim=True).clamp(min=1e-12)
    mean_x, mean_y, mean_disparity = ((weight * values).sum(-1) for values in (x, y, disparity))
    x = x - mean_x[..., None]
    y = y - mean_y[..., None]
    disparity = disparity - mean_disparity[..., None]
    xx, xy, yy, xd, yd = ((weight * product).sum(-1) for product in (x * x, x * y, y * y, x * disparity, y * disparity))
    determinant = (xx * yy - xy * xy).clamp(min=1e-10)
    a = (xd * yy - yd * xy) / determinant
    b = (yd * xx - xd * xy) / determinant
    return a, b, mean_disparity - a * mean_x - b * mean_y
