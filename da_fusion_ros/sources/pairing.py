"""The rules that pair colour with depth images and with their CameraInfo, for the node and for bags."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from da_fusion_ros.errors import InputError

MAX_STAMP_REPEAT_COUNT = 2
"""Drivers and simulators sometimes repeat a stamp. More repeats in one stream mean that its clock has stopped."""
CAMERA_INFO_HISTORY_SIZE = 64
CAMERA_INFO_TOLERANCE_NS = 5_000_000
"""A CameraInfo whose stamp is this near to an image's belongs to that image."""
MAX_CAMERA_INFO_LEAD_NS = 2_000_000_000
"""A CameraInfo up to this much later than an image belongs to a later frame. Beyond that, it is on another clock."""


@dataclass
class _StampRun:
    """The latest images of one stream that have the same stamp."""

    stamp_ns: int | None = None
    repeat_count: int = 0
    has_lost_image: bool = False


class StampMatcher[Image]:
    """Pairs each new image with the queued image of the other stream whose stamp is nearest, within `max_gap` seconds.

    A pair removes every image that arrived before it. Only arrival order is assumed, so stamps may jump back. Where
    stamps do not tell frames apart, one lost image would shift every later pair, so adding an image raises InputError:
    while they stay zero, and while they stay at another value after the streams have stopped alternating.
    """

    def __init__(self, get_stamp_ns: Callable[[Image], int], queue_size: int) -> None:
        self._get_stamp_ns = get_stamp_ns
        self.colors: deque[Image] = deque(maxlen=queue_size)
        self.depths: deque[Image] = deque(maxlen=queue_size)
        """The unpaired images, in arrival order. A full queue evicts its first image."""
        self.unpaired_count = 0
        """The number of colour images that were dropped without a depth image."""
        self.unpaired_depth_count = 0
        """The number of depth images that were dropped without a colour image."""
        self.missed_pair_count = 0
        """The number of frames for which both streams dropped an image. Unequal frame rates do not add to it."""
        self.min_gap = math.inf
        """The smallest stamp difference of any candidate pair so far, in seconds."""
        self._runs = {"colour": _StampRun(), "depth": _StampRun()}
        self._last_stream = ""
        self._drop_counts_since_pair = {"colour": 0, "depth": 0}

    def add_color(
        self, color: Image, max_gap: float, is_expired: Callable[[Image], bool] = lambda depth: False
    ) -> tuple[Image, Image] | None:
        """Queue `color`, and return the (colour, depth) pair that it completes. Expired depth images are skipped."""
        self._enqueue_image("colour", self.colors, color)
        return self._pop_best_pair([(color, depth) for depth in self.depths if not is_expired(depth)], max_gap)

    def add_depth(self, depth: Image, max_gap: float) -> tuple[Image, Image] | None:
        """Queue `depth`, and return the (colour, depth) pair that it completes, if any."""
        self._enqueue_image("depth", self.depths, depth)
        return self._pop_best_pair([(color, depth) for color in self.colors], max_gap)

    def drop_queued_images(self) -> None:
        """Empty both queues and count their images as unpaired, as at the end of a recording."""
        self._count_drops("colour", len(self.colors))
        self._count_drops("depth", len(self.depths))
        self.colors.clear()
        self.depths.clear()

    def _enqueue_image(self, stream: str, queue: deque[Image], image: Image) -> None:
        if len(queue) == queue.maxlen:
            self._count_drops(stream, 1)
        queue.append(image)
        stamp_ns = self._get_stamp_ns(image)
        run = self._runs[stream]
        if run.stamp_ns == stamp_ns:
            run.repeat_count += 1
            run.has_lost_image |= stream == self._last_stream
        else:
            run = self._runs[stream] = _StampRun(stamp_ns)
        self._last_stream = stream
        is_unstamped = stamp_ns == 0 and run.repeat_count > 0
        if is_unstamped or (run.has_lost_image and run.repeat_count > MAX_STAMP_REPEAT_COUNT):
            self.drop_queued_images()
            raise InputError(
                f"the stamps of the {stream} images stay at {stamp_ns / 1e9:.9f} s, so colour and depth cannot be "
                "paired; make the driver set header.stamp to the time of capture"
            )

    def _count_drops(self, stream: str, count: int) -> None:
        if stream == "colour":
            self.unpaired_count += count
        else:
            self.unpaired_depth_count += count
        previous_missed_count = min(self._drop_counts_since_pair.values())
        self._drop_counts_since_pair[stream] += count
        self.missed_pair_count += min(self._drop_counts_since_pair.values()) - previous_missed_count

    def _compute_gap(self, pair: tuple[Image, Image]) -> float:
        color, depth = pair
        return abs(self._get_stamp_ns(depth) - self._get_stamp_ns(color)) / 1e9

    def _pop_best_pair(self, candidates: list[tuple[Image, Image]], max_gap: float) -> tuple[Image, Image] | None:
        if not candidates:
            return None
        best = min(reversed(candidates), key=self._compute_gap)  # Ties go to the newest candidate.
        gap = self._compute_gap(best)
        self.min_gap = min(self.min_gap, gap)
        if gap > max_gap:
            return None
        color, depth = best
        while self.colors.popleft() is not color:
            self._count_drops("colour", 1)
        while self.depths.popleft() is not depth:
            self._count_drops("depth", 1)
        self._drop_counts_since_pair = {"colour": 0, "depth": 0}
        return best


class CameraInfoMatcher[Info]:
    """Selects each frame's CameraInfo. A driver may send one with every frame, or only when the calibration changes."""

    def __init__(self, get_stamp_ns: Callable[[Info], int]) -> None:
        self._get_stamp_ns = get_stamp_ns
        self._infos: deque[Info] = deque(maxlen=CAMERA_INFO_HISTORY_SIZE)
        self._previous_stamp_ns: int | None = None

    def add(self, info: Info) -> None:
        self._infos.append(info)

    def is_pending(self, stamp_ns: int) -> bool:
        """Whether the frame's CameraInfo is still expected: there is none yet, or the previous frame had its own."""
        if not self._infos:
            return True
        if self._previous_stamp_ns is None or self._find_own_info(self._previous_stamp_ns) is None:
            return False
        return self._find_own_info(stamp_ns) is None and not self._is_later(self._infos[-1], stamp_ns)

    def select(self, stamp_ns: int) -> Info | None:
        """Return the frame's own CameraInfo, else the newest that is not for a later frame. Call it once per frame."""
        if not self._infos:
            return None
        self._previous_stamp_ns = stamp_ns
        own_info = self._find_own_info(stamp_ns)
        if own_info is not None:
            return own_info
        return next((info for info in reversed(self._infos) if not self._is_later(info, stamp_ns)), self._infos[0])

    def _find_own_info(self, stamp_ns: int) -> Info | None:
        def compute_gap_ns(info: Info) -> int:
            return abs(self._get_stamp_ns(info) - stamp_ns)

        nearest = min(reversed(self._infos), key=compute_gap_ns)
        return nearest if compute_gap_ns(nearest) <= CAMERA_INFO_TOLERANCE_NS else None

    def _is_later(self, info: Info, stamp_ns: int) -> bool:
        return 0 < self._get_stamp_ns(info) - stamp_ns <= MAX_CAMERA_INFO_LEAD_NS
