"""Frames from directories, datasets, image pairs, bags and cameras. SDKs are imported on first use."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from da_fusion_ros.errors import DaFusionError, InputError
from da_fusion_ros.frame import MAX_SIZE
from da_fusion_ros.settings import SettingsGroup, declare_setting
from da_fusion_ros.sources.base import Calibration, Device, FileSource, Source
from da_fusion_ros.sources.calibration import read_depth_scale, read_intrinsics
from da_fusion_ros.sources.datasets import DATASETS
from da_fusion_ros.sources.directory import (
    FrameDirectory,
    FramePaths,
    ImageFiles,
    find_calibration_file,
    get_natural_sort_key,
)
from da_fusion_ros.sources.images import IMAGE_SUFFIXES

__all__ = ["SOURCE_HELP", "FileSource", "Source", "SourceSettings", "open_files", "open_source"]

SOURCE_HELP = (
    "a frame directory; OSD, OCID, OCBD or UOAIS-Sim; a colour image, with --depth; a ROS bag; "
    "a RealSense or Azure Kinect recording; or a camera: realsense[:SERIAL], kinect[:INDEX]"
)
BAG_SUFFIXES = (".mcap", ".db3", ".bag")
TOPIC_SEARCH_BYTES = 256 * 1024


@dataclass(frozen=True)
class SourceSettings(SettingsGroup):
    """How to read a source. A setting whose description names some source types is an error with the others."""

    depth: str = declare_setting("", "Image pair: the depth image that is aligned to the colour image")
    intrinsics: str = declare_setting("", "A calibration file, in place of camera.json or the source's own calibration")
    depth_scale: float = declare_setting(
        0.0, "Metres per depth unit; 0 takes the source's, else reads integers as mm and floats as m", (0, 1000)
    )
    color_topic: str = declare_setting("", "Bags: the colour topic, if there are several candidates")
    depth_topic: str = declare_setting(
        "", "Bags: the topic of depth aligned to colour, if there are several candidates"
    )
    info_topic: str = declare_setting("", "Bags: the colour camera's CameraInfo topic, if there are several candidates")
    max_gap: float = declare_setting(0.015, "Bags: the largest stamp difference within a pair, in seconds", (0, 10))
    width: int = declare_setting(0, "RealSense: the colour width; 0 is the camera's default", (0, MAX_SIZE[0]))
    height: int = declare_setting(0, "Cameras: the colour height; 0 is the default (720 on a Kinect)", (0, MAX_SIZE[1]))
    fps: int = declare_setting(0, "Cameras: frames per second; 0 is the default (15 on a Kinect)", (0, 300))


def open_source(source: str | Path, settings: SourceSettings | None = None) -> Source:
    """Open any source in SOURCE_HELP. Iterate over it for frames; `iter_frames(on_error)` skips invalid ones."""
    settings = settings or SourceSettings()
    path = Path(source).expanduser()
    if not path.exists():
        camera_type, _, device = str(source).partition(":")
        if camera_type == "realsense":
            return _open_realsense(device, settings)
        if camera_type in ("kinect", "azure_kinect") and (device or "0").isdecimal():
            return _open_kinect(int(device or 0), settings)
        raise InputError(f"{source}: no such file or directory; the cameras are realsense[:SERIAL] and kinect[:INDEX]")
    suffix = path.suffix.lower() if path.is_file() else None
    if suffix == ".mkv":
        return _open_kinect(path, settings)
    if suffix in BAG_SUFFIXES and _is_realsense_recording(path):
        return _open_realsense(path, settings)
    if suffix in BAG_SUFFIXES or (path / "metadata.yaml").is_file():
        return _open_bag([path], settings)
    if storage_paths := _list_storage_files(path):
        return _open_bag(storage_paths, settings)
    return open_files(path, settings)


def open_files(source: str | Path, settings: SourceSettings | None = None) -> FileSource:
    """Open a frame directory, a dataset or an image pair: the sources with random access."""
    settings = settings or SourceSettings()
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        _reject_unused_settings(settings, "an image pair", "depth")
        if not settings.depth:
            raise InputError(f"{path} is one image; give its depth image with --depth")
        pair = {path.stem: FramePaths(path, Path(settings.depth))}
        return ImageFiles(pair, *_read_directory_calibration(path.parent, settings))
    dataset_type = next((dataset for dataset in DATASETS if dataset.matches_layout(path)), None)
    if dataset_type is None and not (path / "rgb").is_dir():
        raise InputError(f"{path} is not a frame directory (rgb/, depth/, camera.json), a known dataset or an image")
    _reject_unused_settings(settings, "a directory")
    files: FileSource
    if dataset_type is None:
        files = FrameDirectory(path, *_read_directory_calibration(path, settings))
    else:
        calibration, depth_scale = _read_overrides(settings)
        files = dataset_type(path, calibration, depth_scale or None)
    if not files:
        raise InputError(f"{path} contains no frames")
    return files


def _reject_unused_settings(settings: SourceSettings, source_type: str, *used_names: str) -> None:
    """Raise InputError if a setting is given that is not one of `used_names`, `intrinsics` or `depth_scale`."""
    for setting in SourceSettings.get_declarations():
        is_used = setting.name in (*used_names, "intrinsics", "depth_scale")
        if not is_used and getattr(settings, setting.name) != setting.default:
            raise InputError(f"--{setting.name.replace('_', '-')} does not apply to {source_type}")


def _read_overrides(settings: SourceSettings) -> tuple[Calibration | None, float]:
    """Return the calibration and the depth scale that replace a source's own; None and 0 replace nothing."""
    if not settings.intrinsics:
        return None, settings.depth_scale
    return _read_calibration_file(Path(settings.intrinsics), settings)


