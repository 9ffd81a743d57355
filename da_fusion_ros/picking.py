"""The decisions of a pick loop: which object to pick next, and whether a pick has removed it.

Both functions take the library's `Segmentation` or the client's `Snapshot`.
"""

import math
from collections.abc import Collection
from enum import StrEnum
from numbers import Integral, Real

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points, validate_pose
from da_fusion_ros.scene.interface import BaseObject, BaseResult
from da_fusion_ros.scene.projection import MIN_DIVISOR_DEPTH_M, project_points

TOP_PERCENTILE = 95
"""The percentile of an object's point heights that is taken as its top, which rejects outliers."""
MAX_SAMPLE_COUNT = 512
DEPTH_TOLERANCE_M = 0.004
RELATIVE_DEPTH_TOLERANCE = 0.004
"""Two depths within the sum of both tolerances belong to one surface."""
MAX_CHROMATICITY_DISTANCE = 0.15
MAX_BRIGHTNESS_RATIO = 2.5
"""A shadow or a change of exposure changes a surface's brightness by less than this factor."""
BLACK_LEVEL = 16.0
"""Added to each 8-bit channel, so that the noise of a dark surface does not count as a change of colour."""
MIN_OBSERVED_FRACTION = 0.25
"""With less of an object's former surface in view, the outcome of a pick is unknown."""
MIN_UNDERLYING_FRACTION = 0.8
"""An object that has the picked one's id and lies behind this fraction of its former surface was stacked under it."""

type Target = int | str | ArrayLike
"""An object id, the name of a `Policy`, or the (3,) point for `Policy.NEAREST`."""


class Policy(StrEnum):
    """The order in which objects are considered. In each, flagged objects come last."""

    PICK_ORDER = "pick_order"
    HIGHEST = "highest"
    """By the height of the object's top, against gravity."""
    NEAREST = "nearest"
    """By the distance from the object's centroid to a point."""


class PickOutcome(StrEnum):
    GONE = "gone"
    """The object has left its position, and is not among the objects."""
    PRESENT = "present"
    """The object is where it was."""
    MOVED = "moved"
    """The object has left its position, and is still among the objects."""
    HIDDEN = "hidden"
    """The position is occluded, out of view or without depth, so the outcome is unknown."""


def parse_target(target: Target) -> int | Policy | np.ndarray:
    """Return `target` as an id, a `Policy` other than NEAREST, or a (3,) float64 point. Raise InputError otherwise."""
    if isinstance(target, str):
        if target in (Policy.PICK_ORDER, Policy.HIGHEST):
            return Policy(target)
    elif isinstance(target, Integral):
        if not isinstance(target, bool) and int(target) > 0:
            return int(target)
    else:
        point = np.array(target, dtype=object)
        if point.shape == (3,) and all(isinstance(value, Real) and math.isfinite(value) for value in point):
            return point.astype(float)
    raise InputError(f"target must be an object id, 'pick_order', 'highest' or a point (x, y, z), not {target!r}")


def select_target[Object: BaseObject](
    result: BaseResult[Object], target: Target = Policy.PICK_ORDER, exclude: Collection[int] = ()
) -> Object | None:
    """Return the first pickable object whose id is not in `exclude`, or None.

    `target` is a policy's name, the optical-frame point to be nearest to, or an id, which has no fallback.
    """
    choice = parse_target(target)
    candidates = [found for found in result.objects if found.has_depth and found.id not in exclude]
    if isinstance(choice, np.ndarray):
        candidates.sort(key=lambda found: (bool(found.flags), np.linalg.norm(found.points.mean(axis=0) - choice)))
    elif isinstance(choice, int):
        candidates = [found for found in candidates if found.id == choice]
    elif choice == Policy.HIGHEST:
        candidates.sort(key=lambda found: (bool(found.flags), -_measure_top_height(found, result.gravity)))
    return next((found for found in candidates if found.is_pickable), None)


def check_pick(
    before: BaseResult, object_id: int, after: BaseResult, camera_motion: ArrayLike | None = None
) -> PickOutcome:
    """Compare the surface that an object had in `before` with the depth and colour that `after` has there.

    Both results need the ids of one tracker. `camera_motion` is the 4x4 transform from the optical frame of `before`
    into that of `after`. By default it follows from two snapshots' `camera_pose`, or else the camera has not moved.
    """
    picked = before.find(object_id)
    if picked is None or not picked.has_depth:
        raise InputError(f"object_id {object_id} is not an object with depth in the result from before the pick")
    if camera_motion is None:
        camera_motion = _compute_camera_motion(before, after)
    samples = picked.cloud[:: math.ceil(len(picked.points) / MAX_SAMPLE_COUNT)]
    points = transform_points(validate_pose(camera_motion, "camera_motion"), samples.points)
    rays = points[:, :2] / np.maximum(points[:, 2:], MIN_DIVISOR_DEPTH_M)
    pixels, is_in_view = project_points(after.frame, *rays.T)

    depth = after.frame.depth.take(pixels)
    offsets = depth - points[:, 2]
    tolerances = DEPTH_TOLERANCE_M + RELATIVE_DEPTH_TOLERANCE * depth
    is_observed = is_in_view & (points[:, 2] > 0) & (depth > 0) & (offsets > -tolerances)
    has_same_color = _compare_colors(samples.colors, after.frame.rgb.reshape(-1, 3)[pixels])
    is_unchanged = is_observed & (offsets < tolerances) & has_same_color
    has_same_id = is_observed & (after.labels.take(pixels) == object_id)

    is_reported = after.find(object_id) is not None
    if is_observed.mean() < MIN_OBSERVED_FRACTION and not is_reported:
        return PickOutcome.HIDDEN
    if 2 * is_unchanged.sum() > is_observed.sum():
        return PickOutcome.PRESENT
    is_underlying = has_same_id & (offsets >= tolerances)
    if is_reported and is_underlying.sum() <= MIN_UNDERLYING_FRACTION * is_observed.sum():
        return PickOutcome.MOVED
    return PickOutcome.GONE


def _measure_top_height(found: BaseObject, gravity: np.ndarray) -> float:
    """In metres above the camera."""
    return float(np.percentile(found.points @ -gravity, TOP_PERCENTILE))


def _compute_camera_motion(before: BaseResult, after: BaseResult) -> np.ndarray:
    """Only a snapshot has a `camera_pose`."""
    identity = np.eye(4)
    return np.linalg.inv(getattr(after, "camera_pose", identity)) @ getattr(before, "camera_pose", identity)


def _compare_colors(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return (N,) bool for two (N, 3) uint8 arrays: whether each pair can be one surface under different light."""
    colors = np.stack([first, second]) + BLACK_LEVEL
    brightness = colors.sum(axis=2)
    chromaticity = colors / brightness[..., None]
    has_same_hue = np.linalg.norm(chromaticity[0] - chromaticity[1], axis=1) < MAX_CHROMATICITY_DISTANCE
    return has_same_hue & (brightness.max(axis=0) < MAX_BRIGHTNESS_RATIO * brightness.min(axis=0))
