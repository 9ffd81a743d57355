from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from da_fusion_ros.errors import InputError
from da_fusion_ros.synth.assets import Assets, load_assets
from da_fusion_ros.synth.blocks import MAX_PRODUCT_COUNT, arrange_blocks
from da_fusion_ros.synth.mesh import build_box
from da_fusion_ros.synth.pile import Pile
from da_fusion_ros.synth.render import Renderer
from da_fusion_ros.synth.warehouse import WarehouseSceneGenerator

ASSETS_DIRECTORY = Path(__file__).parents[2] / "assets"


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 2**32), st.tuples(st.floats(0.03, 0.2), st.floats(0.03, 0.1), st.floats(0.02, 0.1)))
def test_packed_cartons_stay_in_the_tote_and_do_not_intersect(seed, size):
    pile = Pile(np.random.default_rng(seed), np.array([0.25, 0.18]), 0.0, 0.4)
    arrange_blocks(pile, lambda: build_box(size, np.zeros(1)))
    assert 0 < len(pile.meshes) <= MAX_PRODUCT_COUNT
    low, high = np.array([mesh.compute_bounds() for mesh in pile.meshes]).transpose(1, 0, 2)
    centers = (low + high) / 2
    assert (np.abs(centers[:, :2]) < pile.extent).all()
    contains_center = ((centers[:, None] > low) & (centers[:, None] < high)).all(2)
    np.testing.assert_array_equal(contains_center, np.eye(len(centers), dtype=bool))


@pytest.mark.parametrize("uses_assets", [False, True])
def test_packed_totes_show_many_objects(uses_assets):
    assets = load_assets(str(ASSETS_DIRECTORY)) if uses_assets else Assets()
    counts = [len(items) for items in (assets.objects, assets.robots, assets.surfaces, assets.prints)]
    assert counts == ([548, 33, 280, 408] if uses_assets else [0] * 4)
    generator = WarehouseSceneGenerator(0, assets)
    object_counts = []
    for _ in range(8):
        scene = generator.sample_scene("bin", 10, "blocks")
        camera = generator.sample_camera(scene, (160, 120), overhead=True)
        view = Renderer(generator.add_wrist_tool(scene, camera), generator.random).render(camera)
        assert np.isfinite(view.depth).all()
        object_counts.append(len(np.unique(view.labels)) - 1)
    assert np.mean(object_counts) > 6


def test_wrong_assets_directory_is_named_in_the_error(tmp_path):
    with pytest.raises(InputError, match=r"textures\.npz"):
        load_assets(str(tmp_path))
