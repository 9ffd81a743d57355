"""Procedural textures: package prints, patterns, grains and worn surfaces, with crops of public-domain photographs.

Textures are (SIZE, SIZE, 3) uint8 RGB images. A `*_CDF` constant is a cumulative probability: a uniform selector
chooses the first alternative of its group whose constant it is below.
"""

from functools import cache

import cv2
import numpy as np
from numpy.random import Generator
from skimage import data

SIZE = 256
"""Side of a texture in pixels."""
MIN_MIPMAP_SIDE_PX = 8
PHOTOS = ("astronaut", "coffee", "chelsea", "rocket", "immunohistochemistry", "retina", "hubble_deep_field", "camera")
GRAINS = ("brick", "grass", "gravel")
MAX_CROP_SIDE_PX = 600
ORIGINAL_CHANNEL_ORDER_PROBABILITY = 0.5
LETTERS = np.array(list("ABCDEFGHIKLMNOPRSTUVWZaaabcdeeefghiiklmnnooprrssttuvwy  0123%&"))
FONT_COUNT = 8
STENCIL_THRESHOLD = 110

# Colours. The remainder has a hue from red to yellow.
WHITE_CDF = 0.18
BLACK_CDF = 0.27
GRAY_CDF = 0.36
ANY_HUE_CDF = 0.78
WHITE_LEVEL_RANGE = (205, 250)
BLACK_LEVEL_RANGE = (12, 50)
GRAY_LEVEL_RANGE = (50, 205)
FULL_HUE_RANGE = (0, 180)
WARM_HUE_RANGE = (0, 32)

# Decorations of a package face. The remainder is a headline.
BAND_CDF = 0.12
POLYGON_CDF = 0.2
ELLIPSE_CDF = 0.32
PHOTO_INSET_CDF = 0.5
BARCODE_CDF = 0.54
SMALL_PRINT_CDF = 0.58
PARAGRAPH_CDF = 0.72
RECTANGULAR_INSET_PROBABILITY = 0.4
LABEL_PAPER_LEVEL = 240
LABEL_INK_LEVEL = 30
LABEL_INK_FRACTION = 0.4

PRIMARY_BACKGROUND_PROBABILITY = 0.72
IMAGE_BACKGROUND_PROBABILITY = 0.2
PHOTO_BACKGROUND_PROBABILITY = 0.6
"""That an image background is a photograph and not a pattern."""
BORDER_GAINS = (0, 0, 0.6, 1.4)
"""Brightness of a package face's border relative to its background; 0 is no border."""
CARDBOARD_RGB = (190, 150, 105)

# Patterns. The remainder is scattered ellipses.
CHECKERBOARD_CDF = 0.1
MOSAIC_CDF = 0.3
STRIPES_CDF = 0.45
PHOTO_PATTERN_CDF = 0.6
DOTS_CDF = 0.75
PHOTO_OVERLAY_PROBABILITY = 0.5
PHOTO_OVERLAY_OPACITY = 0.25

# Grains. The remainder is a photograph from GRAINS.
DIRECTIONAL_GRAIN_CDF = 0.4
ISOTROPIC_GRAIN_CDF = 0.85
GRAIN_OCTAVE_CELL_COUNTS = (4, 12, 40, 140)
GRAIN_MEAN_LEVEL = 215
GRAIN_CHANNEL_GAINS = (0.8, 1, 1.2)
TILED_GRAIN_PROBABILITY = 0.2
WEAR_PROBABILITY = 0.35

# Wear marks. The remainder is text.
OBLIQUE_SCRATCH_CDF = 0.2
AXIS_ALIGNED_SCRATCH_CDF = 0.4
SPOT_CDF = 0.8
STICKER_CDF = 0.9
COLORED_MARK_PROBABILITY = 0.3
MARK_GRAY_LEVELS = (20, 90, 255)


@cache
def _load_photo(name: str) -> np.ndarray:
    image = getattr(data, name)()
    return image if image.ndim == 3 else np.dstack([image] * 3)


