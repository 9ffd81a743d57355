"""The empty reference: the images of a container with nothing in it, and their file format."""

from __future__ import annotations

import json
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from da_fusion_ros.cell.fitting import ContainerKind
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import validate_pose
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.scene.volumes import PosedVolume

FORMAT_VERSION = 1
MAX_RELATIVE_DEPTH_CHANGE = 0.04
MAX_CHANGED_FRACTION = 0.05
"""Frames show one static scene if no more than this fraction of their depth differs by the ratio above."""


@dataclass(frozen=True, eq=False)
class EmptyReference:
    frame: Frame
    kind: ContainerKind
    volume: PosedVolume
    """The container's interior, relative to the camera that took `frame`."""
    frame_id: str
    """The fixed TF frame that the container stands in. If it is empty, the camera itself must be fixed."""
    camera_pose: np.ndarray
    """(4, 4): transforms the optical-frame points of `frame` into `frame_id`."""


def merge_frames(frames: Sequence[Frame]) -> Frame:
    """Return the per-pixel median of frames of a static scene. Raise InputError if they show different scenes."""
    first = frames[0]
    advice = "keep the camera and the scene still, use --frames 1, or select a directory's frame with --name"
    for frame in frames:
        if frame.depth.shape != first.depth.shape or frame.intrinsics != first.intrinsics:
            raise InputError(f"the frames {first.name} and {frame.name} have different calibrations; {advice}")
        is_shared = (frame.depth > 0) & (first.depth > 0)
        has_changed = is_shared & (np.abs(frame.depth - first.depth) > MAX_RELATIVE_DEPTH_CHANGE * first.depth)
        if has_changed.sum() > MAX_CHANGED_FRACTION * is_shared.sum():
            raise InputError(f"the frames {first.name} and {frame.name} show different scenes; {advice}")
    depths = np.sort([frame.depth for frame in frames], axis=0)
    missing_counts = np.count_nonzero(depths == 0, axis=0)
    median_indices = np.minimum((missing_counts + len(frames)) // 2, len(frames) - 1)
    depth = np.take_along_axis(depths, median_indices[None], 0)[0] * (2 * missing_counts <= len(frames))
    rgb = np.median([frame.rgb for frame in frames], axis=0).astype(np.uint8)
    return Frame(rgb, depth, first.intrinsics, first.name)


def write_reference(reference: EmptyReference, path: Path) -> None:
    """Write an `.npz` file with the two images, and everything else as JSON."""
    volume = reference.volume
    metadata = {
        "version": FORMAT_VERSION,
        "kind": reference.kind,
        "intrinsics": asdict(reference.frame.intrinsics),
        "frame_id": reference.frame_id,
        "camera_pose": reference.camera_pose.tolist(),
        "container_pose": volume.pose.tolist(),
        "corners": [volume.min_corner.tolist(), volume.max_corner.tolist()],
        "taper": volume.taper,
    }
    np.savez_compressed(path, metadata=json.dumps(metadata), rgb=reference.frame.rgb, depth=reference.frame.depth)


def read_reference(path: Path) -> EmptyReference:
    """Raise InputError for a file that is missing, corrupt or from a newer release."""
    if not path.is_file():
        raise InputError(f"reference: there is no file {path}; give the reference.npz that `da-fusion fit` wrote")
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            metadata = json.loads(str(arrays["metadata"]))
            if metadata["version"] != FORMAT_VERSION:
                raise InputError(f"it has version {metadata['version']}, and this release reads {FORMAT_VERSION}")
            frame = Frame.from_arrays(arrays["rgb"], arrays["depth"], Intrinsics(**metadata["intrinsics"]))
        min_corner, max_corner = np.array(metadata["corners"], float)
        container_pose = validate_pose(metadata["container_pose"], "container_pose")
        volume = PosedVolume(container_pose, min_corner, max_corner, float(metadata["taper"]))
        camera_pose = validate_pose(metadata["camera_pose"], "camera_pose")
        return EmptyReference(frame, ContainerKind(metadata["kind"]), volume, metadata["frame_id"], camera_pose)
    except InputError as error:
        raise InputError(f"reference: {path} cannot be used: {error}") from error
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"reference: {path} is corrupt, or was not written by `da-fusion fit`") from error
