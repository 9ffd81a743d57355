import json
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from samples import CAMERA
from source_files import CALIBRATIONS, DISTORTED_CAMERA, PROPERTY_SETTINGS

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics, check_intrinsics
from da_fusion_ros.sources.calibration import read_depth_scale, read_intrinsics, serialize_intrinsics

PINHOLE_FIELDS = serialize_intrinsics(CAMERA)
DISTORTION = (0.1, -0.05, 0.001, 0.002, 0.03)
NAMED_DISTORTION = {"k1": 0.1, "k2": -0.05, "k3": 0.03, "p1": 0.001, "p2": 0.002}


def write_json(directory, document):
    path = directory / "camera.json"
    path.write_text(json.dumps(document))
    return path


@pytest.mark.parametrize("use_bom_and_crlf", [False, True])
@pytest.mark.parametrize("file_format", CALIBRATIONS)
def test_every_calibration_format_gives_the_same_intrinsics(tmp_path, file_format, use_bom_and_crlf):
    text, expected = CALIBRATIONS[file_format]
    (tmp_path / "K").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig") if use_bom_and_crlf else text.encode())
    assert read_intrinsics(tmp_path / "K") == expected


def test_corrupt_calibration_parses_or_raises_one_line_error(tmp_path):
    rng = np.random.default_rng(0)
    messages = []
    for text, _ in list(CALIBRATIONS.values()) * 40:
        start = rng.integers(len(text))
        (tmp_path / "K").write_text(text[:start] + rng.choice(list("[{:-*x\0")) + text[start + rng.integers(30) :])
        try:
            read_intrinsics(tmp_path / "K")
        except InputError as error:
            messages.append(str(error))
    assert messages
    assert all(message.startswith(str(tmp_path)) and "\n" not in message for message in messages)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
def test_files_written_by_opencv_are_read(tmp_path, suffix):
    storage = cv2.FileStorage(str(tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write("image_width", 64)
    storage.write("image_height", 48)
    storage.write("cameraMatrix", CAMERA.matrix)
    storage.write("distCoeffs", np.array([DISTORTED_CAMERA.distortion]))
    storage.release()
    assert read_intrinsics(tmp_path / f"camera.{suffix}") == DISTORTED_CAMERA


@pytest.mark.parametrize(
    "fields",
    [
        {"dist_coeffs": DISTORTION},
        {"D": DISTORTION},
        {"dist": [DISTORTION]},
        {"distortion_coefficients": {"data": DISTORTION}},
        {"distortion": NAMED_DISTORTION},
        NAMED_DISTORTION,
        NAMED_DISTORTION | {"distortion": DISTORTION, "distance_to_table": 0.8, "undistorted": False},
    ],
)
def test_distortion_is_read_under_every_common_key(tmp_path, fields):
    distortion = read_intrinsics(write_json(tmp_path, PINHOLE_FIELDS | fields)).distortion
    assert np.trim_zeros(distortion, "b") == DISTORTION


def test_named_fisheye_coefficients_are_read_in_order(tmp_path):
    fields = {"model": "fisheye", "k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.4}
    expected = replace(CAMERA, distortion=(0.1, 0.2, 0.3, 0.4), model="equidistant")
    assert read_intrinsics(write_json(tmp_path, PINHOLE_FIELDS | fields)) == expected


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"RadialDistortion": [0.1, 0.2]}, "'RadialDistortion' is not supported"),
        ({"xi": 0.9}, "'xi' is not supported"),
        ({"lens": {"k1": 0.1}}, "'lens' is not supported"),
        ({"distortion": {"a": 0.1}}, "'distortion' must be a list"),
        ({"D": DISTORTION, "k1": 0.3}, "'D' and 'k1'"),
        ({"k1": 0.1, "k2": 0.2, "k3": 0.3, "k4": 0.4}, "fisheye"),
        ({"cx": None}, "'cx' must be a number, not None"),
        ({"skew": 5}, "skew of 5"),
    ],
)
def test_unusable_lens_key_is_named(tmp_path, fields, expected_message):
    with pytest.raises(InputError, match=expected_message):
        read_intrinsics(write_json(tmp_path, PINHOLE_FIELDS | fields))


