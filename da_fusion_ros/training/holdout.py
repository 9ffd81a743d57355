"""Split labelled frames into training and held-out ones."""

from collections.abc import Sequence
from typing import NamedTuple

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import FileSource
from da_fusion_ros.sources.subsets import Subset

MIN_GROUP_COUNT = 3
"""With fewer frames or sequences, all are needed for training."""
MAX_SCORED_FRAMES = 40


class FrameKey(NamedTuple):
    source_index: int
    name: str


def list_frame_keys(sources: Sequence[FileSource]) -> list[FrameKey]:
    return [FrameKey(index, name) for index, source in enumerate(sources) for name in source.names]


def select_held_out_frames(sources: Sequence[FileSource], fraction: float) -> list[FrameKey]:
    """Return evenly spaced frames. A removal sequence shows one scene, so it is held out whole or not at all."""
    groups: list[list[FrameKey]] = []
    for index, source in enumerate(sources):
        keys = [FrameKey(index, name) for name in source.names]
        groups += [keys] if source.is_removal_sequence else [[key] for key in keys]
    if not fraction or len(groups) < MIN_GROUP_COUNT:
        return []
    count = min(max(1, round(fraction * len(groups))), MAX_SCORED_FRAMES)
    return [key for group in select_evenly(groups, count) for key in group]


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return the middle item of each of up to `max_count` equal parts of `items`."""
    count = min(max_count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]


def exclude_frames(sources: Sequence[FileSource], keys: Sequence[FrameKey]) -> list[FileSource]:
    """Return `sources` without the frames of `keys`."""
    excluded_keys = set(keys)
    subsets: list[FileSource] = [
        Subset(source, (name for name in source.names if (index, name) not in excluded_keys))
        for index, source in enumerate(sources)
    ]
    if keys and not any(subsets):
        raise InputError("every frame of --data is held out, so none is left to train on")
    return subsets
