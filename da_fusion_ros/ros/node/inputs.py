"""Subscribes to a camera's three topics, and delivers image pairs with their CameraInfo."""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from rclpy.node import Node
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import Header

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.ros.node.pairing import QUEUE_SIZE, ImagePair, ImageSynchronizer, ReceivedImage
from da_fusion_ros.ros.node.subscription import CAMERA_INFO_TYPES, IMAGE_TYPES, AdaptiveSubscription
from da_fusion_ros.ros.presets import INPUT_TOPICS
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.sources.messages import decode_frame, get_stamp_ns
from da_fusion_ros.sources.pairing import CameraInfoMatcher
from da_fusion_ros.validation import check_frame

INPUT_TIMEOUT_S = 3.0
"""A topic with no message for this long is reported, and a pair that has waited this long is dropped."""
CAMERA_INFO_TIMEOUT_S = 0.25
"""A pair waits this long for the CameraInfo of its own stamp, and then takes the previous one."""
MATCH_INTERVAL_S = 0.25
"""The interval at which the owner calls `CameraInputs.match_publishers`."""


class ReceivedFrame(NamedTuple):
    """The messages of one frame."""

    pair: ImagePair
    camera_info: CameraInfo
    color_topic: str

    @property
    def header(self) -> Header:
        """The colour image's header."""
        return self.pair.color.message.header

    def decode(self, settings: NodeSettings) -> tuple[Frame, str | None]:
        """The validated frame, and a warning if it is suspect. Raise `InputError` if it is unusable."""
        frame = decode_frame(
            self.pair.color.message,
            self.pair.depth.message,
            self.camera_info,
            check_frame_ids=settings.check_frame_ids,
            color_topic=self.color_topic,
            depth_scale=settings.depth_scale,
        )
        return frame, check_frame(frame, settings.max_depth)


