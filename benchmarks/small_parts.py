"""The fraction of small parts that are found in a bin, by their size in pixels, with and without a workspace."""

from dataclasses import replace

import numpy as np

from benchmarks.rendered import SceneSetup, build_parser, format_ratio, match_labels
from da_fusion_ros import Segmenter
from da_fusion_ros.synth.scans import load_scans
from da_fusion_ros.synth.scene import SceneGenerator

PART_SCALE_AT_640_PX = 0.3
"""The scans shrink with the image's width, so that their sizes in pixels stay the same."""
PART_COUNT = 20
SIZE_BINS_PX = ((15, 25), (25, 40), (40, 1000))
"""Of the square root of a part's visible area."""


def main() -> None:
    parser = build_parser(__doc__, 20)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 480), metavar=("WIDTH", "HEIGHT"))
    arguments = parser.parse_args()
    scaling = PART_SCALE_AT_640_PX * 640 / arguments.size[0] * np.eye(3)
    scans = [replace(scan, mesh=scan.mesh.transformed(0, scaling)) for scan in load_scans(arguments.meshes)]
    generator = SceneGenerator(arguments.seed, scans, scan_share=1)
    segmenter = Segmenter(arguments.model)
    rows = []
    false_counts = np.zeros(2, int)
    for index in range(arguments.scenes):
        scene = generator.sample_scene("bin", PART_COUNT, "heaped")
        setup = SceneSetup(scene, generator.sample_camera(scene, tuple(arguments.size), True), arguments.seed + index)
        frame = setup.render_frame()
        x, y, height = scene.extent
        found_labels = []
        for column, workspace in enumerate(["", f"bin {-x} {x} {-y} {y} -0.02 {height + 0.1}"]):
            segmenter.configure(workspace=workspace)
            result = segmenter.segment(frame, poses={"bin": setup.pose})
            found_labels.append(set(match_labels(result).values()))
            false_counts[column] += len(result.objects) - len(found_labels[-1])
        for label, area in enumerate(np.bincount(frame.labels.ravel())[1:], 1):
            rows.append((np.sqrt(area), *(label in labels for labels in found_labels)))
    table = np.array(rows)
    for low, high in SIZE_BINS_PX:
        selected = table[(table[:, 0] >= low) & (table[:, 0] < high)]
        plain, with_workspace = (format_ratio(count, len(selected)) for count in selected[:, 1:].sum(0))
        print(f"{low} to {high} px: {plain}; with a workspace {with_workspace}")
    print("masks that match no part: {}; with a workspace {}".format(*false_counts))


if __name__ == "__main__":
    main()
