"""`labels export` and `labels import`. The documents have the fields that CVAT and LabelMe write."""

import base64
import json
import zipfile
from pathlib import Path

import cv2
import numpy as np
import pytest
from blocks import Block, render_blocks
from pycocotools.coco import COCO

from da_fusion_ros.cli import main
from da_fusion_ros.evaluation.metric import compute_scores
from da_fusion_ros.labeling.capture_directory import CaptureDirectory
from da_fusion_ros.sources import open_files

FRAME, MASKS = render_blocks([Block((-0.1, 0, 0)), Block((0.1, 0, 0))])
HEIGHT, WIDTH = FRAME.depth.shape


@pytest.fixture
def name(tmp_path, monkeypatch):
    """The name of the only frame of the capture directory `frames`."""
    monkeypatch.chdir(tmp_path)
    return CaptureDirectory(tmp_path / "frames", {}).append_frame(FRAME, MASKS.labels)


def build_square(left, top, side):
    return [left, top, left + side, top, left + side, top + side, left, top + side]


def build_coco(name, *segmentations, **image_fields):
    annotations = [
        {"id": index, "image_id": 1, "category_id": 1, "segmentation": value, "iscrowd": int(isinstance(value, dict))}
        for index, value in enumerate(segmentations, 1)
    ]
    image = {"id": 1, "width": WIDTH, "height": HEIGHT, "file_name": f"rgb/{name}.png", **image_fields}
    return {"categories": [{"id": 1, "name": "carton"}], "images": [image], "annotations": annotations}


def build_labelme(name, *shapes):
    shapes = [{"label": "part", "group_id": None, "mask": None, **shape} for shape in shapes]
    return {"shapes": shapes, "imagePath": f"..\\rgb\\{name}.png", "imageHeight": HEIGHT, "imageWidth": WIDTH}


def import_document(document, *options):
    Path("annotations.json").write_text(json.dumps(document))
    return main(["labels", "import", "frames", "annotations.json", *options])


def read_ground_truth():
    source = open_files("frames")
    return source[0].labels, source.read_ignored_mask(source[0])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_exported_drafts_are_imported_only_on_request(name, capsys):
    assert main(["labels", "export", "frames", "--out", "drafts.json"]) == 0
    coco = COCO("drafts.json")
    for label in (1, 2):
        assert np.array_equal(coco.annToMask(coco.anns[label]), MASKS.labels == label)
    assert main(["labels", "import", "frames", "drafts.json"]) == 0
    assert "equal their drafts" in capsys.readouterr().out
    assert read_ground_truth()[0] is None
    assert main(["labels", "import", "frames", "drafts.json", "--accept-drafts"]) == 0
    assert np.array_equal(read_ground_truth()[0], MASKS.labels)
    assert main(["labels", "export", "frames", "--out", "drafts.json"]) == 1


def test_draft_converted_to_polygons_is_still_a_draft(name):
    contours, _ = cv2.findContours(np.uint8(MASKS.labels > 0), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    assert import_document(build_coco(name, *([contour.ravel().tolist()] for contour in contours))) == 0
    assert read_ground_truth()[0] is None


def test_cvat_archive_with_polygons_and_masks_is_imported(name):
    run_lengths = {"size": [HEIGHT, WIDTH], "counts": [0, 10 * HEIGHT, HEIGHT * (WIDTH - 10)]}
    document = build_coco(name, [build_square(20, 20, 30), build_square(100, 20, 10)], run_lengths)
    with zipfile.ZipFile("export.zip", "w") as archive:
        archive.writestr("annotations/instances_default.json", json.dumps(document))
    assert main(["labels", "import", "frames", "export.zip"]) == 0
    labels, ignored = read_ground_truth()
    assert np.bincount(labels.ravel())[1:].tolist() == [30 * 30 + 10 * 10, 10 * HEIGHT]
    assert labels[:, :10].all()
    assert ignored is None


def test_partial_overlap_is_ignored_and_nested_mask_is_on_top(name):
    squares = [build_square(20, 20, 10), build_square(10, 10, 50), build_square(50, 50, 40)]
    assert import_document(build_coco(name, *([square] for square in squares))) == 0
    labels, ignored = read_ground_truth()
    assert (labels[20:30, 20:30] == 1).all()
    assert ignored[50:60, 50:60].all()
    assert np.count_nonzero(ignored) == 100


def test_labelme_shapes_are_grouped_into_objects(name):
    patch = base64.b64encode(cv2.imencode(".png", np.ones((5, 8), np.uint8))[1].tobytes()).decode()
    document = build_labelme(
        name,
        {"shape_type": "polygon", "points": [[10, 10], [19, 10], [19, 19], [10, 19]], "group_id": 0},
        {"shape_type": "rectangle", "points": [[49, 19], [40, 10]], "group_id": 0},
        {"shape_type": "mask", "points": [[100, 100], [107, 104]], "mask": patch},
        {"shape_type": "circle", "points": [[200, 200], [210, 200]], "label": "__ignore__"},
        {"shape_type": "rectangle", "points": [[12, 12], [13, 13]], "label": "_background_"},
    )
    assert import_document(document) == 0
    labels, ignored = read_ground_truth()
    assert np.bincount(labels.ravel())[1:].tolist() == [196, 40]
    assert np.count_nonzero(ignored) == pytest.approx(np.pi * 10.5**2, rel=0.05)


def test_frame_without_annotations_is_empty_only_on_request(name):
    assert import_document(build_coco(name)) == 0
    assert read_ground_truth()[0] is None
    assert import_document(build_coco(name), "--empty") == 0
    assert not read_ground_truth()[0].any()


def test_labels_are_never_overwritten(name, capsys):
    document = build_coco(name, [build_square(20, 20, 30)])
    assert import_document(document) == 0
    expected, _ = read_ground_truth()
    assert import_document(document) == 0
    for square in (build_square(60, 20, 30), build_square(20, 20, 31)):
        assert import_document(build_coco(name, [square])) == 1
        assert "never overwritten" in capsys.readouterr().err
    assert compute_scores(read_ground_truth()[0], expected)["overlap_f"] == 1


@pytest.mark.parametrize(
    ("build_document", "message"),
    [
        (lambda name: [1, 2], "neither COCO"),
        (lambda name: build_coco("other"), "such as rgb/other.png"),
        (lambda name: build_coco(name, width=200), "annotated at 200x300"),
        (lambda name: build_coco(name, []), "not a box"),
        (lambda name: build_coco(name, [[0, 0, 1e9, 0, 5, 5]]), "pixel coordinates"),
        (lambda name: build_coco(name, [[0.1, 0.1, 0.2, 0.1, 0.2, 0.2]]), "covers no pixel"),
        (lambda name: build_coco(name, {"size": [HEIGHT, WIDTH], "counts": [5, 5]}), "add up to 10"),
        (lambda name: build_coco(name, {"size": [HEIGHT, WIDTH], "counts": "55"}), "do not cover"),
        (lambda name: build_labelme(name, {"shape_type": "line", "points": [[0, 0], [5, 5]]}), "is not an area"),
        (lambda name: build_labelme(name, {}), "has no 'points'"),
    ],
)
def test_invalid_annotations_give_one_error(name, capsys, build_document, message):
    assert import_document(build_document(name)) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert read_ground_truth()[0] is None
