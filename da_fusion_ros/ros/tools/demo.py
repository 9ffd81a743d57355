"""`make demo`: runs the camera publisher and the node as two processes over DDS, on generated scenes."""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from sensor_msgs.msg import Image, PointCloud2

from da_fusion_ros.masks import MAX_OBJECTS
from da_fusion_ros.ros.executor import spin_until
from da_fusion_ros.ros.messages import decode_cloud_message
from da_fusion_ros.ros.process import open_node
from da_fusion_ros.ros.tools.subprocesses import DA_FUSION_COMMAND, STARTUP_TIMEOUT_S, isolate_ros_domain, start_process
from da_fusion_ros.sources.images import write_image
from da_fusion_ros.sources.messages import decode_color, get_stamp_ns

SCENE_COUNT = 3
SCENE_SEED = 1
CAMERA_RATE_HZ = 1
RESULT_TIMEOUT_S = 120.0
DRAIN_DURATION_S = 0.5
"""The clouds of the last frame may arrive after its overlay."""
INTERRUPTED_EXIT_CODE = 130


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out/demo.png"), help="the path of the output image")
    output_path = parser.parse_args().out
    isolate_ros_domain()
    with tempfile.TemporaryDirectory() as temporary_directory:
        scene_directory = f"{temporary_directory}/scenes"
        print(f"Generating {SCENE_COUNT} scenes", flush=True)
        synth_options = ["--out", scene_directory, "--count", str(SCENE_COUNT), "--seed", str(SCENE_SEED)]
        if subprocess.call([*DA_FUSION_COMMAND, "synth", *synth_options]) != 0:
            return 1
        print("Starting the node. Its first start converts the model, which takes up to two minutes", flush=True)
        try:
            with open_node("demo_subscriber") as node:
                overlays, clouds = collect_outputs(node, scene_directory)
        except KeyboardInterrupt:
            return INTERRUPTED_EXIT_CODE
    if not overlays:
        print("The node published no result; its log is above", file=sys.stderr)
        return 1
    for overlay in overlays:
        print_objects(get_stamp_ns(overlay), clouds)
    save_overlays(output_path, overlays)
    print(f"\nSaved {output_path}")
    return 0


def collect_outputs(node: Node, scene_directory: str) -> tuple[list[Image], list[PointCloud2]]:
    """Run the segmenter and the camera, and return up to `SCENE_COUNT` ~/overlay messages and those of ~/objects."""
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    clouds: list[PointCloud2] = []
    overlays: list[Image] = []
    node.create_subscription(PointCloud2, "/da_fusion/objects", clouds.append, SCENE_COUNT * MAX_OBJECTS)
    node.create_subscription(Image, "/da_fusion/overlay", overlays.append, SCENE_COUNT)
    with start_process(*DA_FUSION_COMMAND, "node") as segmenter:

        def wait_until(condition: Callable[[], object], timeout: float) -> None:
            """Also returns when the segmenter exits."""
            spin_until(executor, lambda: condition() or segmenter.poll() is not None, timeout)

        wait_until(lambda: node.count_subscribers("/color/image"), STARTUP_TIMEOUT_S)
        if segmenter.poll() is None:
            with start_process(*DA_FUSION_COMMAND, "camera", scene_directory, "--rate", CAMERA_RATE_HZ):
                wait_until(lambda: len(overlays) >= SCENE_COUNT, RESULT_TIMEOUT_S)
        wait_until(lambda: False, DRAIN_DURATION_S)
    return overlays[:SCENE_COUNT], clouds


def print_objects(stamp_ns: int, messages: list[PointCloud2]) -> None:
    """Print one line for each cloud with this stamp."""
    clouds = [decode_cloud_message(message) for message in messages if get_stamp_ns(message) == stamp_ns]
    print(f"\nFrame {stamp_ns / 1e9:.3f}: {len(clouds)} clouds on /da_fusion/objects, in pick order")
    for cloud in clouds:
        centroid = " ".join(f"{coordinate:+.3f}" for coordinate in cloud.points.mean(axis=0))
        print(f"  id {cloud.labels[0]:3}  {len(cloud):6} points  centre {centroid} m")


def save_overlays(path: Path, overlays: list[Image]) -> None:
    """Write the overlays side by side, cropped to the smallest height."""
    images = [decode_color(overlay) for overlay in overlays]
    height = min(image.shape[0] for image in images)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_image(path, np.hstack([image[:height] for image in images]))


if __name__ == "__main__":
    sys.exit(main())
