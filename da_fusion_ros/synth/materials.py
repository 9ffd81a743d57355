"""Random materials on a bank of textures. A material is a float32 vector of the fields that the shader reads.

A `*_CDF` constant is a cumulative probability: a uniform selector chooses the first alternative of its group whose
constant it is below.
"""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth import textures

TEXTURE, RED, GREEN, BLUE, SHUFFLE, GLOSS, SHARPNESS, MIRROR, OPACITY, BUMP, DEPTH_RETURN = range(11)
"""Field indices of a material.

TEXTURE is an index into the bank, and RED, GREEN and BLUE multiply the texture. SHUFFLE is the index of a channel
permutation. GLOSS and SHARPNESS set the strength and the exponent of highlights. MIRROR is the weight of reflections,
and BUMP is the amplitude of the normal perturbation. OPACITY and DEPTH_RETURN, the return strength, are from 0 to 1.
"""
PLAIN_GRAY_LEVEL = 215
"""Grey level of the plain texture. A tint is divided by it."""
CHANNEL_PERMUTATION_COUNT = 6
FACES_PER_PACKAGE = 3
FRONT_FACE_INDEX = 1

UNTEXTURED_PROBABILITY = 0.65
CLEAR_GLASS_PROBABILITY = 0.8
CLEAR_GLASS_LEVEL = 225.0
CARTON_PROBABILITY = 0.1
WOOD_CHANNEL_GAINS = (1, 0.8, 0.58)

# Object materials. The remainder is metal.
PLAIN_OBJECT_CDF = 0.62
PRINTED_OBJECT_CDF = 0.8
PATTERNED_OBJECT_CDF = 0.88
WOOD_OBJECT_CDF = 0.92

# Fixture materials. The remainder is metal.
WOOD_FIXTURE_CDF = 0.25
GRAIN_FIXTURE_CDF = 0.6
PLAIN_FIXTURE_CDF = 0.8
PATTERNED_FIXTURE_CDF = 0.9
PRINTED_FIXTURE_CDF = 0.93
REFLECTIVE_FIXTURE_PROBABILITY = 0.15


