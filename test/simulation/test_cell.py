from dataclasses import replace

import numpy as np
import pytest

pytest.importorskip("mujoco")

import trimesh

from da_fusion_ros import Grasp, Settings
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.simulation.arrangement import build_world
from da_fusion_ros.simulation.cell import Cell
from da_fusion_ros.simulation.containers import BIN, SHELF
from da_fusion_ros.simulation.objects import ObjectModel, generate_scans, load_object_models
from da_fusion_ros.simulation.world import build_translation

SUCTION = Settings(gripper="suction")


@pytest.fixture(scope="module")
def models():
    return [ObjectModel(scan) for scan in generate_scans()]


def get_object_poses(world):
    return np.array([world.get_object_pose(index) for index in world.present_indices])


def test_seed_gives_the_same_pile_for_both_grippers(models):
    suction_world = build_world(BIN, models, 4, SUCTION, np.random.default_rng(1))
    parallel_world = build_world(BIN, models, 4, Settings(gripper="parallel"), np.random.default_rng(1))
    assert len(suction_world.present_indices) == 4
    assert get_object_poses(suction_world) == pytest.approx(get_object_poses(parallel_world), abs=1e-4)


def test_shelf_objects_stay_upright(models):
    world = build_world(SHELF, models, 10, SUCTION, np.random.default_rng(0))
    assert get_object_poses(world)[:, 2, 2] == pytest.approx(np.ones(10), abs=1e-3)


@pytest.mark.parametrize("container", [BIN, SHELF], ids=["bin", "shelf"])
def test_image_agrees_with_the_physical_scene(models, container):
    cell = Cell(container, models, 1, SUCTION, seed=0)
    view = cell.render_view(container.camera, cell.fixtures)
    row, column = np.argwhere(view.labels == 1).mean(axis=0).round().astype(int)
    intrinsics = container.camera.intrinsics
    ray = np.array([(column - intrinsics.cx) / intrinsics.fx, (row - intrinsics.cy) / intrinsics.fy, 1])
    offset = transform_points(container.camera_pose, ray * view.depth[row, column]) - container.camera.position
    distances, owners = cell.world.cast_rays(container.camera.position[None], offset / np.linalg.norm(offset))
    assert owners[0] == 0
    assert distances[0] == pytest.approx(np.linalg.norm(offset), abs=1e-4)


def test_concave_mesh_is_decomposed(tmp_path):
    ring = trimesh.creation.annulus(0.04, 0.05, 0.02)
    ring.export(tmp_path / "ring.stl")
    (model,) = load_object_models(str(tmp_path))
    assert model.volume == pytest.approx(ring.volume, rel=0.5)


@pytest.mark.parametrize("container", [BIN, SHELF], ids=["bin", "shelf"])
def test_oversized_objects_are_an_error(models, container):
    scan = models[0].scan
    model = ObjectModel(replace(scan, mesh=scan.mesh.transformed(0, np.diag(0.7 / scan.mesh.compute_size()))))
    with pytest.raises(InputError, match=f"do not fit in the {container.name}"):
        build_world(container, [model], 1, SUCTION, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("pose", "expected_message"),
    [(build_translation((100, 0, 50)), "112 m from the container"), (np.full((4, 4), np.nan), "finite")],
)
def test_invalid_grasp_is_an_error(models, pose, expected_message):
    with pytest.raises(InputError, match=expected_message):
        Cell(BIN, models, 1, SUCTION, seed=0).execute_grasp(Grasp(pose, pose, 1.0, 0.03))
