"""Frames of small objects in a grid on a table, to time the pipeline against the object count."""

from dataclasses import replace

import numpy as np

from benchmarks.rendered import SIZE, SceneSetup
from da_fusion_ros import Frame
from da_fusion_ros.synth import furniture, products
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.scene import SceneGenerator

COLUMNS = 13
ROWS = 10
PITCH_M = 0.06
OBJECT_SIZE_M = 0.044


def render_crowded_frame(count: int, seed: int) -> Frame:
    generator = SceneGenerator(seed, variety=8)
    random = generator.random
    material_bank = generator.material_bank
    objects = []
    for cell_index in random.permutation(COLUMNS * ROWS)[:count]:
        mesh = (products.build_package, products.build_can)[cell_index % 2](random, material_bank).centered()
        x, y = cell_index % COLUMNS - (COLUMNS - 1) / 2, cell_index // COLUMNS - (ROWS - 1) / 2
        objects.append(
            mesh.transformed(
                (PITCH_M * x, PITCH_M * y, OBJECT_SIZE_M / 2), np.diag(OBJECT_SIZE_M / mesh.compute_size())
            )
        )
    scene = replace(
        generator.sample_scene("table", 0),
        objects=objects,
        background=[furniture.build_table(random, material_bank, np.ones(2), 1)],
    )
    return SceneSetup(scene, Camera.look_at(np.array([0, -0.05, 0.8]), np.zeros(3), 600, SIZE), seed).render_frame()
