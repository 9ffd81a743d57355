"""Read and write colour, depth and label images. A file's declared size is checked before it is decoded."""

from __future__ import annotations

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import cv2
import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.TiffImagePlugin import IMAGELENGTH, IMAGEWIDTH, ImageFileDirectory_v2

from da_fusion_ros.atomic import write_atomically
from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import MAX_SIZE, check_size
from da_fusion_ros.sources.base import prefix_errors

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".npy")
DECODE_ERRORS = (
    OSError,
    ValueError,
    SyntaxError,
    TypeError,
    IndexError,
    OverflowError,
    TokenError,
    struct.error,
    cv2.error,
)


def decode_image(file: Path | BinaryIO, color: bool = False) -> np.ndarray:
    """Decode a PNG, JPEG or TIFF to its stored values or palette indices; with `color`, to (H, W, 3) uint8 RGB."""
    with _translate_read_errors("PNG, JPEG or TIFF image"), Image.open(file, formats=("PNG", "JPEG", "TIFF")) as image:
        check_size(*image.size)
        if not color and image.format in ("JPEG", "MPO"):
            raise InputError("JPEG compression alters the values of a depth or label image; save it as PNG")
        if color and image.mode.startswith(("I", "F")):
            raise InputError("expected a colour image, but found one channel of 16 bits or more, as in a depth image")
        if image.format == "PNG" and image.mode == "I":  # Pillow 10.2 widens 16 bits to 32.
            return np.array(image).astype(np.uint16)
        return np.array(image.convert("RGB") if color and image.mode != "RGB" else image)


def read_image(path: Path, color: bool = False) -> np.ndarray:
    """Read a `.npy` array or any format of `decode_image`. Error messages start with `path`."""
    with prefix_errors(path):
        if path.suffix.lower() == ".exr":
            raise InputError("OpenEXR files are not supported; convert it to a float TIFF or .npy")
        if path.suffix.lower() in (".tif", ".tiff") and not color:
            return _read_tiff(path)
        if path.suffix.lower() != ".npy":
            return decode_image(path, color)
        with _translate_read_errors(".npy array of numbers"):
            array = np.lib.format.open_memmap(path, mode="r")
        if array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(f"an array of shape {array.shape} is not an image")
        check_size(array.shape[1], array.shape[0])
        return np.array(array)


def write_image(path: Path, image: np.ndarray) -> None:
    """Save (H, W, 3) uint8 RGB, or (H, W) uint16, in the format that the suffix names."""
    if image.ndim == 3:
        image = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(path.suffix, image)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(encoded.tobytes())


def list_images(directory: Path) -> dict[str, Path]:
    """Return the image paths in `directory` by stem, without hidden files. A missing directory has none."""
    paths: dict[str, Path] = {}
    for path in sorted(directory.glob("[!.]*")):
        if path.suffix.lower() in IMAGE_SUFFIXES and paths.setdefault(path.stem, path) != path:
            raise InputError(f"{paths[path.stem]} and {path.name} are the same frame; remove one")
    return paths


def _read_tiff(path: Path) -> np.ndarray:
    """Read a TIFF with OpenCV, because Pillow does not support float64."""
    with _translate_read_errors("TIFF image"), path.open("rb") as file:
        tags = ImageFileDirectory_v2(file.read(8))
        file.seek(tags.next)
        tags.load(file)
        check_size(tags.get(IMAGEWIDTH, 0), tags.get(IMAGELENGTH, 0))
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if image is None:
            raise ValueError("its pixels cannot be decoded")
        return image


@contextmanager
def _translate_read_errors(format_name: str) -> Iterator[None]:
    """Convert the exceptions of Pillow, OpenCV and NumPy for an invalid file to a one-line InputError."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError("the image is far over the limit of {}x{}".format(*MAX_SIZE)) from error
    except UnidentifiedImageError as error:
        raise InputError(f"not a {format_name}") from error
    except DECODE_ERRORS as error:
        raise InputError(
            getattr(error, "strerror", None) or f"truncated or corrupt {format_name} ({str(error).strip()})"
        ) from error
