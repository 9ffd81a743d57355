"""Subsets of the frames of a source."""

from __future__ import annotations

import logging
from collections.abc import Iterable

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.sources.base import FileSource

logger = logging.getLogger(__name__)


class Subset(FileSource):
    """The frames of `source` that have one of `names`."""

    def __init__(self, source: FileSource, names: Iterable[str]) -> None:
        self._source = source
        self.names = list(names)
        self.has_labels = any(map(source.is_labelled, self.names))
        self.is_removal_sequence = source.is_removal_sequence

    def read(self, name: str) -> Frame:
        return self._source.read(name)

    def is_labelled(self, name: str) -> bool:
        return self._source.is_labelled(name)

    def read_ignored_mask(self, frame: Frame) -> np.ndarray | None:
        return self._source.read_ignored_mask(frame)


def exclude_drafts(source: FileSource, path: str) -> FileSource:
    """Return `source`, which is read from `path`, without the frames whose only labels are drafts."""
    names = [name for name in source.names if source.is_labelled(name) or not source.has_draft(name)]
    if not names:
        raise InputError(
            f"{path} has only draft labels, which are a model's output; correct them with `da-fusion labels export` "
            "and `import`, or label a sequence with `da-fusion labels from-removal`"
        )
    if len(names) < len(source):
        logger.warning("%d frames in %s have only draft labels, and are left out", len(source) - len(names), path)
    return Subset(source, names)
