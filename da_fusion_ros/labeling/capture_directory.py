"""A frame directory to which frames are appended."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.sources.calibration import serialize_intrinsics
from da_fusion_ros.sources.directory import CALIBRATION_FILE_NAMES, DRAFT_DIRECTORY
from da_fusion_ros.sources.images import write_image

DIGEST_LENGTH = 8


class CaptureDirectory:
    """Several processes may append to one directory.

    A frame's name is its index and a digest of its images, so another directory's annotations never match it.
    """

    def __init__(self, root: Path, settings: Mapping[str, object]) -> None:
        """Create `root`. Raise InputError if it has files and is not a capture directory."""
        self.root = root
        self._settings = {"command": "capture", **settings}
        self._calibration_path = root / CALIBRATION_FILE_NAMES[0]
        with self._lock_directory():
            self._read_calibration()

    def append_frame(self, frame: Frame, draft: np.ndarray | None) -> str:
        """Save a frame, unless it is there already, and return its name. `draft` is a model's (H, W) uint16 labels."""
        depth = frame.depth_mm
        digest = hashlib.sha256(frame.rgb.tobytes() + depth.tobytes()).hexdigest()[:DIGEST_LENGTH]
        with self._lock_directory():
            calibration = self._read_calibration()
            if existing_path := next(self.root.glob(f"rgb/*_{digest}.png"), None):
                return existing_path.stem
            prefixes = [name.partition("_")[0] for name in calibration]
            index = max((int(prefix) for prefix in prefixes if prefix.isdecimal()), default=-1) + 1
            name = f"{index:06d}_{digest}"
            images = {DRAFT_DIRECTORY: draft, "depth": depth, "rgb": frame.rgb}
            files = {self.root / kind / f"{name}.png": image for kind, image in images.items() if image is not None}
            output = OutputDirectory(self.root, self._settings)
            output.record([self._calibration_path])
            with write_atomically(self._calibration_path) as temporary_path:
                calibration[name] = serialize_intrinsics(frame.intrinsics)
                temporary_path.write_text(json.dumps(calibration, indent=1))
            write_new_images(output, files)
        return name

    def _read_calibration(self) -> dict[str, Any]:
        output = OutputDirectory(self.root, self._settings)
        path = self._calibration_path
        if any(self.root.glob("[!.]*")) and not output.is_recorded(path):
            raise InputError(f"{self.root} is not empty, and was not written by a capture; choose another directory")
        if not path.exists() and not any(self.root.glob("rgb/*")):
            return {}
        try:
            calibration = json.loads(path.read_bytes())
            if not all(isinstance(entry, dict) for entry in calibration.values()):
                raise ValueError("it does not have one entry for each frame")
        except (OSError, ValueError, AttributeError) as error:
            raise InputError(f"{path} cannot be extended ({error}); choose another directory") from error
        return calibration

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        self.root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def write_new_images(output: OutputDirectory, images: Mapping[Path, np.ndarray]) -> None:
    """Record and write all of the images, or none. Raise InputError if one of the paths exists."""
    for path in images:
        if path.exists(follow_symlinks=False):
            raise InputError(f"{path} exists, and is never overwritten; move or delete it first")
    output.record(images)
    try:
        for path, image in images.items():
            write_image(path, image)
    except BaseException:
        for path in images:
            path.unlink(missing_ok=True)
        raise
