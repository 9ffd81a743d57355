"""Finds the pixels of a frame that show the robot, from a distance field around each link."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import trimesh
from numpy.typing import ArrayLike
from scipy import ndimage

from da_fusion_ros.cell.urdf import load_link_meshes
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import transform_points, validate_pose
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.filters import MIN_INSIDE_FRACTION
from da_fusion_ros.scene.projection import backproject_pixels
from da_fusion_ros.scene.sampling import sample_stratified_indices
from da_fusion_ros.scene.sparse_depth import DepthBlocks
from da_fusion_ros.settings import MAX_ROBOT_MARGIN_M

MIN_VOXEL_SIDE_M = 0.005
MAX_VOXELS_PER_SIDE = 160
SAMPLES_PER_VOXEL_FACE = 6
SAMPLES_PER_MASK = 128
MIN_RAY_DEPTH_M = 0.03
RAY_STEP_COUNT = 48
MIN_TRIMMED_FRACTION = 0.02
"""A mask with less of the robot in it is left as it is."""


class LinkField:
    """The distance to a link's solid, on a voxel grid in its frame."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self.voxel_side = max(MIN_VOXEL_SIDE_M, mesh.extents.max() / MAX_VOXELS_PER_SIDE)
        self.bounds = np.array(mesh.bounds)
        self._origin = self.bounds[0] - MAX_ROBOT_MARGIN_M - 2 * self.voxel_side
        shape = np.ceil((mesh.extents + 2 * MAX_ROBOT_MARGIN_M) / self.voxel_side).astype(int) + 5
        sample_count = int(SAMPLES_PER_VOXEL_FACE * mesh.area / self.voxel_side**2) + 1
        points = np.concatenate([mesh.vertices, trimesh.sample.sample_surface(mesh, sample_count, seed=0)[0]])
        is_surface = np.zeros(shape, bool)
        is_surface[tuple(self._get_voxels(points).T)] = True
        is_solid = ndimage.binary_erosion(ndimage.binary_fill_holes(ndimage.binary_dilation(is_surface))) | is_surface
        self._distances = ndimage.distance_transform_edt(~is_solid, self.voxel_side).astype(np.float32)

    def find_near_points(self, points: np.ndarray, margin: float) -> np.ndarray:
        """Return (K,) bool for (K, 3) points in the link's frame: whether each is within `margin` metres of it."""
        is_near = ((points > self.bounds[0] - margin) & (points < self.bounds[1] + margin)).all(1)
        is_near[is_near] = self._distances[tuple(self._get_voxels(points[is_near]).T)] <= margin
        return is_near

    def find_hitting_rays(self, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
        """Return (K,) bool: whether each ray, `origin` + t * (K, 3) `directions` in the link's frame, hits it."""
        with np.errstate(divide="ignore", invalid="ignore"):
            crossings = (self.bounds[:, None] - origin) / directions
        entries = crossings.min(0).max(1).clip(MIN_RAY_DEPTH_M)
        exits = crossings.max(0).min(1)
        is_hit = entries < exits
        depths = np.linspace(entries[is_hit], exits[is_hit], RAY_STEP_COUNT, axis=1)
        points = origin + depths[..., None] * directions[is_hit, None]
        is_hit[is_hit] = self.find_near_points(points.reshape(-1, 3), self.voxel_side / 2).reshape(depths.shape).any(1)
        return is_hit

    def _get_voxels(self, points: np.ndarray) -> np.ndarray:
        return np.rint((points - self._origin) / self.voxel_side).astype(int)


class RobotModel:
    """The shape of each link, by its name, which is also its TF frame."""

    def __init__(self, description: str | bytes, directory: Path | None = None) -> None:
        """`description` is URDF. Raise InputError if it or one of its meshes cannot be read."""
        self.links = {name: LinkField(mesh) for name, mesh in load_link_meshes(description, directory).items()}

    @classmethod
    def from_file(cls, path: Path) -> Self:
        if not path.is_file():
            raise InputError(f"robot_description: there is no file {path}")
        return cls(path.read_bytes(), path.parent)

    def locate_links(self, poses: Mapping[str, ArrayLike], margin: float) -> PosedRobot:
        """`poses` has the camera's pose in each link's frame. Raise InputError if one is missing."""
        if missing_names := [name for name in self.links if name not in poses]:
            raise InputError(
                f"the robot cannot be masked, as the camera's pose was not given in {', '.join(missing_names)}"
            )
        links = [(field, validate_pose(poses[name], f"the pose in {name!r}")) for name, field in self.links.items()]
        return PosedRobot(links, margin)


class PosedRobot:
    """The robot in one frame. Each link has the (4, 4) transform from the optical frame into its own."""

    def __init__(self, links: list[tuple[LinkField, np.ndarray]], margin: float) -> None:
        self._links = links
        self._margin = margin

    def find_points(self, points: np.ndarray) -> np.ndarray:
        """Return (K,) bool for (K, 3) optical-frame points: whether each is on the robot."""
        is_robot = np.zeros(len(points), bool)
        for field, pose in self._links:
            is_robot |= field.find_near_points(transform_points(pose, points), self._margin)
        return is_robot

    def find_pixels(self, frame: Frame, pixels: np.ndarray, depth: np.ndarray) -> np.ndarray:
        """Return (K,) bool for flat pixel indices with `depth`. Without depth, a pixel's ray must hit a link."""
        has_depth = depth > 0
        is_robot = np.zeros(len(pixels), bool)
        is_robot[has_depth] = self.find_points(backproject_pixels(frame, pixels[has_depth], depth[has_depth]))
        missing_pixels = pixels[~has_depth]
        rays = backproject_pixels(frame, missing_pixels, np.ones(len(missing_pixels), np.float32))
        for field, pose in self._links:
            is_camera_housing = field.find_near_points(pose[None, :3, 3], field.voxel_side)[0]
            if not is_camera_housing:
                is_robot[~has_depth] |= field.find_hitting_rays(pose[:3, 3], rays @ pose[:3, :3].T)
        return is_robot

    def remove_from_masks(self, frame: Frame, masks: Masks) -> tuple[Masks, np.ndarray]:
        """Return the masks and (N + 1,), the fraction of each that shows the robot.

        A mask that is mostly an object loses the robot's pixels. One that is mostly the robot stays, to be rejected.
        """
        fractions = np.zeros(len(masks.scores) + 1)
        blocks = DepthBlocks(frame.depth)
        labels = masks.labels.copy()
        for label, box in enumerate(ndimage.find_objects(masks.labels), 1):
            if box is None:
                continue
            rows, columns = np.nonzero(masks.labels[box] == label)
            pixels = (rows + box[0].start) * labels.shape[1] + columns + box[1].start
            depth = frame.depth.take(blocks.snap_pixels(pixels))
            samples = sample_stratified_indices(len(pixels), SAMPLES_PER_MASK)
            fractions[label] = self.find_pixels(frame, pixels[samples], depth[samples]).mean()
            if MIN_TRIMMED_FRACTION <= fractions[label] < MIN_INSIDE_FRACTION:
                labels.put(pixels[self.find_pixels(frame, pixels, depth)], 0)
        return replace(masks, labels=labels), fractions
