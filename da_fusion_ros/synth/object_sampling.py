"""Samples the objects of a scene from the procedural builders and the user's meshes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth import irregular_objects, products
from da_fusion_ros.synth.arrangements import MeshSampler
from da_fusion_ros.synth.materials import DEPTH_RETURN, MaterialBank
from da_fusion_ros.synth.mesh import Mesh
from da_fusion_ros.synth.scans import Scan

type BuilderWeights = Mapping[products.ObjectBuilder, float]

FLAT_OBJECT_WEIGHTS: BuilderWeights = {
    products.build_book: 5,
    products.build_pouch: 5,
    products.build_wrapped_product: 4,
    products.build_package: 2,
    irregular_objects.build_cloth: 2,
    irregular_objects.build_bundle: 1,
}
"""Objects that lie flat, so that depth alone rarely separates them."""
BOXES_THRESHOLD = 0.32
FEW_TYPES_THRESHOLD = 0.5
FLAT_OBJECTS_THRESHOLD = 0.62
ALL_TYPES_THRESHOLD = 0.92
"""Upper bounds of the selector in [0, 1) that chooses a scene's object types. Above this one, most are irregular."""
IRREGULAR_PROBABILITY = 0.22
MOSTLY_IRREGULAR_PROBABILITY = 0.9
WEAK_RETURN_PROBABILITY = 0.04
SCAN_RECOLOR_PROBABILITY = 0.2
SCAN_CHANNEL_SHUFFLE_PROBABILITY = 0.6
SCAN_RESCALE_PROBABILITY = 0.7


def sample_weighted[T](random: Generator, weights: Mapping[T, float]) -> T:
    """Return a key of `weights`, with a probability proportional to its value."""
    values = np.array(list(weights.values()), float)
    return list(weights)[random.choice(len(values), p=values / values.sum())]


def sample_item[T](random: Generator, items: Sequence[T]) -> T:
    return items[int(random.integers(len(items)))]


class ObjectSampler:
    """Samples one of `scans` with probability `scan_share`. At 1, scans are neither recoloured nor rescaled."""

    def __init__(
        self, random: Generator, material_bank: MaterialBank, scans: Sequence[Scan], scan_share: float
    ) -> None:
        self.random = random
        self.material_bank = material_bank
        self.scans = scans
        self.scan_share = scan_share if scans else 0.0

    def sample_procedural(self, builders: BuilderWeights = products.BUILDER_WEIGHTS) -> Mesh:
        build_object = sample_weighted(self.random, builders)
        return build_object(self.random, self.material_bank)

    def build_mesh_sampler(self, selector_exponent: float) -> MeshSampler:
        """Return the sampler of one scene: some object types, at one scale, with repeats.

        A `selector_exponent` below 1 makes scenes of boxes less frequent.
        """
        random = self.random
        selector = random.random() ** selector_exponent
        builders = self._sample_builder_weights(selector)
        scale = random.uniform(0.62, 1.3)
        repeat_probability = random.choice([0.03, 0.25, 0.95], p=[0.73, 0.22, 0.05])
        allows_scans = selector >= BOXES_THRESHOLD
        if selector < BOXES_THRESHOLD:
            irregular_probability = 0.0
        elif selector < ALL_TYPES_THRESHOLD:
            irregular_probability = IRREGULAR_PROBABILITY
        else:
            irregular_probability = MOSTLY_IRREGULAR_PROBABILITY
        sampled_meshes: list[Mesh] = []

        def sample_mesh() -> Mesh:
            if self.scan_share == 1:
                return self._sample_scan()
            if sampled_meshes and random.random() < repeat_probability:
                return sample_item(random, sampled_meshes)
            is_scan = allows_scans and random.random() < self.scan_share
            weights = irregular_objects.BUILDER_WEIGHTS if random.random() < irregular_probability else builders
            mesh = self._sample_scan() if is_scan else self._sample_product(weights, scale, allows_scans)
            if random.random() < WEAK_RETURN_PROBABILITY:
                mesh.materials[:, DEPTH_RETURN] = random.uniform(0, 0.3)
            sampled_meshes.append(mesh)
            return mesh

        return sample_mesh

    def _sample_builder_weights(self, selector: float) -> BuilderWeights:
        if selector < BOXES_THRESHOLD:
            return {
                products.build_package: 8,
                products.build_book: 1,
                products.build_can: int(self.random.choice([0, 4])),
            }
        if selector < FEW_TYPES_THRESHOLD:
            return {builder: weight * self.random.random() ** 4 for builder, weight in products.BUILDER_WEIGHTS.items()}
        if selector < FLAT_OBJECTS_THRESHOLD:
            return FLAT_OBJECT_WEIGHTS
        return products.BUILDER_WEIGHTS

    def _sample_product(self, builders: BuilderWeights, scale: float, allows_scans: bool) -> Mesh:
        """Return an object that is not one of the user's meshes."""
        return self.sample_procedural(builders).transformed(0, np.eye(3) * scale)

    def _sample_scan(self) -> Mesh:
        index = int(self.random.integers(len(self.scans)))
        return self._vary_scan(self.scans[index], index, varied=self.scan_share < 1)

    def _vary_scan(self, scan: Scan, texture_index: int, varied: bool) -> Mesh:
        """Return the scan's mesh with a material. If `varied`, recolour and rescale it at random."""
        random = self.random
        if scan.texture is None or (varied and random.random() < SCAN_RECOLOR_PROBABILITY):
            material = self.material_bank.sample_plain()
        else:
            shuffle = varied and random.random() < SCAN_CHANNEL_SHUFFLE_PROBABILITY
            material = self.material_bank.build_material(texture_index, shuffle=shuffle)
        mesh = replace(scan.mesh, materials=material[None])
        if varied and random.random() < SCAN_RESCALE_PROBABILITY:
            return mesh.transformed(0, np.diag(random.uniform(0.75, 1.25, 3) * random.uniform(0.6, 1.1)))
        return mesh
