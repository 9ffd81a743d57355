"""The overlay of a result: masks, pick order, flags, rejected objects, the target with its grasp, and the workspace."""

from __future__ import annotations

import cv2
import numpy as np

from da_fusion_ros.frame import Frame
from da_fusion_ros.geometry.boxes import transform_points
from da_fusion_ros.grasping.grasp import Grasp
from da_fusion_ros.grasping.gripper import get_fingertip_offset
from da_fusion_ros.overlay import (
    BLACK,
    WHITE,
    Caption,
    Color,
    Position,
    draw_captions,
    draw_masks,
    draw_outlines,
    find_caption_positions,
    find_outlines,
    get_line_thickness,
)
from da_fusion_ros.scene.projection import project_points
from da_fusion_ros.scene.rejections import RejectedObject, RejectionReason
from da_fusion_ros.scene.result import FoundObject, Segmentation
from da_fusion_ros.scene.volumes import PosedVolume
from da_fusion_ros.settings import Settings

LEGEND = (
    "A caption gives the rank in the pick order (#), the id and the score. The target has a green caption and a white "
    "outline, and its grasp is yellow. An orange caption has flags: truncated (T), unreliable_depth (U) or low_depth "
    "(L). Rejected objects are hatched, and the workspace is cyan."
)
MAX_DETAILED_OBJECTS = 40
DETAILED_RANK_COUNT = 10
"""With over MAX_DETAILED_OBJECTS, only this many objects and the target get a full caption, so that masks show."""
TARGET_CAPTION_COLOR = (0, 120, 30)
FLAGGED_CAPTION_COLOR = (190, 80, 0)
REJECTED_CAPTION_COLOR = (90, 90, 90)
HATCH_COLOR = (200, 200, 200)
WORKSPACE_COLOR = (0, 230, 255)
GRASP_COLOR = (255, 235, 0)
HATCH_PERIOD_LINES = 8
"""The horizontal distance between the hatching lines of a rejected mask, in line thicknesses."""
CAPTION_CLEARANCE_LINES = 34
"""The target's caption is moved by this many line thicknesses, so that it does not hide the grasp."""
CUP_SEGMENT_COUNT = 24
POINTS_PER_SEGMENT = 12
"""Lens distortion bends a straight segment, so it is drawn through this many points."""
MIN_DRAWN_DEPTH_M = 0.01
MAX_DRAWN_COORDINATE_M = 1000.0
"""It replaces an infinite limit of the workspace."""


def draw_result(result: Segmentation, target: FoundObject | None) -> np.ndarray:
    """Return the (H, W, 3) uint8 RGB overlay of `result`. `target` is usually `result.target`."""
    frame = result.frame
    scene = result._extractor.scene
    image = draw_masks(frame.rgb, result.labels)
    if result.rejected:
        is_rejected = np.isin(np.arange(scene.label_count), [rejected._label for rejected in result.rejected])
        _draw_hatched_masks(image, scene.masks.labels * is_rejected.take(scene.masks.labels))
    for volume in result.workspace:
        draw_volume(image, frame, volume)

    positions = find_caption_positions(scene.masks.labels)

    def get_position(label: int) -> Position:
        row, column = divmod(int(scene.sample_pixels[label, 0]), image.shape[1])
        return positions.get(label, (column, row))

    captions = [_build_summary_caption(result, target)]
    is_crowded = len(result.objects) + len(result.rejected) > MAX_DETAILED_OBJECTS
    for rank, found in enumerate(result.objects, 1):
        if target is not None and found.id == target.id:
            position = _draw_target(image, result, found, get_position(found._label))
            variants = _list_object_texts(found, rank, is_detailed=True)
            captions.insert(0, Caption(position, [f"TARGET\n{variants[0]}", *variants], TARGET_CAPTION_COLOR))
        else:
            variants = _list_object_texts(found, rank, is_detailed=not is_crowded or rank <= DETAILED_RANK_COUNT)
            captions.append(
                Caption(get_position(found._label), variants, FLAGGED_CAPTION_COLOR if found.flags else BLACK)
            )
    for rejected in result.rejected:
        variants = _list_rejection_texts(rejected, is_detailed=not is_crowded)
        captions.append(Caption(get_position(rejected._label), variants, REJECTED_CAPTION_COLOR))
    draw_captions(image, captions)
    return image


