"""Procedural retail products. Each builder returns one mesh in metres, upright along z unless stated otherwise.

A builder selects its variant with one uniform sample in [0, 1), `selector`. The `*_THRESHOLD` constants of a builder
are cumulative: the first one that exceeds `selector` gives the variant.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.materials import BUMP, DEPTH_RETURN, GLOSS, MaterialBank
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

type ObjectBuilder = Callable[[Generator, MaterialBank], Mesh]
type CrossSection = tuple[float, float]
"""The `squareness` and `oval` arguments of `build_lathe`."""

CIRCULAR_SECTION: CrossSection = (1.0, 1.0)
XY_TO_XZ_ROTATION = build_rotation(x=np.pi / 2)
SIDE_FACE, FRONT_FACE, TOP_FACE = range(3)
"""Rows of `MaterialBank.sample_printed()`."""
PAPER_RGB = (235.0, 230.0, 215.0)

PACKAGE_PRINTED_PROBABILITY = 0.85
PACKAGE_ROUNDED_PROBABILITY = 0.15

BLOCK_LAYERED_THRESHOLD = 0.2
BLOCK_STUDDED_THRESHOLD = 0.4
BLOCK_PUZZLE_CUBE_THRESHOLD = 0.55

BOOK_PAPER_TOP_PROBABILITY = 0.6
BOOK_PAPER_SIDE_PROBABILITY = 0.5

CAN_NARROW_PROBABILITY = 0.75
CAN_CIRCULAR_PROBABILITY = 0.75
CAN_STRAIGHT_WALL_PROBABILITY = 0.7
CAN_LABEL_PROBABILITY = 0.8
CAN_METAL_LID_THRESHOLD = 0.35
CAN_PRINTED_LID_THRESHOLD = 0.6

BOTTLE_CIRCULAR_PROBABILITY = 0.5
BOTTLE_GLASS_PROBABILITY = 0.22
BOTTLE_LABEL_PROBABILITY = 0.7
BOTTLE_PUMP_PROBABILITY = 0.18

VESSEL_CUP_PROBABILITY = 0.55
VESSEL_GLASS_PROBABILITY = 0.1
VESSEL_SINGLE_MATERIAL_PROBABILITY = 0.7
CUP_HANDLE_PROBABILITY = 0.6
DISH_CIRCULAR_PROBABILITY = 0.75
DISH_HANDLE_PROBABILITY = 0.15

FRUIT_BANANA_THRESHOLD = 0.2
FRUIT_PEAR_THRESHOLD = 0.4
FRUIT_ELLIPSOID_THRESHOLD = 0.7

POUCH_PRINTED_PROBABILITY = 0.65
WRAPPER_BLISTER_PROBABILITY = 0.5

TOOL_METAL_PROBABILITY = 0.5
TOOL_SCISSORS_THRESHOLD = 0.17
TOOL_PLIERS_THRESHOLD = 0.27
TOOL_CLAMP_THRESHOLD = 0.35
TOOL_PEN_THRESHOLD = 0.55
TOOL_SCREWDRIVER_THRESHOLD = 0.68
TOOL_HAMMER_THRESHOLD = 0.85
TOOL_BRUSH_THRESHOLD = 0.94

RING_COIL_PROBABILITY = 0.3
TOY_MIN_ANGULAR_POWER = 6
"""From this superellipsoid power up, a toy's limbs are attached at right angles."""


