"""Readers for public datasets in their original layout: OSD, OCID, OCBD and UOAIS-Sim."""

from __future__ import annotations

import json
import struct
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import check_size
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import Calibration, prefix_errors
from da_fusion_ros.sources.coco_masks import decode_coco_mask
from da_fusion_ros.sources.directory import FramePaths, ImageFiles, match_files
from da_fusion_ros.sources.images import read_image


class Osd(ImageFiles):
    """`image_color/`, `disparity/` (which holds millimetres) and `annotation/`."""

    def __init__(self, root: Path, calibration: Calibration | None = None, depth_scale: float | None = None) -> None:
        files = match_files(root, "image_color", "disparity", "annotation")
        super().__init__(files, calibration or Intrinsics(525, 525, 319.5, 239.5), depth_scale)

    @staticmethod
    def matches_layout(root: Path) -> bool:
        return (root / "image_color").is_dir()


class Ocid(ImageFiles):
    """The root of OCID, or any directory in it down to one sequence."""

    SUBSETS = ("ARID10", "ARID20", "YCB10")
    FIRST_OBJECT_LABELS = (("floor", 2), ("table", 3))
    """Lower labels are the background, the floor and the table."""

    def __init__(self, root: Path, calibration: Calibration | None = None, depth_scale: float | None = None) -> None:
        files = _match_sequence_files(root.resolve())
        super().__init__(files, calibration or Intrinsics(570.34, 570.34, 319.5, 239.5), depth_scale)

    @classmethod
    def matches_layout(cls, root: Path) -> bool:
        return any(
            cls._get_first_object_label(directory) for directory in (root.resolve(), *root.glob("*"), *root.glob("*/*"))
        )

    @classmethod
    def _get_first_object_label(cls, path: Path) -> int | None:
        """Return the lowest object label of the sequence at `path`, or None if `path` is not in OCID."""
        adjacent_parts = set(pairwise(path.parts))
        for subset in cls.SUBSETS:
            for surface, label in cls.FIRST_OBJECT_LABELS:
                if (subset, surface) in adjacent_parts:
                    return label
        return None

    def read_labels(self, name: str) -> np.ndarray | None:
        path = self.files[name].label
        if path is None:
            return None
        labels = read_image(path)
        return labels * (labels >= (self._get_first_object_label(path) or 0))


class Ocbd(ImageFiles):
    """The root of OCBD, a group or one bin. Its `depth/` is only a visualisation, so depth comes from `pcd/`."""

    WIDTH = 600
    HEIGHT = 400
    MAX_METRIC_DEPTH = 100
    """Some files are in metres and others in millimetres. A larger value indicates millimetres."""

    def __init__(self, root: Path, calibration: Calibration | None = None, depth_scale: float | None = None) -> None:
        files = {
            name: replace(paths, depth=_find_cloud_file(paths.rgb))
            for name, paths in _match_sequence_files(root).items()
        }
        intrinsics = Intrinsics(617.71, 616.15, 299.24, 204.16, size=(self.WIDTH, self.HEIGHT))
        super().__init__(files, calibration or intrinsics, depth_scale)

    @staticmethod
    def matches_layout(root: Path) -> bool:
        cloud_directories = (root.resolve() / "pcd", *root.glob("*/pcd"), *root.glob("*/*/pcd"))
        return any(directory.is_dir() and directory.match("scene_*_bin/pcd") for directory in cloud_directories)

    def read_depth(self, path: Path) -> np.ndarray:
        z = np.atleast_3d(read_image(path))[..., -1] if path.suffix == ".npy" else self._read_pcd(path)
        is_millimeters = self.depth_scale is None and (z[np.isfinite(z)] > self.MAX_METRIC_DEPTH).any()
        return z / 1000 if is_millimeters else z

    def _read_pcd(self, path: Path) -> np.ndarray:
        from pypcd4 import PointCloud

        try:
            return PointCloud.from_path(path).numpy(("z",)).reshape(self.HEIGHT, self.WIDTH)
        except (OSError, ValueError, KeyError, RuntimeError, MemoryError, struct.error) as error:
            raise InputError(f"{path}: not an organised cloud of {self.WIDTH}x{self.HEIGHT} points") from error


class UoaisSim(ImageFiles):
    """UOAIS-Sim's root (its training split), or its `train` or `val` directory. Labels are the visible masks."""

    DEPTH_UNIT_M = 0.0001

    def __init__(self, root: Path, calibration: Calibration | None = None, depth_scale: float | None = None) -> None:
        image_directory, annotation_path = self._locate_split(root)
        files = {}
        self._masks = {}
        try:
            document = json.loads(annotation_path.read_bytes())
            masks = defaultdict(list)
            for annotation in document["annotations"]:
                masks[annotation["image_id"]].append(annotation["visible_mask"])
            for image in document["images"]:
                name = "_".join(Path(image["file_name"].lstrip("/")).with_suffix("").parts)
                files[name] = FramePaths(
                    image_directory / image["file_name"], image_directory / image["depth_file_name"]
                )
                self._masks[name] = (int(image["height"]), int(image["width"]), masks[image["id"]])
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{annotation_path} is not a UOAIS-Sim annotation file ({error!r})") from error
        # The dataset specifies neither intrinsics nor a depth unit. DA-Fusion's authors assume these values.
        super().__init__(files, calibration or Intrinsics(591.0, 590.2, 320, 240), depth_scale or self.DEPTH_UNIT_M)
        self.has_labels = True

    @classmethod
    def matches_layout(cls, root: Path) -> bool:
        return cls._locate_split(root)[1].is_file()

    @staticmethod
    def _locate_split(root: Path) -> tuple[Path, Path]:
        image_directory = root / "train" if (root / "annotations").is_dir() else root.resolve()
        annotation_name = f"coco_anns_uoais_sim_{image_directory.name}.json"
        return image_directory, image_directory.parent / "annotations" / annotation_name

    def is_labelled(self, name: str) -> bool:
        return True

    def read_labels(self, name: str) -> np.ndarray:
        height, width, masks = self._masks[name]
        check_size(width, height)
        labels = np.zeros((height, width), np.uint16)
        for label, mask in enumerate(masks, 1):
            with prefix_errors(f"mask {label}"):
                labels[decode_coco_mask(mask, height, width)] = label
        return labels


DATASETS = (Osd, UoaisSim, Ocid, Ocbd)


def _match_sequence_files(root: Path) -> dict[str, FramePaths]:
    """Return the frames of every directory below `root` that has an `rgb/`, named by their relative path."""
    files: dict[str, FramePaths] = {}
    for rgb_directory in root.rglob("rgb"):
        sequence = rgb_directory.parent
        prefix = "".join(f"{part}_" for part in sequence.relative_to(root).parts)
        files |= match_files(sequence, prefix=prefix)
    return files


def _find_cloud_file(rgb_path: Path | None) -> Path | None:
    if rgb_path is None:
        return None
    candidates = (rgb_path.parent.with_name("pcd") / f"{rgb_path.stem}{suffix}" for suffix in (".npy", ".pcd"))
    return next((path for path in candidates if path.exists()), None)
