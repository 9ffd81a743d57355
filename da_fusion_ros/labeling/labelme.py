"""LabelMe's JSON files. Its own package needs Qt, so shapes are drawn here, with Pillow as it does."""

import base64
import io
import math
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from da_fusion_ros.errors import InputError
from da_fusion_ros.labeling.annotations import ImageAnnotation, Region, check_mask_count
from da_fusion_ros.sources.base import prefix_errors
from da_fusion_ros.sources.coco_masks import MAX_COORDINATE_PX
from da_fusion_ros.sources.images import decode_image

BACKGROUND_LABEL = "_background_"


def parse_labelme(document: dict[str, Any]) -> ImageAnnotation:
    size = (int(document["imageWidth"]), int(document["imageHeight"]))
    return ImageAnnotation(str(document["imagePath"]), size, partial(_decode_regions, document["shapes"], size))


def _decode_regions(shapes: list[dict[str, Any]], size: tuple[int, int]) -> list[Region]:
    """Shapes with the same label and group_id are one object. A background shape erases the earlier ones."""
    check_mask_count(len(shapes))
    masks: dict[tuple[str, str], np.ndarray] = {}
    for index, shape in enumerate(shapes):
        label = str(shape["label"])
        with prefix_errors(f"shape {index + 1} ({label})"):
            mask = _draw_shape(shape, size)
        if label == BACKGROUND_LABEL:
            masks = {key: earlier_mask & ~mask for key, earlier_mask in masks.items()}
            continue
        group_id = shape.get("group_id")
        key = (label, f"shape {index}" if group_id is None else f"group {group_id}")
        masks[key] = masks.get(key, mask) | mask
    return [Region(label, mask) for (label, _), mask in masks.items()]


def _draw_shape(shape: dict[str, Any], size: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) bool mask of a shape."""
    points = [(float(x), float(y)) for x, y in shape["points"]]
    if not (np.abs(points) < MAX_COORDINATE_PX).all():
        raise InputError("its points are not pixel coordinates")
    shape_type = shape.get("shape_type") or "polygon"
    image = Image.new("L", size)
    draw = ImageDraw.Draw(image)
    match shape_type, points:
        case "polygon" | "oriented_rectangle", [_, _, _, *_]:
            draw.polygon(points, fill=1, outline=1)
        case "rectangle", [_, _] | [_, _, _, _]:
            draw.rectangle([*np.min(points, axis=0), *np.max(points, axis=0)], fill=1, outline=1)
        case "circle", [(x, y), rim_point]:
            radius = math.dist((x, y), rim_point)
            draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill=1, outline=1)
        case "mask", [(left, top), _]:
            patch = decode_image(io.BytesIO(base64.b64decode(shape["mask"]))) > 0
            image.paste(Image.fromarray(patch.astype(np.uint8)), (round(left), round(top)))
        case _:
            raise InputError(
                f"shape_type {shape_type!r} with {len(points)} points is not an area; draw a polygon or a mask"
            )
    return np.array(image) > 0
