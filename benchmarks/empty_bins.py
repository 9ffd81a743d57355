"""Empties synthetic bins through the node's ROS interface: calls ~/segment and removes the target, repeatedly."""

import json
import os
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import rclpy

from benchmarks.rendered import SceneSetup, build_parser, generate_setups
from da_fusion_ros import Frame
from da_fusion_ros.ros.client import Client, Snapshot
from da_fusion_ros.ros.dds import get_profile_environment
from da_fusion_ros.ros.tools.camera import CameraPublisher
from da_fusion_ros.ros.tools.subprocesses import (
    DA_FUSION_COMMAND,
    STARTUP_TIMEOUT_S,
    build_parameter_arguments,
    isolate_ros_domain,
    start_process,
)
from da_fusion_ros.scene.projection import project_points

MIN_SINGLE_PICK_FRACTION = 0.9
"""A pick counts as a single-object pick when this fraction of the target's points is on one object."""
MAX_CONSECUTIVE_FAILURES = 3
FRAME_INTERVAL_S = 0.2


def request_snapshot(client: Client, camera: CameraPublisher, frame: Frame) -> Snapshot:
    """Call ~/segment while `camera` streams `frame`."""
    with ThreadPoolExecutor(max_workers=1) as pool:
        future = pool.submit(client.segment, STARTUP_TIMEOUT_S)
        while not wait([future], FRAME_INTERVAL_S).done:
            camera.publish_frame(frame)
    return future.result()


def empty_bin(setup: SceneSetup, client: Client, camera: CameraPublisher) -> Counter[str]:
    """Each pick removes the object that most of the target's points are on. It fails if that is the background."""
    counts = Counter(bins=1, objects=len(setup.scene.objects))
    failure_count = 0
    while failure_count < MAX_CONSECUTIVE_FAILURES:
        frame = setup.render_frame(counts["picks"] + 1)
        target = request_snapshot(client, camera, frame).target
        if target is None:
            counts["bins_emptied"] = 0 if setup.scene.objects else 1
            break
        counts["picks"] += 1
        x, y, z = target.points.T
        pixel_indices = project_points(frame, x / z, y / z)[0]
        points_per_label = np.bincount(frame.labels.take(pixel_indices))
        label = int(points_per_label.argmax())
        if label == 0:
            failure_count += 1
            continue
        counts["cleared"] += 1
        if points_per_label[label] >= MIN_SINGLE_PICK_FRACTION * points_per_label.sum():
            counts["single_picks"] += 1
        setup = setup.remove_object(label)
        failure_count = 0
    return counts


def main() -> None:
    parser = build_parser(__doc__, 20)
    parser.add_argument("--objects", type=int, default=13, help="the number of objects dropped into each bin")
    args = parser.parse_args()
    isolate_ros_domain()
    os.environ.update(get_profile_environment())
    parameters = build_parameter_arguments(model=args.model, continuous=False, request_timeout=STARTUP_TIMEOUT_S)
    totals = Counter[str]()
    rclpy.init(args=[])
    camera = CameraPublisher(rclpy.create_node("bin_camera"), "camera_optical_frame")
    with start_process(*DA_FUSION_COMMAND, "node", *parameters, stdout=sys.stderr), Client() as client:
        for setup in generate_setups(args, [("bin", "heaped", args.objects)]):
            counts = empty_bin(setup, client, camera)
            totals.update(counts)
            print(f"bin {totals['bins']}: {dict(counts)}", file=sys.stderr)
    rclpy.try_shutdown()
    fractions = {
        "cleared_share": round(totals["cleared"] / totals["objects"], 3),
        "single_pick_share": round(totals["single_picks"] / max(totals["picks"], 1), 3),
    }
    print(json.dumps({**totals, **fractions}))


if __name__ == "__main__":
    main()
