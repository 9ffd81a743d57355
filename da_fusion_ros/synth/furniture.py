"""Tables, totes and racks, in metres. The support surface is at z = 0, and a rack opens towards -y.

`half_extent_m` is the (2,) half size of the support surface along x and y. Where a material is chosen by several
probabilities in turn, each is conditional on the previous ones having failed.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.materials import DEPTH_RETURN, MIRROR, MaterialBank
from da_fusion_ros.synth.mesh import (
    Mesh,
    build_box,
    build_cylinder,
    build_lathe,
    build_rotation,
    build_surface,
    merge_meshes,
)

CORNERS = np.array([(x, y) for x in (-1, 1) for y in (-1, 1)])
"""(4, 2) signs of x and y at the corners of a rectangle."""
MIN_TILE_SIZE_M = 0.15
MAX_TILE_SIZE_M = 1.4

TABLE_ROUND_PROBABILITY = 0.15
TABLE_MATCHING_EDGE_PROBABILITY = 0.6
TABLE_SLOTTED_PROBABILITY = 0.08

LINER_GRID_SIZE = 9
LINER_PATTERNED_PROBABILITY = 0.6
LINER_BORDERLESS_PROBABILITY = 0.5
LINING_OMIT_FLOOR_PROBABILITY = 0.15
LINING_BACK_PROBABILITY = 0.8

CARDBOARD_MAX_FLARE = 0.03
TOTE_CARDBOARD_PROBABILITY = 0.5
TOTE_PLAIN_PROBABILITY = 0.8
TOTE_REFLECTIVE_PROBABILITY = 0.3
TOTE_HAND_HOLE_PROBABILITY = 0.4
TOTE_LINER_PROBABILITY = 0.12
TOTE_CORNER_VERTEX_COUNT = 5

SHELF_METAL_BOARD_PROBABILITY = 0.35
SHELF_MATCHING_WALL_PROBABILITY = 0.4
SHELF_WOOD_WALL_PROBABILITY = 0.5
SHELF_MATCHING_TRIM_PROBABILITY = 0.4
SHELF_METAL_TRIM_PROBABILITY = 0.5
SHELF_TRIM_PROBABILITY = 0.55
"""Applies independently to the lip, the fascia and the post trim."""
SHELF_BACK_PANEL_PROBABILITY = 0.85
SHELF_DIVIDER_PROBABILITY = 0.8
SHELF_TAG_PROBABILITY = 0.45
SHELF_VERTICAL_SEAM_PROBABILITY = 0.6
SHELF_LINING_PROBABILITY = 0.3

CUBBY_METAL_BOARD_PROBABILITY = 0.6
CUBBY_WOOD_DIVIDER_PROBABILITY = 0.6
CUBBY_PLAIN_DIVIDER_PROBABILITY = 0.6
CUBBY_CARDBOARD_DIVIDER_PROBABILITY = 0.35
CUBBY_POLISHED_BOARD_PROBABILITY = 0.4
CUBBY_TAB_PROBABILITY = 0.65
CUBBY_MATCHING_BACK_PROBABILITY = 0.7
CUBBY_LINING_PROBABILITY = 0.36
CUBBY_POST_PROBABILITY = 0.35
CUBBY_METAL_POST_PROBABILITY = 0.6
CUBBY_COLUMN_COUNT = 5
CUBBY_BOARD_THICKNESS_M = 0.01
CARDBOARD_RGB = (175, 130, 95)


@dataclass(frozen=True, eq=False)
class _ToteShape:
    half_extent_m: np.ndarray
    height_m: float
    flare: float
    """Outward displacement of the wall per unit of height."""
    rim_width_m: float
    rim_height_m: float
    corner_radius_m: float
    ledge_width_m: float
    ledge_z_m: float

    @property
    def top_offset_m(self) -> float:
        """Outward displacement of the wall's upper edge from its lower edge."""
        return self.flare * self.height_m + self.ledge_width_m


