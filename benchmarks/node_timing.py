"""Times the node through its topics and its service, and its start."""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle, islice
from pathlib import Path
from subprocess import DEVNULL, Popen
from typing import NamedTuple

import numpy as np
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Header

from da_fusion_ros import Frame, Segmenter
from da_fusion_ros.ros.client import Client
from da_fusion_ros.ros.executor import spin_for, spin_until
from da_fusion_ros.ros.messages import build_camera_messages
from da_fusion_ros.ros.tools.camera import CameraPublisher
from da_fusion_ros.ros.tools.subprocesses import (
    DA_FUSION_COMMAND,
    STARTUP_TIMEOUT_S,
    build_parameter_arguments,
    start_process,
)

CAMERA_RATES_HZ = (30, 15)
"""The first applies to the service and to the start."""
WARM_UP_COUNT = 30
QUEUE_DEPTH = 300
MAX_HEADER_BYTES = 64
DRAIN_DURATION_S = 0.5
STARTUP_RESULT_COUNT = 50
"""The node's peak memory is read after this many results."""


class StreamTiming(NamedTuple):
    delivered_fraction: float
    objects_latency_ms: float
    """The median, from a frame's publication to the arrival of its last object."""
    scene_latency_ms: float


def read_peak_memory_mb(pid: int) -> float:
    """Return 0 for a process that is exiting."""
    match = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(match[1]) / 1024 if match else 0.0


def start_node(**parameters: object) -> AbstractContextManager[Popen]:
    return start_process(*DA_FUSION_COMMAND, "node", *build_parameter_arguments(**parameters), stderr=DEVNULL)


@contextmanager
def record_arrivals(node: Node, topic: str) -> Iterator[dict[tuple[int, int], float]]:
    """Yield the time of the last cloud of each stamp. Only headers are deserialised, to leave the cores to the node."""
    arrival_times = {}

    def record_arrival(data: bytes) -> None:
        stamp = deserialize_message(data[:MAX_HEADER_BYTES], Header).stamp
        arrival_times[stamp.sec, stamp.nanosec] = time.monotonic()

    subscription = node.create_subscription(PointCloud2, f"/da_fusion/{topic}", record_arrival, QUEUE_DEPTH, raw=True)
    yield arrival_times
    node.destroy_subscription(subscription)


def time_library_stream(
    segmenter: Segmenter, frames: list[Frame], frame_count: int, rate_hz: int
) -> tuple[float, float]:
    """Return the median milliseconds to the objects' clouds and to the scene's, at `rate_hz`."""
    durations = []
    inputs = [(frame.rgb, frame.depth_mm, frame.intrinsics) for frame in frames]
    for arrays in islice(cycle(inputs), WARM_UP_COUNT + frame_count):
        start_time = time.monotonic()
        result = segmenter(*arrays)
        _ = [found.cloud for found in result.objects]
        objects_time = time.monotonic()
        _ = result.scene
        durations.append((objects_time - start_time, time.monotonic() - start_time))
        time.sleep(max(0, start_time + 1 / rate_hz - time.monotonic()))
    return tuple(1000 * np.median(durations[WARM_UP_COUNT:], axis=0))


@contextmanager
def publish_frames(node: Node, frames: list[Frame], rate_hz: int) -> Iterator[dict[tuple[int, int], float]]:
    """Publish prepared messages while the node spins. Yield the time of each stamp's publication."""
    camera = CameraPublisher(node, "camera")
    messages = cycle([build_camera_messages(Header(frame_id="camera"), frame) for frame in frames])
    publication_times = {}

    def publish_frame() -> None:
        color, depth, camera_info = next(messages)
        stamp = node.get_clock().now().to_msg()
        color.header.stamp = stamp  # The three messages share one header.
        publication_times[stamp.sec, stamp.nanosec] = time.monotonic()
        camera.publish_messages(color, depth, camera_info)

    timer = node.create_timer(1 / rate_hz, publish_frame)
    yield publication_times
    node.destroy_timer(timer)
    for publisher in list(node.publishers):
        node.destroy_publisher(publisher)


def time_node_stream(node: Node, frames: list[Frame], frame_count: int, rate_hz: int) -> StreamTiming:
    """Time a node whose ~/objects and ~/scene are subscribed."""
    with (
        start_node(model="fast", device="cpu"),
        publish_frames(node, frames, rate_hz) as all_publication_times,
        record_arrivals(node, "objects") as object_times,
        record_arrivals(node, "scene") as scene_times,
    ):
        spin_until(node.executor, lambda: len(scene_times) >= WARM_UP_COUNT, STARTUP_TIMEOUT_S)
        all_publication_times.clear()
        spin_until(node.executor, lambda: len(all_publication_times) >= frame_count, STARTUP_TIMEOUT_S)
        publication_times = all_publication_times.copy()
        spin_for(node.executor, DRAIN_DURATION_S)
    objects_latencies, scene_latencies = (
        [times[stamp] - start_time for stamp, start_time in publication_times.items() if stamp in times]
        for times in (object_times, scene_times)
    )
    return StreamTiming(
        len(scene_latencies) / len(publication_times),
        1000 * np.median(objects_latencies),
        1000 * np.median(scene_latencies),
    )


def time_requests(node: Node, frames: list[Frame], request_count: int) -> list[float]:
    """Return the milliseconds of `Client.segment`, which includes the wait for the camera's next frame."""
    durations_ms = []

    def send_requests() -> None:
        with Client() as client:
            for _ in range(1 + request_count):
                start_time = time.monotonic()
                client.segment(STARTUP_TIMEOUT_S)
                durations_ms.append(1000 * (time.monotonic() - start_time))

    with (
        start_node(model="fast", device="cpu", continuous=False),
        publish_frames(node, frames, CAMERA_RATES_HZ[0]),
        ThreadPoolExecutor() as thread_pool,
    ):
        future = thread_pool.submit(send_requests)
        spin_until(node.executor, future.done, STARTUP_TIMEOUT_S)
        future.result()
    return durations_ms[1:]


def time_startup(node: Node, frames: list[Frame], start_count: int) -> np.ndarray:
    """Return the medians of the seconds to a new node's first result, and of its peak memory in MB."""
    measurements = []
    with publish_frames(node, frames, CAMERA_RATES_HZ[0]), record_arrivals(node, "target") as arrival_times:
        for _ in range(1 + start_count):
            spin_for(node.executor, DRAIN_DURATION_S)
            arrival_times.clear()
            start_time = time.monotonic()
            with start_node(model="fast") as process:
                spin_until(node.executor, lambda: len(arrival_times) >= STARTUP_RESULT_COUNT, STARTUP_TIMEOUT_S)
                peak_memory_mb = read_peak_memory_mb(process.pid)
            measurements.append((min(arrival_times.values()) - start_time, peak_memory_mb))
    return np.median(measurements[1:], axis=0)
