"""Calibration files: `camera.json`, ROS's and OpenCV's files, a saved CameraInfo, Open3D JSON or a matrix as text."""

from __future__ import annotations

import json
import re
import reprlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources.base import Calibration, prefix_errors
from da_fusion_ros.sources.camera_info import decode_camera_info

MAX_FILE_SIZE_MB = 64
MAX_CAUSE_LENGTH = 160
DECIMAL_COMMA_PATTERN = re.compile(r"^[\d,]+([;\t])[-\d,]+\1[-\d,]+$", re.MULTILINE)
"""A row of three cells with another separator than the comma, as a spreadsheet exports it."""
SUPPORTED_FORMATS = (
    "fx, fy, cx and cy as JSON, a ROS or OpenCV calibration file, a saved CameraInfo, Open3D's JSON or a 3x3 matrix"
)
PARSE_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    OverflowError,
    RecursionError,
    yaml.YAMLError,
    ElementTree.ParseError,
)

# Keys are compared in lower case and without underscores, so `dist_coeffs` and `distCoeffs` are the same.
MATRIX_KEYS = ("cameramatrix", "k", "camk", "mtx")
DISTORTION_KEY_PATTERN = re.compile(r"d|(dist|distortion)(coeffs?|coefs?|coefficients|params)?|coeffs")
COEFFICIENT_KEYS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")
"""In OpenCV's order."""
FISHEYE_COEFFICIENT_KEYS = ("k1", "k2", "k3", "k4")
LENS_KEY_PATTERN = re.compile(r"dist(?!ance)|coef|radial|tangential|^(kc|xi|[kps]\d)$")
"""A key that describes the lens. It is an error to ignore one."""
CAMERA_INFO_KEYS = ("header", "roi", "binningx")
DEPTH_SCALE_KEYS = ("depthscale", "depthunits", "depthunit", "depthfactor", "factordepth")
MAX_METERS_PER_DEPTH_UNIT = 0.005
MIN_DEPTH_UNITS_PER_METER = 1 / MAX_METERS_PER_DEPTH_UNIT


def read_intrinsics(path: Path) -> Calibration:
    """Read one camera's intrinsics or, from a JSON object keyed by frame name, each frame's."""
    with _open_document(path) as document:
        if isinstance(document, list):
            return Intrinsics.from_matrix(np.array(document, float))
        if frame_entries := _get_frame_entries(document):
            return {name: _deserialize_intrinsics(entry) for name, entry in frame_entries.items()}
        return _deserialize_intrinsics(document)


def read_depth_scale(path: Path) -> float:
    """Return the metres per depth unit that a calibration file declares, or 0 if the depth's type decides."""
    with _open_document(path) as document:
        if isinstance(document, list):
            return 0.0
        shared_scale = _find_depth_scale(document, default=0.0)
        scales = {_find_depth_scale(entry, shared_scale) for entry in _get_frame_entries(document).values()}
        if len(scales) > 1:
            raise InputError(f"depth_scale must be the same for all frames, not {sorted(scales)}")
        return scales.pop() if scales else shared_scale


def serialize_intrinsics(intrinsics: Intrinsics) -> dict[str, Any]:
    """Return the fields of `intrinsics` in the format of `camera.json`."""
    fields: dict[str, Any] = {name: getattr(intrinsics, name) for name in ("fx", "fy", "cx", "cy")}
    if not intrinsics.is_pinhole:
        fields |= {"distortion": intrinsics.distortion, "model": intrinsics.model}
    if intrinsics.size:
        fields["width"], fields["height"] = intrinsics.size
    return fields


@contextmanager
def _open_document(path: Path) -> Iterator[Any]:
    """Parse a file, and convert any error in it or in the block to a one-line InputError that starts with `path`."""
    with prefix_errors(path):
        try:
            if path.stat().st_size > MAX_FILE_SIZE_MB * 2**20:
                raise InputError(f"a calibration file must not exceed {MAX_FILE_SIZE_MB} MB")
            yield _parse_document(path.read_text(encoding="utf-8-sig"))
        except InputError:
            raise
        except OSError as error:
            raise InputError(error.strerror) from error
        except PARSE_ERRORS as error:
            cause = f"no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
            raise InputError(f"cannot read intrinsics ({cause}); expected {SUPPORTED_FORMATS}") from error


