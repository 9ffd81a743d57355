"""Every setting, declared once. Command-line options, ROS parameters and the reference page are derived from it.

A setting is a bool, an int, a float or a str. Declare more in a frozen dataclass that derives from `SettingsGroup`.
"""

from __future__ import annotations

import argparse
import math
import numbers
import re
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from da_fusion_ros.errors import InputError

_ACCEPTED_TYPES: dict[type, type] = {bool: bool, int: numbers.Integral, float: numbers.Real, str: str}
MIN_MILLIMETER_BOX_SIDE = 10.0
"""A box with a shorter side is in metres, wherever it lies in its frame."""
MILLIMETER_LIMIT_RANGE = (20.0, 9999.0)
"""The magnitudes, exclusive, of box limits that indicate millimetres."""
OPEN_LIMITS = (50.0, 99.0, 100.0, 999.0, 1000.0)
"""Magnitudes in that range that commonly stand for no limit."""
VOLUME_FORMAT = "[FRAME] XMIN XMAX YMIN YMAX ZMIN ZMAX [at X Y Z QX QY QZ QW] [taper DEGREES]"
QUATERNION_LENGTH_TOLERANCE = 0.01
MAX_VOLUME_DISTANCE_M = 50.0
"""A box whose origin is farther from that of its frame is taken to be in millimetres."""
MAX_TAPER_DEG = 40.0
MAX_ROBOT_MARGIN_M = 0.06
URDF_SUFFIXES = (".urdf", ".xml", ".xacro")


@dataclass(frozen=True)
class Setting:
    """One declaration. Its type is that of its default."""

    name: str
    default: Any
    description: str
    range: tuple[float, float] | None = None
    """Inclusive."""
    choices: tuple[str, ...] = ()
    live: bool = True
    """Whether it may change at run time."""

    def validate(self, value: Any) -> Any:
        """Return `value` converted to this setting's type. Raise InputError for a wrong type, range or choice."""
        value_type = type(self.default)
        if not isinstance(value, _ACCEPTED_TYPES[value_type]) or isinstance(value, bool) != (value_type is bool):
            raise InputError(f"{self.name} must be of type {value_type.__name__}, not {value!r}")
        value = value_type(value)
        if self.range and not self.range[0] <= value <= self.range[1]:
            raise InputError(f"{self.name} must be between {self.range[0]} and {self.range[1]}, not {value}")
        if self.choices and value not in self.choices:
            raise InputError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}")
        return value


def declare_setting[T: (bool, int, float, str)](
    default: T,
    description: str,
    range: tuple[float, float] | None = None,
    choices: tuple[str, ...] = (),
    live: bool = True,
) -> T:
    """Declare a field of a `SettingsGroup` dataclass."""
    metadata = {"description": description, "range": range, "choices": choices, "live": live}
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class SettingsGroup:
    """A group of settings that is validated on construction."""

    def __post_init__(self) -> None:
        for setting in self.get_declarations():
            object.__setattr__(self, setting.name, setting.validate(getattr(self, setting.name)))

    @classmethod
    def get_declarations(cls) -> list[Setting]:
        """Return the settings in declaration order, inherited ones first."""
        return [
            Setting(dataclass_field.name, dataclass_field.default, **dataclass_field.metadata)
            for dataclass_field in fields(cls)
        ]

    @classmethod
    def add_options(cls, parser: argparse.ArgumentParser, only: Collection[str] | None = None) -> None:
        """Add an option for each setting, or for those in `only`. `from_options` reads their values.

        Groups that declare the same setting share its option.
        """
        group = parser.add_argument_group("settings")
        for setting in cls.get_declarations():
            if only is not None and setting.name not in only:
                continue
            if parser.get_default(setting.name) is not None:
                continue
            value_type = type(setting.default)
            parsing: dict[str, Any]
            if value_type is bool:
                parsing = {"action": argparse.BooleanOptionalAction}
            else:
                parsing = {"type": value_type, "choices": setting.choices or None}
            group.add_argument(
                "--" + setting.name.replace("_", "-"),
                default=setting.default,
                help=f"{setting.description} (default: {setting.default!r})".replace("%", "%%"),
                **parsing,
            )

    @classmethod
    def from_options(cls, options: object) -> Self:
        """Build from the attributes of `options`: an `argparse.Namespace` or another group."""
        return cls(
            **{
                dataclass_field.name: getattr(options, dataclass_field.name, dataclass_field.default)
                for dataclass_field in fields(cls)
            }
        )

    def with_changes(self, **changes: Any) -> Self:
        """Return a copy with `changes` applied. Raise InputError for a setting that is unknown or not `live`."""
        declarations = {setting.name: setting for setting in self.get_declarations()}
        for name, value in changes.items():
            if name not in declarations:
                raise InputError(f"there is no setting {name!r}; the settings are {', '.join(declarations)}")
            if not declarations[name].live and value != getattr(self, name):
                raise InputError(f"{name} can only be set at start-up")
        return replace(self, **changes)


