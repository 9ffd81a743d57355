"""The network's output for one frame."""

from dataclasses import dataclass

import numpy as np

MAX_OBJECTS = 128


@dataclass(frozen=True, eq=False)
class Masks:
    """Instance masks at the frame's size."""

    labels: np.ndarray
    """(H, W) uint16: 0 is background and objects are 1..N. A label may, rarely, have no pixel."""
    scores: np.ndarray
    """(N,) float32 in [0, 1]: the predicted IoU of label i + 1."""
    plane: np.ndarray
    """(4,) float32 (a, b, c, d), the dominant plane in the optical frame: a point's height is ax + by + cz + d.

    The unit normal points to the camera's side. In a shelf this may be the back wall.
    """
    is_truncated: bool = False
    """Whether the model saw more objects than it has queries, so that some have no mask."""
