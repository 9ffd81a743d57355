"""Fits a box with five walls to one frame of an empty bin or shelf compartment."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import cv2
import numpy as np

from da_fusion_ros.cell.surfaces import DepthGrid, Plane, Surface, find_largest_plane, refine_plane
from da_fusion_ros.cell.walls import SIDE_DIRECTIONS, Wall, WallSearch, find_front, find_wall, measure_wall_ends
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.projection import backproject_pixels
from da_fusion_ros.scene.volumes import PosedVolume

SEED_RADIUS_RAD = 0.2
"""The first plane is searched within this angle of a seed pixel."""
MIN_SEED_POINT_COUNT = 100
MIN_FLOOR_VIEW_COSINE = math.cos(math.radians(55))
"""A bin's floor faces the camera at least this directly."""
FLOOR_BAND_M = 0.01
FLOOR_GAP_CELLS = 5
FLOOR_EXTENT_PERCENTILE = 99
MIN_WALL_HEIGHT_M = 0.02
MAX_WALL_HEIGHT_M = 0.8
MIN_SIDE_M = 0.06
OUTLINE_RAY_COUNT = 360
OUTLINE_RANK = 3
"""The outline takes the third nearest point in each direction, which ignores speckle."""
OUTLINE_BIN_M = 0.006
TAPERS = np.arange(0, 0.46, 0.03)
MIN_TAPER = math.tan(math.radians(1))
MAX_BIN_OVERHANG_M = 0.03
MAX_SHELF_OVERHANG_M = 0.07
BIN_FACE_SEARCH_DISTANCE_M = 0.07
SHELF_FACE_SEARCH_DISTANCE_M = 0.18
ITERATION_COUNT = 4
MAX_POINTS_PER_WALL = 1500
ROBUST_SCALE_M = 0.004
RIM_PERCENTILE = 65
RIM_MARGIN_M = 0.03
AXIS_HYPOTHESIS_COUNT = 300
AXIS_SAMPLE_COUNT = 3000
AXIS_TOLERANCE_RAD = math.radians(10)
SHELF_REGION_RADIUS_M = 0.45
SHELF_SEED_CLEARANCE_M = 0.05
SHELF_INITIAL_EXTENT_M = 0.1
SHELF_MAX_DEPTH_M = 0.7
SHELF_EDGE_DEPTH_M = 0.05
"""The edges of a shelf's boards and posts lie within this distance of its front."""
MAX_BACK_GAP_M = 0.15
"""A plane that is farther behind the walls' visible ends is not the shelf's back."""
MIN_BACK_POINT_FRACTION = 0.1


class ContainerKind(StrEnum):
    BIN = "bin"
    SHELF = "shelf"


SUPPORT_FACES = {ContainerKind.BIN: 5, ContainerKind.SHELF: 4}
"""The face that objects rest on, ZMIN or YMIN, as an index into `PosedVolume.half_spaces`."""


@dataclass(frozen=True, eq=False)
class ContainerFit:
    volume: PosedVolume
    """The interior. Its origin is the middle of the far face, and its z axis points out of the opening."""
    unmeasured_sides: list[int]
    """Indices into SIDE_DIRECTIONS of the sides with no wall in view. They lie at the end of the visible surface."""
    edge_only_sides: list[int]
    """Those whose inner face is hidden, so that they are located by their edge."""


class _Estimate(NamedTuple):
    pose: np.ndarray
    """(4, 4): transforms optical-frame points into the container's frame."""
    extents: np.ndarray
    """(4,) each side's distance from the z axis at z = 0."""
    taper: float


