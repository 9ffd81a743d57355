"""Frame to Segmentation: the one pipeline that every interface calls."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from da_fusion_ros.errors import InputError, InputWarning
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.predictor import Predictor
from da_fusion_ros.inference.resizing import Roi, resize_depth
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.result import Segmentation
from da_fusion_ros.scene.volumes import PosedVolume, find_points_inside, locate_volumes
from da_fusion_ros.settings import Settings
from da_fusion_ros.validation import check_frame

if TYPE_CHECKING:  # These import SciPy and trimesh, which only their settings need.
    from da_fusion_ros.cell.comparison import ReferenceMatcher
    from da_fusion_ros.cell.robot import PosedRobot, RobotModel

WORKSPACE_GRID_SIDE = 48
CACHED_REFERENCE_COUNT = 12


class Segmenter:
    """Segments the objects in RGB-D images. It is stateless across frames. Keywords are the fields of `Settings`."""

    def __init__(
        self, model: str | os.PathLike[str] = Settings.model, device: str = Settings.device, **settings: Any
    ) -> None:
        self.settings = Settings(model=os.fspath(model), device=str(device), **settings)
        self._robot: RobotModel | None = None
        if self.settings.robot_description and not self.settings.robot_topic:
            from da_fusion_ros.cell.robot import RobotModel

            self._robot = RobotModel.from_file(Path(self.settings.robot_description).expanduser())
        _get_reference_matcher(self.settings)  # An invalid file is an error before the model loads.
        self.predictor = Predictor(
            self.settings.model,
            self.settings.device,
            self.settings.threads,
            self.settings.runtime,
            self.settings.split_model,
        )

    @classmethod
    def from_options(cls, options: object) -> Segmenter:
        """Build from an object with settings as attributes, such as an `argparse.Namespace` or a `SettingsGroup`."""
        return cls(**asdict(Settings.from_options(options)))

    @property
    def model_name(self) -> str:
        """The model in use, with `auto` resolved."""
        return self.predictor.model_name

    @property
    def device(self) -> str:
        """The device in use, with `auto` resolved."""
        return self.predictor.device

    @property
    def frames(self) -> list[str]:
        """The frames in which `segment` needs the camera's pose: those of the boxes, the reference and the robot."""
        settings = self.settings
        frames = settings.frames
        if (matcher := _get_reference_matcher(settings)) and matcher.reference.frame_id:
            frames.append(matcher.reference.frame_id)
        if settings.robot_description and self._robot:
            frames += self._robot.links
        return list(dict.fromkeys(frames))

    def load_robot(self, description: str) -> None:
        """Set the URDF text of a `robot_description` that names a topic."""
        from da_fusion_ros.cell.robot import RobotModel

        self._robot = RobotModel(description)

    def configure(self, **changes: Any) -> None:
        """Change settings from the next frame on. It is safe to call while another thread segments."""
        self.settings = self.settings.with_changes(**changes)

    def __call__(
        self,
        rgb: np.ndarray,
        depth: np.ndarray,
        intrinsics: Intrinsics,
        *,
        gravity: ArrayLike | None = None,
        poses: Mapping[str, ArrayLike] | None = None,
    ) -> Segmentation:
        """Segment (H, W, 3) uint8 colour and aligned (H, W) depth, as uint16 millimetres or float metres.

        The `depth_scale` setting gives any other unit.
        """
        frame = Frame.from_arrays(rgb, depth, intrinsics, depth_scale=self.settings.depth_scale or None)
        return self.segment(frame, gravity=gravity, poses=poses)

    def segment(
        self, frame: Frame, *, gravity: ArrayLike | None = None, poses: Mapping[str, ArrayLike] | None = None
    ) -> Segmentation:
        """Segment a frame.

        `gravity` is a (3,) vector in the optical frame; by default it points towards the dominant plane. `poses` maps
        each name in `frames` to the 4x4 transform from the optical frame into that frame.
        """
        settings = self.settings  # Read once: `configure` may replace it from another thread.
        if warning := check_frame(frame, settings.max_depth):
            warnings.warn(warning, InputWarning, stacklevel=2)
        poses = poses or {}
        robot = self._locate_robot(settings, poses)
        matcher = _get_reference_matcher(settings)
        comparison = matcher.compare_frame(frame, poses) if matcher else None
        workspace = locate_volumes(settings.parse_volumes()[0], poses)
        if comparison:
            workspace = [volume.moved(comparison.motion) for volume in workspace]
        workspace_roi = _find_workspace_roi(frame, workspace) if workspace else None
        masks = self.predictor(frame, settings.score_threshold, workspace_roi)
        robot_fractions = None
        if robot:
            masks, robot_fractions = robot.remove_from_masks(frame, masks)
        evidence = comparison.build_evidence(masks, robot.find_points if robot else None) if comparison else None
        return build_segmentation(frame, masks, settings, gravity, poses, robot_fractions, evidence)

    def _locate_robot(self, settings: Settings, poses: Mapping[str, ArrayLike]) -> PosedRobot | None:
        if not settings.robot_description:
            return None
        if self._robot is None:
            raise InputError(
                f"robot_description {settings.robot_description!r} names a topic; give a .urdf file, or call load_robot"
            )
        return self._robot.locate_links(poses, settings.robot_margin)


def _get_reference_matcher(settings: Settings) -> ReferenceMatcher | None:
    if not settings.reference:
        return None
    path = Path(settings.reference).expanduser().absolute()
    return _load_reference_matcher(path, path.stat().st_mtime_ns if path.exists() else 0)


@lru_cache(maxsize=CACHED_REFERENCE_COUNT)
def _load_reference_matcher(path: Path, modification_time_ns: int) -> ReferenceMatcher:
    """`modification_time_ns` is a part of the cache's key, so that a new fit takes effect."""
    from da_fusion_ros.cell.comparison import ReferenceMatcher
    from da_fusion_ros.cell.reference import read_reference

    return ReferenceMatcher(read_reference(path))


def _find_workspace_roi(frame: Frame, workspace: list[PosedVolume]) -> Roi | None:
    """Return the bounding box of the pixels whose points are in the workspace, or None if there are none."""
    height, width = frame.depth.shape
    size = (WORKSPACE_GRID_SIDE, WORKSPACE_GRID_SIDE)
    depth = resize_depth(frame.depth, size)
    rays = frame.intrinsics.rescale(WORKSPACE_GRID_SIDE / width, WORKSPACE_GRID_SIDE / height).get_rays(*size)
    cells = np.argwhere(find_points_inside(np.dstack([*(rays * depth), depth]), workspace) & (depth > 0))
    if not len(cells):
        return None
    top, left = cells.min(0) * (height, width) // WORKSPACE_GRID_SIDE
    bottom, right = (cells.max(0) + 1) * (height, width) // WORKSPACE_GRID_SIDE
    return slice(top, bottom), slice(left, right)
