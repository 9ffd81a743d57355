"""A depth-buffer rasteriser, for camera views, shadow maps and height maps."""

import numpy as np
from numba import njit

NEAR_PLANE_M = 0.01
MIN_DETERMINANT = 1e-12
"""A face with a smaller determinant is degenerate or seen edge-on."""
EDGE_TOLERANCE_PX = 1e-6

kernel = njit(cache=True, fastmath=True, error_model="numpy")
inline_kernel = njit(fastmath=True, error_model="numpy", inline="always")
"""For a helper of an inner loop that is too large for LLVM to inline."""


@kernel
def cross(a: np.ndarray, b: np.ndarray) -> tuple[float, float, float]:
    """Return the cross product of two (3,) arrays as a tuple, which needs no allocation."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@kernel
def rasterise(
    points: np.ndarray, faces: np.ndarray, first_face: int, disparity: np.ndarray, face_indices: np.ndarray
) -> None:
    """Draw `faces[first_face:]` into `disparity` (H, W), which holds 1/z, and their indices into `face_indices`.

    `points` (V, 3) are homogeneous: (column * z, row * z, z). Edge tests on them need no clipping at the near plane.
    """
    height, width = disparity.shape
    columns = points[:, 0] / points[:, 2]
    rows = points[:, 1] / points[:, 2]
    for face in range(first_face, len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        left = 0.0
        right = width - 1.0
        top = 0.0
        bottom = height - 1.0
        if min(points[i, 2], points[j, 2], points[k, 2]) > NEAR_PLANE_M:
            left = max(left, np.ceil(min(columns[i], columns[j], columns[k])))
            right = min(right, np.floor(max(columns[i], columns[j], columns[k])))
            top = max(top, np.ceil(min(rows[i], rows[j], rows[k])))
            bottom = min(bottom, np.floor(max(rows[i], rows[j], rows[k])))
        elif max(points[i, 2], points[j, 2], points[k, 2]) <= NEAR_PLANE_M:
            continue
        if left > right or top > bottom:
            continue

        # Each edge function is linear in (column, row, 1). Divided by the determinant, the three sum to 1/z.
        edge_jk = cross(points[j], points[k])
        edge_ki = cross(points[k], points[i])
        edge_ij = cross(points[i], points[j])
        determinant = edge_jk[0] * points[i, 0] + edge_jk[1] * points[i, 1] + edge_jk[2] * points[i, 2]
        if abs(determinant) < MIN_DETERMINANT:
            continue
        disparity_per_column = (edge_jk[0] + edge_ki[0] + edge_ij[0]) / determinant
        for row in range(int(top), int(bottom) + 1):
            span_start = left
            span_end = right
            row_disparity = 0.0
            for edge in (edge_jk, edge_ki, edge_ij):
                slope = edge[0] / determinant
                offset = (edge[1] * row + edge[2]) / determinant
                row_disparity += offset
                if slope > 0:
                    span_start = max(span_start, -offset / slope - EDGE_TOLERANCE_PX)
                elif slope < 0:
                    span_end = min(span_end, -offset / slope + EDGE_TOLERANCE_PX)
                elif offset < 0:
                    span_end = -1.0
            if span_start <= span_end:
                for column in range(int(np.ceil(span_start)), int(span_end) + 1):
                    pixel_disparity = row_disparity + disparity_per_column * column
                    if pixel_disparity > disparity[row, column]:
                        disparity[row, column] = pixel_disparity
                        face_indices[row, column] = face
