"""Read annotation files of either format: JSON files, directories of them, and CVAT's ZIP exports."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PurePosixPath

from da_fusion_ros.errors import InputError
from da_fusion_ros.labeling.annotations import ImageAnnotation, Region
from da_fusion_ros.labeling.coco import parse_coco
from da_fusion_ros.labeling.labelme import parse_labelme
from da_fusion_ros.sources.base import prefix_errors

MAX_FILE_BYTES = 2**30
FORMAT_ERRORS = (ValueError, TypeError, AttributeError, OverflowError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_annotations(paths: Sequence[Path]) -> dict[str, ImageAnnotation]:
    """Return the annotated images by frame name."""
    images: dict[str, ImageAnnotation] = {}
    for path in _list_annotation_files(paths):
        with _translate_format_errors(path):
            for content in _iter_json_contents(path):
                for image in _parse_document(json.loads(content)):
                    if image.frame_name in images:
                        raise InputError(f"the frame {image.frame_name} is annotated twice")
                    decode_regions = partial(_decode_regions, path, image.decode_regions)
                    images[image.frame_name] = image._replace(decode_regions=decode_regions)
    if not images:
        raise InputError(f"{', '.join(map(str, paths))} holds no COCO or LabelMe annotations")
    return images


def _list_annotation_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path}: no such file or directory")
        files += sorted(path.rglob("[!.]*.json", case_sensitive=False)) if path.is_dir() else [path]
    return files


def _iter_json_contents(path: Path) -> Iterator[bytes]:
    if path.suffix.lower() != ".zip":
        _check_file_size(path.stat().st_size)
        yield path.read_bytes()
        return
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if PurePosixPath(member.filename).match("[!.]*.json"):
                _check_file_size(member.file_size)
                yield archive.read(member)


def _check_file_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise InputError(f"it has {byte_count} bytes of JSON, over the limit of {MAX_FILE_BYTES}")


def _parse_document(document: object) -> list[ImageAnnotation]:
    match document:
        case {"images": list(), "annotations": list()} if isinstance(document, dict):
            return parse_coco(document)
        case {"shapes": list()} if isinstance(document, dict):
            return [parse_labelme(document)]
    raise InputError("neither COCO (the lists 'images' and 'annotations') nor LabelMe (the list 'shapes')")


def _decode_regions(path: Path, decode_regions: Callable[[], list[Region]]) -> list[Region]:
    with _translate_format_errors(path):
        return decode_regions()


@contextmanager
def _translate_format_errors(path: Path) -> Iterator[None]:
    with prefix_errors(path):
        try:
            yield
        except InputError:
            raise
        except KeyError as error:
            raise InputError(f"an entry has no {error}") from error
        except FORMAT_ERRORS as error:
            raise InputError(f"not valid COCO or LabelMe JSON ({error})") from error
