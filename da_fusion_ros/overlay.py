"""Draw label images: tinted and outlined masks, and captions that do not overlap."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

type Color = tuple[int, int, int]
type Position = tuple[int, int]
"""x and y in pixels."""

TINT_OPACITY = 0.45
HUE_STEP = 0.618034
"""The inverse golden ratio, which gives consecutive ids distinct hues."""
SATURATIONS = (0.95, 0.7)
"""For even and odd ids."""
IMAGE_SIDE_PER_LINE_PX = 640
"""Lines are one pixel thick for each this many pixels of the longer image side."""
FONT = cv2.FONT_HERSHEY_SIMPLEX
FONT_SCALE = 0.5
CAPTION_FONT_SCALE = 0.4
CAPTION_REFERENCE_AREA_PX = 640 * 480
"""Captions grow in proportion to an image that is larger than this."""
CAPTION_PADDING_PX = 2
CAPTION_SHIFTS = ((0, 0), (0, -0.5), (0, 0.5), (-0.5, 0), (0.5, 0))
"""The offsets from its position at which a caption is tried, as fractions of its size."""
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)


@dataclass(frozen=True)
class Caption:
    """White text on a rectangle that is centred near `position`."""

    position: Position
    variants: Sequence[str]
    """Texts of one or more lines, longest first. The first that overlaps no other caption is drawn."""
    background: Color = BLACK


def get_label_color(label: int) -> Color:
    """Return the RGB colour of an id, in [0, 255]."""
    red, green, blue = colorsys.hsv_to_rgb((label * HUE_STEP) % 1, SATURATIONS[label % 2], 255)
    return round(red), round(green), round(blue)


def get_line_thickness(image: np.ndarray) -> int:
    """Return the thickness in pixels of a thin line on `image`."""
    return max(1, round(max(image.shape[:2]) / IMAGE_SIDE_PER_LINE_PX))


def draw_overlay(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Draw (H, W) uint16 labels and their ids, 0 being background, on a copy of an (H, W, 3) uint8 image."""
    overlay = draw_masks(rgb, labels)
    positions = find_caption_positions(labels)
    draw_captions(overlay, [Caption(position, [str(label)]) for label, position in positions.items()])
    return overlay