def draw_volume(image: np.ndarray, frame: Frame, volume: PosedVolume) -> None:
    """Draw the edges of `volume` on an (H, W, 3) uint8 image of `frame`."""
    _draw_segments(image, frame, _list_volume_edges(volume), WORKSPACE_COLOR, get_line_thickness(image))


def _build_summary_caption(result: Segmentation, target: FoundObject | None) -> Caption:
    count = f"{len(result.objects)} reported, {len(result.rejected)} rejected"
    if result.is_truncated:
        count += ", more in view"
    suffix = "; no target" if result.objects and target is None else ""
    return Caption((0, 0), [result.summary + suffix, count + suffix])


def _list_object_texts(found: FoundObject, rank: int, is_detailed: bool) -> list[str]:
    """Return a caption's variants. The shorter ones abbreviate the flags, and then omit the score and the rank."""
    initials = "".join(flag[0] for flag in found.flags).upper()
    score = f"{found.score:.2f}"
    detailed_texts = [
        "\n".join([f"#{rank} id {found.id}", score, *found.flags]),
        f"#{rank}{initials} id {found.id}\n{score}",
        f"#{rank}{initials}\nid {found.id}\n{score}",
    ]
    short_texts = [f"#{rank}{initials}\nid {found.id}", f"{found.id}{initials}"]
    return detailed_texts + short_texts if is_detailed else short_texts


def _list_rejection_texts(rejected: RejectedObject, is_detailed: bool) -> list[str]:
    value = f"{rejected.value:.3f} m"
    if rejected.reason.is_volume:
        is_compared = rejected.reason in (RejectionReason.REFERENCE, RejectionReason.FLAT)
        value = f"{rejected.value:.0%} {'raised' if is_compared else 'inside'}"
    short_texts = [rejected.reason.value, "x"]
    return [f"rejected\n{rejected.reason}\n{value}", *short_texts] if is_detailed else short_texts


def _draw_hatched_masks(image: np.ndarray, labels: np.ndarray) -> None:
    thickness = get_line_thickness(image)
    rows, columns = np.nonzero(labels > 0)
    line_indices = (rows + columns) // thickness % HATCH_PERIOD_LINES
    for line_index, color in enumerate((BLACK, HATCH_COLOR)):  # One of the two contrasts with any object.
        is_on_line = line_indices == line_index
        image[rows[is_on_line], columns[is_on_line]] = color
    image[find_outlines(labels, thickness)] = HATCH_COLOR


def _draw_target(image: np.ndarray, result: Segmentation, target: FoundObject, position: Position) -> Position:
    """Outline the target and draw its best grasp. Return `position`, moved away from the grasp if there is one."""
    draw_outlines(image, target.mask, WHITE)
    grasps = target.grasps
    if not grasps:
        return position
    thickness = get_line_thickness(image)
    segments = _list_grasp_segments(grasps[0], result._extractor.settings)
    _draw_segments(image, result.frame, segments, BLACK, 4 * thickness)
    _draw_segments(image, result.frame, segments, GRASP_COLOR, 2 * thickness)
    vertices = _project_segments(result.frame, segments[1:])
    if not vertices:
        return position
    left, top, width, height = cv2.boundingRect(np.concatenate(vertices))
    clearance = CAPTION_CLEARANCE_LINES * thickness
    is_room_below = top + height + 2 * clearance < len(image)
    return left + width // 2, top + height + clearance if is_room_below else top - clearance


