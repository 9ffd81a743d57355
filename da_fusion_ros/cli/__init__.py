"""The `da-fusion` command. Each subcommand is a module here with `add_arguments(parser)` and `run(args) -> int`."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import sys
from importlib import import_module

from da_fusion_ros.allocator import retain_freed_memory
from da_fusion_ros.errors import DaFusionError

COMMANDS = {
    "segment": "Segment a frame directory, a dataset, an image pair, a bag or a camera into files",
    "evaluate": "Score a model, or saved masks, against labelled frames",
    "fit": "Fit an empty bin or shelf compartment, and write its parameter file and its empty reference",
    "camera": "Publish a camera, a recording or a frame directory as a ROS driver would",
    "node": "Run the segmenter node",
    "doctor": "Diagnose why the node publishes no results",
    "simulate": "Simulate a bin or a shelf, a camera and a gripper, for a pick loop beside the node",
    "capture": "Save the distinct frames of topics, a bag or a camera, with draft labels",
    "labels": "Export labels as COCO, import COCO or LabelMe, or label a removal sequence by depth",
    "synth": "Render labelled training scenes",
    "train": "Train or fine-tune a model",
    "benchmark": "Time each stage of the pipeline",
    "export": "Write a model as an ONNX file",
}
INSTALL_HINTS = {
    "rclpy": "source your ROS 2 installation, and use a venv made with --system-site-packages",
    **{
        name: f"pip install {name}"
        for name in ("rosbags", "pyrealsense2", "pycocotools", "pypcd4", "tensorboard", "huggingface_hub")
    },
    "yourdfpy": "pip install yourdfpy",
    "pyk4a": "install the Azure Kinect Sensor SDK (libk4a), then pip install pyk4a",
    **dict.fromkeys(("numba", "skimage", "trimesh"), "pip install numba scikit-image trimesh"),
    **dict.fromkeys(("mujoco", "vhacdx"), "pip install mujoco vhacdx numba scikit-image trimesh"),
    **dict.fromkeys(("onnx", "onnxscript"), "pip install onnx onnxscript"),
    **dict.fromkeys(("torch", "timm", "safetensors"), "activate the venv that has it (see docs/install.md)"),
}
OPENMP_SPIN_COUNT = 20_000
"""With libgomp's much larger default, torch's idle threads busy-wait and starve other threads."""
INTERRUPTED_EXIT_CODE = 130
FILE_WRITING_COMMANDS = ("segment", "fit", "evaluate", "capture", "labels", "synth", "train", "export")
"""These handle SIGTERM like SIGINT, so that they leave complete files."""


def main(argv: list[str] | None = None) -> int:
    """Run one subcommand. Arguments from `--ros-args` on are passed unparsed in `args.ros_args`."""
    argv = sys.argv[1:] if argv is None else argv
    ros_args_index = argv.index("--ros-args") if "--ros-args" in argv else len(argv)
    parser = argparse.ArgumentParser(prog="da-fusion", description="Segment unseen objects in RGB-D images.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    command_parsers = {
        name: subparsers.add_parser(name, help=summary, description=f"{summary}.") for name, summary in COMMANDS.items()
    }
    command = parser.parse_args(argv[:1]).command
    logging.basicConfig(format=f"da-fusion {command}: %(message)s")
    os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPIN_COUNT))
    retain_freed_memory()
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    if command in FILE_WRITING_COMMANDS:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        module = import_module(f"{__name__}.{command}")
        module.add_arguments(command_parsers[command])
        namespace = argparse.Namespace(ros_args=argv[ros_args_index:])
        return module.run(command_parsers[command].parse_args(argv[1:ros_args_index], namespace))
    except (DaFusionError, OSError) as error:
        message = str(error)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in INSTALL_HINTS:
            raise
        message = f"{package} is not installed: {INSTALL_HINTS[package]}"
    except KeyboardInterrupt:
        return INTERRUPTED_EXIT_CODE
    finally:
        signal.signal(signal.SIGTERM, sigterm_handler)
    print(f"da-fusion {command}: {message}", file=sys.stderr)
    return 1
