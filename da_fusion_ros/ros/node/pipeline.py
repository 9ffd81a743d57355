"""Processes one frame: decode, look up poses, segment, track, select the target, publish."""

import time
import traceback
from collections.abc import Callable

import numpy as np
from geometry_msgs.msg import PointStamped

from da_fusion_ros.errors import DaFusionError, TransformError
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.ros.node.diagnostics import Diagnostics
from da_fusion_ros.ros.node.inputs import ReceivedFrame
from da_fusion_ros.ros.node.outputs import Outputs
from da_fusion_ros.ros.node.pairing import ImagePair
from da_fusion_ros.ros.node.requests import SegmentRequest
from da_fusion_ros.ros.node.result import FrameResult
from da_fusion_ros.ros.node.robot_description import RobotDescription
from da_fusion_ros.ros.node.status import get_result_values, get_result_warnings
from da_fusion_ros.ros.node.transforms import Transforms
from da_fusion_ros.ros.options import SegmentOptions
from da_fusion_ros.ros.processing import process_frame
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.scene.tracking import Tracker
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.sources.messages import get_stamp_ns


class StaleResultError(DaFusionError):
    """A result is older than `max_age`."""


class Pipeline:
    def __init__(
        self,
        get_settings: Callable[[], NodeSettings],
        segmenter: Segmenter,
        tracker: Tracker,
        transforms: Transforms,
        outputs: Outputs,
        diagnostics: Diagnostics,
        robot_description: RobotDescription | None,
        on_requested_result: Callable[[FrameResult], None],
    ) -> None:
        self._on_requested_result = on_requested_result
        self._robot_description = robot_description
        self.segmenter = segmenter
        self.outputs = outputs
        self._get_settings = get_settings
        self._tracker = tracker
        self._transforms = transforms
        self._diagnostics = diagnostics
        self._epoch = 0
        self._last_result: FrameResult | None = None

    def process_frame(self, received: ReceivedFrame, requests: list[SegmentRequest]) -> None:
        """Publish the result and complete `requests`, which have equal options. An error drops this frame only."""
        start_time = time.monotonic()
        options = requests[0].options if requests else SegmentOptions()
        try:
            result, target_frame_error = self._segment_frame(received, options)
            if not any(request.deadline > time.monotonic() for request in requests):
                _check_age(received.pair, result.settings.max_age)
            if not self._publish_result(result, options):
                return
            self._diagnostics.record_result(received.pair.arrival_time, start_time)
            if target_frame_error:
                raise TransformError(str(target_frame_error))  # Raising the local would make a reference cycle.
            result_json = result.to_json() if requests else None
            if requests:
                self._on_requested_result(result)
            for request in requests:
                request.result_json = result_json
        except Exception as error:
            cause, message = _classify_error(error)
            self._diagnostics.record_drop(cause)
            self._diagnostics.report_problem(cause, message)
            for request in requests:
                request.record_failure(message)

    def close(self) -> None:
        self.outputs.close()
        if self._robot_description:
            self._robot_description.close()

    def find_clicked_id(self, click: PointStamped) -> int:
        """The id of the object at the clicked point in the last result, or 0 if there is none."""
        result = self._last_result
        if result is None:
            return 0
        pose = result.poses.get(click.header.frame_id)
        if pose is None:
            pose = self._transforms.lookup_pose(click.header.frame_id, result.header.frame_id, get_stamp_ns(result))
        point = transform_points(np.linalg.inv(pose), np.array([click.point.x, click.point.y, click.point.z]))
        instance = result.segmentation.nearest(point)
        return instance.id if instance else 0

    def _segment_frame(
        self, received: ReceivedFrame, options: SegmentOptions
    ) -> tuple[FrameResult, TransformError | None]:
        """The result, and the error if the target frame's lookup failed. The optical frame's outputs remain valid."""
        settings = options.apply_overrides(self._get_settings())
        frame, frame_warning = received.decode(settings)
        if received.pair.epoch != self._epoch:
            self._epoch = received.pair.epoch
            self._tracker.reset()
            self._transforms.clear_buffer()

        if self._robot_description:
            self._robot_description.update_segmenter(self.segmenter)
        deadline = time.monotonic() + settings.tf_timeout

        def lookup_pose(frame_id: str) -> np.ndarray:
            timeout = deadline - time.monotonic()
            return self._transforms.lookup_pose(frame_id, received.header.frame_id, get_stamp_ns(received), timeout)

        segmentation, target, poses, target_frame_error, world_frame_error = process_frame(
            frame, settings, self.segmenter, self._tracker, lookup_pose, options.exclude
        )
        if world_frame_error:
            self._diagnostics.report_problem("world_frame", f"continuing without gravity, as {world_frame_error}")
        retained_ids = self._tracker.tracked_ids
        has_own_workspace = "workspace" not in options.overrides
        if has_own_workspace:  # An object outside a request's workspace is still an obstacle.
            retained_ids -= {rejected.id for rejected in segmentation.rejected}
        result = FrameResult(
            received.header, segmentation, target, settings, poses, retained_ids, frame_warning, has_own_workspace
        )
        return result, target_frame_error

    def _publish_result(self, result: FrameResult, options: SegmentOptions) -> bool:
        """Return False if the node has been deactivated. A request's options do not show in a continuous stream."""
        settings = result.settings
        is_for_client_only = settings.continuous and not options.is_empty
        if not self.outputs.publish(result, is_for_client_only):
            return False
        if not is_for_client_only:
            self._last_result = result
            self._diagnostics.describe_last_result(get_result_values(result), get_result_warnings(result))
        if options.is_empty and settings.target_id and result.target is None:
            self._diagnostics.report_problem(
                "target",
                f"there is no target, as object {settings.target_id} is gone or cannot be picked; set target_id to 0",
            )
        return True


def _check_age(pair: ImagePair, max_age: float) -> None:
    now = time.monotonic()
    age = pair.measure_age(now)
    if age <= max_age:
        return
    processing_duration = now - pair.arrival_time
    if processing_duration > age / 2:
        advice = "use model:=fast, request results with continuous:=false, or raise max_age"
    else:
        advice = "check the link to the camera, synchronise its host's clock, or raise max_age"
    raise StaleResultError(
        f"a result is dropped, as its frame is {age:.2f} s old ({processing_duration:.2f} s of it in this node) and "
        f"max_age is {max_age:g} s; {advice}"
    )


def _classify_error(error: Exception) -> tuple[str, str]:
    """The cause under which diagnostics count the dropped frame, and a one-line message."""
    match error:
        case TransformError():
            return "transform", str(error)
        case StaleResultError():
            return "stale", str(error)
        case DaFusionError():
            return "bad frame", str(error)
    location = traceback.extract_tb(error.__traceback__)[-1]
    detail = " ".join(str(error).split())
    message = f"a frame failed with {type(error).__name__}: {detail} ({location.filename}:{location.lineno})"
    if isinstance(error, MemoryError) or "out of memory" in detail:
        message += "; use model:=fast or smaller images, or free some memory"
    return "error", message