class MaterialBank:
    """Generates textures and samples materials that use them. The texture count is proportional to `variety`."""

    def __init__(self, random: Generator, variety: int, extra: Sequence[np.ndarray] = ()) -> None:
        self.random = random
        images_by_kind = {
            "extra": list(extra),
            "plain": [np.full((8, 8, 3), PLAIN_GRAY_LEVEL, np.uint8)],
            "package": [face for _ in range(variety) for face in textures.generate_package_faces(random)],
            "carton": [face for _ in range(variety // 8 + 1) for face in textures.generate_carton_faces(random)],
            "pattern": [textures.generate_pattern(random) for _ in range(variety // 2 + 1)],
            "grain": [textures.generate_grain(random) for _ in range(variety)],
        }
        self.ranges: dict[str, range] = {}
        mipmaps: list[np.ndarray] = []
        for kind, images in images_by_kind.items():
            self.ranges[kind] = range(len(mipmaps), len(mipmaps) + len(images))
            mipmaps.extend(map(textures.build_mipmap, images))
        self.bank = np.stack(mipmaps)

    def add_textures(self, images: Sequence[np.ndarray]) -> range:
        """Append (H, W, 3) uint8 images to the bank, and return their indices."""
        first_index = len(self.bank)
        self.bank = np.stack([*self.bank, *map(textures.build_mipmap, images)])
        return range(first_index, len(self.bank))

    def sample_texture_index(self, kind: str, step: int = 1) -> int:
        """Return a random bank index from every `step`-th texture of `kind`."""
        indices = self.ranges[kind][::step]
        return indices[self.random.integers(len(indices))]

    def build_material(self, texture: int, tint: np.ndarray | None = None, shuffle: bool = False) -> np.ndarray:
        """Return an opaque material with random gloss. `tint` is (3,) RGB in [0, 255]; `shuffle` permutes channels."""
        material = np.zeros(DEPTH_RETURN + 1, np.float32)
        material[TEXTURE] = texture
        material[RED : BLUE + 1] = 1 if tint is None else tint / PLAIN_GRAY_LEVEL
        material[GLOSS] = self.random.random() ** 2
        material[SHARPNESS] = self.random.integers(2, 8)
        if shuffle:
            material[SHUFFLE] = self.random.integers(CHANNEL_PERMUTATION_COUNT)
        material[OPACITY] = 1
        material[DEPTH_RETURN] = 1
        return material

    def sample_plain(self, tint: np.ndarray | None = None) -> np.ndarray:
        """Return a single-colour material, with or without a grain. The default `tint` is random."""
        kind = "plain" if self.random.random() < UNTEXTURED_PROBABILITY else "grain"
        texture = self.sample_texture_index(kind)
        if tint is None:
            tint = textures.sample_color(self.random)
        return self.build_material(texture, tint)

    def sample_metal(self) -> np.ndarray:
        tint = self.random.uniform(90, 220) * self.random.normal(1, 0.03, 3)
        material = self.sample_plain(tint)
        material[GLOSS] = self.random.uniform(0.8, 2)
        material[MIRROR] = self.random.uniform(0.2, 0.75)
        material[DEPTH_RETURN] = self.random.uniform(0.15, 0.9)
        return material

    def sample_glass(self, crinkled: bool = False) -> np.ndarray:
        """Return a transparent material. `crinkled` gives it the uneven normals of plastic film."""
        is_clear = self.random.random() < CLEAR_GLASS_PROBABILITY
        material = self.sample_plain(np.full(3, CLEAR_GLASS_LEVEL) if is_clear else None)
        material[GLOSS] = self.random.uniform(0.8, 2.5)
        material[OPACITY] = self.random.uniform(0.03, 0.35)
        material[DEPTH_RETURN] = self.random.uniform(0.05, 0.8)
        material[BUMP] = self.random.uniform(0.2, 0.7) if crinkled else self.random.uniform(0, 0.15)
        return material

    def sample_printed(self) -> np.ndarray:
        """Return the (3, fields) materials of a package's side, front and top."""
        is_carton = self.random.random() < CARTON_PROBABILITY
        side_texture = self.sample_texture_index("carton" if is_carton else "package", FACES_PER_PACKAGE)
        side_material = self.build_material(side_texture, shuffle=not is_carton)
        materials = np.array([side_material] * FACES_PER_PACKAGE)
        materials[:, TEXTURE] += np.arange(FACES_PER_PACKAGE)
        return materials

    def sample_patterned(self) -> np.ndarray:
        return self.build_material(self.sample_texture_index("pattern"), shuffle=True)

    def sample_wood(self) -> np.ndarray:
        brightness = self.random.uniform(70, 240)
        saturation_exponent = self.random.uniform(0.4, 1.7)
        tint = brightness * np.array(WOOD_CHANNEL_GAINS) ** saturation_exponent
        return self.build_material(self.sample_texture_index("grain"), tint)

    def sample_object_material(self) -> np.ndarray:
        """Return an opaque material for an object."""
        selector = self.random.random()
        if selector < PLAIN_OBJECT_CDF:
            return self.sample_plain()
        if selector < PRINTED_OBJECT_CDF:
            return self.sample_printed()[FRONT_FACE_INDEX]
        if selector < PATTERNED_OBJECT_CDF:
            return self.sample_patterned()
        if selector < WOOD_OBJECT_CDF:
            return self.sample_wood()
        return self.sample_metal()

    def sample_fixture_material(self) -> np.ndarray:
        """Return a material for furniture, a wall or a floor."""
        selector = self.random.random()
        if selector < WOOD_FIXTURE_CDF:
            material = self.sample_wood()
        elif selector < GRAIN_FIXTURE_CDF:
            material = self.build_material(self.sample_texture_index("grain"), textures.sample_color(self.random))
        elif selector < PLAIN_FIXTURE_CDF:
            material = self.sample_plain()
        elif selector < PATTERNED_FIXTURE_CDF:
            material = self.sample_patterned()
        elif selector < PRINTED_FIXTURE_CDF:
            material = self.sample_printed()[FRONT_FACE_INDEX]
        else:
            material = self.sample_metal()
        if self.random.random() < REFLECTIVE_FIXTURE_PROBABILITY:
            material[MIRROR] = self.random.uniform(0.05, 0.35)
        return material
