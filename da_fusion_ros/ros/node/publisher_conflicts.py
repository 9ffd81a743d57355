"""Detects that several publishers send on one topic. It does not import ROS. Times are on the monotonic clock."""

import math

MAX_SEQUENCE_STEP = 30
"""A publisher's sequence number advances by no more than this between two received messages, lost ones included."""
MIN_SETTLING_DURATION_S = 1.0
MIN_SETTLING_MESSAGE_COUNT = 4
"""After a switch between publishers, one must send alone for this duration and this number of messages."""
SWITCH_WINDOW_S = 10.0


class PublisherMonitor:
    """Follows the publication sequence numbers of one topic. Each publisher counts its own messages.

    The number of publishers alone is not enough: one may be idle, and DDS lists a killed one for another 20 s.
    """

    def __init__(self) -> None:
        self.lost_count = 0
        """The messages that were published but not received. The owner may reset it."""
        self._sequence_number: int | None = None
        self._publisher_count = 0
        self._switch_time = -math.inf
        self._previous_switch_time = -math.inf
        self._messages_since_switch = MIN_SETTLING_MESSAGE_COUNT
        self._last_message_time = 0.0

    @property
    def is_settled(self) -> bool:
        """Whether the last message is known to come from the only active publisher."""
        if self._publisher_count < 2:
            return True
        is_recent = self._last_message_time - self._switch_time < MIN_SETTLING_DURATION_S
        return not is_recent and self._messages_since_switch >= MIN_SETTLING_MESSAGE_COUNT

    def has_conflict(self, now: float) -> bool:
        """Whether publishers have alternated within `SWITCH_WINDOW_S`. A restart is a single switch."""
        return self._publisher_count > 1 and now - self._previous_switch_time < SWITCH_WINDOW_S

    def record_message(self, now: float, sequence_number: int | None, publisher_count: int) -> None:
        """`sequence_number` is None if the middleware has none. Every publisher then counts as active."""
        step = 0
        if sequence_number is not None and self._sequence_number is not None:
            step = sequence_number - self._sequence_number
        is_in_sequence = 0 < step <= MAX_SEQUENCE_STEP
        if publisher_count > 1 and not is_in_sequence:
            self._previous_switch_time = self._switch_time
            self._switch_time = now
            self._messages_since_switch = 0
        else:
            self._messages_since_switch += 1
        self._sequence_number = sequence_number
        self._publisher_count = publisher_count
        self._last_message_time = now
        if step > 0 and self.is_settled:
            self.lost_count += step - 1
