"""Per-pixel shading of a rasterised view, in linear light."""

import numpy as np

from da_fusion_ros.synth.materials import BUMP, DEPTH_RETURN, GLOSS, MIRROR, OPACITY, RED, SHARPNESS, SHUFFLE, TEXTURE
from da_fusion_ros.synth.raster import NEAR_PLANE_M, cross, inline_kernel, kernel
from da_fusion_ros.synth.textures import SIZE

type Vector = tuple[float, float, float]
type Geometry = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""Vertices (V, 3), normals (V, 3), uv (V, 2), faces (F, 3), material indices (F,) and texels per metre (F,)."""
type Lighting = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, int]
"""Lights (L, 7), their projections (L, 3, 4) and shadow maps (L, S, S), ambient light (6,) and a texture index.

A light is a position, a colour and a shadow softness in pixels. The ambient light is a colour and its gradient with
respect to the normal. The texture is the environment map.
"""

CHANNEL_PERMUTATIONS = np.array([(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
JITTER_COUNT = 4096
"""A power of two, so that an index wraps with a bit mask."""
JITTER = np.random.RandomState(0).normal(0, 1, (JITTER_COUNT, 2))
JITTER_ROW_STRIDE = 389
JITTER_COLUMN_STRIDE = 7
JITTER_LIGHT_STRIDE = 1009

MAX_MIPMAP_LEVEL = 5
ENVIRONMENT_MIPMAP_LEVEL = 3
MAX_TEXELS_PER_PIXEL = 2.0
SHADOW_NORMAL_BIAS_M = 0.006
SHADOW_DEPTH_BIAS_M = 0.003
SHADOW_SAMPLE_COUNT = 4
MIN_HIGHLIGHT_COSINE = 0.5
MIN_HIGHLIGHT = 0.01
MIN_ENVIRONMENT_GLOSS = 0.3
"""Materials with less gloss do not reflect the environment map."""
GLASS_TRANSMITTANCE = 0.9

RAY_STEP_COUNT = 14
RAY_INITIAL_LENGTH_M = 0.008
RAY_LENGTH_GROWTH = 1.32
MIN_HIT_DEPTH_M = 0.002
SURFACE_THICKNESS_M = 0.02
SURFACE_THICKNESS_PER_RAY_LENGTH = 0.4
"""A reflected ray hits a surface if it is behind it by more than MIN_HIT_DEPTH_M and by less than its thickness."""
MIN_AXIAL_RAY_COSINE = 0.5
"""Above this cosine to the optical axis, a ray's length is computed from the depth of its hit."""


@kernel
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _normalize(x: float, y: float, z: float) -> Vector:
    scale = 1 / np.sqrt(x * x + y * y + z * z + 1e-30)
    return x * scale, y * scale, z * scale


@kernel
def _interpolate_attribute(values: np.ndarray, corners: tuple[int, int, int], weights: Vector, axis: int) -> float:
    return _dot(weights, (values[corners[0], axis], values[corners[1], axis], values[corners[2], axis]))


@kernel
def _apply_matrix_row(matrices: np.ndarray, index: int, row: int, point: Vector) -> float:
    coefficients = (matrices[index, row, 0], matrices[index, row, 1], matrices[index, row, 2])
    return _dot(coefficients, point) + matrices[index, row, 3]


@kernel
def _sample_texture(bank: np.ndarray, texture: int, u: float, v: float, level: int) -> Vector:
    """Return the RGB value in [0, 1] at (`u`, `v`) of one mipmap `level`, bilinearly and with mirrored repeats."""
    side_px = SIZE >> level
    atlas_left = SIZE - 2 * side_px if level > 0 else 0
    atlas_top = SIZE if level > 0 else 0
    x = (1 - abs(u - 2 * np.floor(u / 2) - 1)) * (side_px - 1.001) + atlas_left
    y = (1 - abs(v - 2 * np.floor(v / 2) - 1)) * (side_px - 1.001) + atlas_top
    column = int(x)
    row = int(y)
    x_fraction = x - column
    y_fraction = y - row
    red = green = blue = 0.0
    for row_offset, column_offset, weight in (
        (0, 0, (1 - x_fraction) * (1 - y_fraction)),
        (0, 1, x_fraction * (1 - y_fraction)),
        (1, 0, (1 - x_fraction) * y_fraction),
        (1, 1, x_fraction * y_fraction),
    ):
        red += weight * bank[texture, row + row_offset, column + column_offset, 0]
        green += weight * bank[texture, row + row_offset, column + column_offset, 1]
        blue += weight * bank[texture, row + row_offset, column + column_offset, 2]
    return red / 255, green / 255, blue / 255


