"""Blocks of identical products, packed side by side with coplanar faces, as in a warehouse tote."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from da_fusion_ros.synth.mesh import Mesh, build_rotation
from da_fusion_ros.synth.pile import Pile

MAX_PRODUCT_COUNT = 70
MAX_BLOCK_COUNT = 6
MAX_ATTEMPT_COUNT = 24
MAX_CELLS_PER_SIDE = 8
MAX_STACK_HEIGHT_M = 0.2
WALL_CLEARANCE_M = 0.006
MIN_GAP_M = 0.0002
MAX_EXTRA_GAP_M = 0.003
MAX_BLOCK_OFFSET_M = 0.07
TILT_STD_RAD = 0.015
POSITION_STD_M = 0.002
ROW_SHIFT_STD_M = 0.008


class Block(NamedTuple):
    product: Mesh
    """Centred and axis-aligned."""
    low: np.ndarray
    """(2,) the corner with the lowest x and y."""
    pitch: np.ndarray
    """(2,) the distance between neighbouring products."""
    grid: np.ndarray
    """(2,) the number of products along x and y."""
    layer_count: int

    @property
    def high(self) -> np.ndarray:
        return self.low + self.grid * self.pitch

    @property
    def product_count(self) -> int:
        return int(self.grid.prod()) * self.layer_count

    def overlaps(self, other: "Block") -> bool:
        return bool((self.low < other.high - 1e-6).all() and (self.high > other.low + 1e-6).all())


def arrange_blocks(pile: Pile, sample_product: Callable[[], Mesh]) -> None:
    """Add up to MAX_BLOCK_COUNT blocks to the pile. `sample_product` returns a centred, axis-aligned mesh."""
    random = pile.random
    half_extent = pile.extent if pile.walled else pile.extent * random.uniform(0.7, 1, 2)
    block_count = random.integers(1, MAX_BLOCK_COUNT + 1)
    blocks: list[Block] = []
    product = sample_product()
    for _ in range(MAX_ATTEMPT_COUNT):
        if len(blocks) == block_count:
            break
        product = sample_product() if random.random() < 0.65 else product.transformed(0, build_rotation(z=np.pi / 2))
        block = _propose_block(random, product, blocks, half_extent - WALL_CLEARANCE_M, pile.ceiling)
        if block is not None:
            blocks.append(block)
    half_turn = build_rotation(z=np.pi * random.integers(2))
    for block in blocks:
        for mesh in _place_products(random, block):
            pile.add(mesh.transformed(0, half_turn))


def _propose_block(
    random: Generator, product: Mesh, blocks: list[Block], half_extent: np.ndarray, ceiling: float
) -> Block | None:
    """Return a block in a corner of the container or beside another block, or None if it does not fit."""
    size = product.compute_size()
    pitch = size[:2] + MIN_GAP_M + MAX_EXTRA_GAP_M * random.random() ** 2
    corners = [-half_extent]
    for other in blocks:
        corners += [np.array([other.high[0], other.low[1]]), np.array([other.low[0], other.high[1]])]
    offset = np.where(random.random(2) < 0.35, random.uniform(0, MAX_BLOCK_OFFSET_M, 2), 0)
    low = corners[random.integers(len(corners))] + offset
    capacity = ((half_extent - low) // pitch).astype(int)
    grid = np.minimum(random.integers(1, MAX_CELLS_PER_SIDE + 1, 2), capacity)
    if grid.min() < 1 or size[2] > ceiling:
        return None
    max_layer_count = max(1, int(min(ceiling, MAX_STACK_HEIGHT_M) // size[2]))
    layer_count = min(int(random.choice([1, 2, 3], p=[0.6, 0.32, 0.08])), max_layer_count)
    block = Block(product, low, pitch, grid, layer_count)
    if sum(other.product_count for other in [*blocks, block]) > MAX_PRODUCT_COUNT:
        return None
    return None if any(map(block.overlaps, blocks)) else block


def _place_products(random: Generator, block: Block) -> Iterator[Mesh]:
    """Yield the block's products, slightly misaligned, with some flipped and some missing."""
    flip_probability = random.choice([0, 0, 0.2, 0.5])
    removal_probability = random.choice([0, 0, 0.1, 0.3])
    jitter = random.uniform(0.1, 1) ** 2
    height = block.product.compute_size()[2]
    # A product can slide along an axis on which it has no neighbour.
    position_std = POSITION_STD_M * jitter * np.append(np.where(block.grid == 1, 2, 0.4), 0.4)
    row_shifts = random.normal(0, ROW_SHIFT_STD_M * random.choice([0, 0, 1]) * jitter, block.grid[1])
    for column, row in np.ndindex(*block.grid):
        for layer in range(block.layer_count):
            if random.random() < removal_probability:
                break
            roll = np.pi if random.random() < flip_probability / 2 else 0
            yaw = np.pi if random.random() < flip_probability else 0
            tilt = build_rotation(*random.normal(0, TILT_STD_RAD * jitter, 3))
            x, y = block.low + (np.array([column, row]) + 0.5) * block.pitch
            center = np.array([x + row_shifts[row], y, (layer + 0.5) * height + 0.001])
            rotation = tilt @ build_rotation(x=roll) @ build_rotation(z=yaw)
            yield block.product.transformed(center + random.normal(0, position_std), rotation)