def _read_calibration_file(path: Path, settings: SourceSettings) -> tuple[Calibration, float]:
    return read_intrinsics(path), settings.depth_scale or read_depth_scale(path)


def _read_directory_calibration(directory: Path, settings: SourceSettings) -> tuple[Calibration, float]:
    calibration_path = Path(settings.intrinsics) if settings.intrinsics else find_calibration_file(directory)
    return _read_calibration_file(calibration_path, settings)


def _list_storage_files(directory: Path) -> list[Path]:
    """Return the files of a ROS 2 bag that has no metadata.yaml, which a recorder writes only when it exits cleanly."""
    if (directory / "rgb").is_dir():
        return []
    paths = [*directory.glob("[!.]*.mcap"), *directory.glob("[!.]*.db3")]
    if len({re.sub(r"_\d+$", "", path.stem) for path in paths}) > 1:
        raise InputError(f"{directory} has no metadata.yaml, and holds the files of several bags; give one file")
    return sorted(paths, key=lambda path: get_natural_sort_key(path.name))


def _open_bag(paths: list[Path], settings: SourceSettings) -> Source:
    from da_fusion_ros.sources.bag import Bag

    _reject_unused_settings(settings, "a bag", "color_topic", "depth_topic", "info_topic", "max_gap")
    if settings.intrinsics and settings.info_topic:
        raise InputError("give either --intrinsics or --info-topic, not both")
    topics = (settings.color_topic, settings.depth_topic, settings.info_topic)
    return Bag(paths, *topics, settings.max_gap, *_read_overrides(settings))


def _is_realsense_recording(path: Path) -> bool:
    """The SDK writes bag files with its own topic names, which are indexed near the start or the end of the file."""
    with path.open("rb") as file:
        head = file.read(TOPIC_SEARCH_BYTES)
        file.seek(-len(head), os.SEEK_END)
        return b"/device_0/sensor_" in head + file.read()


def _open_realsense(device: Path | str, settings: SourceSettings) -> Source:
    with _translate_library_errors("pyrealsense2", "libusb-1.0-0"):
        from da_fusion_ros.sources.realsense import RealSense

    return _configure_device(RealSense(device, settings.width, settings.height, settings.fps), settings, "width")


def _open_kinect(device: Path | int, settings: SourceSettings) -> Source:
    with _translate_library_errors("pyk4a", "libk4a1.4"):
        from da_fusion_ros.sources.kinect import AzureKinect

    return _configure_device(AzureKinect(device, settings.height, settings.fps), settings)


def _configure_device(device: Device, settings: SourceSettings, *extra_mode_names: str) -> Device:
    mode_names = ("height", "fps", *extra_mode_names) if device.live else ()
    _reject_unused_settings(settings, device.description, *mode_names)
    device.calibration, device.depth_scale = _read_overrides(settings)
    return device


@contextmanager
def _translate_library_errors(package: str, system_package: str) -> Iterator[None]:
    """Raise DaFusionError if `package` is installed but cannot load its shared library."""
    try:
        yield
    except ModuleNotFoundError:
        raise
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise DaFusionError(f"{package} cannot be loaded ({cause}); it needs: apt install {system_package}") from error
