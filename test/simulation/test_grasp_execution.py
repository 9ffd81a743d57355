import numpy as np
import pytest

pytest.importorskip("mujoco")

import trimesh
from scipy.spatial.transform import Rotation

from da_fusion_ros import Grasp, Settings
from da_fusion_ros.simulation.containers import BIN, SHELF
from da_fusion_ros.simulation.execution import Outcome, execute_grasp
from da_fusion_ros.simulation.objects import ObjectModel
from da_fusion_ros.simulation.world import (
    BELLOWS_BENDING_STIFFNESS_NM_RAD,
    BELLOWS_STIFFNESS_N_M,
    World,
    build_translation,
)
from da_fusion_ros.synth.mesh import Mesh
from da_fusion_ros.synth.scans import Scan

DOWN = (180, 0, 0)
INTO_SHELF = (-90, 0, 0)
PREGRASP_DISTANCE_M = 0.1


def build_model(shape, name="object"):
    faces = np.array(shape.faces, np.int32)
    vertices = np.array(shape.vertices)
    mesh = Mesh(vertices, vertices[:, :2], faces, np.zeros(len(faces), np.int32), np.zeros(0))
    return ObjectModel(Scan(name, mesh.centered(), None))


def build_block(*size, name="block"):
    return build_model(trimesh.creation.box(size), name)


def build_lying_cylinder(diameter):
    rotation = trimesh.transformations.rotation_matrix(np.pi / 2, (0, 1, 0))
    return build_model(trimesh.creation.cylinder(diameter / 2, 0.12, sections=64, transform=rotation))


def build_world(gripper, *placements, container=BIN):
    """Each placement is a model and the position of the middle of its underside."""
    world = World(container, [model for model, _ in placements], Settings(gripper=gripper))
    for index, (model, position) in enumerate(placements):
        half_height = model.scan.mesh.compute_size()[2] / 2
        world.place_object(index, build_translation(np.add(position, (0, 0, half_height))))
    world.settle()
    return world


def build_grasp(position, angles_deg=DOWN, width=0.085):
    pose = build_translation(position)
    pose[:3, :3] = Rotation.from_euler("xyz", angles_deg, degrees=True).as_matrix()
    return Grasp(pose, pose @ build_translation((0, 0, -PREGRASP_DISTANCE_M)), quality=0.0, width=width)


ORIGIN = (0, 0, 0)
BLOCK = build_block(0.1, 0.06, 0.05)


@pytest.mark.parametrize(
    ("position", "angles_deg", "expected_outcome", "expected_detail"),
    [
        ((0, 0, 0.05), DOWN, Outcome.LIFTED, ""),
        ((0.03, 0.01, 0.05), (165, 0, 0), Outcome.LIFTED, ""),
        ((0, 0, 0.04), DOWN, Outcome.LIFTED, ""),
        ((0.037, 0, 0.05), DOWN, Outcome.NO_SEAL, "overhangs"),
        ((0, 0, 0.05), (180, 35, 0), Outcome.NO_SEAL, "tilted"),
        ((0, 0, 0.08), DOWN, Outcome.NO_SEAL, "touches no object"),
        ((0.2, 0, 0), DOWN, Outcome.WALL_HIT, "cup"),
        ((0.28, 0, 0.05), DOWN, Outcome.WALL_HIT, "body"),
    ],
)
def test_cup_outcome_on_a_block(position, angles_deg, expected_outcome, expected_detail):
    world = build_world("suction", (BLOCK, ORIGIN))
    report = execute_grasp(world, build_grasp(position, angles_deg))
    assert report.outcome == expected_outcome
    assert expected_detail in report.detail
    assert world.present_indices == ([] if expected_outcome == Outcome.LIFTED else [0])
    assert not report.has_collision


@pytest.mark.parametrize(("diameter", "expected_outcome"), [(0.066, Outcome.LIFTED), (0.04, Outcome.NO_SEAL)])
def test_cup_seals_only_on_a_wide_cylinder(diameter, expected_outcome):
    world = build_world("suction", (build_lying_cylinder(diameter), ORIGIN))
    assert execute_grasp(world, build_grasp((0, 0, diameter))).outcome == expected_outcome


def test_cup_leaks_across_two_objects():
    world = build_world("suction", (BLOCK, (-0.05, 0, 0)), (BLOCK, (0.05, 0, 0)))
    report = execute_grasp(world, build_grasp((0.002, 0, 0.05)))
    assert (report.outcome, report.detail) == (Outcome.NO_SEAL, "the cup lies on two objects")


