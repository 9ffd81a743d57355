"""Streams of training samples, which worker processes generate or read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from da_fusion_ros.errors import InputError
from da_fusion_ros.evaluation.ignored import fill_ignored_pixels
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.resizing import resize_depth
from da_fusion_ros.sources import FileSource
from da_fusion_ros.sources.base import prefix_errors
from da_fusion_ros.synth.assets import Assets
from da_fusion_ros.synth.render import Renderer, View
from da_fusion_ros.synth.scans import SCAN_SHARE, Scan
from da_fusion_ros.synth.scene import Scene
from da_fusion_ros.synth.warehouse import WarehouseSceneGenerator

DEPTH_UNIT_M = 0.0002
MAX_LABEL = 255
CHANNEL_COUNT = 6
MAX_FILL_FRACTION = 0.01
"""Of the image's longer side: how far labels extend into ignored pixels, so that a small hole is not a border."""
RAY_GRID_SIDE = 65
VIEWS_PER_SCENE = 3
SCENES_PER_GENERATOR = 120
WRIST_TOOL_PROBABILITY = 0.12
CUBBY_WRIST_TOOL_PROBABILITY = 0.4
MIN_VIEW_DEPTH_M = 0.16
MAX_BLOCKED_FRACTION = 0.3
"""A view with this fraction of its pixels nearer than MIN_VIEW_DEPTH_M is taken from inside a mesh."""
GAP_CLOSING_PROBABILITY = 0.85
MAX_CLOSED_GAP_FRACTION = 0.014
"""Of the image's width."""
JPEG_PROBABILITY = 0.3
JPEG_QUALITY_RANGE = (45, 95)


class Sample(NamedTuple):
    channels: np.ndarray
    """(CHANNEL_COUNT, H, W) uint8: red, green, blue, label, depth return strength, and 1 for an ignored pixel."""
    depth: np.ndarray
    """(1, H, W) int16, in DEPTH_UNIT_M."""
    rays: np.ndarray
    """(2, RAY_GRID_SIDE, RAY_GRID_SIDE) float32: x / z and y / z on a regular grid from edge to edge of the image."""
    is_rendered: np.ndarray
    """(1, 1, 1) bool: whether the depth has no sensor noise yet."""


def build_sample(
    frame: Frame, size: tuple[int, int], return_strength: np.ndarray | None = None, ignored: np.ndarray | None = None
) -> Sample:
    """Stretch a labelled frame to `size`, after transposing it if it is upright, as inference does.

    A rendered frame comes with the (H, W) uint8 `return_strength` from which its depth noise is simulated.
    `ignored` is the (H, W) bool mask of the pixels whose label is unknown.
    """
    if frame.labels is None:
        raise InputError(f"frame {frame.name} has no label image, so it cannot be trained on")
    height, width = frame.depth.shape
    rays = _compute_ray_grid(frame)
    labels = frame.labels
    if ignored is not None:
        labels, _ = fill_ignored_pixels(labels, ignored, MAX_FILL_FRACTION * max(height, width))
    if labels.max() > MAX_LABEL:
        labels = np.searchsorted(np.union1d(0, labels), labels)
    is_rendered = return_strength is not None
    images = [
        frame.rgb,
        np.minimum(labels, MAX_LABEL).astype(np.uint8),
        np.zeros((height, width), np.uint8) if return_strength is None else return_strength,
        np.zeros((height, width), np.uint8) if ignored is None else ignored.astype(np.uint8),
        np.minimum(frame.depth / DEPTH_UNIT_M + 0.5, np.iinfo(np.int16).max).astype(np.int16),
    ]
    if height > width:
        images = [cv2.transpose(image) for image in images]
        rays = rays[::-1].transpose(0, 2, 1).copy()
    rgb = cv2.resize(images[0], size, interpolation=cv2.INTER_AREA)
    planes = [cv2.resize(image, size, interpolation=cv2.INTER_NEAREST_EXACT) for image in images[1:-1]]
    depth = images[-1] if is_rendered and images[-1].shape[::-1] == size else resize_depth(images[-1], size)
    channels = np.stack([*cv2.split(rgb), *planes])
    return Sample(channels, depth[None], rays, np.full((1, 1, 1), is_rendered))


