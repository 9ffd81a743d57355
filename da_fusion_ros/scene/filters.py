"""Object filters: the robot, the empty reference, and the depth, size, workspace and exclusion settings."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from da_fusion_ros.scene.clouds import CloudExtractor
from da_fusion_ros.scene.container import ReferenceEvidence
from da_fusion_ros.scene.rejections import RejectedObject, RejectionReason
from da_fusion_ros.scene.volumes import PosedVolume, find_points_inside

MIN_INSIDE_FRACTION = 0.5
"""An object is inside a set of volumes if at least this fraction of its samples is."""
MIN_RAISED_FRACTION = 0.25
MIN_NEW_OUTLINE_FRACTION = 0.25
"""A mask below both of these fractions is a part of the empty container."""


class _Check(NamedTuple):
    reason: RejectionReason
    values: np.ndarray
    """(N + 1,)."""
    limit: float
    fails: np.ndarray
    """(N + 1,) bool."""


def filter_objects(
    extractor: CloudExtractor,
    excluded: list[PosedVolume],
    robot_fractions: np.ndarray | None = None,
    evidence: ReferenceEvidence | None = None,
) -> tuple[np.ndarray, list[RejectedObject]]:
    """Return (N + 1,) bool, whether each label passes every filter of `extractor.settings`, and those that fail."""
    scene = extractor.scene
    checks = _run_checks(extractor, excluded)
    if robot_fractions is not None:
        is_robot = robot_fractions >= MIN_INSIDE_FRACTION
        checks.insert(0, _Check(RejectionReason.ROBOT, robot_fractions, MIN_INSIDE_FRACTION, is_robot))
    if evidence:
        _add_reference_checks(checks, evidence, scene.areas > 0)
    failure_counts = np.count_nonzero([check.fails for check in checks], axis=0)
    passes = scene.areas > 0
    rejected = []
    for check in checks:
        for label in np.flatnonzero(passes & check.fails).tolist():
            passes[label] = False
            fails_only_workspace = check.reason == RejectionReason.WORKSPACE and failure_counts[label] == 1
            rejected_object = RejectedObject(
                reason=check.reason,
                value=float(check.values[label]),
                limit=check.limit,
                score=float(scene.masks.scores[label - 1]),
                center=scene.centers[label].astype(float),
                id=label if fails_only_workspace else 0,
                _label=label,
                _labels=scene.masks.labels,
            )
            rejected.append(rejected_object)
    return passes, rejected


def _run_checks(extractor: CloudExtractor, excluded: list[PosedVolume]) -> list[_Check]:
    """Apply each filter that is set to every label, in the order of RejectionReason."""
    scene = extractor.scene
    settings = extractor.settings
    depth = scene.centers[:, 2]
    checks = [
        _Check(RejectionReason.MIN_DEPTH, depth, settings.min_depth, depth < settings.min_depth),
        _Check(RejectionReason.MAX_DEPTH, depth, settings.max_depth, depth > settings.max_depth),
    ]
    if extractor.workspace:
        fractions = np.where(depth > 0, find_points_inside(scene.samples, extractor.workspace).mean(1), 0)
        checks.append(
            _Check(RejectionReason.WORKSPACE, fractions, MIN_INSIDE_FRACTION, fractions < MIN_INSIDE_FRACTION)
        )
    if excluded:
        fractions = find_points_inside(scene.samples, excluded).mean(1)
        checks.append(
            _Check(RejectionReason.EXCLUDED, fractions, MIN_INSIDE_FRACTION, fractions >= MIN_INSIDE_FRACTION)
        )
    if settings.min_size or settings.max_size:
        sizes = np.array([_measure_longest_side(extractor, label) for label in range(scene.label_count)])
        checks.append(_Check(RejectionReason.MIN_SIZE, sizes, settings.min_size, sizes < settings.min_size))
        checks.append(_Check(RejectionReason.MAX_SIZE, sizes, settings.max_size, sizes > (settings.max_size or np.inf)))
    return checks


def _add_reference_checks(checks: list[_Check], evidence: ReferenceEvidence, is_visible: np.ndarray) -> None:
    """A new mask with no height is a thin object, a reflection or a shadow. It passes once no other object is left."""
    fractions = evidence.raised_fractions
    is_level = fractions < MIN_RAISED_FRACTION
    is_new = evidence.new_outline_fractions >= MIN_NEW_OUTLINE_FRACTION
    has_raised_objects = (is_visible & ~is_level & ~np.any([check.fails for check in checks], axis=0)).any()
    index = sum(check.reason == RejectionReason.ROBOT for check in checks)
    checks.insert(index, _Check(RejectionReason.REFERENCE, fractions, MIN_RAISED_FRACTION, is_level & ~is_new))
    checks.append(_Check(RejectionReason.FLAT, fractions, MIN_RAISED_FRACTION, is_level & has_raised_objects))


def _measure_longest_side(extractor: CloudExtractor, label: int) -> float:
    if label in extractor.unclipped_boxes:
        return extractor.unclipped_boxes[label].size.max()
    return np.ptp(extractor.scene.samples[label, :, :2], axis=0).max()
