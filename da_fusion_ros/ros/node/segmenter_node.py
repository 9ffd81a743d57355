"""The lifecycle node. It creates the components for each state, and connects them."""

from geometry_msgs.msg import PointStamped
from rclpy.clock import Clock, ClockType
from rclpy.lifecycle import LifecycleState, TransitionCallbackReturn
from rclpy.parameter import Parameter

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.ros.node import status
from da_fusion_ros.ros.node.diagnostics import Diagnostics
from da_fusion_ros.ros.node.inputs import MATCH_INTERVAL_S, CameraInputs, ReceivedFrame
from da_fusion_ros.ros.node.lifecycle import ResponsiveLifecycleNode
from da_fusion_ros.ros.node.model import (
    describe_load_error,
    describe_model,
    get_model_values,
    has_unusable_gpu,
    load_segmenter,
)
from da_fusion_ros.ros.node.outputs import Outputs
from da_fusion_ros.ros.node.parameters import NodeParameters
from da_fusion_ros.ros.node.pipeline import Pipeline
from da_fusion_ros.ros.node.requests import RequestQueue, SegmentRequest
from da_fusion_ros.ros.node.robot_description import RobotDescription
from da_fusion_ros.ros.node.saving import FrameSaver
from da_fusion_ros.ros.node.services import SegmentServices
from da_fusion_ros.ros.node.transforms import TransformError, Transforms
from da_fusion_ros.ros.node.worker import Worker
from da_fusion_ros.ros.presets import INPUT_NAMES, INPUT_TOPICS
from da_fusion_ros.ros.settings import NODE_NAME, HandEye, NodeSettings
from da_fusion_ros.scene.tracking import Tracker

SHUTDOWN_TIMEOUT_S = 0.3
DIAGNOSTICS_INTERVAL_S = 1.0


