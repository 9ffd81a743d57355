"""A ray-cast tote and shelf compartment, and a UR5e as URDF and as blocks."""

from dataclasses import replace

import numpy as np
from blocks import Block, build_camera_pose, make_rotation, render_blocks
from scipy.spatial.transform import Rotation

from da_fusion_ros.cell.fitting import ContainerKind, fit_container
from da_fusion_ros.cell.parameter_file import REFERENCE_FILE, build_container_parameters, write_cell_files
from da_fusion_ros.cell.reference import EmptyReference

TOTE_SIZE = (0.45, 0.3, 0.15)
FLOOR_HEIGHT = 0.02
WALL_THICKNESS = 0.012
TOTE_CAMERA_POSE = build_camera_pose(tilt=5, roll=10, distance=0.85)

UR5E_JOINTS = {
    "shoulder_link": ((0, 0, 0.1625), (0, 0, 0)),
    "upper_arm_link": ((0, 0, 0), (np.pi / 2, 0, 0)),
    "forearm_link": ((-0.425, 0, 0), (0, 0, 0)),
    "wrist_1_link": ((-0.3922, 0, 0.1333), (0, 0, 0)),
    "wrist_2_link": ((0, -0.0997, 0), (np.pi / 2, 0, 0)),
    "wrist_3_link": ((0, 0.0996, 0), (np.pi / 2, np.pi, np.pi)),
}
"""The position and the roll, pitch and yaw of each joint in its parent, from Universal Robots' nominal kinematics."""
UR5E_CYLINDERS = {
    "base_link_inertia": [(0.075, 0.1, (0, 0, 0.05), "z")],
    "shoulder_link": [(0.06, 0.135, (0, 0, 0), "z")],
    "upper_arm_link": [(0.054, 0.425, (-0.2125, 0, 0.138), "x"), (0.06, 0.135, (-0.425, 0, 0.138), "z")],
    "forearm_link": [(0.04, 0.392, (-0.196, 0, 0.007), "x"), (0.06, 0.12, (0, 0, 0.012), "z")],
    "wrist_1_link": [(0.04, 0.13, (0, 0, -0.015), "z"), (0.04, 0.1, (0, -0.005, 0), "y")],
    "wrist_2_link": [(0.04, 0.1, (0, 0.005, 0), "y")],
    "wrist_3_link": [(0.038, 0.045, (0, 0, -0.0225), "z")],
    "gripper": [(0.03, 0.14, (0, 0, 0.07), "z")],
}
"""Radius, length, centre and axis. The tubes lie 138 mm and 7 mm off their links' x axes, as on the real arm."""
CYLINDER_ANGLES = {"x": (0, np.pi / 2, 0), "y": (np.pi / 2, 0, 0), "z": (0, 0, 0)}
REACHING_JOINT_ANGLES = np.radians([-15, -75, 95, -110, -90, 0])


def build_tote(offset=(0, 0), yaw=0.0, size=TOTE_SIZE):
    """Return the floor and the four walls, as background blocks."""
    length, width, height = size
    parts = [((0, 0, 0), (length, width, FLOOR_HEIGHT))]
    for sign in (-1, 1):
        parts.append(((sign * (length + WALL_THICKNESS) / 2, 0, 0), (WALL_THICKNESS, width, height + FLOOR_HEIGHT)))
        long_wall_size = (length + 2 * WALL_THICKNESS, WALL_THICKNESS, height + FLOOR_HEIGHT)
        parts.append(((0, sign * (width + WALL_THICKNESS) / 2, 0), long_wall_size))
    return move_blocks([Block(base, sides, is_background=True) for base, sides in parts], offset, yaw)


def move_blocks(blocks, offset, yaw):
    shift = np.array([*offset, 0])
    return [replace(block, base=make_rotation(z=yaw) @ block.base + shift, angles=(0, 0, yaw)) for block in blocks]