def _list_grasp_segments(grasp: Grasp, settings: Settings) -> np.ndarray:
    """Return (S, 2, 3) optical-frame segments: the approach path, then the cup's rim or the fingers and the palm."""
    radius = grasp.width / 2
    if settings.gripper == "suction":
        angles = np.linspace(0, 2 * np.pi, CUP_SEGMENT_COUNT + 1)
        outline = radius * np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
        base_z = 0.0
    else:
        tip_z = get_fingertip_offset(settings)
        base_z = tip_z - settings.finger_length
        outline = np.array([(0, -radius, tip_z), (0, -radius, base_z), (0, radius, base_z), (0, radius, tip_z)])
    approach = np.array([[(0, 0, base_z), (0, 0, base_z - settings.pregrasp_distance)]])
    return transform_points(grasp.pose, np.concatenate([approach, np.stack([outline[:-1], outline[1:]], 1)]))


def _list_volume_edges(volume: PosedVolume) -> np.ndarray:
    """Return the (E, 2, 3) optical-frame edges in which two finite faces meet."""
    corners = volume.local_corners
    edges = [
        corners[[index, index | bit]]
        for axis, bit in enumerate((4, 2, 1))
        for index in range(len(corners))
        if not index & bit and np.isfinite(np.delete(corners[index], axis)).all()
    ]
    finite_edges = np.reshape(edges, (-1, 2, 3)).clip(-MAX_DRAWN_COORDINATE_M, MAX_DRAWN_COORDINATE_M)
    return transform_points(np.linalg.inv(volume.pose), finite_edges)


def _draw_segments(image: np.ndarray, frame: Frame, segments: np.ndarray, color: Color, thickness: int) -> None:
    cv2.polylines(image, _project_segments(frame, segments), False, color, thickness, cv2.LINE_AA)


def _project_segments(frame: Frame, segments: np.ndarray) -> list[np.ndarray]:
    """Return a polyline of (K, 2) int32 pixels for the visible part of each of (S, 2, 3) optical-frame segments."""
    width = frame.depth.shape[1]
    starts, ends = _clip_segments_to_view(frame, segments).transpose(1, 0, 2)
    fractions = np.linspace(0, 1, 2 if frame.intrinsics.is_pinhole else POINTS_PER_SEGMENT)
    start_rays = starts[:, None, :2] / starts[:, None, 2:]
    end_rays = ends[:, None, :2] / ends[:, None, 2:]
    rays = start_rays + fractions[:, None] * (end_rays - start_rays)
    pixels, in_view = project_points(frame, rays[..., 0], rays[..., 1])
    vertices = np.stack([pixels % width, pixels // width], 2).astype(np.int32)
    return [polyline[is_visible] for polyline, is_visible in zip(vertices, in_view, strict=True) if is_visible.any()]


def _clip_segments_to_view(frame: Frame, segments: np.ndarray) -> np.ndarray:
    """Return the parts of (S, 2, 3) segments that are inside the camera's viewing frustum."""
    height, width = frame.depth.shape
    rays_x, rays_y = frame.intrinsics.get_rays(width, height)
    normals = np.array(
        [
            (0, 0, 1),
            (1, 0, -rays_x[:, 0].min()),
            (-1, 0, rays_x[:, -1].max()),
            (0, 1, -rays_y[0].min()),
            (0, -1, rays_y[-1].max()),
        ]
    )
    for normal, offset in zip(normals, (MIN_DRAWN_DEPTH_M, 0, 0, 0, 0), strict=True):
        distances = segments @ normal - offset
        is_kept = (distances > 0).any(1)
        segments = segments[is_kept]
        distances = distances[is_kept]
        indices, outer_ends = np.nonzero(distances < 0)
        fractions = distances[indices, 0] / (distances[indices, 0] - distances[indices, 1])
        starts = segments[indices, 0]
        segments[indices, outer_ends] = starts + fractions[:, None] * (segments[indices, 1] - starts)
    return segments
