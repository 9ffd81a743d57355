"""Samples cameras, and the robot parts that a robot-mounted camera sees."""

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth import background
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.furniture import RACKS
from da_fusion_ros.synth.materials import MaterialBank
from da_fusion_ros.synth.mesh import Mesh, build_rotation

PITCH_RANGES_DEG = {"bin": (52, 90), "shelf": (-3, 32), "cubby": (-5, 22)}
OVERHEAD_PITCH_RANGE_DEG = (75, 90)
TYPICAL_FOCAL_PROBABILITY = 0.7
OBLIQUE_PITCH_PROBABILITY = 0.78
NEAR_DISTANCE_PROBABILITY = 0.75
MIN_DISTANCE_M = 0.35
NO_ROLL_THRESHOLD = 0.65
RIGHT_ANGLE_ROLL_THRESHOLD = 0.92
HEAD_CAMERA_PROBABILITY = 0.5
RACK_HEAD_CAMERA_PROBABILITY = 0.1
OPEN_JAWS_THRESHOLD = 0.75
CAMERA_BELOW_TOOL_PROBABILITY = 0.4


def sample_camera(random: Generator, kind: str, extent: np.ndarray, size: tuple[int, int], overhead: bool) -> Camera:
    """Return a camera of random focal length, distance, pitch and roll, for a scene of `kind` and (3,) `extent`."""
    focal_range = (0.75, 1.0) if random.random() < TYPICAL_FOCAL_PROBABILITY else (0.48, 1.35)
    relative_focal = random.uniform(*focal_range)
    table_pitch_range_deg = (22, 72) if random.random() < OBLIQUE_PITCH_PROBABILITY else (8, 90)
    pitch_range_deg = OVERHEAD_PITCH_RANGE_DEG if overhead else PITCH_RANGES_DEG.get(kind, table_pitch_range_deg)
    elevation_rad = np.radians(random.uniform(*pitch_range_deg))
    azimuth_rad = random.normal(0, 0.22 if kind in RACKS else 0.45)
    target = np.array([*random.normal(0, 0.045, 2), random.uniform(0, 0.1)])
    view_width_range_m = (0.5, 1.05) if random.random() < NEAR_DISTANCE_PROBABILITY else (1.0, 1.6)
    distance_m = relative_focal * random.uniform(*view_width_range_m)
    half_width, half_depth, height = extent
    if kind == "bin":
        azimuth_offset_rad = random.choice([0, 0, np.pi / 2, -np.pi / 2])
        if elevation_rad > 1.0:
            azimuth_rad += azimuth_offset_rad
        distance_m = relative_focal * half_width * random.uniform(1.7, 4) + height * 0.8
    elif kind in RACKS:
        target = np.array([random.normal(0, 0.03), -half_depth / 2, height * random.uniform(0.2, 0.5)])
        distance_m = relative_focal * max(half_width, height * 0.6) * random.uniform(1.5, 3.2) + half_depth / 3
    direction = build_rotation(z=azimuth_rad) @ (0, -np.cos(elevation_rad), np.sin(elevation_rad))
    position = target + direction * max(distance_m, MIN_DISTANCE_M)
    roll_rad = _sample_mounting_roll(random) + random.normal(0, 0.06)
    return Camera.look_at(position, target, relative_focal * max(size), size, roll_rad)


def _sample_mounting_roll(random: Generator) -> float:
    selector = random.random()
    if selector < NO_ROLL_THRESHOLD:
        return 0.0
    if selector < RIGHT_ANGLE_ROLL_THRESHOLD:
        return float(random.integers(1, 4) * np.pi / 2)
    return random.uniform(0, 7)


def sample_wrist_tool(random: Generator, material_bank: MaterialBank, kind: str, camera: Camera) -> Mesh:
    """Return a gripper or robot joints at the border of the camera's image, in the scene's frame."""
    depth_m = random.uniform(0.13, 0.25)
    offset_m = depth_m * camera.size[1] / 2 / camera.focal
    tool = background.build_gripper(random, material_bank)
    selector = random.random()
    if selector < (RACK_HEAD_CAMERA_PROBABILITY if kind in RACKS else HEAD_CAMERA_PROBABILITY):
        distance_scale = random.uniform(2, 3.5)
        tool = background.build_joints(random, material_bank)
        depth_m *= distance_scale
        offset_m *= distance_scale
    elif selector < OPEN_JAWS_THRESHOLD:
        tool = background.build_jaws(random, material_bank)
        depth_m *= 0.7
        offset_m *= random.uniform(0.1, 0.5)
    tool = tool.transformed((random.normal(0, 0.02), offset_m * random.uniform(0.5, 0.95), depth_m))
    if random.random() < CAMERA_BELOW_TOOL_PROBABILITY:
        tool = tool.transformed(0, build_rotation(z=np.pi))
    return tool.transformed(camera.position, camera.orientation)
