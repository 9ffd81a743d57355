"""Write results to a directory: label images, overlays, the objects as JSON, PLY clouds and planner exports."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from da_fusion_ros.atomic import remove_path, write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.gallery import INDEX_FILE, Figure, Gallery
from da_fusion_ros.output_directory import OutputDirectory, list_files
from da_fusion_ros.scene.clouds import Cloud
from da_fusion_ros.scene.drawing import LEGEND, draw_result
from da_fusion_ros.scene.exports import EXPORTS
from da_fusion_ros.scene.result import FoundObject, Segmentation
from da_fusion_ros.scene.serialization import serialize_object, serialize_status
from da_fusion_ros.sources.images import read_image, write_image

PLY_TYPES = {"<f4": "float", "|u1": "uchar", "<u4": "uint"}
FIGURE_WIDTH_PX = 560


def write_ply(cloud: Cloud, path: Path) -> None:
    """Write a binary PLY file with x, y, z, any normals, the colour and the label of each point."""
    groups = [
        (("x", "y", "z"), "<f4", cloud.points),
        (("nx", "ny", "nz"), "<f4", cloud.normals),
        (("red", "green", "blue"), "|u1", cloud.colors),
        (("label",), "<u4", cloud.labels[:, None]),
    ]
    columns = {
        (name, dtype): values[:, index]
        for names, dtype, values in groups
        if values is not None
        for index, name in enumerate(names)
    }
    properties = "".join(f"property {PLY_TYPES[dtype]} {name}\n" for name, dtype in columns)
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(cloud)}\n{properties}end_header\n"
    vertices = np.rec.fromarrays(list(columns.values()), np.dtype(list(columns)))
    path.write_bytes(header.encode() + vertices.tobytes())


class _FrameOutput(NamedTuple):
    result: Segmentation
    target: FoundObject | None
    target_frame: str
    """The frame of the boxes and the grasps; empty for the optical frame."""
    camera_pose: np.ndarray | None
    """(4, 4): transforms optical-frame points into `target_frame`."""


def _write_object_clouds(output: _FrameOutput, directory: Path) -> None:
    directory.mkdir()
    for found in output.result.objects:
        if found.has_depth:
            write_ply(found.cloud, directory / f"{found.id}.ply")


def _write_objects_json(output: _FrameOutput, path: Path) -> None:
    pose = output.camera_pose
    records = []
    for found in output.result.objects:
        box = found.box if pose is None or found.box is None else found.box.transformed(pose)
        records.append(serialize_object(found, box, pose))
    path.write_text(json.dumps(records, indent=1))


def _write_status_json(output: _FrameOutput, path: Path) -> None:
    status = {"target": None if output.target is None else output.target.id, **serialize_status(output.result)}
    if output.camera_pose is not None:
        status |= {"target_frame": output.target_frame, "camera_pose": output.camera_pose.tolist()}
    path.write_text(json.dumps(status, indent=1))


def _write_export(name: str, output: _FrameOutput, path: Path) -> None:
    _, write_export = EXPORTS[name]
    write_export(output.result, path)


def _read_summary(status_path: Path) -> str | None:
    """Return the summary in a frame's status file, or None if there is no such file."""
    try:
        status = json.loads(status_path.read_text())
        return str(status["summary"]) if "gravity_source" in status else None
    except (OSError, ValueError, TypeError, KeyError):
        return None


OUTPUTS: dict[str, tuple[str, Callable[[_FrameOutput, Path], None]]] = {
    "overlay": (".png", lambda output, path: write_image(path, draw_result(output.result, output.target))),
    "objects": (".json", _write_objects_json),
    "status": (".json", _write_status_json),
    "cloud": ("", _write_object_clouds),
    "scene": (".ply", lambda output, path: write_ply(output.result.scene, path)),
    **{name: (suffix, partial(_write_export, name)) for name, (suffix, _) in EXPORTS.items()},
    "label": (".png", lambda output, path: write_image(path, output.result.labels)),
}
"""For each subdirectory, the suffix of a frame's output and its writer. The label image must be last."""


def _list_unrecorded_result(paths: Mapping[str, Path]) -> list[Path]:
    """Return a frame's files if they are a result of version 0.1, which kept no record, and else an empty list.

    A label image is a result if the objects file lists exactly its ids.
    """
    try:
        ids = set(np.unique(read_image(paths["label"])).tolist()) - {0}
        is_result = {
            record["id"] for record in json.loads(paths["objects"].read_text()) if "depth_share" in record
        } == ids
    except (OSError, ValueError, TypeError):
        return []
    skipped_outputs = {"cloud"} if _read_summary(paths["status"]) else {"cloud", "status"}
    cloud_paths = [paths["cloud"] / f"{object_id}.ply" for object_id in ids]
    return (
        [*cloud_paths, *(path for output, path in paths.items() if output not in skipped_outputs)] if is_result else []
    )


