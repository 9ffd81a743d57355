"""Writes a fitted container as a parameter file, with its empty reference and an image to check it by."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.cell.fitting import SUPPORT_FACES
from da_fusion_ros.cell.reference import EmptyReference, write_reference
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import compute_quaternion, transform_points
from da_fusion_ros.output_directory import OutputDirectory
from da_fusion_ros.overlay import BLACK, Caption, draw_captions
from da_fusion_ros.scene.drawing import draw_volume
from da_fusion_ros.scene.projection import backproject_pixels, project_points
from da_fusion_ros.scene.volumes import SIDE_FACES, TOP_FACE
from da_fusion_ros.settings import Volume
from da_fusion_ros.sources.images import write_image

PARAMETER_FILE = "cell.yaml"
REFERENCE_FILE = "reference.npz"
CHECK_IMAGE_FILE = "check.png"
FORMAT_VERSION = 1
SIDE_NAMES = ("XMAX", "YMAX", "XMIN", "YMIN")
"""The limit of the workspace at each of SIDE_FACES."""
SUPPORT_MARGIN_M = 0.005
"""The workspace extends this far below the support, so that flat objects lie inside it."""
WALL_THICKNESS_M = 0.02
SURFACE_BAND_M = 0.012
FACE_COLOR = (40, 220, 40)
INTERIOR_COLOR = (255, 40, 40)


def check_output_directory(directory: Path) -> None:
    """Raise InputError if a file would be replaced. The user edits the parameter file, so none ever is."""
    for name in (PARAMETER_FILE, REFERENCE_FILE, CHECK_IMAGE_FILE):
        if (directory / name).exists(follow_symlinks=False):
            raise InputError(f"{directory / name} exists; choose another --out")
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is not a directory; choose another --out")


def write_cell_files(
    directory: Path, reference: EmptyReference, parameters: Mapping[str, object], inputs: Mapping[str, object]
) -> None:
    """`parameters` are added to the parameter file, and `inputs` are recorded beside it."""
    check_output_directory(directory)
    values = {
        **build_container_parameters(reference),
        "reference": str((directory / REFERENCE_FILE).resolve()),
        "wall_thickness": WALL_THICKNESS_M,
        **parameters,
    }
    lines = [
        f"# Written by `da-fusion fit`, format {FORMAT_VERSION}. Add any other parameter of the node.",
        "/**:",
        "  ros__parameters:",
        *(f"    {name}: {json.dumps(value, ensure_ascii=False)}" for name, value in values.items()),
        "    # collision_objects: true  # send the walls and the objects to MoveIt",
        "    # robot_description: /robot_description  # mask the robot",
        "    # continuous: false  # segment only when ~/segment is called",
    ]
    with (
        write_atomically(directory / PARAMETER_FILE) as parameter_path,
        write_atomically(directory / REFERENCE_FILE) as reference_path,
        write_atomically(directory / CHECK_IMAGE_FILE) as image_path,
    ):
        parameter_path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        write_reference(reference, reference_path)
        write_image(image_path, draw_check_image(reference))
        paths = [directory / name for name in (PARAMETER_FILE, REFERENCE_FILE, CHECK_IMAGE_FILE)]
        OutputDirectory(directory, inputs).record(paths)


def build_container_parameters(reference: EmptyReference) -> dict[str, str]:
    """Return the `workspace` and `approach` settings."""
    margins = np.zeros(6)
    margins[SUPPORT_FACES[reference.kind]] = SUPPORT_MARGIN_M
    volume = reference.volume.padded(margins)
    pose = reference.camera_pose @ np.linalg.inv(volume.pose)
    origin = (*pose[:3, 3], *compute_quaternion(pose[:3, :3]))
    taper = math.degrees(math.atan(volume.taper))
    workspace = Volume(reference.frame_id, tuple(volume.min_corner), tuple(volume.max_corner), origin, taper)
    approach = " ".join([reference.frame_id, *(f"{-value:z.4f}" for value in pose[:3, 2])])
    return {"workspace": str(workspace), "approach": approach.strip()}


def draw_check_image(reference: EmptyReference) -> np.ndarray:
    """Return (H, 2 W, 3) uint8: the fitted box on the colour image, and beside it the points that support it."""
    frame = reference.frame
    volume = reference.volume
    points = backproject_pixels(frame, np.arange(frame.depth.size).reshape(frame.depth.shape))
    has_depth = frame.depth > 0
    inner_margins = np.full(6, -SURFACE_BAND_M)
    inner_margins[TOP_FACE] = 0
    tinted = frame.rgb // 3
    tinted[has_depth & volume.padded(SURFACE_BAND_M).contains_points(points)] += np.array(FACE_COLOR, np.uint8) // 2
    is_interior = has_depth & volume.padded(inner_margins).contains_points(points)
    tinted[is_interior] = frame.rgb[is_interior] // 3 + np.array(INTERIOR_COLOR, np.uint8) // 2
    image = frame.rgb.copy()
    for panel in (image, tinted):
        draw_volume(panel, frame, volume)

    size = " x ".join(f"{side * 1000:.0f}" for side in volume.max_corner - volume.min_corner)
    captions = [Caption((0, 0), [f"{size} mm"], BLACK)]
    opening = volume.local_corners[1::2]
    for face, name in zip(SIDE_FACES, SIDE_NAMES, strict=True):
        edge = opening[(opening[:, face % 3] > 0) == (face < 3)]
        x, y, z = transform_points(np.linalg.inv(volume.pose), edge.mean(0, keepdims=True)).T
        row, column = divmod(int(project_points(frame, x / z, y / z)[0][0]), image.shape[1])
        captions.append(Caption((column, row), [name], BLACK))
    draw_captions(image, captions)
    draw_captions(tinted, [Caption((0, 0), ["green: on a wall or the floor; red: inside"], BLACK)])
    return np.hstack([image, tinted])