def _parse_document(text: str) -> Any:
    if not text.strip():
        raise InputError("the file is empty")
    if text.lstrip().startswith("{"):
        return json.loads(text)
    if text.lstrip().startswith("<"):  # OpenCV's XML holds a matrix's numbers in a child named data.
        return {node.tag: node.findtext("data", node.text or "").split() for node in ElementTree.fromstring(text)}
    uncommented = re.sub(r"#.*", "", text)
    if ":" not in uncommented:
        if len(DECIMAL_COMMA_PATTERN.findall(uncommented)) == 3:
            uncommented = uncommented.replace(",", ".")
        return [float(token) for token in re.findall(r'[^\s,;"\[\]]+', uncommented)]
    # OpenCV's first line is not YAML, and `ros2 topic echo` ends each message with "---". Values stay strings.
    return next(yaml.load_all(text.removeprefix("%YAML:1.0"), yaml.BaseLoader), None)


def _normalize_key(key: str) -> str:
    return key.strip().lower().replace("_", "")


def _get_frame_entries(document: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each frame's entry by name, or nothing if `document` describes one camera."""
    entries = {name: entry for name, entry in document.items() if _normalize_key(name) not in DEPTH_SCALE_KEYS}
    has_only_cameras = all(isinstance(entry, dict) and "data" not in entry for entry in entries.values())
    return entries if has_only_cameras else {}


def _deserialize_intrinsics(entry: dict[str, Any]) -> Intrinsics:
    fields = {_normalize_key(key): value for key, value in entry.items()}
    width = _parse_count(fields.get("width", fields.get("imagewidth", 0)))
    height = _parse_count(fields.get("height", fields.get("imageheight", 0)))
    model = fields.get("distortionmodel", fields.get("model", "plumb_bob"))
    if _parse_count(fields.get("fisheyemodel", 0)):  # Written by OpenCV's calibration sample.
        model = "equidistant"
    matrix = _parse_matrix(fields)
    is_fisheye = Intrinsics.from_matrix(matrix, model=model).model == "equidistant"
    distortion = _parse_distortion(entry, is_fisheye)
    if fields.keys().isdisjoint(CAMERA_INFO_KEYS):
        return Intrinsics.from_matrix(matrix, distortion, model, (width, height) if width and height else None)
    roi = {
        name: _parse_count(fields.get("roi", {}).get(name, 0)) for name in ("x_offset", "y_offset", "width", "height")
    }
    camera_info = SimpleNamespace(
        width=width,
        height=height,
        k=matrix,
        d=distortion,
        distortion_model=model,
        roi=SimpleNamespace(**roi),
        binning_x=_parse_count(fields.get("binningx", 0)),
        binning_y=_parse_count(fields.get("binningy", 0)),
    )
    return decode_camera_info(camera_info)


def _parse_matrix(fields: Mapping[str, Any]) -> np.ndarray:
    if "intrinsicmatrix" in fields:  # Open3D stores it in column-major order.
        return _parse_array(fields["intrinsicmatrix"]).reshape(3, 3).T
    for key in MATRIX_KEYS:
        if key in fields:
            return _parse_array(fields[key])
    fx, fy = (_parse_number(key, fields[key]) for key in ("fx", "fy"))
    center_keys = ("ppx", "ppy") if "ppx" in fields else ("cx", "cy")  # The first are the RealSense SDK's.
    cx, cy = (_parse_number(key, fields[key]) for key in center_keys)
    return np.array([fx, _parse_number("skew", fields.get("skew", 0)), cx, 0, fy, cy, 0, 0, 1])


def _parse_distortion(entry: Mapping[str, Any], is_fisheye: bool) -> tuple[float, ...]:
    """Return the coefficients in OpenCV's order, from one list or from named values."""
    coefficient_keys = FISHEYE_COEFFICIENT_KEYS if is_fisheye else COEFFICIENT_KEYS
    candidates: dict[str, tuple[float, ...]] = {}
    named_values = {}
    for key, value in entry.items():
        normalized_key = _normalize_key(key)
        if normalized_key in coefficient_keys:
            named_values[normalized_key] = _parse_number(key, value)
        elif DISTORTION_KEY_PATTERN.fullmatch(normalized_key):
            candidates[key] = _parse_coefficient_list(key, value, is_fisheye)
        elif _describes_distortion(key, value):
            raise InputError(
                f"the key {key!r} is not supported; give the coefficients as 'distortion', in OpenCV's order"
            )
    if not is_fisheye and named_values.get("k4") and "p1" not in named_values:
        raise InputError("'k1' to 'k4' without 'p1' and 'p2' suggest a fisheye; give 'model', or add 'p1' and 'p2'")
    if named_values:
        candidates[", ".join(named_values)] = tuple(named_values.get(key, 0.0) for key in coefficient_keys)
    candidates = {key: coefficients for key, coefficients in candidates.items() if any(coefficients)}
    if len({tuple(np.trim_zeros(coefficients, "b")) for coefficients in candidates.values()}) > 1:
        raise InputError(f"the distortion differs between {' and '.join(map(repr, candidates))}; remove one")
    return next(iter(candidates.values()), ())


def _parse_coefficient_list(key: str, value: Any, is_fisheye: bool) -> tuple[float, ...]:
    if isinstance(value, dict) and "data" not in value:
        coefficients = _parse_distortion(value, is_fisheye)
        if any(coefficients) or not _has_nonzero_number(value):
            return coefficients
    try:
        return tuple(_parse_array(value or ()).ravel().tolist())
    except PARSE_ERRORS as error:
        raise InputError(f"{key!r} must be a list of coefficients in OpenCV's order") from error


def _describes_distortion(key: str, value: Any) -> bool:
    if LENS_KEY_PATTERN.search(_normalize_key(key)):
        return _has_nonzero_number(value)
    return isinstance(value, dict) and any(_describes_distortion(*item) for item in value.items())


def _has_nonzero_number(value: Any) -> bool:
    if isinstance(value, dict):
        return _has_nonzero_number(value["data"] if "data" in value else list(value.values()))
    if isinstance(value, list):
        return any(map(_has_nonzero_number, value))
    try:
        return not isinstance(value, bool) and float(value) != 0
    except (TypeError, ValueError):
        return False


def _find_depth_scale(entry: Mapping[str, Any], default: float) -> float:
    keys = [key for key in entry if _normalize_key(key) in DEPTH_SCALE_KEYS]
    return _parse_depth_scale(keys[0], entry[keys[0]]) if keys else default


def _parse_depth_scale(key: str, value: Any) -> float:
    """Tools store metres per unit (RealSense: 0.001), units per metre (Open3D: 1000) or mm per unit (BOP: 1)."""
    try:
        scale = _parse_array(value).item()
    except PARSE_ERRORS:
        scale = np.nan
    if scale in (0, 1):  # A scale of 1 is float metres or integer millimetres, as the depth's type implies.
        return 0.0
    if 0 < scale <= MAX_METERS_PER_DEPTH_UNIT:
        return scale
    if MIN_DEPTH_UNITS_PER_METER <= scale < np.inf:
        return 1 / scale
    raise InputError(
        f"{key!r} is {value!r}, which is neither metres per unit (0.001) nor units per metre (1000); "
        "correct it, or give --depth-scale"
    )


def _parse_number(key: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{key!r} must be a number, not {reprlib.repr(value)}") from error


def _parse_count(value: Any) -> int:
    return int(_parse_array(value).item())


def _parse_array(value: Any) -> np.ndarray:
    return np.array(value["data"] if isinstance(value, dict) else value, float)