@dataclass(frozen=True)
class Volume:
    """A box in `frame`, in metres. An empty `frame` is the camera's optical frame."""

    frame: str
    min_corner: tuple[float, ...]
    max_corner: tuple[float, ...]
    origin: tuple[float, ...] = ()
    """The pose in `frame` of the axes that the corners refer to, as (x, y, z, qx, qy, qz, qw); empty for its own."""
    taper: float = 0.0
    """The outward lean of the four side faces, in degrees. The x and y limits hold at the lowest z."""

    def __str__(self) -> str:
        limits = [limit for pair in zip(self.min_corner, self.max_corner, strict=True) for limit in pair]
        tokens = [self.frame, *(f"{limit:z.4f}" for limit in limits)]
        if self.origin:
            tokens += ["at", *(f"{value:z.5f}" for value in self.origin)]
        if self.taper:
            tokens.append(f"taper {self.taper:.1f}")
        return " ".join(tokens).strip()

    @classmethod
    def parse(cls, text: str, name: str) -> list[Volume]:
        """Parse the setting `name`: boxes in VOLUME_FORMAT, separated by semicolons."""
        volumes = []
        for volume_text in filter(str.strip, text.split(";")):
            box_text, *clauses = re.split(r"(?<=[\s,])(at|taper)(?=\s|$)", volume_text.strip())
            requirement = f"{name} must be '[FRAME] XMIN XMAX YMIN YMAX ZMIN ZMAX'"
            frame, limits = _parse_frame_and_numbers(box_text, 6, requirement)
            for axis, minimum, maximum in zip("xyz", limits[::2], limits[1::2], strict=True):
                if minimum >= maximum:
                    raise InputError(f"{name} is empty: {axis} runs from {minimum} to {maximum}")
            volume = cls(frame, limits[::2], limits[1::2])
            if volume._is_in_millimeters():
                in_meters = " ".join([frame, *(f"{limit / 1000:g}" for limit in limits)]).strip()
                raise InputError(
                    f"{name} {box_text.strip()!r} seems to be in millimetres; give it in metres, {in_meters!r}, "
                    "with inf or -inf for an open side"
                )
            for keyword, clause in zip(clauses[::2], clauses[1::2], strict=True):
                volume = volume._apply_clause(keyword, clause, name)
            volumes.append(volume)
        return volumes

    def _apply_clause(self, keyword: str, text: str, name: str) -> Volume:
        """Return a copy with the values that follow `at` or `taper`."""
        requirement = f"in {name}, {keyword} must be used as in '{VOLUME_FORMAT}'"
        frame, values = _parse_frame_and_numbers(text, 7 if keyword == "at" else 1, requirement)
        if frame:
            raise InputError(f"{requirement}, not {text.strip()!r}")
        if keyword == "taper":
            if not 0 <= values[0] <= MAX_TAPER_DEG:
                raise InputError(f"{name}'s taper must be between 0 and {MAX_TAPER_DEG:g} degrees, not {values[0]:g}")
            if not all(map(math.isfinite, (*self.min_corner, *self.max_corner))):
                raise InputError(f"{name} has a taper, so all of its limits must be finite")
            return replace(self, taper=values[0])
        distance = math.hypot(*values[:3])
        if distance > MAX_VOLUME_DISTANCE_M:
            raise InputError(f"{name} is {distance:.0f} m from its frame's origin; give its position in metres")
        length = math.hypot(*values[3:])
        if abs(length - 1) > QUATERNION_LENGTH_TOLERANCE:
            raise InputError(f"{name}'s quaternion must have length 1, not {length:.3g}")
        return replace(self, origin=values)

    def _is_in_millimeters(self) -> bool:
        """Return whether every side is implausibly long, and some limit is large but does not stand for no limit."""
        sides = [maximum - minimum for minimum, maximum in zip(self.min_corner, self.max_corner, strict=True)]
        outward_limits = [*(-minimum for minimum in self.min_corner), *self.max_corner]
        if min(sides) < MIN_MILLIMETER_BOX_SIDE or any(0 < abs(limit) < 1 for limit in outward_limits):
            return False
        lowest, highest = MILLIMETER_LIMIT_RANGE
        return any(lowest < abs(limit) < highest and limit not in OPEN_LIMITS for limit in outward_limits)


