"""Renders a scene under random lights to colour, depth and labels, before any sensor noise."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.furniture import RACKS
from da_fusion_ros.synth.materials import DEPTH_RETURN, OPACITY
from da_fusion_ros.synth.mesh import merge_meshes
from da_fusion_ros.synth.raster import rasterise
from da_fusion_ros.synth.scene import Scene
from da_fusion_ros.synth.shading import Lighting, add_reflections, compute_surface_properties, shade_pixels

SHADOW_MAP_SIZE_PX = 320
SHADOW_MAP_SPAN_M = 1.5
"""Width of a shadow map at the scene's origin."""
MAX_SHADOW_CASTER_COORDINATE_M = 2.2
MAX_LIGHT_COUNT = 3
LIGHT_DISTANCE_RANGE_M = (1.2, 2.5)
FRONT_LIGHT_DIRECTION = (0, -1, 0.5)
OVERHEAD_LIGHT_DIRECTION = (0, -0.15, 1)
LIGHT_DIRECTION_STD = (0.55, 0.5, 0.15)
AMBIENT_OCCLUSION_RADII_M = (0.006, 0.02, 0.07)

MAX_DEPTH_M = 20.0
"""The depth of pixels that no face covers."""
BACKGROUND_RADIANCE = 0.3
MIN_VISIBLE_GLASS_RETURN_STRENGTH = 0.65
"""The depth sensor measures what is behind a transparent material with a lower return strength."""
MAX_REFLECTION_ROUGHNESS = 0.08
MULTIPATH_RETURN_STRENGTH = 0.8
EXPOSURE_PERCENTILE = 90
EXPOSURE_TARGET_RANGE = (0.45, 1.25)
"""The linear value to which EXPOSURE_PERCENTILE of the radiance is mapped."""
LENS_BLUR_STD_PX = 0.6


class View(NamedTuple):
    rgb: np.ndarray
    """(H, W, 3) uint8."""
    depth: np.ndarray
    """(H, W) float32 metres, to the first surface."""
    labels: np.ndarray
    """(H, W) uint8: object i of the scene is i + 1."""
    sensor_depth: np.ndarray
    """(H, W) float32 metres, as a depth sensor measures it, which is through most glass."""
    return_strength: np.ndarray
    """(H, W) uint8: the depth return strength of that surface, 0 to 255."""
    camera: Camera


