"""Measures `da-fusion fit` on the scene generator's empty totes and shelf compartments, with sensor noise."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice, product
from unittest.mock import patch

import numpy as np

from benchmarks.rendered import SIZE, SceneSetup
from da_fusion_ros.cell.fitting import ContainerFit, ContainerKind, fit_container
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.volumes import PosedVolume
from da_fusion_ros.synth.scene import SceneGenerator

MAX_FACE_ERROR_MM = 10
MAX_ANGLE_ERROR_DEG = 2
MAX_CAMERA_ATTEMPTS = 100
SHELF_AXES = np.array([(1.0, 0, 0), (0, 0, 1), (0, -1, 0)])
"""As rows, in the scene's frame."""


@dataclass(frozen=True)
class EmptyContainer:
    setup: SceneSetup
    volume: PosedVolume
    """The true interior."""


def generate_containers(kind: ContainerKind, first_seed: int) -> Iterator[EmptyContainer]:
    """Yield one container for each seed. It is wholly in view, and the middle of its far face is visible."""
    for seed in count(first_seed):
        generator = SceneGenerator(seed, variety=2)
        workspace = generator._sample_workspace(kind.value, is_large=False)
        with patch.object(generator, "_sample_workspace", return_value=workspace):
            scene = generator.sample_scene(kind.value, 0)
        half_width, half_depth, height = scene.extent
        scene_to_container = np.eye(4)
        size = np.array([2 * half_width, 2 * half_depth, height])
        if kind == ContainerKind.SHELF:
            scene_to_container[:3, :3] = SHELF_AXES
            scene_to_container[:3, 3] = -SHELF_AXES @ (0, half_depth, height / 2)
            size = size[[0, 2, 1]]
        for _ in range(MAX_CAMERA_ATTEMPTS):
            setup = SceneSetup(scene, generator.sample_camera(scene, SIZE, overhead=kind == ContainerKind.BIN), seed)
            pose = scene_to_container @ setup.pose
            volume = PosedVolume(pose, size * (-0.5, -0.5, 0), size * (0.5, 0.5, 1), workspace.flare or 0.0)
            projected = setup.camera.project(transform_points(np.linalg.inv(scene_to_container), volume.local_corners))
            is_in_view = ((projected[:, :2] > 0) & (projected[:, :2] < projected[:, 2:] * SIZE)).all()
            crossing = pose[:2, 3] * size[2] / pose[2, 3]
            if is_in_view and (np.abs(crossing) < size[:2] / 4).all():
                yield EmptyContainer(setup, volume)
                break


def measure_errors(fit: ContainerFit, truth: PosedVolume) -> tuple[np.ndarray, float]:
    """Return the (6,) distances from the true faces' centres to the fitted faces in mm, and the rotation in degrees."""
    is_upper = np.array(list(product((False, True), repeat=3)))
    corners = transform_points(np.linalg.inv(truth.pose), truth.local_corners)
    centers = np.array([corners[is_upper[:, face % 3] == (face < 3)].mean(0) for face in range(6)])
    normals, offsets = fit.volume.half_spaces
    faces = (truth.half_spaces[0] @ normals.T).argmax(1)
    distances = offsets[faces] - (normals[faces] * centers).sum(1)
    trace = np.abs(fit.volume.pose[:3, :3] @ truth.pose[:3, :3].T).max(1).sum()
    return 1000 * distances, float(np.degrees(np.arccos(np.clip((trace - 1) / 2, -1, 1))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=40)
    parser.add_argument("--seed", type=int, default=2000)
    args = parser.parse_args()
    for kind in ContainerKind:
        errors = []
        face_errors: list[float] = []
        for container in islice(generate_containers(kind, args.seed), args.scenes):
            try:
                fit = fit_container(container.setup.render_frame(), kind)
            except InputError as error:
                print(f"{kind} {container.setup.seed}: {error}")
                continue
            distances, angle = measure_errors(fit, container.volume)
            face_errors += distances.tolist()
            errors.append((np.abs(distances).max(), angle))
        is_within = np.array(errors) <= (MAX_FACE_ERROR_MM, MAX_ANGLE_ERROR_DEG)
        print(
            f"{kind}: {is_within.all(1).sum()} of {args.scenes} within {MAX_FACE_ERROR_MM} mm on all six faces and "
            f"{MAX_ANGLE_ERROR_DEG} degrees, {args.scenes - len(errors)} refused; worst face (mm) and angle: median "
            f"{np.median(errors, 0).round(1)}, 90th percentile {np.percentile(errors, 90, 0).round(1)}, "
            f"maximum {np.max(errors, 0).round(1)}; {np.mean(np.abs(face_errors) <= MAX_FACE_ERROR_MM):.0%} of the "
            f"faces and {is_within[:, 1].mean():.0%} of the angles are within the limits; "
            f"{np.mean(np.array(face_errors) > MAX_FACE_ERROR_MM):.0%} of the faces are too far out",
            flush=True,
        )


if __name__ == "__main__":
    main()