@dataclass(frozen=True)
class Direction:
    """A unit vector in `frame`. An empty `frame` is the camera's optical frame."""

    frame: str
    vector: tuple[float, ...]

    @classmethod
    def parse(cls, text: str, name: str) -> Direction | None:
        """Parse the setting `name`: `[FRAME] X Y Z`. An empty string gives None."""
        if not text.strip():
            return None
        frame, vector = _parse_frame_and_numbers(text, 3, f"{name} must be '[FRAME] X Y Z'")
        length = math.hypot(*vector)
        if not 0 < length < math.inf:
            raise InputError(f"{name} must be a finite, non-zero vector, not {text.strip()!r}")
        return cls(frame, tuple(component / length for component in vector))


def _parse_frame_and_numbers(text: str, count: int, requirement: str) -> tuple[str, tuple[float, ...]]:
    """Parse an optional frame name and `count` numbers. `requirement` starts the error message."""
    tokens = text.replace(",", " ").split()
    has_frame = len(tokens) == count + 1 and not tokens[0].lstrip("+-.")[:1].isdigit()
    frame = tokens.pop(0) if has_frame else ""
    try:
        values = tuple(map(float, tokens))
    except ValueError:
        values = ()
    if len(values) != count or any(map(math.isnan, values)):
        raise InputError(f"{requirement}, not {text.strip()!r}")
    return frame, values


