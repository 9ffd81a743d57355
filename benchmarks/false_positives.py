"""Count the views of empty containers in which a model finds an object, over seeded perturbations of real frames."""

import argparse

import numpy as np

from da_fusion_ros import Frame, Intrinsics, Segmenter
from da_fusion_ros.sources import open_files

VIEWS_PER_FRAME = 12
CROP_FRACTION_RANGE = (0.8, 1.0)
DEPTH_SCALE_RANGE = (0.85, 1.15)
BRIGHTNESS_RANGE = (0.7, 1.3)


def perturb_frame(frame: Frame, random: np.random.Generator) -> Frame:
    """Return a random crop of the frame, mirrored half of the time, with rescaled depth and brightness."""
    height, width = (np.array(frame.depth.shape) * random.uniform(*CROP_FRACTION_RANGE)).astype(int)
    top, left = random.integers(np.subtract(frame.depth.shape, (height, width)) + 1)
    window = np.s_[top : top + height, left : left + width]
    rgb = (frame.rgb[window] * random.uniform(*BRIGHTNESS_RANGE)).clip(0, 255).astype(np.uint8)
    depth = frame.depth[window] * random.uniform(*DEPTH_SCALE_RANGE)
    camera = frame.intrinsics
    cx = camera.cx - left
    if random.random() < 0.5:
        rgb = rgb[:, ::-1]
        depth = depth[:, ::-1]
        cx = width - 1 - cx
    return Frame.from_arrays(rgb, depth, Intrinsics(camera.fx, camera.fy, cx, camera.cy - top, size=(width, height)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="A frame directory of empty containers")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--runtime", default="auto")
    args = parser.parse_args()
    segmenter = Segmenter(args.model, runtime=args.runtime)
    random = np.random.default_rng(0)
    for frame in open_files(args.data):
        views = (perturb_frame(frame, random) for _ in range(VIEWS_PER_FRAME))
        false_count = sum(bool(segmenter.segment(view).objects) for view in views)
        print(f"{frame.name}: an object in {false_count} of {VIEWS_PER_FRAME} views")


if __name__ == "__main__":
    main()