class ResultDirectory:
    """Stores `<output>/<frame><suffix>`. Each output is written atomically; the label image marks a frame complete."""

    def __init__(self, root: Path, outputs: Collection[str], settings: Mapping[str, object]) -> None:
        """`settings` identify the input and everything else that determines the results."""
        if (root / "rgb").is_dir() and (root / "depth").is_dir():
            raise InputError(f"{root} is a frame directory, whose label/ is for ground truth; choose another --out")
        self.root = root
        self.outputs = {*outputs, "label"}
        if "objects" in outputs:
            self.outputs.add("status")
        self._directory = OutputDirectory(root, {**settings, "outputs": sorted(self.outputs)})
        self._gallery = Gallery(self._directory, root / INDEX_FILE)
        if "overlay" in outputs:
            self._gallery.check_replaceable()

    def get_output_paths(self, frame_name: str) -> dict[str, Path]:
        """Return the frame's path for each of OUTPUTS."""
        stem = frame_name.lstrip(".") or "frame"
        return {output: self.root / output / f"{stem}{suffix}" for output, (suffix, _) in OUTPUTS.items()}

    def find_existing_output(self, frame_names: Collection[str] | None) -> Path | None:
        """Return a path that writing `frame_names` would replace. If they are None, any existing output counts."""
        if frame_names is None:
            return next((path for output in OUTPUTS for path in self.root.glob(f"{output}/[!.]*")), None)
        paths = (path for name in frame_names for path in self.get_output_paths(name).values())
        return next((path for path in paths if path.exists()), None)

    def has_result(self, frame_name: str) -> bool:
        """Whether the frame is complete. Raise InputError if it was written with other settings."""
        label_path = self.get_output_paths(frame_name)["label"]
        if not label_path.exists():
            return False
        self.check_replaceable(frame_name)
        self._directory.check_resumable(label_path)
        return True

    def check_replaceable(self, frame_name: str) -> None:
        """Raise InputError if writing the frame would replace or delete a file that is not a result."""
        paths = self.get_output_paths(frame_name)
        if paths["label"].exists() and not self._directory.is_recorded(paths["label"]):
            self._directory.adopt(_list_unrecorded_result(paths))
        self._directory.check_replaceable(paths.values())

    def write_result(
        self,
        result: Segmentation,
        target: FoundObject | None,
        target_frame: str = "",
        camera_pose: np.ndarray | None = None,
    ) -> None:
        """Write a frame's outputs and delete all of its previous ones, so that outputs of two runs never mix.

        With `camera_pose`, the (4, 4) transform into `target_frame`, the boxes and the grasps are in that frame.
        """
        frame_output = _FrameOutput(result, target, target_frame, camera_pose)
        self.check_replaceable(result.frame.name)
        paths = self.get_output_paths(result.frame.name)
        new_files = []
        with ExitStack() as pending_renames:  # On exit, these run in reverse order, so the label image is last.
            for output, path in reversed(paths.items()):
                if output in self.outputs:
                    _, write_output = OUTPUTS[output]
                    temporary_path = pending_renames.enter_context(write_atomically(path))
                    write_output(frame_output, temporary_path)
                    new_files += [path / file.relative_to(temporary_path) for file in list_files(temporary_path)]
            for path in reversed(paths.values()):
                remove_path(path)
            self._directory.record(new_files)

    def write_index(self) -> None:
        """Write the page of every complete frame's overlay, those of earlier runs included."""
        has_earlier_page = (self.root / "overlay").is_dir() and self._directory.is_recorded(self._gallery.path)
        if "overlay" not in self.outputs and not has_earlier_page:
            return
        overlay_paths = sorted(self.root.glob("overlay/[!.]*.png"))
        frame_names = [path.stem for path in overlay_paths if self.get_output_paths(path.stem)["label"].exists()]
        if frame_names:
            title = f"Objects in {self.root.resolve().name}"
            self._gallery.write_page(title, LEGEND, map(self._build_figure, frame_names), FIGURE_WIDTH_PX)
        else:
            self._gallery.remove_page()

    def _build_figure(self, frame_name: str) -> Figure:
        paths = self.get_output_paths(frame_name)
        return Figure(paths["overlay"], frame_name, _read_summary(paths["status"]) or "")