def _sample_integers(random: Generator, low: int, high: int, count: int) -> list[int]:
    return random.integers(low, high, count).tolist()


def _sample_neutral_color(random: Generator, level_range: tuple[int, int]) -> np.ndarray:
    level = random.uniform(*level_range)
    return np.clip(level * random.normal(1, 0.035, 3), 0, 255)


def _sample_chromatic_color(random: Generator, hue_range: tuple[int, int]) -> np.ndarray:
    hue = random.uniform(*hue_range)
    saturation = 255 * random.uniform(0.03, 1) ** 0.6
    value = 255 * random.uniform(0.05, 1) ** 0.45
    hsv = np.array([[[hue, saturation, value]]], np.uint8)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0, 0].astype(float)


def sample_color(random: Generator) -> np.ndarray:
    """Return a (3,) float RGB colour in [0, 255]: white, black, grey or chromatic."""
    selector = random.random()
    if selector < WHITE_CDF:
        return _sample_neutral_color(random, WHITE_LEVEL_RANGE)
    if selector < BLACK_CDF:
        return _sample_neutral_color(random, BLACK_LEVEL_RANGE)
    if selector < GRAY_CDF:
        return _sample_neutral_color(random, GRAY_LEVEL_RANGE)
    return _sample_chromatic_color(random, FULL_HUE_RANGE if selector < ANY_HUE_CDF else WARM_HUE_RANGE)


