"""Meshes that are labelled as background: the room and its clutter, cell frames, robot arms and grippers.

Lengths are in metres, and the support surface is at z = 0. `clearance_m` is the (2,) half size along x and y of the
rectangle around the origin that stays free. `sample_mesh` returns a new random object on each call.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.furniture import CORNERS, build_table, get_side_extents, sample_tile_size
from da_fusion_ros.synth.materials import DEPTH_RETURN, MaterialBank
from da_fusion_ros.synth.mesh import (
    Mesh,
    build_box,
    build_cylinder,
    build_frame_along,
    build_rotation,
    build_superellipsoid,
    build_tube,
    merge_meshes,
)

Z_AXIS = np.array([0, 0, 1.0])

ROOM_WIDTH_M = 14
ROOM_HEIGHT_M = 5
ROOM_SLAB_THICKNESS_M = 0.02
NEAR_BACK_WALL_PROBABILITY = 0.55
NEAR_SIDE_WALL_PROBABILITY = 0.3
PANEL_WALL_MATERIAL_PROBABILITY = 0.5
PANEL_FIXTURE_MATERIAL_PROBABILITY = 0.7
"""Conditional on the panel not having the wall's material."""

FAR_CLUTTER_MIN_Y_M = 1.0
FAR_CLUTTER_SCALE = 1.4
CHAIR_LEG_COUNT = 5
CHAIR_LEG_SPACING_RAD = 1.257

EQUIPMENT_BASE_PLATE_PROBABILITY = 0.6
EQUIPMENT_RAIL_PROBABILITY = 0.7
EQUIPMENT_RAIL_LENGTH_M = 0.7

CELL_FRAME_METAL_PROBABILITY = 0.7
CELL_FRAME_RAIL_PROBABILITY = 0.7
"""Of a rail, as opposed to a cable."""
CELL_POST_HEIGHT_M = 2
CELL_RAIL_LENGTH_M = 3

GRIPPER_METAL_TIP_PROBABILITY = 0.4
GRIPPER_SUCTION_PROBABILITY = 0.25
JAW_SUCTION_PROBABILITY = 0.5
JOINT_BAND_PROBABILITY = 0.6
ARM_METAL_PROBABILITY = 0.5


def _sample_gray_material(random: Generator, material_bank: MaterialBank, min_level: int, max_level: int) -> np.ndarray:
    """Return a plain material with a gray level between `min_level` and `max_level`, on a scale of 0 to 255."""
    return material_bank.sample_plain(np.full(3, random.uniform(min_level, max_level)))


def _sample_yaw_rotation(random: Generator) -> np.ndarray:
    return build_rotation(z=random.uniform(0, 7))


def _rotate_to_side(mesh: Mesh, side_index: int) -> Mesh:
    """Rotate `mesh` about z by `side_index` times 90 degrees."""
    return mesh.transformed(matrix=build_rotation(z=side_index * np.pi / 2))


def _place_on_surface(mesh: Mesh, position_m: np.ndarray, surface_z_m: float) -> Mesh:
    """Centre `mesh` on the (2,) `position_m`, with its lowest vertex at `surface_z_m`."""
    return mesh.centered().transformed((*position_m, surface_z_m + mesh.compute_size()[2] / 2))


def build_room(
    random: Generator, material_bank: MaterialBank, clearance_m: np.ndarray, floor_depth_m: float
) -> list[Mesh]:
    """Build a floor at z = -`floor_depth_m`, and a back wall and two side walls outside `clearance_m`."""
    floor = build_box(
        (ROOM_WIDTH_M, ROOM_WIDTH_M, ROOM_SLAB_THICKNESS_M),
        material_bank.sample_fixture_material(),
        centre=(0, 0, -floor_depth_m - ROOM_SLAB_THICKNESS_M / 2),
        tile=2 * sample_tile_size(random),
    )
    meshes = [floor.transformed(matrix=build_rotation(z=random.uniform(0, 3)))]
    for side_index in (0, 1, -1):
        _, min_distance_m = get_side_extents(clearance_m, side_index)
        near_probability = NEAR_BACK_WALL_PROBABILITY if side_index == 0 else NEAR_SIDE_WALL_PROBABILITY
        is_near = random.random() < near_probability
        margin_m = 0.5 * random.random() ** 2 if is_near else random.uniform(1.2, 4)
        wall = _build_wall(random, material_bank, min_distance_m + margin_m, floor_depth_m)
        meshes.append(_rotate_to_side(wall, side_index))
    return meshes