def test_saved_camera_info_is_checked_and_cropped_like_a_message(tmp_path):
    fields = {"header": {}, "width": 64, "height": 48, "k": CAMERA.matrix.ravel().tolist()}
    roi = {"x_offset": 30, "y_offset": 4, "width": 20, "height": 10}
    assert read_intrinsics(write_json(tmp_path, fields | {"roi": roi})) == Intrinsics(60, 61, 1.5, 19.5, size=(20, 10))
    with pytest.raises(InputError, match="about 64x48 but the images are 128x96"):
        read_intrinsics(write_json(tmp_path, fields | {"width": 128, "height": 96}))


@pytest.mark.parametrize(
    ("document", "expected_scale"),
    [
        (PINHOLE_FIELDS, 0),
        (PINHOLE_FIELDS | {"depth_scale": 1.0}, 0),
        (PINHOLE_FIELDS | {"depth_scale": 0.00025}, 0.00025),
        (PINHOLE_FIELDS | {"depth_scale": 5000}, 0.0002),
        ({"a": PINHOLE_FIELDS | {"depth_units": 0.0001}}, 0.0001),
        ({"a": PINHOLE_FIELDS, "depth_scale": 0.0001}, 0.0001),
    ],
)
def test_depth_scale_is_read_as_meters_per_unit(tmp_path, document, expected_scale):
    path = write_json(tmp_path, document)
    assert read_depth_scale(path) == expected_scale
    assert read_intrinsics(path) in (CAMERA, {"a": CAMERA})


@pytest.mark.parametrize(
    "document",
    [
        PINHOLE_FIELDS | {"depth_scale": 0.1},
        PINHOLE_FIELDS | {"depth_scale": -0.001},
        PINHOLE_FIELDS | {"depth_scale": "fine"},
        {"a": PINHOLE_FIELDS | {"depth_scale": 0.001}, "b": PINHOLE_FIELDS | {"depth_scale": 0.0001}},
        {"a": PINHOLE_FIELDS | {"depth_scale": 0.0001}, "b": PINHOLE_FIELDS},
    ],
)
def test_ambiguous_depth_scale_is_rejected(tmp_path, document):
    with pytest.raises(InputError, match="depth_scale"):
        read_depth_scale(write_json(tmp_path, document))


@PROPERTY_SETTINGS
@given(
    pinhole=st.tuples(*[st.floats(1, 5000)] * 4),
    coefficients=st.lists(st.floats(-3, 3), min_size=8, max_size=8),
    lens=st.sampled_from([("plumb_bob", 0), ("plumb_bob", 5), ("rational_polynomial", 8), ("equidistant", 4)]),
    size=st.none() | st.tuples(st.integers(1, 4096), st.integers(1, 3072)),
    dump=st.sampled_from([json.dumps, yaml.safe_dump]),
)
def test_any_intrinsics_round_trip(tmp_path, pinhole, coefficients, lens, size, dump):
    model, coefficient_count = lens
    expected = Intrinsics(*pinhole, coefficients[:coefficient_count], model, size)
    (tmp_path / "K").write_text(dump(serialize_intrinsics(expected)))
    intrinsics = read_intrinsics(tmp_path / "K")
    assert serialize_intrinsics(intrinsics) == serialize_intrinsics(expected)


KEYS = st.sampled_from(
    [
        "fx",
        "cx",
        "K",
        "D",
        "k1",
        "k4",
        "width",
        "height",
        "model",
        "roi",
        "binning_x",
        "header",
        "data",
        "distortion",
        "depth_scale",
        "intrinsic_matrix",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text("1e.\n", max_size=3),
    lambda values: st.lists(values, max_size=9) | st.dictionaries(KEYS, values, max_size=3),
    max_leaves=9,
)


@PROPERTY_SETTINGS
@given(changes=st.dictionaries(KEYS, VALUES, min_size=1, max_size=3))
def test_any_json_gives_finite_rays_or_an_input_error(tmp_path, changes):
    path = write_json(tmp_path, PINHOLE_FIELDS | changes)
    with suppress(InputError):
        assert 0 <= read_depth_scale(path) < 1
    with suppress(InputError):
        intrinsics = read_intrinsics(path)
        check_intrinsics(intrinsics, 64, 48)
        assert np.isfinite(intrinsics.get_rays(64, 48)).all()
