"""Object layouts. Each `arrange_*` function adds about `count` meshes from `sample_mesh` to a pile.

Lengths are in metres. The x axis points right, y points to the back and z points up.
"""

from collections.abc import Callable, Iterable
from itertools import permutations

import numpy as np

from da_fusion_ros.synth.mesh import Mesh, build_rotation
from da_fusion_ros.synth.pile import Pile, sample_resting_pose

type MeshSampler = Callable[[], Mesh]

FLOOR_TOLERANCE_M = 0.002
"""A mesh whose lowest point is at most this high is on the floor."""
UNALIGNED_YAW_RANGE_RAD = 7
SCATTER_ATTEMPT_COUNT = 12

HEAP_ATTEMPT_COUNT = 3
HEAP_ALIGNED_PROBABILITY = 0.1
HEAP_MAX_BOTTOM_Z_M = 0.12

STACK_MAX_ASPECT_RATIO = 2.5
"""Largest ratio of a supporting mesh's top z to its shorter horizontal side."""
STACK_TUMBLE_PROBABILITY = 0.3
STACK_TOLERANCE_M = 0.003
SEARCH_STEP_M = 0.005
"""Spacing of the candidate positions when a mesh is moved until it is clear of its neighbours."""

QUEUE_WIDEST_AT_BACK_PROBABILITY = 0.7
QUEUE_ATTEMPT_COUNT = 30
QUEUE_MAX_GAP_M = 0.08

CROSSED_ON_TOP_PROBABILITY = 0.5
CROSSED_CANDIDATE_COUNT = 5
CROSSED_TARGET_LENGTH_RATIO = 2.8
"""Of the occluded mesh's length to the occluder's, along x."""
CROSSED_TARGET_COVERAGE_RATIO = 1.3
"""Of the occluder's extent to the occluded mesh's, perpendicular to x."""
CROSSED_MAX_ASPECT_RATIO = 4
"""Largest ratio of height to shorter horizontal side that is stable."""
CROSSED_MAX_BOTTOM_Z_M = 0.03

PACKED_IDENTICAL_PROBABILITY = 0.55
PACKED_QUARTER_ROTATION_PROBABILITY = 0.5
PACKED_NEW_MESH_PROBABILITY = 0.7
PACKED_OCCUPIED_PROBABILITY = 0.92
PACKED_SECOND_LAYER_PROBABILITY = 0.4
PACKED_WALL_CLEARANCE_M = 0.005
PACKED_MAX_HEIGHT_M = 0.3

LEANING_MAX_BOTTOM_Z_M = 0.004
LEANING_TILT_RANGE_RAD = (0, 0.45)
PROPPED_TILT_RANGE_RAD = (0.05, 0.42)
PROPPED_BACK_OBJECT_PROBABILITY = 0.7


def _sample_orientation(pile: Pile, mesh: Mesh, upright_probability: float, aligned_probability: float) -> Mesh:
    """Return `mesh` in a resting pose whose yaw is near a multiple of 90 degrees with `aligned_probability`."""
    random = pile.random
    yaw_rad: float = random.normal(0, 0.05) + np.pi / 2 * random.choice([0, 0, 1, 2])
    resting_mesh = sample_resting_pose(random, mesh, upright_probability)
    if random.random() >= aligned_probability:
        yaw_rad = random.random() * UNALIGNED_YAW_RANGE_RAD
    return resting_mesh.transformed(0, build_rotation(z=yaw_rad))


def _place_on_floor(pile: Pile, mesh: Mesh, targets: Iterable[np.ndarray | None]) -> None:
    """Place `mesh` at the first of the (2,) `targets` where the floor is free. None is a random position."""
    positions = [pile.sample_position(mesh, target) for target in targets]
    pile.place_mesh(mesh, positions, tumble=False, max_bottom_z=FLOOR_TOLERANCE_M)