def _build_wall(random: Generator, material_bank: MaterialBank, y_m: float, floor_depth_m: float) -> Mesh:
    """Build a wall whose visible face is at y = `y_m`, with up to four panels."""
    material = material_bank.sample_fixture_material()
    size_m = (ROOM_WIDTH_M, ROOM_SLAB_THICKNESS_M, ROOM_HEIGHT_M)
    centre_m = (0, y_m + ROOM_SLAB_THICKNESS_M / 2, ROOM_HEIGHT_M / 2 - floor_depth_m)
    wall = build_box(size_m, material, centre_m, tile=2 * sample_tile_size(random))
    panels = [_build_wall_panel(random, material_bank, material, y_m) for _ in range(random.integers(5))]
    return merge_meshes([wall, *panels])


def _build_wall_panel(random: Generator, material_bank: MaterialBank, wall_material: np.ndarray, y_m: float) -> Mesh:
    """Build a plate, a horizontal ledge or a vertical strip on the wall at y = `y_m`."""
    width_m, thickness_m, height_m = random.uniform((0.01, 0.004, 0.01), (0.5, 0.012, 0.4))
    plate_size_m = (width_m, thickness_m, height_m)
    ledge_size_m = (ROOM_WIDTH_M, random.uniform(0.01, 0.15), height_m / 2)
    strip_size_m = (width_m / 5, 0.02, ROOM_HEIGHT_M)
    size_m = (plate_size_m, ledge_size_m, strip_size_m)[random.integers(3)]
    if random.random() < PANEL_WALL_MATERIAL_PROBABILITY:
        material = wall_material
    elif random.random() < PANEL_FIXTURE_MATERIAL_PROBABILITY:
        material = material_bank.sample_fixture_material()
    else:
        material = material_bank.sample_object_material()
    x_m = random.normal(0, 0.6)
    z_m = random.uniform(-0.05, 0.7)
    return build_box(size_m, material, (x_m, y_m, z_m))


def build_clutter(
    random: Generator,
    material_bank: MaterialBank,
    sample_mesh: Callable[[], Mesh],
    clearance_m: np.ndarray,
    floor_depth_m: float,
) -> list[Mesh]:
    """Build objects, chairs, desks, boxes and cables on the floor, outside `clearance_m`."""
    templates = _build_clutter_templates(random, material_bank, sample_mesh)
    meshes = []
    for _ in range(random.integers(28)):
        template = templates[random.integers(len(templates))]
        mesh = template.transformed(matrix=_sample_yaw_rotation(random))
        position_m = random.uniform((-1, -0.5), (1, 1.5)) * (clearance_m + random.uniform(0.4, 1.6))
        near_edge_distances_m = np.abs(position_m) - mesh.compute_size()[:2] / 2
        if (near_edge_distances_m > clearance_m + 0.03).any():
            meshes.append(_place_on_surface(mesh, position_m, -floor_depth_m))
    return meshes


def _build_clutter_templates(
    random: Generator, material_bank: MaterialBank, sample_mesh: Callable[[], Mesh]
) -> list[Mesh]:
    objects = [sample_mesh().transformed(matrix=np.eye(3) * random.uniform(1, 3.5)) for _ in range(4)]
    desk = build_table(random, material_bank, half_extent_m=random.uniform(0.2, 0.5, 2), height_m=0.7)
    chair = _build_chair(random, material_bank)
    desk_objects = [_place_on_surface(mesh, random.normal(0, 0.2, 2), 0) for mesh in objects[:2]]
    box = build_box(random.uniform(0.2, 0.8, 3), material_bank.sample_fixture_material())
    cable = build_cable(random, material_bank, length_m=1.0)
    return [*objects, chair, merge_meshes([desk, *desk_objects]), box, cable]


