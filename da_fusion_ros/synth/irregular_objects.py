"""Procedural objects of irregular shape: machine parts, figures, glassware and cloth. Meshes are in metres."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.materials import GLOSS, MaterialBank
from da_fusion_ros.synth.mesh import (
    Mesh,
    build_arc,
    build_box,
    build_cylinder,
    build_lathe,
    build_rotation,
    build_superellipsoid,
    build_tube,
    merge_meshes,
)
from da_fusion_ros.synth.products import FRONT_FACE, ObjectBuilder, build_tool

MACHINED_METAL_PROBABILITY = 0.5
TURNED_PART_BORE_PROBABILITY = 0.6
GEAR_TOOTH_COUNT = 12

BRACKET_FACES = ((2, -1), (1, -1), (1, 1), (0, 1))
"""(axis, sign) of the bounding box faces that can hold a plate. A bracket has the first two to four."""

SPANNER_SINGLE_MATERIAL_PROBABILITY = 0.7
SPANNER_RING_HEAD_PROBABILITY = 0.55

APPLIANCE_TRIM_GRIP_PROBABILITY = 0.5
APPLIANCE_TRIM_BATTERY_PROBABILITY = 0.6
APPLIANCE_BATTERY_PROBABILITY = 0.6

LIMB_BODY_MATERIAL_PROBABILITY = 0.75
LIMB_END_BULB_PROBABILITY = 0.3

GLASSWARE_TRANSPARENT_PROBABILITY = 0.85
GLASSWARE_BOX_THRESHOLD = 0.2
GLASSWARE_WINE_GLASS_THRESHOLD = 0.5
"""Cumulative probabilities of the glassware variants; the remainder are flasks and jars."""

CLOTH_PATTERNED_PROBABILITY = 0.3


def _sample_machined_material(random: Generator, material_bank: MaterialBank) -> np.ndarray:
    if random.random() < MACHINED_METAL_PROBABILITY:
        return material_bank.sample_metal()
    return material_bank.sample_plain()


def build_turned_part(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a stack of coaxial cylinders along z: a bolt, a nut, a flange, a gear or a fitting."""
    step_count = random.integers(1, 5)
    max_radius_m = random.uniform(0.012, 0.05)
    radius_fractions = np.r_[1, random.uniform(0.35, 1, step_count - 1)]
    radii_m = max_radius_m * random.permutation(radius_fractions)
    step_heights_m = random.uniform(0.005, 0.035, step_count)
    step_boundaries_m = np.r_[0, np.cumsum(step_heights_m)]
    bore_radius_m = radii_m.min() * random.uniform(0.4, 0.8)
    if random.random() >= TURNED_PART_BORE_PROBABILITY:
        bore_radius_m = 0.0

    outer_rings_m = zip(np.repeat(radii_m, 2), np.repeat(step_boundaries_m, 2)[1:-1], strict=True)
    profile_m = [(bore_radius_m, 0), *outer_rings_m, (bore_radius_m, step_boundaries_m[-1]), (bore_radius_m, 0)]
    material = _sample_machined_material(random, material_bank)
    side_count = int(random.choice([6, 28, 48]))
    # Duplicate rings keep adjacent faces from sharing vertices, so that edges stay sharp.
    mesh = build_lathe(np.repeat(profile_m, 2, axis=0), material, sides=side_count)
    tooth_height_fraction = float(random.choice([0.0, 0.0, 0.15]))
    return _add_gear_teeth(mesh, max_radius_m, tooth_height_fraction)


def _add_gear_teeth(mesh: Mesh, radius_m: float, height_fraction: float) -> Mesh:
    """Displace the vertices at `radius_m` from the z axis radially, by up to `height_fraction` of that radius."""
    x_m, y_m, _ = mesh.vertices.T
    is_on_rim = np.hypot(x_m, y_m) > 0.99 * radius_m
    radial_scale = 1 + np.sin(GEAR_TOOTH_COUNT * np.arctan2(y_m, x_m)) * height_fraction
    vertices_m = mesh.vertices.copy()
    vertices_m[is_on_rim, :2] *= radial_scale[is_on_rim, None]
    return replace(mesh, vertices=vertices_m)