@dataclass(frozen=True, eq=False)
class _RackLayout:
    half_extent_m: np.ndarray
    height_m: float
    """Clear height of one compartment."""
    board_thickness_m: float
    divider_thickness_m: float
    tile_size_m: float

    @property
    def depth_m(self) -> float:
        return 2 * self.half_extent_m[1]

    @property
    def column_pitch_m(self) -> float:
        return 2 * self.half_extent_m[0] + self.divider_thickness_m

    @property
    def row_pitch_m(self) -> float:
        return self.height_m + self.board_thickness_m


def sample_tile_size(random: Generator) -> float:
    """Return a log-uniform edge length, in metres, of the area that one copy of a texture covers."""
    return float(np.exp(random.uniform(np.log(MIN_TILE_SIZE_M), np.log(MAX_TILE_SIZE_M))))


def build_table(random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray, height_m: float) -> Mesh:
    """Build a round table on a column, or a rectangular one on four legs, that extends down to z = -`height_m`."""
    top_material = material_bank.sample_fixture_material()
    frame_material = material_bank.sample_plain()
    thickness_m = random.uniform(0.015, 0.05)
    if random.random() < TABLE_ROUND_PROBABILITY:
        radius_m = float(np.hypot(*half_extent_m)) * 0.85
        profile_m = [(0, 0), (radius_m - 0.004, 0), (radius_m, -0.004), (radius_m, -thickness_m)]
        disc = build_lathe(profile_m, top_material, sides=48, flat=True)
        column = build_cylinder(0.04, (0, 0, -height_m), (0, 0, -0.01), frame_material)
        return merge_meshes([disc, column])

    edge_material = top_material if random.random() < TABLE_MATCHING_EDGE_PROBABILITY else frame_material
    face_materials = np.array([edge_material, edge_material, top_material])
    top_size_m = (*(2 * half_extent_m), thickness_m)
    parts = [build_box(top_size_m, face_materials, (0, 0, -thickness_m / 2), sample_tile_size(random))]
    for leg_xy_m in CORNERS * (half_extent_m - 0.05):
        parts.append(build_box((0.04, 0.04, height_m), frame_material, (*leg_xy_m, -height_m / 2 - 0.01)))
    if random.random() < TABLE_SLOTTED_PROBABILITY:
        parts += _build_table_slots(random, material_bank, half_extent_m)
    return merge_meshes(parts)


def _build_table_slots(random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray) -> list[Mesh]:
    """Build dark strips along y that resemble the slots of a machine table."""
    material = material_bank.sample_plain(np.full(3, 40.0))
    pitch_m = random.uniform(0.025, 0.1)
    size_m = (0.006, 2 * half_extent_m[1], 0.0004)
    positions_x_m = np.arange(-half_extent_m[0] + 0.02, half_extent_m[0], pitch_m)
    return [build_box(size_m, material, (x_m, 0, 0)) for x_m in positions_x_m]


