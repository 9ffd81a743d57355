"""Runs the node in a subprocess, with the test's process as its camera, its subscriber and its client."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("rclpy")

from blocks import Block, build_camera_pose, render_blocks
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from rclpy.time import Time
from sensor_msgs.msg import CameraInfo, Image, PointCloud2
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from da_fusion_ros.geometry.boxes import build_pose_matrix, transform_points
from da_fusion_ros.ros.dds import get_profile_environment
from da_fusion_ros.ros.executor import spin_for
from da_fusion_ros.ros.messages import build_camera_messages, decode_cloud_message
from da_fusion_ros.ros.presets import INPUT_TOPICS
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.ros.tools.subprocesses import (
    DA_FUSION_COMMAND,
    STARTUP_TIMEOUT_S,
    build_parameter_arguments,
    isolate_ros_domain,
    start_process,
)
from da_fusion_ros.sources.messages import get_stamp_ns

REPOSITORY_ROOT = Path(__file__).parents[2]
STUB_COMMAND = (sys.executable, Path(__file__).with_name("stub_cli.py"))
TIMEOUT_S = 120
OPTICAL_FRAME = "camera_color_optical_frame"
RED = Block((-0.12, 0.02, 0), (0.1, 0.06, 0.08))
GREEN = Block((0.02, -0.08, 0), (0.08, 0.05, 0.04), (0, 0, 30), (40, 200, 40))
BLUE = Block((0.12, 0.08, 0), (0.06, 0.06, 0.02), color=(40, 40, 200))
FRAME, MASKS = render_blocks([RED, GREEN, BLUE])
EMPTY_FRAME = render_blocks([])[0]
INPUT_TYPES = (Image, Image, CameraInfo)
OUTPUT_TYPES = {"labels": Image, "overlay": Image, "markers": MarkerArray, "grasps": PoseArray}
"""The types of the outputs that are not PointCloud2."""
TEST_PARAMETERS = {"max_age": 60.0, "request_timeout": 60.0}
"""They replace the defaults, which a loaded machine can exceed."""
_namespace_indices = itertools.count()

isolate_ros_domain()
os.environ.update(get_profile_environment())


def build_fault_frame(fault):
    """`FRAME` with a first pixel that makes the stub predictor simulate `fault`."""
    rgb = FRAME.rgb.copy()
    rgb[0, 0] = fault
    return replace(FRAME, rgb=rgb)


def shift_stamp(message, seconds):
    """Give `message` a header of its own, with a stamp that is `seconds` later."""
    stamp = Time(nanoseconds=get_stamp_ns(message) + round(seconds * 1e9)).to_msg()
    message.header = Header(stamp=stamp, frame_id=message.header.frame_id)
    return message


def get_output_stamp(message):
    return get_stamp_ns(message.markers[0] if isinstance(message, MarkerArray) else message)


def get_response_stamp(response):
    """The stamp in a ~/segment response, in nanoseconds."""
    assert response.success, response.message
    stamp = json.loads(response.message)["stamp"]
    return stamp["sec"] * 10**9 + stamp["nanosec"]


def get_xyz(message):
    return np.array([message.x, message.y, message.z])


def get_point_set(cloud_message):
    """The bytes of each point, with its colour and label."""
    return set(np.frombuffer(cloud_message.data, f"V{cloud_message.point_step}").tolist())


def get_block_id(scene_message, block):
    """The object id of the points that have the colour of `block`."""
    cloud = decode_cloud_message(scene_message)
    return int(np.median(cloud.labels[(cloud.colors == block.color).all(axis=1)]))


def get_optical_center(block):
    """The centre of `block` in the optical frame of the default camera."""
    return transform_points(np.linalg.inv(build_camera_pose()), block.center)


def build_parameter_request(values):
    parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
    return SetParametersAtomically.Request(parameters=parameters)


def get_pose_matrix(position, orientation):
    return build_pose_matrix(get_xyz(position), (*get_xyz(orientation), orientation.w))


def run_da_fusion(*arguments, timeout=TIMEOUT_S):
    return subprocess.run([*DA_FUSION_COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=timeout)


class Harness:
    """A ROS node in the segmenter's namespace. `exit_stack` owns its resources."""

    def __init__(self, exit_stack, namespace=None):
        self.namespace = namespace or f"test{os.getpid()}_{next(_namespace_indices)}"
        self.segmenter_name = f"/{self.namespace}/da_fusion"
        context = Context()
        context.init(args=[])
        exit_stack.callback(context.try_shutdown)
        self.node = Node("harness", namespace=self.namespace, context=context, start_parameter_services=False)
        exit_stack.callback(self.node.destroy_node)
        self.executor = SingleThreadedExecutor(context=context)
        self.executor.add_node(self.node)
        self.process = None
        self.publishers = []
        self.messages = defaultdict(list)
        self.statuses = []
        self.changed_parameters = set()
        self._clients = {}
        self._exit_stack = exit_stack
        self._log_file = exit_stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._handle_diagnostics, 10)

    def start_process(self, *command):
        """Start the process under test, with its output in `log`."""
        process = start_process(*command, stdout=self._log_file, stderr=self._log_file)
        self.process = self._exit_stack.enter_context(process)

    @property
    def log(self):
        return Path(self._log_file.name).read_text()

    def reset(self):
        """Restore the default parameters, replace the camera's publishers and discard the received messages."""
        if self.changed_parameters:
            # use_sim_time is not a setting, and its default is False.
            defaults = {name: getattr(NodeSettings, name, False) for name in self.changed_parameters}
            assert not self.set_parameters(**defaults | TEST_PARAMETERS)
        self.changed_parameters.clear()
        self.connect_camera()
        spin_for(self.executor, 0.05)
        for messages in self.messages.values():
            messages.clear()

    def wait_until(self, condition, action=None, interval=0.1, timeout=TIMEOUT_S):
        """Spin until `condition()` is truthy, and return its value. Call `action` every `interval` seconds."""
        deadline = time.monotonic() + timeout
        while not (value := condition()):
            assert time.monotonic() < deadline, f"timed out; the node's log:\n{self.log}"
            assert self.process is None or self.process.poll() is None, f"the node exited:\n{self.log}"
            next_action_time = time.monotonic() + interval
            if action:
                action()
            while time.monotonic() < next_action_time and not condition():
                self.executor.spin_once(timeout_sec=min(interval / 4, 0.02))
        return value

    def connect_camera(self, qos=5, message_types=INPUT_TYPES, topics=INPUT_TOPICS):
        """Replace the colour, depth and CameraInfo publishers."""
        self.disconnect_camera()
        for message_type, topic in zip(message_types, topics, strict=True):
            self.publishers.append(self.node.create_publisher(message_type, topic, qos))

    def disconnect_camera(self):
        while self.publishers:
            self.node.destroy_publisher(self.publishers.pop())

    def publish_frame(self, frame=FRAME, edit=None, stamp_offset=0.0):
        """Publish `frame`, stamped `stamp_offset` seconds from now, and return the colour image's stamp.

        `edit(color, depth, camera_info)` changes the messages in place, or returns three to publish instead.
        """
        header = Header(stamp=self.node.get_clock().now().to_msg(), frame_id=OPTICAL_FRAME)
        messages = [shift_stamp(message, stamp_offset) for message in build_camera_messages(header, frame)]
        if edit:
            messages = edit(*messages) or messages
        color, depth, camera_info = messages
        color_publisher, depth_publisher, camera_info_publisher = self.publishers
        camera_info_publisher.publish(camera_info)
        color_publisher.publish(color)
        depth_publisher.publish(depth)
        return get_stamp_ns(color)

    def subscribe_outputs(self, *names, message_type=None):
        """Collect the messages of each `~/NAME` in `messages[NAME]`."""
        for name in names:
            if name not in self.messages:
                output_type = message_type or OUTPUT_TYPES.get(name, PointCloud2)
                topic = f"{self.segmenter_name}/{name}"
                self.node.create_subscription(output_type, topic, self.messages[name].append, 300)

    def get_stamps(self, name):
        return {get_output_stamp(message) for message in self.messages[name]}

    def get_messages(self, name, stamp):
        return [message for message in self.messages[name] if get_output_stamp(message) == stamp]

    def wait_for_messages(self, name, stamp, count=1):
        self.wait_until(lambda: len(self.get_messages(name, stamp)) >= count)
        return self.get_messages(name, stamp)

    def wait_for_outputs(self, *names, publish=None, **frame_options):
        """Publish frames until one has produced all these outputs, and return the first message of each.

        `publish` replaces `publish_frame(**frame_options)`, and returns the stamp too.
        """
        self.subscribe_outputs(*names)
        published_stamps = []

        def publish_and_record():
            published_stamps.append(publish() if publish else self.publish_frame(**frame_options))

        def find_outputs():
            complete_stamps = set.intersection(*(self.get_stamps(name) for name in names))
            for stamp in published_stamps:
                if stamp in complete_stamps:
                    return [self.get_messages(name, stamp)[0] for name in names]
            return None

        return self.wait_until(find_outputs, publish_and_record)

    def wait_for_scene(self, frame=FRAME, **frame_options):
        return self.wait_for_outputs("scene", frame=frame, **frame_options)[0]

    def wait_for_status(self, condition=lambda status: True, action=None):
        """The next diagnostic status for which `condition` holds."""
        self.statuses.clear()
        return self.wait_until(lambda: next(filter(condition, self.statuses), None), action)

    def wait_for_problem(self, text, **frame_options):
        """Publish frames until /diagnostics has a problem that contains `text`. Return it and the published stamps."""
        published_stamps = set()
        status = self.wait_for_status(
            lambda status: text in status.message, lambda: published_stamps.add(self.publish_frame(**frame_options))
        )
        problem = next(problem for problem in status.message.split(" | ") if text in problem)
        return problem, published_stamps

    def call_service_async(self, service_type, name, request):
        if name not in self._clients:
            self._clients[name] = self.node.create_client(
                service_type, f"{self.segmenter_name}/{name}", qos_profile=QoSProfile(depth=100)
            )
        self.wait_until(self._clients[name].service_is_ready)
        return self._clients[name].call_async(request)

    def call_service(self, service_type, name, request, action=None):
        future = self.call_service_async(service_type, name, request)
        self.wait_until(future.done, action)
        return future.result()

    def call_segment(self, action=None):
        return self.call_service(Trigger, "segment", Trigger.Request(), action)

    def call_segment_with_options(self, action=None, **options):
        """Return the response's `SetParametersResult`."""
        future = self.call_service_async(
            SetParametersAtomically, "segment_with_options", build_parameter_request(options)
        )
        self.wait_until(future.done, action)
        return future.result().result

    def change_state(self, transition):
        """Trigger a lifecycle transition, and return whether it succeeded."""
        request = ChangeState.Request(transition=Transition(label=transition))
        return self.call_service(ChangeState, "change_state", request).success

    def set_parameters(self, **values):
        """Return the reason if the node rejects the values, and an empty string otherwise."""
        request = build_parameter_request(values)
        result = self.call_service(SetParametersAtomically, "set_parameters_atomically", request).result
        if result.successful:
            self.changed_parameters.update(values)
        return result.reason

    def run_doctor(self, *options, command=DA_FUSION_COMMAND, **frame_options):
        """Run the doctor on this namespace while publishing frames, and return its exit code and its output."""
        arguments = ["doctor", "--namespace", self.namespace, "--wait", 60, *options]
        with start_process(*command, *arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as doctor:
            self.wait_until(lambda: doctor.poll() is not None, lambda: self.publish_frame(**frame_options))
            return doctor.returncode, doctor.stdout.read()

    def _handle_diagnostics(self, message):
        self.statuses += [status for status in message.status if status.name == self.segmenter_name]


@contextmanager
def start_node(command=STUB_COMMAND, remappings=(), **parameters):
    """Start the node with these ROS parameters, and yield its harness once it publishes diagnostics."""
    with ExitStack() as exit_stack:
        harness = Harness(exit_stack)
        ros_arguments = [
            *build_parameter_arguments(**TEST_PARAMETERS | parameters),
            "-r",
            f"__ns:=/{harness.namespace}",
        ]
        for remapping in remappings:
            ros_arguments += ["-r", remapping]
        harness.start_process(*command, "node", *ros_arguments)
        harness.wait_until(lambda: harness.statuses, timeout=STARTUP_TIMEOUT_S)
        yield harness
