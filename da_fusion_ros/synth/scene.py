"""Composes random scenes from furniture, background and arranged objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from da_fusion_ros.synth import background, camera_sampling, furniture
from da_fusion_ros.synth.arrangements import ARRANGERS, MeshSampler
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.furniture import RACKS
from da_fusion_ros.synth.materials import MaterialBank
from da_fusion_ros.synth.mesh import Mesh
from da_fusion_ros.synth.object_sampling import ObjectSampler, sample_weighted
from da_fusion_ros.synth.pile import Pile
from da_fusion_ros.synth.scans import SCAN_SHARE, Scan

KINDS = {"table": 0.26, "bin": 0.44, "shelf": 0.14, "cubby": 0.14, "floor": 0.02}
LAYOUTS = {
    "table": {"scattered": 0.05, "heaped": 0.2, "stacked": 0.35, "queued": 0.1, "crossed": 0.26, "packed": 0.04},
    "bin": {"scattered": 0.1, "heaped": 0.73, "stacked": 0.03, "crossed": 0.04, "packed": 0.1},
    "shelf": {"scattered": 0.15, "heaped": 0.1, "stacked": 0.17, "queued": 0.15, "packed": 0.13, "leaning": 0.3},
    "cubby": {"heaped": 0.1, "stacked": 0.1, "queued": 0.1, "packed": 0.05, "propped": 0.65},
    "floor": {"scattered": 0.35, "heaped": 0.35, "stacked": 0.3},
}
EMPTY_SCENE_PROBABILITY = {"table": 0.03, "bin": 0.09, "shelf": 0.14, "cubby": 0.22, "floor": 0.05}
TYPICAL_MAX_OBJECT_COUNT = {"table": 24, "bin": 32, "shelf": 16, "cubby": 10, "floor": 24}
MAX_OBJECT_COUNT = 250
MAX_PILE_HEIGHT_M = 0.42
MIN_CLUTTER_FLOOR_DEPTH_M = 0.1
ARM_PROBABILITY = 0.14
EQUIPMENT_PROBABILITY = {"table": 0.2, "bin": 0.7, "floor": 0.2}
FILLED_NEIGHBORS_PROBABILITY = 0.4
CUBBY_FILLED_NEIGHBORS_PROBABILITY = 0.8
TABLE_LINER_PROBABILITY = 0.12
TABLE_CELL_FRAME_PROBABILITY = 0.12
TOTE_FLARE_PROBABILITY = 0.75
TOTE_CELL_FRAME_PROBABILITY = 0.45
ADJACENT_TOTE_PROBABILITY = 0.3
TOTE_ON_TABLE_THRESHOLD = 0.5
TOTE_ON_FLOOR_THRESHOLD = 0.65
"""Upper bounds of the selector in [0, 1) that chooses a tote's support. Above this one, the tote is on rails."""


@dataclass(frozen=True, eq=False)
class Scene:
    """Meshes in one frame, whose z is up and whose origin is the middle of the work surface."""

    kind: str
    objects: list[Mesh]
    """In the order in which they were put down. Object i has label i + 1."""
    background: list[Mesh]
    extent: np.ndarray
    """(3,) the work volume's half width, half depth and height."""
    textures: np.ndarray


class _Workspace(NamedTuple):
    """The furniture of a scene and the volume that it leaves for objects. Lengths are in metres."""

    fixtures: list[Mesh]
    half_extent: np.ndarray
    """(2,) half width and half depth of the work volume."""
    height: float
    clearance: np.ndarray
    """(2,) half width and half depth of the area that the background stays out of."""
    floor_depth: float
    """Distance from the work surface down to the room's floor."""
    flare: float | None = None
    """Outward slope of the walls, or None without walls."""
    ceiling: float = MAX_PILE_HEIGHT_M
    neighbor_origins: Sequence[np.ndarray] = ()
    """Origins of a rack's other compartments."""


