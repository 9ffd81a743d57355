"""Scanned or CAD meshes from a directory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.settings import SettingsGroup, declare_setting
from da_fusion_ros.synth.mesh import Mesh

SUFFIXES = (".glb", ".gltf", ".obj", ".ply", ".stl", ".off")
SCAN_SHARE = 0.15
MIN_MESH_LENGTH_M = 0.005
MAX_MESH_LENGTH_M = 1.0
"""Metres, of a mesh's longest side."""


@dataclass(frozen=True, eq=False)
class Scan:
    name: str
    mesh: Mesh
    """Centred, and without materials."""
    texture: np.ndarray | None


@dataclass(frozen=True)
class MeshOptions(SettingsGroup):
    meshes: str = declare_setting("", "A directory of scanned or CAD meshes to put in the scenes")
    mesh_unit: float = declare_setting(1.0, "Metres in one of the meshes' units; 0.001 for mm", (1e-6, 1))
    scan_share: float = declare_setting(
        SCAN_SHARE, "Fraction of objects that come from --meshes; at 1 they stay unaltered", (0, 1)
    )

    def load_scans(self) -> list[Scan]:
        return load_scans(Path(self.meshes).expanduser(), self.mesh_unit) if self.meshes else []


def load_scans(directory: Path, unit: float = 1.0) -> list[Scan]:
    """Every mesh under the directory. `unit` is the metres in one of the files' units."""
    paths = sorted(path for path in Path(directory).rglob("*") if path.suffix.lower() in SUFFIXES)
    if not paths:
        raise InputError(f"{directory} holds no mesh ({', '.join(SUFFIXES)})")
    return [_load_scan(path, unit) for path in paths]


def _load_scan(path: Path, unit: float) -> Scan:
    import trimesh

    try:
        loaded: Any = trimesh.load_mesh(path)
        vertices = np.array(loaded.vertices) * unit
        faces = np.array(loaded.faces, np.int32)
        longest = np.ptp(vertices[faces.ravel()], axis=0).max()
    except Exception as error:  # Each of trimesh's parsers fails in its own way.
        raise InputError(f"{path} is not a readable triangle mesh: {error}") from error
    if not MIN_MESH_LENGTH_M <= longest <= MAX_MESH_LENGTH_M:
        raise InputError(f"{path} is {longest:.3g} m long; set --mesh-unit to its unit in metres (0.001 for mm)")
    material = getattr(loaded.visual, "material", None)
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    if image is None or loaded.visual.uv is None:
        # Unshared corners keep a CAD model's edges sharp.
        vertices = vertices[faces.ravel()]
        faces = np.arange(faces.size, dtype=np.int32).reshape(-1, 3)
        uv = (vertices[:, :2] + vertices[:, 2:]) / longest
        texture = None
    else:
        uv = np.array(loaded.visual.uv) * (1, -1) + (0, 1)
        texture = np.asarray(image.convert("RGB"))
    return Scan(path.stem, Mesh(vertices, uv, faces, np.zeros(len(faces), np.int32), np.zeros(0)).centered(), texture)
