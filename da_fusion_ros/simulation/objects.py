"""The objects of the simulation: a mesh, its convex collision pieces and its mass."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import trimesh
import vhacdx
from scipy.spatial import ConvexHull

from da_fusion_ros.synth.assets import load_assets
from da_fusion_ros.synth.mesh import Mesh, build_box, build_cylinder
from da_fusion_ros.synth.scans import Scan, load_scans
from da_fusion_ros.synth.textures import generate_package_faces

DENSITY_KG_M3 = 400.0
MASS_RANGE_KG = (0.03, 1.0)
PIECE_COUNTS = ((0.006, 1), (0.015, 8), (np.inf, 24))
"""Pairs of a largest concavity, in metres, and the number of convex pieces for it."""
CONCAVITY_SAMPLE_COUNT = 12
DECOMPOSITION_VOXEL_COUNT = 50_000
DECOMPOSITION_RECURSION_DEPTH = 6
MAX_PIECE_VERTEX_COUNT = 48
MAX_ASSET_LENGTH_M = 0.17
"""Seven of the longer scans overfill the bin, and many are too heavy for the default cup."""
PROCEDURAL_OBJECT_COUNT = 40
PROCEDURAL_SIZE_RANGE_M = ((0.03, 0.05, 0.06), (0.07, 0.12, 0.18))
NO_MATERIAL = np.zeros(0)


@dataclass(frozen=True, eq=False)
class ObjectModel:
    """A rigid object. It stands upright when its mesh's z is up."""

    scan: Scan

    @cached_property
    def pieces(self) -> list[np.ndarray]:
        """The (N, 3) vertices of each convex piece of the collision shape."""
        mesh = self.scan.mesh
        hull = ConvexHull(mesh.vertices)
        concavity = _measure_concavity(mesh, hull)
        piece_count = next(count for max_concavity, count in PIECE_COUNTS if concavity <= max_concavity)
        if piece_count == 1:
            return [mesh.vertices[hull.vertices]]
        pieces = vhacdx.compute_vhacd(
            mesh.vertices,
            np.insert(mesh.faces, 0, 3, axis=1).astype(np.uint32).ravel(),  # Each face starts with its vertex count.
            maxConvexHulls=piece_count,
            resolution=DECOMPOSITION_VOXEL_COUNT,
            maxRecursionDepth=DECOMPOSITION_RECURSION_DEPTH,
            maxNumVerticesPerCH=MAX_PIECE_VERTEX_COUNT,
            asyncACD=False,
        )
        return [vertices for vertices, _ in pieces]

    @cached_property
    def volume(self) -> float:
        """Of the collision shape, in cubic metres."""
        return sum(ConvexHull(piece).volume for piece in self.pieces)

    @property
    def mass(self) -> float:
        """In kilograms."""
        return float(np.clip(DENSITY_KG_M3 * self.volume, *MASS_RANGE_KG))


def _measure_concavity(mesh: Mesh, hull: ConvexHull) -> float:
    """Return the largest distance to `mesh` from the centres of the largest facets of its `hull`, in metres."""
    facets = mesh.vertices[hull.simplices]
    centers = facets[np.argsort(trimesh.triangles.area(facets))[-CONCAVITY_SAMPLE_COUNT:]].mean(axis=1)
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    surface.update_faces(surface.nondegenerate_faces())
    return float(trimesh.proximity.closest_point_naive(surface, centers)[1].max())


def load_object_models(directory: str = "", unit: float = 1.0) -> list[ObjectModel]:
    """Load the meshes under `directory`, whose unit is `unit` metres.

    Without a directory, load the smaller scans of the checkout's `assets/`; without those, generate boxes and cans.
    """
    if directory:
        return [ObjectModel(scan) for scan in load_scans(Path(directory).expanduser(), unit)]
    scans = [scan for scan in load_assets("auto").objects if scan.mesh.compute_size().max() <= MAX_ASSET_LENGTH_M]
    return [ObjectModel(scan) for scan in scans or generate_scans()]


def generate_scans() -> list[Scan]:
    """Return printed boxes and cans, the same ones on every call."""
    random = np.random.default_rng(0)
    scans = []
    for index in range(PROCEDURAL_OBJECT_COUNT // 2):
        size = random.uniform(*PROCEDURAL_SIZE_RANGE_M)
        box_texture, can_texture, _ = generate_package_faces(random)
        can = build_cylinder(size[1] / 2, (0, 0, 0), (0, 0, size[2]), NO_MATERIAL, sides=32)
        scans.append(Scan(f"box_{index}", build_box(size, NO_MATERIAL), box_texture))
        scans.append(Scan(f"can_{index}", can.centered(), can_texture))
    return scans