class SegmenterNode(ResponsiveLifecycleNode):
    """Configuring loads the model, and activating subscribes to the camera. It needs a single-threaded executor."""

    def __init__(self) -> None:
        super().__init__(NODE_NAME, automatically_declare_parameters_from_overrides=True)
        self.configure_error = ""
        """Why the last configure transition failed."""
        self._pipeline: Pipeline | None = None
        """Exists while the node is configured."""
        self._inputs: CameraInputs | None = None
        """Exists while the node is active."""
        try:
            self._node_parameters = NodeParameters(self)
        except DaFusionError:
            super().destroy_node()
            raise
        self.diagnostics = Diagnostics(self)
        self._dds_profile = status.describe_dds_profile()
        self._transforms = Transforms(self)
        self._tracker = Tracker()  # It survives a cleanup, so that no id is reused for another object.
        self._requests = RequestQueue()
        self._worker = Worker(self._requests, self._process_frame, lambda: self.get_settings().continuous)
        self.segment_services = SegmentServices(
            self, self._requests, self.get_settings, self._get_refusal, self._diagnose_timeout
        )
        self._frame_saver = FrameSaver(self, lambda: self.get_settings().capture_directory)
        self.create_subscription(PointStamped, "~/clicked_point", self._handle_click, 1)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)  # With use_sim_time, the node's clock may be paused.
        self.create_timer(MATCH_INTERVAL_S, self._update_subscriptions, clock=steady_clock)
        self.create_timer(DIAGNOSTICS_INTERVAL_S, self._publish_diagnostics, clock=steady_clock)

    def get_settings(self) -> NodeSettings:
        return self._node_parameters.settings

    def on_configure(self, state: LifecycleState) -> TransitionCallbackReturn:
        try:
            segmenter = load_segmenter(self.get_settings())
            robot_topic = self.get_settings().robot_topic
            robot_description = RobotDescription(self, robot_topic) if robot_topic else None
            outputs = Outputs(self, self.get_settings(), self._transforms)
        except Exception as error:  # rclpy would discard the exception.
            self.configure_error = describe_load_error(error)
            return TransitionCallbackReturn.FAILURE
        self._pipeline = Pipeline(
            self.get_settings,
            segmenter,
            self._tracker,
            self._transforms,
            outputs,
            self.diagnostics,
            robot_description,
            self._frame_saver.record_result,
        )
        self._node_parameters.is_configured = True
        self.configure_error = ""
        self.get_logger().info(f"loaded the model {describe_model(get_model_values(segmenter))}")
        return TransitionCallbackReturn.SUCCESS

    def on_activate(self, state: LifecycleState) -> TransitionCallbackReturn:
        assert self._pipeline
        self._pipeline.outputs.activate()
        inputs = CameraInputs(self, self.get_settings, self._handle_frame)
        self._inputs = inputs
        self._update_subscriptions()
        self.get_logger().info(
            f"subscribed to {inputs.color.base_topic}, {inputs.depth.base_topic} and {inputs.camera_info.base_topic}"
        )
        return TransitionCallbackReturn.SUCCESS

    def on_deactivate(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop_processing()
        return TransitionCallbackReturn.SUCCESS

    def on_cleanup(self, state: LifecycleState) -> TransitionCallbackReturn:
        self._stop_processing()
        if self._pipeline:
            self._pipeline.close()
        self._transforms.unpublish_hand_eye()
        self._pipeline = None
        self._node_parameters.is_configured = False
        return TransitionCallbackReturn.SUCCESS

    on_shutdown = on_cleanup
    on_error = on_cleanup

    def destroy_node(self) -> None:
        self._stop_processing()
        self._worker.stop(SHUTDOWN_TIMEOUT_S)
        super().destroy_node()

    def _stop_processing(self) -> None:
        """Unsubscribe. A frame that is in progress is finished, but not published."""
        if self._inputs and self._pipeline:
            self._inputs.close()
            self._pipeline.outputs.deactivate()
            self.diagnostics.forget_last_result()
            self._requests.cancel_requests()
            self.segment_services.notify_completion()
        self._inputs = None

    def _update_subscriptions(self) -> None:
        if not self._inputs:
            return
        self._inputs.match_publishers()
        settings = self.get_settings()
        needs_tf = settings.frames or settings.target_frame or settings.world_frame or settings.hand_eye
        if needs_tf or self._transforms.is_listener_requested:
            self._transforms.start_listener()

    def _handle_frame(self, frame: ReceivedFrame) -> None:
        self.diagnostics.record_input()
        settings = self.get_settings()
        if hand_eye := HandEye.parse(settings.hand_eye):
            try:
                self._transforms.publish_hand_eye(hand_eye, settings.camera_link, frame.header.frame_id)
            except TransformError as error:
                self.diagnostics.report_problem("hand_eye", str(error))
        replaced_pending_frame = self._worker.submit_frame(frame)
        if replaced_pending_frame:
            self.diagnostics.record_drop("busy")

    def _process_frame(self, frame: ReceivedFrame, requests: list[SegmentRequest]) -> None:
        """Runs on the worker's thread."""
        pipeline = self._pipeline
        if pipeline and self._inputs:
            pipeline.process_frame(frame, requests)
        if requests:
            self.segment_services.notify_completion()

    def _handle_click(self, click: PointStamped) -> None:
        try:
            target_id = self._pipeline.find_clicked_id(click) if self._pipeline else 0
        except TransformError as error:
            self.diagnostics.report_problem("click", f"the clicked point is ignored, as {error}")
            return
        self.set_parameters([Parameter("target_id", value=target_id)])
        description = f"object {target_id}" if target_id else "chosen by target_policy"
        self.get_logger().info(f"the target is {description}")

    def _get_refusal(self) -> str:
        return "" if self._inputs else f"the node is {self.state_name}, not active"

    def _diagnose_timeout(self, request: SegmentRequest) -> str:
        return status.diagnose_timeout(request, self._inputs, self._worker) if self._inputs else self._get_refusal()

    def _publish_diagnostics(self) -> None:
        settings = self.get_settings()
        summary = self.state_name
        values = {"state": self.state_name, status.DDS_PROFILE_KEY: self._dds_profile}
        for name, topic in zip(INPUT_NAMES, INPUT_TOPICS, strict=True):
            values[name] = self.resolve_topic_name(topic)
        if self.configure_error:
            self.diagnostics.report_problem("configure", f"configuring failed: {self.configure_error}")
        if self._pipeline:
            values |= get_model_values(self._pipeline.segmenter)
            if has_unusable_gpu(self._pipeline.segmenter, settings):
                reason = values["device reason"]
                self.diagnostics.report_problem(
                    "device", f"torch cannot use this GPU ({reason}): install a CUDA build, or set device:=cpu"
                )
        if self._inputs:
            summary = "segmenting" if settings.continuous else "waiting for ~/segment"
            values["color"] = self._inputs.color.topic
            values["depth"] = self._inputs.depth.topic
            status.report_input_problems(self.diagnostics, self._inputs)
        status.report_hung_worker(self.diagnostics, self._worker)
        self.diagnostics.publish_status(summary, values)