def _build_chair(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build an office chair on castors."""
    upholstery_material = material_bank.sample_plain()
    frame_material = material_bank.sample_plain()
    seat_z_m = 0.45
    seat = build_superellipsoid((0.45, 0.45, 0.08), upholstery_material, power=5, steps=5)
    column = build_cylinder(0.025, (0, 0, 0), (0, 0, seat_z_m), frame_material)
    backrest = build_superellipsoid((0.42, 0.06, 0.4), upholstery_material, power=4, steps=5)
    parts = [seat.transformed((0, 0, seat_z_m)), column, backrest.transformed((0, 0.22, 0.75))]
    spoke = build_box((0.3, 0.035, 0.03), frame_material, (0.15, 0, 0.06))
    castor = build_box((0.05, 0.04, 0.05), upholstery_material, (0.3, 0, 0.02))
    leg = merge_meshes([spoke, castor])
    for index in range(CHAIR_LEG_COUNT):
        yaw_rad = index * CHAIR_LEG_SPACING_RAD + random.normal(0, 0.02)
        parts.append(leg.transformed(matrix=build_rotation(z=yaw_rad)))
    return merge_meshes(parts)


def build_far_clutter(random: Generator, sample_mesh: Callable[[], Mesh], half_extent_m: np.ndarray) -> list[Mesh]:
    """Build up to seven objects at the +y end of a table of (2,) `half_extent_m`, beyond a robot's reach."""
    object_count = random.integers(8)
    positions_m = random.uniform((-half_extent_m[0], FAR_CLUTTER_MIN_Y_M), half_extent_m, (object_count, 2))
    meshes = []
    for position_m in positions_m:
        mesh = sample_mesh().transformed(matrix=_sample_yaw_rotation(random) * FAR_CLUTTER_SCALE)
        meshes.append(_place_on_surface(mesh, position_m, 0))
    return meshes


def build_equipment(
    random: Generator,
    material_bank: MaterialBank,
    sample_mesh: Callable[[], Mesh],
    clearance_m: np.ndarray,
    top_z_m: float,
) -> list[Mesh]:
    """Build rails outside `clearance_m` and below `top_z_m`, with devices and cables that often return no depth."""
    rail_material = material_bank.sample_metal()
    rail_width_m = random.uniform(0.02, 0.045)
    rail_size_m = (rail_width_m, EQUIPMENT_RAIL_LENGTH_M, rail_width_m)
    templates = [sample_mesh() for _ in range(2)]
    templates += [build_cable(random, material_bank, length_m) for length_m in (0.5, 0.9)]
    templates += [_build_device(random, material_bank) for _ in range(4)]
    weak_return_probability = random.random() ** 0.5
    for template in templates:
        if random.random() < weak_return_probability:
            template.materials[:, DEPTH_RETURN] *= random.uniform(0, 0.3)

    meshes = []
    if random.random() < EQUIPMENT_BASE_PLATE_PROBABILITY:
        plate_material = _sample_gray_material(random, material_bank, 5, 45)
        plate_material[DEPTH_RETURN] = 1 - weak_return_probability
        plate_size_m = (*(2 * clearance_m + 1.2), 0.01)
        meshes.append(build_box(plate_size_m, plate_material, (0, 0, top_z_m - 0.38)))
    for _ in range(random.integers(3, 11)):
        side_index = int(random.integers(4))
        half_length_m, y_m = get_side_extents(clearance_m, side_index)
        z_m = top_z_m - random.uniform(0.04, 0.3)
        x_m = random.uniform(-1, 1) * half_length_m
        parts = []
        if random.random() < EQUIPMENT_RAIL_PROBABILITY:
            parts.append(build_box(rail_size_m, rail_material, (x_m, y_m + EQUIPMENT_RAIL_LENGTH_M / 2, z_m)))
        parts += [_place_near_rail(random, templates, (x_m, y_m, z_m)) for _ in range(random.integers(1, 7))]
        meshes.append(_rotate_to_side(merge_meshes(parts), side_index))
    return meshes


def _build_device(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a gray enclosure with one connector."""
    size_m = random.uniform(0.03, 0.14, 3)
    enclosure_material = material_bank.sample_plain(np.full(3, random.choice([15.0, 30, 130, 230])))
    connector_size_m = size_m * random.uniform(0.1, 0.6, 3)
    connector_material = material_bank.sample_plain()
    connector_centre_m = size_m * random.uniform(-0.5, 0.5, 3)
    connector = build_box(connector_size_m, connector_material, connector_centre_m)
    return merge_meshes([build_box(size_m, enclosure_material), connector])


def _place_near_rail(random: Generator, templates: list[Mesh], rail_start_m: tuple[float, float, float]) -> Mesh:
    """Return one of `templates` in a random pose, entirely on the +y side of `rail_start_m`."""
    rail_x_m, rail_y_m, rail_z_m = rail_start_m
    template = templates[random.integers(len(templates))]
    rotation_vector_rad = random.normal(0, (0.4, 0.4, 2))
    mesh = template.transformed(matrix=build_rotation(*rotation_vector_rad)).centered()
    y_m = rail_y_m + mesh.compute_size()[1] / 2 + random.uniform(0, 0.2)
    x_m = rail_x_m + random.normal(0, 0.08)
    z_m = rail_z_m - random.uniform(-0.03, 0.12)
    return mesh.transformed((x_m, y_m, z_m))


def build_cable(random: Generator, material_bank: MaterialBank, length_m: float) -> Mesh:
    """Build a sinusoidal cable in the xy plane that spans `length_m` along x, centred on the origin."""
    amplitude_m = 0.06
    length_fractions = np.linspace(-0.5, 0.5, 30)
    phase_span_rad = random.uniform(3, 14)
    phase_offset_rad = random.uniform(0, 7)
    y_m = amplitude_m * np.sin(length_fractions * phase_span_rad + phase_offset_rad)
    path_m = np.c_[length_fractions * length_m, y_m, np.zeros_like(y_m)]
    radius_m = random.uniform(0.002, 0.006)
    return build_tube(path_m, radius_m, material_bank.sample_plain())


def build_cell_frame(random: Generator, material_bank: MaterialBank, clearance_m: np.ndarray, base_z_m: float) -> Mesh:
    """Build aluminium posts, rails, brackets and cables outside `clearance_m`, standing on z = `base_z_m`."""
    is_metal = random.random() < CELL_FRAME_METAL_PROBABILITY
    material = material_bank.sample_metal() if is_metal else material_bank.sample_plain()
    width_m = random.uniform(0.02, 0.06)
    back_corners = CORNERS[[1, 3]]
    post_positions_m = back_corners * (clearance_m + width_m + random.uniform(0, 0.15, 2))
    post_count = random.integers(3)
    parts = [
        build_box((width_m, width_m, CELL_POST_HEIGHT_M), material, (*position_m, base_z_m + CELL_POST_HEIGHT_M / 2))
        for position_m in post_positions_m[:post_count]
    ]
    rail_z_m = base_z_m + width_m / 2
    for _ in range(random.integers(1, 7)):
        side_index = int(random.integers(4))
        _, min_distance_m = get_side_extents(clearance_m, side_index)
        y_m = min_distance_m + width_m + random.uniform(0, 0.2)
        bracket_material = material_bank.sample_plain()
        bracket_x_m = random.normal(0, 0.3)
        if random.random() < CELL_FRAME_RAIL_PROBABILITY:
            rail = build_box((CELL_RAIL_LENGTH_M, width_m, width_m), material, (0, y_m, rail_z_m))
            bracket = build_box((0.04, width_m * 1.3, width_m * 1.3), bracket_material, (bracket_x_m, y_m, rail_z_m))
            part = merge_meshes([rail, bracket])
        else:
            cable = build_cable(random, material_bank, CELL_RAIL_LENGTH_M)
            part = cable.transformed((0, y_m + 0.05, base_z_m + 0.004))
        parts.append(_rotate_to_side(part, side_index))
    return merge_meshes(parts)


def build_gripper(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build a two-finger or a suction gripper that points along +z, with its tip at the origin."""
    housing_material = _sample_gray_material(random, material_bank, 15, 220)
    has_metal_tip = random.random() < GRIPPER_METAL_TIP_PROBABILITY
    tip_material = material_bank.sample_metal() if has_metal_tip else material_bank.sample_plain()
    length_m, half_opening_m = random.uniform((0.05, 0.01), (0.13, 0.06))
    wrist_radius_m = random.uniform(0.03, 0.045)
    palm_centre_m = (0, 0, -length_m - 0.03)
    wrist = build_cylinder(wrist_radius_m, (0, 0, -length_m - 0.25), palm_centre_m, housing_material)
    if random.random() < GRIPPER_SUCTION_PROBABILITY:
        stem = build_cylinder(0.009, (0, 0, -length_m - 0.04), (0, 0, 0), tip_material)
        suction_cup = build_cylinder(0.018, (0, 0, -0.015), (0, 0, 0.002), material_bank.sample_plain())
        return merge_meshes([wrist, stem, suction_cup])

    palm = build_superellipsoid((2 * half_opening_m + 0.06, 0.05, 0.07), housing_material, power=6, steps=5)
    parts = [wrist, palm.transformed(palm_centre_m)]
    for x_m in (-half_opening_m, half_opening_m):
        fingertip = build_box((0.01, 0.022, length_m * 0.6), tip_material, (x_m, 0, -length_m * 0.3))
        link_start_m = (x_m * 1.2, 0, -length_m * 0.5)
        link_end_m = (x_m * 0.6 + np.sign(x_m) * 0.02, 0, -length_m)
        parts += [fingertip, build_cylinder(0.012, link_start_m, link_end_m, housing_material, sides=8)]
    return merge_meshes(parts)


def build_jaws(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build the two jaws of an open gripper, which extend from y = 0 along +y and may end in suction cups."""
    jaw_material = _sample_gray_material(random, material_bank, 10, 200)
    cup_material = material_bank.sample_plain()
    size_m = random.uniform((0.015, 0.2, 0.01), (0.06, 0.2, 0.04))
    half_opening_m = random.uniform(0.03, 0.06)
    parts = [build_box(size_m, jaw_material, size_m * (0.5, 0.5, 0), tile=0.1)]
    if random.random() < JAW_SUCTION_PROBABILITY:
        cup_x_m = size_m[0] / 2
        cup_length_m = random.uniform(0.005, 0.02)
        parts.append(build_cylinder(0.009, (cup_x_m, 0, 0), (cup_x_m, -cup_length_m, 0), cup_material))
    jaw = merge_meshes(parts)
    return merge_meshes([jaw.transformed((sign * half_opening_m, 0, 0), np.diag([sign, 1.0, 1])) for sign in (-1, 1)])


def build_joints(random: Generator, material_bank: MaterialBank) -> Mesh:
    """Build one or two rounded robot joints near the origin, whose links extend along +y."""
    housing_material = _sample_gray_material(random, material_bank, 40, 235)
    cap_material = material_bank.sample_plain()
    radius_m = random.uniform(0.035, 0.09)
    size_m = radius_m * random.uniform(2, 2.8, 3)
    parts = [build_superellipsoid(size_m, housing_material, power=random.uniform(2, 4), steps=6)]
    band_size_m = size_m * random.permutation([1.04, 1.04, random.uniform(0.08, 0.3)])
    band_material = material_bank.sample_metal()
    if random.random() < JOINT_BAND_PROBABILITY:
        parts.append(build_superellipsoid(band_size_m, band_material, power=2.5, steps=6))
    link_end_m = (random.normal(0, 0.15), 0.5, random.normal(0, 0.1))
    parts.append(build_cylinder(radius_m * 0.8, (0, 0, 0), link_end_m, housing_material))
    cap_end_m = radius_m * random.uniform((-1, -0.5, -1.3), (1, 0.5, -0.8))
    parts.append(build_cylinder(radius_m * 0.7, (0, 0, 0), cap_end_m, cap_material))
    joint = merge_meshes(parts)

    offset_x_m = random.uniform(0.06, 0.2) * random.choice([-1, 1])
    joint_count = random.integers(1, 3)
    return merge_meshes([joint.transformed((x_m, radius_m, 0)) for x_m in (offset_x_m, -offset_x_m)[:joint_count]])


def build_arm(random: Generator, material_bank: MaterialBank, clearance_m: np.ndarray) -> Mesh:
    """Build an articulated arm whose base is outside `clearance_m`, with its gripper above the workspace."""
    azimuth_rad = random.uniform(-0.4, 3.5)
    radius_m = random.uniform(0.035, 0.06)
    radial_axis = np.array([np.cos(azimuth_rad), np.sin(azimuth_rad), 0])
    joint_axis = np.array([-np.sin(azimuth_rad), np.cos(azimuth_rad), 0])
    base_m = radial_axis * (np.hypot(*clearance_m) + random.uniform(0.08, 0.3))
    tip_m = base_m * random.uniform(0.2, 0.8) + joint_axis * random.normal(0, 0.1)
    tip_m[2] = random.uniform(0.15, 0.35)
    approach_direction = np.array([*random.normal(0, 0.3, 2), -1])
    wrist_m = tip_m - 0.3 * approach_direction / np.linalg.norm(approach_direction)
    shoulder_m = base_m + 0.16 * Z_AXIS
    elbow_m = (base_m + wrist_m) / 2 + radial_axis * 0.15 + (0, 0, 0.3)

    is_metal = random.random() < ARM_METAL_PROBABILITY
    link_material = material_bank.sample_metal() if is_metal else material_bank.sample_plain()
    joint_material = material_bank.sample_plain()
    pedestal = build_cylinder(radius_m * 1.6, base_m - 0.8 * Z_AXIS, base_m + 0.025 * Z_AXIS, link_material, sides=20)
    parts = [pedestal]
    half_joint_m = joint_axis * radius_m * 1.6
    for start_m, end_m in pairwise([base_m, shoulder_m, elbow_m, wrist_m]):
        parts.append(build_cylinder(radius_m, start_m, end_m, link_material))
        parts.append(build_cylinder(radius_m * 1.25, end_m - half_joint_m, end_m + half_joint_m, joint_material))
    gripper = build_gripper(random, material_bank)
    return merge_meshes([*parts, gripper.transformed(tip_m, build_frame_along(approach_direction))])
