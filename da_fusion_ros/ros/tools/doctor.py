"""Checks the camera's topics, TF, the node and the model from a separate process, and reports what to change."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import GetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from sensor_msgs.msg import Image
from std_srvs.srv import Trigger

from da_fusion_ros.errors import InputError
from da_fusion_ros.ros.dds import DROPPED_PROFILE_PREFIX, PROFILE_PATH, get_profile_variable
from da_fusion_ros.ros.executor import spin_for, spin_until
from da_fusion_ros.ros.node.diagnostics import DIAGNOSTICS_TOPIC, QUEUE_DEPTH, RESULT_RATE_KEY, get_status_values
from da_fusion_ros.ros.node.inputs import CameraInputs, ReceivedFrame
from da_fusion_ros.ros.node.model import describe_load_error, describe_model, get_model_values, load_segmenter
from da_fusion_ros.ros.node.status import DDS_PROFILE_KEY, FLAGGED_KEY, GRAVITY_KEY, OBJECTS_KEY, REJECTED_KEY
from da_fusion_ros.ros.node.transforms import TransformError, Transforms
from da_fusion_ros.ros.presets import INPUT_NAMES
from da_fusion_ros.ros.settings import PARAMETER_NAMES, NodeSettings
from da_fusion_ros.ros.tools.checks import CheckResult, Level
from da_fusion_ros.ros.tools.hand_eye_check import check_first_view, check_further_views
from da_fusion_ros.ros.tools.views import ViewReceiver
from da_fusion_ros.scene.interface import GravitySource
from da_fusion_ros.sources.messages import get_stamp_ns

RATE_SAMPLE_DURATION_S = 2.0
MIN_VALID_DEPTH_FRACTION = 0.1
STATUS_COUNT_AFTER_RESULT = 2
"""The first status that arrives after a response may have been published before it."""


class Doctor:
    """`segmenter_name` is the fully qualified name of the node to check. `timeout` applies to each wait, in seconds."""

    def __init__(self, node: Node, segmenter_name: str, timeout: float, view_count: int = 1) -> None:
        self._view_count = view_count
        self._node = node
        self._segmenter_name = segmenter_name
        self._timeout = timeout
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(node)
        self._transforms = Transforms(node)
        self._transforms.start_listener()
        self._statuses: dict[str, DiagnosticStatus] = {}
        node.create_subscription(DiagnosticArray, DIAGNOSTICS_TOPIC, self._handle_diagnostics, QUEUE_DEPTH)

    def run_checks(self, topics: Sequence[str], settings: NodeSettings, robot_frame: str) -> Iterator[CheckResult]:
        """Yield each result as it becomes known. A running segmenter's topics and settings replace the given ones."""
        if spin_until(self._executor, lambda: self._segmenter_name in self._statuses, self._timeout):
            values = get_status_values(self._statuses[self._segmenter_name])
            topics = [values[name] for name in INPUT_NAMES]
            settings = self._fetch_settings() or settings
        yield from self._check_inputs(topics, settings, robot_frame)

        if self._segmenter_name in self._statuses:
            if get_status_values(self._statuses[self._segmenter_name])["state"] == "active":
                yield from self._check_result(settings)
            status = self._statuses[self._segmenter_name]
            yield _check_status(status)
            values = get_status_values(status)
            if values.get(DDS_PROFILE_KEY, "").startswith(DROPPED_PROFILE_PREFIX):
                yield CheckResult(Level.NOTE, f"node: its DDS profile is {values[DDS_PROFILE_KEY]}")
            if "runtime" in values:  # The node has loaded the model. A second copy could exhaust the GPU's memory.
                yield CheckResult(Level.OK, f"model: {describe_model(values)}")
            else:
                yield _check_model(settings)
        elif self._is_segmenter_in_graph():
            message = f"node: {self._segmenter_name} publishes no diagnostics; it may still be loading its model"
            yield CheckResult(Level.PROBLEM, message)
            yield _check_torch()
        else:
            yield CheckResult(Level.PROBLEM, self._describe_missing_segmenter())
            yield _check_torch()
            yield _check_model(settings)

    def _check_inputs(self, topics: Sequence[str], settings: NodeSettings, robot_frame: str) -> Iterator[CheckResult]:
        receiver = ViewReceiver(self._node, self._executor, self._transforms, topics, settings, self._timeout)
        try:
            receiver.receive_frame()
            rates = self._measure_rates(receiver.inputs)
            received = receiver.get_latest_frame()
        except InputError as error:
            yield CheckResult(Level.PROBLEM, f"camera: {error}")
            return
        yield from _check_camera(receiver.inputs, received, rates, settings)
        poses: dict[str, np.ndarray] = {}
        yield from self._check_transforms(received.pair.color.message, settings, robot_frame, poses)

        upright_frame = settings.world_frame if settings.world_frame in poses else robot_frame
        if upright_frame not in poses:
            if self._view_count > 1:
                yield CheckResult(Level.PROBLEM, "hand-eye: --views needs the camera's pose in world_frame or --frame")
            return
        with suppress(InputError):  # _check_camera has reported an unusable frame.
            yield from check_first_view(receiver.decode_frame(received), poses, upright_frame, settings)
        if self._view_count > 1:
            yield from check_further_views(receiver, upright_frame, self._view_count)

    def _check_result(self, settings: NodeSettings) -> Iterator[CheckResult]:
        """Describe the node's last result. A node that is not continuous is asked for one."""
        if not settings.continuous:
            response = self._call_service(Trigger, "segment", Trigger.Request(), settings.request_timeout)
            if response is None or not response.success:
                yield CheckResult(Level.PROBLEM, f"objects: {response.message if response else 'no response'}")
                return
            for _ in range(STATUS_COUNT_AFTER_RESULT):
                self._wait_for_next_status()
        values = get_status_values(self._statuses[self._segmenter_name])
        if OBJECTS_KEY not in values:
            return
        yield CheckResult(Level.NOTE if REJECTED_KEY in values else Level.OK, f"objects: {values[OBJECTS_KEY]}")
        if FLAGGED_KEY in values:
            yield CheckResult(Level.NOTE, f"flagged, and picked last: {values[FLAGGED_KEY]}")
        if values[GRAVITY_KEY] in GravitySource:
            advice = "in a shelf, connect the camera to world_frame in TF"
            yield CheckResult(Level.NOTE, f"gravity: from the {values[GRAVITY_KEY].replace('_', ' ')}; {advice}")
        else:
            yield CheckResult(Level.OK, f"gravity: from {values[GRAVITY_KEY]}")

    def _wait_for_next_status(self) -> None:
        previous = self._statuses[self._segmenter_name]
        spin_until(self._executor, lambda: self._statuses[self._segmenter_name] is not previous, self._timeout)

    def _measure_rates(self, inputs: CameraInputs) -> tuple[float, float]:
        """The colour and the depth message rates, in Hz."""
        initial_color_count = inputs.color.message_count
        initial_depth_count = inputs.depth.message_count
        spin_for(self._executor, RATE_SAMPLE_DURATION_S)
        color_rate = (inputs.color.message_count - initial_color_count) / RATE_SAMPLE_DURATION_S
        depth_rate = (inputs.depth.message_count - initial_depth_count) / RATE_SAMPLE_DURATION_S
        return color_rate, depth_rate

    def _check_transforms(
        self, color: Image, settings: NodeSettings, robot_frame: str, poses: dict[str, np.ndarray]
    ) -> Iterator[CheckResult]:
        """Adds the camera's pose in each connected frame to `poses`."""
        optical_frame = color.header.frame_id
        required_frames = {*settings.frames, settings.target_frame, robot_frame}
        spin_for(self._executor, settings.tf_timeout)
        for frame in sorted({*required_frames, settings.world_frame} - {""}):
            try:
                pose = self._transforms.lookup_pose(frame, optical_frame, get_stamp_ns(color))
            except TransformError as error:
                yield CheckResult(Level.PROBLEM if frame in required_frames else Level.NOTE, f"TF: {error}")
            else:
                poses[frame] = pose
                x, y, z = pose[:3, 3]
                yield CheckResult(Level.OK, f"TF: {optical_frame} is at {x:.3f} {y:.3f} {z:.3f} in {frame}")

    def _is_segmenter_in_graph(self) -> bool:
        nodes = self._node.get_node_names_and_namespaces()
        return any(f"{namespace.rstrip('/')}/{name}" == self._segmenter_name for name, namespace in nodes)

    def _describe_missing_segmenter(self) -> str:
        message = f"node: {self._segmenter_name} is not running (ros2 launch da_fusion_ros da_fusion.launch.py)"
        for other_name in self._statuses:
            message += f"; for {other_name}, give --namespace"
        return message

    def _fetch_settings(self) -> NodeSettings | None:
        """The segmenter's parameters, or None if its parameter service does not respond."""
        response = self._call_service(GetParameters, "get_parameters", GetParameters.Request(names=PARAMETER_NAMES))
        if response is None:
            return None
        values = [parameter_value_to_python(value) for value in response.values]
        return NodeSettings(**dict(zip(PARAMETER_NAMES, values, strict=False)))

    def _call_service(self, service_type: type, name: str, request: object, response_duration: float = 0.0) -> Any:
        """The response of one of the segmenter's services, or None after the timeout."""
        client = self._node.create_client(service_type, f"{self._segmenter_name}/{name}")
        spin_until(self._executor, client.service_is_ready, self._timeout)
        future = client.call_async(request)
        return future.result() if spin_until(self._executor, future.done, self._timeout + response_duration) else None

    def _handle_diagnostics(self, message: DiagnosticArray) -> None:
        for status in message.status:
            is_from_segmenter = RESULT_RATE_KEY in get_status_values(status)
            if is_from_segmenter:
                self._statuses[status.name] = status


