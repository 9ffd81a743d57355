"""Object tracking: ids that are stable across the frames of one camera."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError
from da_fusion_ros.geometry.boxes import transform_points, validate_pose
from da_fusion_ros.scene.association import TRACK_DTYPE, compute_match_scores, compute_visibility, match_greedily
from da_fusion_ros.scene.result import Segmentation
from da_fusion_ros.scene.subsampling import SAMPLES_PER_OBJECT, SubsampledScene

MAX_ID = np.iinfo(np.uint16).max
MAX_TRACKS = 512
MAX_VACATED_FRAMES = 3
"""A track expires within this many frames in which its position is observed to be empty."""
SAMPLE_REFRESH_PERIOD_FRAMES = 4
"""Each sample of a matched track is replaced at least this often, even while it is hidden."""


class Tracker:
    """Assigns an object the same id in every frame of one camera.

    The track of an occluded, out-of-view or undetected object is kept for `max_age_frames`. It expires sooner if its
    position is observed to be empty. Ids count up to 65535 and then wrap around, skipping those in use.
    """

    def __init__(self, max_age_frames: int = 90) -> None:
        self.max_age_frames = max_age_frames
        self._last_id = 0
        self._frame_count = 0
        self._camera_pose: np.ndarray | None = None
        self.reset()

    @property
    def tracked_ids(self) -> frozenset[int]:
        """The ids of all tracks: objects that are visible, outside the workspace, hidden or missed."""
        return frozenset(self._tracks["id"].tolist())

    def reset(self) -> None:
        """Delete all tracks, for example after a time jump. The id counter continues."""
        self._tracks = np.zeros(0, TRACK_DTYPE)

    def update(self, result: Segmentation, camera_pose: ArrayLike | None = None) -> Segmentation:
        """Return `result` with stable ids.

        For a moving camera, `camera_pose` is the 4x4 transform from the optical frame into a fixed frame. If it is
        None, the camera is assumed not to have moved. A frame without depth raises InputError and changes no track.
        """
        scene = result._extractor.scene
        if not scene.grid_depth.any():
            raise InputError("the frame has no depth, so its objects cannot be tracked")
        if camera_pose is not None:
            self._compensate_camera_motion(validate_pose(camera_pose, "camera_pose"))
        outside_workspace = [rejected for rejected in result.rejected if rejected.id]
        labels = [found._label for found in result.objects] + [rejected._label for rejected in outside_workspace]
        detections = _build_detections(scene, labels)
        tracks = self._tracks
        visibility = compute_visibility(tracks, scene, labels)
        scores = compute_match_scores(tracks, detections, visibility, len(result.objects))
        track_indices, detection_indices = match_greedily(scores)

        detections["id"][detection_indices] = tracks["id"][track_indices]
        for index in np.flatnonzero(detections["id"] == 0):
            detections["id"][index] = self._allocate_id()
        detections["samples"][detection_indices] = self._merge_samples(
            tracks[track_indices], detections["samples"][detection_indices], visibility.is_hidden[track_indices]
        )

        self._frame_count += 1
        tracks["age"] += np.where(visibility.is_vacated, self.max_age_frames // MAX_VACATED_FRAMES + 1, 1)
        is_retained = tracks["age"] <= self.max_age_frames
        is_retained[track_indices] = False  # A matched track is replaced by its detection.
        self._tracks = np.concatenate([detections, tracks[is_retained]])[:MAX_TRACKS]
        frame_ids = [found.id for found in result.objects] + [rejected.id for rejected in outside_workspace]
        return result.with_ids(dict(zip(frame_ids, detections["id"].tolist(), strict=True)))

    __call__ = update

    def _compensate_camera_motion(self, camera_pose: np.ndarray) -> None:
        """Transform the tracks from the previous optical frame into the current one."""
        if self._camera_pose is not None:
            previous_to_current = np.linalg.inv(camera_pose) @ self._camera_pose
            self._tracks["samples"] = transform_points(previous_to_current, self._tracks["samples"])
        self._camera_pose = camera_pose.copy()

    def _merge_samples(self, tracks: np.ndarray, detected_samples: np.ndarray, is_hidden: np.ndarray) -> np.ndarray:
        """Return `detected_samples` with the matched tracks' hidden samples kept, except those due for a refresh."""
        phase = self._frame_count % SAMPLE_REFRESH_PERIOD_FRAMES
        is_refreshed = np.arange(SAMPLES_PER_OBJECT) % SAMPLE_REFRESH_PERIOD_FRAMES == phase
        is_kept = is_hidden & ~is_refreshed & tracks["has_usable_depth"][:, None]
        return np.where(is_kept[..., None], tracks["samples"], detected_samples)

    def _allocate_id(self) -> int:
        while True:
            self._last_id = self._last_id % MAX_ID + 1
            if self._last_id not in self._tracks["id"]:
                return self._last_id


def _build_detections(scene: SubsampledScene, labels: list[int]) -> np.ndarray:
    """Return a TRACK_DTYPE record with id 0 for each of `labels`."""
    detections = np.zeros(len(labels), TRACK_DTYPE)
    detections["samples"] = scene.samples[labels]
    detections["has_usable_depth"] = scene.has_usable_depth[labels]
    detections["color"] = scene.colors[labels]
    detections["width"] = scene.widths[labels]
    return detections