def arrange_scattered(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Place meshes at random free positions on the floor."""
    upright_probability = pile.random.uniform(0.3, 1)
    aligned_probability = pile.random.random() ** 3
    for _ in range(count):
        mesh = _sample_orientation(pile, sample_mesh(), upright_probability, aligned_probability)
        _place_on_floor(pile, mesh, [None] * SCATTER_ATTEMPT_COUNT)


def arrange_heaped(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Drop meshes on each other and let them settle."""
    random = pile.random
    extent_scale = random.uniform(0.5, 1.2)
    upright_probability = random.uniform(0, 0.5)
    for _ in range(count):
        mesh = _sample_orientation(pile, sample_mesh(), upright_probability, HEAP_ALIGNED_PROBABILITY)
        targets = [random.uniform(-pile.extent, pile.extent) * extent_scale for _ in range(HEAP_ATTEMPT_COUNT)]
        positions = [pile.sample_position(mesh, target) for target in targets]
        pile.place_mesh(mesh, positions, tumble=True, max_bottom_z=HEAP_MAX_BOTTOM_Z_M)


def arrange_stacked(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Place each mesh on top of, inside or directly beside an earlier one."""
    random = pile.random
    upright_probability = random.uniform(0.2, 0.9)
    aligned_probability = random.random()
    on_top_probability = random.uniform(0.1, 0.6)
    for _ in range(count):
        mesh = _sample_orientation(pile, sample_mesh(), upright_probability, aligned_probability)
        if not pile.meshes:
            _place_on_floor(pile, mesh, [random.normal(0, 0.04, 2)])
            continue
        neighbor = pile.meshes[random.integers(len(pile.meshes))]
        low, high = neighbor.compute_bounds()
        center = (low + high)[:2] / 2
        footprint_m = (high - low)[:2]
        is_stable_support = high[2] < STACK_MAX_ASPECT_RATIO * footprint_m.min()
        if random.random() < on_top_probability and is_stable_support:
            position = pile.sample_position(mesh, center + footprint_m * random.normal(0, 0.1, 2))
            tumble = random.random() < STACK_TUMBLE_PROBABILITY
            pile.place_mesh(mesh, [position], tumble=tumble, max_bottom_z=high[2] + STACK_TOLERANCE_M)
        else:
            direction_rad = random.integers(4) * np.pi / 2 + random.normal(0, 0.3)
            distances_m = np.arange(0.02, 0.3, SEARCH_STEP_M)
            offsets_m = distances_m[:, None] * (np.cos(direction_rad), np.sin(direction_rad))
            _place_on_floor(pile, mesh, center + offsets_m)


def arrange_queued(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Place meshes in columns from back to front, so that near meshes split the masks of wider ones behind them."""
    random = pile.random
    upright_probability = random.uniform(0.3, 1)
    aligned_probability = random.uniform(0.6, 1)
    remaining_count = count
    while remaining_count > 0:
        queue_length = min(remaining_count, int(random.integers(2, 5)))
        meshes = [
            _sample_orientation(pile, sample_mesh(), upright_probability, aligned_probability)
            for _ in range(queue_length)
        ]
        if random.random() < QUEUE_WIDEST_AT_BACK_PROBABILITY:
            meshes.sort(key=lambda mesh: -mesh.compute_size()[0])
        queue_x, back_y = random.uniform((-0.7, 0), (0.7, 0.8)) * pile.extent
        for mesh in meshes:
            length_m = mesh.compute_size()[1]
            target_x = np.full(QUEUE_ATTEMPT_COUNT, queue_x + random.normal(0, 0.01))
            target_y = back_y - length_m / 2 - SEARCH_STEP_M * np.arange(QUEUE_ATTEMPT_COUNT)
            _place_on_floor(pile, mesh, np.c_[target_x, target_y])
            back_y -= length_m + QUEUE_MAX_GAP_M * random.random() ** 3
        remaining_count -= queue_length


def _select_crossed_pair(candidates: list[Mesh], is_on_top: bool) -> tuple[Mesh, Mesh]:
    """Return the axis-aligned poses of an occluded mesh and its occluder that best leave only two ends visible."""
    poses = [mesh.transformed(0, np.array(axes)) for mesh in candidates for axes in permutations(np.eye(3))]
    size_x, size_y, size_z = np.array([mesh.compute_size() for mesh in poses]).T
    # In each matrix, the row is the occluded pose and the column is the occluder.
    length_score = size_x[:, None] / size_x / CROSSED_TARGET_LENGTH_RATIO
    coverage_ratio = size_y / size_y[:, None] if is_on_top else size_z / (size_y + size_z)[:, None]
    shape_score = np.minimum(length_score, coverage_ratio / CROSSED_TARGET_COVERAGE_RATIO).clip(max=1) ** 2
    size_score = size_x * np.sqrt(size_y + size_z)
    is_stable = size_z < CROSSED_MAX_ASPECT_RATIO * np.minimum(size_x, size_y)
    scores = np.where(is_stable & is_stable[:, None], shape_score * size_score[:, None], 0.0)
    occluded_index, occluder_index = np.unravel_index(scores.argmax(), scores.shape)
    return poses[occluded_index], poses[occluder_index]


def arrange_crossed(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Place pairs in which one mesh lies across, or stands in front of, the middle of a longer one."""
    random = pile.random
    extent_scale = min(1, 0.2 + 0.12 * count)
    for _ in range((count + 1) // 2):
        is_on_top = random.random() < CROSSED_ON_TOP_PROBABILITY
        candidates = [sample_mesh().centered() for _ in range(CROSSED_CANDIDATE_COUNT)]
        occluded, occluder = _select_crossed_pair(candidates, is_on_top)
        occluded_size = occluded.compute_size()
        yaw_rad = random.normal(0, 0.2)
        center = random.uniform(-pile.extent, pile.extent) * extent_scale
        if is_on_top:
            front_offset_m = 0.0
            max_bottom_z = CROSSED_MAX_BOTTOM_Z_M + occluded_size[2]
        else:
            contact_distance_m = (occluded_size[1] + occluder.compute_size()[1]) / 2
            front_offset_m = contact_distance_m + 0.006 + 0.02 * random.random() ** 3
            max_bottom_z = CROSSED_MAX_BOTTOM_Z_M
        occluder_offset_m = (random.normal(0, 0.06) * occluded_size[0], -front_offset_m)
        for pose, offset_m in ((occluded, (0, 0)), (occluder, occluder_offset_m)):
            mesh = pose.transformed(0, build_rotation(z=yaw_rad + random.normal(0, 0.1)))
            position = pile.sample_position(mesh, center + build_rotation(z=yaw_rad)[:2, :2] @ offset_m)
            pile.place_mesh(mesh, [position], tumble=False, max_bottom_z=max_bottom_z)


def _add_second_layer(pile: Pile, first_layer: list[Mesh]) -> None:
    """With PACKED_SECOND_LAYER_PROBABILITY, stack a copy on each of the first few meshes of `first_layer`."""
    random = pile.random
    copy_count = random.integers(len(first_layer) + 1)
    if random.random() >= PACKED_SECOND_LAYER_PROBABILITY:
        return
    for mesh in first_layer[:copy_count]:
        low, high = mesh.compute_bounds()
        if 2 * high[2] < min(pile.ceiling, PACKED_MAX_HEIGHT_M):
            pile.add(mesh.transformed((*random.normal(0, 0.002, 2), high[2] - low[2])))


def arrange_packed(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Place meshes, often identical ones, in tight rows and in one or two layers."""
    random = pile.random
    is_identical = random.random() < PACKED_IDENTICAL_PROBABILITY
    gap_m = random.uniform(0.001, 0.006)
    upright_probability = random.random()
    mesh = sample_resting_pose(random, sample_mesh(), upright_probability)
    if random.random() < PACKED_QUARTER_ROTATION_PROBABILITY:
        mesh = mesh.transformed(0, build_rotation(z=np.pi / 2))
    extent_scale = 1 if pile.walled else random.uniform(0.5, 1, 2)
    max_x, max_y = pile.extent * extent_scale - PACKED_WALL_CLEARANCE_M
    left_x = -max_x
    back_y = max_y
    row_depth_m = 0.0
    first_layer = []
    for _ in range(2 * count):
        if not is_identical and random.random() < PACKED_NEW_MESH_PROBABILITY:
            mesh = sample_resting_pose(random, sample_mesh(), upright_probability)
        size = mesh.compute_size()
        if left_x + size[0] > max_x:
            left_x = -max_x
            back_y = back_y - row_depth_m - gap_m
            row_depth_m = 0.0
        if back_y - size[1] < -max_y or left_x + size[0] > max_x or size[2] > pile.ceiling:
            break
        if random.random() < PACKED_OCCUPIED_PROBABILITY:
            jitter_m = random.normal(0, gap_m / 3, 3) * (1, 1, 0)
            center = np.array([left_x, back_y - size[1], 0]) + size / 2 + jitter_m
            yaw_rad = random.normal(0, 0.012) + np.pi * random.integers(2)
            first_layer.append(pile.add(mesh.transformed(center, build_rotation(z=yaw_rad))))
        left_x = left_x + size[0] + gap_m
        row_depth_m = max(row_depth_m, size[1])
    _add_second_layer(pile, first_layer)


def _lean_against_wall(pile: Pile, mesh: Mesh, wall_yaw_rad: float, tilt_rad: float) -> None:
    """Stand `mesh` with its largest side against a wall. `wall_yaw_rad` is 0 for the back and pi/2 for the left."""
    mesh = mesh.centered()
    short_axis, medium_axis, long_axis = np.argsort(mesh.compute_size())
    mesh = mesh.transformed(0, np.eye(3)[[medium_axis, short_axis, long_axis]])
    mesh = mesh.transformed(0, build_rotation(z=wall_yaw_rad) @ build_rotation(x=-tilt_rad))
    wall_direction = np.array([-np.sin(wall_yaw_rad), np.cos(wall_yaw_rad)])
    # The target is beyond the wall, and `sample_position` clips it to the wall.
    target = pile.random.uniform(-pile.extent, pile.extent) + wall_direction
    pile.place_mesh(mesh, [pile.sample_position(mesh, target)], tumble=False, max_bottom_z=LEANING_MAX_BOTTOM_Z_M)


def arrange_leaning(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Lean up to three meshes against the side and back walls, and scatter the others."""
    random = pile.random
    wall_yaws_rad = random.permutation([0, np.pi / 2, -np.pi / 2])
    leaning_count = min(count, random.integers(1, 4))
    for wall_yaw_rad in wall_yaws_rad[:leaning_count]:
        _lean_against_wall(pile, sample_mesh(), wall_yaw_rad, random.uniform(*LEANING_TILT_RANGE_RAD))
    arrange_scattered(pile, sample_mesh, count - len(pile.meshes))


def _compute_flatness(mesh: Mesh, max_length_m: float) -> float:
    """Return the ratio of the largest side's area to the thickness, or 0 if `mesh` reaches `max_length_m`."""
    thickness_m, width_m, length_m = np.sort(mesh.compute_size())
    if length_m >= max_length_m:
        return 0.0
    return width_m * length_m / (thickness_m + 0.02)


def arrange_propped(pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
    """Lean large, flat meshes against both side walls, often stand one near the back, and scatter the others."""
    random = pile.random
    for wall_yaw_rad in random.permutation([np.pi / 2, -np.pi / 2])[:count]:
        candidates = [sample_mesh() for _ in range(5)]
        flattest = max(candidates, key=lambda mesh: _compute_flatness(mesh, pile.ceiling))
        _lean_against_wall(pile, flattest, wall_yaw_rad, random.uniform(*PROPPED_TILT_RANGE_RAD))
    if count > 2 and random.random() < PROPPED_BACK_OBJECT_PROBABILITY:
        candidates = [sample_mesh() for _ in range(3)]
        largest = max(candidates, key=lambda mesh: mesh.compute_size().prod())
        largest = _sample_orientation(pile, largest, upright_probability=1, aligned_probability=0.9)
        _place_on_floor(pile, largest, random.uniform((-0.4, 0.3), (0.4, 1), (6, 2)) * pile.extent)
    arrange_scattered(pile, sample_mesh, count - len(pile.meshes))


ARRANGERS: dict[str, Callable[[Pile, MeshSampler, int], None]] = {
    "scattered": arrange_scattered,
    "heaped": arrange_heaped,
    "stacked": arrange_stacked,
    "queued": arrange_queued,
    "crossed": arrange_crossed,
    "packed": arrange_packed,
    "leaning": arrange_leaning,
    "propped": arrange_propped,
}
"""The function of each layout name."""
