"""The error of the sides of fully visible cuboids' boxes, on synthetic tables, bins and shelves."""

from dataclasses import replace

import numpy as np

from benchmarks.rendered import (
    SceneSetup,
    SegmentationPipeline,
    are_in_view,
    build_parser,
    generate_setups,
    match_labels,
)
from da_fusion_ros.synth.materials import MaterialBank
from da_fusion_ros.synth.mesh import build_box, build_rotation
from da_fusion_ros.synth.pile import Pile
from da_fusion_ros.synth.render import Renderer

KINDS = ("table", "bin", "shelf")


def replace_with_cuboids(setup: SceneSetup) -> tuple[SceneSetup, list[np.ndarray]]:
    """The scene with up to five cuboids in place of its objects, and their sides."""
    random = np.random.default_rng(setup.seed)
    material_bank = MaterialBank(random, 40, [])
    pile = Pile(random, setup.scene.extent[:2], 0.0, 0.3)
    sides = []
    for size in random.uniform((0.06, 0.03, 0.02), (0.18, 0.1, 0.16), (5, 3)):
        mesh = build_box(size, material_bank.sample_printed()).transformed(
            0, build_rotation(z=random.uniform(0, np.pi))
        )
        if pile.place_mesh(mesh, [pile.sample_position(mesh) for _ in range(12)], tumble=False, max_bottom_z=0.002):
            sides.append(size)
    return replace(setup, scene=replace(setup.scene, objects=pile.meshes, textures=material_bank.bank)), sides


def is_fully_visible(setup: SceneSetup, labels: np.ndarray, label: int) -> bool:
    isolated_scene = replace(setup.scene, objects=setup.scene.objects[label - 1 : label], background=[])
    unoccluded_area = Renderer(isolated_scene, np.random.default_rng(0)).render(setup.camera).labels.sum()
    return are_in_view(setup.camera, isolated_scene.objects) and (labels == label).sum() >= 0.99 * unoccluded_area


def main() -> None:
    arguments = build_parser(__doc__, 60, meshes=False).parse_args()
    pipeline = SegmentationPipeline(arguments.model)
    errors: dict[tuple[bool, str], list[np.ndarray]] = {
        (has_gravity, kind): [] for has_gravity in (True, False) for kind in KINDS
    }
    for setup, sides in map(
        replace_with_cuboids, generate_setups(arguments, [(kind, "scattered", 6) for kind in KINDS])
    ):
        frame = setup.render_frame()
        visible = [label for label in range(1, len(sides) + 1) if is_fully_visible(setup, frame.labels, label)]
        for has_gravity in (True, False):
            result = pipeline(frame, -setup.pose[2, :3] if has_gravity else None)
            for object_id, label in match_labels(result).items():
                if label in visible and (found := result.find(object_id).box):
                    errors[has_gravity, setup.scene.kind].append(
                        np.abs(np.sort(found.size) - np.sort(sides[label - 1]))
                    )
    for has_gravity in (True, False):
        for kinds in (KINDS, *([kind] for kind in KINDS)):
            found = [error for kind in kinds for error in errors[has_gravity, kind]]
            median, percentile_90 = np.percentile(found, [50, 90]) * 1000
            print(f"gravity {'given' if has_gravity else 'unknown'}, {' '.join(kinds)}: {len(found)} boxes, ", end="")
            print(f"median {median:.1f} mm, 90th percentile {percentile_90:.1f} mm")


if __name__ == "__main__":
    main()
