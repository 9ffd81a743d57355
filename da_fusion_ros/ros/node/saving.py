"""Serves ~/save_frame, which keeps the frame of a failed pick for labelling."""

from collections.abc import Callable
from pathlib import Path

from rclpy.node import Node
from std_srvs.srv import Trigger

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.labeling.capture_directory import CaptureDirectory
from da_fusion_ros.ros.node.result import FrameResult


class FrameSaver:
    """Appends the frame of the last answered request to a capture directory, with its masks as drafts."""

    def __init__(self, node: Node, get_directory: Callable[[], str]) -> None:
        self._get_directory = get_directory
        self._result: FrameResult | None = None
        node.create_service(Trigger, "~/save_frame", self._handle_trigger)

    def record_result(self, result: FrameResult) -> None:
        """Call this with each result that answers a request, before the response is sent. Any thread may."""
        self._result = result

    def _handle_trigger(self, _: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
        try:
            response.message = str(self._save_frame())
            response.success = True
        except (DaFusionError, OSError) as error:
            response.message = str(error)
        return response

    def _save_frame(self) -> Path:
        """Return the path of the colour image."""
        result = self._result
        directory = self._get_directory()
        if not directory:
            raise DaFusionError("capture_directory is empty; set it to the directory for the saved frames")
        if result is None:
            raise DaFusionError("no request has been answered yet; call ~/segment first")
        root = Path(directory).expanduser().absolute()
        captures = CaptureDirectory(root, {"input": "~/save_frame", "model": result.settings.model})
        name = captures.append_frame(result.segmentation.frame, result.segmentation.labels)
        return root / "rgb" / f"{name}.png"
