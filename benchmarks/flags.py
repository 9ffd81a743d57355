"""Count the false unreliable_depth flags in labelled frames of opaque objects."""

import argparse

import numpy as np

from da_fusion_ros import Segmenter
from da_fusion_ros.sources import open_files

MIN_MATCH_IOU = 0.5


def is_true_object(mask: np.ndarray, true_labels: np.ndarray) -> bool:
    """Whether an (H, W) bool mask matches one of the (H, W) true labels."""
    label = np.bincount(true_labels[mask]).argmax()
    true_mask = true_labels == label
    return bool(label and (mask & true_mask).sum() > MIN_MATCH_IOU * (mask | true_mask).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+", help="Frame directories with label/")
    parser.add_argument("--model", default="fast")
    args = parser.parse_args()
    segmenter = Segmenter(args.model)
    for directory in args.data:
        flags: dict[bool, list[bool]] = {True: [], False: []}
        for frame in open_files(directory):
            assert frame.labels is not None
            for found in segmenter.segment(frame).objects:
                flags[is_true_object(found.mask, frame.labels)].append(found.unreliable_depth)
        print(
            f"{directory}: {sum(flags[True])} of {len(flags[True])} true objects, "
            f"and {sum(flags[False])} of {len(flags[False])} other masks"
        )


if __name__ == "__main__":
    main()
