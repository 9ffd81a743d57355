"""Whether a frame's depth can be segmented, so that lost depth or a wrong unit is never reported as an empty scene."""

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import MIN_VALID_DEPTH_PERCENT, Frame, compute_depth_percentile

NEAR_DEPTH_PERCENTILE = 5
MIN_SUSPECT_NEAR_DEPTH_M = 1.0
MIN_SUSPECT_MEDIAN_DEPTH_M = 2.0
"""A nearer scene says nothing about the unit, even if it lies beyond `max_depth`."""
MIN_REJECTED_NEAR_DEPTH_M = 3.0
MIN_REJECTED_MEDIAN_DEPTH_M = 4.5
DEPTH_SCALE_ADVICE = (
    "set depth_scale (--depth-scale) to the metres per unit: 0.0001 for 0.1 mm, 0.00025 for 0.25 mm, "
    "0.001 for millimetres, 1 for metres"
)


def check_frame(frame: Frame, max_depth: float) -> str | None:
    """Raise InputError if `frame` has no depth, or depth in a wrong unit. Return a warning if the unit is suspect."""
    median_depth = compute_depth_percentile(frame.depth, 50)
    if median_depth is None:
        raise InputError(
            f"the depth image has no valid depth: over {100 - MIN_VALID_DEPTH_PERCENT:g} % of its pixels are zero, "
            "negative or not finite; check that the sensor is uncovered and the scene is within its range"
        )
    if not frame.is_depth_unit_assumed or median_depth <= max(max_depth, MIN_SUSPECT_MEDIAN_DEPTH_M):
        return None
    advice = f"; if the unit is right, raise max_depth from {max_depth:g} m"
    check_depth_unit(frame, max_depth, advice)
    if _compute_near_depth(frame.depth) <= MIN_SUSPECT_NEAR_DEPTH_M:
        return None
    # The rim of a tote or a shelf can be much nearer than its contents.
    height, width = frame.depth.shape
    center_depth = _compute_near_depth(frame.depth[height // 4 : -height // 4, width // 4 : -width // 4])
    if median_depth > MIN_REJECTED_MEDIAN_DEPTH_M and center_depth > max(max_depth, MIN_REJECTED_NEAR_DEPTH_M):
        raise _make_unit_error("the depth in the image's centre", center_depth, advice)
    # The text has no measured value, so that `warnings` and the node's log report it once.
    return (
        f"most of the depth is beyond max_depth ({max_depth:g} m), so its unit may be wrong; {DEPTH_SCALE_ADVICE}; "
        "if the unit is right, raise max_depth"
    )


def check_depth_unit(frame: Frame, max_depth: float, advice: str = "") -> None:
    """Raise InputError, which ends with `advice`, if the unit is assumed and almost all depth is beyond `max_depth`."""
    if not frame.is_depth_unit_assumed:
        return
    near_depth = _compute_near_depth(frame.depth)
    if near_depth > max(max_depth, MIN_REJECTED_NEAR_DEPTH_M):
        raise _make_unit_error("the depth", near_depth, advice)


def _compute_near_depth(depth: np.ndarray) -> float:
    return compute_depth_percentile(depth, NEAR_DEPTH_PERCENTILE) or 0.0


def _make_unit_error(region: str, near_depth: float, advice: str) -> InputError:
    return InputError(
        f"{100 - NEAR_DEPTH_PERCENTILE} % of {region} is beyond {near_depth:.1f} m, so its unit seems wrong; "
        f"{DEPTH_SCALE_ADVICE}{advice}"
    )
