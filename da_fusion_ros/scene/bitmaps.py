"""Binary morphology on bitmaps: Python integers in which bit i is the pixel at flat index i.

A shift by 1 or by the image width reaches a pixel's neighbours, so a horizontal shift wraps to the adjacent row.
"""

# OpenCV has no dilation that is constrained to links between pixels. On arrays of bools, `propagate_along_links`
# takes over twice as long.

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

MAX_DILATION_RADIUS_PX = 31


def pack_bitmap(mask: np.ndarray) -> int:
    """Convert a bool array of any shape to a bitmap, in row-major order."""
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def unpack_bitmap(bitmap: int, pixel_count: int) -> np.ndarray:
    """Convert a bitmap with no bit beyond `pixel_count` to a (pixel_count,) bool array."""
    packed = np.frombuffer(bitmap.to_bytes(pixel_count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=pixel_count, bitorder="little").view(bool)


def dilate_bitmap(bitmap: int, radius: int, width: int) -> int:
    """Dilate by a square with sides of 2 * radius + 1 pixels. The result may have bits beyond the last pixel."""
    radius = min(radius, MAX_DILATION_RADIUS_PX)
    current_radius = 0
    while current_radius < radius:
        step = min(current_radius + 1, radius - current_radius)
        for shift in (step, step * width):
            bitmap |= (bitmap << shift) | (bitmap >> shift)
        current_radius += step
    return bitmap


def propagate_along_links(bitmap: int, links_by_offset: Mapping[int, int], iterations: int) -> int:
    """Dilate along links only. Bit i of `links_by_offset[offset]` connects pixel i with pixel i + offset."""
    for _ in range(iterations):
        for offset, links in links_by_offset.items():
            bitmap |= ((bitmap & links) << offset) | ((bitmap >> offset) & links)
    return bitmap
