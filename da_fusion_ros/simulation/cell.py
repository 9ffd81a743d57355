"""One scene of the simulated cell: its camera images, and the execution of grasps in it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import validate_pose
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.settings import Settings
from da_fusion_ros.simulation.arrangement import build_world
from da_fusion_ros.simulation.containers import Container
from da_fusion_ros.simulation.execution import PickReport, execute_grasp
from da_fusion_ros.simulation.objects import ObjectModel
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.frames import simulate_camera
from da_fusion_ros.synth.materials import MaterialBank
from da_fusion_ros.synth.mesh import Mesh, build_box
from da_fusion_ros.synth.render import Renderer, View
from da_fusion_ros.synth.scene import Scene

TEXTURE_VARIETY = 2
TEXTURE_TILE_SIZE_M = 0.5
GROUND_SIZE_M = (8.0, 8.0, 0.02)
MAX_REACH_M = 2.0
BLANK_TEXTURE = np.zeros((8, 8, 3), np.uint8)


class Cell:
    """`seed` fixes the objects, their poses, the materials, the lights and the sensor, whatever the gripper."""

    def __init__(
        self, container: Container, models: Sequence[ObjectModel], object_count: int, settings: Settings, seed: int
    ) -> None:
        self.container = container
        self.seed = seed
        random = np.random.default_rng(seed)
        self.world = build_world(container, models, object_count, settings, random)

        scans = [object_model.scan for object_model in self.world.objects]
        textures = [BLANK_TEXTURE if scan.texture is None else scan.texture for scan in scans]
        bank = MaterialBank(random, TEXTURE_VARIETY, textures)
        self.material_bank = bank
        self._object_meshes = []
        for index, scan in enumerate(scans):
            material = bank.sample_plain() if scan.texture is None else bank.build_material(index)
            self._object_meshes.append(replace(scan.mesh, parts=0 * scan.mesh.parts, materials=material[None]))
        wall_material = bank.sample_plain()
        ground_center = (0, 0, container.ground_height - GROUND_SIZE_M[2] / 2)
        self.fixtures = [
            build_box(GROUND_SIZE_M, bank.sample_wood(), ground_center, TEXTURE_TILE_SIZE_M),
            *(
                build_box(wall.size, wall_material, wall.center, TEXTURE_TILE_SIZE_M)
                for wall in container.build_walls()
            ),
        ]

    def render_view(self, camera: Camera, background: list[Mesh]) -> View:
        """Render the objects and `background` without sensor noise. Label i + 1 is `world.present_indices[i]`."""
        objects = []
        for index in self.world.present_indices:
            pose = self.world.get_object_pose(index)
            objects.append(self._object_meshes[index].transformed(pose[:3, 3], pose[:3, :3]))
        extent = self.container.size * (0.5, 0.5, 1)
        scene = Scene(self.container.name, objects, background, extent, self.material_bank.bank)
        return Renderer(scene, np.random.default_rng(self.seed)).render(camera)

    def capture_frame(self) -> Frame:
        """Return the image of the container's camera, with sensor noise and true labels."""
        return simulate_camera(self.render_view(self.container.camera, self.fixtures), self.seed)

    def execute_grasp(self, grasp: Grasp) -> PickReport:
        """Execute `grasp`, which is in the container's frame. Raise InputError if it is not near the container."""
        for name, pose in (("pose", grasp.pose), ("pregrasp_pose", grasp.pregrasp_pose)):
            distance = np.linalg.norm(validate_pose(pose, name)[:3, 3])
            if distance > MAX_REACH_M:
                raise InputError(f"{name} is {distance:.3g} m from the container; the limit is {MAX_REACH_M:g} m")
        if not grasp.width >= 0:
            raise InputError(f"width must be at least 0, not {grasp.width}")
        return execute_grasp(self.world, grasp)
