"""ROS 2 bags (MCAP or SQLite) and ROS 1 bags, through rosbags. No ROS installation is needed."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.typesys import Stores, get_typestore

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.sources.base import (
    Calibration,
    Loader,
    Source,
    make_failing_loader,
    prefix_errors,
    select_intrinsics,
)
from da_fusion_ros.sources.camera_info import derive_info_topic
from da_fusion_ros.sources.messages import DEPTH_ENCODINGS, check_info_frame_id, decode_frame, get_stamp_ns
from da_fusion_ros.sources.pairing import CameraInfoMatcher, StampMatcher

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
INFO_TYPES = ("sensor_msgs/msg/CameraInfo",)
MAX_QUEUED_IMAGES = 30
"""The number of unpaired images that are kept for each topic."""
MAX_PAIRS_AWAITING_INFO = 8

logger = logging.getLogger(__name__)


class _Pair(NamedTuple):
    color: Any
    depth: Any
    info: Any


class _CorruptMessage(NamedTuple):
    timestamp_ns: int
    error: InputError


class Bag(Source):
    """Pairs a bag's colour and depth by stamp. An empty topic name selects the only suitable topic."""

    def __init__(
        self,
        paths: list[Path],
        color_topic: str,
        depth_topic: str,
        info_topic: str,
        max_gap: float,
        calibration: Calibration | None = None,
        depth_scale: float = 0.0,
    ) -> None:
        """`paths` are one bag, or the storage files of one. `calibration` replaces the bag's CameraInfo."""
        self.paths = paths
        self.max_gap = max_gap
        self.calibration = calibration
        self.depth_scale = depth_scale
        self._check_frame_ids = not depth_topic  # An explicit depth topic is assumed to be aligned.
        self.info_topic = ""
        self._first_info = None
        with self._open_reader() as reader:
            images = _read_first_messages(reader, IMAGE_TYPES)
            infos = _read_first_messages(reader, INFO_TYPES)
            if len(images) < 2:
                raise InputError(
                    f"the bag needs a colour and a depth topic, but has: {', '.join(images) or 'no images'}"
                )
            self.color_topic = _select_topic("color", color_topic, images, [
                lambda topic: _get_encoding(images[topic]) not in DEPTH_ENCODINGS,
                lambda topic: derive_info_topic(topic) in infos,
                lambda topic: _get_encoding(images[topic]) not in ("mono8", "8UC1"),
                lambda topic: "depth" not in topic,
                lambda topic: not topic.endswith("/compressed"),
            ])  # fmt: skip
            frame_id = images[self.color_topic].header.frame_id
            self.depth_topic = _select_topic("depth", depth_topic, images, [
                lambda topic: topic != self.color_topic,
                lambda topic: _get_encoding(images[topic]) in DEPTH_ENCODINGS,
                lambda topic: "depth" in topic.lower(),
                lambda topic: images[topic].header.frame_id == frame_id,
                lambda topic: "/compressed" not in topic,
            ])  # fmt: skip
            if calibration is None:
                self.info_topic = _select_topic("info", info_topic, infos, [
                    lambda topic: topic == derive_info_topic(self.color_topic),
                    lambda topic: infos[topic].header.frame_id == frame_id,
                ])  # fmt: skip
                self._first_info = infos[self.info_topic]
                with prefix_errors(self.info_topic):
                    check_info_frame_id(images[self.color_topic], self._first_info, self.color_topic)

    def iter_loaders(self) -> Generator[tuple[str, Loader], None, None]:
        """If the stamps cost some frames, the last loader raises an InputError that counts them."""
        matcher = StampMatcher(get_stamp_ns, MAX_QUEUED_IMAGES)
        pair_count = 0
        try:
            with closing(self._iter_pairs(matcher)) as pairs:
                for pair in pairs:
                    if isinstance(pair, _CorruptMessage):
                        yield f"at {pair.timestamp_ns / 1e9:.3f} s", make_failing_loader(pair.error)
                        continue
                    name = f"{pair_count:06d}_{get_stamp_ns(pair.color)}"
                    pair_count += 1
                    yield name, partial(self._load_frame, pair, name)
        except GeneratorExit:
            if matcher.missed_pair_count:
                logger.warning(self._describe_missed_pairs(matcher, pair_count))
            raise
        matcher.drop_queued_images()
        if not pair_count:
            raise InputError(
                f"the stamps of {self.color_topic} and {self.depth_topic} are never closer than "
                f"{matcher.min_gap * 1000:.0f} ms; raise --max-gap from {self.max_gap} s if the scene is static"
            )
        if matcher.missed_pair_count:
            yield "pairing", make_failing_loader(InputError(self._describe_missed_pairs(matcher, pair_count)))
        elif matcher.unpaired_count or matcher.unpaired_depth_count:
            logger.warning(_describe_unpaired_images(matcher))

    def _iter_pairs(self, matcher: StampMatcher[Any]) -> Generator[_Pair | _CorruptMessage, None, None]:
        info_matcher = CameraInfoMatcher(get_stamp_ns)
        if self._first_info is not None:
            info_matcher.add(self._first_info)
        waiting_images: deque[tuple[Any, Any]] = deque()

        def pop_pair() -> _Pair:
            color, depth = waiting_images.popleft()
            return _Pair(color, depth, info_matcher.select(get_stamp_ns(color)))

        def is_pair_ready() -> bool:
            stamp_ns = get_stamp_ns(waiting_images[0][0])
            if stamp_ns == 0 and len(waiting_images) == 1:  # The matcher rejects zero stamps when they repeat.
                return False
            if self.calibration is not None or len(waiting_images) > MAX_PAIRS_AWAITING_INFO:
                return True
            return not info_matcher.is_pending(stamp_ns)

        topics = (self.color_topic, self.depth_topic, self.info_topic)
        with self._open_reader() as reader:
            connections = [connection for connection in reader.connections if connection.topic in topics]
            for connection, timestamp_ns, data in reader.messages(connections):
                try:
                    message = _deserialize_message(reader, connection, data)
                except InputError as error:
                    yield _CorruptMessage(timestamp_ns, error)
                    continue
                if connection.topic == self.info_topic:
                    info_matcher.add(message)
                else:
                    add_image = matcher.add_color if connection.topic == self.color_topic else matcher.add_depth
                    if images := add_image(message, self.max_gap):
                        waiting_images.append(images)
                while waiting_images and is_pair_ready():
                    yield pop_pair()
        while waiting_images:
            yield pop_pair()

    def _load_frame(self, pair: _Pair, name: str) -> Frame:
        return decode_frame(
            pair.color,
            pair.depth,
            pair.info if self.calibration is None else select_intrinsics(self.calibration, name),
            name,
            self._check_frame_ids,
            color_topic=self.color_topic,
            depth_scale=self.depth_scale,
        )

    def _describe_missed_pairs(self, matcher: StampMatcher[Any], pair_count: int) -> str:
        return (
            f"{matcher.missed_pair_count} of {matcher.missed_pair_count + pair_count} frames are lost: "
            f"{_describe_unpaired_images(matcher)} within --max-gap ({self.max_gap} s); "
            "synchronise the camera's streams, or raise --max-gap if the scene is static"
        )

    @contextmanager
    def _open_reader(self) -> Iterator[AnyReader]:
        with prefix_errors(self.paths[0] if len(self.paths) == 1 else self.paths[0].parent):
            try:
                with AnyReader(self.paths, default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
                    yield reader
            except InputError:
                raise
            except Exception as error:  # Each storage and compression library has its own exception types.
                cause = " ".join(str(error).split()) or repr(error)
                if self.paths[-1].suffix == ".mcap":
                    cause = f"{cause.rstrip('.')}; if the recorder was killed, repair the file with `mcap recover`"
                raise InputError(f"the bag cannot be read: {cause}") from error


def _describe_unpaired_images(matcher: StampMatcher[Any]) -> str:
    return f"{matcher.unpaired_count} colour and {matcher.unpaired_depth_count} depth images are unpaired"


def _deserialize_message(reader: AnyReader, connection: Any, data: bytes) -> Any:
    try:
        message: Any = reader.deserialize(data, connection.msgtype)
    except AnyReaderError as error:
        raise InputError(f"a message on {connection.topic} is corrupt") from error
    if connection.msgtype in INFO_TYPES:  # ROS 1 writes K and D
        return SimpleNamespace(**{field.name.lower(): getattr(message, field.name) for field in fields(message)})
    return message


def _read_first_messages(reader: AnyReader, types: tuple[str, ...]) -> dict[str, Any]:
    """Return the first readable message of each topic of these types."""
    first_messages = {}
    for connection in reader.connections:
        if connection.msgtype not in types:
            continue
        for _, _, data in reader.messages([connection]):
            with suppress(InputError):
                first_messages[connection.topic] = _deserialize_message(reader, connection, data)
                break
    return first_messages


def _select_topic(
    role: str, requested_topic: str, topics: dict[str, Any], preferences: list[Callable[[str], bool]]
) -> str:
    """Return `requested_topic`, or the only topic left after filtering by each preference that some topic meets."""
    candidates = [topic for topic in topics if not requested_topic or topic.strip("/") == requested_topic.strip("/")]
    for predicate in preferences:
        candidates = list(filter(predicate, candidates)) or candidates
    if len(candidates) > 1:
        raise InputError(f"choose one of {', '.join(candidates)} with --{role}-topic")
    if not candidates:
        message_type = "CameraInfo" if role == "info" else "image"
        raise InputError(
            f"the bag has no {requested_topic or message_type} messages; "
            f"its {message_type} topics are: {', '.join(topics) or 'none'}"
        )
    return candidates[0]


def _get_encoding(message: Any) -> str:
    return message.format.partition(";")[0] if hasattr(message, "format") else message.encoding