def test_cup_leaks_on_a_step_that_the_collision_shape_lacks():
    step = trimesh.creation.box((0.05, 0.06, 0.002)).apply_translation((0.025, 0, 0.026))
    model = build_model(trimesh.creation.box((0.1, 0.06, 0.05)) + step)
    model.__dict__["pieces"] = [model.scan.mesh.vertices]
    report = execute_grasp(build_world("suction", (model, ORIGIN)), build_grasp((0, 0, 0.052)))
    assert (report.outcome, report.detail) == (Outcome.NO_SEAL, "the lip crosses a step")


@pytest.mark.parametrize("size", [(0.1, 0.06, 0.05), (0.15, 0.15, 0.1)])
def test_cup_carries_the_weight_with_the_stiffness_of_its_bellows(size):
    model = build_block(*size)
    world = build_world("suction", (model, ORIGIN))
    lip_position = np.array([0.02, 0, 0.2])
    world.place_object(0, build_translation((0, 0, 0.2 - size[2] / 2)))
    world.place_tool(build_grasp(lip_position).pose)
    world.attach_cup(0)
    for _ in range(200):
        world.drive_tool(lip_position)
    weight = 9.81 * model.mass
    torque = weight * (lip_position[0] - world.get_object_center(0)[0])
    assert world.measure_cup_wrench(0) == pytest.approx([0, 0, -weight, 0, -torque, 0], abs=0.003)
    pose = world.get_object_pose(0)
    sag = lip_position[2] - (pose @ (0.02, 0, size[2] / 2, 1))[2]
    assert weight / sag == pytest.approx(BELLOWS_STIFFNESS_N_M, rel=0.05)
    assert torque / abs(pose[0, 2]) == pytest.approx(BELLOWS_BENDING_STIFFNESS_NM_RAD, rel=0.05)


@pytest.mark.parametrize(
    ("gripper", "offset", "expected_outcome"),
    [
        ("suction", 0.0, Outcome.LIFTED),
        ("suction", 0.12, Outcome.DROPPED),
        ("parallel", 0.0, Outcome.LIFTED),
    ],
)
def test_heavy_object_is_held_near_its_center_of_mass(gripper, offset, expected_outcome):
    world = build_world(gripper, (build_block(0.3, 0.07, 0.12), ORIGIN))
    height = 0.12 if gripper == "suction" else 0.1
    assert execute_grasp(world, build_grasp((offset, 0, height))).outcome == expected_outcome


@pytest.mark.parametrize(
    ("position", "angles_deg", "expected_outcome", "expects_collision"),
    [
        ((0, 0, 0.03), DOWN, Outcome.LIFTED, False),
        ((0, 0.008, 0.03), (180, 0, 5), Outcome.LIFTED, False),
        ((0, 0, 0.03), (180, 0, 90), Outcome.BLOCKED, True),
        ((0, 0, 0.07), DOWN, Outcome.MISSED, False),
        ((0, 0, 0.008), DOWN, Outcome.WALL_HIT, False),
    ],
)
def test_finger_outcome_on_a_block(position, angles_deg, expected_outcome, expects_collision):
    report = execute_grasp(build_world("parallel", (BLOCK, ORIGIN)), build_grasp(position, angles_deg))
    assert report.outcome == expected_outcome
    assert report.has_collision == expects_collision


@pytest.mark.parametrize(("slope_deg", "expects_lift"), [(34, True), (43, False)])
def test_fingers_hold_a_wedge_only_within_the_friction_cone(slope_deg, expects_lift):
    height = 0.025
    top_half_width = 0.035 - height * np.tan(np.radians(slope_deg))
    profile = [(-0.035, 0), (0.035, 0), (-top_half_width, height), (top_half_width, height)]
    wedge = trimesh.convex.convex_hull([(x, y, z) for x in (-0.04, 0.04) for y, z in profile])
    report = execute_grasp(build_world("parallel", (build_model(wedge), ORIGIN)), build_grasp((0, 0, 0.02)))
    assert (report.outcome == Outcome.LIFTED) == expects_lift


def test_lifting_two_objects_is_a_failure():
    slab = build_block(0.1, 0.03, 0.05)
    world = build_world("parallel", (slab, (0, -0.016, 0)), (slab, (0, 0.016, 0)))
    assert execute_grasp(world, build_grasp((0, 0, 0.03))).outcome == Outcome.LIFTED_SEVERAL
    assert world.present_indices == []


@pytest.mark.parametrize(
    ("position", "angles_deg", "expected_outcome"),
    [((0, -0.03, 0.1), INTO_SHELF, Outcome.LIFTED), ((0, 0, 0.2), DOWN, Outcome.WALL_HIT)],
)
def test_shelf_is_picked_from_the_front(position, angles_deg, expected_outcome):
    world = build_world("suction", (build_block(0.1, 0.06, 0.2), ORIGIN), container=SHELF)
    assert execute_grasp(world, build_grasp(position, angles_deg)).outcome == expected_outcome
