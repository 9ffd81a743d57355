"""Segment unseen objects in RGB-D images. Exports are imported lazily, so that a program loads only what it uses."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from da_fusion_ros.errors import DaFusionError as DaFusionError
    from da_fusion_ros.frame import Frame as Frame
    from da_fusion_ros.geometry.boxes import Box as Box
    from da_fusion_ros.grasping.grasp import Grasp as Grasp
    from da_fusion_ros.intrinsics import Intrinsics as Intrinsics
    from da_fusion_ros.scene.clouds import Cloud as Cloud
    from da_fusion_ros.scene.result import FoundObject as FoundObject
    from da_fusion_ros.scene.result import Segmentation as Segmentation
    from da_fusion_ros.scene.tracking import Tracker as Tracker
    from da_fusion_ros.segmenter import Segmenter as Segmenter
    from da_fusion_ros.settings import Settings as Settings

_MODULE_BY_EXPORT = {
    "Box": "geometry.boxes",
    "Cloud": "scene.clouds",
    "DaFusionError": "errors",
    "FoundObject": "scene.result",
    "Frame": "frame",
    "Grasp": "grasping.grasp",
    "Intrinsics": "intrinsics",
    "Segmentation": "scene.result",
    "Segmenter": "segmenter",
    "Settings": "settings",
    "Tracker": "scene.tracking",
}
__all__ = list(_MODULE_BY_EXPORT)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_EXPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
