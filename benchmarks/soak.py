"""Runs the node for 30 minutes at 30 Hz and 1280x720, with drop-outs, camera restarts and concurrent requests.

python benchmarks/soak.py FRAMES [--minutes 30] [--restart-interval 90] [--threads N] [--gripper suction]

The camera is a separate process, which also sends corrupt frames and jumps in time. At each restart it is stopped, by
SIGINT or SIGKILL, and started with the next QoS. The exit status is 1 if a request is not answered within
request_timeout, if a camera gives no result, or if the node's memory grows.
"""

import argparse
import array
import re
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path

import cv2
import numpy as np
from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from rclpy.time import Time
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from da_fusion_ros import Frame
from da_fusion_ros.ros.executor import spin_for, spin_until
from da_fusion_ros.ros.messages import build_camera_messages
from da_fusion_ros.ros.node.diagnostics import get_status_values
from da_fusion_ros.ros.process import open_node
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.ros.tools.camera import QUEUE_DEPTH, CameraPublisher
from da_fusion_ros.ros.tools.subprocesses import (
    DA_FUSION_COMMAND,
    STARTUP_TIMEOUT_S,
    STOP_TIMEOUT_S,
    build_parameter_arguments,
    isolate_ros_domain,
    start_process,
)
from da_fusion_ros.sources import open_source
from da_fusion_ros.sources.messages import get_stamp_ns

IMAGE_SIZE = (1280, 720)
FRAME_RATE_HZ = 30
SCENE_COUNT = 10
SCENE_INTERVAL_FRAMES = 60
CORRUPTION_INTERVAL_FRAMES = 90
FIRST_CORRUPT_FRAME = 30
TIME_JUMP_INTERVAL_FRAMES = 600
TIME_JUMP_NS = 1000 * 10**9
"""Stamps jump by multiples of this, so that a subscriber can still compute a result's age."""
CLOCK_OFFSETS_NS = (0, -TIME_JUMP_NS, 2 * TIME_JUMP_NS)
DEPTH_CORRUPTIONS = (
    {"data": array.array("B", bytes(99))},
    {"encoding": "rgb8"},
    {"width": 99999},
    {"data": array.array("B", bytes(2 * IMAGE_SIZE[0] * IMAGE_SIZE[1]))},
)
LOST_DEPTH_INTERVAL_FRAMES = 47
DROPOUT_INTERVAL_FRAMES = 900
FIRST_DROPOUT_FRAME = 300
DROPOUT_DURATIONS_S = (NodeSettings.request_timeout + 1, 0.5, 2.0)
"""The first is longer than request_timeout."""
REQUEST_INTERVAL_S = 2.0
TRIGGER_BURST_SIZE = 12
OPTION_REQUESTS = ({"exclude": [1, 2]}, {"target_policy": "highest"}, {"workspace": "-1 0 -1 1 0 3"})
MAX_MEMORY_GROWTH_MB = 20
"""Between the medians of the second and the last quarter of the run. The first includes the warm-up."""
MEMORY_SAMPLE_INTERVAL_S = 1.0
CAMERA_QOS_CYCLE = (QUEUE_DEPTH, QUEUE_DEPTH, qos_profile_sensor_data)
STOP_SIGNAL_CYCLE = (signal.SIGINT, signal.SIGKILL)
MIN_CAMERA_LIFETIME_S = 10
DRAIN_DURATION_S = 1
MAX_AGE_RATIO = 3
"""The target for a result's age, as a multiple of the median processing time."""


class OutputRecorder:
    """Subscribes to the node's outputs, and records each result's age and each diagnostic status."""

    def __init__(self, node: Node) -> None:
        self.ages_ms: list[float] = []
        self.statuses: list[dict[str, str]] = []
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(node)
        node.create_subscription(Image, "/da_fusion/labels", self._record_age, 2)
        node.create_subscription(PointCloud2, "/da_fusion/objects", lambda _: None, 300, raw=True)
        node.create_subscription(PointCloud2, "/da_fusion/target", lambda _: None, 2, raw=True)
        node.create_subscription(MarkerArray, "/da_fusion/markers", lambda _: None, 2, raw=True)
        node.create_subscription(DiagnosticArray, "/diagnostics", self._record_status, 10)

    def _record_age(self, labels: Image) -> None:
        age_ns = (time.time_ns() - get_stamp_ns(labels)) % TIME_JUMP_NS
        self.ages_ms.append(age_ns / 1e6)

    def _record_status(self, message: DiagnosticArray) -> None:
        self.statuses.append(get_status_values(message.status[0]))


