"""Replaces part of a procedural texture bank with photographs of packages and materials."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth import textures
from da_fusion_ros.synth.assets import Assets
from da_fusion_ros.synth.materials import MaterialBank

PACKAGE_PROBABILITY = 0.55
PATTERN_PROBABILITY = 0.4
GRAIN_PROBABILITY = 0.5
PALE_PACKAGE_PROBABILITY = 0.2
MIN_CROP_FRACTIONS = (0.25, 0.9, 0.2)
"""Of a print, for a package's side, front and top."""
MIN_SURFACE_CROP_FRACTION = 0.7
DETAILED_SURFACE_COUNT = 106
"""The first surfaces have twice the resolution of the others, and are drawn three times as often."""
GRAIN_MEAN_LEVEL = 200
"""Grains are pale, since a material tints them."""


def insert_photographs(random: Generator, material_bank: MaterialBank, assets: Assets) -> None:
    """Overwrite randomly chosen package, pattern and grain textures in place."""
    bank = material_bank.bank
    surfaces = [*assets.surfaces, *assets.surfaces[:DETAILED_SURFACE_COUNT], *assets.surfaces[:DETAILED_SURFACE_COUNT]]
    for side_index in material_bank.ranges["package"][::3]:
        if random.random() < PACKAGE_PROBABILITY:
            bank[side_index : side_index + 3] = [textures.build_mipmap(face) for face in _sample_faces(random, assets)]
    for index in material_bank.ranges["pattern"]:
        if random.random() < PATTERN_PROBABILITY:
            images = surfaces if random.random() < 0.7 else assets.prints
            bank[index] = textures.build_mipmap(_sample_crop(random, images, MIN_SURFACE_CROP_FRACTION))
    for index in material_bank.ranges["grain"]:
        if random.random() < GRAIN_PROBABILITY:
            image = _sample_crop(random, surfaces, MIN_SURFACE_CROP_FRACTION) + 20.0
            image *= GRAIN_MEAN_LEVEL / image.mean((0, 1))
            bank[index] = textures.build_mipmap(cv2.convertScaleAbs(image))


def whiten_packages(random: Generator, material_bank: MaterialBank) -> None:
    """Turn some packages into white cartons with a small print, whose seams have little contrast."""
    bank = material_bank.bank
    for side_index in material_bank.ranges["package"][::3]:
        if random.random() >= PALE_PACKAGE_PROBABILITY:
            continue
        white = random.uniform(205, 250) * random.normal(1, 0.015, 3)
        for index in range(side_index, side_index + 3):
            face = bank[index, : textures.SIZE].astype(float)
            # The dominant colour becomes white, and only what differs most from it keeps its ink.
            distance = np.abs(face - np.median(face, (0, 1))).sum(2, keepdims=True)
            threshold = np.quantile(distance, random.uniform(0.65, 0.98))
            ink_fraction = np.clip((distance - threshold) / 30, random.uniform(0, 0.12), random.uniform(0.4, 1))
            ink = np.minimum(face, 255 - face) if face.mean() < 100 else face
            bank[index] = textures.build_mipmap(cv2.convertScaleAbs(white + ink_fraction * (ink - white)))


def _sample_faces(random: Generator, assets: Assets) -> list[np.ndarray]:
    """Return a package's side, front and top, mostly cut from one print."""
    front = [assets.prints[int(random.integers(len(assets.prints)))]]
    faces = []
    for face_index, min_fraction in enumerate(MIN_CROP_FRACTIONS):
        uses_front = face_index == 1 or random.random() < 0.75
        faces.append(_sample_crop(random, front if uses_front else assets.prints, min_fraction))
    return faces


def _sample_crop(random: Generator, images: Sequence[np.ndarray], min_fraction: float) -> np.ndarray:
    """Return a rotated crop of one of the images, with at least `min_fraction` of each side."""
    image = np.rot90(images[int(random.integers(len(images)))], random.integers(4))
    fractions = random.uniform(min_fraction, 1.15, 2).clip(max=1)
    height, width = (fractions * image.shape[:2]).astype(int)
    top, left = random.integers(np.subtract(image.shape[:2], (height, width)) + 1)
    return np.ascontiguousarray(image[top : top + height, left : left + width])
