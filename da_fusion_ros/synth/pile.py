"""Places meshes on a height map, with an optional random search for a settled pose."""

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.mesh import Mesh, build_rotation
from da_fusion_ros.synth.raster import cross, kernel, rasterise

CELL_SIZE_M = 0.004
CELL_COUNT = 320
CAMERA_HEIGHT_M = 200.0
"""Height of the camera that rasterises the height map."""
MIN_WALL_FLARE = 0.005
MAX_WALL_HEIGHT_M = 5

SURFACE_POINT_COUNT = 700
MAX_VERTEX_POINT_COUNT = 200
SETTLE_STEP_COUNT = 90
SETTLE_ROTATION_STD_RAD = 0.16
SETTLE_TRANSLATION_STD_M = 0.01
SETTLE_STEP_DECAY = 0.9
"""The fraction by which the step size decreases from the first step to the last."""
FRICTION_COEFFICIENT = 0.45

MAX_UPRIGHT_ASPECT_RATIO = 7
ALWAYS_UPRIGHT_ASPECT_RATIO = 0.8
"""Both are ratios of a mesh's height to its shorter horizontal side."""
UPSIDE_DOWN_PROBABILITY = 0.08
THIN_AXIS_VERTICAL_PROBABILITY = 0.85


class Pile:
    """Meshes on a floor at z = 0 and their height map, in metres.

    `extent` (2,) is the floor's half size. `flare` is the walls' outward offset per unit of height, or None for no
    walls. `ceiling` is the largest z of a placed mesh.
    """

    def __init__(self, random: Generator, extent: np.ndarray, flare: float | None, ceiling: float) -> None:
        self.random = random
        self.extent = extent
        self.walled = flare is not None
        self.ceiling = ceiling
        self.meshes: list[Mesh] = []
        self.heights = np.zeros((CELL_COUNT, CELL_COUNT))
        if flare is not None:
            coordinates_m = np.abs(np.arange(CELL_COUNT) - CELL_COUNT // 2) * CELL_SIZE_M
            outside_distance_m = np.maximum(coordinates_m - extent[0], coordinates_m[:, None] - extent[1]).clip(0)
            self.heights = outside_distance_m / max(flare, MIN_WALL_FLARE)
        self.disparity = (1 / (CAMERA_HEIGHT_M - self.heights.clip(max=MAX_WALL_HEIGHT_M))).astype(np.float64)

    def sample_position(self, mesh: Mesh, near: np.ndarray | None = None) -> np.ndarray:
        """Return a random (2,) position for the mesh's origin, or `near`, clipped to the walls."""
        xy = self.random.uniform(-self.extent, self.extent) if near is None else near[:2]
        if not self.walled:
            return xy
        low, high = mesh.compute_bounds()
        return np.clip(xy, -self.extent - low[:2] + CELL_SIZE_M, self.extent - high[:2] - CELL_SIZE_M)

    def place_mesh(self, mesh: Mesh, positions: list[np.ndarray], tumble: bool, max_bottom_z: float) -> Mesh | None:
        """Drop a centred mesh at the first of `positions` where it settles below `max_bottom_z`, or return None."""
        points = _sample_surface_points(mesh.vertices, mesh.faces, self.random.random((SURFACE_POINT_COUNT, 3)))
        step_count = SETTLE_STEP_COUNT if tumble else 0
        for xy in positions:
            perturbations = self.random.standard_normal((step_count, 6))
            position, rotation = _settle_pose(points, np.array([xy[0], xy[1], 0.0]), self.heights, perturbations)
            placed = mesh.transformed(position, rotation)
            low, high = placed.compute_bounds()
            if low[2] <= max_bottom_z and high[2] <= self.ceiling:
                return self.add(placed.transformed((0, 0, max(0, -low[2]))))
        return None

    def add(self, mesh: Mesh) -> Mesh:
        """Add `mesh` at its current pose, update the height map, and return `mesh`."""
        depth = CAMERA_HEIGHT_M - mesh.vertices[:, 2:]
        points = np.c_[(mesh.vertices[:, :2] / CELL_SIZE_M + CELL_COUNT // 2) * depth, depth]
        rasterise(points, mesh.faces, 0, self.disparity, np.empty((CELL_COUNT, CELL_COUNT), np.int32))
        self.heights = CAMERA_HEIGHT_M - 1 / self.disparity
        self.meshes.append(mesh)
        return mesh


def sample_resting_pose(random: Generator, mesh: Mesh, upright_probability: float) -> Mesh:
    """Return the mesh centred: upright with `upright_probability` if that is stable, else on a side."""
    size = mesh.compute_size()
    height_m = size[2]
    min_width_m = size[:2].min()
    prefers_upright = random.random() < upright_probability
    is_stable_upright = height_m < MAX_UPRIGHT_ASPECT_RATIO * min_width_m
    is_flat = height_m < ALWAYS_UPRIGHT_ASPECT_RATIO * min_width_m
    if (prefers_upright and is_stable_upright) or is_flat:
        is_upside_down = random.random() < UPSIDE_DOWN_PROBABILITY
        rotation = build_rotation(x=np.pi if is_upside_down else 0.0)
    else:
        is_y_thinner = size[1] <= size[0]
        is_thin_axis_vertical = random.random() < THIN_AXIS_VERTICAL_PROBABILITY
        is_y_vertical = is_y_thinner == is_thin_axis_vertical
        rotation = build_rotation(x=np.pi / 2) if is_y_vertical else build_rotation(y=np.pi / 2)
    return mesh.centered().transformed(0, rotation)


@kernel
def _sample_surface_points(vertices: np.ndarray, faces: np.ndarray, uniform_samples: np.ndarray) -> np.ndarray:
    """Return one surface point for each row of `uniform_samples` (N, 3), and a subset of `vertices` for the corners."""
    areas = np.empty(len(faces))
    first_edges = vertices[faces[:, 1]] - vertices[faces[:, 0]]
    second_edges = vertices[faces[:, 2]] - vertices[faces[:, 0]]
    for face in range(len(faces)):
        x, y, z = cross(first_edges[face], second_edges[face])
        areas[face] = np.sqrt(x * x + y * y + z * z)
    cumulative_areas = np.cumsum(areas)
    face_indices = np.searchsorted(cumulative_areas, uniform_samples[:, 0] * cumulative_areas[-1])
    radial_fractions = np.sqrt(uniform_samples[:, 1:2])
    surface_points = vertices[faces[face_indices, 0]] + radial_fractions * (
        first_edges[face_indices] * uniform_samples[:, 2:] + second_edges[face_indices] * (1 - uniform_samples[:, 2:])
    )
    vertex_stride = len(vertices) // MAX_VERTEX_POINT_COUNT + 1
    return np.vstack((surface_points, vertices[::vertex_stride]))


@kernel
def _compute_contact_height(points: np.ndarray, x: float, y: float, rotation: np.ndarray, heights: np.ndarray) -> float:
    """Return the lowest z of the origin at which no point of the rotated `points` (N, 3) is below `heights`."""
    contact_z = -1.0
    for index in range(len(points)):
        local_x, local_y, local_z = points[index, 0], points[index, 1], points[index, 2]
        world_x = rotation[0, 0] * local_x + rotation[0, 1] * local_y + rotation[0, 2] * local_z + x
        column = int(world_x / CELL_SIZE_M + CELL_COUNT // 2 + 0.5)
        world_y = rotation[1, 0] * local_x + rotation[1, 1] * local_y + rotation[1, 2] * local_z + y
        row = int(world_y / CELL_SIZE_M + CELL_COUNT // 2 + 0.5)
        ground_z = heights[min(max(row, 0), CELL_COUNT - 1), min(max(column, 0), CELL_COUNT - 1)]
        offset_z = rotation[2, 0] * local_x + rotation[2, 1] * local_y + rotation[2, 2] * local_z
        contact_z = max(contact_z, ground_z - offset_z)
    return contact_z


@kernel
def _settle_pose(
    points: np.ndarray, position: np.ndarray, heights: np.ndarray, perturbations: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the position and rotation after accepting each step that lowers the origin by more than friction costs.

    A row of `perturbations` (N, 6) has standard normal values: three rotations, two translations, and one whose
    sign enables the translation.
    """
    rotation = np.eye(3)
    position[2] = _compute_contact_height(points, position[0], position[1], rotation, heights)
    for index, perturbation in enumerate(perturbations):
        step_scale = 1 - SETTLE_STEP_DECAY * index / len(perturbations)
        candidate_rotation = rotation.copy()
        for axis in range(3):
            angle_rad = SETTLE_ROTATION_STD_RAD * step_scale * perturbation[axis]
            cosine = np.cos(angle_rad)
            sine = np.sin(angle_rad)
            for column in range(3):
                first = candidate_rotation[axis - 2, column]
                second = candidate_rotation[axis - 1, column]
                candidate_rotation[axis - 2, column] = cosine * first - sine * second
                candidate_rotation[axis - 1, column] = sine * first + cosine * second
        translation_std_m = SETTLE_TRANSLATION_STD_M * step_scale if perturbation[5] > 0 else 0.0
        x = position[0] + translation_std_m * perturbation[3]
        y = position[1] + translation_std_m * perturbation[4]
        z = _compute_contact_height(points, x, y, candidate_rotation, heights)
        friction_cost_m = FRICTION_COEFFICIENT * translation_std_m * np.hypot(perturbation[3], perturbation[4])
        if z + friction_cost_m < position[2]:
            position = np.array([x, y, z])
            rotation = candidate_rotation
    return position, rotation