def build_bracket(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a bent sheet-metal part or an extruded profile from two to four plates."""
    size_m = random.uniform((0.03, 0.02, 0.012), (0.16, 0.07, 0.05))
    thickness_m = random.uniform(0.002, 0.008)
    material = _sample_machined_material(random, material_bank)
    plate_count = random.integers(2, 5)
    plates = []
    for axis, sign in BRACKET_FACES[:plate_count]:
        normal = np.eye(3)[axis]
        plate_size_m = size_m * (1 - normal) + thickness_m * normal
        plates.append(build_box(plate_size_m, material, sign * size_m * normal / 2))
    return merge_meshes(plates)


def build_spanner(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a flat shaft along x with one or two heads: a spanner, a clamp or a piece of cutlery."""
    length_m, width_m, thickness_m = random.uniform((0.08, 0.008, 0.003), (0.2, 0.025, 0.012))
    shaft_material = _sample_machined_material(random, material_bank)
    parts = [build_superellipsoid((length_m, width_m, thickness_m), shaft_material, power=5, steps=5)]
    head_count = random.integers(1, 3)
    for x_sign in (-1, 1)[:head_count]:
        has_single_material = random.random() < SPANNER_SINGLE_MATERIAL_PROBABILITY
        head_material = shaft_material if has_single_material else material_bank.sample_plain()
        head = _build_spanner_head(random, head_material, width_m, thickness_m)
        parts.append(head.transformed((x_sign * (length_m + width_m) / 2, 0, 0), np.diag([x_sign, 1.0, 1])))
    return merge_meshes(parts)


def _build_spanner_head(random: Generator, material: np.ndarray, ring_radius_m: float, thickness_m: float) -> Mesh:
    """Build a ring that is open towards +x, or a solid head."""
    half_opening_rad = random.uniform(0, 1)
    if random.random() < SPANNER_RING_HEAD_PROBABILITY:
        path_m = build_arc(ring_radius_m, half_opening_rad, 2 * np.pi - half_opening_rad)
        return build_tube(path_m, max(thickness_m / 2, 0.003), material)
    size_m = random.uniform((0.03, 0.015, 0.004), (0.09, 0.05, 0.02))
    return build_superellipsoid(size_m, material, power=random.uniform(2, 5), steps=5)


def build_appliance(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a power tool, a hair dryer or a spray gun: a barrel along x, a nozzle, a grip and an optional battery."""
    length_m, radius_m, grip_length_m = random.uniform((0.07, 0.015, 0.06), (0.17, 0.03, 0.14))
    housing_material = material_bank.sample_object_material()
    trim_material = material_bank.sample_plain()
    grip_x_m = random.uniform(-0.35, 0.1) * length_m
    barrel_size_m = (length_m, 2 * radius_m, 2 * radius_m)
    barrel = build_superellipsoid(barrel_size_m, housing_material, power=random.uniform(2.5, 5), steps=6)

    nozzle_radius_m = radius_m * random.uniform(0.2, 0.8)
    nozzle_end_x_m = length_m * random.uniform(0.6, 0.9)
    nozzle = build_cylinder(nozzle_radius_m, (0, 0, 0), (nozzle_end_x_m, 0, 0), trim_material)

    grip_end_m = np.array([grip_x_m - random.uniform(0, 0.03), -grip_length_m, 0])
    grip_material = trim_material if random.random() < APPLIANCE_TRIM_GRIP_PROBABILITY else housing_material
    grip = build_cylinder(radius_m * 0.7, (grip_x_m, 0, 0), grip_end_m, grip_material)

    parts = [barrel, nozzle, grip]
    battery_size_m = radius_m * random.uniform((2, 1, 2), (4.5, 2.2, 3))
    battery_material = trim_material if random.random() < APPLIANCE_TRIM_BATTERY_PROBABILITY else housing_material
    if random.random() < APPLIANCE_BATTERY_PROBABILITY:
        battery = build_superellipsoid(battery_size_m, battery_material, power=6, steps=5)
        parts.append(battery.transformed(grip_end_m))
    return merge_meshes(parts)


def build_figure(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build an ellipsoidal body with two to seven limbs: a toy animal, a doll or a glove."""
    body_size_m = random.uniform((0.04, 0.025, 0.02), (0.12, 0.07, 0.055))
    body_material = material_bank.sample_object_material()
    parts = [build_superellipsoid(body_size_m, body_material, power=2, steps=6)]
    limb_count = random.integers(2, 8)
    for yaw_rad in random.uniform(0, 2 * np.pi, limb_count):
        has_body_material = random.random() < LIMB_BODY_MATERIAL_PROBABILITY
        limb_material = body_material if has_body_material else material_bank.sample_object_material()
        limb = _build_limb(random, limb_material)
        attachment_m = 0.35 * body_size_m * (np.cos(yaw_rad), np.sin(yaw_rad), 0)
        pitch_rad = random.normal(0, 0.3)
        parts.append(limb.transformed(attachment_m, build_rotation(z=yaw_rad) @ build_rotation(y=pitch_rad)))
    return merge_meshes(parts)


def _build_limb(random: Generator, material: np.ndarray) -> Mesh:
    """Build a curved, tapering tube from the origin along +x, with an optional ellipsoid at its end."""
    length_m, bend_fraction, radius_m = random.uniform((0.03, -0.6, 0.005), (0.1, 0.6, 0.016))
    length_fractions = np.linspace(0, 1, 8)
    path_m = length_m * np.c_[length_fractions, bend_fraction * length_fractions**2, np.zeros_like(length_fractions)]
    taper_exponent = random.uniform(1, 6)
    limb = build_tube(path_m, radius_m * np.sqrt(1 - length_fractions**taper_exponent), material)
    if random.random() >= LIMB_END_BULB_PROBABILITY:
        return limb
    bulb = build_superellipsoid(radius_m * random.uniform(2, 4, 3), material, power=2, steps=5)
    return merge_meshes([limb, bulb.transformed(path_m[-2])])


def build_lump(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a deformed superellipsoid: a stone, a vegetable, a shoe or a crumpled object."""
    size_m = random.uniform((0.03, 0.03, 0.02), (0.2, 0.1, 0.07))
    material = material_bank.sample_object_material()
    mesh = build_superellipsoid(size_m, material, power=random.uniform(2, 4), steps=10)
    deformation_m = size_m.min() * random.uniform(0.05, 0.3)
    mesh = mesh.wrinkled(random, deformation_m, wavelength=size_m.max())
    return mesh.wrinkled(random, amplitude=0.002, wavelength=0.03)


def build_glassware(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a box, a wine glass, a flask or a jar, which is usually transparent."""
    radius_m, height_m, stem_fraction = random.uniform((0.025, 0.07, 0.25), (0.05, 0.22, 0.5))
    is_transparent = random.random() < GLASSWARE_TRANSPARENT_PROBABILITY
    material = material_bank.sample_glass() if is_transparent else material_bank.sample_plain()
    selector = random.random()
    if selector < GLASSWARE_BOX_THRESHOLD:
        size_m = random.uniform((0.06, 0.05, 0.025), (0.17, 0.12, 0.08))
        return build_superellipsoid(size_m, material, power=12)
    if selector < GLASSWARE_WINE_GLASS_THRESHOLD:
        stem_rings = [(0, 0), (0.9, 0), (0.12, 0.04), (0.1, stem_fraction)]
        bowl_rings = [(0.8, stem_fraction + 0.1), (1, stem_fraction + 0.25), (0.8, 1)]
        return build_lathe(np.array([*stem_rings, *bowl_rings]) * (radius_m, height_m), material)
    shoulder_height_fraction = 1.15 - stem_fraction
    return _build_flask(random, material_bank, material, radius_m, height_m, shoulder_height_fraction)


def _build_flask(
    random: Generator,
    material_bank: MaterialBank,
    material: np.ndarray,
    radius_m: float,
    height_m: float,
    shoulder_height_fraction: float,
) -> Mesh:
    """Build a flask or a jar with an optional opaque cap."""
    neck_radius_fraction = random.uniform(0.3, 0.95)
    shoulder_radius_fraction = random.uniform(0.6, 1)
    body_rings = [(0, 0), (0.9, 0), (1, 0.05), (shoulder_radius_fraction, shoulder_height_fraction)]
    neck_rings = [(neck_radius_fraction, 0.92), (neck_radius_fraction, 1)]
    body = build_lathe(np.array([*body_rings, *neck_rings]) * (radius_m, height_m), material)
    cap_radius_m = radius_m * neck_radius_fraction * 1.08
    cap = build_cylinder(cap_radius_m, (0, 0, height_m * 0.94), (0, 0, height_m * 1.02), material_bank.sample_plain())
    part_count = random.integers(1, 3)
    return merge_meshes([body, cap][:part_count])


def build_cloth(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a matte, wrinkled slab: a towel, a sock or a garment."""
    is_patterned = random.random() < CLOTH_PATTERNED_PROBABILITY
    material = material_bank.sample_patterned() if is_patterned else material_bank.sample_plain()
    material[GLOSS] = 0
    size_m = random.uniform((0.12, 0.06, 0.006), (0.3, 0.2, 0.03))
    mesh = build_superellipsoid(size_m, material, power=random.uniform(3, 9), steps=12)
    mesh = mesh.wrinkled(random, amplitude=random.uniform(0, 0.014), wavelength=0.2)
    return mesh.wrinkled(random, amplitude=random.uniform(0.001, 0.004), wavelength=0.05)


def build_bundle(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a row of pens, straws or sticks along x, in a transparent sleeve with a label."""
    radius_m, length_m = random.uniform((0.003, 0.1), (0.007, 0.3))
    rod_count = random.integers(4, 12)
    materials = [material_bank.sample_plain() for _ in range(random.integers(1, 7))]
    width_m = 2 * radius_m * rod_count
    rods = []
    for index, y_m in enumerate(np.linspace(radius_m - width_m / 2, width_m / 2 - radius_m, rod_count)):
        material = materials[index % len(materials)]
        rods.append(build_cylinder(radius_m, (-length_m / 2, y_m, 0), (length_m / 2, y_m, 0), material, sides=6))

    sleeve_size_m = (length_m + 0.015, width_m + 0.01, 2 * radius_m + 0.005)
    sleeve = build_superellipsoid(sleeve_size_m, material_bank.sample_glass(crinkled=True), power=12, steps=6)
    label_size_m = (length_m * random.uniform(0.15, 0.5), width_m + 0.01, 2 * radius_m + 0.007)
    label = build_box(label_size_m, material_bank.sample_printed()[FRONT_FACE])
    label_x_m = random.uniform(0, 0.4) * length_m
    return merge_meshes([*rods, sleeve, label.transformed((label_x_m, 0, 0))])


BUILDER_WEIGHTS: dict[ObjectBuilder, float] = {
    build_turned_part: 4,
    build_bracket: 2,
    build_spanner: 3,
    build_tool: 7,
    build_appliance: 2,
    build_figure: 5,
    build_lump: 3,
    build_glassware: 3,
    build_cloth: 1,
    build_bundle: 1,
}
"""Relative sampling weight of each builder."""