class SceneGenerator:
    """Samples scenes of procedural objects and, with probability `scan_share`, `scans`."""

    kind_weights: Mapping[str, float] = KINDS
    layout_weights: Mapping[str, Mapping[str, float]] = LAYOUTS

    def __init__(
        self, seed: int, scans: Sequence[Scan] = (), scan_share: float = SCAN_SHARE, variety: int = 40
    ) -> None:
        self.random = np.random.default_rng(seed)
        blank = np.zeros((8, 8, 3), np.uint8)
        scan_textures = [blank if scan.texture is None else scan.texture for scan in scans]
        self.material_bank = MaterialBank(self.random, variety, scan_textures)
        self.object_sampler = ObjectSampler(self.random, self.material_bank, scans, scan_share)

    def sample_scene(self, kind: str | None = None, count: int | None = None, layout: str | None = None) -> Scene:
        """Return a scene with up to `count` objects; those that do not fit are omitted. None samples the argument."""
        random = self.random
        kind = kind or sample_weighted(random, self.kind_weights)
        has_fixed_count = count is not None
        if count is None:
            count = self._sample_object_count(kind)
        workspace = self._sample_workspace(kind, has_fixed_count)
        fixtures = workspace.fixtures + self._sample_background(kind, workspace, has_fixed_count)
        has_fewer_boxes = kind in ("bin", "shelf") and not has_fixed_count
        sample_mesh = self.object_sampler.build_mesh_sampler(0.6 if has_fewer_boxes else 1)

        def fill_compartment(object_count: int) -> list[Mesh]:
            pile = Pile(random, workspace.half_extent, workspace.flare, workspace.ceiling)
            if object_count:
                layout_name = layout or sample_weighted(random, self.layout_weights[kind])
                self._arrange_objects(layout_name, pile, sample_mesh, object_count)
            return pile.meshes

        objects = fill_compartment(count)
        fill_probability = CUBBY_FILLED_NEIGHBORS_PROBABILITY if kind == "cubby" else FILLED_NEIGHBORS_PROBABILITY
        if objects and not has_fixed_count and random.random() < fill_probability:
            for origin in random.permutation(np.array(workspace.neighbor_origins))[:4]:
                neighbor_count = int(random.integers(4 if kind == "cubby" else 3))
                objects += [mesh.transformed(origin) for mesh in fill_compartment(neighbor_count)]
        extent = np.array([*workspace.half_extent, workspace.height])
        return Scene(kind, objects[:MAX_OBJECT_COUNT], fixtures, extent, self.material_bank.bank)

    def sample_camera(self, scene: Scene, size: tuple[int, int], overhead: bool = False) -> Camera:
        """Return a random camera. With `overhead`, it looks within 15 degrees of straight down."""
        return camera_sampling.sample_camera(self.random, scene.kind, scene.extent, size, overhead)

    def add_wrist_tool(self, scene: Scene, camera: Camera) -> Scene:
        """Return the scene with robot parts at the border of the camera's image."""
        tool = camera_sampling.sample_wrist_tool(self.random, self.material_bank, scene.kind, camera)
        return replace(scene, background=[*scene.background, tool])

    def _arrange_objects(self, layout: str, pile: Pile, sample_mesh: MeshSampler, count: int) -> None:
        ARRANGERS[layout](pile, sample_mesh, count)

    def _sample_object_count(self, kind: str) -> int:
        random = self.random
        max_count = TYPICAL_MAX_OBJECT_COUNT[kind] * random.choice([0.3, 1, 1.8], p=[0.2, 0.73, 0.07])
        if random.random() < EMPTY_SCENE_PROBABILITY[kind]:
            return 0
        min_count = 2 if random.random() < 0.8 else 1
        return int(random.integers(min_count, max_count + 2))

    def _sample_workspace(self, kind: str, is_large: bool) -> _Workspace:
        table_height = self.random.uniform(0.35, 0.9)
        half_extent = self.random.uniform((0.1, 0.08), (0.36, 0.28))
        if kind in RACKS:
            return self._sample_rack_workspace(kind, table_height, is_large)
        if kind == "bin":
            return self._sample_tote_workspace(table_height, is_large)
        return self._sample_open_workspace(half_extent, table_height if kind == "table" else 0.0)

    def _sample_rack_workspace(self, kind: str, table_height: float, is_large: bool) -> _Workspace:
        random = self.random
        if kind == "cubby":
            half_extent = random.uniform((0.1, 0.15), (0.18, 0.23))
        else:
            half_extent = random.uniform((0.25 if is_large else 0.11, 0.13), (0.4, 0.22))
        height = random.uniform(0.3 if is_large else 0.2, 0.45)
        rack, origins = RACKS[kind](random, self.material_bank, half_extent, height)
        clearance = half_extent * (3.2, 1.1)
        floor_depth = table_height + height
        return _Workspace(
            [rack], half_extent, height, clearance, floor_depth, flare=0.0, ceiling=height, neighbor_origins=origins
        )

    def _sample_open_workspace(self, half_extent: np.ndarray, floor_depth: float) -> _Workspace:
        """Return a table or, if `floor_depth` is 0, an area of the floor."""
        random = self.random
        max_depth_margin_m = 0.5 if random.random() < 0.6 else 1.5
        clearance = half_extent + random.uniform(0.1, (0.6, max_depth_margin_m))
        fixtures = [furniture.build_table(random, self.material_bank, clearance, floor_depth)] if floor_depth else []
        if random.random() < TABLE_LINER_PROBABILITY:
            liner_extent = np.minimum(half_extent + random.uniform(0.08, 0.3), clearance)
            fixtures.append(furniture.build_liner(random, self.material_bank, liner_extent, 0))
        if random.random() < TABLE_CELL_FRAME_PROBABILITY:
            fixtures.append(background.build_cell_frame(random, self.material_bank, half_extent + 0.15, 0))
        if floor_depth and clearance[1] > 1.15:
            fixtures += background.build_far_clutter(random, self.object_sampler.sample_procedural, clearance)
        return _Workspace(fixtures, half_extent, 0.1, clearance, floor_depth)

    def _sample_tote_workspace(self, floor_depth: float, is_large: bool) -> _Workspace:
        """Return a tote on a table, on the floor or on rails."""
        random = self.random
        half_extent = random.uniform((0.2, 0.15) if is_large else (0.13, 0.1), (0.3, 0.2))
        height = random.uniform(0.05, 0.28)
        flare = random.uniform(0.03, 0.3)
        if random.random() >= TOTE_FLARE_PROBABILITY:
            flare = 0.0
        tote = furniture.build_tote(random, self.material_bank, half_extent, height, flare)
        outer_extent = half_extent + flare * height + 0.04
        fixtures = [tote]
        clearance = outer_extent
        selector = random.random() ** (1 if is_large else 0.6)
        if selector < TOTE_ON_TABLE_THRESHOLD:
            clearance = outer_extent + random.uniform(0, 0.5, 2)
            table = furniture.build_table(random, self.material_bank, clearance, floor_depth)
            fixtures.append(table.transformed((0, 0, -0.003)))
        elif selector < TOTE_ON_FLOOR_THRESHOLD:
            clearance = outer_extent + 0.3
            floor_depth = 0.003
        if random.random() < TOTE_CELL_FRAME_PROBABILITY:
            frame_z = -0.003 if selector < TOTE_ON_FLOOR_THRESHOLD else height / 3
            fixtures.append(background.build_cell_frame(random, self.material_bank, outer_extent, frame_z))
        if random.random() < ADJACENT_TOTE_PROBABILITY:
            axis = random.integers(2)
            shift = np.eye(3)[axis] * (2 * outer_extent[axis] + random.uniform(0, 0.15))
            fixtures += [tote.transformed(shift), tote.transformed(-shift)][: random.integers(1, 3)]
        return _Workspace(fixtures, half_extent, height, clearance, floor_depth, flare)

    def _sample_background(self, kind: str, workspace: _Workspace, has_fixed_count: bool) -> list[Mesh]:
        random = self.random
        bank = self.material_bank
        sample_mesh = self.object_sampler.sample_procedural
        is_elevated = workspace.floor_depth > MIN_CLUTTER_FLOOR_DEPTH_M
        meshes = background.build_room(random, bank, workspace.clearance, workspace.floor_depth)
        if is_elevated:
            meshes += background.build_clutter(random, bank, sample_mesh, workspace.clearance, workspace.floor_depth)
        if kind in RACKS:
            return meshes
        if random.random() < ARM_PROBABILITY:
            meshes.append(background.build_arm(random, bank, workspace.half_extent + 0.05))
        if is_elevated and not has_fixed_count and random.random() < EQUIPMENT_PROBABILITY[kind]:
            top_z = 0.1 if kind == "bin" else -0.2
            meshes += background.build_equipment(random, bank, sample_mesh, workspace.clearance, top_z)
        return meshes
