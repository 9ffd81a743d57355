"""Describes the node's components and results as diagnostic values, warnings and problems."""

import time

from da_fusion_ros.ros.dds import describe_dropped_profile, get_profile_path
from da_fusion_ros.ros.node.diagnostics import Diagnostics
from da_fusion_ros.ros.node.inputs import INPUT_TIMEOUT_S, CameraInputs
from da_fusion_ros.ros.node.requests import SegmentRequest
from da_fusion_ros.ros.node.result import FrameResult
from da_fusion_ros.ros.node.worker import Worker
from da_fusion_ros.scene.interface import GravitySource

DDS_PROFILE_KEY = "DDS profile"
OBJECTS_KEY = "objects"
REJECTED_KEY = "rejected objects"
CONTAINER_KEY = "container"
FLAGGED_KEY = "flagged objects"
GRAVITY_KEY = "gravity source"
FRAME_TIMEOUT_S = 30.0
"""The model is reported as hung when one frame takes longer than this."""


def describe_dds_profile() -> str:
    """The path of this process's Fast DDS profile, or why it has none."""
    return get_profile_path() or describe_dropped_profile()


def get_result_values(result: FrameResult) -> dict[str, str]:
    """The diagnostic values of a result. Those for rejected and for flagged objects are absent if there are none."""
    segmentation = result.segmentation
    is_from_tf = segmentation.gravity_source == GravitySource.GIVEN
    values = {
        OBJECTS_KEY: segmentation.summary,
        GRAVITY_KEY: f"TF ({result.settings.world_frame})" if is_from_tf else segmentation.gravity_source.value,
    }
    if segmentation.container:
        values[CONTAINER_KEY] = segmentation.container.state.value
    if segmentation.rejected:
        values[REJECTED_KEY] = str(len(segmentation.rejected))
    if flagged := [f"{found.id} ({', '.join(found.flags)})" for found in segmentation.objects if found.flags]:
        values[FLAGGED_KEY] = ", ".join(flagged)
    return values


def get_result_warnings(result: FrameResult) -> list[str]:
    """What could make a result pass for an empty or a complete scene. The robot and the container are expected."""
    segmentation = result.segmentation
    may_hold_objects = any(not rejected.reason.is_expected for rejected in segmentation.rejected)
    if segmentation.container:
        may_hold_objects = not segmentation.is_empty
    warnings = [result.frame_warning] if result.frame_warning else []
    if segmentation.is_truncated or (may_hold_objects and not segmentation.objects):
        warnings.append(segmentation.summary)
    if result.target is None and segmentation.objects and not any(found.is_pickable for found in segmentation.objects):
        requirement = "depth" if result.settings.gripper == "none" else f"a {result.settings.gripper} grasp"
        warnings.append(f"there is no target, as no object has {requirement}")
    return warnings


def report_input_problems(diagnostics: Diagnostics, inputs: CameraInputs) -> None:
    for cause, count in inputs.take_drop_counts().items():
        diagnostics.record_drop(cause, count)
    if inputs.describe_fault() or time.monotonic() - inputs.last_frame_time > INPUT_TIMEOUT_S:
        diagnostics.report_problem("input", inputs.diagnose_missing_frames())


def report_hung_worker(diagnostics: Diagnostics, worker: Worker) -> None:
    busy_since = worker.busy_since  # The worker's thread may reset the attribute at any time.
    if busy_since is None:
        return
    busy_duration = time.monotonic() - busy_since
    if busy_duration > FRAME_TIMEOUT_S:
        diagnostics.report_problem(
            "hung", f"one frame has taken {busy_duration:.0f} s so far; use model:=fast, or restart the node"
        )


def diagnose_timeout(request: SegmentRequest, inputs: CameraInputs, worker: Worker) -> str:
    """Why no frame was completed for `request`."""
    if worker.busy_since is not None:
        return (
            "the model is still busy; raise request_timeout, or set continuous:=false so that no other frame delays it"
        )
    if inputs.last_frame_time > request.request_time:
        return "the received frames were captured before the call; check the camera's stamps and latency"
    return inputs.diagnose_missing_frames()