def build_liner(
    random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray, curl_m: float, fold_height_m: float = 0.0
) -> Mesh:
    """Build a mat, a cloth or a printed sheet whose edges rise by up to `curl_m`, and folds by `fold_height_m`."""
    coordinates = np.linspace(-1, 1, LINER_GRID_SIZE)
    x_fraction, y_fraction = np.meshgrid(coordinates, coordinates)
    x_curl, y_curl = random.random(2)
    z_m = 0.0012 + curl_m * (x_curl * x_fraction**6 + y_curl * y_fraction**6)
    if fold_height_m:
        fold_fractions = np.repeat(random.random(LINER_GRID_SIZE // 2 + 1) ** 2, 2)
        first_index = random.integers(2)
        z_m += fold_height_m * fold_fractions[first_index : first_index + LINER_GRID_SIZE]
    is_patterned = random.random() < LINER_PATTERNED_PROBABILITY
    material = material_bank.sample_patterned() if is_patterned else material_bank.sample_fixture_material()
    sheet = build_surface(np.stack([x_fraction * half_extent_m[0], y_fraction * half_extent_m[1], z_m], -1), material)
    if random.random() < LINER_BORDERLESS_PROBABILITY:
        return sheet
    border = replace(sheet, materials=material_bank.sample_plain(np.full(3, 235.0))[None])
    return merge_meshes([border, sheet.transformed((0, 0, 0.001), np.diag([0.94, 0.94, 1]))])


def build_tote(
    random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray, height_m: float, flare: float
) -> Mesh:
    """Build a moulded tote with a rim, ribs and an embossed floor, or a cardboard box with flaps.

    `flare` is the outward displacement of the walls per unit of height.
    """
    is_cardboard = flare < CARDBOARD_MAX_FLARE and random.random() < TOTE_CARDBOARD_PROBABILITY
    material = _sample_tote_material(random, material_bank, is_cardboard)
    shape = _sample_tote_shape(random, half_extent_m, height_m, flare, is_cardboard)
    tile_size_m = sample_tile_size(random)
    floor_size_m = (*(2 * half_extent_m - shape.corner_radius_m / 2), 0.002)
    parts = [_build_tote_wall(shape, material, tile_size_m), build_box(floor_size_m, material, tile=tile_size_m)]

    # Both variants sample all of these, so a seed's scene depends on their order.
    rib_count = int(random.choice([0, 0, 2, 4, 9]))
    rib_section_m = random.uniform((0.004, 0.004), (0.04, 0.02))
    hand_hole_material = None
    if random.random() < TOTE_HAND_HOLE_PROBABILITY:
        hand_hole_material = material_bank.sample_plain(np.full(3, random.uniform(10, 120)))
    flap_angle_rad = random.uniform(0.3, 2.2)
    for side_index in range(4):
        if is_cardboard:
            angle_rad = flap_angle_rad * random.uniform(0.8, 1.2)
            details = [_build_flap(shape, side_index, angle_rad, material, tile_size_m)]
        else:
            details = _build_wall_details(shape, side_index, rib_count, rib_section_m, material, hand_hole_material)
        parts += [detail.transformed(matrix=build_rotation(z=side_index * np.pi / 2)) for detail in details]

    embossing_count = random.integers(5)
    if not is_cardboard:
        for _ in range(embossing_count):
            parts += _build_floor_embossing(random, half_extent_m, material, tile_size_m)
    if random.random() < TOTE_LINER_PROBABILITY:
        liner = build_liner(random, material_bank, half_extent_m * random.uniform(0.85, 1), curl_m=0.0)
        parts.append(liner.transformed((0, 0, 0.003)))
    return merge_meshes(parts)


def _sample_tote_material(random: Generator, material_bank: MaterialBank, is_cardboard: bool) -> np.ndarray:
    if is_cardboard:
        material = material_bank.sample_wood()
    elif random.random() < TOTE_PLAIN_PROBABILITY:
        material = material_bank.sample_plain()
    else:
        material = material_bank.sample_fixture_material()
    if random.random() < TOTE_REFLECTIVE_PROBABILITY and not is_cardboard:
        material[[MIRROR, DEPTH_RETURN]] = random.uniform((0.03, 0.45), (0.25, 1))
    return material


def _sample_tote_shape(
    random: Generator, half_extent_m: np.ndarray, height_m: float, flare: float, is_cardboard: bool
) -> _ToteShape:
    if is_cardboard:
        rim_width_m = 0.004
        rim_height_m = 0.004
        corner_radius_m = 0.002
        ledge_width_m = 0.0
    else:
        rim_width_m = random.uniform(0.005, 0.035)
        rim_height_m = random.uniform(0.005, 0.03)
        corner_radius_m = random.uniform(0.005, 0.04)
        ledge_width_m = float(random.choice([0, 0, 0.012]))
    ledge_z_m = height_m * random.uniform(0.6, 0.85)
    return _ToteShape(
        half_extent_m, height_m, flare, rim_width_m, rim_height_m, corner_radius_m, ledge_width_m, ledge_z_m
    )


def _build_tote_profile(shape: _ToteShape) -> list[tuple[float, float]]:
    """Return the wall's cross-section as (outward offset, z) in metres: up the inside, over the rim, and down."""
    ledge_offset_m = shape.flare * shape.ledge_z_m
    rim_offset_m = shape.top_offset_m + shape.rim_width_m
    rim_bottom_m = shape.height_m - shape.rim_height_m
    return [
        (-0.02, 0.001),
        (-0.008, 0.001),
        (0, 0.008),
        (ledge_offset_m, shape.ledge_z_m),
        (ledge_offset_m + shape.ledge_width_m, shape.ledge_z_m + 0.002),
        (shape.top_offset_m, shape.height_m - 0.002),
        (shape.top_offset_m + 0.002, shape.height_m),
        (rim_offset_m, shape.height_m),
        (rim_offset_m + 0.001, shape.height_m - 0.002),
        (rim_offset_m + 0.001, rim_bottom_m),
        (shape.top_offset_m + 0.004, rim_bottom_m),
        (0.006, 0),
    ]


def _build_tote_wall(shape: _ToteShape, material: np.ndarray, tile_size_m: float) -> Mesh:
    """Sweep the wall's cross-section around a rectangle with rounded corners."""
    angles_rad = (np.arange(4)[:, None] + np.linspace(0, 1, TOTE_CORNER_VERTEX_COUNT)).ravel() * np.pi / 2
    normals = np.c_[np.cos(angles_rad), np.sin(angles_rad)]
    counterclockwise_corners = CORNERS[[3, 1, 0, 2]]
    corner_centres_m = counterclockwise_corners * (shape.half_extent_m - shape.corner_radius_m)
    arc_centres_m = np.repeat(corner_centres_m, TOTE_CORNER_VERTEX_COUNT, axis=0)
    rings_m = []
    for offset_m, z_m in _build_tote_profile(shape):
        radius_m = max(shape.corner_radius_m + offset_m, 0)
        ring_m = np.c_[arc_centres_m + normals * radius_m, np.full(len(normals), z_m)]
        rings_m.append(np.concatenate([ring_m, ring_m[:1]]))
    wall = build_surface(np.array(rings_m), material)
    # Adding the height to x and y unfolds the walls into the floor's plane, so that the texture is not stretched.
    xy_m = wall.vertices[:, :2]
    unfolded_xy_m = xy_m + wall.vertices[:, 2:] * np.sign(xy_m)
    return replace(wall, uv=unfolded_xy_m / tile_size_m)


def get_side_extents(half_extent_m: np.ndarray, side_index: int) -> tuple[float, float]:
    """Return the half length of a rectangle's side and its distance from the centre.

    Side 0 faces +y, and each next side is rotated by 90 degrees about z.
    """
    parallel_axis = side_index % 2
    return half_extent_m[parallel_axis], half_extent_m[1 - parallel_axis]


def _build_flap(shape: _ToteShape, side_index: int, angle_rad: float, material: np.ndarray, tile_size_m: float) -> Mesh:
    """Build the flap of a side, facing +y, and folded outwards from the vertical by `angle_rad`."""
    half_length_m, distance_m = get_side_extents(shape.half_extent_m, side_index)
    flap_height_m = shape.half_extent_m.min()
    flap = build_box((2 * half_length_m, 0.004, flap_height_m), material, (0, 0, flap_height_m / 2), tile_size_m)
    return flap.transformed((0, distance_m + shape.top_offset_m, shape.height_m), build_rotation(x=-angle_rad))


def _build_wall_details(
    shape: _ToteShape,
    side_index: int,
    rib_count: int,
    rib_section_m: np.ndarray,
    rib_material: np.ndarray,
    hand_hole_material: np.ndarray | None,
) -> list[Mesh]:
    """Build the ribs of a side, facing +y. Odd sides also get a patch that resembles a hand hole or a label."""
    half_length_m, distance_m = get_side_extents(shape.half_extent_m, side_index)
    rib_size_m = (*rib_section_m, shape.ledge_z_m)
    positions_x_m = np.linspace(-half_length_m, half_length_m, rib_count + 2)[1:-1]
    details = [build_box(rib_size_m, rib_material, (x_m, 0, shape.ledge_z_m / 2)) for x_m in positions_x_m]
    if hand_hole_material is not None and side_index % 2 == 1:
        size_m = (0.09, 0.003 + 2 * shape.ledge_width_m, 0.028)
        details.append(build_box(size_m, hand_hole_material, (0, shape.ledge_width_m, shape.height_m * 0.8)))
    tilt = build_rotation(x=-np.arctan(shape.flare))
    return [detail.transformed((0, distance_m, 0), tilt) for detail in details]


def _build_floor_embossing(
    random: Generator, half_extent_m: np.ndarray, material: np.ndarray, tile_size_m: float
) -> list[Mesh]:
    """Build four raised rectangles, mirrored about the x and y axes."""
    size_m = half_extent_m * random.uniform(0.15, 1, 2) ** random.permutation([1, 3])
    centre_m = random.uniform(0, half_extent_m - size_m / 2)
    rectangles = []
    for signs in CORNERS:
        thickness_m = random.uniform(0.003, 0.007)
        rectangles.append(build_box((*size_m, thickness_m), material, (*(signs * centre_m), 0), tile_size_m))
    return rectangles


def _build_lining(
    random: Generator, material_bank: MaterialBank, layout: _RackLayout, max_curl_m: float, fold_height_m: float
) -> Mesh:
    """Build a liner on a compartment's floor, one that leans against its back, or both."""
    floor_half_extent_m = layout.half_extent_m * random.uniform(0.8, 1, 2)
    floor_curl_m = random.uniform(0, max_curl_m)
    floor_liner = build_liner(random, material_bank, floor_half_extent_m, floor_curl_m, fold_height_m / 6)

    back_half_extent_m = np.array([layout.half_extent_m[0], layout.height_m / 2]) * random.uniform(0.75, 1, 2)
    back_curl_m = random.uniform(0, 0.02)
    back_liner = build_liner(random, material_bank, back_half_extent_m, back_curl_m, fold_height_m)
    tilt_rad = random.uniform(0, 0.25)
    back_y_m = layout.half_extent_m[1] - 0.004 - tilt_rad * layout.height_m / 2
    back_liner = back_liner.transformed((0, back_y_m, layout.height_m * 0.45), build_rotation(x=np.pi / 2 - tilt_rad))

    liners = []
    if random.random() >= LINING_OMIT_FLOOR_PROBABILITY:
        liners.append(floor_liner)
    if random.random() < LINING_BACK_PROBABILITY:
        liners.append(back_liner)
    return merge_meshes(liners or [floor_liner, back_liner])


def build_shelf(
    random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray, height_m: float
) -> tuple[Mesh, list[np.ndarray]]:
    """Return a rack of 3 x 3 compartments, and the (3,) floor centres of the eight around the one at the origin."""
    board_material, wall_material, trim_material = _sample_shelf_materials(random, material_bank)
    layout = _RackLayout(
        half_extent_m,
        height_m,
        board_thickness_m=random.uniform(0.004, 0.03),
        divider_thickness_m=random.uniform(0.003, 0.022),
        tile_size_m=sample_tile_size(random),
    )
    trim_sizes_m = random.uniform(0.005, (0.03, 0.06, 0.07))
    has_trim = random.random(3) < SHELF_TRIM_PROBABILITY
    lip_height_m, fascia_height_m, post_trim_width_m = np.where(has_trim, trim_sizes_m, 0.0)

    parts = []
    if random.random() < SHELF_BACK_PANEL_PROBABILITY:
        size_m = (3 * layout.column_pitch_m, 0.01, 3 * layout.row_pitch_m)
        parts.append(build_box(size_m, wall_material, (0, half_extent_m[1] + 0.005, height_m / 2), layout.tile_size_m))
    parts += _build_shelf_boards(layout, board_material, trim_material, lip_height_m, fascia_height_m)
    post_material = trim_material if post_trim_width_m > 0 else wall_material
    parts += _build_shelf_uprights(random, material_bank, layout, wall_material, post_material, post_trim_width_m)
    parts += [_build_back_strip(random, layout, trim_material) for _ in range(random.integers(4))]

    pitch_m = np.array([layout.column_pitch_m, 0, layout.row_pitch_m])
    neighbor_origins_m = [
        pitch_m * (column, 0, row) for column in (-1, 0, 1) for row in (-1, 0, 1) if (column, row) != (0, 0)
    ]
    if random.random() < SHELF_LINING_PROBABILITY:
        lining = _build_lining(random, material_bank, layout, max_curl_m=0.03, fold_height_m=0)
        parts += [lining.transformed(origin_m) for origin_m in [np.zeros(3), *neighbor_origins_m]]
    return merge_meshes(parts), neighbor_origins_m


def _sample_shelf_materials(
    random: Generator, material_bank: MaterialBank
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the materials of the boards, the walls and the trim."""
    is_metal = random.random() < SHELF_METAL_BOARD_PROBABILITY
    board_material = material_bank.sample_metal() if is_metal else material_bank.sample_fixture_material()
    if random.random() < SHELF_MATCHING_WALL_PROBABILITY:
        wall_material = board_material
    elif random.random() < SHELF_WOOD_WALL_PROBABILITY:
        wall_material = material_bank.sample_wood()
    else:
        wall_material = material_bank.sample_fixture_material()
    if random.random() < SHELF_MATCHING_TRIM_PROBABILITY:
        trim_material = board_material
    elif random.random() < SHELF_METAL_TRIM_PROBABILITY:
        trim_material = material_bank.sample_metal()
    else:
        trim_material = material_bank.sample_plain()
    return board_material, wall_material, trim_material


def _build_shelf_boards(
    layout: _RackLayout,
    board_material: np.ndarray,
    trim_material: np.ndarray,
    lip_height_m: float,
    fascia_height_m: float,
) -> list[Mesh]:
    """Build four boards, each with a front edge that extends `lip_height_m` above it and `fascia_height_m` below."""
    width_m = 3 * layout.column_pitch_m
    board_size_m = (width_m, layout.depth_m, layout.board_thickness_m)
    edge_height_m = lip_height_m + fascia_height_m + layout.board_thickness_m
    parts = []
    for z_m in np.arange(-1, 3) * layout.row_pitch_m:
        board_centre_m = (0, 0, z_m - layout.board_thickness_m / 2)
        parts.append(build_box(board_size_m, board_material, board_centre_m, layout.tile_size_m))
        edge_centre_m = (0, -layout.half_extent_m[1] - 0.002, z_m + lip_height_m - edge_height_m / 2)
        parts.append(build_box((width_m, 0.004, edge_height_m), trim_material, edge_centre_m, layout.tile_size_m))
    return parts


def _build_shelf_uprights(
    random: Generator,
    material_bank: MaterialBank,
    layout: _RackLayout,
    divider_material: np.ndarray,
    post_material: np.ndarray,
    post_trim_width_m: float,
) -> list[Mesh]:
    """Build four front posts, with optional dividers behind them and optional tags (brackets, pads or labels)."""
    has_dividers = random.random() < SHELF_DIVIDER_PROBABILITY
    tag_material = material_bank.sample_object_material()
    tag_size_m = random.uniform((0.02, 0.002, 0.02), (0.08, 0.02, 0.12))
    has_tags = random.random() < SHELF_TAG_PROBABILITY
    divider_size_m = (layout.divider_thickness_m, layout.depth_m, 3 * layout.row_pitch_m)
    post_size_m = (layout.divider_thickness_m + post_trim_width_m, 0.02, 3 * layout.row_pitch_m)
    front_y_m = -layout.half_extent_m[1]
    centre_z_m = layout.height_m / 2
    parts = []
    for x_m in (np.arange(4) - 1.5) * layout.column_pitch_m:
        if has_dividers:
            parts.append(build_box(divider_size_m, divider_material, (x_m, 0, centre_z_m), layout.tile_size_m))
        parts.append(build_box(post_size_m, post_material, (x_m, front_y_m, centre_z_m), layout.tile_size_m))
        if has_tags:
            for z_m in (0, layout.row_pitch_m):
                parts.append(build_box(tag_size_m, tag_material, (x_m, front_y_m - 0.012, z_m - tag_size_m[2] / 3)))
    return parts


def _build_back_strip(random: Generator, layout: _RackLayout, material: np.ndarray) -> Mesh:
    """Build a vertical seam or a horizontal rail on the back of the central compartment."""
    if random.random() < SHELF_VERTICAL_SEAM_PROBABILITY:
        size_m = (random.uniform(0.003, 0.02), 0.006, layout.height_m)
    else:
        size_m = (3 * layout.column_pitch_m, 0.006, 0.01)
    x_m = random.uniform(-layout.half_extent_m[0], layout.half_extent_m[0])
    z_m = layout.height_m * random.uniform(0.5, 0.8)
    return build_box(size_m, material, (x_m, layout.half_extent_m[1], z_m))


def build_cubbies(
    random: Generator, material_bank: MaterialBank, half_extent_m: np.ndarray, height_m: float
) -> tuple[Mesh, list[np.ndarray]]:
    """Return three shelves with thin dividers, and the (3,) floor centres of the left and right compartments."""
    board_material, divider_material = _sample_cubby_materials(random, material_bank)
    divider_thickness_m = random.uniform(0.002, 0.007)
    lip_height_m = random.uniform(0, 0.025)
    fascia_height_m = random.uniform(0.01, 0.06)
    setback_m = random.uniform(0, 0.04)
    layout = _RackLayout(
        half_extent_m, height_m, CUBBY_BOARD_THICKNESS_M, divider_thickness_m, sample_tile_size(random)
    )
    pitch_m = layout.column_pitch_m

    parts = _build_cubby_board(layout, board_material, lip_height_m, fascia_height_m)
    parts += _build_cubby_panels(random, material_bank, layout, divider_material, setback_m)
    if random.random() < CUBBY_LINING_PROBABILITY:
        fold_height_m = max(0, random.uniform(-0.03, 0.12))
        lining = _build_lining(random, material_bank, layout, max_curl_m=0.13, fold_height_m=fold_height_m)
        parts += [lining.transformed((x_m, 0, 0)) for x_m in (-pitch_m, 0, pitch_m)]
    if random.random() < CUBBY_POST_PROBABILITY:
        post = _build_slotted_post(random, material_bank, layout.row_pitch_m)
        post_x_m = random.choice([-1, 1]) * (half_extent_m[0] + post.compute_size()[0] / 3)
        parts.append(post.transformed((post_x_m, -half_extent_m[1] - 0.006, 0)))
    shelf = merge_meshes(parts)
    rack = merge_meshes([shelf.transformed((0, 0, row * layout.row_pitch_m)) for row in (-1, 0, 1)])
    return rack, [np.array([x_m, 0, 0]) for x_m in (-pitch_m, pitch_m)]


def _sample_cubby_materials(random: Generator, material_bank: MaterialBank) -> tuple[np.ndarray, np.ndarray]:
    """Return the materials of the boards and the dividers."""
    is_metal = random.random() < CUBBY_METAL_BOARD_PROBABILITY
    board_material = material_bank.sample_metal() if is_metal else material_bank.sample_fixture_material()
    if random.random() < CUBBY_WOOD_DIVIDER_PROBABILITY:
        divider_material = material_bank.sample_wood()
    elif random.random() < CUBBY_PLAIN_DIVIDER_PROBABILITY:
        divider_material = material_bank.sample_plain()
    else:
        divider_material = board_material.copy()
    if random.random() < CUBBY_CARDBOARD_DIVIDER_PROBABILITY:
        brightness = random.uniform(0.7, 1.2)
        divider_material = material_bank.sample_plain(brightness * random.normal(CARDBOARD_RGB, 7))
    if random.random() < CUBBY_POLISHED_BOARD_PROBABILITY:
        # A polished board returns almost no depth, so the depth image shows no surface under dividers and objects.
        board_material[DEPTH_RETURN] = random.uniform(0, 0.2)
    return board_material, divider_material


def _build_cubby_board(
    layout: _RackLayout, material: np.ndarray, lip_height_m: float, fascia_height_m: float
) -> list[Mesh]:
    """Build a board, and a front edge from z = -`fascia_height_m` to z = `lip_height_m`."""
    width_m = CUBBY_COLUMN_COUNT * layout.column_pitch_m
    board_size_m = (width_m, layout.depth_m, layout.board_thickness_m)
    edge_size_m = (width_m, 0.004, lip_height_m + fascia_height_m)
    edge_centre_m = (0, -layout.half_extent_m[1] - 0.002, (lip_height_m - fascia_height_m) / 2)
    return [
        build_box(board_size_m, material, (0, 0, -layout.board_thickness_m / 2), layout.tile_size_m),
        build_box(edge_size_m, material, edge_centre_m, layout.tile_size_m),
    ]


def _build_cubby_panels(
    random: Generator, material_bank: MaterialBank, layout: _RackLayout, material: np.ndarray, setback_m: float
) -> list[Mesh]:
    """Build one shelf's back panels, and dividers that start `setback_m` behind its front edge, with optional tabs."""
    divider_height_m, back_height_m = layout.height_m * np.minimum(1, random.uniform(0.6, 2, 2))
    tab_size_m = random.uniform((0.02, 0.02, 0.002), (0.06, 0.07, 0.004))
    has_tabs = random.random() < CUBBY_TAB_PROBABILITY
    has_matching_back = random.random() < CUBBY_MATCHING_BACK_PROBABILITY
    back_material = material if has_matching_back else material_bank.sample_fixture_material()
    back_gap_m = random.uniform(0, 0.008)
    back_offset_m = random.uniform(0, layout.column_pitch_m)

    divider_size_m = (layout.divider_thickness_m, layout.depth_m - setback_m, divider_height_m)
    divider = build_box(divider_size_m, material, (0, setback_m / 2, divider_height_m / 2), layout.tile_size_m)
    back_size_m = (layout.column_pitch_m - back_gap_m, layout.divider_thickness_m, back_height_m)
    back_y_m = layout.half_extent_m[1] + layout.divider_thickness_m
    parts = []
    for x_m in (np.arange(CUBBY_COLUMN_COUNT + 1) - CUBBY_COLUMN_COUNT / 2) * layout.column_pitch_m:
        tilt_rad = random.normal(0, 0.015)
        parts.append(divider.transformed((x_m, 0, 0), build_rotation(y=tilt_rad)))
        back_centre_m = (x_m + back_offset_m, back_y_m, back_height_m / 2)
        parts.append(build_box(back_size_m, back_material, back_centre_m, layout.tile_size_m))
        if has_tabs:
            lift_rad = random.uniform(0, 0.6)
            x_sign = random.choice([-1.0, 1])
            tab = build_box(tab_size_m, material, tab_size_m / 2).transformed(matrix=build_rotation(y=-lift_rad))
            parts.append(tab.transformed((x_m, setback_m - layout.half_extent_m[1], 0), np.diag([x_sign, 1, 1])))
    return parts


def _build_slotted_post(random: Generator, material_bank: MaterialBank, height_m: float) -> Mesh:
    """Build a flat post from z = 0 to z = `height_m`, with patches that resemble slots."""
    is_metal = random.random() < CUBBY_METAL_POST_PROBABILITY
    post_material = material_bank.sample_metal() if is_metal else material_bank.sample_plain()
    slot_material = material_bank.sample_plain()
    post_material[DEPTH_RETURN] *= random.random()
    width_m = random.uniform(0.03, 0.08)
    slot_count = int(random.integers(4, 10))
    slot_width_m = width_m * random.uniform(0.15, 0.4)
    slot_height_m = height_m / slot_count * random.uniform(0.25, 0.6)
    parts = [build_box((width_m, 0.005, height_m), post_material, (0, 0, height_m / 2))]
    for z_m in (np.arange(slot_count) + 0.5) * height_m / slot_count:
        parts.append(build_box((slot_width_m, 0.006, slot_height_m), slot_material, (0, 0, z_m)))
    return merge_meshes(parts)


RACKS = {"shelf": build_shelf, "cubby": build_cubbies}
"""The builder of each scene kind that the camera views from the front."""