def build_shelf():
    """Return a compartment 0.4 m wide, 0.3 m deep and 0.25 m high, whose floor is at z = 0.5 and which opens to -y."""
    parts = [((0, 0, height), (0.44, 0.3, 0.02)) for height in (0.48, 0.75)]
    parts += [((x, 0, 0.5), (0.02, 0.3, 0.25)) for x in (-0.21, 0.21)]
    return [Block(base, sides, is_background=True) for base, sides in [*parts, ((0, 0.16, 0.48), (0.44, 0.02, 0.29))]]


def fit_cell(directory, blocks, pose=TOTE_CAMERA_POSE, frame_id="base_link", pixels=()):
    """Fit the empty tote, write its files, and return the segmenter's settings."""
    frame, _ = render_blocks(blocks, pose, noise=0.001)
    volume = fit_container(frame, ContainerKind.BIN, pixels).volume
    reference = EmptyReference(frame, ContainerKind.BIN, volume, frame_id, pose if frame_id else np.eye(4))
    write_cell_files(directory, reference, {}, {})
    return {**build_container_parameters(reference), "reference": str(directory / REFERENCE_FILE)}


def build_pose(position, angles=(0, 0, 0)):
    """`angles` are roll, pitch and yaw in radians."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_euler("xyz", angles).as_matrix()
    pose[:3, 3] = position
    return pose


def format_origin(position, angles):
    return f'<origin xyz="{" ".join(map(str, position))}" rpy="{" ".join(map(str, angles))}"/>'


def format_joint(parent, child, joint_type, position=(0, 0, 0), angles=(0, 0, 0)):
    return (
        f'<joint name="{child}_joint" type="{joint_type}"><parent link="{parent}"/><child link="{child}"/>'
        f'{format_origin(position, angles)}<axis xyz="0 0 1"/></joint>'
    )


def build_ur5e_urdf(extra_elements=""):
    elements = [
        '<link name="base_link"/>',
        format_joint("base_link", "base_link_inertia", "fixed", angles=(0, 0, np.pi)),
    ]
    for name, cylinders in UR5E_CYLINDERS.items():
        collisions = [
            f"<collision>{format_origin(center, CYLINDER_ANGLES[axis])}"
            f'<geometry><cylinder radius="{radius}" length="{length}"/></geometry></collision>'
            for radius, length, center, axis in cylinders
        ]
        elements.append(f'<link name="{name}">{"".join(collisions)}</link>')
    for parent, child in zip(["base_link_inertia", *UR5E_JOINTS], UR5E_JOINTS, strict=False):
        elements.append(format_joint(parent, child, "continuous", *UR5E_JOINTS[child]))
    elements.append(format_joint("wrist_3_link", "gripper", "fixed"))
    return '<?xml version="1.0"?>\n<robot name="ur5e">\n' + "\n".join(elements) + f"{extra_elements}\n</robot>\n"


def compute_link_poses(joint_angles=REACHING_JOINT_ANGLES, base_position=(-0.55, 0, 0)):
    """Return each link's pose in the world."""
    pose = build_pose(base_position, (0, 0, np.pi))
    poses = {"base_link_inertia": pose}
    for (name, origin), angle in zip(UR5E_JOINTS.items(), joint_angles, strict=True):
        pose = pose @ build_pose(*origin) @ build_pose((0, 0, 0), (0, 0, angle))
        poses[name] = pose
    return poses | {"gripper": pose}


def build_arm_blocks(link_poses, color=(40, 40, 200)):
    """Return a block inside each of the arm's cylinders."""
    blocks = []
    for name, cylinders in UR5E_CYLINDERS.items():
        for radius, length, center, axis in cylinders:
            pose = link_poses[name] @ build_pose(center, CYLINDER_ANGLES[axis])
            angles = Rotation.from_matrix(pose[:3, :3]).as_rotvec(degrees=True)
            base = pose[:3, 3] - pose[:3, 2] * length / 2
            blocks.append(Block(base, (1.4 * radius, 1.4 * radius, length), tuple(angles), color))
    return blocks


def get_camera_poses(link_poses, camera_pose):
    return {name: np.linalg.inv(pose) @ camera_pose for name, pose in link_poses.items()}