def _compute_ray_grid(frame: Frame) -> np.ndarray:
    """Return `Sample.rays`, with the lens model that inference uses."""
    height, width = frame.depth.shape
    scaled = frame.intrinsics.rescale((RAY_GRID_SIDE - 1) / width, (RAY_GRID_SIDE - 1) / height)
    return replace(scaled, cx=scaled.cx + 0.5, cy=scaled.cy + 0.5).get_rays(RAY_GRID_SIDE, RAY_GRID_SIDE).copy()


@dataclass(frozen=True, eq=False)
class SampleStream:
    """An endless mix of generated views and, `data_share` of the time, the labelled frames of `data`."""

    size: tuple[int, int]
    """Width and height of a sample."""
    assets: Assets
    scans: Sequence[Scan] = ()
    scan_share: float = SCAN_SHARE
    data: Sequence[FileSource] = ()
    data_share: float = 0.0

    def iter_samples(self, seed: Sequence[int]) -> Iterator[Sample]:
        random = np.random.default_rng(seed)
        frames = [(source, index) for source in self.data for index in range(len(source))]
        generated = self._generate_samples(random)
        while True:
            if frames and random.random() < self.data_share:
                source, index = frames[random.integers(len(frames))]
                frame = source[index]
                with prefix_errors(f"frame {frame.name}"):
                    ignored = source.read_ignored_mask(frame)
                yield build_sample(frame, self.size, ignored=ignored)
            else:
                yield next(generated)

    def _generate_samples(self, random: Generator) -> Iterator[Sample]:
        while True:
            generator = WarehouseSceneGenerator(int(random.integers(2**63)), self.assets, self.scans, self.scan_share)
            for _ in range(SCENES_PER_GENERATOR):
                for view in render_scene(generator, self.size):
                    view = _compress_color(random, close_depth_gaps(random, view))
                    frame = Frame(view.rgb, view.sensor_depth, view.camera.intrinsics, labels=view.labels)
                    yield build_sample(frame, self.size, view.return_strength)


def render_scene(
    generator: WarehouseSceneGenerator, size: tuple[int, int], view_count: int = VIEWS_PER_SCENE
) -> list[View]:
    """Return the usable views of one new scene."""
    random = generator.random
    scene = generator.sample_scene()
    cameras = [generator.sample_camera(scene, size) for _ in range(view_count)]
    if random.random() < (CUBBY_WRIST_TOOL_PROBABILITY if scene.kind == "cubby" else WRIST_TOOL_PROBABILITY):
        renderers = [Renderer(generator.add_wrist_tool(scene, camera), random) for camera in cameras]
    else:
        renderers = [Renderer(scene, random)] * view_count
    return [view for view in map(Renderer.render, renderers, cameras) if _is_usable(view, scene)]


def close_depth_gaps(random: Generator, view: View) -> View:
    """Fill the narrow gaps in most views' depth. Real sensors do not resolve the seams between packed cartons."""
    if random.random() >= GAP_CLOSING_PROBABILITY:
        return view
    radius = int(random.uniform(0.3, 1) * MAX_CLOSED_GAP_FRACTION * view.camera.size[0] / 2 + 0.5)
    kernel = np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)
    return view._replace(
        sensor_depth=cv2.morphologyEx(view.sensor_depth, cv2.MORPH_OPEN, kernel),
        return_strength=cv2.morphologyEx(view.return_strength, cv2.MORPH_CLOSE, kernel),
    )


def _compress_color(random: Generator, view: View) -> View:
    """Give some views the artefacts of a camera's MJPEG stream."""
    if random.random() >= JPEG_PROBABILITY:
        return view
    _, data = cv2.imencode(".jpg", view.rgb, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(*JPEG_QUALITY_RANGE))])
    return view._replace(rgb=np.asarray(cv2.imdecode(data, cv2.IMREAD_COLOR)))


def _is_usable(view: View, scene: Scene) -> bool:
    """Reject views from inside a mesh, and views that miss all objects."""
    is_blocked = (view.depth[::8, ::8] < MIN_VIEW_DEPTH_M).mean() >= MAX_BLOCKED_FRACTION
    return not is_blocked and bool(view.labels.any() or not scene.objects)
