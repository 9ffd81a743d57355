"""Measures the empty reference on generated totes with sensor noise: at rest, moved, with one object, and replaced."""

import argparse
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.containers import EmptyContainer, generate_containers
from da_fusion_ros import Segmenter
from da_fusion_ros.cell.fitting import ContainerKind, fit_container
from da_fusion_ros.cell.following import ContainerMismatchError
from da_fusion_ros.cell.parameter_file import REFERENCE_FILE, build_container_parameters, write_cell_files
from da_fusion_ros.cell.reference import EmptyReference
from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.synth.materials import MaterialBank
from da_fusion_ros.synth.mesh import Mesh, build_box, build_rotation

DISPLACEMENT_M = 0.03
ROTATION_RAD = np.radians(3)
MAX_FOLLOWING_ERROR_M = 0.01
OBJECT_SIZES_M = {"3 cm cube": (0.03, 0.03, 0.03), "1 mm card": (0.085, 0.055, 0.001)}
OBJECT_CLEARANCE_M = 0.0045
"""Above the floor's embossing and its liner."""
SMALLER_TOTE_SCALE = (0.75, 0.75, 1)


def measure_container(container: EmptyContainer, segmenter: Segmenter, directory: Path) -> list[str]:
    """Return the outcome of each case."""
    setup = container.setup
    random = np.random.default_rng(setup.seed)
    frame = setup.render_frame(1)
    volume = fit_container(frame, ContainerKind.BIN).volume
    reference = EmptyReference(frame, ContainerKind.BIN, volume, "", np.eye(4))
    write_cell_files(directory, reference, {}, {})
    segmenter.configure(reference=str(directory / REFERENCE_FILE), **build_container_parameters(reference))
    tote, *surroundings = setup.scene.background

    def describe_result(new_tote: Mesh, objects: list[Mesh], motion: np.ndarray | None = None) -> str:
        scene = replace(setup.scene, background=[new_tote, *surroundings], objects=objects)
        try:
            result = segmenter.segment(replace(setup, scene=scene).render_frame(2))
        except ContainerMismatchError:
            return "mismatch"
        assert result.container
        outcome = f"{result.container.state}, {'an' if result.objects else 'no'} object"
        if motion is not None:
            corners = result.workspace[0].local_corners
            expected = transform_points(motion @ setup.pose @ np.linalg.inv(volume.pose), corners)
            actual = transform_points(setup.pose @ np.linalg.inv(result.workspace[0].pose), corners)
            is_followed = np.linalg.norm(actual - expected, axis=1).max() < MAX_FOLLOWING_ERROR_M
            outcome += ", followed" if is_followed else ", not followed"
        return outcome

    motion = np.eye(4)
    motion[:3, :3] = build_rotation(z=ROTATION_RAD)
    motion[:3, 3] = build_rotation(z=random.uniform(0, 2 * np.pi)) @ (DISPLACEMENT_M, 0, 0)
    outcomes = [
        f"at rest: {describe_result(tote, [])}",
        f"moved: {describe_result(tote.transformed(motion[:3, 3], motion[:3, :3]), [], motion)}",
        f"smaller tote: {describe_result(tote.transformed(matrix=np.diag(SMALLER_TOTE_SCALE)), [])}",
    ]
    material = MaterialBank(random, 2).sample_plain()
    for name, size in OBJECT_SIZES_M.items():
        position = (*(random.uniform(-0.5, 0.5, 2) * setup.scene.extent[:2]), OBJECT_CLEARANCE_M + size[2] / 2)
        outcomes.append(f"{name}: {describe_result(tote, [build_box(size, material, position)])}")
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scenes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=2000)
    args = parser.parse_args()
    segmenter = Segmenter("fast", threads=1)
    counts = Counter[str]()
    for container in islice(generate_containers(ContainerKind.BIN, args.seed), args.scenes):
        with tempfile.TemporaryDirectory() as directory:
            try:
                counts.update(measure_container(container, segmenter, Path(directory)))
            except InputError as error:
                print(f"{container.setup.seed}: {error}")
    for outcome, count in sorted(counts.items()):
        print(f"{count:3} {outcome}")


if __name__ == "__main__":
    main()
