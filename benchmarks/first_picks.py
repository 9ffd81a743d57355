"""The fraction of labelled frames whose target has an IoU over 0.75 with a true object."""

import argparse

import numpy as np

from da_fusion_ros import Segmenter
from da_fusion_ros.sources import open_files

MIN_IOU = 0.75


def measure_best_iou(mask: np.ndarray, true_labels: np.ndarray) -> float:
    areas = np.bincount(true_labels.ravel())
    intersections = np.bincount(true_labels[mask], minlength=len(areas))
    return float((intersections / (areas + mask.sum() - intersections))[1:].max(initial=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="Frame directories with labels")
    parser.add_argument("--model", default="fast")
    arguments = parser.parse_args()
    segmenter = Segmenter(arguments.model)
    for path in arguments.data:
        ious = []
        for frame in open_files(path):
            target = segmenter.segment(frame).target
            ious.append(measure_best_iou(target.mask, frame.labels) if target else 0)
        print(f"{path}: {np.count_nonzero(np.array(ious) > MIN_IOU)} of {len(ious)}; median IoU {np.median(ious):.2f}")


if __name__ == "__main__":
    main()