def build_package(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a carton with rounded edges or slightly dented faces."""
    size_m = random.uniform((0.06, 0.025, 0.07), (0.21, 0.095, 0.28)) * random.uniform(0.55, 1.2)
    if random.random() < PACKAGE_PRINTED_PROBABILITY:
        materials = material_bank.sample_printed()
    else:
        materials = material_bank.sample_object_material()
    if random.random() < PACKAGE_ROUNDED_PROBABILITY:
        return build_superellipsoid(size_m, materials, power=random.uniform(8, 30))
    dent_depth_m = random.uniform(0, 0.001)
    return build_box(size_m, materials, steps=4).wrinkled(random, dent_depth_m, wavelength=0.15)


def build_block(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a two-layer sponge, a brick with studs, a puzzle cube or a plain block."""
    size_m = random.uniform(0.025, 0.09, 3)
    material = material_bank.sample_object_material()
    body = build_box(size_m, material)
    selector = random.random()
    if selector < BLOCK_LAYERED_THRESHOLD:
        top_layer = build_box(size_m * (1, 1, 0.2), material_bank.sample_plain(), size_m * (0, 0, 0.6))
        return merge_meshes([body, top_layer])
    if selector < BLOCK_STUDDED_THRESHOLD:
        return merge_meshes([body, *_build_studs(size_m, material)])
    if selector < BLOCK_PUZZLE_CUBE_THRESHOLD:
        face_materials = np.array([material_bank.sample_patterned() for _ in range(3)])
        return build_box(np.full(3, size_m[0]), face_materials)
    return merge_meshes([body])


def _build_studs(block_size_m: np.ndarray, material: np.ndarray) -> list[Mesh]:
    """Build four studs on the top face of a block that is centred on the origin."""
    radius_m = block_size_m[:2].min() / 7
    height_m = 0.006
    bases_m = [block_size_m * (x, y, 0.5) for x in (-0.25, 0.25) for y in (-0.25, 0.25)]
    return [build_cylinder(radius_m, base_m, np.add(base_m, (0, 0, height_m)), material, sides=8) for base_m in bases_m]


def build_book(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a thin printed box whose top and side faces may have the colour of paper."""
    size_m = random.uniform((0.1, 0.005, 0.13), (0.21, 0.04, 0.28))
    materials = material_bank.sample_printed()
    if random.random() < BOOK_PAPER_TOP_PROBABILITY:
        materials[TOP_FACE] = material_bank.sample_plain(np.array(PAPER_RGB))
        if random.random() < BOOK_PAPER_SIDE_PROBABILITY:
            materials[SIDE_FACE] = materials[TOP_FACE]
    warp_m = random.uniform(0, 0.0012)
    return build_box(size_m, materials, steps=4).wrinkled(random, warp_m, wavelength=0.25)


def build_can(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a can, a tin, a jar or a tub."""
    max_dimensions_m = (0.055, 0.24) if random.random() < CAN_NARROW_PROBABILITY else (0.105, 0.1)
    radius_m, height_m = random.uniform((0.022, 0.03), max_dimensions_m)
    section = CIRCULAR_SECTION
    if random.random() >= CAN_CIRCULAR_PROBABILITY:
        section = (random.uniform(0.25, 0.7), random.uniform(0.5, 1))
    base_radius_m = radius_m
    if random.random() >= CAN_STRAIGHT_WALL_PROBABILITY:
        base_radius_m = radius_m * random.uniform(0.7, 1)

    label_materials = material_bank.sample_printed()
    selector = random.random()
    has_metal_lid = selector < CAN_METAL_LID_THRESHOLD
    if has_metal_lid:
        lid_material = material_bank.sample_metal()
    elif selector < CAN_PRINTED_LID_THRESHOLD:
        lid_material = label_materials[TOP_FACE]
    else:
        lid_material = material_bank.sample_plain()
    has_label = random.random() < CAN_LABEL_PROBABILITY
    wall_material = label_materials[FRONT_FACE] if has_label else material_bank.sample_object_material()
    base_material = lid_material if has_metal_lid else wall_material

    lid_height_m = random.uniform(0.003, 0.005 if has_metal_lid else 0.022)
    lid_radius_m = radius_m * random.uniform(1.01, 1.06)
    wall_top_m = height_m - lid_height_m
    wall = build_lathe([(base_radius_m, 0.002), (radius_m, wall_top_m)], wall_material, *section)
    lid = _build_lid(lid_radius_m, wall_top_m, height_m, lid_material, section)
    inverted_base = _build_lid(base_radius_m * 1.01, -0.003, 0, base_material, section)
    return merge_meshes([wall, lid, inverted_base.transformed(matrix=np.diag([1, 1, -1.0]))])


def _build_lid(radius_m: float, bottom_m: float, top_m: float, material: np.ndarray, section: CrossSection) -> Mesh:
    """Build a lid from z = `bottom_m` to z = `top_m`, whose centre is recessed below its rim."""
    recess_z_m = top_m - 0.002
    profile_m = [
        (radius_m * 0.97, bottom_m),
        (radius_m, bottom_m),
        (radius_m, top_m - 0.001),
        (radius_m * 0.98, top_m),
        (radius_m * 0.9, top_m),
        (radius_m * 0.88, recess_z_m),
        (0, recess_z_m),
    ]
    return build_lathe(profile_m, material, *section, flat=True)


def build_bottle(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a bottle with a cap, an optional label and an optional pump or spray trigger."""
    radius_m, height_m = random.uniform((0.018, 0.08), (0.052, 0.28))
    neck_radius_fraction = random.uniform(0.25, 0.7)
    shoulder_height_fraction = random.uniform(0.5, 0.82)
    section = CIRCULAR_SECTION
    if random.random() >= BOTTLE_CIRCULAR_PROBABILITY:
        section = (random.uniform(0.4, 1), random.uniform(0.45, 1))
    is_glass = random.random() < BOTTLE_GLASS_PROBABILITY
    body_material = material_bank.sample_glass() if is_glass else material_bank.sample_object_material()
    waist_radius_fraction = random.uniform(0.82, 1.02)
    cap_height_fraction = random.uniform(0.86, 0.93)
    cap_material = material_bank.sample_plain()

    base_rings = [(0, 0), (0.85, 0), (1, 0.04)]
    label_rings = [
        (1, 0.12),
        (waist_radius_fraction, shoulder_height_fraction / 2),
        (1, shoulder_height_fraction - 0.05),
    ]
    neck_rings = [
        (0.97, shoulder_height_fraction),
        (0.4 + 0.6 * neck_radius_fraction, (shoulder_height_fraction + cap_height_fraction) / 2),
        (neck_radius_fraction, cap_height_fraction - 0.02),
        (neck_radius_fraction, cap_height_fraction),
    ]
    profile_m = np.array([*base_rings, *label_rings, *neck_rings]) * (radius_m, height_m)
    cap_radius_m = radius_m * neck_radius_fraction * 1.1
    parts = [
        build_lathe(profile_m, body_material, *section),
        build_cylinder(cap_radius_m, (0, 0, cap_height_fraction * height_m), (0, 0, height_m), cap_material),
    ]
    if random.random() < BOTTLE_LABEL_PROBABILITY:
        label_profile_m = np.array(label_rings) * (radius_m, height_m) * (1.02, 1)
        parts.append(build_lathe(label_profile_m, material_bank.sample_printed()[FRONT_FACE], *section))
    if random.random() < BOTTLE_PUMP_PROBABILITY:
        pump_size_m = random.uniform((0.04, 0.015, 0.015), (0.09, 0.03, 0.04))
        pump = build_superellipsoid(pump_size_m, cap_material, power=4, steps=5)
        parts.append(pump.transformed((0.015, 0, height_m)))
    return merge_meshes(parts)


def build_vessel(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a cup, a mug, a jug, a bowl, a plate or an open tray."""
    if random.random() < VESSEL_CUP_PROBABILITY:
        return _build_cup(random, material_bank)
    return _build_dish(random, material_bank)


def _build_cup(random: Generator, material_bank: MaterialBank) -> Mesh:
    radius_m, height_m, base_radius_fraction = random.uniform((0.028, 0.055, 0.6), (0.058, 0.15, 1))
    parts = _build_vessel_walls(random, material_bank, radius_m, height_m, base_radius_fraction, CIRCULAR_SECTION)
    if random.random() < CUP_HANDLE_PROBABILITY:
        outer_material = parts[0].materials[0]
        handle_radius_m = random.uniform(0.004, 0.008)
        handle = build_tube(build_arc(height_m * 0.3, -1.9, 1.9), handle_radius_m, outer_material)
        mean_radius_m = radius_m * (1 + base_radius_fraction) / 2
        parts.append(handle.transformed((mean_radius_m + 0.003, 0, height_m * 0.52), XY_TO_XZ_ROTATION))
    return merge_meshes(parts)


def _build_dish(random: Generator, material_bank: MaterialBank) -> Mesh:
    radius_m, height_m, base_radius_fraction = random.uniform((0.05, 0.015, 0.35), (0.115, 0.085, 0.7))
    section = CIRCULAR_SECTION
    if random.random() >= DISH_CIRCULAR_PROBABILITY:
        section = (random.uniform(0.2, 0.6), random.uniform(0.6, 1))
    parts = _build_vessel_walls(random, material_bank, radius_m, height_m, base_radius_fraction, section)
    if random.random() < DISH_HANDLE_PROBABILITY:
        handle_centre_m = (radius_m + 0.05, 0, height_m * 0.9)
        parts.append(build_box((0.11, 0.022, 0.01), material_bank.sample_plain(), handle_centre_m))
    return merge_meshes(parts)


def _build_vessel_walls(
    random: Generator,
    material_bank: MaterialBank,
    radius_m: float,
    height_m: float,
    base_radius_fraction: float,
    section: CrossSection,
) -> list[Mesh]:
    """Return the outer and the inner surface of an open vessel whose rim has the radius `radius_m`."""
    floor_thickness_m = 0.004
    height_fractions = np.array([0, 0.04, 0.2, 0.45, 0.72, 0.97, 1])
    curve_exponent = random.uniform(0.45, 1)
    radius_fractions = base_radius_fraction + (1 - base_radius_fraction) * height_fractions**curve_exponent
    outer_profile_m = np.c_[radius_m * radius_fractions, height_m * height_fractions]
    wall_thickness_m = random.uniform(0.002, 0.005)
    inner_profile_m = (outer_profile_m - (wall_thickness_m, 0))[::-1].clip((0, floor_thickness_m))

    is_glass = random.random() < VESSEL_GLASS_PROBABILITY
    outer_material = material_bank.sample_glass() if is_glass else material_bank.sample_object_material()
    has_single_material = random.random() < VESSEL_SINGLE_MATERIAL_PROBABILITY
    inner_material = outer_material if has_single_material else material_bank.sample_plain()
    rim_m = outer_profile_m[-1]
    return [
        build_lathe([(0, 0), *outer_profile_m], outer_material, *section),
        build_lathe([rim_m, *inner_profile_m, (0, floor_thickness_m)], inner_material, *section, flat=True),
    ]


def build_fruit(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a banana, a pear, an ellipsoidal fruit or a ball."""
    selector = random.random()
    material = material_bank.sample_object_material()
    if selector < FRUIT_BANANA_THRESHOLD:
        return _build_banana(random, material)
    diameter_m = random.uniform(0.035, 0.11)
    axis_scale_std = 0.1 if selector < FRUIT_ELLIPSOID_THRESHOLD else 0.0
    fruit = build_superellipsoid(diameter_m * random.normal(1, axis_scale_std, 3), material, power=2)
    if selector >= FRUIT_PEAR_THRESHOLD:
        return fruit
    taper = 1 - 0.7 * fruit.vertices[:, 2] / fruit.compute_size()[2]
    return replace(fruit, vertices=fruit.vertices * np.c_[taper, taper, np.ones_like(taper)])


def _build_banana(random: Generator, material: np.ndarray) -> Mesh:
    max_radius_m = random.uniform(0.011, 0.022)
    radii_m = max_radius_m * (1 - np.linspace(-1, 1, 16) ** 4) ** 0.5
    bend_radius_m = random.uniform(0.07, 0.16)
    bend_angle_rad = random.uniform(0.9, 1.9)
    return build_tube(build_arc(bend_radius_m, 0, bend_angle_rad), radii_m, material)


def build_pouch(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a snack bag, a mailer or a folded cloth."""
    size_m = random.uniform((0.06, 0.008, 0.09), (0.19, 0.07, 0.26))
    is_printed = random.random() < POUCH_PRINTED_PROBABILITY
    material = material_bank.sample_printed()[FRONT_FACE] if is_printed else material_bank.sample_object_material()
    face_materials = np.array([material] * 3)
    face_materials[:, [GLOSS, BUMP, DEPTH_RETURN]] = random.uniform((0, 0.05, 0.4), (2, 0.6, 1.2))
    return _build_bag(random, size_m, face_materials)


def _build_bag(random: Generator, size_m: np.ndarray, materials: np.ndarray) -> Mesh:
    """Build a wrinkled bag whose thickness along y decreases towards its seams."""
    bag = build_box(size_m, materials, steps=11)
    x_fraction, _, z_fraction = np.abs(2 * bag.vertices / size_m).T
    z_exponent = random.uniform(2, 6)
    thickness_scale = np.sqrt((1 - x_fraction**4).clip(0) * (1 - z_fraction**z_exponent).clip(0)) + 0.04
    vertices_m = bag.vertices.copy()
    vertices_m[:, 1] *= thickness_scale
    bag = replace(bag, vertices=vertices_m)
    bag = bag.wrinkled(random, amplitude=random.uniform(0, 0.005), wavelength=0.16)
    return bag.wrinkled(random, amplitude=random.uniform(0, 0.002), wavelength=0.04)


def build_wrapped_product(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a product in a blister on a card, or in a transparent bag with an optional header card."""
    contents = _build_wrapper_contents(random, material_bank)
    size_m = contents.compute_size() + random.uniform((0.02, 0.004, 0.02), (0.06, 0.01, 0.06))
    if random.random() < WRAPPER_BLISTER_PROBABILITY:
        card_size_m = size_m * (1, 0, 1.1) + (0, 0.002, 0)
        card = build_box(card_size_m, material_bank.sample_printed(), size_m * (0, 0.5, 0.03))
        blister = build_superellipsoid(contents.compute_size() + 0.008, material_bank.sample_glass(), power=6, steps=6)
        return merge_meshes([contents, card, blister])
    header_size_m = size_m * (1.1, 0, 0.22) + (0, 0.003, 0)
    header = build_box(header_size_m, material_bank.sample_printed(), size_m * (0, 0, 0.55))
    bag = _build_bag(random, size_m * 1.1, material_bank.sample_glass(crinkled=True))
    part_count = random.integers(2, 4)
    return merge_meshes([contents, bag, header][:part_count])


def _build_wrapper_contents(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a centred product with its shortest side along y and its longest side along z."""
    builders = (build_tool, build_toy, build_block, build_can, build_fruit)
    builder = builders[random.integers(len(builders))]
    product = builder(random, material_bank).centered()
    shortest_axis, middle_axis, longest_axis = np.argsort(product.compute_size())
    permutation = np.eye(3)[[middle_axis, shortest_axis, longest_axis]]
    scale = random.uniform(0.6, 1)
    return product.transformed(matrix=permutation * scale)


def build_tool(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a hand tool along x: scissors, pliers, a clamp, a pen, a screwdriver, a hammer, a brush or a whisk."""
    selector = random.random()
    length_m = random.uniform(0.06, 0.14)
    radius_m = random.uniform(0.005, 0.016)
    grip_material = material_bank.sample_object_material()
    is_metal = random.random() < TOOL_METAL_PROBABILITY
    tip_material = material_bank.sample_metal() if is_metal else material_bank.sample_plain()
    if selector < TOOL_CLAMP_THRESHOLD:
        jaw_material = tip_material if selector < TOOL_PLIERS_THRESHOLD else grip_material
        is_scissors = selector < TOOL_SCISSORS_THRESHOLD
        return _build_hinged_tool(random, length_m, radius_m, grip_material, jaw_material, is_scissors)

    grip = build_cylinder(radius_m, (-length_m, 0, 0), (0, 0, 0), grip_material)
    if selector < TOOL_PEN_THRESHOLD:
        cap = build_cylinder(radius_m * 1.1, (0, 0, 0), (length_m * 0.3, 0, 0), tip_material)
        return merge_meshes([grip, cap])
    shaft_radius_m = radius_m * random.uniform(0.25, 0.7)
    if selector > TOOL_BRUSH_THRESHOLD:
        return merge_meshes([grip, *_build_whisk_loops(length_m, tip_material)])
    shaft = build_cylinder(shaft_radius_m, (0, 0, 0), (length_m, 0, 0), tip_material)
    if selector <= TOOL_SCREWDRIVER_THRESHOLD:
        return merge_meshes([grip, shaft])
    head_size_m = random.uniform((0.02, 0.03, 0.005), (0.07, 0.1, 0.03))
    head_material = tip_material if selector < TOOL_HAMMER_THRESHOLD else material_bank.sample_object_material()
    head = build_superellipsoid(head_size_m, head_material, power=random.uniform(2, 8), steps=6)
    return merge_meshes([grip, shaft, head.transformed((length_m, 0, 0))])


def _build_hinged_tool(
    random: Generator,
    length_m: float,
    radius_m: float,
    grip_material: np.ndarray,
    jaw_material: np.ndarray,
    is_scissors: bool,
) -> Mesh:
    """Build two mirrored levers, each a handle and a jaw, that are hinged at the origin."""
    if is_scissors:
        handle_path_m = build_arc(length_m * 0.25, 0, 2 * np.pi, oval=0.6)
        jaw_thickness_m = 0.004
    else:
        handle_path_m = build_arc(length_m * 0.5, 0.2, 2.9, oval=0.25)
        jaw_thickness_m = 0.015
    handle = build_tube(np.add(handle_path_m, (-length_m * 0.5, 0.008, 0)), radius_m * 0.3 + 0.003, grip_material)
    jaw = build_superellipsoid((length_m, radius_m * 1.4, jaw_thickness_m), jaw_material, power=3, steps=5)
    lever = merge_meshes([handle, jaw.transformed((length_m * 0.15, 0, 0))])
    levers = []
    for y_sign in (-1, 1):
        opening_rad = random.uniform(0.05, 0.35)
        levers.append(lever.transformed(matrix=np.diag([1, y_sign, 1]) @ build_rotation(z=-opening_rad)))
    return merge_meshes(levers)


def _build_whisk_loops(length_m: float, material: np.ndarray) -> list[Mesh]:
    wire_radius_m = 0.0015
    path_m = np.add(build_arc(length_m * 0.6, -3.1, 3.1, oval=0.4), (length_m * 0.55, 0, 0))
    loop = build_tube(path_m, wire_radius_m, material)
    return [loop.transformed(matrix=build_rotation(x=angle_rad)) for angle_rad in (0, 0.8, 1.6, 2.4)]


def build_ring(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a coiled cable, a roll of tape or a section of pipe."""
    radius_m, height_m, bore_fraction = random.uniform((0.02, 0.012, 0.55), (0.06, 0.07, 0.9))
    if random.random() < RING_COIL_PROBABILITY:
        return _build_coil(random, material_bank, radius_m)
    outer_rings = [(0.98, 0), (1, 0.03), (1, 0.97), (0.98, 1)]
    inner_rings = [(bore_fraction, 1), (bore_fraction, 0.97), (bore_fraction, 0)]
    profile_m = np.array([inner_rings[-1], *outer_rings, *inner_rings]) * (radius_m, height_m)
    return build_lathe(profile_m, material_bank.sample_object_material())


def _build_coil(random: Generator, material_bank: MaterialBank, radius_m: float) -> Mesh:
    rise_m_per_rad = 0.0006
    angles_rad = np.linspace(0, random.uniform(5, 22), 70)
    path_m = np.c_[radius_m * 1.5 * np.cos(angles_rad), radius_m * np.sin(angles_rad), angles_rad * rise_m_per_rad]
    cable_radius_m = random.uniform(0.003, 0.007)
    coil = build_tube(path_m, cable_radius_m, material_bank.sample_plain())
    return coil.wrinkled(random, amplitude=0.006, wavelength=0.08)


def build_toy(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a union of superellipsoids in up to three materials: a toy, a power tool, a fitting or a machine part."""
    materials = [material_bank.sample_object_material() for _ in range(random.integers(1, 4))]
    power = int(random.choice([2, 3, 6, 20]))
    body_size_m = random.uniform((0.05, 0.025, 0.02), (0.17, 0.08, 0.06))
    parts = [build_superellipsoid(body_size_m, materials[0], power, steps=6)]
    for _ in range(random.integers(1, 6)):
        yaw_rad = random.uniform(0, 3.2) if power < TOY_MIN_ANGULAR_POWER else random.integers(2) * np.pi / 2
        limb_size_m = random.uniform(0.012, (0.12, 0.045, 0.045))
        limb_material = materials[random.integers(len(materials))]
        limb = build_superellipsoid(limb_size_m, limb_material, power, steps=5)
        limb = limb.transformed(limb.compute_size() * (random.uniform(-0.4, 0.4), 0, 0))
        attachment_m = body_size_m * random.uniform(-0.42, 0.42, 3)
        parts.append(limb.transformed(attachment_m, build_rotation(z=yaw_rad)))
    return merge_meshes(parts)


BUILDER_WEIGHTS: dict[ObjectBuilder, float] = {
    build_package: 24,
    build_block: 5,
    build_book: 6,
    build_can: 13,
    build_bottle: 9,
    build_vessel: 10,
    build_fruit: 6,
    build_pouch: 7,
    build_wrapped_product: 5,
    build_tool: 8,
    build_ring: 2,
    build_toy: 5,
}
"""Relative sampling weight of each builder."""
