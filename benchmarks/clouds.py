"""How near to their true surface the objects' points are, and how many are kept, on synthetic scenes."""

import cv2
import numpy as np
from scipy.spatial import KDTree

from benchmarks.rendered import (
    SegmentationPipeline,
    build_parser,
    format_ratio,
    generate_setups,
    match_labels,
    sample_surface_points,
)
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.scene.projection import backproject_pixels

LAYOUTS = [("bin", "heaped", 13), ("table", "stacked", 10), ("shelf", "leaning", 7)]


def main() -> None:
    arguments = build_parser(__doc__, 30).parse_args()
    pipeline = SegmentationPipeline(arguments.model)
    rows = []
    for setup in generate_setups(arguments, LAYOUTS):
        frame = setup.render_frame()
        result = pipeline(frame, -setup.pose[2, :3])
        _, labels = result.clean_images()
        for object_id, label in match_labels(result).items():
            surface = KDTree(sample_surface_points(setup.scene.objects[label - 1], 0.0008), balanced_tree=False)
            visible = (frame.labels == label) & (frame.depth > 0)
            raw = backproject_pixels(frame, np.flatnonzero(result.find(object_id).mask & (frame.depth > 0)))
            row = [(visible & (labels == object_id)).sum(), visible.sum()]
            interior = cv2.erode((frame.labels == label).astype(np.uint8), np.ones((9, 9))) & visible
            for points in (raw, result.find(object_id).points, backproject_pixels(frame, np.flatnonzero(interior))):
                distances = surface.query(transform_points(setup.pose, points), distance_upper_bound=0.011)[0]
                row += [(distances < 0.005).sum(), (distances < 0.01).sum(), len(distances)]
            rows.append(row)
    kept, visible, raw_5, raw_10, raw, near_5, near_10, points, inner_5, _, inner = np.array(rows).T
    print(f"objects matched: {len(rows)}")
    print(f"visible, valid points kept: {format_ratio(kept.sum(), visible.sum())}")
    print(f"within 5 mm: {format_ratio(near_5.sum(), points.sum())}; ", end="")
    print(f"before cleaning {format_ratio(raw_5.sum(), raw.sum())}")
    print(f"within 10 mm: {format_ratio(near_10.sum(), points.sum())}; ", end="")
    print(f"before cleaning {format_ratio(raw_10.sum(), raw.sum())}")
    print("within 5 mm, of the sensor's own points 4 px inside the true masks: ", end="")
    print(format_ratio(inner_5.sum(), inner.sum()))
    print(f"within 5 mm, median object: {100 * np.median((near_5 / np.maximum(points, 1))[points > 0]):.1f} %")


if __name__ == "__main__":
    main()