def generate_noise(random: Generator, rows: int, columns: int) -> np.ndarray:
    """Return (SIZE, SIZE) float32 noise, interpolated from `rows` x `columns` standard normal values."""
    coarse_noise = random.standard_normal((rows, columns), np.float32)
    return cv2.resize(coarse_noise, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def sample_photo_crop(
    random: Generator, width: int = SIZE, height: int = SIZE, names: tuple[str, ...] = PHOTOS
) -> np.ndarray:
    """Return a (height, width, 3) uint8 crop of one of the scikit-image photographs in `names`."""
    photo = _load_photo(names[random.integers(len(names))])
    side_px = int(random.uniform(0.2, 1) * min(*photo.shape[:2], MAX_CROP_SIDE_PX))
    top = random.integers(photo.shape[0] - side_px + 1)
    left = random.integers(photo.shape[1] - side_px + 1)
    crop = cv2.resize(photo[top : top + side_px, left : left + side_px], (width, height))
    if random.random() < ORIGINAL_CHANNEL_ORDER_PROBABILITY:
        return crop
    return np.ascontiguousarray(crop[..., random.permutation(3)])


def _draw_text(
    image: np.ndarray, random: Generator, x: int, y: int, height_px: int, color: list[float], letter_count: int
) -> None:
    """Draw one line of random letters. Font sizes differ between OpenCV releases, so it is resized to `height_px`."""
    stencil: np.ndarray = np.zeros((40, 20 * letter_count), np.uint8)
    text = "".join(random.choice(LETTERS, letter_count))
    font = int(random.integers(FONT_COUNT))
    thickness_px = int(random.integers(1, 4))
    cv2.putText(stencil, text, (2, 30), font, 1, (255,), thickness_px)
    stencil = cv2.dilate(stencil, np.ones(_sample_integers(random, 1, 5, 2), np.uint8))
    letter_aspect = random.uniform(0.35, 0.7)
    width_px = max(2, int(height_px * letter_count * letter_aspect))
    stencil = cv2.resize(stencil, (width_px, height_px))
    region = image[y : y + height_px, x : x + width_px]
    region[stencil[: region.shape[0], : region.shape[1]] > STENCIL_THRESHOLD] = color


def _draw_photo_inset(region: np.ndarray, random: Generator) -> None:
    """Fill `region`, or the ellipse inscribed in it, with a photograph."""
    height, width = region.shape[:2]
    is_rectangular = random.random() < RECTANGULAR_INSET_PROBABILITY
    mask = np.full((height, width), is_rectangular, np.uint8)
    half_size = (width // 2, height // 2)
    cv2.ellipse(mask, half_size, half_size, 0, 0, 360, (1,), -1)
    cv2.copyTo(sample_photo_crop(random, width, height), mask, region)


def _draw_label(region: np.ndarray, random: Generator, is_barcode: bool) -> None:
    """Fill `region` with a white label that has small print or a bar code."""
    region[:] = LABEL_PAPER_LEVEL
    content = region[4:-4, 4:-4]
    noise_shape = content.shape[1:2] if is_barcode else content.shape[:2]
    is_ink = random.random(noise_shape) < LABEL_INK_FRACTION
    content[np.broadcast_to(is_ink, content.shape[:2])] = LABEL_INK_LEVEL


def _draw_decorations(image: np.ndarray, random: Generator, palette: list[np.ndarray], count: int) -> None:
    """Draw `count` shapes, photographs, labels and texts in the colours of `palette`."""
    for selector in random.random(count):
        color, outline_color = (palette[index].tolist() for index in _sample_integers(random, 0, len(palette), 2))
        x, y = _sample_integers(random, 0, SIZE - 50, 2)
        width, height = _sample_integers(random, 14, 170, 2)
        if selector < BAND_CDF:
            cv2.rectangle(image, (0, y), (SIZE, y + height // 2), color, -1)
        elif selector < POLYGON_CDF:
            corners = random.integers(-80, SIZE + 80, (4, 2)).astype(np.int32)
            cv2.fillPoly(image, [corners], color)
        elif selector < ELLIPSE_CDF:
            center = (x + 25, y + 25)
            axes = (width // 2, height // 3)
            angle_deg = random.uniform(0, 180)
            cv2.ellipse(image, center, axes, angle_deg, 0, 360, color, -1)
            cv2.ellipse(image, center, axes, angle_deg, 0, 360, outline_color, 3)
        elif selector < PHOTO_INSET_CDF:
            _draw_photo_inset(image[y : y + height + 20, x // 2 : x // 2 + width + 20], random)
        elif selector < SMALL_PRINT_CDF:
            region = image[y : y + height // 2 + 10, x : x + width // 2 + 20]
            _draw_label(region, random, is_barcode=selector < BARCODE_CDF)
        elif selector < PARAGRAPH_CDF:
            line_height_px = int(random.integers(7, 15))
            for row in range(y, min(y + height // 2, SIZE - line_height_px), line_height_px):
                _draw_text(image, random, x // 2, row, line_height_px, color, letter_count=6 + width // 8)
        else:
            line_height_px = int(random.integers(20, 80))
            _draw_text(image, random, x // 3, y, line_height_px, color, letter_count=int(random.integers(4, 11)))


def _generate_package_background(random: Generator, base_color: np.ndarray, gradient_color: np.ndarray) -> np.ndarray:
    """Return a colour gradient, a photograph or a pattern."""
    blend = np.clip(generate_noise(random, 2, 2) * random.uniform(0, 0.6), 0, 1)[..., None]
    if random.random() >= IMAGE_BACKGROUND_PROBABILITY:
        return (base_color + blend * (gradient_color - base_color)).astype(np.uint8)
    if random.random() < PHOTO_BACKGROUND_PROBABILITY:
        return sample_photo_crop(random)
    return generate_pattern(random)


def generate_package_faces(random: Generator) -> list[np.ndarray]:
    """Return the side, front and top textures of one printed package."""
    palette = [sample_color(random) for _ in range(5)] + [np.full(3, 240.0)]
    border_gain = random.choice(BORDER_GAINS)
    decoration_counts = (random.integers(1, 9), random.integers(3, 16), random.integers(0, 8))
    faces = []
    for decoration_count in decoration_counts:
        has_primary_color = random.random() < PRIMARY_BACKGROUND_PROBABILITY
        base_color = palette[0] if has_primary_color else palette[random.integers(len(palette))]
        face = _generate_package_background(random, base_color, palette[1])
        _draw_decorations(face, random, palette, int(decoration_count))
        if border_gain > 0:
            border_color = np.clip(base_color * border_gain + 20, 0, 255).tolist()
            cv2.rectangle(face, (0, 0), (SIZE - 1, SIZE - 1), border_color, 3)
        faces.append(face)
    return faces


def _generate_dots(random: Generator, palette: np.ndarray, row_count: int) -> np.ndarray:
    image = np.full((SIZE, SIZE, 3), palette[0])
    radius_px = max(1, int(random.uniform(0.1, 0.4) * SIZE / row_count))
    cell_indices = np.indices((row_count, row_count)).reshape(2, -1).T
    centers_px = ((cell_indices + 0.5) * SIZE / row_count).astype(int)
    for y, x in centers_px.tolist():
        cv2.circle(image, (x, y), radius_px, palette[1].tolist(), -1)
    return image


def _generate_ellipses(random: Generator, palette: np.ndarray, ellipse_count: int) -> np.ndarray:
    image = np.full((SIZE, SIZE, 3), palette[0])
    radii_px = (3 / random.uniform(0.05, 1, ellipse_count)).astype(int)
    for radius_px in sorted(radii_px.tolist(), reverse=True):
        color = palette[random.integers(len(palette))].tolist()
        center = _sample_integers(random, 0, SIZE, 2)
        angle_deg = random.uniform(0, 180)
        cv2.ellipse(image, center, (radius_px, radius_px // 2 + 1), angle_deg, 0, 360, color, -1)
    return image


def generate_pattern(random: Generator) -> np.ndarray:
    """Return a texture of checks, a mosaic, stripes, a photograph, dots or scattered ellipses."""
    selector = random.random()
    palette = np.array([sample_color(random) for _ in range(random.integers(2, 12))], np.uint8)
    row_count, column_count = _sample_integers(random, 2, 20, 2)
    if selector < STRIPES_CDF:
        grid_shape = (row_count, column_count) if selector < MOSAIC_CDF else (row_count, 1)
        color_indices = random.integers(len(palette), size=grid_shape)
        if selector < CHECKERBOARD_CDF:
            color_indices = np.indices((row_count, row_count)).sum(0) % 2
        image = cv2.resize(palette[color_indices], (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)
        if random.random() < PHOTO_OVERLAY_PROBABILITY:
            photo = sample_photo_crop(random)
            return cv2.addWeighted(image, 1 - PHOTO_OVERLAY_OPACITY, photo, PHOTO_OVERLAY_OPACITY, 0)
        return image
    if selector < PHOTO_PATTERN_CDF:
        return sample_photo_crop(random)
    if selector < DOTS_CDF:
        return _generate_dots(random, palette, row_count)
    return _generate_ellipses(random, palette, ellipse_count=row_count * 12)


def _add_tiles(variation: np.ndarray, random: Generator) -> np.ndarray:
    """Return the (SIZE, SIZE) brightness `variation` with an offset for each tile, and dark seams."""
    tile_offsets = random.standard_normal(_sample_integers(random, 1, 12, 2), np.float32)
    offsets = cv2.resize(tile_offsets, (SIZE, SIZE), interpolation=cv2.INTER_NEAREST)
    is_seam = cv2.morphologyEx(offsets, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
    tile_contrast = random.random()
    seam_contrast = random.uniform(0, 6)
    return variation + offsets * tile_contrast - np.where(is_seam, seam_contrast, 0.0)


def generate_grain(random: Generator) -> np.ndarray:
    """Return a light texture for tinting: wood, brushed metal, stone, cloth, planks or tiles, possibly worn."""
    selector = random.random()
    contrast = random.uniform(0.1, 0.5) ** 2
    if selector < DIRECTIONAL_GRAIN_CDF:
        variation = 0.6 * generate_noise(random, int(random.integers(20, 200)), 4)
        ring_phase = generate_noise(random, int(random.integers(3, 12)), 2) * random.uniform(2, 12)
        variation += 0.6 * np.sin(ring_phase)
    elif selector < ISOTROPIC_GRAIN_CDF:
        variation = np.zeros((SIZE, SIZE))
        for cell_count in GRAIN_OCTAVE_CELL_COUNTS:
            variation += random.random() * generate_noise(random, cell_count, cell_count)
    else:
        variation = (sample_photo_crop(random, names=GRAINS)[..., 0] - 120.0) / 35
    if random.random() < TILED_GRAIN_PROBABILITY:
        variation = _add_tiles(variation, random)
    gain = 1 + contrast * variation[..., None] * GRAIN_CHANNEL_GAINS
    image = np.clip(GRAIN_MEAN_LEVEL * gain, 0, 255).astype(np.uint8)
    return _add_wear(image, random) if random.random() < WEAR_PROBABILITY else image


def _add_wear(image: np.ndarray, random: Generator) -> np.ndarray:
    """Return `image` with translucent scratches, spots, stickers and text."""
    marked = image.copy()
    for selector in random.random(random.integers(1, 14)):
        if random.random() < COLORED_MARK_PROBABILITY:
            color = sample_color(random).tolist()
        else:
            color = [random.choice(MARK_GRAY_LEVELS).item()] * 3
        start_px = random.integers(0, SIZE - 20, 2)
        if selector < AXIS_ALIGNED_SCRATCH_CDF:
            offset_px = random.normal(0, 70, 2)
            if selector >= OBLIQUE_SCRATCH_CDF:
                axis = np.eye(2)[random.integers(2)]
                offset_px *= axis * 3
            end_px = (start_px + offset_px).astype(int)
            thickness_px = int(random.choice([1, 1, 2, 8]))
            cv2.line(marked, start_px.tolist(), end_px.tolist(), color, thickness_px)
        elif selector < SPOT_CDF:
            radius_px = int(random.integers(1, 6))
            cv2.circle(marked, start_px.tolist(), radius_px, color, -1)
        elif selector < STICKER_CDF:
            end_px = start_px + random.integers(4, 40, 2)
            cv2.rectangle(marked, start_px.tolist(), end_px.tolist(), color, -1)
        else:
            x, y = start_px.tolist()
            _draw_text(marked, random, x, y, int(random.integers(6, 20)), color, letter_count=6)
    opacity = random.uniform(0.15, 1)
    return cv2.addWeighted(marked, opacity, image, 1 - opacity, 0)


def generate_carton_faces(random: Generator) -> list[np.ndarray]:
    """Return the side, front and taped top textures of a cardboard box."""
    base_color = np.array(CARDBOARD_RGB) * random.uniform(0.7, 1.2) * random.normal(1, 0.04, 3)
    faces = []
    for _ in range(3):
        corrugation = 3 * generate_noise(random, 60, 8)[..., None]
        faces.append(np.clip(base_color + corrugation, 0, 255).astype(np.uint8))

    top_face = faces[2]
    seam_row = SIZE // 2
    tape_half_width_px = int(random.integers(10, 40))
    tape_color = (base_color * random.uniform(0.7, 1.1)).tolist()
    cv2.rectangle(top_face, (0, seam_row - tape_half_width_px), (SIZE, seam_row + tape_half_width_px), tape_color, -1)
    seam_color = (base_color * random.uniform(0.3, 0.9)).tolist()
    cv2.line(top_face, (0, seam_row), (SIZE, seam_row), seam_color, 2)

    palette = [base_color * 0.25, np.full(3, 235.0)]
    for face in faces:
        _draw_decorations(face, random, palette, int(random.integers(4)))
    return faces


def build_mipmap(image: np.ndarray) -> np.ndarray:
    """Return a (1.5 * SIZE, SIZE, 3) uint8 atlas: level 0 on top, and the smaller levels side by side below it."""
    atlas = np.zeros((SIZE * 3 // 2, SIZE, 3), np.uint8)
    level_image = cv2.resize(image, (SIZE, SIZE), interpolation=cv2.INTER_AREA)
    atlas[:SIZE] = level_image
    while len(level_image) > MIN_MIPMAP_SIDE_PX:
        level_image = cv2.resize(level_image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        side_px = len(level_image)
        atlas[SIZE : SIZE + side_px, SIZE - 2 * side_px : SIZE - side_px] = level_image
    return atlas
