"""The training assets: scanned objects, robot meshes and photographs. `assets/CREDITS.md` describes the archives."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from zipfile import BadZipFile

import cv2
import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.paths import get_package_path
from da_fusion_ros.synth.mesh import Mesh
from da_fusion_ros.synth.scans import Scan

MAX_OBJECT_LENGTH_M = 0.26
"""Longer scans are scaled down to this, so that they fit a tote."""

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Assets:
    """Without arguments, there are no assets, and scenes are procedural."""

    objects: Sequence[Scan] = ()
    """Centred on their bounding boxes."""
    robots: Sequence[Scan] = ()
    """From the tool tip, at the origin, along +z to the elbow."""
    surfaces: Sequence[np.ndarray] = ()
    """(H, W, 3) uint8 photographs of materials."""
    prints: Sequence[np.ndarray] = ()
    """(H, W, 3) uint8 photographs of package faces."""


def load_assets(location: str) -> Assets:
    """Load the archives in the directory `location`. "auto" is the checkout's `assets/`, and "none" loads nothing."""
    if location == "none":
        return Assets()
    directory = get_package_path("assets") if location == "auto" else Path(location).expanduser()
    if location == "auto" and not directory.is_dir():
        logger.warning("scenes are procedural only; set --assets to a clone's assets/ for scans and photographs")
        return Assets()
    try:
        with np.load(directory / "textures.npz") as archive:
            surfaces = _decode_images(archive, "surface")
            prints = _decode_images(archive, "print")
        objects = [_normalize_object(scan) for scan in _load_meshes(directory / "objects.npz")]
        return Assets(objects, _load_meshes(directory / "robots.npz"), surfaces, prints)
    except (OSError, BadZipFile, EOFError, KeyError, ValueError) as error:
        raise InputError(f"assets={location!r} is not a copy of the repository's assets directory: {error}") from error


def _decode_jpeg(data: np.ndarray) -> np.ndarray:
    image = cv2.imdecode(data, cv2.IMREAD_COLOR)
    if image is None:
        raise ValueError("a texture is not a JPEG image")
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)


def _decode_images(archive: Mapping[str, np.ndarray], prefix: str) -> list[np.ndarray]:
    image_count = sum(key.startswith(prefix) for key in archive)
    return [_decode_jpeg(archive[f"{prefix}{index}"]) for index in range(image_count)]


def _load_meshes(path: Path) -> list[Scan]:
    scans = []
    with np.load(path) as archive:
        for index, name in enumerate(archive["names"]):
            vertices = archive[f"v{index}"].astype(float)
            uv = archive[f"uv{index}"].astype(float)
            faces = archive[f"f{index}"].astype(np.int32)
            mesh = Mesh(vertices, uv, faces, np.zeros(len(faces), np.int32), np.zeros(0))
            scans.append(Scan(str(name), mesh, _decode_jpeg(archive[f"t{index}"])))
    return scans


def _normalize_object(scan: Scan) -> Scan:
    scale = min(1, MAX_OBJECT_LENGTH_M / scan.mesh.compute_size().max())
    return replace(scan, mesh=scan.mesh.centered().transformed(0, np.eye(3) * scale))
