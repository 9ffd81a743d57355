"""`da-fusion node`: runs the segmenter node."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Set parameters and remap topics with --ros-args -p model:=fast -r color/image:=/rgb/image_raw"


def run(args: argparse.Namespace) -> int:
    try:
        from da_fusion_ros.ros.node.main import run_node

        run_node(args.ros_args)
    except KeyboardInterrupt:  # Ctrl-C during the import is a normal exit too.
        return 0
