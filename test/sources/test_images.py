from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from samples import assert_same_frame, make_frame
from source_files import PROPERTY_SETTINGS, replace_image, write_sample_directory

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.images import read_image

FRAME = make_frame()


@pytest.fixture
def directory(tmp_path):
    return write_sample_directory(tmp_path)


@pytest.mark.parametrize(
    ("old_path", "new_path", "image"),
    [
        ("rgb/a.png", "rgb/a.PNG", np.dstack([FRAME.rgb, FRAME.rgb[..., 0]])),
        ("rgb/a.png", "rgb/a.npy", FRAME.rgb),
        ("depth/a.png", "depth/a.TIFF", np.where(FRAME.depth, FRAME.depth, np.float32("nan"))),
        ("depth/a.png", "depth/a.tif", FRAME.depth_mm),
        ("depth/a.png", "depth/a.npy", FRAME.depth.astype(float)),
        ("depth/a.png", "depth/a.npy", FRAME.depth_mm[..., None]),
    ],
)
def test_every_image_format_gives_the_same_frame(directory, old_path, new_path, image):
    replace_image(directory, old_path, new_path, image)
    assert_same_frame(open_files(directory)[0], FRAME)


def test_float64_tiff_is_read(directory):
    (directory / "depth/a.png").unlink()
    (directory / "depth/a.tiff").write_bytes(cv2.imencode(".tiff", FRAME.depth_mm / 1000)[1].tobytes())
    assert_same_frame(open_files(directory)[0], FRAME)


def test_grayscale_jpeg_converts_to_rgb(directory):
    replace_image(directory, "rgb/a.png", "rgb/a.JPG", np.full((48, 64), 90, np.uint8))
    assert (open_files(directory)[0].rgb == (90, 90, 90)).all()


def test_palette_labels_are_read_as_indices(directory):
    image = Image.fromarray(FRAME.labels.astype(np.uint8))
    image.putpalette([0, 0, 0, 200, 10, 10, 10, 200, 10])
    image.save(directory / "label/a.png")
    np.testing.assert_array_equal(open_files(directory)[0].labels, FRAME.labels)


def test_pickled_and_oversized_arrays_are_rejected(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[{}]]))
    with (tmp_path / "huge.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (10**6, 10**6)})
    for name in ("objects.npy", "huge.npy"):
        with pytest.raises(InputError, match=name):
            read_image(tmp_path / name)


def encode_depth_file(path, depth):
    if path.suffix == ".npy":
        np.save(path, depth)
    else:
        path.write_bytes(cv2.imencode(path.suffix, depth)[1].tobytes())


DEPTH_IMAGES = arrays(np.uint16, array_shapes(min_dims=2, max_dims=2, max_side=9))
DEPTH_FILE_NAMES = st.sampled_from(["a.png", "a.tiff", "a.npy"])


@PROPERTY_SETTINGS
@given(depth=DEPTH_IMAGES, name=DEPTH_FILE_NAMES)
def test_any_depth_image_is_read_exactly(tmp_path, depth, name):
    encode_depth_file(tmp_path / name, depth)
    np.testing.assert_array_equal(read_image(tmp_path / name), depth, strict=True)


@PROPERTY_SETTINGS
@example(depth=np.zeros((2, 2), np.uint16), name="a.tiff", offset=2, patch=b"+")
@given(depth=DEPTH_IMAGES, name=DEPTH_FILE_NAMES, offset=st.integers(0, 200), patch=st.binary(min_size=1, max_size=4))
def test_any_corrupt_depth_file_gives_an_image_or_an_input_error(tmp_path, depth, name, offset, patch):
    path = tmp_path / name
    encode_depth_file(path, depth)
    data = path.read_bytes()
    path.write_bytes(data[:offset] + patch + data[offset + len(patch) :])
    with suppress(InputError):
        assert read_image(path).ndim in (2, 3)
