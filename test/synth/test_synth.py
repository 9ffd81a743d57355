from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from da_fusion_ros.cli import main
from da_fusion_ros.cli.synth import SynthSettings, generate_frames
from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import open_files
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.frames import simulate_camera
from da_fusion_ros.synth.materials import MIRROR
from da_fusion_ros.synth.mesh import build_box, build_rotation
from da_fusion_ros.synth.pile import Pile
from da_fusion_ros.synth.render import Renderer
from da_fusion_ros.synth.scans import load_scans
from da_fusion_ros.synth.scene import KINDS, SceneGenerator
from da_fusion_ros.synth.sensor import widen_holes

GENERATOR = SceneGenerator(0, variety=4)


def render_cube(position, roll):
    cube = build_box((0.1, 0.1, 0.1), GENERATOR.material_bank.sample_plain(), (0, 0, 0.05))
    floor = build_box((99, 99, 0.02), GENERATOR.material_bank.sample_plain(), (0, 0, -0.01))
    scene = replace(GENERATOR.sample_scene("floor", 0), objects=[cube], background=[floor])
    return Renderer(scene, np.random.default_rng(0)).render(
        Camera.look_at(np.array(position), np.zeros(3), 150, (160, 120), roll)
    )


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.tuples(st.floats(-0.6, 0.6), st.floats(-0.6, 0.6), st.floats(0.7, 1.2)), st.floats(0, 6.3))
def test_rendered_depth_lies_on_the_labelled_surfaces(position, roll):
    view = render_cube(position, roll)
    rays = np.dstack([*view.camera.intrinsics.get_rays(160, 120), np.ones((120, 160))])
    points = rays * view.depth[..., None] @ view.camera.orientation.T + view.camera.position
    assert np.abs(points[view.labels == 0][:, 2]).max() < 1e-4
    assert np.abs(points[view.labels == 1] - (0, 0, 0.05)).max(1) == pytest.approx(0.05, abs=1e-4)


def test_sensor_noise_has_holes_and_errors_of_millimetres():
    view = render_cube((0, -0.4, 0.6), 0)
    depths = np.array([simulate_camera(view, seed).depth for seed in range(20)])
    assert 0.02 < (depths == 0).mean() < 0.5
    assert 0.0005 < np.median(np.abs(depths - view.depth)[depths > 0]) < 0.006


def test_mirror_shelf_returns_depth_of_reflected_surface():
    mirror = GENERATOR.material_bank.sample_plain()
    mirror[MIRROR] = 1
    cube = build_box((0.2, 0.1, 0.2), GENERATOR.material_bank.sample_plain(), (0, 0.05, 0.1))
    shelf = build_box((2, 2, 0.02), mirror, (0, 0, -0.01))
    scene = replace(GENERATOR.sample_scene("cubby", 0), objects=[cube], background=[shelf])
    camera = Camera.look_at(np.array([0, -0.6, 0.15]), np.zeros(3), 150, (160, 120))
    view = Renderer(scene, np.random.default_rng(0)).render(camera)
    rays = np.dstack([*camera.intrinsics.get_rays(160, 120), np.ones((120, 160))])
    reflected_points = (rays * view.sensor_depth[..., None] @ camera.orientation.T + camera.position)[
        view.sensor_depth > view.depth
    ]
    assert len(reflected_points) > 100 and (reflected_points[:, 2] < 0).all()
    assert np.median(np.abs(reflected_points[:, 1])) < 0.02  # On the cube's front face, continued under the shelf.


def test_widened_holes_only_grow_from_holes():
    torch.manual_seed(0)
    depth = torch.ones(40, 1, 48, 64)
    depth[..., :24] = 0
    widened = widen_holes(depth)
    assert 0.1 < (widened < depth).flatten(1).any(1).float().mean() < 0.7
    assert not widened[..., :24].any() and (widened[..., 30:] == 1).all()


def test_a_tilted_box_tumbles_flat_and_the_next_rests_on_it():
    pile = Pile(np.random.default_rng(0), np.array([0.3, 0.3]), None, 1)
    slab = build_box((0.15, 0.1, 0.03), GENERATOR.material_bank.sample_plain())
    low, high = pile.place_mesh(
        slab.transformed(0, build_rotation(x=0.5)), [np.zeros(2)], tumble=True, max_bottom_z=1
    ).compute_bounds()
    assert (low[2], high[2]) == pytest.approx((0, 0.03), abs=0.006)
    assert pile.place_mesh(slab, [np.zeros(2)], tumble=False, max_bottom_z=0.002) is None
    assert pile.place_mesh(slab, [np.zeros(2)], tumble=False, max_bottom_z=1).compute_bounds()[0][2] == pytest.approx(
        high[2], abs=0.002
    )


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_scene_shows_its_objects(kind):
    frames = list(generate_frames(SynthSettings(count=4, kind=kind, objects=8, width=160, height=120)))
    assert all(frame.labels.any() and np.isfinite(frame.depth).all() for frame in frames)


def test_crossed_layout_splits_occluded_mask():
    generator = SceneGenerator(1, variety=2)
    split_count = 0
    camera = Camera.look_at(np.array([0, -0.5, 0.6]), np.zeros(3), 250, (240, 180))
    for _ in range(20):
        scene = replace(generator.sample_scene("floor", 2, "crossed"), background=[])
        labels = Renderer(scene, generator.random).render(camera).labels
        split_count += (np.bincount(ndimage.label(labels == 1)[0].ravel())[1:] > 20).sum() > 1
    assert split_count >= 10


def test_synth_is_deterministic_and_rejects_non_empty_directory(tmp_path, capsys):
    for name in ("a", "b"):
        assert main(["synth", "--out", str(tmp_path / name), "--count", "2", "--width", "96", "--height", "64"]) == 0
    first, second = (open_files(tmp_path / name)[1] for name in ("a", "b"))
    assert all(np.array_equal(getattr(first, part), getattr(second, part)) for part in ("rgb", "depth", "labels"))
    assert main(["synth", "--out", str(tmp_path / "a")]) == 1
    assert "not empty" in capsys.readouterr().err


def test_cad_meshes_in_millimetres_need_their_unit(tmp_path):
    trimesh.creation.box((80, 40, 20)).export(tmp_path / "pièce 1.STL", "stl")
    with pytest.raises(InputError, match="--mesh-unit"):
        load_scans(tmp_path)
    scene = SceneGenerator(0, load_scans(tmp_path, 0.001), scan_share=1, variety=2).sample_scene(
        "table", 1, "scattered"
    )
    assert np.ptp(np.linalg.norm(scene.objects[0].centered().vertices, axis=1)) < 1e-6
    assert np.linalg.norm(scene.objects[0].centered().vertices[0]) == pytest.approx(np.linalg.norm([0.04, 0.02, 0.01]))
    (tmp_path / "broken.obj").write_text("not a mesh")
    with pytest.raises(InputError, match=r"broken\.obj is not a readable"):
        load_scans(tmp_path, 0.001)