class RequestSender:
    """Sends simultaneous requests from a timer, through clients with the default QoS, and records the responses."""

    def __init__(self, node: Node) -> None:
        self.sent_count = 0
        self.success_count = 0
        self.response_times_s: list[float] = []
        self._trigger_client = node.create_client(Trigger, "/da_fusion/segment")
        self._option_client = node.create_client(SetParametersAtomically, "/da_fusion/segment_with_options")
        self.timer = node.create_timer(REQUEST_INTERVAL_S, self._send_requests)

    @property
    def unanswered_count(self) -> int:
        return self.sent_count - len(self.response_times_s)

    def _send_requests(self) -> None:
        if not (self._trigger_client.service_is_ready() and self._option_client.service_is_ready()):
            return
        for _ in range(TRIGGER_BURST_SIZE):
            self._send_request(self._trigger_client, Trigger.Request())
        for options in OPTION_REQUESTS:
            parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in options.items()]
            self._send_request(self._option_client, SetParametersAtomically.Request(parameters=parameters))

    def _send_request(self, client, request) -> None:
        self.sent_count += 1
        record_response = partial(self._record_response, time.monotonic())
        client.call_async(request).add_done_callback(record_response)

    def _record_response(self, send_time: float, future) -> None:
        self.response_times_s.append(time.monotonic() - send_time)
        response = future.result()
        if response.success if isinstance(response, Trigger.Response) else response.result.successful:
            self.success_count += 1


def select_cyclically(values, index):
    return values[index % len(values)]


def resize_frame(frame: Frame) -> Frame:
    height, width = frame.depth.shape
    intrinsics = frame.intrinsics.rescale(IMAGE_SIZE[0] / width, IMAGE_SIZE[1] / height)
    depth = cv2.resize(frame.depth, IMAGE_SIZE, interpolation=cv2.INTER_NEAREST)
    return Frame(cv2.resize(frame.rgb, IMAGE_SIZE), depth, intrinsics)