def _check_camera(
    inputs: CameraInputs, received: ReceivedFrame, rates: tuple[float, float], settings: NodeSettings
) -> Iterator[CheckResult]:
    try:
        frame, warning = received.decode(settings)
    except InputError as error:
        yield CheckResult(Level.PROBLEM, f"camera: {error}")
        return
    height, width = frame.depth.shape
    color_rate, depth_rate = rates
    valid_fraction = (frame.depth > 0).mean()
    yield CheckResult(
        Level.OK,
        f"camera: {inputs.color.topic} and {inputs.depth.topic} give {width}x{height}, colour at {color_rate:.1f} Hz, "
        f"depth at {depth_rate:.1f} Hz on {valid_fraction:.0%} of the pixels",
    )
    if warning:
        yield CheckResult(Level.PROBLEM, f"camera: {warning}")
    if valid_fraction < MIN_VALID_DEPTH_FRACTION:
        yield CheckResult(
            Level.PROBLEM,
            f"camera: under {MIN_VALID_DEPTH_FRACTION:.0%} of the pixels have depth; the scene may be nearer than the "
            "camera's minimum range",
        )
    if inputs.color.is_best_effort or inputs.depth.is_best_effort:
        assignment = f"{get_profile_variable()}={PROFILE_PATH}"
        yield CheckResult(Level.NOTE, f"QoS: best effort loses large images unless the driver has {assignment}")
    if not received.pair.color.has_trusted_stamp:
        lag = received.pair.color.lag
        direction = "behind" if lag > 0 else "ahead of"
        yield CheckResult(Level.NOTE, f"stamps: the camera's clock is {abs(lag):.2f} s {direction} this host's")


