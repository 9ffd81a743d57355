"""TF without ROS: a tree of recorded transforms, interpolated as tf2 does."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import cv2
import numpy as np

from da_fusion_ros.errors import DisconnectedFramesError, TransformError
from da_fusion_ros.geometry.boxes import build_pose_matrix
from da_fusion_ros.sources.messages import get_stamp_ns


class _Sample(NamedTuple):
    stamp_ns: int
    parent: str
    translation: tuple[float, ...]
    quaternion: tuple[float, ...]

    @property
    def pose(self) -> np.ndarray:
        return build_pose_matrix(self.translation, self.quaternion)


class TransformTree:
    """Holds every transform that it is given, so lookups may come in any order."""

    def __init__(self) -> None:
        self._static_samples: dict[str, _Sample] = {}
        self._samples: dict[str, list[_Sample]] = defaultdict(list)

    def add_transform(self, message: Any, is_static: bool) -> None:
        """`message` is a geometry_msgs/TransformStamped."""
        translation = attrgetter("x", "y", "z")(message.transform.translation)
        quaternion = attrgetter("x", "y", "z", "w")(message.transform.rotation)
        if not np.isfinite([*translation, *quaternion]).all():  # tf2 ignores these too.
            return
        sample = _Sample(get_stamp_ns(message), message.header.frame_id.lstrip("/"), translation, quaternion)
        child = message.child_frame_id.lstrip("/")
        if is_static:
            self._static_samples[child] = sample
        else:
            insort(self._samples[child], sample, key=attrgetter("stamp_ns"))

    def lookup_pose(self, frame: str, source_frame: str, stamp_ns: int) -> np.ndarray:
        """Return the (4, 4) transform from `source_frame` into `frame` at `stamp_ns`. It never extrapolates."""
        source_path = list(self._iter_ancestors(source_frame.lstrip("/"), stamp_ns))
        target_path = list(self._iter_ancestors(frame, stamp_ns))
        common_frame = next((name for name in source_path if name in target_path), None)
        if common_frame is None:
            raise DisconnectedFramesError(
                f"the input has no transform from {source_frame or 'the camera'} to {frame}; record /tf and "
                "/tf_static in the bag, or set hand_eye"
            )
        source_pose, target_pose = (
            self._compose_path(path[: path.index(common_frame)], stamp_ns) for path in (source_path, target_path)
        )
        return np.linalg.inv(target_pose) @ source_pose

    def _iter_ancestors(self, frame: str, stamp_ns: int) -> Iterator[str]:
        """Yield `frame`, its parent, and so on."""
        visited = set()
        while frame not in visited:
            visited.add(frame)
            yield frame
            if frame in self._static_samples:
                frame = self._static_samples[frame].parent
            elif samples := self._samples.get(frame):
                frame = samples[min(_find_sample_index(samples, stamp_ns), len(samples) - 1)].parent

    def _compose_path(self, frames: list[str], stamp_ns: int) -> np.ndarray:
        pose = np.eye(4)
        for frame in frames:
            pose = self._interpolate_pose(frame, stamp_ns) @ pose
        return pose

    def _interpolate_pose(self, frame: str, stamp_ns: int) -> np.ndarray:
        if frame in self._static_samples:
            return self._static_samples[frame].pose
        samples = self._samples[frame]
        if not samples[0].stamp_ns <= stamp_ns <= samples[-1].stamp_ns:
            raise TransformError(
                f"the image is stamped {stamp_ns / 1e9:.3f} s, but /tf has {frame} only from "
                f"{samples[0].stamp_ns / 1e9:.3f} to {samples[-1].stamp_ns / 1e9:.3f} s"
            )
        index = _find_sample_index(samples, stamp_ns)
        after = samples[index]
        before = samples[index - 1]
        if after.stamp_ns == stamp_ns or before.parent != after.parent:
            return after.pose
        fraction = (stamp_ns - before.stamp_ns) / (after.stamp_ns - before.stamp_ns)
        pose = before.pose
        rotation_vector = cv2.Rodrigues(pose[:3, :3].T @ after.pose[:3, :3])[0]
        pose[:3, :3] = pose[:3, :3] @ cv2.Rodrigues(fraction * rotation_vector)[0]
        pose[:3, 3] += fraction * np.subtract(after.translation, before.translation)
        return pose


def _find_sample_index(samples: list[_Sample], stamp_ns: int) -> int:
    return bisect_left(samples, stamp_ns, key=attrgetter("stamp_ns"))
