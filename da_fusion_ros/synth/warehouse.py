"""The training distribution: procedural scenes plus the assets, packed cartons and wrist-camera close-ups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from da_fusion_ros.synth import arrangements, products
from da_fusion_ros.synth.assets import Assets
from da_fusion_ros.synth.blocks import arrange_blocks
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.furniture import RACKS
from da_fusion_ros.synth.materials import BLUE, DEPTH_RETURN, GLOSS, RED, MaterialBank
from da_fusion_ros.synth.mesh import Mesh, build_box, build_frame_along, build_rotation, build_superellipsoid
from da_fusion_ros.synth.object_sampling import BuilderWeights, ObjectSampler, sample_item, sample_weighted
from da_fusion_ros.synth.photographs import insert_photographs, whiten_packages
from da_fusion_ros.synth.pile import Pile
from da_fusion_ros.synth.scans import SCAN_SHARE, Scan
from da_fusion_ros.synth.scene import KINDS, LAYOUTS, Scene, SceneGenerator

KIND_WEIGHTS = KINDS | {"table": 0.27, "bin": 0.45, "shelf": 0.13, "cubby": 0.13}
LAYOUT_WEIGHTS = LAYOUTS | {
    "table": LAYOUTS["table"] | {"heaped": 0.25, "blocks": 0.06},
    "bin": LAYOUTS["bin"] | {"heaped": 0.56, "packed": 0.05, "blocks": 0.22},
    "shelf": LAYOUTS["shelf"] | {"blocks": 0.14},
}
TEXTURE_VARIETY = 36
OBJECTS_PER_GENERATOR = 110
ROBOTS_PER_GENERATOR = 8
ASSET_OBJECT_PROBABILITY = 0.45
FEW_PRODUCTS_PROBABILITY = 0.35
"""Of a scene whose objects are all copies of one to three products."""
DARK_TOTE_PROBABILITY = 0.22
ROBOT_PROBABILITY = 0.2
CLOSE_UP_PROBABILITY = 0.18
PACKED_CLOSE_UP_PROBABILITY = 0.45
MIN_CLOSE_UP_DISTANCE_M = 0.3
MIN_CARTON_FILL = 0.8
"""A scan that fills this fraction of its bounding box is a carton."""
CARTON_SIZE_RANGE_M = ((0.06, 0.035, 0.02), (0.23, 0.12, 0.065))
ELONGATED_CARTON_SIZE_RANGE_M = ((0.15, 0.03, 0.022), (0.26, 0.065, 0.05))
ELONGATED_CARTON_PROBABILITY = 0.5
"""Without enough long cartons, the network splits them where their print changes colour."""
CARTON_POSES = {(0, 1, 2): 0.5, (0, 2, 1): 0.3, (1, 2, 0): 0.2}
"""The ranks, longest first, of the sides that lie along x, y and z: flat, on edge or upright, with probabilities."""


class WarehouseObjectSampler(ObjectSampler):
    """Also samples `objects`, which are scans with their texture indices, and cartons for packed blocks."""

    def __init__(
        self,
        random: np.random.Generator,
        material_bank: MaterialBank,
        scans: Sequence[Scan],
        scan_share: float,
        objects: Sequence[tuple[Scan, int]],
    ) -> None:
        super().__init__(random, material_bank, scans, scan_share)
        self._objects = objects
        self._cartons = [pair for pair in objects if _compute_box_fill(pair[0].mesh) > MIN_CARTON_FILL]

    def build_mesh_sampler(self, selector_exponent: float) -> arrangements.MeshSampler:
        sample_mesh = super().build_mesh_sampler(selector_exponent)
        if self.random.random() >= FEW_PRODUCTS_PROBABILITY:
            return sample_mesh
        is_carton = self.random.random(self.random.integers(1, 4)) < 0.75
        catalog = [self.sample_packed_product(sample_mesh) if carton else sample_mesh() for carton in is_carton]
        return lambda: sample_item(self.random, catalog)

    def sample_packed_product(self, sample_mesh: arrangements.MeshSampler) -> Mesh:
        """Return a centred, axis-aligned product for a block: usually a carton, else a can or any object."""
        random = self.random
        if random.random() < self.scan_share:
            return self._sample_scan()
        if random.random() < 0.2:
            mesh = products.build_can(random, self.material_bank) if random.random() < 0.4 else sample_mesh()
            return mesh.centered().transformed(0, build_rotation(x=np.pi / 2 if random.random() < 0.3 else 0))
        carton = self._sample_carton().centered()
        axes = np.argsort(-carton.compute_size())[list(sample_weighted(self.random, CARTON_POSES))]
        if random.random() < 0.5:
            axes = axes[[1, 0, 2]]
        rotation = np.eye(3)[axes]
        rotation[0] *= np.linalg.det(rotation)
        return carton.transformed(0, rotation)

    def _sample_product(self, builders: BuilderWeights, scale: float, allows_scans: bool) -> Mesh:
        if self._objects and allows_scans and self.random.random() < ASSET_OBJECT_PROBABILITY:
            return self._vary_scan(*sample_item(self.random, self._objects), varied=True)
        if self._cartons and not allows_scans and self.random.random() < 0.2:
            return self._vary_scan(*sample_item(self.random, self._cartons), varied=True)
        return super()._sample_product(builders, scale, allows_scans)

    def _sample_carton(self) -> Mesh:
        random = self.random
        is_elongated = random.random() < ELONGATED_CARTON_PROBABILITY
        size_range = ELONGATED_CARTON_SIZE_RANGE_M if is_elongated else CARTON_SIZE_RANGE_M
        size = random.uniform(*size_range) * random.uniform(0.75, 1.2)
        if self._cartons and random.random() < 0.3:
            scan, texture_index = sample_item(self.random, self._cartons)
            material = self.material_bank.build_material(texture_index, shuffle=random.random() < 0.5)
            scan_size = scan.mesh.compute_size()
            target_size = np.sort(size)[np.argsort(np.argsort(scan_size))]
            scale = 0.85 * np.sqrt(target_size / scan_size)  # Halfway to `size`, so that the print stays legible.
            return replace(scan.mesh, materials=material[None]).transformed(0, np.diag(scale))
        is_printed = random.random() < 0.92
        faces = self.material_bank.sample_printed() if is_printed else np.array([self.material_bank.sample_plain()] * 3)
        size = random.permutation(size)
        if random.random() < 0.4:
            return build_superellipsoid(size, faces, random.uniform(14, 60), 6)
        return build_box(size, faces, steps=3)


class WarehouseSceneGenerator(SceneGenerator):
    """Each instance uses a random subset of the assets, so that its texture bank stays small."""

    object_sampler: WarehouseObjectSampler
    kind_weights = KIND_WEIGHTS
    layout_weights = LAYOUT_WEIGHTS

    def __init__(self, seed: int, assets: Assets, scans: Sequence[Scan] = (), scan_share: float = SCAN_SHARE) -> None:
        super().__init__(seed, scans, scan_share, TEXTURE_VARIETY)
        objects = self._select_assets(assets.objects, OBJECTS_PER_GENERATOR)
        self.object_sampler = WarehouseObjectSampler(self.random, self.material_bank, scans, scan_share, objects)
        self._robots = self._select_assets(assets.robots, ROBOTS_PER_GENERATOR)
        self._has_blocks = False
        if assets.prints:
            insert_photographs(self.random, self.material_bank, assets)
        whiten_packages(self.random, self.material_bank)

    def sample_scene(self, kind: str | None = None, count: int | None = None, layout: str | None = None) -> Scene:
        self._has_blocks = False
        scene = super().sample_scene(kind, count, layout)
        background = list(scene.background)
        if scene.kind == "bin" and self.random.random() < DARK_TOTE_PROBABILITY:
            background[0] = self._weaken_depth_return(background[0])
        if self._robots and scene.kind not in RACKS and self.random.random() < ROBOT_PROBABILITY:
            background.append(self._place_robot(scene))
        return replace(scene, background=background)

    def sample_camera(self, scene: Scene, size: tuple[int, int], overhead: bool = False) -> Camera:
        """Return a random camera, which is sometimes as near to a bin as a wrist camera is."""
        camera = super().sample_camera(scene, size, overhead)
        probability = PACKED_CLOSE_UP_PROBABILITY if self._has_blocks else CLOSE_UP_PROBABILITY
        if scene.kind != "bin" or self.random.random() >= probability:
            return camera
        max_approach = max(0.0, float(np.linalg.norm(camera.position)) - MIN_CLOSE_UP_DISTANCE_M)
        optical_axis = camera.orientation[:, 2]
        return replace(camera, position=camera.position + optical_axis * max_approach * self.random.uniform(0.3, 0.8))

    def add_wrist_tool(self, scene: Scene, camera: Camera) -> Scene:
        random = self.random
        if not self._robots or random.random() < 0.6:
            return super().add_wrist_tool(scene, camera)
        depth = random.uniform(0.16, 0.32)
        half_view_height = depth * camera.size[1] / 2 / camera.focal
        tip = (random.normal(0, 0.03), half_view_height * random.uniform(0.25, 0.85), depth)
        axis = np.array([random.normal(0, 0.1), random.uniform(0.25, 1), -1])
        tool = self._sample_robot().transformed(tip, build_frame_along(axis))
        tool = tool.transformed(0, build_rotation(z=np.pi / 2 * random.choice([0, 0, 0, 2, 2, 1, 3])))
        return replace(scene, background=[*scene.background, tool.transformed(camera.position, camera.orientation)])

    def _select_assets(self, scans: Sequence[Scan], count: int) -> list[tuple[Scan, int]]:
        """Return up to `count` of the scans, each with the index of its texture, which is added to the bank."""
        selected = [scans[index] for index in self.random.permutation(len(scans))[:count]]
        indices = self.material_bank.add_textures([scan.texture for scan in selected if scan.texture is not None])
        return list(zip(selected, indices, strict=True))

    def _arrange_objects(self, layout: str, pile: Pile, sample_mesh: arrangements.MeshSampler, count: int) -> None:
        if layout != "blocks":
            super()._arrange_objects(layout, pile, sample_mesh, count)
            return
        self._has_blocks = True
        arrange_blocks(pile, lambda: self.object_sampler.sample_packed_product(sample_mesh))
        if not pile.meshes:
            arrangements.arrange_heaped(pile, sample_mesh, count)
        elif self.random.random() < 0.25:
            packed_product = sample_item(self.random, pile.meshes).centered()
            sample_loose_mesh = (lambda: packed_product) if self.random.random() < 0.6 else sample_mesh
            arrangements.arrange_heaped(pile, sample_loose_mesh, int(self.random.integers(1, 5)))

    def _weaken_depth_return(self, tote: Mesh) -> Mesh:
        """Return the tote with a dark or glossy floor, or all of it so, which returns little depth."""
        random = self.random
        materials = tote.materials.copy()
        changed = materials[1:] if random.random() < 0.6 else materials
        changed[:, DEPTH_RETURN] = random.uniform(0, 0.45)
        if random.random() < 0.6:
            changed[:, RED : BLUE + 1] = random.uniform(0.03, 0.3) * random.uniform(0.7, 1.3, 3)
            changed[:, GLOSS] = random.random()
        return replace(tote, materials=materials)

    def _sample_robot(self) -> Mesh:
        random = self.random
        robot, texture_index = sample_item(self.random, self._robots)
        material = self.material_bank.build_material(texture_index, shuffle=random.random() < 0.3)
        matrix = build_rotation(z=random.uniform(0, 2 * np.pi)) * random.uniform(0.8, 1.2)
        return replace(robot.mesh, materials=material[None]).transformed(0, matrix)

    def _place_robot(self, scene: Scene) -> Mesh:
        """Return a robot whose tool hovers over the objects, or whose link stands beside them as a base does."""
        random = self.random
        angle = random.uniform(0, 2 * np.pi)
        outward = np.array([np.cos(angle), np.sin(angle), 0])
        if random.random() < 0.55:
            top = max([scene.extent[2], *(mesh.compute_bounds()[1][2] for mesh in scene.objects)])
            tip = outward * scene.extent * random.uniform(0.3, 1.3)
            tip[2] = top + random.uniform(0, 0.15)
            axis = outward * random.uniform(0, 1.5) + (0, 0, 1)
            return self._sample_robot().transformed(tip, build_frame_along(axis))
        outward[1] = abs(outward[1]) if scene.kind == "table" else outward[1]  # Behind a table's objects, in view.
        robot = self._sample_robot().transformed(0, build_rotation(x=np.pi)).centered()
        distance = np.hypot(*scene.extent[:2]) + robot.compute_size()[:2].max() / 2 + random.uniform(-0.05, 0.15)
        return robot.transformed(outward * distance + (0, 0, robot.compute_size()[2] / 2 - 0.04))


def _compute_box_fill(mesh: Mesh) -> float:
    """Return the mesh's volume as a fraction of its bounding box."""
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    return abs((a * np.cross(b, c)).sum()) / 6 / mesh.compute_size().prod()
