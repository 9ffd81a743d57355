"""Add ground truth to a frame directory, without replacing any."""

import json
from collections.abc import Mapping

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.labeling.annotations import GroundTruth
from da_fusion_ros.labeling.capture_directory import write_new_images
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.overlay import draw_masks
from da_fusion_ros.sources.directory import IGNORE_DIRECTORY, SEQUENCE_FILE, FrameDirectory
from da_fusion_ros.sources.images import list_images, write_image

PREVIEW_DIRECTORY = "preview"
HATCH_PERIOD_PX = 6


class LabelWriter:
    """Writes `label/<id>.png`, `ignore/<id>.png` and `preview/<id>.jpg`."""

    def __init__(self, frames: FrameDirectory, settings: Mapping[str, object]) -> None:
        self._root = frames.root
        self._output = OutputDirectory(frames.root, settings)
        self._existing_paths = list_images(self._root / IGNORE_DIRECTORY) | list_images(self._root / "label")
        self.preview_directory = self._root / PREVIEW_DIRECTORY

    def check_unlabelled(self, name: str) -> None:
        if path := self._existing_paths.get(name):
            raise InputError(f"{path} exists, and is never overwritten; move or delete it first")

    def write_ground_truth(self, frame: Frame, truth: GroundTruth) -> None:
        self.check_unlabelled(frame.name)
        images = {self._root / IGNORE_DIRECTORY / f"{frame.name}.png": np.where(truth.ignored, 255, 0).astype(np.uint8)}
        if not truth.ignored.any():
            images.clear()
        images[self._root / "label" / f"{frame.name}.png"] = truth.labels  # Last, as it makes the frame labelled.
        write_new_images(self._output, images)
        preview_path = self.preview_directory / f"{frame.name}.jpg"
        if self._output.is_recorded(preview_path) or not preview_path.exists():
            self._output.record([preview_path])
            write_image(preview_path, _draw_preview(frame.rgb, truth))

    def mark_removal_sequence(self, names: list[str]) -> None:
        path = self._root / SEQUENCE_FILE
        self._output.check_replaceable([path])
        self._output.record([path])
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps({"frames": names}, indent=1))


def _draw_preview(rgb: np.ndarray, truth: GroundTruth) -> np.ndarray:
    """Return the masks on a copy of `rgb`, with the ignored pixels hatched in black and white."""
    image = draw_masks(rgb, truth.labels)
    rows, columns = np.nonzero(truth.ignored)
    is_white = (rows + columns) % HATCH_PERIOD_PX < HATCH_PERIOD_PX // 2
    image[rows, columns] = image[rows, columns] // 2 + np.where(is_white, 127, 0)[:, None]
    return image
