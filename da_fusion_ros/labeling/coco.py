"""COCO instance JSON, as CVAT imports and exports it."""

from functools import partial
from typing import Any

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.labeling.annotations import IGNORE_CATEGORY, ImageAnnotation, Region, check_mask_count
from da_fusion_ros.sources.base import prefix_errors
from da_fusion_ros.sources.coco_masks import decode_coco_mask, encode_coco_mask

OBJECT_CATEGORY = "object"
CATEGORY_IDS = {OBJECT_CATEGORY: 1, IGNORE_CATEGORY: 2}


class CocoDocument:
    """A document under construction. Masks are RLE, which keeps their holes and their exact borders."""

    def __init__(self) -> None:
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add_image(self, file_name: str, labels: np.ndarray, ignored: np.ndarray | None) -> None:
        """Add an image with its (H, W) labels and its (H, W) bool mask of ignored pixels."""
        image_id = len(self.images) + 1
        height, width = labels.shape
        self.images.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for label in np.unique(labels[labels > 0]):
            self._add_annotation(image_id, OBJECT_CATEGORY, labels == label)
        if ignored is not None:
            self._add_annotation(image_id, IGNORE_CATEGORY, ignored)

    def serialize(self) -> dict[str, Any]:
        return {
            "info": {"description": "Written by da-fusion labels export"},
            "licenses": [],
            "categories": [{"id": id_, "name": name, "supercategory": ""} for name, id_ in CATEGORY_IDS.items()],
            "images": self.images,
            "annotations": self.annotations,
        }

    def _add_annotation(self, image_id: int, category: str, mask: np.ndarray) -> None:
        ids = {"id": len(self.annotations) + 1, "image_id": image_id, "category_id": CATEGORY_IDS[category]}
        self.annotations.append({**ids, "iscrowd": 0, **encode_coco_mask(mask)})


def parse_coco(document: dict[str, Any]) -> list[ImageAnnotation]:
    """`iscrowd` is not used: CVAT sets it on every object that is drawn as a mask."""
    categories = {category["id"]: str(category["name"]) for category in document.get("categories", [])}
    annotations_by_image: dict[object, list[dict[str, Any]]] = {image["id"]: [] for image in document["images"]}
    if len(annotations_by_image) < len(document["images"]):
        raise InputError("two images have the same id")
    for annotation in document["annotations"]:
        if annotation["image_id"] not in annotations_by_image:
            raise InputError(f"an annotation has image_id {annotation['image_id']!r}, which no image has")
        annotations_by_image[annotation["image_id"]].append(annotation)
    images = []
    for image in document["images"]:
        size = (int(image["width"]), int(image["height"]))
        decode_regions = partial(_decode_regions, annotations_by_image[image["id"]], categories, size)
        images.append(ImageAnnotation(str(image["file_name"]), size, decode_regions))
    return images


def _decode_regions(
    annotations: list[dict[str, Any]], categories: dict[object, str], size: tuple[int, int]
) -> list[Region]:
    check_mask_count(len(annotations))
    width, height = size
    regions = []
    for annotation in annotations:
        with prefix_errors(f"annotation {annotation.get('id')}"):
            if annotation.get("segmentation") in (None, [], [[]]):
                raise InputError("it has no segmentation; draw a polygon or a mask, not a box")
            mask = decode_coco_mask(annotation["segmentation"], height, width)
            regions.append(Region(categories.get(annotation.get("category_id"), OBJECT_CATEGORY), mask))
    return regions
