"""Conversion between a frame's flat pixel indices and rays or points in its optical frame."""

from __future__ import annotations

import numpy as np

from da_fusion_ros.frame import Frame

MIN_DIVISOR_DEPTH_M = 1e-3
"""Depth is clamped to this value before a division."""
DISTORTION_ITERATIONS = 10
DISTORTION_STEP_SIZE = 0.6
MAX_EDGE_RESIDUAL_PX = 0.51
"""A ray that is farther than this from the nearest pixel on the image's edge is out of view."""
MAX_INTERIOR_RESIDUAL_PX = 3


def backproject_pixels(frame: Frame, pixels: np.ndarray, depth: np.ndarray | None = None) -> np.ndarray:
    """Return the (..., 3) float32 points of flat pixel indices. `depth` defaults to the frame's depth there."""
    height, width = frame.depth.shape
    rays_x, rays_y = frame.intrinsics.get_rays(width, height)
    z = frame.depth.take(pixels) if depth is None else depth
    points = np.empty((*pixels.shape, 3), np.float32)
    np.multiply(rays_x.take(pixels), z, out=points[..., 0])
    np.multiply(rays_y.take(pixels), z, out=points[..., 1])
    points[..., 2] = z
    return points


def project_points(frame: Frame, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat index of the pixel nearest to each ray (x, y, 1), and whether the ray is in view.

    With lens distortion, the table of rays is inverted by damped fixed-point iteration.
    """
    intrinsics = frame.intrinsics
    height, width = frame.depth.shape
    rays_x, rays_y = intrinsics.get_rays(width, height)
    u = x * intrinsics.fx + intrinsics.cx
    v = y * intrinsics.fy + intrinsics.cy
    for _ in range(1 if intrinsics.is_pinhole else DISTORTION_ITERATIONS):
        column = np.rint(u.clip(0, width - 1))
        row = np.rint(v.clip(0, height - 1))
        pixels = row.astype(int) * width + column.astype(int)
        residual_u = (x - rays_x.take(pixels)) * intrinsics.fx
        residual_v = (y - rays_y.take(pixels)) * intrinsics.fy
        u = u + DISTORTION_STEP_SIZE * (column + residual_u - u)
        v = v + DISTORTION_STEP_SIZE * (row + residual_v - v)
    is_on_edge = (column == 0) | (column == width - 1) | (row == 0) | (row == height - 1)
    max_residual = np.where(is_on_edge, MAX_EDGE_RESIDUAL_PX, MAX_INTERIOR_RESIDUAL_PX)
    return pixels, np.maximum(np.abs(residual_u), np.abs(residual_v)) < max_residual


def find_source_pixels(frame: Frame, points: np.ndarray) -> np.ndarray:
    """Return the flat pixel index of each of (N, 3) float32 points: the exact inverse of `backproject_pixels`."""
    x, y, z = points.T
    pixels, _ = project_points(frame, x / z, y / z)
    # With strong distortion, the iteration of project_points does not reach every pixel.
    is_mismatched = (backproject_pixels(frame, pixels, z) != points).any(1)
    if is_mismatched.any():
        from scipy.spatial import KDTree

        height, width = frame.depth.shape
        pixel_rays = frame.intrinsics.get_rays(width, height).reshape(2, -1).T
        point_rays = points[is_mismatched, :2] / points[is_mismatched, 2:]
        _, pixels[is_mismatched] = KDTree(pixel_rays).query(point_rays)
    return pixels
