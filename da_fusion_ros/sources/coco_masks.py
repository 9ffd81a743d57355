"""COCO's mask encodings, through pycocotools."""

import warnings
from typing import Any

import numpy as np

from da_fusion_ros.errors import InputError

MIN_POLYGON_VALUE_COUNT = 6
MAX_COORDINATE_PX = 100_000
"""pycocotools allocates memory in proportion to a polygon's perimeter."""


def decode_coco_mask(mask: Any, height: int, width: int) -> np.ndarray:
    """Decode a COCO mask, given as compressed RLE, uncompressed RLE or polygons, to (H, W) bool."""
    from pycocotools import mask as coco

    try:
        if isinstance(mask, list):
            mask = [polygon for polygon in map(_validate_polygon, mask) if len(polygon) >= MIN_POLYGON_VALUE_COUNT]
        if not mask:
            return np.zeros((height, width), bool)
        if isinstance(mask, list):
            mask = coco.merge(coco.frPyObjects(mask, height, width))
        if list(mask["size"]) != [height, width]:
            raise ValueError(f"its size is {mask['size']}, not {[height, width]}")
        if isinstance(mask["counts"], list):
            if sum(mask["counts"]) != height * width:
                raise ValueError(f"its counts add up to {sum(mask['counts'])}, not {height * width}")
            mask = coco.frPyObjects(mask, height, width)
        elif _sum_compressed_counts(mask["counts"]) != height * width:
            raise ValueError("its counts do not cover the image")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # raised by pycocotools with NumPy 2
            return coco.decode(mask) > 0
    except Exception as error:  # pycocotools raises plain Exceptions
        raise InputError(f"not a COCO mask of this image: {error}") from error


def encode_coco_mask(mask: np.ndarray) -> dict[str, Any]:
    """Return the `segmentation`, as compressed RLE, the `area` and the `bbox` of an (H, W) bool mask."""
    from pycocotools import mask as coco

    rle = coco.encode(np.asfortranarray(mask, np.uint8))
    return {
        "segmentation": {"size": rle["size"], "counts": rle["counts"].decode()},
        "area": int(coco.area(rle)),
        "bbox": coco.toBbox(rle).tolist(),
    }


def _sum_compressed_counts(counts: str | bytes) -> int:
    """Return the number of pixels that an RLE string covers. pycocotools leaves any others uninitialised."""
    run_lengths: list[int] = []
    value = 0
    shift = 0
    for character in counts.encode() if isinstance(counts, str) else counts:
        # A character holds five bits and a continuation flag. The last one's highest bit is the sign.
        code = character - ord("0")
        value |= (code & 0x1F) << shift
        shift += 5
        if not code & 0x20:
            if code & 0x10:
                value -= 1 << shift
            run_lengths.append(value + run_lengths[-2] if len(run_lengths) > 2 else value)
            value = 0
            shift = 0
    return sum(run_lengths)


def _validate_polygon(polygon: Any) -> list[float]:
    values = np.array(polygon, float)
    if values.ndim != 1 or len(values) % 2 or not (np.abs(values) < MAX_COORDINATE_PX).all():
        raise ValueError("a polygon must be a list [x1, y1, x2, y2, ...] of pixel coordinates")
    return values.tolist()