class CameraInputs:
    """Calls `on_frame` on the executor's thread. `topics` are colour, depth and CameraInfo."""

    def __init__(
        self,
        node: Node,
        get_settings: Callable[[], NodeSettings],
        on_frame: Callable[[ReceivedFrame], object],
        topics: Sequence[str] = INPUT_TOPICS,
    ) -> None:
        self._node = node
        self._get_settings = get_settings
        self._on_frame = on_frame
        self._synchronizer = ImageSynchronizer()
        color_topic, depth_topic, camera_info_topic = topics
        handle_color = partial(self._handle_image, self._synchronizer.add_color)
        handle_depth = partial(self._handle_image, self._synchronizer.add_depth)
        self.color = AdaptiveSubscription(node, color_topic, IMAGE_TYPES, handle_color)
        self.depth = AdaptiveSubscription(node, depth_topic, IMAGE_TYPES, handle_depth)
        self.camera_info = AdaptiveSubscription(node, camera_info_topic, CAMERA_INFO_TYPES, self._handle_camera_info)
        depth_info_topic = self.depth.base_topic.rpartition("/")[0] + "/camera_info"
        self._depth_info = AdaptiveSubscription(node, depth_info_topic, CAMERA_INFO_TYPES, lambda _: None)
        self._info_matcher = CameraInfoMatcher[CameraInfo](get_stamp_ns)
        self._recent_calibrations: deque[tuple[float, ...]] = deque(maxlen=QUEUE_SIZE)
        self._pending_pairs: deque[ImagePair] = deque()
        """The pairs that wait for their CameraInfo."""
        self._drop_counts: Counter[str] = Counter()
        self._stamp_error = ""
        """Why the latest images could not be paired."""
        self.last_frame_time = time.monotonic()
        """When the last frame was delivered. Before the first, when the subscriptions were created."""
        self.match_publishers()

    def match_publishers(self) -> None:
        """Adapt the subscriptions to the current publishers, and end the wait of a pair whose CameraInfo is late."""
        self.camera_info.match_publishers()  # First, so that a CameraInfo is handled before the images sent with it.
        prefers_compressed = self._get_settings().transport == "compressed"
        for subscription, suffix in ((self.color, "/compressed"), (self.depth, "/compressedDepth")):
            subscription.match_publishers((suffix, "") if prefers_compressed else ("", suffix))
        if self.depth.topic != self.depth.base_topic:
            # The Azure Kinect driver computes depth only while its raw topic or its CameraInfo has a subscriber.
            self._depth_info.match_publishers()
        self._deliver_newest_frame()

    def close(self) -> None:
        for subscription in (self.color, self.depth, self.camera_info, self._depth_info):
            subscription.close()

    def take_drop_counts(self) -> Mapping[str, int]:
        """The images and pairs that were dropped since the last call, by cause."""
        counts = self._drop_counts
        self._drop_counts = Counter()
        matcher = self._synchronizer.matcher
        counts["unpaired"] = matcher.unpaired_count
        counts["unpaired depth"] = matcher.unpaired_depth_count
        matcher.unpaired_count = 0
        matcher.unpaired_depth_count = 0
        for subscription in (self.color, self.depth):
            counts["lost"] += subscription.monitor.lost_count
            subscription.monitor.lost_count = 0
        return counts

    def describe_fault(self) -> str:
        """Why images that do arrive are refused, and what to change. Empty if they are not."""
        conflicts = [subscription.describe_publisher_conflict() for subscription in self._get_exclusive_subscriptions()]
        return next(filter(None, conflicts), self._stamp_error)

    def diagnose_missing_frames(self) -> str:
        """Why no frames are delivered, and what to change."""
        for subscription in (self.color, self.depth):
            last_message_time = subscription.last_message_time
            if last_message_time is None or time.monotonic() - last_message_time > INPUT_TIMEOUT_S:
                return subscription.diagnose_missing_messages()
        if fault := self.describe_fault():
            return fault
        if not self._recent_calibrations:
            return self.camera_info.diagnose_missing_messages()
        stamp_gap = self._synchronizer.measure_stamp_gap()
        if stamp_gap is None:
            return f"no new images have arrived on {self.color.topic} and {self.depth.topic}"
        direction = "after" if stamp_gap > 0 else "before"
        return (
            f"depth is stamped {abs(stamp_gap) * 1000:.0f} ms {direction} the colour that arrives with it, and "
            f"max_stamp_gap is {self._get_settings().max_stamp_gap * 1000:g} ms; enable the driver's synchronisation "
            "(RealSense: enable_sync:=true), raise max_stamp_gap for a static scene, or raise max_color_delay for a "
            "slow link"
        )

    def _get_exclusive_subscriptions(self) -> list[AdaptiveSubscription]:
        """Those that must have a single active publisher. Several may send the same calibration."""
        has_one_calibration = len(set(self._recent_calibrations)) <= 1
        return [self.color, self.depth] if has_one_calibration else [self.color, self.depth, self.camera_info]

    def _handle_image(self, add_image: Callable[[ReceivedImage, NodeSettings], ImagePair | None], message: Any) -> None:
        stamp_ns = get_stamp_ns(message)
        lag_ns = self._node.get_clock().now().nanoseconds - stamp_ns
        image = ReceivedImage(message, stamp_ns / 1e9, time.monotonic(), lag_ns / 1e9, message.header.frame_id)
        try:
            pair = add_image(image, self._get_settings())
        except InputError as error:
            self._stamp_error = str(error)
            return
        if stamp_ns:
            self._stamp_error = ""
        if pair is None:
            return
        if not all(subscription.monitor.is_settled for subscription in self._get_exclusive_subscriptions()):
            self._drop_counts["several publishers"] += 1
            return
        self._pending_pairs.append(pair)
        self._deliver_newest_frame()

    def _handle_camera_info(self, message: CameraInfo) -> None:
        self._info_matcher.add(message)
        self._recent_calibrations.append((*message.k, *message.d))
        self._deliver_newest_frame()

    def _deliver_newest_frame(self) -> None:
        """Deliver the newest pending pair whose wait is over, and drop those before it."""
        pairs = self._pending_pairs
        while len(pairs) > QUEUE_SIZE or (pairs and time.monotonic() - pairs[0].arrival_time > INPUT_TIMEOUT_S):
            pairs.popleft()
            self._drop_counts["late CameraInfo"] += 1
        frames = []
        while pairs and (camera_info := self._select_camera_info(pairs[0])):
            frames.append(ReceivedFrame(pairs.popleft(), camera_info, self.color.topic))
        if frames:
            self._drop_counts["late CameraInfo"] += len(frames) - 1
            self.last_frame_time = time.monotonic()
            self._on_frame(frames[-1])

    def _select_camera_info(self, pair: ImagePair) -> CameraInfo | None:
        """None while `pair` has to wait."""
        stamp_ns = get_stamp_ns(pair.color.message)
        has_timed_out = time.monotonic() - pair.arrival_time > CAMERA_INFO_TIMEOUT_S
        is_queue_full = len(self._pending_pairs) == QUEUE_SIZE
        if self._info_matcher.is_pending(stamp_ns) and not (has_timed_out or is_queue_full):
            return None
        return self._info_matcher.select(stamp_ns)
