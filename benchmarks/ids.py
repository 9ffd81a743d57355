"""How often ids switch while synthetic bins are picked, with an arm passing over and a fixed or a wrist camera."""

from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.rendered import (
    SceneSetup,
    SegmentationPipeline,
    build_parser,
    format_ratio,
    generate_setups,
    match_labels,
)
from da_fusion_ros import Tracker
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.mesh import build_box, build_rotation

PICKS = 8
FRAMES_PER_PICK = 4


def perturb_camera(setup: SceneSetup, random: np.random.Generator) -> tuple[SceneSetup, np.ndarray]:
    """From a few centimetres away and rolled, and that pose as TF gives it: 2 mm and 0.2 degrees off on each axis."""
    camera = setup.camera
    position = camera.position + random.normal(0, 0.04, 3)
    moved_camera = Camera.look_at(position, random.normal(0, 0.02, 3), camera.focal, camera.size, random.normal(0, 0.5))
    setup = replace(setup, camera=moved_camera)
    error = np.eye(4)
    error[:3, :3], error[:3, 3] = build_rotation(*random.normal(0, np.radians(0.2), 3)), random.normal(0, 0.002, 3)
    return setup, setup.pose @ error


def add_occluding_arm(setup: SceneSetup, label: int) -> SceneSetup:
    """With a 10 cm beam over an object."""
    low, high = setup.scene.objects[label - 1].compute_bounds()
    beam = build_box((0.1, 0.6, 0.05), setup.scene.background[0].materials[0], (*(low + high)[:2] / 2, high[2] + 0.12))
    return replace(setup, scene=replace(setup.scene, background=[*setup.scene.background, beam]))


def count_id_switches(setup: SceneSetup, pipeline: SegmentationPipeline, is_wrist_camera: bool) -> Counter[str]:
    """Pick the last object put down, repeatedly, so that the others keep their true labels."""
    random = np.random.default_rng(setup.seed)
    tracker = Tracker()
    counts = Counter[str]()
    last_id: dict[int, int] = {}
    owner: dict[int, int] = {}
    switched = set()
    for time_step in range(1, min(PICKS, len(setup.scene.objects)) * FRAMES_PER_PICK + 1):
        top = len(setup.scene.objects)
        is_pick_step = time_step % FRAMES_PER_PICK == 0
        current = add_occluding_arm(setup, top) if is_pick_step else setup
        current, pose = perturb_camera(current, random) if is_wrist_camera else (current, current.pose)
        result = tracker.update(pipeline(current.render_frame(time_step), -pose[2, :3]), pose)
        for object_id, label in match_labels(result).items():
            counts["observations"] += label in last_id
            if last_id.get(label, object_id) != object_id:
                counts["switches"] += 1
                switched.add(label)
            counts["reassigned"] += owner.get(object_id, label) != label
            last_id[label], owner[object_id] = object_id, label
        if is_pick_step:
            setup = setup.remove_object(top)
    return counts + Counter(objects=len(last_id), switched=len(switched))


def main() -> None:
    arguments = build_parser(__doc__, 6).parse_args()
    pipeline = SegmentationPipeline(arguments.model)
    for is_wrist_camera in (False, True):
        counts = sum(
            (
                count_id_switches(setup, pipeline, is_wrist_camera)
                for setup in generate_setups(arguments, [("bin", "heaped", 13)])
            ),
            Counter(),
        )
        print("wrist camera" if is_wrist_camera else "fixed camera")
        print(f"  observations with a new id: {format_ratio(counts['switches'], counts['observations'])}")
        print(f"  observations with another object's id: {format_ratio(counts['reassigned'], counts['observations'])}")
        print(f"  objects whose id ever changed: {format_ratio(counts['switched'], counts['objects'])}")


if __name__ == "__main__":
    main()
