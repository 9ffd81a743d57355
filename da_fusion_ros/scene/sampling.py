"""Deterministic stratified sampling."""

import numpy as np

INVERSE_GOLDEN_RATIO = 0.6180339887


def sample_stratified_indices(population_sizes: np.ndarray | int, sample_count: int) -> np.ndarray:
    """Return (..., sample_count) indices into each population, one from each of `sample_count` equal strata.

    The indices are distinct if the population is large enough. Golden-ratio offsets prevent aliasing with image rows.
    """
    edges = np.multiply.outer(population_sizes, np.arange(sample_count + 1)) // sample_count
    offsets = (np.arange(sample_count) * INVERSE_GOLDEN_RATIO) % 1
    return edges[..., :-1] + (offsets * np.diff(edges)).astype(int)
