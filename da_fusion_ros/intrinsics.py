"""Camera intrinsics: lens models, pixel rays, and the check that a calibration fits an image."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from da_fusion_ros.errors import InputError

MAX_PRINCIPAL_POINT_OFFSET = 0.15
"""From the centre of an uncropped image, as a fraction of the image side."""
MAX_CROP_OFFSET_PX = 4096
"""From the centre of a cropped image to the principal point."""
MAX_SIDE_PER_FOCAL_LENGTH = 20
"""A larger ratio of image side to focal length indicates a focal length that is not in pixels."""
MAX_FOCAL_LENGTH_PER_SIDE = 8
"""A field of view of 7 degrees."""
MAX_CROP_FOCAL_LENGTH_PX = 5000
"""Accepted for an image of any size, which may be a small crop of a large one."""
MAX_FOCAL_LENGTH_RATIO = 4
"""Between fx and fy. Unequal binning changes it."""
MAX_RELATIVE_SKEW = 0.005
"""As a fraction of fy. Ignoring it moves a point at the edge of a 60 degree view by 3 mm at 1 m."""
INVERTIBLE_IMAGE_FRACTION = 0.5
"""The central part of each side where the distortion must be invertible. Real calibrations may fail in the corners."""
MAX_REPROJECTION_ERROR_PX = 1.0
MAX_RAY_TANGENT = 20.0
"""The tangent of 87 degrees. Beyond it, depth along the optical axis is ill-conditioned."""
UNDISTORTION_GRID_SIDE = 160
MAX_UNDISTORTION_ITERATIONS = 30
UNDISTORTION_TOLERANCE_PX = 1e-3
JACOBIAN_REGULARIZATION = 1e-9
COEFFICIENT_COUNTS = {
    "plumb_bob": (4, 5, 8, 12, 14),
    "rational_polynomial": (4, 5, 8, 12, 14),
    "equidistant": (4,),
}
"""Drivers use the first two names interchangeably, so for those the coefficient count selects the model."""
MODEL_ALIASES = {
    "": "plumb_bob",
    "none": "plumb_bob",
    "opencv": "plumb_bob",
    "radtan": "plumb_bob",
    "brown_conrady": "plumb_bob",
    "inverse_brown_conrady": "plumb_bob",
    "modified_brown_conrady": "plumb_bob",
    "fisheye": "equidistant",
    "opencv_fisheye": "equidistant",
    "kannala_brandt4": "equidistant",
}
"""Other tools' names. Those of the RealSense SDK are mapped as in RealSense's ROS driver."""


@dataclass(frozen=True)
class Intrinsics:
    """The colour camera's focal lengths and principal point, in pixels, and its OpenCV distortion coefficients."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """Empty for a pinhole; all zeros become empty."""
    model: str = "plumb_bob"
    """`plumb_bob`, `rational_polynomial` or `equidistant`."""
    size: tuple[int, int] | None = None
    """The (width, height) of the images, if known. Frames of another size are rejected.

    With it, the principal point may be off-centre, as in a cropped image.
    """

    def __post_init__(self) -> None:
        try:
            pinhole = {name: float(getattr(self, name)) for name in ("fx", "fy", "cx", "cy")}
            distortion = tuple(map(float, np.ravel(self.distortion)))
            size = None if self.size is None else tuple(map(int, self.size))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"intrinsics must be numbers: {error}") from error
        for name, value in pinhole.items():
            object.__setattr__(self, name, value)
        model = str(self.model).lower()
        model = MODEL_ALIASES.get(model, model)
        if model == "equidistant" and not any(distortion[4:]):  # RealSense pads the coefficients to five.
            distortion = distortion[:4]
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "distortion", distortion if any(distortion) else ())
        object.__setattr__(self, "size", size)
        is_finite = all(map(math.isfinite, (*pinhole.values(), *distortion)))
        if not is_finite or self.fx <= 0 or self.fy <= 0:
            raise InputError(f"intrinsics must be finite, with positive focal lengths, not {pinhole}, {distortion}")
        if size is not None and (len(size) != 2 or min(size) < 1):
            raise InputError(f"the size of the intrinsics must be a positive width and height, not {size}")
        if self.distortion and len(distortion) not in COEFFICIENT_COUNTS.get(self.model, ()):
            raise InputError(
                f"the lens model {self.model!r} with {len(distortion)} coefficients is not supported; "
                "use plumb_bob (5), rational_polynomial (8) or equidistant (4), or rectified images"
            )

    @classmethod
    def from_matrix(
        cls, matrix: Any, distortion: Any = (), model: str = "plumb_bob", size: tuple[int, int] | None = None
    ) -> Intrinsics:
        """Build from the camera matrix K, given as 3x3 or as nine numbers in row-major order."""
        try:
            k = np.ravel(matrix).astype(float)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"a camera matrix must be numbers: {error}") from error
        if k.size != 9 or k[3] or k[6] or k[7] or k[8] not in (0, 1):  # Some drivers leave the last element at 0.
            raise InputError(f"a camera matrix is the nine numbers [fx 0 cx; 0 fy cy; 0 0 1], not {k[:16].tolist()}")
        intrinsics = cls(k[0], k[4], k[2], k[5], distortion, model or "plumb_bob", size)
        if not abs(k[1]) <= MAX_RELATIVE_SKEW * intrinsics.fy:
            raise InputError(
                f"the camera matrix has a skew of {k[1]:g}, which is not supported; calibrate without skew"
            )
        return intrinsics

    @property
    def matrix(self) -> np.ndarray:
        """(3, 3) float64: the camera matrix K."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    @property
    def is_pinhole(self) -> bool:
        """Whether K alone describes the lens. This is false for an equidistant lens, even with zero coefficients."""
        return not self.distortion and self.model != "equidistant"

    def rescale(self, scale_x: float, scale_y: float) -> Intrinsics:
        """Return the intrinsics of the image resized by `scale_x` and `scale_y`."""
        return replace(
            self,
            fx=self.fx * scale_x,
            fy=self.fy * scale_y,
            cx=(self.cx + 0.5) * scale_x - 0.5,
            cy=(self.cy + 0.5) * scale_y - 0.5,
            size=self.size and (round(self.size[0] * scale_x), round(self.size[1] * scale_y)),
        )

    @lru_cache(maxsize=8)  # noqa: B019 - a few cameras, each hashed by value
    def get_rays(self, width: int, height: int) -> np.ndarray:
        """Return a read-only (2, H, W) float32 array: the undistorted x/z and y/z of every pixel."""
        rays = np.empty((2, height, width), np.float32)
        if self.is_pinhole:
            rays[0] = (np.arange(width) - self.cx) / self.fx
            rays[1] = (np.arange(height)[:, None] - self.cy) / self.fy
        else:
            # Distortion is smooth: solve on a coarse grid that extends one cell beyond the image, and interpolate.
            stride = math.ceil(max(width, height) / UNDISTORTION_GRID_SIDE)
            axes = [(np.arange(-1, side // stride + 2) + 0.5) * stride - 0.5 for side in (width, height)]
            grid = np.stack(np.meshgrid(*axes), -1)
            grid_rays = self._undistort_pixels(grid.reshape(-1, 2)).reshape(grid.shape).astype(np.float32)
            padded_rays = cv2.resize(grid_rays, None, fx=stride, fy=stride, interpolation=cv2.INTER_LINEAR)
            rays[:] = padded_rays[stride : stride + height, stride : stride + width].transpose(2, 0, 1)
        rays.flags.writeable = False
        return rays

    def _undistort_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Convert (N, 2) pixels to (N, 2) rays, by damped Newton iteration on OpenCV's projection.

        This equals `cv2.undistortPoints` where the distortion is invertible. Elsewhere it returns the nearest ray
        within MAX_RAY_TANGENT, whereas OpenCV returns values up to 1e16 at the corners of a fisheye image.
        """
        rays = (pixels - (self.cx, self.cy)) / (self.fx, self.fy)
        residuals, jacobians = self._compute_residuals(rays, pixels)
        step_sizes = np.ones((len(rays), 1))
        for _ in range(MAX_UNDISTORTION_ITERATIONS):
            if np.abs(residuals).max() < UNDISTORTION_TOLERANCE_PX:
                break
            steps = np.linalg.solve(jacobians + JACOBIAN_REGULARIZATION * np.eye(2), residuals[..., None])[..., 0]
            new_rays = rays - step_sizes * steps
            new_residuals, new_jacobians = self._compute_residuals(new_rays, pixels)
            is_accepted = (
                (np.hypot(*new_residuals.T) <= np.hypot(*residuals.T))
                & (np.linalg.det(new_jacobians) > 0)
                & (np.hypot(*new_rays.T) < MAX_RAY_TANGENT)
            )
            rays[is_accepted] = new_rays[is_accepted]
            residuals[is_accepted] = new_residuals[is_accepted]
            jacobians[is_accepted] = new_jacobians[is_accepted]
            step_sizes = np.where(is_accepted[:, None], 1.0, step_sizes / 2)
        return rays

    def _compute_residuals(self, rays: np.ndarray, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) reprojection errors of (N, 2) rays, in pixels, and their (N, 2, 2) Jacobians."""
        is_fisheye = self.model == "equidistant"
        project: Any = cv2.fisheye.projectPoints if is_fisheye else cv2.projectPoints
        points = np.c_[rays, np.ones(len(rays))][:, None]
        coefficients = np.array(self.distortion or (0.0,) * 4)
        projected, jacobian = project(points, np.zeros((3, 1)), np.zeros((3, 1)), self.matrix, coefficients)
        x_column = 11 if is_fisheye else 3  # The derivative by the translation's x equals that by the ray's x.
        return projected.reshape(-1, 2) - pixels, jacobian[:, x_column : x_column + 2].reshape(-1, 2, 2)


def check_principal_point(intrinsics: Intrinsics, width: int, height: int, advice: str) -> None:
    """Raise InputError, which ends with `advice`, unless the principal point is near the centre of the image."""
    offset_x = abs((intrinsics.cx + 0.5) / width - 0.5)
    offset_y = abs((intrinsics.cy + 0.5) / height - 0.5)
    if max(offset_x, offset_y) > MAX_PRINCIPAL_POINT_OFFSET:
        estimated_size = f"{2 * intrinsics.cx + 1:.0f}x{2 * intrinsics.cy + 1:.0f}"
        raise InputError(
            f"with cx={intrinsics.cx:g} and cy={intrinsics.cy:g}, the intrinsics seem to be for about {estimated_size} "
            f"but the images are {width}x{height}; {advice}"
        )


@lru_cache(maxsize=8)
def check_intrinsics(intrinsics: Intrinsics, width: int, height: int) -> None:
    """Raise InputError unless `intrinsics` are plausible for an image of this size."""
    if intrinsics.size not in (None, (width, height)):
        raise InputError(
            "the intrinsics are for {}x{} but the images are {}x{}".format(*intrinsics.size, width, height)
        )
    _check_focal_lengths(intrinsics, width, height)
    if intrinsics.size is None:
        advice = "if the images are cropped, add their width and height to the calibration (in Python: size)"
        check_principal_point(intrinsics, width, height, advice)
    elif max(abs(intrinsics.cx - width / 2), abs(intrinsics.cy - height / 2)) > MAX_CROP_OFFSET_PX:
        raise InputError(
            f"the principal point cx={intrinsics.cx:g}, cy={intrinsics.cy:g} is far outside the {width}x{height} image"
        )
    if intrinsics.distortion:
        _check_distortion(intrinsics, width, height)


def _check_focal_lengths(intrinsics: Intrinsics, width: int, height: int) -> None:
    shorter, longer = sorted((intrinsics.fx, intrinsics.fy))
    side = max(width, height)
    if shorter < side / MAX_SIDE_PER_FOCAL_LENGTH:
        raise InputError(f"a focal length of {shorter:g} is too short for {width}x{height}; give it in pixels")
    if longer > max(MAX_FOCAL_LENGTH_PER_SIDE * side, MAX_CROP_FOCAL_LENGTH_PX):
        raise InputError(f"a focal length of {longer:g} is too long for {width}x{height}; give it in pixels")
    if longer > MAX_FOCAL_LENGTH_RATIO * shorter:
        raise InputError(
            f"the focal lengths fx={intrinsics.fx:g} and fy={intrinsics.fy:g} "
            f"differ by more than a factor of {MAX_FOCAL_LENGTH_RATIO}"
        )


def _check_distortion(intrinsics: Intrinsics, width: int, height: int) -> None:
    corner_offsets = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) * INVERTIBLE_IMAGE_FRACTION / 2
    pixels = (0.5 + corner_offsets) * (width, height)
    try:
        with np.errstate(all="ignore"):
            residuals, _ = intrinsics._compute_residuals(intrinsics._undistort_pixels(pixels), pixels)
        is_invertible = np.abs(residuals).max() < MAX_REPROJECTION_ERROR_PX
    except np.linalg.LinAlgError:
        is_invertible = False
    if not is_invertible:
        raise InputError(
            f"the {intrinsics.model} distortion {intrinsics.distortion} cannot be inverted within the image; "
            "check the lens model and the order of the coefficients"
        )
