"""Grasp candidates of a batch of objects."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Candidates:
    """K grasps in the optical frame, whose clearance may be unchecked."""

    owners: np.ndarray
    """(K,) the index of each one's object in the batch."""
    rotations: np.ndarray
    """(K, 3, 3)."""
    positions: np.ndarray
    """(K, 3) metres."""
    widths: np.ndarray
    """(K,) metres."""
    qualities: np.ndarray
    """(K,) in [0, 1]."""

    def __len__(self) -> int:
        return len(self.qualities)

    def take(self, indices: np.ndarray) -> Candidates:
        return Candidates(*(column.take(indices, 0) for column in vars(self).values()))


def compute_falloff(values: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """Return a quality factor that is 1 where `values` is 0, and 0.5 where its magnitude is `scale`."""
    return 1 / (1 + (values / scale) ** 2)


def compute_cutoff(values: np.ndarray, scale: float) -> np.ndarray:
    """Return a quality factor like `compute_falloff`, which stays near 1 for longer and then drops faster."""
    return compute_falloff(values**2, scale**2)


def compute_ranks(owners: np.ndarray) -> np.ndarray:
    """Return the position of each element of the sorted (K,) `owners` among those with the same value."""
    return np.arange(len(owners)) - owners.searchsorted(owners)


def select_best(owners: np.ndarray, qualities: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of each owner's `count` highest (K,) `qualities` in [0, 1], by owner and then best first."""
    order = np.argsort(2.0 * owners - qualities, kind="stable")
    return order[compute_ranks(owners[order]) < count]