def fit_container(
    frame: Frame, kind: ContainerKind, seed_pixels: Sequence[tuple[int, int]] = (), up: np.ndarray | None = None
) -> ContainerFit:
    """Fit the container that encloses each (column, row) of `seed_pixels`, by default the image's centre.

    A shelf's y axis is the one nearest to the (3,) optical-frame vector `up`, by default the top of the image.
    """
    height, width = frame.depth.shape
    for column, row in seed_pixels:
        if not (0 <= column < width and 0 <= row < height):
            raise InputError(f"the pixel {column} {row} is outside the {width}x{height} image")
    pixels = np.array([row * width + column for column, row in seed_pixels or [(width // 2, height // 2)]])
    seed_rays = backproject_pixels(frame, pixels, np.ones(len(pixels), np.float32)).astype(float)
    grid = DepthGrid(frame)
    if kind == ContainerKind.BIN:
        return _fit_bin(grid, seed_rays, is_seed_given=bool(seed_pixels))
    return _fit_shelf(grid.extract_surface(), seed_rays, np.array([0, -1.0, 0]) if up is None else up)


def _fit_bin(grid: DepthGrid, seed_rays: np.ndarray, is_seed_given: bool) -> ContainerFit:
    surface = grid.extract_surface()
    floor = _find_floor(surface, seed_rays)
    seeds = seed_rays * (floor.point @ floor.normal / (seed_rays @ floor.normal))[:, None]
    if not is_seed_given:  # The image's centre may be on a wall.
        seeds = floor.point[None]
    floor_surface = surface[_select_connected_floor(grid, floor, seeds)]
    floor = refine_plane(floor, floor_surface)
    pose = _build_pose(floor.normal, np.array([1.0, 0, 0]), floor.point)
    heights = surface.transformed(pose).points[:, 2]
    obstacles = surface[(heights > MIN_WALL_HEIGHT_M) & (heights < MAX_WALL_HEIGHT_M)]
    pose = _rotate_frame(pose, np.array([0, 0, _estimate_yaw(obstacles.transformed(pose).points)]))

    search = WallSearch(_measure_seed_offsets(seeds, pose), MAX_BIN_OVERHANG_M, BIN_FACE_SEARCH_DISTANCE_M)
    floor_extents = _measure_extents(floor_surface.transformed(pose).points)
    _, extents = _find_sides(obstacles.transformed(pose), floor_extents, 0.0, search, floor_extents)
    taper = _estimate_taper(obstacles.transformed(pose), np.minimum(extents, floor_extents), search)
    for iteration in range(ITERATION_COUNT):
        floor_extents = _measure_extents(floor_surface.transformed(pose).points)
        local = obstacles.transformed(pose)
        walls, extents = _find_sides(local, extents, taper, search, floor_extents)
        _check_walls(walls, ContainerKind.BIN)
        estimate = _Estimate(pose, extents, taper)
        _, rim_height = _measure_ends(local, estimate, walls)
        obstacles = obstacles[local.points[:, 2] < rim_height + RIM_MARGIN_M]
        if iteration < ITERATION_COUNT - 1:
            rotation, taper = _refine_orientation(walls, taper, ContainerKind.BIN)
            pose = _rotate_frame(pose, rotation)
    return _build_fit(estimate, walls, 0.0, rim_height)


def _fit_shelf(surface: Surface, seed_rays: np.ndarray, up: np.ndarray) -> ContainerFit:
    seeds = np.array([_find_interior_point(surface, ray) for ray in seed_rays])
    center = seeds.mean(0)
    rotation = _estimate_axes(surface[np.linalg.norm(surface.points - center, axis=1) < SHELF_REGION_RADIUS_M])
    axes = np.concatenate([rotation, -rotation])
    outward = axes[(axes @ center).argmin()]
    lateral_axes = axes[np.abs(axes @ outward) < 0.5]
    pose = _build_pose(outward, np.cross(lateral_axes[(lateral_axes @ up).argmax()], outward), center)
    # Until the opening is known, an edge may as well be a liner or the gripper, so the first pass takes faces only.
    search = WallSearch(
        _measure_seed_offsets(seeds, pose), MAX_SHELF_OVERHANG_M, SHELF_FACE_SEARCH_DISTANCE_M, min_edge_z=math.inf
    )
    extents = search.min_offsets + SHELF_INITIAL_EXTENT_M
    back = -SHELF_MAX_DEPTH_M
    front = SHELF_MAX_DEPTH_M
    for iteration in range(ITERATION_COUNT):
        local = surface.transformed(pose)
        depths = local.points[:, 2]
        inside = local[(depths > back - RIM_MARGIN_M) & (depths < front + RIM_MARGIN_M)]
        visible_extents = _measure_extents(inside.points) if iteration else extents
        walls, extents = _find_sides(inside, extents, 0.0, search, visible_extents)
        if iteration or not any(walls):
            _check_walls(walls, ContainerKind.SHELF)
        estimate = _Estimate(pose, extents, 0.0)
        faces = [wall if wall and wall.is_face_seen else None for wall in walls]
        far_end, wall_end = _measure_ends(local[depths < SHELF_MAX_DEPTH_M], estimate, faces if any(faces) else walls)
        front = find_front(local, extents, wall_end)
        back = _find_back(local, extents, far_end, front)
        search = search._replace(min_edge_z=front - SHELF_EDGE_DEPTH_M)
        if iteration < ITERATION_COUNT - 1:
            pose = _rotate_frame(pose, _refine_orientation(walls, 0.0, ContainerKind.SHELF)[0])
    return _build_fit(estimate, walls, back, front)


def _measure_seed_offsets(seeds: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return (4,): how far the (K, 3) optical-frame `seeds` extend towards each side."""
    return (transform_points(pose, seeds) @ SIDE_DIRECTIONS.T).max(0).clip(0)


def _measure_extents(points: np.ndarray) -> np.ndarray:
    """Return (4,): how far the (N, 3) points extend towards each side, without outliers."""
    return np.percentile(points @ SIDE_DIRECTIONS.T, FLOOR_EXTENT_PERCENTILE, axis=0)


def _select_near_rays(surface: Surface, rays: np.ndarray, radius_rad: float) -> Surface:
    """Return the points with a normal that lie within `radius_rad` of one of the (K, 3) `rays`."""
    cosines = _normalize_vectors(surface.points) @ _normalize_vectors(rays).T
    nearby = surface[(cosines.max(1) > math.cos(radius_rad)) & surface.has_normal]
    if len(nearby) < MIN_SEED_POINT_COUNT:
        raise InputError("there is no depth around the image's centre or --pixel; give a --pixel inside the container")
    return nearby


def _find_floor(surface: Surface, seed_rays: np.ndarray) -> Plane:
    nearby = _select_near_rays(surface, seed_rays, SEED_RADIUS_RAD)
    plane = find_largest_plane(nearby[nearby.normals @ _normalize_vectors(seed_rays.mean(0)) < -MIN_FLOOR_VIEW_COSINE])
    if plane is None:
        raise InputError("no floor faces the camera; give a --pixel on the bin's floor, or --container shelf")
    return plane


def _select_connected_floor(grid: DepthGrid, floor: Plane, seeds: np.ndarray) -> np.ndarray:
    """Return (N,) bool for the grid's cells with depth: the regions of the plane that are nearest to the seeds."""
    has_depth = grid.depth > 0
    heights = (grid.points - floor.point) @ floor.normal
    is_floor = has_depth & (np.abs(heights) < FLOOR_BAND_M)
    kernel = np.ones((FLOOR_GAP_CELLS, FLOOR_GAP_CELLS), np.uint8)
    is_passable = cv2.dilate(is_floor.view(np.uint8), kernel) & (is_floor | ~has_depth)
    components = cv2.connectedComponents(is_passable, connectivity=4)[1]
    floor_points = grid.points[is_floor]
    selected = [components[is_floor][np.linalg.norm(floor_points - seed, axis=1).argmin()] for seed in seeds]
    return (is_floor & np.isin(components, selected))[has_depth]


def _estimate_yaw(points: np.ndarray) -> float:
    """Return the angle about z at which the outline of the nearest (N, 3) points is most nearly axis-aligned."""
    sectors = ((np.arctan2(points[:, 1], points[:, 0]) / math.tau + 0.5) * OUTLINE_RAY_COUNT).astype(int)
    order = np.lexsort((np.hypot(points[:, 0], points[:, 1]), sectors))
    _, starts, counts = np.unique(sectors[order], return_index=True, return_counts=True)
    outline = points[order[(starts + OUTLINE_RANK - 1)[counts >= OUTLINE_RANK]], :2]

    def measure_alignment(angle: float) -> float:
        directions = np.array([(math.cos(angle), math.sin(angle)), (-math.sin(angle), math.cos(angle))])
        offsets = directions @ outline.T
        return np.exp(-(((offsets[:, :, None] - offsets[:, None]) / OUTLINE_BIN_M) ** 2)).sum()

    return max(np.radians(np.arange(-45, 45)), key=measure_alignment)


def _estimate_taper(surface: Surface, extents: np.ndarray, search: WallSearch) -> float:
    """Return the taper at which the most points lie on walls that rise from the floor's (4,) `extents`."""

    def count_inliers(taper: float) -> int:
        walls = [find_wall(surface, side, extents, taper, search) for side in range(4)]
        return sum(
            len(wall.points)
            for wall, extent in zip(walls, extents, strict=True)
            if wall and abs(wall.offset - extent) < MAX_BIN_OVERHANG_M
        )

    return max(TAPERS, key=count_inliers)


def _find_sides(
    surface: Surface, extents: np.ndarray, taper: float, search: WallSearch, visible_extents: np.ndarray
) -> tuple[list[Wall | None], np.ndarray]:
    """Return each side's wall, and the (4,) offsets, which are `visible_extents` where there is none."""
    extents = extents.clip(MIN_SIDE_M / 2)
    walls = [find_wall(surface, side, extents, taper, search) for side in range(4)]
    return walls, np.array([wall.offset if wall else visible_extents[side] for side, wall in enumerate(walls)])


def _check_walls(walls: Sequence[Wall | None], kind: ContainerKind) -> None:
    wall_count = sum(wall is not None for wall in walls)
    if wall_count < 3:
        raise InputError(
            f"only {wall_count} of the {kind}'s 4 sides are in view, and 3 are needed; move the camera back, give a "
            "--pixel inside the container, or check --container"
        )


def _measure_ends(surface: Surface, estimate: _Estimate, walls: Sequence[Wall | None]) -> tuple[float, float]:
    """Return the z of the walls' far end and of the opening. Occlusion only shortens a wall, hence the percentile."""
    ends = [
        measure_wall_ends(surface, side, estimate.extents, estimate.taper, wall)
        for side, wall in enumerate(walls)
        if wall
    ]
    lower_ends, upper_ends = np.concatenate(ends, axis=1)
    if not len(upper_ends):
        raise InputError("the container's walls have too little depth; move the camera, or record more --frames")
    return float(np.percentile(lower_ends, 100 - RIM_PERCENTILE)), float(np.percentile(upper_ends, RIM_PERCENTILE))


def _refine_orientation(walls: Sequence[Wall | None], taper: float, kind: ContainerKind) -> tuple[np.ndarray, float]:
    """Return a (3,) rotation vector for the frame, and the taper, by robust least squares on the walls' points.

    A bin's floor fixes its tilt, so it has a yaw and a taper. A shelf has three angles and no taper.
    """
    rows = []
    residuals = []
    for side, wall in enumerate(walls):
        if wall is None or (kind == ContainerKind.SHELF and not wall.is_face_seen):
            continue
        points = wall.points[:: len(wall.points) // MAX_POINTS_PER_WALL + 1]
        direction = SIDE_DIRECTIONS[side]
        derivatives = np.cross(direction, points)
        if kind == ContainerKind.BIN:
            derivatives[:, 0] = points[:, 2] if wall.is_face_seen else 0
            derivatives[:, 1] = 0
        offsets = points @ direction - taper * points[:, 2]
        rows.append(derivatives - derivatives.mean(0))
        residuals.append(offsets - offsets.mean())
    if not rows:
        return np.zeros(3), taper
    jacobian = np.concatenate(rows)
    errors = np.concatenate(residuals)
    step = np.zeros(3)
    for _ in range(ITERATION_COUNT):
        weights = 1 / np.hypot(1, (errors - jacobian @ step) / ROBUST_SCALE_M)
        step = np.linalg.lstsq(jacobian * weights[:, None], errors * weights, rcond=0.02)[0]
    if kind == ContainerKind.BIN:
        return np.array([0, 0, -step[2]]), float(np.clip(taper + step[0], 0, TAPERS[-1]))
    return -step, 0.0


def _find_interior_point(surface: Surface, ray: np.ndarray) -> np.ndarray:
    """Return a (3,) point in free space, in front of the surface that `ray` hits."""
    nearby = _select_near_rays(surface, ray[None], SEED_RADIUS_RAD)
    direction = _normalize_vectors(ray)
    hit = nearby[np.argsort(-_normalize_vectors(nearby.points) @ direction)[:MIN_SEED_POINT_COUNT]]
    offset = np.median(hit.normals, axis=0) - direction / 2
    return np.median(hit.points, axis=0) + SHELF_SEED_CLEARANCE_M * offset


def _estimate_axes(surface: Surface) -> np.ndarray:
    """Return the (3, 3) rotation whose rows agree best with the normals."""
    normals = surface[surface.has_normal].subsample(AXIS_SAMPLE_COUNT).normals
    min_cosine = math.cos(AXIS_TOLERANCE_RAD)
    random = np.random.default_rng(0)
    rotations = []
    for first in normals[:AXIS_HYPOTHESIS_COUNT]:
        orthogonal = normals[np.abs(normals @ first) < math.sin(AXIS_TOLERANCE_RAD)]
        if len(orthogonal):
            rotations.append(_build_pose(first, random.choice(orthogonal), np.zeros(3))[:3, :3])
    if not rotations:
        raise InputError("only one plane is in view, so there is no shelf compartment; move the camera back")
    # The square root favours a frame that explains three directions over one that fits a leaning liner.
    rotation = max(rotations, key=lambda axes: np.sqrt((np.abs(normals @ axes.T) > min_cosine).sum(0)).sum())
    for _ in range(ITERATION_COUNT):
        cosines = normals @ rotation.T
        left, _, right = np.linalg.svd((np.sign(cosines) * (np.abs(cosines) > min_cosine)).T @ normals + rotation)
        rotation = left @ right
    return rotation


def _find_back(surface: Surface, extents: np.ndarray, far_end: float, front: float) -> float:
    """Return the z of the farthest large surface that closes the compartment, or else `far_end`."""
    depths = surface.points[:, 2]
    is_within = (surface.points @ SIDE_DIRECTIONS.T < extents - RIM_MARGIN_M).all(1)
    is_facing = surface.normals[:, 2] > math.cos(math.pi / 6)
    depths = depths[is_within & is_facing & (depths > far_end - MAX_BACK_GAP_M) & (depths < (far_end + front) / 2)]
    if len(depths) < MIN_SEED_POINT_COUNT:
        return far_end
    threshold = np.quantile(depths, MIN_BACK_POINT_FRACTION) + FLOOR_BAND_M
    back = float(np.median(depths[depths < threshold]))
    return back if back < far_end + FLOOR_BAND_M else far_end


def _build_fit(estimate: _Estimate, walls: Sequence[Wall | None], lower_z: float, upper_z: float) -> ContainerFit:
    right, top, left, bottom = estimate.extents
    size = np.array([right + left, top + bottom, upper_z - lower_z])
    if size[:2].min() < MIN_SIDE_M or size[2] < MIN_WALL_HEIGHT_M:
        raise InputError(
            "the free space is only {:.3f} x {:.3f} x {:.3f} m; empty the container, or give a --pixel inside "
            "it".format(*size)
        )
    pose = estimate.pose.copy()
    pose[:3, 3] -= ((right - left) / 2, (top - bottom) / 2, lower_z)
    taper = estimate.taper if estimate.taper >= MIN_TAPER else 0.0
    return ContainerFit(
        PosedVolume(pose, size * (-0.5, -0.5, 0), size * (0.5, 0.5, 1), taper),
        unmeasured_sides=[side for side, wall in enumerate(walls) if wall is None],
        edge_only_sides=[side for side, wall in enumerate(walls) if wall and not wall.is_face_seen],
    )


def _build_pose(z_axis: np.ndarray, x_hint: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform into the frame with this origin and z axis, whose x axis is nearest to `x_hint`."""
    y_axis = _normalize_vectors(np.cross(z_axis, x_hint))
    pose = np.eye(4)
    pose[:3, :3] = np.cross(y_axis, z_axis), y_axis, z_axis
    pose[:3, 3] = -pose[:3, :3] @ origin
    return pose


def _rotate_frame(pose: np.ndarray, rotation_vector: np.ndarray) -> np.ndarray:
    """Return the transform into the frame of `pose` after that frame has rotated about its origin."""
    rotation = np.eye(4)
    rotation[:3, :3] = cv2.Rodrigues(rotation_vector.astype(float))[0].T
    return rotation @ pose


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
