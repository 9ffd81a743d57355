"""Ray-cast scenes of cuboids on a floor, with ground-truth masks. The world's z axis points up."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.transform import Rotation

from da_fusion_ros import Frame, Intrinsics, Segmentation, Settings
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.analysis import build_segmentation

CAMERA = Intrinsics(400, 400, 199.5, 149.5)
BACKGROUND_COLOR = (120, 120, 120)


def make_rotation(x=0.0, y=0.0, z=0.0):
    """Return the 3x3 matrix of a rotation vector in degrees."""
    return Rotation.from_rotvec([x, y, z], degrees=True).as_matrix()


@dataclass
class Block:
    base: tuple
    """The centre of the bottom face, in metres."""
    size: tuple = (0.1, 0.06, 0.05)
    angles: tuple = (0, 0, 0)
    """A rotation vector in degrees."""
    color: tuple = (200, 40, 40)
    score: float = 0.9
    is_background: bool = False
    """Whether the block is labelled as background."""

    @property
    def center(self):
        return self.base + make_rotation(*self.angles) @ (0, 0, self.size[2] / 2)


def build_camera_pose(tilt=0.0, roll=0.0, distance=0.7, at=(0, 0, 0)):
    """Return the 4x4 pose of a camera that points at `at`, tilted by `tilt` degrees from straight down."""
    pose = np.eye(4)
    pose[:3, :3] = make_rotation(x=180 + tilt) @ make_rotation(z=roll)
    pose[:3, 3] = at - distance * pose[:3, 2]
    return pose


def render_blocks(blocks, pose=None, camera=CAMERA, size=(400, 300), noise=0.0):
    """Return a Frame and its Masks, in which `blocks[i]` has label i + 1. `noise` is the depth's sigma in metres."""
    pose = build_camera_pose() if pose is None else pose
    rays = np.tensordot(pose[:3, :3], [*camera.get_rays(*size), np.ones(size[::-1])], 1) + 1e-12
    depth = np.where(rays[2] < -0.01, -pose[2, 3] / rays[2], np.inf)
    labels = np.zeros(depth.shape, np.uint16)
    for label, block in enumerate(blocks, 1):
        world_to_block = make_rotation(*block.angles).T
        origin = (world_to_block @ (pose[:3, 3] - block.center))[:, None, None]
        half_size = np.reshape(block.size, (3, 1, 1)) / 2
        directions = np.tensordot(world_to_block, rays, 1)
        entry_depth = ((-origin - half_size * np.sign(directions)) / directions).max(0)
        exit_depth = ((-origin + half_size * np.sign(directions)) / directions).min(0)
        is_hit = (entry_depth < exit_depth) & (entry_depth > 0) & (entry_depth < depth)
        depth[is_hit] = entry_depth[is_hit]
        labels[is_hit] = 0 if block.is_background else label
    rgb = np.uint8([BACKGROUND_COLOR] + [block.color for block in blocks])[labels]
    depth += np.random.default_rng(0).normal(0, noise, depth.shape)
    scores = np.float32([block.score for block in blocks])
    return Frame.from_arrays(rgb, depth, camera), Masks(labels, scores, np.float32(pose[2]))


def segment_blocks(blocks, pose=None, gravity=None, poses=None, **settings) -> Segmentation:
    """Render `blocks` and build the Segmentation of their ground-truth masks."""
    return build_segmentation(*render_blocks(blocks, pose), Settings(**settings), gravity, poses)


def get_ids(result):
    return [found.id for found in result.objects]
