"""The options of one ~/segment_with_options request, which the client builds and the node applies."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any, Self

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.picking import Policy, Target, parse_target
from da_fusion_ros.ros.settings import MAX_TARGET_ID, NodeSettings

EXCLUDE_OPTION = "exclude"
SETTING_OPTIONS = ("workspace", "target_id", "target_policy", "target_point")
"""The node's parameters that a request can override."""


@dataclass(frozen=True)
class SegmentOptions:
    """Requests whose options are equal share a frame."""

    exclude: frozenset[int] = frozenset()
    """Ids that are never the target."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Values for some of `SETTING_OPTIONS`."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build from a request's parameters. A request's policy or point also overrides the node's `target_id`."""
        overrides = dict(values)
        exclude = _parse_ids(overrides.pop(EXCLUDE_OPTION, ()))
        for name in overrides.keys() - SETTING_OPTIONS:
            raise InputError(
                f"there is no option {name!r}; the options are {', '.join((EXCLUDE_OPTION, *SETTING_OPTIONS))}"
            )
        if "target_point" in overrides:
            overrides.setdefault("target_policy", Policy.NEAREST.value)
        if "target_policy" in overrides:
            overrides.setdefault("target_id", 0)
        return cls(exclude, overrides)

    @property
    def is_empty(self) -> bool:
        return not (self.exclude or self.overrides)

    def apply_overrides(self, settings: NodeSettings) -> NodeSettings:
        """The node's `settings` for this request. Raise `InputError` for an invalid value."""
        return replace(settings, **self.overrides) if self.overrides else settings


def build_option_values(exclude: Collection[int], workspace: str | None, target: Target | None) -> dict[str, Any]:
    """The request's parameters for the arguments of `Client.segment`. Raise `InputError` for an invalid argument."""
    values: dict[str, Any] = {}
    if excluded_ids := _parse_ids(exclude):
        values[EXCLUDE_OPTION] = sorted(excluded_ids)
    if workspace is not None:
        values["workspace"] = workspace
    if target is not None:
        choice = parse_target(target)
        if isinstance(choice, np.ndarray):
            values["target_point"] = " ".join(map(repr, choice.tolist()))
        elif isinstance(choice, Policy):
            values["target_policy"] = choice.value
        else:
            values["target_id"] = choice
    SegmentOptions.parse(values).apply_overrides(NodeSettings())
    return values


def _parse_ids(ids: Any) -> frozenset[int]:
    if not isinstance(ids, Collection) or not all(map(_is_object_id, ids)):
        raise InputError(f"exclude must be a list of object ids from 1 to {MAX_TARGET_ID}, not {ids!r}")
    return frozenset(map(int, ids))


def _is_object_id(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and 1 <= int(value) <= MAX_TARGET_ID
