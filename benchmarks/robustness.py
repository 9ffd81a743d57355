"""Measure overlap F on labelled frames: unchanged, with the camera rolled by 90 and 180 degrees, and at 1280x720."""

import argparse
from dataclasses import replace

import cv2
import numpy as np

from da_fusion_ros import Frame, Intrinsics, Segmenter
from da_fusion_ros.evaluation.metric import average_scores, compute_scores
from da_fusion_ros.sources import open_files

SIZE_720P = (1280, 720)


def rotate_90_degrees(frame: Frame) -> Frame:
    intrinsics = frame.intrinsics
    width = frame.depth.shape[1]
    rotated = Intrinsics(intrinsics.fy, intrinsics.fx, intrinsics.cy, width - 1 - intrinsics.cx)
    return Frame.from_arrays(np.rot90(frame.rgb), np.rot90(frame.depth), rotated, labels=np.rot90(frame.labels))


def resize_to_720p(frame: Frame) -> Frame:
    """Crop the central 16:9 region and resize it to 1280x720."""
    height, width = frame.depth.shape
    top = (height - width * 9 // 16) // 2
    rows = slice(top, height - top)
    scale = SIZE_720P[0] / width
    intrinsics = replace(frame.intrinsics, cy=frame.intrinsics.cy - top, size=None).rescale(scale, scale)
    rgb = cv2.resize(frame.rgb[rows], SIZE_720P)
    depth = cv2.resize(frame.depth[rows], SIZE_720P, interpolation=cv2.INTER_NEAREST_EXACT)
    labels = cv2.resize(frame.labels[rows], SIZE_720P, interpolation=cv2.INTER_NEAREST_EXACT)
    return Frame.from_arrays(rgb, depth, intrinsics, labels=labels)


TRANSFORMS = {
    "upright": lambda frame: frame,
    "90": rotate_90_degrees,
    "180": lambda frame: rotate_90_degrees(rotate_90_degrees(frame)),
    "1280x720": resize_to_720p,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default="fast")
    args = parser.parse_args()
    segmenter = Segmenter(args.model)
    frames = list(open_files(args.data))
    for name, transform in TRANSFORMS.items():
        scores = average_scores(
            compute_scores(segmenter.segment(frame).labels, frame.labels) for frame in map(transform, frames)
        )
        print(f"{name:10}{100 * scores['overlap_f']:.1f}")


if __name__ == "__main__":
    main()