class Renderer:
    """Renders one scene under one set of random lights, from any number of cameras."""

    def __init__(self, scene: Scene, random: Generator) -> None:
        self.scene = scene
        self.random = random
        meshes = [*scene.background, *scene.objects]
        self.mesh = merge_meshes(meshes)
        is_transparent = self.mesh.materials[self.mesh.parts, OPACITY] < 1
        # Transparent faces are drawn last, because they blend over what is behind them.
        draw_order = np.argsort(is_transparent, kind="stable")
        self.faces = self.mesh.faces[draw_order]
        self.parts = self.mesh.parts[draw_order]
        self.opaque_face_count = int(np.count_nonzero(~is_transparent))

        mesh_labels = [0] * len(scene.background) + list(range(1, len(scene.objects) + 1))
        face_labels = np.repeat(mesh_labels, [len(mesh.faces) for mesh in meshes])
        # The appended 0 is the label of face index -1, which marks uncovered pixels.
        self.labels = np.r_[face_labels[draw_order], 0].astype(np.uint8)
        normals, texel_density = compute_surface_properties(self.mesh.vertices, self.mesh.uv, self.faces)
        self.geometry = (self.mesh.vertices, normals, self.mesh.uv, self.faces, self.parts, texel_density)
        self.lighting = self._sample_lighting()

    def _sample_light_camera(self) -> tuple[np.ndarray, Camera]:
        """Return a light's (3,) position in metres, and the camera of its shadow map."""
        mean_direction = FRONT_LIGHT_DIRECTION if self.scene.kind in RACKS else OVERHEAD_LIGHT_DIRECTION
        direction = self.random.normal(mean_direction, LIGHT_DIRECTION_STD)
        distance_m = self.random.uniform(*LIGHT_DISTANCE_RANGE_M)
        position = direction * distance_m / np.linalg.norm(direction)
        focal_px = SHADOW_MAP_SIZE_PX * distance_m / SHADOW_MAP_SPAN_M
        return position, Camera.look_at(position, np.zeros(3), focal_px, (SHADOW_MAP_SIZE_PX, SHADOW_MAP_SIZE_PX))

    def _sample_lighting(self) -> Lighting:
        random = self.random
        opaque_faces = self.faces[: self.opaque_face_count]
        is_caster = np.abs(self.mesh.vertices[opaque_faces[:, 0]]).max(1) < MAX_SHADOW_CASTER_COORDINATE_M
        caster_faces = opaque_faces[is_caster]
        light_count = random.integers(1, MAX_LIGHT_COUNT + 1)
        shadow_maps = np.zeros((light_count, SHADOW_MAP_SIZE_PX, SHADOW_MAP_SIZE_PX))
        lights = []
        projections = []
        for shadow_map in shadow_maps:
            position, light_camera = self._sample_light_camera()
            points = light_camera.project(self.mesh.vertices)
            rasterise(points, caster_faces, 0, shadow_map, np.empty(shadow_map.shape, np.int32))
            light_color = random.uniform(0.3, 1.4) / light_count * random.normal(1, 0.06, 3)
            softness_px = np.exp(random.uniform(-0.7, 1.5))
            lights.append([*position, *light_color, softness_px])
            projections.append(light_camera.compute_projection())
        ambient_color = random.uniform(0.12, 0.7) * random.normal(1, 0.05, 3)
        ambient_gradient = random.normal((0, 0, 0.25), 0.17)
        ambient = np.r_[ambient_color, ambient_gradient]
        environment_texture = int(random.integers(len(self.scene.textures)))
        return np.array(lights), np.array(projections), shadow_maps, ambient, environment_texture

    def render(self, camera: Camera) -> View:
        """Return the view from `camera`, with random ambient occlusion, reflection roughness and exposure."""
        random = self.random
        width, height = camera.size
        points = camera.project(self.mesh.vertices)
        disparity = np.full((height, width), 1 / MAX_DEPTH_M)
        face_indices = np.full((height, width), -1, np.int32)
        radiance = np.full((height, width, 3), BACKGROUND_RADIANCE, np.float32)
        return_strength = np.zeros((height, width), np.float32)
        reflections = np.zeros((height, width, 4), np.float32)

        rasterise(points, self.faces[: self.opaque_face_count], 0, disparity, face_indices)
        depth = 1 / disparity.astype(np.float32)
        sensor_depth = depth
        occlusion_strength = max(0.0, random.uniform(-0.25, 1.1))
        ambient_visibility = _compute_ambient_visibility(depth, camera.focal, occlusion_strength)

        def shade_faces(first_face: int) -> None:
            shade_pixels(
                face_indices,
                first_face,
                points,
                self.geometry,
                self.mesh.materials,
                self.scene.textures,
                tuple(camera.position),
                camera.focal,
                self.lighting,
                ambient_visibility,
                radiance,
                return_strength,
                reflections,
            )

        shade_faces(0)
        if self.opaque_face_count < len(self.faces):
            rasterise(points, self.faces, self.opaque_face_count, disparity, face_indices)
            shade_faces(self.opaque_face_count)
            depth = 1 / disparity.astype(np.float32)
            is_measured_face = self.mesh.materials[self.parts, DEPTH_RETURN] > MIN_VISIBLE_GLASS_RETURN_STRENGTH
            sensor_depth = np.where(is_measured_face[face_indices], depth, sensor_depth)

        direction_projection = camera.compute_projection()[:, :3].copy()
        roughness = random.uniform(0, MAX_REFLECTION_ROUGHNESS)
        color, reflected_distance_m = add_reflections(radiance, disparity, reflections, direction_projection, roughness)
        if self.scene.kind == "cubby":
            # At a grazing angle, a glossy shelf also reflects the depth sensor's light.
            min_reflection_weight = random.uniform(0.2, 0.7)
            is_multipath = (reflected_distance_m > 0) & (reflections[..., 3] > min_reflection_weight)
            sensor_depth = np.where(is_multipath, sensor_depth + reflected_distance_m, sensor_depth)
            return_strength[is_multipath] = MULTIPATH_RETURN_STRENGTH
            return_strength *= random.uniform(0.55, 1)

        rgb = _apply_tone_mapping(color, random.uniform(*EXPOSURE_TARGET_RANGE))
        labels = self.labels[face_indices]
        return View(rgb, depth, labels, sensor_depth, cv2.convertScaleAbs(return_strength, alpha=255), camera)


def _apply_tone_mapping(radiance: np.ndarray, exposure_target: float) -> np.ndarray:
    """Convert (H, W, 3) linear `radiance` to uint8, with automatic exposure, a gamma of 2 and lens blur."""
    highlight_radiance = np.percentile(radiance[::8, ::8].max(2), EXPOSURE_PERCENTILE)
    exposure = exposure_target / (highlight_radiance + 0.03)
    rgb = cv2.convertScaleAbs(cv2.sqrt(cv2.max(radiance, 0.0)), alpha=255 * np.sqrt(exposure))
    return cv2.GaussianBlur(rgb, (3, 3), LENS_BLUR_STD_PX)


def _compute_ambient_visibility(depth: np.ndarray, focal_px: float, occlusion_strength: float) -> np.ndarray:
    """Return the (H, W) fraction of ambient light at each pixel, which is below 1 where the surface is concave."""
    disparity = 1 / cv2.resize(depth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST)
    occlusion = np.zeros_like(disparity)
    for radius_m in AMBIENT_OCCLUSION_RADII_M:
        kernel_size = 2 * int(radius_m * focal_px / 2) + 3
        concavity = (cv2.blur(disparity, (kernel_size, kernel_size)) / disparity - 1) / radius_m
        occlusion += np.maximum(concavity, 0) / (1 + concavity * concavity)
    return cv2.resize(np.exp(-occlusion_strength * occlusion), depth.shape[::-1])
