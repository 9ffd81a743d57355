"""Reads the geometry of a robot's links from URDF, with yourdfpy and trimesh."""

from __future__ import annotations

import io
import os
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import trimesh
import yourdfpy

from da_fusion_ros.errors import InputError

MAX_LINK_SIZE_M = 10.0
"""A larger link is taken to be in millimetres."""


def load_link_meshes(description: str | bytes, directory: Path | None = None) -> dict[str, trimesh.Trimesh]:
    """Return the mesh of each link that moves or carries a moving joint, in the link's frame.

    The other links, such as a table, would hide the objects on them. A link's collision geometry is used, or its
    visual geometry if it has none. Relative mesh paths start at `directory`.
    """
    robot = _parse_robot(description)
    link_names = _select_robot_links(robot)
    meshes = {}
    for link in robot.links:
        elements = link.collisions or link.visuals
        if link.name in link_names and elements:
            try:
                meshes[link.name] = _merge_elements(elements, directory)
            except InputError as error:
                raise InputError(f"robot_description: link {link.name}: {error}") from error
    if not meshes:
        raise InputError("robot_description has no moving link with collision or visual geometry")
    return meshes


def _parse_robot(description: str | bytes) -> Any:
    try:
        root = ElementTree.fromstring(description)  # yourdfpy would recover from malformed XML, and drop links.
    except ElementTree.ParseError as error:
        raise InputError(f"robot_description is not valid XML: {error}") from error
    if root.tag != "robot":
        raise InputError(f"robot_description must be URDF, whose root element is <robot>, not <{root.tag}>")
    document = ElementTree.tostring(root)
    if b"${" in document or any("xacro" in element.tag for element in root.iter()):
        raise InputError("robot_description is xacro; convert it with `xacro FILE > robot.urdf`")
    try:
        return yourdfpy.URDF.load(io.BytesIO(document), build_scene_graph=False, load_meshes=False).robot
    except (KeyError, ValueError, AttributeError, TypeError, IndexError) as error:
        raise InputError(f"robot_description is not valid URDF: {error!r}") from error


def _select_robot_links(robot: Any) -> set[str]:
    moving_joints = [joint for joint in robot.joints if joint.type != "fixed"]
    if not moving_joints:
        return {link.name for link in robot.links}
    names = {joint.child for joint in moving_joints}
    while children := {joint.child for joint in robot.joints if joint.parent in names} - names:
        names |= children
    return names | {joint.parent for joint in moving_joints}


def _merge_elements(elements: list[Any], directory: Path | None) -> trimesh.Trimesh:
    meshes = []
    for element in elements:
        mesh = _build_mesh(element.geometry, directory)
        meshes.append(mesh if element.origin is None else mesh.apply_transform(element.origin))
    merged = trimesh.util.concatenate(meshes)
    assert isinstance(merged, trimesh.Trimesh)
    if not merged.extents.max() < MAX_LINK_SIZE_M:
        raise InputError(f"it is {merged.extents.max():.0f} m long; give a mesh in millimetres a scale of 0.001")
    return merged


def _build_mesh(geometry: Any, directory: Path | None) -> trimesh.Trimesh:
    if geometry.box:
        return trimesh.creation.box(geometry.box.size)
    if geometry.cylinder:
        return trimesh.creation.cylinder(geometry.cylinder.radius, geometry.cylinder.length)
    if geometry.sphere:
        return trimesh.creation.icosphere(radius=geometry.sphere.radius)
    if not geometry.mesh:
        raise InputError("its geometry is not a box, a cylinder, a sphere or a mesh")
    path = _find_mesh_file(geometry.mesh.filename, directory)
    try:
        scene = trimesh.load_scene(path)
        if path.suffix.lower() == ".dae" and scene.units:
            scene = scene.convert_units("meters")
        mesh = scene.to_mesh()
    except Exception as error:  # Each format's loader has its own exception types.
        raise InputError(f"the mesh {path} cannot be read: {error}") from error
    if not len(mesh.faces):
        raise InputError(f"the mesh {path} has no triangles")
    scale = 1.0 if geometry.mesh.scale is None else geometry.mesh.scale
    return trimesh.Trimesh(mesh.vertices * np.asarray(scale), mesh.faces, process=False)


def _find_mesh_file(name: str, directory: Path | None) -> Path:
    if name.startswith("package://"):
        relative_path = name.removeprefix("package://")
        roots = [
            Path(prefix, "share") for prefix in os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep) if prefix
        ]
        if directory:
            roots += directory.resolve().parents
            roots.append(directory)
        candidates = [root / relative_path for root in roots]
        advice = f"source the workspace that has the package {relative_path.partition('/')[0]}"
    else:
        path = name.removeprefix("file://")
        candidates = [(directory or Path()) / spelling for spelling in (path, unquote(path))]
        advice = "install the robot's description on this machine"
    for candidate in candidates:
        if candidate.is_file():
            return candidate
    raise InputError(f"the mesh {name} is not found; {advice}")
