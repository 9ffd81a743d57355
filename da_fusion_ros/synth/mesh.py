"""Triangle meshes with a material on each face, and the primitives that everything is built from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Mesh:
    vertices: np.ndarray
    """(V, 3) float64 metres."""
    uv: np.ndarray
    """(V, 2); textures repeat, mirrored, outside [0, 1]."""
    faces: np.ndarray
    """(F, 3) int32."""
    parts: np.ndarray
    """(F,) int32 rows of `materials`."""
    materials: np.ndarray
    """(M, fields); see `materials.py`."""

    def transformed(self, offset: ArrayLike = 0.0, matrix: np.ndarray | None = None) -> Mesh:
        """Multiplied by the matrix, then shifted."""
        return replace(self, vertices=(self.vertices if matrix is None else self.vertices @ matrix.T) + offset)

    def compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        columns = np.ascontiguousarray(self.vertices.T)
        return columns.min(1), columns.max(1)

    def compute_size(self) -> np.ndarray:
        low, high = self.compute_bounds()
        return high - low

    def centered(self) -> Mesh:
        return self.transformed(-np.add(*self.compute_bounds()) / 2)

    def wrinkled(self, random: np.random.Generator, amplitude: float, wavelength: float) -> Mesh:
        waves = np.sin(self.vertices @ random.normal(0, 4 / wavelength, (3, 6)) + random.uniform(0, 7, 6))
        return self.transformed(amplitude * (waves[:, :3] + np.abs(waves[:, 3:]) - 0.6))


def merge_meshes(meshes: list[Mesh]) -> Mesh:
    vertex_starts = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes]).tolist()
    part_starts = np.cumsum([0] + [len(mesh.materials) for mesh in meshes]).tolist()
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.uv for mesh in meshes]),
        np.concatenate([mesh.faces + start for mesh, start in zip(meshes, vertex_starts, strict=False)]),
        np.concatenate([mesh.parts + start for mesh, start in zip(meshes, part_starts, strict=False)]),
        np.concatenate([mesh.materials for mesh in meshes]),
    )


def build_rotation(x: float = 0.0, y: float = 0.0, z: float = 0.0) -> np.ndarray:
    """The matrix of a rotation vector."""
    return cv2.Rodrigues(np.array([x, y, z], float))[0]


def build_frame_along(direction: np.ndarray) -> np.ndarray:
    """A rotation whose z is the direction, and whose x is level."""
    z = direction / np.linalg.norm(direction)
    x = np.array([z[1] + 1e-9, -z[0], 0]) / np.hypot(z[1] + 1e-9, z[0])
    return np.array([x, (z[1] * x[2] - z[2] * x[1], z[2] * x[0] - z[0] * x[2], z[0] * x[1] - z[1] * x[0]), z]).T


@cache
def _build_grid(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """A grid's uv and faces."""
    index = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    quads = np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1).reshape(-1, 4)
    uv = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(1, 0, rows)), -1).reshape(-1, 2)
    return uv, np.concatenate([quads[:, [0, 1, 2]], quads[:, [0, 2, 3]]])


def build_surface(points: np.ndarray, material: np.ndarray) -> Mesh:
    """From a grid of points (rows, columns, 3)."""
    uv, faces = _build_grid(*points.shape[:2])
    return Mesh(points.reshape(-1, 3), uv, faces, np.zeros(len(faces), np.int32), material[None])


@cache
def _build_unit_cube(steps: int) -> Mesh:
    """From -1 to 1. Its parts are the faces across x, y and z."""
    side = np.sin(np.linspace(-np.pi / 2, np.pi / 2, steps))
    plane = np.stack(np.meshgrid(side, side), -1)
    cube = merge_meshes(
        [build_surface(np.insert(plane, axis, sign, -1), np.zeros(1)) for axis in range(3) for sign in (-1, 1)]
    )
    return replace(cube, parts=cube.parts // 2)


def build_box(
    size: ArrayLike, materials: np.ndarray, centre: ArrayLike = 0.0, tile: float = 0.0, steps: int = 2
) -> Mesh:
    """One material, or three for the faces across x, y and z. A texture covers each face, or else `tile` metres."""
    cube = _build_unit_cube(steps)
    vertices = cube.vertices * size / 2 + centre
    uv = cube.uv
    if tile:
        across = np.repeat([[1, 2], [0, 2], [0, 1]], 2 * steps * steps, 0)
        uv = np.take_along_axis(vertices, across, 1) / tile
    return Mesh(vertices, uv, cube.faces, cube.parts, materials if materials.ndim == 2 else np.array([materials] * 3))


def build_superellipsoid(size: ArrayLike, materials: np.ndarray, power: float, steps: int = 8) -> Mesh:
    """A superellipsoid: round at power 2, and a box with soft edges at 20."""
    cube = build_box((2, 2, 2), materials, steps=steps)
    norm = (np.abs(cube.vertices) ** power).sum(1, keepdims=True) ** (1 / power)
    return replace(cube, vertices=cube.vertices / norm * size / 2)


def build_lathe(
    profile: ArrayLike,
    material: np.ndarray,
    squareness: float = 1.0,
    oval: float = 1.0,
    sides: int = 28,
    flat: bool = False,
) -> Mesh:
    """Rings of (radius, z) around z; squareness near 0 makes them rectangles. `flat` maps the texture from above."""
    radius, z = np.array(profile, float).T[:, :, None]
    angles = np.linspace(0, 2 * np.pi, sides + 1) + np.pi / sides
    x, y = (np.sign(wave) * np.abs(wave) ** squareness for wave in (np.cos(angles), np.sin(angles)))
    mesh = build_surface(np.stack([radius * x, radius * y * oval, z + 0 * x], -1), material)
    if flat:
        return replace(mesh, uv=mesh.vertices[:, :2] / (2 * radius.max()) + 0.5)
    along = np.repeat(np.r_[0, np.cumsum(np.hypot(np.diff(radius[:, 0]), np.diff(z[:, 0])))], sides + 1)
    return replace(mesh, uv=np.c_[2 * mesh.uv[:, 0], 1 - along / along[-1]])


def build_cylinder(radius: float, start: ArrayLike, end: ArrayLike, material: np.ndarray, sides: int = 14) -> Mesh:
    axis = np.subtract(end, start)
    length = float(np.linalg.norm(axis))
    edge = 0.15 * min(radius, length)
    rings = [(0, 0), (radius - edge, 0), (radius, edge), (radius, length - edge), (radius - edge, length), (0, length)]
    return build_lathe(rings, material, sides=sides).transformed(start, build_frame_along(axis))


def build_tube(path: np.ndarray, radii: ArrayLike, material: np.ndarray) -> Mesh:
    """Around a path (N, 3) that is nowhere vertical."""
    tangent = np.gradient(path, axis=0)
    side = np.c_[-tangent[:, 1], tangent[:, 0], np.zeros(len(path))]
    side /= np.linalg.norm(side, axis=1, keepdims=True) + 1e-12
    angles = np.linspace(0, 2 * np.pi, 9)[:, None]
    ring = side[:, None] * np.cos(angles) + np.sin(angles) * (0, 0, 1)
    return build_surface(path[:, None] + np.reshape(radii, (-1, 1, 1)) * ring, material)


def build_arc(radius: float, start: float, end: float, oval: float = 1.0) -> np.ndarray:
    """A path in the xy plane."""
    angles = np.linspace(start, end, 16)
    return radius * np.c_[np.cos(angles), oval * np.sin(angles), 0 * angles]
