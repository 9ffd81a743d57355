"""What a source recorded about the robot: TF and its description. Only bags have either."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.sources import BAG_SUFFIXES
from da_fusion_ros.sources.base import Source
from da_fusion_ros.sources.transforms import TransformTree

TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
TF_TOPIC_NAMES = ("tf", "tf_static")


def is_bag(source: str) -> bool:
    """Whether `source` names a bag's file or directory, judged without opening it."""
    path = Path(source).expanduser()
    files = path.iterdir() if path.is_dir() else [path]
    return any(file.suffix.lower() in BAG_SUFFIXES or file.name == "metadata.yaml" for file in files)


class RecordedRobotState:
    """Reads on first use, so that a run which needs no transform pays nothing."""

    def __init__(self, source: Source) -> None:
        self._bag: Any = source if hasattr(source, "color_topic") else None

    @cached_property
    def optical_frame(self) -> str:
        """The frame id of the colour images; empty if the source has none."""
        if self._bag is None:
            return ""
        return next(self._iter_messages([self._bag.color_topic]))[1].header.frame_id.lstrip("/")

    def lookup_pose(self, frame_id: str, source_frame_id: str, image: Frame) -> np.ndarray:
        """Return the (4, 4) transform from `source_frame_id` into `frame_id` at the stamp of `image`."""
        stamp_ns = int(image.name.rpartition("_")[2]) if self._bag else 0
        return self._tree.lookup_pose(frame_id, source_frame_id, stamp_ns)

    def read_description(self, topic: str) -> str:
        """Return the last URDF on `topic`."""
        messages = [message for _, message in self._iter_messages([f"/{topic.lstrip('/')}"])]
        if not messages or not isinstance(getattr(messages[-1], "data", None), str):
            raise InputError(
                f"the input has no robot description on {topic}; record it, or give --robot-description FILE.urdf"
            )
        return messages[-1].data

    @cached_property
    def _tree(self) -> TransformTree:
        tree = TransformTree()
        for topic, message in self._iter_messages(self._list_tf_topics()):
            for transform in message.transforms:
                tree.add_transform(transform, is_static=topic.endswith("_static"))
        return tree

    def _list_tf_topics(self) -> list[str]:
        """Return /tf and /tf_static, or those of the one namespace that has any."""
        if self._bag is None:
            return []
        with self._bag._open_reader() as reader:
            topics = {connection.topic for connection in reader.connections if connection.msgtype in TF_TYPES}
        topics = {topic for topic in topics if topic.rpartition("/")[2] in TF_TOPIC_NAMES}
        namespaces = {topic.rpartition("/")[0] for topic in topics}
        if "" not in namespaces and len(namespaces) > 1:
            raise InputError(f"the bag has TF in several namespaces ({', '.join(sorted(topics))}); keep one robot's")
        return [topic for topic in topics if topic.rpartition("/")[0] == min(namespaces)]

    def _iter_messages(self, topics: list[str]) -> Iterator[tuple[str, Any]]:
        if self._bag is None:
            return
        with self._bag._open_reader() as reader:
            if connections := [connection for connection in reader.connections if connection.topic in topics]:
                for connection, _, data in reader.messages(connections):
                    yield connection.topic, reader.deserialize(data, connection.msgtype)
