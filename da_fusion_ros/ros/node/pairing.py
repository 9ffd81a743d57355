"""Pairs colour with depth images, and estimates when each pair was captured. Times are in seconds."""

from collections import deque
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

from da_fusion_ros.ros.presets import is_stamped_on_arrival
from da_fusion_ros.ros.settings import NodeSettings
from da_fusion_ros.sources.pairing import StampMatcher

QUEUE_SIZE = 8
"""Unpaired images of each stream. A full queue evicts by arrival order, not by stamp."""
# An image whose lag is in this range is taken to be stamped on the node's clock.
MIN_TRUSTED_LAG_S = -0.005
MAX_TRUSTED_LAG_S = 3.0
CLOCK_OFFSET_WINDOW_S = 2.0
MIN_TIME_JUMP_S = 1.0


@dataclass(frozen=True, eq=False)
class ReceivedImage:
    message: Any
    stamp: float
    """On the camera's clock."""
    arrival_time: float
    """On the monotonic clock."""
    lag: float
    """The node's ROS time at arrival, minus `stamp`."""
    frame_id: str = ""

    @property
    def has_trusted_stamp(self) -> bool:
        return MIN_TRUSTED_LAG_S <= self.lag <= MAX_TRUSTED_LAG_S


@dataclass(frozen=True, eq=False)
class ImagePair:
    color: ReceivedImage
    depth: ReceivedImage
    capture_time: float
    """A lower bound on the time of exposure, on the monotonic clock."""
    epoch: int
    """How many times the stamps have jumped back by more than `MIN_TIME_JUMP_S`."""

    @property
    def arrival_time(self) -> float:
        return max(self.color.arrival_time, self.depth.arrival_time)

    def measure_age(self, now: float) -> float:
        """The time since the stamp, or since the colour image arrived if the stamp is on another clock."""
        lag = max(self.color.lag, 0) if self.color.has_trusted_stamp else 0
        return now - self.color.arrival_time + lag


class _ClockSample(NamedTuple):
    arrival_time: float
    stamp: float


class ImageSynchronizer:
    """Pairs images by stamp. Unlike message_filters' synchroniser, it continues after the stamps jump back."""

    def __init__(self) -> None:
        self.matcher = StampMatcher[ReceivedImage](lambda image: round(image.stamp * 1e9), QUEUE_SIZE)
        self._clock_samples: deque[_ClockSample] = deque()
        self._epoch = 0

    def add_color(self, color: ReceivedImage, settings: NodeSettings) -> ImagePair | None:
        """Queue a colour image, and return the pair that it completes, if any."""
        images = self.matcher.add_color(
            color, settings.max_stamp_gap, lambda depth: self._is_expired(depth, color, settings.max_color_delay)
        )
        return None if images is None else self._build_pair(*images, settings)

    def add_depth(self, depth: ReceivedImage, settings: NodeSettings) -> ImagePair | None:
        """Queue a depth image, and return the pair that it completes, if any."""
        images = self.matcher.add_depth(depth, settings.max_stamp_gap)
        return None if images is None else self._build_pair(*images, settings)

    def measure_stamp_gap(self) -> float | None:
        """Depth stamp minus colour stamp, for the queued images that arrived closest together. None if one is empty."""
        candidates = list(product(self.matcher.colors, self.matcher.depths))
        if not candidates:
            return None
        color, depth = min(candidates, key=lambda images: abs(images[0].arrival_time - images[1].arrival_time))
        return depth.stamp - color.stamp

    def _is_expired(self, depth: ReceivedImage, color: ReceivedImage, max_color_delay: float) -> bool:
        """Drivers do not send depth long before its colour, so such a match is a stamp error of whole frames."""
        if color.arrival_time - depth.arrival_time <= max_color_delay:
            return False
        is_superseded = depth is not self.matcher.depths[-1]
        has_future_stamp = color.has_trusted_stamp and depth.lag < MIN_TRUSTED_LAG_S
        return is_superseded or has_future_stamp

    def _build_pair(self, color: ReceivedImage, depth: ReceivedImage, settings: NodeSettings) -> ImagePair:
        self._add_clock_sample(color)
        capture_time = self._estimate_capture_time(color, settings)
        return ImagePair(color, depth, capture_time, self._epoch)

    def _add_clock_sample(self, color: ReceivedImage) -> None:
        samples = self._clock_samples
        if samples and color.stamp <= samples[-1].stamp:
            if color.stamp < samples[-1].stamp - MIN_TIME_JUMP_S:
                self._epoch += 1
            samples.clear()
        samples.append(_ClockSample(color.arrival_time, color.stamp))
        while samples[0].arrival_time < color.arrival_time - CLOCK_OFFSET_WINDOW_S:
            samples.popleft()

    def _estimate_capture_time(self, color: ReceivedImage, settings: NodeSettings) -> float:
        if color.has_trusted_stamp:
            stamp_time = color.arrival_time - max(color.lag, 0)
            return stamp_time - settings.camera_latency if _has_arrival_stamp(color, settings) else stamp_time
        # The fastest recent delivery gives the offset between the clocks, so that a queued image counts as older.
        clock_offset = min(sample.arrival_time - sample.stamp for sample in self._clock_samples)
        return color.stamp + clock_offset - settings.camera_latency


def _has_arrival_stamp(color: ReceivedImage, settings: NodeSettings) -> bool:
    if settings.stamp_event == "auto":
        return is_stamped_on_arrival(color.frame_id)
    return settings.stamp_event == "arrival"
