"""Export a Segmentation or a Snapshot in the input formats of grasp planners."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.scene.interface import BaseResult
from da_fusion_ros.scene.projection import backproject_pixels, project_points

GRASPNET_SIZE = (1280, 720)
"""The only (width, height) that GraspNet's demo accepts."""
GRASPNET_MARGIN_M = 0.1
"""The margin of the workspace mask around the objects, for collision checks."""


def write_contact_graspnet(result: BaseResult, path: Path) -> None:
    """Write one `.npz` file for Contact-GraspNet's `inference.py --np_path`."""
    height, width = result.labels.shape
    frame = _resample_to_pinhole(result, width, height)
    assert frame.labels is not None
    bgr = frame.rgb[..., ::-1]  # Contact-GraspNet's loader swaps the channels of `rgb`.
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez_compressed(file, depth=frame.depth, K=frame.intrinsics.matrix, segmap=frame.labels, rgb=bgr)


def write_graspnet(result: BaseResult, directory: Path) -> None:
    """Write the directory that graspnet-baseline's `demo.py` reads, plus `label.png` with the objects' ids."""
    from scipy.io import savemat

    frame = _resample_to_pinhole(result, *GRASPNET_SIZE)
    assert frame.labels is not None
    workspace = frame.depth > 0
    if frame.labels.any():
        points = backproject_pixels(frame, np.arange(workspace.size).reshape(workspace.shape))
        object_points = points[frame.labels > 0]
        min_corner = object_points.min(0) - GRASPNET_MARGIN_M
        max_corner = object_points.max(0) + GRASPNET_MARGIN_M
        workspace &= ((points > min_corner) & (points < max_corner)).all(2)
    # The workspace must be a 1-bit image: the demo uses it as a boolean index.
    images = {"color": frame.rgb, "depth": frame.depth_mm, "label": frame.labels, "workspace_mask": workspace}
    for name, image in images.items():
        with write_atomically(directory / f"{name}.png") as temporary_path:
            Image.fromarray(image).save(temporary_path, compress_level=1)
    with write_atomically(directory / "meta.mat") as temporary_path:
        savemat(temporary_path, {"intrinsic_matrix": frame.intrinsics.matrix, "factor_depth": 1000.0})


EXPORTS: dict[str, tuple[str, Callable[[BaseResult, Path], None]]] = {
    "contact-graspnet": (".npz", write_contact_graspnet),
    "graspnet": ("", write_graspnet),
}
"""For each planner: the output's suffix (empty for a directory) and its writer."""


def _resample_to_pinhole(result: BaseResult, width: int, height: int) -> Frame:
    """Resample colour, clean depth and labels to a letterboxed pinhole image. Neither planner models distortion."""
    frame = result.frame
    source_height, source_width = frame.depth.shape
    scale = min(width / source_width, height / source_height)
    scaled = frame.intrinsics.rescale(scale, scale)
    left_padding = (width - source_width * scale) // 2
    top_padding = (height - source_height * scale) // 2
    pinhole = Intrinsics(scaled.fx, scaled.fy, scaled.cx + left_padding, scaled.cy + top_padding)
    pixels, in_view = project_points(frame, *pinhole.get_rays(width, height))
    depth, labels = result.clean_images()
    rgb = frame.rgb.reshape(-1, 3)[pixels] * in_view[..., None]
    return Frame(rgb, depth.take(pixels) * in_view, pinhole, frame.name, labels.take(pixels) * in_view)
