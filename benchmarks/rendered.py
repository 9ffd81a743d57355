"""What the planner benchmarks share: fixed synthetic scenes, their ground truth, and the masks under test."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
import trimesh

from da_fusion_ros import Frame, Segmentation, Segmenter, Settings
from da_fusion_ros.geometry.plane import SupportPlane
from da_fusion_ros.masks import Masks
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.frames import simulate_camera
from da_fusion_ros.synth.mesh import Mesh
from da_fusion_ros.synth.render import Renderer
from da_fusion_ros.synth.scans import load_scans
from da_fusion_ros.synth.scene import Scene, SceneGenerator

SIZE = (640, 480)


def build_parser(description: str | None, scenes: int, meshes: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.set_defaults(meshes=None)
    if meshes:
        parser.add_argument(
            "--meshes", type=Path, help="a directory of scanned objects; without it, procedural objects"
        )
    parser.add_argument("--model", default="fast", help="a model, or 'truth' for the true masks")
    parser.add_argument("--scenes", type=int, default=scenes)
    parser.add_argument("--seed", type=int, default=2000)
    return parser


@dataclass(frozen=True)
class SceneSetup:
    """A scene and a camera. The seed fixes the lights and the kind of sensor."""

    scene: Scene
    camera: Camera
    seed: int

    @property
    def pose(self) -> np.ndarray:
        return np.block([[self.camera.orientation, self.camera.position[:, None]], [np.eye(4)[3]]])

    def render_frame(self, time_step: int = 0) -> Frame:
        """With true labels. Each later time step adds its own noise: 1 mm of depth at 1 m, and 2 levels of colour."""
        frame = simulate_camera(Renderer(self.scene, np.random.default_rng(self.seed)).render(self.camera), self.seed)
        if not time_step:
            return frame
        random = np.random.default_rng([self.seed, time_step])
        depth = frame.depth + frame.depth**2 * random.normal(0, 0.001, frame.depth.shape).astype(np.float32)
        rgb = (frame.rgb + random.normal(0, 2, frame.rgb.shape)).round().clip(0, 255).astype(np.uint8)
        return replace(frame, rgb=rgb, depth=depth)

    def remove_object(self, label: int) -> SceneSetup:
        """Return the setup after a pick. No other object moves, and higher labels decrease by one."""
        objects = [mesh for index, mesh in enumerate(self.scene.objects, 1) if index != label]
        return replace(self, scene=replace(self.scene, objects=objects))


def generate_setups(arguments: argparse.Namespace, layouts: list[tuple[str, str, int]]) -> Iterator[SceneSetup]:
    """Scenes of each (kind, layout, count) in turn, wholly in view. Bins are seen from overhead."""
    generator = SceneGenerator(arguments.seed, load_scans(arguments.meshes) if arguments.meshes else (), scan_share=1)
    for index in range(arguments.scenes):
        kind, layout, count = layouts[index % len(layouts)]
        while True:
            scene = generator.sample_scene(kind, count, layout)
            cameras = iter(lambda: generator.sample_camera(scene, SIZE, overhead=kind == "bin"), None)  # noqa: B023
            camera = next((camera for camera in islice(cameras, 50) if are_in_view(camera, scene.objects)), None)
            if camera and scene.objects:
                break
        yield SceneSetup(scene, camera, arguments.seed + index)


def are_in_view(camera: Camera, meshes: list[Mesh]) -> bool:
    projected = (camera.project(mesh.vertices) for mesh in meshes)
    return all(((p[:, :2] > 0) & (p[:, :2] < p[:, 2:] * camera.size)).all() for p in projected)


class SegmentationPipeline:
    """The library with default settings, on a model's masks or on the true ones."""

    def __init__(self, model: str) -> None:
        self.segmenter = None if model == "truth" else Segmenter(model)
        self.plane = SupportPlane(SIZE, 0.008)

    def __call__(self, frame: Frame, gravity: np.ndarray | None) -> Segmentation:
        if self.segmenter:
            return self.segmenter.segment(frame, gravity=gravity)
        plane, _ = self.plane(
            torch.tensor(frame.depth)[None, None], torch.tensor(frame.intrinsics.get_rays(*SIZE))[None]
        )
        return build_segmentation(
            frame, Masks(frame.labels, np.ones(frame.labels.max()), plane[0].numpy()), Settings(), gravity
        )


def match_labels(result: Segmentation) -> dict[int, int]:
    """The true label of each id whose mask has an IoU over 0.5 with one."""
    true_labels = result.frame.labels
    found = {}
    areas = np.bincount(true_labels.ravel())
    for item in result.objects:
        shared = np.bincount(true_labels[item.mask], minlength=len(areas))
        iou = shared / (areas + shared.sum() - shared)
        if iou[1:].max(initial=0) > 0.5:
            found[item.id] = int(iou[1:].argmax()) + 1
    return found


def sample_surface_points(mesh: Mesh, spacing: float) -> np.ndarray:
    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    return trimesh.sample.sample_surface(surface, int(surface.area / spacing**2) + 1, seed=0)[0]


def format_ratio(part: float, whole: float) -> str:
    return f"{100 * part / max(whole, 1):.1f} % ({part:.0f} of {whole:.0f})"
