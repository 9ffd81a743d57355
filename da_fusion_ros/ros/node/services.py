"""Serves ~/segment and ~/segment_with_options, and answers every call within `request_timeout`."""

import math
import time
from collections.abc import Callable

from rcl_interfaces.srv import SetParametersAtomically
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.clock import Clock, ClockType
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from rclpy.qos import QoSProfile
from rclpy.task import Future
from std_srvs.srv import Trigger

from da_fusion_ros.errors import DaFusionError, InputError
from da_fusion_ros.ros.node.requests import RequestQueue, SegmentRequest
from da_fusion_ros.ros.node.responses import ResponseSchedule
from da_fusion_ros.ros.options import SegmentOptions
from da_fusion_ros.ros.settings import NodeSettings

SERVICE_QOS = QoSProfile(depth=1000)
"""With the default depth of 10, further simultaneous calls are overwritten and never answered."""
MIN_TIMER_PERIOD_S = 0.001


class SegmentServices:
    """Each call is a coroutine that waits for the worker, so that the executor goes on receiving frames.

    `get_refusal` gives the reason why the node takes no requests now, or an empty string. `diagnose_timeout` gives the
    reason why no frame was processed for a request.
    """

    def __init__(
        self,
        node: Node,
        requests: RequestQueue,
        get_settings: Callable[[], NodeSettings],
        get_refusal: Callable[[], str],
        diagnose_timeout: Callable[[SegmentRequest], str],
    ) -> None:
        self._node = node
        self._requests = requests
        self._get_settings = get_settings
        self._get_refusal = get_refusal
        self._diagnose_timeout = diagnose_timeout
        self._waiting_calls: dict[SegmentRequest, Future] = {}
        self._trigger_schedule = ResponseSchedule(is_batched=True)
        # `Client` makes one call at a time, and needs its response before newer frames replace the result's messages.
        self._option_schedule = ResponseSchedule(is_batched=False)
        self._group = ReentrantCallbackGroup()
        self._completion_guard = node.create_guard_condition(self._resume_due_calls, self._group)
        steady_clock = Clock(clock_type=ClockType.STEADY_TIME)
        self._due_timer = node.create_timer(MIN_TIMER_PERIOD_S, self._resume_due_calls, self._group, steady_clock)

    def advertise(self) -> None:
        for service_type, name, callback in (
            (Trigger, "~/segment", self._handle_trigger),
            (SetParametersAtomically, "~/segment_with_options", self._handle_options),
        ):
            self._node.create_service(service_type, name, callback, qos_profile=SERVICE_QOS, callback_group=self._group)

    def notify_completion(self) -> None:
        """Send the responses of the finished requests. Any thread may call this."""
        self._completion_guard.trigger()

    async def _handle_trigger(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            response.message = await self._request_result(SegmentOptions(), self._trigger_schedule)
            response.success = True
        except DaFusionError as error:
            response.message = str(error)
        return response

    async def _handle_options(
        self, request: SetParametersAtomically.Request, response: SetParametersAtomically.Response
    ) -> SetParametersAtomically.Response:
        try:
            response.result.reason = await self._request_result(_parse_options(request), self._option_schedule)
            response.result.successful = True
        except DaFusionError as error:
            response.result.reason = str(error)
        return response

    async def _request_result(self, options: SegmentOptions, schedule: ResponseSchedule) -> str:
        """The result's JSON. Raise `DaFusionError` with the reason if there is none."""
        if refusal := self._get_refusal():
            raise DaFusionError(refusal)
        settings = options.apply_overrides(self._get_settings())
        request = SegmentRequest(settings.request_timeout, options)
        finished = Future()
        self._waiting_calls[request] = finished
        self._requests.add(request)
        schedule.add(request)
        self._restart_due_timer()
        await finished

        if request.result_json is not None:
            return request.result_json
        if request.is_cancelled:
            raise DaFusionError("the node was deactivated")
        cause = request.error_message or self._diagnose_timeout(request)
        raise DaFusionError(f"no result within {request.timeout:g} s: {cause}")

    def _resume_due_calls(self) -> None:
        for schedule in (self._trigger_schedule, self._option_schedule):
            for request in schedule.take_due_requests(time.monotonic()):
                self._requests.remove(request)
                self._waiting_calls.pop(request).set_result(None)
        self._restart_due_timer()

    def _restart_due_timer(self) -> None:
        due_time = min(self._trigger_schedule.compute_next_due_time(), self._option_schedule.compute_next_due_time())
        if due_time == math.inf:
            self._due_timer.cancel()
        else:
            self._due_timer.timer_period_ns = round(max(due_time - time.monotonic(), MIN_TIMER_PERIOD_S) * 1e9)
            self._due_timer.reset()


def _parse_options(request: SetParametersAtomically.Request) -> SegmentOptions:
    values = {}
    for parameter in request.parameters:
        try:
            values[parameter.name] = parameter_value_to_python(parameter.value)
        except RuntimeError:
            raise InputError(f"the option {parameter.name} has the unknown type {parameter.value.type}") from None
    return SegmentOptions.parse(values)