@kernel
def compute_surface_properties(
    vertices: np.ndarray, uv: np.ndarray, faces: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return area-weighted vertex normals (V, 3), and each face's texels per metre (F,)."""
    normals = np.zeros_like(vertices)
    texel_density = np.empty(len(faces))
    first_edge = np.empty(3)
    second_edge = np.empty(3)
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        for axis in range(3):
            first_edge[axis] = vertices[j, axis] - vertices[i, axis]
            second_edge[axis] = vertices[k, axis] - vertices[i, axis]
        normal = cross(first_edge, second_edge)
        for corner in (i, j, k):
            for axis in range(3):
                normals[corner, axis] += normal[axis]
        uv_area = (uv[j, 0] - uv[i, 0]) * (uv[k, 1] - uv[i, 1]) - (uv[k, 0] - uv[i, 0]) * (uv[j, 1] - uv[i, 1])
        texel_density[face] = SIZE * np.sqrt(abs(uv_area) / np.sqrt(_dot(normal, normal) + 1e-30))
    for i in range(len(normals)):
        normals[i, 0], normals[i, 1], normals[i, 2] = _normalize(normals[i, 0], normals[i, 1], normals[i, 2])
    return normals, texel_density


@kernel
def _perturb_normal(normal: Vector, amplitude: float, noise: Vector, u: float, v: float) -> Vector:
    """Add a sinusoid in (`u`, `v`), whose phase is modulated by `noise`, to `normal`."""
    offset = (np.sin(14 * noise[0] + 9 * u), np.sin(14 * noise[1] + 9 * v), np.sin(14 * noise[2] + 9 * (u - v)))
    return _normalize(
        normal[0] + amplitude * offset[0], normal[1] + amplitude * offset[1], normal[2] + amplitude * offset[2]
    )


@kernel
def _select_mipmap_level(texels_per_pixel: float) -> int:
    level = 0
    while texels_per_pixel > MAX_TEXELS_PER_PIXEL and level < MAX_MIPMAP_LEVEL:
        texels_per_pixel /= 2
        level += 1
    return level


@kernel
def _reflect_direction(direction: Vector, normal: Vector) -> Vector:
    scale = 2 * _dot(normal, direction)
    return scale * normal[0] - direction[0], scale * normal[1] - direction[1], scale * normal[2] - direction[2]


@inline_kernel
def _compute_light_visibility(
    projections: np.ndarray,
    shadow_maps: np.ndarray,
    light: int,
    softness_px: float,
    position: Vector,
    light_cosine: float,
    row: int,
    column: int,
) -> float:
    """Return the fraction of shadow map samples in which `position` is lit. `row` and `column` select the jitter."""
    disparity = 1 / max(_apply_matrix_row(projections, light, 2, position), NEAR_PLANE_M)
    shadow_column = _apply_matrix_row(projections, light, 0, position) * disparity
    shadow_row = _apply_matrix_row(projections, light, 1, position) * disparity
    visibility = 1.0
    max_lit_disparity = disparity * (1 + disparity * SHADOW_DEPTH_BIAS_M * softness_px / (light_cosine + 0.15))
    for sample in range(SHADOW_SAMPLE_COUNT):
        jitter_index = (
            row * JITTER_ROW_STRIDE + column * JITTER_COLUMN_STRIDE + sample // 2 + light * JITTER_LIGHT_STRIDE
        ) & (JITTER_COUNT - 1)
        radius_px = softness_px if sample & 1 else -softness_px
        sample_column = int(shadow_column + radius_px * JITTER[jitter_index, 0])
        sample_row = int(shadow_row + radius_px * JITTER[jitter_index, 1])
        if 0 <= sample_column < shadow_maps.shape[2] and 0 <= sample_row < shadow_maps.shape[1]:
            is_occluded = shadow_maps[light, sample_row, sample_column] > max_lit_disparity
            visibility -= 1 / SHADOW_SAMPLE_COUNT if is_occluded else 0.0
    return visibility


@kernel
def shade_pixels(
    face_indices: np.ndarray,
    first_face: int,
    points: np.ndarray,
    geometry: Geometry,
    materials: np.ndarray,
    bank: np.ndarray,
    camera_position: Vector,
    focal_px: float,
    lighting: Lighting,
    ambient_visibility: np.ndarray,
    color: np.ndarray,
    return_strength: np.ndarray,
    reflections: np.ndarray,
) -> None:
    """Shade the pixels whose face index is at least `first_face`, blending over `color` (H, W, 3).

    Also fills `return_strength` (H, W), from 0 to 1, and `reflections` (H, W, 4), the reflected
    direction and its weight. `points` (V, 3) are the projected vertices, as for `rasterise`.
    """
    vertices, normals, uv, faces, parts, texel_density = geometry
    lights, projections, shadow_maps, ambient, environment_texture = lighting
    previous_face = -1
    edge_jk = (0.0, 0.0, 0.0)
    edge_ki = (0.0, 0.0, 0.0)
    edge_ij = (0.0, 0.0, 0.0)
    for row in range(face_indices.shape[0]):
        for column in range(face_indices.shape[1]):
            face = face_indices[row, column]
            if face < first_face:
                continue
            corners = (faces[face, 0], faces[face, 1], faces[face, 2])
            part = parts[face]
            if face != previous_face:
                i, j, k = corners
                previous_face = face
                edge_jk = cross(points[j], points[k])
                edge_ki = cross(points[k], points[i])
                edge_ij = cross(points[i], points[j])
            pixel = (float(column), float(row), 1.0)
            weights = (_dot(edge_jk, pixel), _dot(edge_ki, pixel), _dot(edge_ij, pixel))
            inverse_sum = 1 / (weights[0] + weights[1] + weights[2])
            weights = (weights[0] * inverse_sum, weights[1] * inverse_sum, weights[2] * inverse_sum)
            x = _interpolate_attribute(vertices, corners, weights, 0)
            y = _interpolate_attribute(vertices, corners, weights, 1)
            z = _interpolate_attribute(vertices, corners, weights, 2)
            u = _interpolate_attribute(uv, corners, weights, 0)
            v = _interpolate_attribute(uv, corners, weights, 1)
            normal = _normalize(
                _interpolate_attribute(normals, corners, weights, 0),
                _interpolate_attribute(normals, corners, weights, 1),
                _interpolate_attribute(normals, corners, weights, 2),
            )
            view = _normalize(camera_position[0] - x, camera_position[1] - y, camera_position[2] - z)
            if _dot(normal, view) < 0:
                normal = (-normal[0], -normal[1], -normal[2])
            view_cosine = _dot(normal, view)
            depth_m = _interpolate_attribute(points, corners, weights, 2)
            biased_position = (
                x + SHADOW_NORMAL_BIAS_M * normal[0],
                y + SHADOW_NORMAL_BIAS_M * normal[1],
                z + SHADOW_NORMAL_BIAS_M * normal[2],
            )
            bump = materials[part, BUMP]
            if bump > 0:
                noise = _sample_texture(
                    bank, environment_texture, u * 0.7 + v * 0.3, v * 0.7 - u * 0.3, ENVIRONMENT_MIPMAP_LEVEL
                )
                normal = _perturb_normal(normal, bump, noise, u, v)
            texels_per_pixel = texel_density[face] * depth_m / (focal_px * (0.3 + 0.7 * view_cosine))
            texel = _sample_texture(bank, int(materials[part, TEXTURE]), u, v, _select_mipmap_level(texels_per_pixel))
            reflected = _reflect_direction(view, normal)

            ambient_gain = ambient_visibility[row, column] * (1 + _dot(normal, (ambient[3], ambient[4], ambient[5])))
            red = ambient[0] * ambient_gain
            green = ambient[1] * ambient_gain
            blue = ambient[2] * ambient_gain
            specular = 0.0
            for light in range(len(lights)):
                light_direction = _normalize(lights[light, 0] - x, lights[light, 1] - y, lights[light, 2] - z)
                diffuse = _dot(normal, light_direction)
                if diffuse <= 0:
                    continue
                visibility = _compute_light_visibility(
                    projections, shadow_maps, light, lights[light, 6], biased_position, diffuse, row, column
                )
                diffuse *= visibility * (0.5 + 0.5 * ambient_visibility[row, column])
                red += diffuse * lights[light, 3]
                green += diffuse * lights[light, 4]
                blue += diffuse * lights[light, 5]
                highlight = max(_dot(reflected, light_direction), 0.0)
                if highlight > MIN_HIGHLIGHT_COSINE:
                    for _ in range(int(materials[part, SHARPNESS]) + 1):
                        highlight = highlight * highlight if highlight > MIN_HIGHLIGHT else 0.0
                    specular += highlight * visibility * lights[light, 4] * materials[part, SHARPNESS] * 0.25

            gloss = materials[part, GLOSS]
            mirror = materials[part, MIRROR]
            opacity = materials[part, OPACITY]
            fresnel = (1 - view_cosine) ** 3
            environment = (0.0, 0.0, 0.0)
            if gloss > MIN_ENVIRONMENT_GLOSS:
                environment_u = 0.5 + 0.6 * reflected[0]
                environment_v = 0.5 + 0.4 * (reflected[1] + reflected[2])
                environment = _sample_texture(
                    bank, environment_texture, environment_u, environment_v, ENVIRONMENT_MIPMAP_LEVEL
                )
            reflectance = (0.025 * gloss + 0.12 * gloss * fresnel + 0.5 * mirror) * ambient_visibility[row, column]
            opacity = min(1.0, opacity + 0.9 * fresnel)
            permutation_index = int(materials[part, SHUFFLE])
            albedo_sum = 0.0
            for channel, irradiance in enumerate((red, green, blue)):
                albedo = (texel[CHANNEL_PERMUTATIONS[permutation_index, channel]] * materials[part, RED + channel]) ** 2
                albedo_sum += albedo
                diffuse_color = albedo * irradiance * (1 - 0.5 * mirror)
                specular_color = (
                    specular * gloss + reflectance * (0.7 * environment[1] + 0.3 * environment[channel]) ** 2
                )
                color[row, column, channel] = (
                    opacity * diffuse_color
                    + (1 - opacity) * GLASS_TRANSMITTANCE * color[row, column, channel]
                    + specular_color
                )

            # Dark, oblique and specular surfaces return less of the depth sensor's light.
            diffuse_return = (
                materials[part, DEPTH_RETURN] * min(1.0, 0.55 + 5 * albedo_sum) * min(1.0, 0.25 + 1.7 * view_cosine)
            )
            return_strength[row, column] = diffuse_return / (1 + specular * gloss)
            for axis in range(3):
                reflections[row, column, axis] = reflected[axis]
            reflections[row, column, 3] = mirror * (0.6 + 0.8 * fresnel)


@kernel
def add_reflections(
    color: np.ndarray,
    disparity: np.ndarray,
    reflections: np.ndarray,
    direction_projection: np.ndarray,
    roughness: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Blend screen-space reflections into `color`. `direction_projection` (3, 3) maps a direction to the image.

    Also returns the (H, W) length of each reflected ray in metres, or 0 where it hits nothing.
    """
    blended_color = color.copy()
    reflected_distance_m = np.zeros(disparity.shape, np.float32)
    height, width = disparity.shape
    for row in range(height):
        for column in range(width):
            weight = reflections[row, column, 3]
            if weight <= 0:
                continue
            jitter_index = (row * JITTER_ROW_STRIDE + column * JITTER_COLUMN_STRIDE) & (JITTER_COUNT - 1)
            ray = (
                reflections[row, column, 0] + roughness * JITTER[jitter_index, 0],
                reflections[row, column, 1] + roughness * JITTER[jitter_index, 1],
                np.float64(reflections[row, column, 2]),
            )
            ray_x = _dot((direction_projection[0, 0], direction_projection[0, 1], direction_projection[0, 2]), ray)
            ray_y = _dot((direction_projection[1, 0], direction_projection[1, 1], direction_projection[1, 2]), ray)
            ray_z = _dot((direction_projection[2, 0], direction_projection[2, 1], direction_projection[2, 2]), ray)
            start_depth_m = 1 / disparity[row, column]
            ray_length_m = RAY_INITIAL_LENGTH_M * (1 + 0.1 * JITTER[jitter_index, 1])
            for _ in range(RAY_STEP_COUNT):
                ray_length_m *= RAY_LENGTH_GROWTH
                ray_depth_m = max(start_depth_m + ray_length_m * ray_z, NEAR_PLANE_M)
                sample_column = int((column * start_depth_m + ray_length_m * ray_x) / ray_depth_m + 0.5)
                sample_row = int((row * start_depth_m + ray_length_m * ray_y) / ray_depth_m + 0.5)
                if not (0 <= sample_column < width and 0 <= sample_row < height):
                    break
                surface_depth_m = 1 / disparity[sample_row, sample_column]
                thickness_m = SURFACE_THICKNESS_M + SURFACE_THICKNESS_PER_RAY_LENGTH * ray_length_m
                if MIN_HIT_DEPTH_M < ray_depth_m - surface_depth_m < thickness_m:
                    for channel in range(3):
                        difference = color[sample_row, sample_column, channel] - color[row, column, channel]
                        blended_color[row, column, channel] += weight * difference
                    if ray_z > MIN_AXIAL_RAY_COSINE:
                        reflected_distance_m[row, column] = abs(surface_depth_m - start_depth_m) / ray_z
                    else:
                        reflected_distance_m[row, column] = ray_length_m
                    break
    return blended_color, reflected_distance_m
