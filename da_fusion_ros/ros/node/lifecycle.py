"""A lifecycle node that answers every ~/change_state call, and keeps its executor running while it configures."""

import threading
from typing import Any

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.lifecycle import LifecycleNode
from rclpy.task import Future


class ResponsiveLifecycleNode(LifecycleNode):
    """Through the service, `on_configure` runs on its own thread. Callbacks of the default group wait for it."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, **options)
        service: Any = self._service_change_state
        self._change_state = service.callback
        service.callback = self._handle_change_state
        self._configured = Future()
        self._configured_guard = self.create_guard_condition(
            lambda: self._configured.set_result(None), ReentrantCallbackGroup()
        )

    @property
    def state_name(self) -> str:
        """For example "unconfigured", "configuring", "inactive" or "active"."""
        return self._state_machine.current_state[1]

    def destroy_node(self) -> None:
        # rclpy leaks the state machine, and with it the DDS participant, whose shared memory would outlive the process.
        self._state_machine.destroy_when_not_in_use()
        super().destroy_node()

    async def _handle_change_state(
        self, request: ChangeState.Request, response: ChangeState.Response
    ) -> ChangeState.Response:
        transition_id = self._find_available_transition(request.transition)
        if transition_id == Transition.TRANSITION_CONFIGURE:
            self._configured = Future()
            threading.Thread(target=self._configure_and_notify, args=(request, response), daemon=True).start()
            await self._configured
        elif transition_id is not None:  # For any other id, rclpy raises an exception and sends no response.
            self._change_state(request, response)
        return response

    def _find_available_transition(self, transition: Transition) -> int | None:
        """The id of `transition`, or None if the current state has no such transition. A label overrides the id."""
        for transition_id, label, *_ in self._state_machine.available_transitions:
            is_match = label == transition.label if transition.label else transition_id == transition.id
            if is_match:
                return transition_id
        return None

    def _configure_and_notify(self, request: ChangeState.Request, response: ChangeState.Response) -> None:
        try:
            self._change_state(request, response)
        finally:
            self._configured_guard.trigger()
