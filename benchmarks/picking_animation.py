"""Write the README's animation: the cup empties a simulated bin, beside the overlay that each pick is planned on."""

import argparse
from dataclasses import replace
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from picking import run_scene
from picking_methods import Choice, Pipeline
from PIL import Image

from da_fusion_ros import Settings
from da_fusion_ros.grasping.gripper import build_gripper_parts
from da_fusion_ros.picking import select_target
from da_fusion_ros.scene.drawing import draw_result
from da_fusion_ros.simulation.cell import Cell
from da_fusion_ros.simulation.containers import BIN
from da_fusion_ros.simulation.objects import load_object_models
from da_fusion_ros.simulation.world import TICK_S
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.mesh import Mesh, build_box, build_cylinder

PANEL_SIZE_PX = (480, 360)
SIDE_CAMERA = Camera.look_at(np.array([0.1, -0.9, 0.72]), np.array([0, 0, 0.17]), 1200.0, (960, 720))
TICKS_PER_FRAME = 16
PLAYBACK_SPEED = 2
PLANNING_PAUSE_MS = 600
FINAL_PAUSE_MS = 1200
MAX_VISIBLE_TOOL_HEIGHT_M = 0.52
WEBP_QUALITY = 70
TOOL_COLOR = np.array([90.0, 100.0, 115.0])
GROUND_COLOR = np.array([215.0, 215.0, 215.0])
CAPTION_HEIGHT_PX = 26
CAPTIONS = (f"Simulated (MuJoCo, {PLAYBACK_SPEED}x speed, front wall hidden)", "Simulated camera: masks and grasp")


class Recorder:
    """Chooses grasps as the benchmark's `library` method does, and collects the animation's frames."""

    def __init__(self, cell: Cell) -> None:
        self._cell = cell
        self._pipeline = Pipeline("library", BIN, cell.world.settings)
        bank = cell.material_bank
        self._tool_material = bank.build_material(bank.ranges["plain"][0], TOOL_COLOR)
        ground_material = bank.build_material(bank.ranges["plain"][0], GROUND_COLOR)
        ground, *walls = cell.fixtures
        self._background = [replace(ground, materials=np.array([ground_material] * len(ground.materials)))]
        self._background += [wall for wall in walls if wall.compute_bounds()[1][1] > 0]
        self._overlay = np.zeros((1, 1, 3), np.uint8)
        self._tick_indices = count()
        self.images: list[Image.Image] = []
        self.durations_ms: list[int] = []
        cell.world.on_tick = self._record_tick

    def choose_grasp(self, frame, excluded_ids) -> Choice | None:
        result = self._pipeline.segment_frame(frame)
        target = select_target(result, exclude=excluded_ids)
        self._overlay = draw_result(result, target)
        self._record_image(PLANNING_PAUSE_MS if target else FINAL_PAUSE_MS)
        return target and Choice(target.id, target.grasps[0].transformed(BIN.camera_pose))

    def _record_tick(self) -> None:
        is_visible = self._cell.world.get_tool_pose()[2, 3] < MAX_VISIBLE_TOOL_HEIGHT_M
        if next(self._tick_indices) % TICKS_PER_FRAME == 0 and is_visible:
            self._record_image(round(1000 * TICKS_PER_FRAME * TICK_S / PLAYBACK_SPEED))

    def _record_image(self, duration_ms: int) -> None:
        side_view = self._cell.render_view(SIDE_CAMERA, [*self._background, *self._build_tool_meshes()]).rgb
        panels = []
        for image, caption in zip((side_view, self._overlay), CAPTIONS, strict=True):
            banner = np.zeros((CAPTION_HEIGHT_PX, PANEL_SIZE_PX[0], 3), np.uint8)
            cv2.putText(banner, caption, (8, 18), cv2.FONT_HERSHEY_SIMPLEX, 0.55, (255, 255, 255), 1, cv2.LINE_AA)
            panels.append(np.vstack([banner, cv2.resize(image, PANEL_SIZE_PX, interpolation=cv2.INTER_AREA)]))
        self.images.append(Image.fromarray(np.hstack(panels)))
        self.durations_ms.append(duration_ms)

    def _build_tool_meshes(self) -> list[Mesh]:
        world = self._cell.world
        pose = world.get_tool_pose()
        meshes = []
        for part in build_gripper_parts(world.settings, world.get_opening()):
            if part.shape == "box":
                mesh = build_box(np.array(part.size), self._tool_material, part.center)
            else:
                half_axis = np.array([0, 0, part.size[2] / 2])
                ends = (part.center - half_axis, part.center + half_axis)
                mesh = build_cylinder(part.size[0] / 2, *ends, self._tool_material, sides=32)
            meshes.append(mesh.transformed(pose[:3, 3], pose[:3, :3]))
        return meshes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meshes", default="", help="a directory of scanned objects; without it, those of assets/")
    parser.add_argument("--out", type=Path, default=Path("docs/simulated_picking.webp"))
    parser.add_argument("--gripper", choices=("suction", "parallel"), default="suction")
    parser.add_argument("--seed", type=int, default=8)
    parser.add_argument("--objects", type=int, default=7)
    arguments = parser.parse_args()
    settings = Settings(model="fast", threads=1, gripper=arguments.gripper, **BIN.build_settings())
    cell = Cell(BIN, load_object_models(arguments.meshes), arguments.objects, settings, arguments.seed)
    recorder = Recorder(cell)
    run_scene(cell, recorder.choose_grasp, is_verbose=True)
    if not cell.world.present_indices:
        recorder.choose_grasp(cell.capture_frame(), ())
    first_image, *other_images = recorder.images
    first_image.save(
        arguments.out,
        save_all=True,
        append_images=other_images,
        duration=recorder.durations_ms,
        loop=0,
        quality=WEBP_QUALITY,
    )
    print(f"{arguments.out}: {len(recorder.images)} frames, {arguments.out.stat().st_size / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