@dataclass(frozen=True)
class Settings(SettingsGroup):
    """The settings of a `Segmenter`. Lengths are in metres."""

    model: str = declare_setting(
        "auto", "fast, accurate, auto (accurate on a GPU, else fast) or a checkpoint", live=False
    )
    device: str = declare_setting("auto", "cpu, cuda, cuda:N or auto (CUDA if available)", live=False)
    threads: int = declare_setting(0, "CPU threads for the network; 0 uses every core", (0, 256), live=False)
    runtime: str = declare_setting(
        "auto",
        "The inference runtime; auto is int8 (OpenVINO) on x86, openvino on other CPUs and torch on a GPU",
        choices=("auto", "int8", "openvino", "torch", "cuda-graph"),
        live=False,
    )
    depth_scale: float = declare_setting(
        0.0,
        "Metres per unit of the depth image; 0 takes the source's own unit, or else millimetres for integers and "
        "metres for floats",
        (0.0, 1000.0),
    )
    split_model: str = declare_setting(
        "auto",
        "The SAM 2 model that splits packed cartons: a Hugging Face name, a directory, none, "
        "or auto (facebook/sam2.1-hiera-tiny with the model accurate, else none)",
        live=False,
    )
    score_threshold: float = declare_setting(0.5, "Lowest predicted IoU of a reported object", (0.0, 1.0))
    min_depth: float = declare_setting(0.0, "Objects nearer than this are filtered out, in metres", (0.0, 100.0))
    max_depth: float = declare_setting(
        3.0, "Objects and points farther than this are filtered out, in metres", (0.0, 100.0)
    )
    min_size: float = declare_setting(
        0.0, "Objects whose longest side is shorter are filtered out, in metres", (0.0, 100.0)
    )
    max_size: float = declare_setting(
        0.0, "Objects whose longest side is longer are filtered out, in metres; 0 is no limit", (0.0, 100.0)
    )
    workspace: str = declare_setting(
        "",
        "Only objects that lie mostly in this box are reported: '[FRAME] XMIN XMAX YMIN YMAX ZMIN ZMAX' in metres, "
        "in the optical frame if FRAME is omitted, then optionally its pose, 'at X Y Z QX QY QZ QW', and "
        "'taper DEGREES'; separate several boxes with ';'",
    )
    excluded: str = declare_setting(
        "", "Objects that lie mostly in these boxes, in the format of workspace, are filtered out"
    )
    reference: str = declare_setting(
        "",
        "The reference.npz of `da-fusion fit`. The container's own parts are then rejected, the workspace follows it, "
        "and the result says whether it is empty",
    )
    robot_description: str = declare_setting(
        "",
        "Mask the robot: a .urdf file or, for the node and bags, a topic such as /robot_description",
        live=False,
    )
    robot_margin: float = declare_setting(
        0.02, "A point this near to a link belongs to the robot, in metres", (0.0, MAX_ROBOT_MARGIN_M)
    )
    min_depth_share: float = declare_setting(
        0.3, "An object with depth on a smaller fraction of its mask is flagged and picked last", (0.0, 1.0)
    )
    max_object_points: int = declare_setting(
        0, "Maximum number of points in each object's cloud; 0 is no limit", (0, 20_000_000)
    )
    max_background_points: int = declare_setting(
        0, "Maximum number of points in the scene cloud that belong to no object; 0 is no limit", (0, 20_000_000)
    )
    normals: bool = declare_setting(False, "Compute a unit normal for every point, facing the camera")
    gripper: str = declare_setting(
        "none", "The gripper for which grasps are planned", choices=("none", "suction", "parallel")
    )
    approach: str = declare_setting(
        "",
        "The axis of the approach cone, pointing into the bin or the shelf: '[FRAME] X Y Z'; when empty, down if the "
        "camera looks down and horizontal if it looks ahead",
    )
    max_approach_angle: float = declare_setting(
        45.0, "Largest angle between a grasp's approach and the cone's axis, in degrees", (0.0, 90.0)
    )
    min_grasp_quality: float = declare_setting(
        0.3, "Lowest quality of a reported grasp; a lower value clears more objects, with more failed picks", (0.0, 1.0)
    )
    pregrasp_distance: float = declare_setting(0.1, "Length of the straight approach path, in metres", (0.0, 1.0))
    cup_diameter: float = declare_setting(0.03, "Diameter of the suction cup, in metres", (0.005, 0.3))
    cup_length: float = declare_setting(
        0.12, "Length of the cup and its stem, up to the tool's body, in metres", (0.005, 1.0)
    )
    max_opening: float = declare_setting(0.085, "Largest distance between the fingers, in metres", (0.01, 0.5))
    finger_width: float = declare_setting(
        0.022, "A finger's size across the closing direction, in metres", (0.002, 0.2)
    )
    finger_thickness: float = declare_setting(
        0.008, "A finger's size along the closing direction, in metres", (0.001, 0.2)
    )
    finger_length: float = declare_setting(
        0.06, "Distance from the fingertips to the tool's body, in metres", (0.005, 0.5)
    )
    palm_width: float = declare_setting(
        0.125, "Size of a parallel gripper's body along the closing direction, in metres", (0.01, 1.0)
    )
    tool_diameter: float = declare_setting(
        0.075, "Diameter of a suction tool's body, or thickness of a parallel gripper's, in metres", (0.005, 1.0)
    )
    tool_length: float = declare_setting(0.1, "Length of the tool's body, in metres", (0.005, 1.0))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_depth >= self.max_depth:
            raise InputError(f"min_depth ({self.min_depth}) must be less than max_depth ({self.max_depth})")
        if 0 < self.max_size <= self.min_size:
            raise InputError(f"min_size ({self.min_size}) must be less than max_size ({self.max_size})")
        self.parse_volumes()
        self.parse_approach()

    def parse_volumes(self) -> tuple[list[Volume], list[Volume]]:
        """Return the volumes of `workspace` and those of `excluded`."""
        return Volume.parse(self.workspace, "workspace"), Volume.parse(self.excluded, "excluded")

    def parse_approach(self) -> Direction | None:
        """Return the axis of the approach cone, or None if `approach` is empty."""
        return Direction.parse(self.approach, "approach")

    @property
    def robot_topic(self) -> str:
        """`robot_description` if it names a topic, and else an empty string."""
        return "" if self.robot_description.lower().endswith(URDF_SUFFIXES) else self.robot_description

    @property
    def frames(self) -> list[str]:
        """The frame names used by the volumes and the approach cone. A `Segmenter` needs the camera's pose in each."""
        frames = {volume.frame for volumes in self.parse_volumes() for volume in volumes}
        approach = self.parse_approach()
        if approach and self.gripper != "none":
            frames.add(approach.frame)
        return sorted(frames - {""})
