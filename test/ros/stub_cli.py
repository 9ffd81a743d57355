"""The `da-fusion` command with a stub in place of the network, so that the node's tests need no torch or weights.

Each connected region of saturated red, green or blue is an object. A frame's first pixel can select a `Fault`.
"""

import os
import sys
import time
from enum import IntEnum
from pathlib import Path

import cv2
import numpy as np

from da_fusion_ros import segmenter
from da_fusion_ros.cli import main
from da_fusion_ros.masks import Masks
from da_fusion_ros.ros import dds
from da_fusion_ros.ros.node import model, outputs

SLOW_DURATION_S = 0.3
VERY_SLOW_DURATION_S = 1.05
HANG_DURATION_S = 600
MIN_OBJECT_INTENSITY = 160
OBJECT_SCORE = 0.9
PLANE_FIT_STRIDE = 16


class Fault(IntEnum):
    SLOW = 1
    HANG = 2
    EXCEPTION = 3
    OUT_OF_MEMORY = 4
    VERY_SLOW = 5
    TOO_MANY_OBJECTS = 6


class StubPredictor:
    def __init__(self, model, device, threads, runtime, split_model="auto"):
        if model.endswith(".fifo"):  # Loading lasts until the test has written to it.
            print("loading", flush=True)
            Path(model).read_bytes()
        self.model_name = "stub" if model == "auto" else model
        self.device = "cpu"
        self.runtime = "opencv"
        self.split_problem = ""
        self.device_reason = "the stub has no GPU support" if device == "auto" else ""

    def __call__(self, frame, score_threshold, workspace_roi=None):
        simulate_fault(frame.rgb[0, 0, 0])
        labels, object_count = label_color_regions(frame.rgb)
        plane = fit_background_plane(frame, labels)
        if score_threshold > OBJECT_SCORE:
            return Masks(np.zeros_like(labels), np.zeros(0, np.float32), plane)
        is_truncated = bool(frame.rgb[0, 0, 0] == Fault.TOO_MANY_OBJECTS)
        return Masks(labels, np.full(object_count, OBJECT_SCORE, np.float32), plane, is_truncated)


def simulate_fault(pixel_value):
    match pixel_value:
        case Fault.SLOW:
            time.sleep(SLOW_DURATION_S)
        case Fault.VERY_SLOW:
            time.sleep(VERY_SLOW_DURATION_S)
        case Fault.HANG:
            print("hanging", flush=True)
            time.sleep(HANG_DURATION_S)
        case Fault.EXCEPTION:
            raise RuntimeError("the model\nfailed")
        case Fault.OUT_OF_MEMORY:
            raise MemoryError


def label_color_regions(rgb):
    labels = np.zeros(rgb.shape[:2], np.uint16)
    object_count = 0
    for channel in cv2.split(rgb):
        component_count, components = cv2.connectedComponents((channel > MIN_OBJECT_INTENSITY).view(np.uint8))
        foreground = components > 0
        labels[foreground] = components[foreground] + object_count
        object_count += component_count - 1
    return labels, object_count


def fit_background_plane(frame, labels):
    """A least-squares fit of inverse depth, which is linear in the ray for a plane."""
    height, width = labels.shape
    grid = np.s_[::PLANE_FIT_STRIDE, ::PLANE_FIT_STRIDE]
    ray_x, ray_y = frame.intrinsics.get_rays(width, height)
    depth = frame.depth[grid]
    rays = np.dstack([ray_x[grid], ray_y[grid], np.ones(depth.shape)])
    background = (labels[grid] == 0) & (depth > 0)
    coefficients = np.linalg.lstsq(rays[background], 1 / depth[background], rcond=None)[0]
    return (np.append(-coefficients, 1) / np.linalg.norm(coefficients)).astype(np.float32)


def log_overlay_calls():
    """Print "drawing" whenever the node builds ~/overlay."""
    draw_result = outputs.draw_result

    def draw_and_log(result, target):
        print("drawing", flush=True)
        return draw_result(result, target)

    outputs.draw_result = draw_and_log


if __name__ == "__main__":
    segmenter.Predictor = StubPredictor
    model.has_nvidia_gpu = lambda: False
    dds.SHARED_MEMORY_DIRECTORY = os.environ.get("STUB_SHARED_MEMORY_DIRECTORY", dds.SHARED_MEMORY_DIRECTORY)
    log_overlay_calls()
    sys.exit(main())
