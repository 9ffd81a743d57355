"""How often the first choice has nothing resting on it, on synthetic piles that are picked down to half."""

import numpy as np

from benchmarks.rendered import (
    SegmentationPipeline,
    build_parser,
    format_ratio,
    generate_setups,
    match_labels,
    sample_surface_points,
)
from da_fusion_ros.synth.mesh import Mesh

CELL_SIZE_M = 0.004
CELL_COUNT = 400
CONTACT_DISTANCE_M = 0.006


def compute_support_matrix(objects: list[Mesh]) -> np.ndarray:
    """Return (N, N) bool. Entry (a, b): a was placed after b, and is within CONTACT_DISTANCE_M of b's top."""
    low = np.full((len(objects), CELL_COUNT**2), np.inf)
    high = np.full((len(objects), CELL_COUNT**2), -np.inf)
    for index, mesh in enumerate(objects):
        points = sample_surface_points(mesh, 0.001)
        cells = (points[:, :2] / CELL_SIZE_M + CELL_COUNT / 2).astype(int) @ (CELL_COUNT, 1)
        np.minimum.at(low[index], cells, points[:, 2])
        np.maximum.at(high[index], cells, points[:, 2])
    return np.tril([(np.abs(under - high) < CONTACT_DISTANCE_M).any(1) for under in low], -1)


def main() -> None:
    arguments = build_parser(__doc__, 40).parse_args()
    pipeline = SegmentationPipeline(arguments.model)
    is_free = []
    random_baseline = []
    predicted_count = 0
    true_count = 0
    correct_count = 0
    for setup in generate_setups(arguments, [("bin", "heaped", 13), ("table", "heaped", 13)]):
        support_matrix = compute_support_matrix(setup.scene.objects)
        for _ in range(len(support_matrix) // 2):
            result = pipeline(setup.render_frame(), -setup.pose[2, :3])
            if result.target is None:
                break
            true_labels = match_labels(result)
            pairs = [
                (true_labels[a], true_labels[b])
                for b in true_labels
                for a in result.find(b).carries
                if a in true_labels
            ]
            matched_indices = np.array(list(true_labels.values()), int) - 1
            predicted_count += len(pairs)
            true_count += support_matrix[np.ix_(matched_indices, matched_indices)].sum()
            correct_count += sum(support_matrix[a - 1, b - 1] for a, b in pairs)
            label = np.bincount(result.frame.labels[result.target.mask]).argmax()
            is_free.append(label > 0 and not support_matrix[:, label - 1].any())
            random_baseline.append(1 - support_matrix.any(0).mean())
            if not label:
                break
            setup = setup.remove_object(label)
            support_matrix = np.delete(np.delete(support_matrix, label - 1, 0), label - 1, 1)
    print(f"first choice is an object with nothing on it: {format_ratio(sum(is_free), len(is_free))}")
    print(f"a random object is: {100 * np.mean(random_baseline):.1f} %")
    print(f"`carries`: precision {format_ratio(correct_count, predicted_count)}", end="")
    print(f", recall {format_ratio(correct_count, true_count)}")


if __name__ == "__main__":
    main()