def draw_masks(rgb: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a copy of an (H, W, 3) uint8 image in which each of the (H, W) labels but 0 is tinted and outlined."""
    labels = np.ascontiguousarray(labels, np.uint16)
    ids = np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1
    palette = np.zeros((labels.max().item() + 1, 3), np.uint8)
    palette[ids] = np.reshape([get_label_color(label) for label in ids.tolist()], (-1, 3))
    colors = palette.take(labels, axis=0)

    overlay = rgb.copy()
    tinted = cv2.addWeighted(rgb, 1 - TINT_OPACITY, colors, TINT_OPACITY, 0)
    cv2.copyTo(tinted, (labels > 0).view(np.uint8), overlay)
    cv2.copyTo(colors, find_outlines(labels, get_line_thickness(labels)).view(np.uint8), overlay)
    return overlay


def draw_outlines(image: np.ndarray, labels: np.ndarray, color: Color) -> None:
    """Draw a thick line along the inside of each mask of (H, W) labels, or of an (H, W) bool mask."""
    image[find_outlines(labels.astype(np.uint16), 2 * get_line_thickness(image))] = color


def find_outlines(labels: np.ndarray, thickness: int) -> np.ndarray:
    """Return (H, W) bool: the object pixels of uint16 labels that are within `thickness` pixels of another label."""
    kernel = np.ones((2 * thickness + 1, 2 * thickness + 1), np.uint8)
    return (labels > 0) & (cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, kernel) > 0)


def find_caption_positions(labels: np.ndarray) -> dict[int, Position]:
    """Return the position in each of the (H, W) labels that is farthest from its outline.

    A centroid could lie outside the mask. A mask that is thinner than the sampling stride may get no position.
    """
    stride = 2 * get_line_thickness(labels)
    grid_labels = np.ascontiguousarray(labels[::stride, ::stride], np.uint16)
    is_interior = (grid_labels > 0) & ~find_outlines(grid_labels, 1)
    distances = cv2.distanceTransform(np.pad(is_interior, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    max_distances = np.zeros(grid_labels.max().item() + 1, np.float32)
    np.maximum.at(max_distances, grid_labels.ravel(), distances.ravel())
    rows, columns = np.nonzero((distances == max_distances[grid_labels]) & (grid_labels > 0))
    # An elongated mask has a ridge of such positions, whose middle is used.
    ridge_labels = grid_labels[rows, columns]
    order = np.argsort(ridge_labels, kind="stable")
    ids, starts, counts = np.unique(ridge_labels[order], return_index=True, return_counts=True)
    return {
        label: (int(columns[index]) * stride, int(rows[index]) * stride)
        for label, index in zip(ids.tolist(), order[starts + counts // 2], strict=True)
    }


def draw_captions(image: np.ndarray, captions: Sequence[Caption]) -> None:
    """Draw `captions` inside `image`. Earlier ones have priority for space, and are drawn on top."""
    zoom = _get_zoom(image)
    for caption, (text, rectangle) in reversed(list(zip(captions, place_captions(image, captions), strict=True))):
        left, top, right, bottom = rectangle
        cv2.rectangle(image, (left, top), (right - 1, bottom - 1), caption.background, cv2.FILLED)
        padding = round(CAPTION_PADDING_PX * zoom)
        line_height = _measure_text("", zoom)[1] - padding
        for index, line in enumerate(text.split("\n"), 1):
            origin = (left + padding, top + index * line_height - padding // 2)
            cv2.putText(image, line, origin, FONT, CAPTION_FONT_SCALE * zoom, WHITE, round(zoom), cv2.LINE_AA)


def place_captions(image: np.ndarray, captions: Sequence[Caption]) -> list[tuple[str, list[int]]]:
    """Return each caption's text and its rectangle as left, top, right and bottom, the last two exclusive."""
    # Each caption starts with its shortest text, so that an earlier one cannot take all of its space.
    texts = [caption.variants[-1] for caption in captions]
    rectangles = np.array(
        [next(_iter_rectangles(image, caption.position, caption.variants[-1])) for caption in captions]
    )
    for index, caption in enumerate(captions):
        others = np.delete(rectangles, index, 0).T
        options = (
            (text, rectangle)
            for text in caption.variants
            for rectangle in _iter_rectangles(image, caption.position, text)
        )
        for text, (left, top, right, bottom) in options:
            overlaps = (others[0] <= right) & (others[1] <= bottom) & (others[2] >= left) & (others[3] >= top)
            if right <= image.shape[1] and not overlaps.any():
                texts[index] = text
                rectangles[index] = (left, top, right, bottom)
                break
    return list(zip(texts, rectangles.tolist(), strict=True))


def _iter_rectangles(image: np.ndarray, position: Position, text: str) -> Iterator[tuple[int, int, int, int]]:
    """Yield the rectangle of `text` at each of CAPTION_SHIFTS, moved into the image."""
    width, height = _measure_text(text, _get_zoom(image))
    for shift_x, shift_y in CAPTION_SHIFTS:
        left = max(0, min(round(position[0] + (shift_x - 0.5) * width), image.shape[1] - width))
        top = max(0, min(round(position[1] + (shift_y - 0.5) * height), image.shape[0] - height))
        yield left, top, left + width, top + height


def _get_zoom(image: np.ndarray) -> float:
    return max(1, (image.shape[0] * image.shape[1] / CAPTION_REFERENCE_AREA_PX) ** 0.5)


@lru_cache(maxsize=1024)
def _measure_text(text: str, zoom: float) -> tuple[int, int]:
    """Return the width and the height in pixels of a caption, with its padding."""
    lines = text.split("\n")
    padding = round(CAPTION_PADDING_PX * zoom)
    sizes = [cv2.getTextSize(line, FONT, CAPTION_FONT_SCALE * zoom, round(zoom))[0] for line in ("0", *lines)]
    return max(width for width, _ in sizes) + 2 * padding, len(lines) * (sizes[0][1] + padding) + padding