def _check_status(status: DiagnosticStatus) -> CheckResult:
    if status.level != DiagnosticStatus.OK:
        return CheckResult(Level.PROBLEM, f"node: {status.message}")
    values = get_status_values(status)
    state = values["state"]
    if state != "active":
        transition = "activate" if state == "inactive" else "configure"
        command = f"ros2 lifecycle set {status.name} {transition}"
        return CheckResult(Level.PROBLEM, f"node: {status.name} is {state}: {command}")
    return CheckResult(Level.OK, f"node: {status.name} is {status.message}, at {values[RESULT_RATE_KEY]} Hz")


def _check_model(settings: NodeSettings) -> CheckResult:
    """Load the model as the node would. This caches its conversion for OpenVINO, so that the node starts quickly."""
    try:
        segmenter = load_segmenter(settings)
    except Exception as error:
        return CheckResult(Level.PROBLEM, f"model: {describe_load_error(error)}")
    return CheckResult(Level.OK, f"model: {describe_model(get_model_values(segmenter))}")


def _check_torch() -> CheckResult:
    """Report whether torch imports, and whether it finds a GPU."""
    try:
        import torch
    except ImportError as error:
        return CheckResult(Level.PROBLEM, f"device: {error}; activate the venv that has torch")
    if torch.cuda.is_available():
        return CheckResult(Level.OK, f"device: torch {torch.__version__} finds {torch.cuda.get_device_name()}")
    return CheckResult(
        Level.NOTE, f"device: torch {torch.__version__} finds no GPU, so device:=cuda fails and auto selects the CPU"
    )
