"""The segmentation thread. It always takes the newest frame, so a slow model drops frames and builds no backlog."""

import threading
import time
from collections.abc import Callable

from da_fusion_ros.ros.node.inputs import ReceivedFrame
from da_fusion_ros.ros.node.requests import RequestQueue, SegmentRequest


class Worker:
    """Calls `process_frame(frame, requests)`, which must not raise."""

    def __init__(
        self,
        requests: RequestQueue,
        process_frame: Callable[[ReceivedFrame, list[SegmentRequest]], object],
        is_continuous: Callable[[], bool],
    ) -> None:
        self.busy_since: float | None = None
        """When the current frame was started, on the monotonic clock. None while idle."""
        self._requests = requests
        self._process_frame = process_frame
        self._is_continuous = is_continuous
        self._is_stopped = False
        self._pending_frame: ReceivedFrame | None = None
        self._condition = threading.Condition()
        self._thread = threading.Thread(target=self._run_loop, name="segmenter", daemon=True)
        self._thread.start()

    def submit_frame(self, frame: ReceivedFrame) -> bool:
        """Queue `frame` if it is needed. Return True if it replaces a frame that was not processed."""
        if not (self._is_continuous() or self._requests.select_requests(frame.pair.capture_time)):
            return False
        with self._condition:
            replaces_pending = self._pending_frame is not None
            self._pending_frame = frame
            self._condition.notify()
        return replaces_pending

    def stop(self, timeout: float) -> None:
        """Stop the thread, and wait up to `timeout` seconds for the current frame."""
        with self._condition:
            self._is_stopped = True
            self._condition.notify()
        self._thread.join(timeout)

    def _wait_for_frame(self) -> ReceivedFrame | None:
        """Block until a frame is pending. Return None once the worker is stopped."""
        with self._condition:
            self._condition.wait_for(lambda: self._pending_frame or self._is_stopped)
            frame = self._pending_frame
            self._pending_frame = None
        return None if self._is_stopped else frame

    def _run_loop(self) -> None:
        while frame := self._wait_for_frame():
            requests = self._requests.select_requests(frame.pair.capture_time)
            if requests or self._is_continuous():
                self.busy_since = time.monotonic()
                self._process_frame(frame, requests)
                self.busy_since = None
