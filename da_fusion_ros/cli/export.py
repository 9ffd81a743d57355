"""`da-fusion export`: write a model as one ONNX file with fixed shapes, HHA and duplicate removal included."""

import argparse
from pathlib import Path

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.checkpoint import Checkpoint
from da_fusion_ros.inference.export import write_onnx


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", default="fast", help="fast (the default), accurate or the path of a checkpoint")
    parser.add_argument("--out", type=Path, required=True, help="the .onnx file to write")


def run(args: argparse.Namespace) -> int:
    if args.out.exists():
        raise InputError(f"{args.out} exists; remove it or choose another --out")
    checkpoint = Checkpoint.open(args.model)
    with write_atomically(args.out) as temporary_path:
        write_onnx(checkpoint, temporary_path)
    width, height = checkpoint.architecture.size
    print(f"wrote {args.out}, which takes {width}x{height} images")
    return 0