def run_camera(source: str, restart_index: int) -> None:
    """The camera process: publishes scenes with drop-outs, corrupt frames and time jumps until it is stopped."""
    frames = islice(open_source(source), SCENE_COUNT)
    scenes = [build_camera_messages(Header(), resize_frame(frame)) for frame in frames]
    with suppress(KeyboardInterrupt), open_node("soak_camera") as node:
        camera = CameraPublisher(node, "camera", select_cyclically(CAMERA_QOS_CYCLE, restart_index))
        next_frame_time = time.monotonic()
        for frame_index in count():
            if frame_index % DROPOUT_INTERVAL_FRAMES == FIRST_DROPOUT_FRAME:
                time.sleep(select_cyclically(DROPOUT_DURATIONS_S, frame_index // DROPOUT_INTERVAL_FRAMES))
            time.sleep(max(0, next_frame_time - time.monotonic()))
            next_frame_time = max(next_frame_time + 1 / FRAME_RATE_HZ, time.monotonic())
            color, depth, camera_info = select_cyclically(scenes, frame_index // SCENE_INTERVAL_FRAMES)
            clock_offset_ns = select_cyclically(CLOCK_OFFSETS_NS, frame_index // TIME_JUMP_INTERVAL_FRAMES)
            # The three messages share one header.
            color.header.stamp = Time(nanoseconds=time.time_ns() + clock_offset_ns).to_msg()
            if frame_index % CORRUPTION_INTERVAL_FRAMES == FIRST_CORRUPT_FRAME:
                corruption = select_cyclically(DEPTH_CORRUPTIONS, frame_index // CORRUPTION_INTERVAL_FRAMES)
                fields = {name: getattr(depth, name) for name in depth.get_fields_and_field_types()}
                depth = Image(**fields | corruption)
            is_depth_lost = frame_index % LOST_DEPTH_INTERVAL_FRAMES == 0
            camera.publish_messages(color, None if is_depth_lost else depth, camera_info)


def read_memory_mb(pid: int, field: str) -> float:
    """A field of /proc/PID/status: RssAnon is private memory, and RssShmem the shared memory that DDS has mapped."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) / 1024


def measure_camera_lifetime(
    source: str, restart_index: int, lifetime: float, recorder: OutputRecorder, segmenter_pid: int
) -> tuple[str, int]:
    """Run one camera process for `lifetime` seconds. Return its row of the table, and its number of results."""
    with start_process(sys.executable, __file__, source, "--restart-index", restart_index) as camera:
        start_time = time.monotonic()
        initial_count = len(recorder.ages_ms)
        spin_until(recorder.executor, lambda: len(recorder.ages_ms) > initial_count, lifetime)
        first_result_delay = time.monotonic() - start_time
        spin_for(recorder.executor, lifetime - first_result_delay)
        private_mb = read_memory_mb(segmenter_pid, "RssAnon")
        shared_mb = read_memory_mb(segmenter_pid, "RssShmem")
        camera.send_signal(select_cyclically(STOP_SIGNAL_CYCLE, restart_index))
        spin_until(recorder.executor, lambda: camera.poll() is not None, STOP_TIMEOUT_S)
    ages_ms = recorder.ages_ms[initial_count:]
    median, percentile_99, maximum = np.percentile(ages_ms or [np.nan], (50, 99, 100))
    row = (
        f"{private_mb:12.0f}{shared_mb:11.0f}{len(ages_ms):9}{first_result_delay:17.1f}"
        f"{median:40.0f}{percentile_99:6.0f}{maximum:7.0f}"
    )
    return row, len(ages_ms)


def run_soak_test(args: argparse.Namespace) -> bool:
    """Return whether every check passes."""
    isolate_ros_domain()
    parameters = build_parameter_arguments(model="fast", threads=args.threads, gripper=args.gripper)
    memory_samples_mb = []
    result_counts = []
    with open_node("soak") as node, start_process(*DA_FUSION_COMMAND, "node", *parameters) as segmenter:
        recorder = OutputRecorder(node)
        spin_until(recorder.executor, lambda: recorder.statuses, STARTUP_TIMEOUT_S)
        sender = RequestSender(node)
        node.create_timer(
            MEMORY_SAMPLE_INTERVAL_S, lambda: memory_samples_mb.append(read_memory_mb(segmenter.pid, "RssAnon"))
        )
        start_time = time.monotonic()
        end_time = start_time + 60 * args.minutes
        print(
            "minute  private MB  shared MB  results  first after (s)  age, camera to subscriber (ms): median  99 %"
            "  worst  requests  answered"
        )
        for restart_index in count():
            if end_time - time.monotonic() < MIN_CAMERA_LIFETIME_S:
                break
            spin_for(recorder.executor, DRAIN_DURATION_S)  # Receive the previous camera's last results.
            lifetime = min(args.restart_interval, end_time - time.monotonic())
            row, result_count = measure_camera_lifetime(args.frames, restart_index, lifetime, recorder, segmenter.pid)
            result_counts.append(result_count)
            minute = (time.monotonic() - start_time) / 60
            print(f"{minute:6.1f}{row}{sender.sent_count:10}{len(sender.response_times_s):10}", flush=True)
        sender.timer.cancel()
        spin_until(recorder.executor, lambda: not sender.unanswered_count, 2 * NodeSettings.request_timeout)
        stop_time = time.monotonic()
        segmenter.send_signal(signal.SIGINT)
        exit_code = segmenter.wait()
        print(f"Ctrl-C: exit status {exit_code} after {time.monotonic() - stop_time:.2f} s")
    print_summary(recorder.statuses, np.array(recorder.ages_ms))
    checks = [check_requests(sender), check_memory(memory_samples_mb), all(result_counts), exit_code == 0]
    print("PASS" if all(checks) else "FAIL")
    return all(checks)


def check_requests(sender: RequestSender) -> bool:
    """Print the requests' figures, and return whether each was answered within request_timeout."""
    response_times_s = np.array(sender.response_times_s)
    late_count = np.count_nonzero(response_times_s > NodeSettings.request_timeout)
    print(
        f"{sender.sent_count} requests: {sender.success_count} results, "
        f"{len(response_times_s) - sender.success_count} errors, {sender.unanswered_count} unanswered, {late_count} "
        f"later than {NodeSettings.request_timeout:g} s; response time: median {np.median(response_times_s):.2f} s, "
        f"worst {response_times_s.max():.2f} s"
    )
    return not (sender.unanswered_count or late_count)


def check_memory(samples_mb: list[float]) -> bool:
    """Print the private memory in each quarter of the run, and return whether it is flat."""
    medians_mb = [np.median(quarter) for quarter in np.array_split(samples_mb, 4)]
    growth_mb = medians_mb[-1] - medians_mb[1]
    print(
        f"private memory, median of each quarter: {', '.join(f'{median:.0f}' for median in medians_mb)} MB; "
        f"peak {max(samples_mb):.0f} MB; growth after the first quarter {growth_mb:+.1f} MB"
    )
    return growth_mb <= MAX_MEMORY_GROWTH_MB


def print_summary(statuses: list[dict[str, str]], ages_ms: np.ndarray) -> None:
    def get_column(key: str) -> np.ndarray:
        return np.array([float(values[key]) for values in statuses if "latency (ms)" in values])

    for key in ("input rate (Hz)", "result rate (Hz)", "processing (ms)", "latency (ms)"):
        print(f"median {key}: {np.median(get_column(key)):.1f}")
    ratios = get_column("worst latency (ms)") / get_column("processing (ms)")
    print(
        f"each 3 s, the worst age at the node over the median processing time: median {np.median(ratios):.2f}, "
        f"99 % {np.percentile(ratios, 99):.2f}, worst {ratios.max():.2f}; "
        f"under {MAX_AGE_RATIO} in {(ratios < MAX_AGE_RATIO).mean():.1%}"
    )
    max_age_ms = MAX_AGE_RATIO * np.median(get_column("processing (ms)"))
    print(
        f"{len(ages_ms)} results; camera to subscriber under {max_age_ms:.0f} ms: {(ages_ms < max_age_ms).mean():.1%}"
    )
    print({key: value for key, value in statuses[-1].items() if key.startswith("dropped")})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--restart-interval", type=float, default=90, help="seconds between camera restarts")
    parser.add_argument("--gripper", default=NodeSettings.gripper)
    parser.add_argument("--threads", type=int, default=0)
    parser.add_argument("--restart-index", type=int, help=argparse.SUPPRESS)  # Set only for the camera process.
    args = parser.parse_args()
    if args.restart_index is None:
        sys.exit(0 if run_soak_test(args) else 1)
    else:
        run_camera(args.frames, args.restart_index)


if __name__ == "__main__":
    main()
