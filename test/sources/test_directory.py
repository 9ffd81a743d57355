import json
import pickle
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import assert_same_frame, make_frame
from source_files import CALIBRATIONS, DISTORTED_CAMERA, replace_image, write_sample_directory

from da_fusion_ros.errors import InputError
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.sources import SourceSettings, open_files, open_source
from da_fusion_ros.sources.directory import write_frame_directory

FRAME = make_frame()


@pytest.fixture
def directory(tmp_path):
    return write_sample_directory(tmp_path)


def test_directory_round_trips_in_natural_order_after_pickling(directory):
    source = pickle.loads(pickle.dumps(open_source(directory)))
    assert [frame.name for frame in source] == ["a", "scène 2", "scène 10"]
    assert_same_frame(source[-1], make_frame(seed=2))
    np.testing.assert_array_equal(source[0].labels, FRAME.labels)


def test_distortion_round_trips(tmp_path):
    fisheye = Intrinsics(60, 60, 32, 24, model="equidistant")
    write_frame_directory(
        tmp_path, [replace(FRAME, name="", intrinsics=camera) for camera in (DISTORTED_CAMERA, fisheye)]
    )
    assert [frame.intrinsics for frame in open_source(tmp_path)] == [DISTORTED_CAMERA, fisheye]


def test_hidden_and_non_image_files_are_ignored(directory):
    for name in ("._a.png", "Thumbs.db", "notes.txt"):
        (directory / "rgb" / name).write_bytes(b"x")
    assert len(list(open_source(directory))) == 3


def test_image_pair_uses_intrinsics_and_depth_scale(directory):
    replace_image(directory, "depth/a.png", "depth/fine.png", FRAME.depth_mm * 10)
    (directory / "K.txt").write_text(CALIBRATIONS["CSV"][0])
    settings = SourceSettings(depth=str(directory / "depth/fine.png"), intrinsics=str(directory / "K.txt"))
    with pytest.raises(InputError, match="--depth-scale"):
        list(open_source(directory / "rgb/a.png", settings))
    (frame,) = open_source(directory / "rgb/a.png", replace(settings, depth_scale=1e-4))
    assert_same_frame(frame, FRAME)


def make_png_header(width, height):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 0, 0, 0, 0), b"IDAT")
    encoded_chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(encoded_chunks)


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.unlink(), "no depth image"),
        (lambda path: path.write_bytes(b""), "not a PNG"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "truncated or corrupt"),
        (lambda path: path.write_bytes(make_png_header(10_000, 10_000)), "over the limit"),
        (lambda path: path.write_bytes(make_png_header(10**6, 10**6)), "over the limit"),
        (lambda path: Image.fromarray(FRAME.rgb).save(path), "8-bit image"),
        (lambda path: Image.fromarray(FRAME.depth_mm[:24]).save(path), "64x48 but depth is 64x24"),
    ],
)
def test_invalid_frame_is_reported_and_skipped(directory, corrupt_file, expected_message):
    corrupt_file(directory / "depth/a.png")
    errors = []
    assert [frame.name for frame in open_source(directory).iter_frames(errors.append)] == ["scène 2", "scène 10"]
    assert len(errors) == 1
    assert str(errors[0]).startswith("frame a: ")
    assert expected_message in str(errors[0])


def test_off_center_intrinsics_require_explicit_size(directory):
    camera = {"fx": 120, "fy": 120, "cx": 63.5, "cy": 47.5}
    (directory / "camera.json").write_text(json.dumps(camera))
    with pytest.raises(InputError, match="about 128x96 but the images are 64x48"):
        open_files(directory)[0]
    (directory / "camera.json").write_text(json.dumps(camera | {"width": 64, "height": 48}))
    assert open_files(directory)[0].intrinsics.cx == 63.5


@pytest.mark.parametrize(
    ("path", "expected_message"),
    [("nothing", "no such file"), ("rgb", "not a frame directory"), ("rgb/a.png", "--depth"), ("", "no camera.json")],
)
def test_invalid_source_path_is_rejected(directory, path, expected_message):
    (directory / "camera.json").unlink()
    with pytest.raises(InputError, match=expected_message):
        open_source(directory / path)


def test_depth_scale_in_camera_json_applies_unless_overridden(directory):
    replace_image(directory, "depth/a.png", "depth/a.png", FRAME.depth_mm * 4)
    camera = {"fx": 60, "fy": 61, "cx": 31.5, "cy": 23.5}
    (directory / "camera.json").write_text(json.dumps(camera | {"depth_scale": 0.00025}))
    assert_same_frame(open_files(directory)[0], FRAME)
    (directory / "camera.json").write_text(json.dumps(camera | {"depth_scale": 0.25}))
    with pytest.raises(InputError, match=r"camera\.json: 'depth_scale' is 0\.25"):
        open_files(directory)
    assert_same_frame(open_files(directory, SourceSettings(depth_scale=0.00025))[0], FRAME)


def test_jpeg_labels_are_rejected(directory):
    replace_image(directory, "label/a.png", "label/a.jpg", FRAME.labels.astype(np.uint8))
    with pytest.raises(InputError, match=r"a\.jpg: JPEG compression alters"):
        open_files(directory)[0]


@pytest.mark.parametrize(
    ("path", "expected_message"), [("depth/a.exr", "a.exr: OpenEXR"), ("rgb/a.bmp", "a.bmp: not a PNG, JPEG or TIFF")]
)
def test_unsupported_image_format_is_named(directory, path, expected_message):
    (directory / path).write_bytes(b"unsupported")
    assert_same_frame(open_files(directory)[0], FRAME)
    (directory / path).with_suffix(".png").unlink()
    with pytest.raises(InputError, match=expected_message):
        open_files(directory)[0]


def test_setting_of_another_source_type_is_rejected(directory):
    with pytest.raises(InputError, match="--depth-topic does not apply to a directory"):
        open_source(directory, SourceSettings(depth_topic="/depth"))
