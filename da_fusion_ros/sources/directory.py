"""Frame directories: `rgb/<id>.png|jpg`, `depth/<id>.png`, `camera.json` and, with ground truth, `label/<id>.png`.

`ignore/<id>.png` marks the pixels whose ground truth is unknown, and `draft/<id>.png` holds a model's labels.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame, validate_labels
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import Calibration, FileSource, prefix_errors, select_intrinsics
from da_fusion_ros.sources.calibration import serialize_intrinsics
from da_fusion_ros.sources.images import list_images, read_image, write_image
from da_fusion_ros.validation import check_depth_unit

CALIBRATION_FILE_NAMES = ("camera.json", "camera.yaml", "camera.yml", "camera.xml", "camera.txt")
MAX_NEAR_DEPTH_M = 4.0
"""Stands in for `max_depth` in the check of the depth unit, since training reads files without segmenting them."""
MAX_SORTED_DIGITS = 24
DRAFT_DIRECTORY = "draft"
IGNORE_DIRECTORY = "ignore"
SEQUENCE_FILE = "removal_sequence.json"


@dataclass(frozen=True)
class FramePaths:
    rgb: Path | None
    depth: Path | None
    label: Path | None = None


class ImageFiles(FileSource):
    """Frames whose colour, depth and labels are one image file each."""

    def __init__(
        self, files: Mapping[str, FramePaths], calibration: Calibration, depth_scale: float | None = None
    ) -> None:
        self.files = files
        self.calibration = calibration
        self.depth_scale = depth_scale
        self.names = sorted(files, key=get_natural_sort_key)
        self.has_labels = any(paths.label for paths in files.values())

    def read(self, name: str) -> Frame:
        paths = self.files[name]
        if paths.rgb is None:
            raise InputError(f"{paths.depth} has no colour image with the same name")
        if paths.depth is None:
            raise InputError(f"{paths.rgb} has no depth image with the same name")
        intrinsics = select_intrinsics(self.calibration, name)
        rgb = read_image(paths.rgb, color=True)
        depth = self.read_depth(paths.depth)
        labels = self.read_labels(name)
        frame = Frame.from_arrays(rgb, depth, intrinsics, name, labels, self.depth_scale, copy=False)
        check_depth_unit(frame, MAX_NEAR_DEPTH_M)
        return frame

    def is_labelled(self, name: str) -> bool:
        return self.files[name].label is not None

    def read_depth(self, path: Path) -> np.ndarray:
        return read_image(path)

    def read_labels(self, name: str) -> np.ndarray | None:
        path = self.files[name].label
        return None if path is None else read_image(path)


class FrameDirectory(ImageFiles):
    """The frames under `root`, with their drafts and ignored pixels."""

    def __init__(self, root: Path, calibration: Calibration, depth_scale: float | None = None) -> None:
        super().__init__(match_files(root), calibration, depth_scale)
        self.root = root
        self.is_removal_sequence = (root / SEQUENCE_FILE).is_file()
        self._draft_paths = list_images(root / DRAFT_DIRECTORY)
        self._ignore_paths = list_images(root / IGNORE_DIRECTORY)

    def has_draft(self, name: str) -> bool:
        return name in self._draft_paths

    def read_draft(self, frame: Frame) -> np.ndarray | None:
        """Return the (H, W) uint16 draft labels, if `frame` has them."""
        return _read_label_image(self._draft_paths.get(frame.name), frame)

    def read_ignored_mask(self, frame: Frame) -> np.ndarray | None:
        if frame.labels is None:
            return None
        image = _read_label_image(self._ignore_paths.get(frame.name), frame)
        return image > 0 if image is not None and image.any() else None


def _read_label_image(path: Path | None, frame: Frame) -> np.ndarray | None:
    if path is None:
        return None
    image = read_image(path)
    with prefix_errors(path):
        return validate_labels(image, frame.rgb)


def match_files(
    root: Path, rgb: str = "rgb", depth: str = "depth", label: str = "label", prefix: str = ""
) -> dict[str, FramePaths]:
    """Group the images of three subdirectories by stem. Incomplete frames are included, and fail when read."""
    colors, depths, labels = (list_images(root / directory) for directory in (rgb, depth, label))
    stems = colors | depths
    if len(stems) > min(len(colors), len(depths)):
        # A frame's missing image may be in an unsupported format. Reading that file names the cause.
        colors = _list_files(root / rgb) | colors
        depths = _list_files(root / depth) | depths
    return {prefix + stem: FramePaths(colors.get(stem), depths.get(stem), labels.get(stem)) for stem in stems}


def find_calibration_file(directory: Path) -> Path:
    """Return the path of the calibration file in `directory`."""
    for path in sorted(directory.iterdir()):
        if path.name.lower() in CALIBRATION_FILE_NAMES:
            return path
    raise InputError(f"{directory} has no camera.json; add one, or give --intrinsics")


def write_frame(root: Path, frame: Frame, color_suffix: str = ".png") -> None:
    """Save a frame's images under its name. Processes may call this concurrently, before one `write_calibration`."""
    write_image(root / "rgb" / f"{frame.name}{color_suffix}", frame.rgb)
    write_image(root / "depth" / f"{frame.name}.png", frame.depth_mm)
    if frame.labels is not None:
        write_image(root / "label" / f"{frame.name}.png", frame.labels)


def write_calibration(root: Path, calibration: Mapping[str, Intrinsics]) -> None:
    """Save `camera.json`, with each frame's intrinsics under its name."""
    with write_atomically(root / CALIBRATION_FILE_NAMES[0]) as temporary_path:
        temporary_path.write_text(
            json.dumps({name: serialize_intrinsics(intrinsics) for name, intrinsics in calibration.items()}, indent=1)
        )


def write_frame_directory(root: Path, frames: Iterable[Frame], color_suffix: str = ".png") -> None:
    """Save frames as a frame directory; unnamed ones are numbered. The directory stays valid after an interrupt."""
    calibration = {}
    try:
        for index, frame in enumerate(frames):
            name = frame.name or f"{index:06d}"
            try:
                write_frame(root, replace(frame, name=name), color_suffix)
                calibration[name] = frame.intrinsics
            except BaseException:
                for path in (f"rgb/{name}{color_suffix}", f"depth/{name}.png", f"label/{name}.png"):
                    (root / path).unlink(missing_ok=True)
                raise
    finally:
        write_calibration(root, calibration)


def _list_files(directory: Path) -> dict[str, Path]:
    return {path.stem: path for path in directory.glob("*.*")}


def get_natural_sort_key(name: str) -> list[str]:
    """Return a key that sorts frame 2 before frame 10."""
    return [part.zfill(MAX_SORTED_DIGITS) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
