"""Calibration files and a frame directory that the tests of file sources share."""

from dataclasses import replace

import numpy as np
from hypothesis import HealthCheck, settings
from PIL import Image
from samples import CAMERA, make_frame

from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.directory import write_frame_directory

PROPERTY_SETTINGS = settings(
    derandomize=True, database=None, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck)
)
DISTORTED_CAMERA = Intrinsics(60, 61, 31.5, 23.5, (0.1, -0.05, 1e-05, 0, 0), size=(64, 48))
CALIBRATIONS = {
    "camera.json": (
        '{"fx": 60, "fy": 61, "cx": 31.5, "cy": 23.5, "width": 64, "height": 48,\n'
        ' "distortion": [0.1, -0.05, 1e-05, 0, 0]}',
        DISTORTED_CAMERA,
    ),
    "ROS calibration": (
        "image_width: 64\nimage_height: 48\ncamera_name: caméra\ncamera_matrix:\n  rows: 3\n  cols: 3\n"
        "  data: [60., 0., 31.5,\n    0., 61., 23.5,\n    0., 0., 1.]\ndistortion_model: plumb_bob\n"
        "distortion_coefficients:\n  rows: 1\n  cols: 5\n  data: [0.1, -0.05, 1e-05, 0, 0]\n",
        DISTORTED_CAMERA,
    ),
    "OpenCV": (
        "%YAML:1.0\n---\nimage_width: 64\nimage_height: 48\ncamera_matrix: !!opencv-matrix\n  rows: 3\n  cols: 3\n"
        "  dt: d\n  data: [60., 0., 31.5, 0., 61., 23.5, 0., 0., 1.]\n"
        "distortion_coefficients: !!opencv-matrix\n  data: [0.1, -0.05, 1e-05, 0, 0]\n",
        DISTORTED_CAMERA,
    ),
    "ros2 topic echo": (
        "header:\n  frame_id: optical\nheight: 48\nwidth: 64\ndistortion_model: plumb_bob\n"
        "d:\n- 0.1\n- -0.05\n- 1.0e-05\n- 0.0\n- 0.0\nk:\n- 60.0\n- 0.0\n- 31.5\n- 0.0\n- 61.0\n- 23.5\n"
        "- 0.0\n- 0.0\n- 1.0\n---\nheader:\n",
        DISTORTED_CAMERA,
    ),
    "rostopic echo": (
        'height: 48\nwidth: 64\ndistortion_model: "plumb_bob"\nD: [0.1, -0.05, 1e-05, 0.0, 0.0]\n'
        "K: [60.0, 0.0, 31.5, 0.0, 61.0, 23.5, 0.0, 0.0, 1.0]\n---\n",
        DISTORTED_CAMERA,
    ),
    "OpenCV without a size": (
        "%YAML:1.0\n---\ncamera_matrix: !!opencv-matrix\n  data: [60., 0., 31.5, 0., 61., 23.5, 0., 0., 1.]\n"
        "distortion_coefficients: !!opencv-matrix\n  data: [0.1, -0.05, 1e-05, 0, 0]\n",
        replace(DISTORTED_CAMERA, size=None),
    ),
    "RealSense SDK": (
        '{"width": 64, "height": 48, "fx": 60, "fy": 61, "ppx": 31.5, "ppy": 23.5, "model": "brown_conrady",\n'
        ' "coeffs": [0.1, -0.05, 1e-05, 0, 0]}',
        DISTORTED_CAMERA,
    ),
    "Open3D": (
        '{\n\t"height": 48, "width": 64,\n\t"intrinsic_matrix": [60, 0, 0, 0, 61, 0, 31.5, 23.5, 1]\n}',
        replace(DISTORTED_CAMERA, distortion=()),
    ),
    "savetxt": ("# K: colour\n6.0e+01 0 3.15e+01\n0\t61\t23.5\n0 0 1\n\n", CAMERA),
    "printed array": ("[[60.   0.  31.5]\n [ 0.  61.  23.5]\n [ 0.   0.   1. ]]", CAMERA),
    "decimal comma": ("60;0;31,5\n0;61;23,5\n0;0;1\n", CAMERA),
    "MATLAB": ("[60,0,31.5;0,61,23.5;0,0,1]", CAMERA),
    "CSV": ("60,0,31.5\n0,61,23.5\n0,0,1\n", CAMERA),
}


def write_sample_directory(parent):
    root = parent / "mes données [1]"
    write_frame_directory(root, [make_frame(name, seed) for seed, name in enumerate(["a", "scène 2", "scène 10"])])
    return root


def replace_image(directory, old_path, new_path, image):
    (directory / old_path).unlink()
    if new_path.endswith(".npy"):
        np.save(directory / new_path, image)
    else:
        Image.fromarray(image).save(directory / new_path)
