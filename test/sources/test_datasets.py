"""The dataset readers, on minimal copies of each dataset's layout."""

import json

import numpy as np
import pytest
from samples import make_frame

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources import open_files
from da_fusion_ros.sources.images import write_image

LABELS = np.kron(make_frame().labels, np.ones((10, 10), np.uint16))
RGB = np.dstack([LABELS.astype(np.uint8) * 100] * 3)
DEPTH_MM = 900 - 50 * LABELS


def write_images(root, name="x", **images):
    for directory, image in images.items():
        write_image(root / directory / f"{name}.png", image)


def test_osd_disparity_is_read_as_millimeters(tmp_path):
    write_images(tmp_path, "learn6", image_color=RGB, disparity=DEPTH_MM, annotation=LABELS * 20)
    (frame,) = open_files(tmp_path)
    assert (frame.name, frame.intrinsics.fx) == ("learn6", 525)
    assert (frame.depth_mm == DEPTH_MM).all()
    assert (frame.labels == LABELS * 20).all()


@pytest.mark.parametrize(
    ("subdirectory", "expected_names"),
    [
        ("", ["ARID10_floor_top_box_seq1_x", "ARID20_table_top_seq1_x"]),
        ("ARID10", ["floor_top_box_seq1_x"]),
        ("ARID20/table/top/seq1", ["x"]),
    ],
)
def test_ocid_removes_floor_and_table_labels_at_any_root(tmp_path, subdirectory, expected_names):
    root = tmp_path / "table" / "OCID-dataset"
    write_images(root / "ARID10/floor/top/box/seq1", rgb=RGB, depth=DEPTH_MM, label=LABELS + 1)
    write_images(root / "ARID20/table/top/seq1", rgb=RGB, depth=DEPTH_MM, label=LABELS + 2)
    frames = list(open_files(root / subdirectory))
    assert [frame.name for frame in frames] == expected_names
    for frame in frames:
        assert frame.intrinsics.fx == 570.34
        assert ((frame.labels > 0) == (LABELS > 0)).all()


def test_ocbd_reads_depth_from_npy_and_pcd(tmp_path):
    pytest.importorskip("pypcd4")
    scene = tmp_path / "Non-YCB/scene_small_white_bin"
    depth = DEPTH_MM[:400, :600]
    cloud = np.dstack([depth * 0, depth * 0, depth]).astype(np.float32)
    for name in ("img_0", "img_1", "img_2"):
        write_images(scene, name, rgb=RGB[:400, :600], depth=RGB[:400, :600], label=LABELS[:400, :600])
    (scene / "pcd").mkdir()
    np.save(scene / "pcd/img_0.npy", cloud)
    header = b"VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 240000\nHEIGHT 1\n"
    header += b"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 240000\nDATA binary\n"
    (scene / "pcd/img_1.pcd").write_bytes(header + (cloud / 1000).tobytes())
    (scene / "pcd/img_2.pcd").write_bytes(header + bytes(120))
    for root in (tmp_path, scene):
        errors = []
        frames = open_files(root).iter_frames(errors.append)
        assert [(frame.depth_mm == depth).all() for frame in frames] == [True, True]
        assert len(errors) == 1
        assert "img_2.pcd" in str(errors[0])


def write_uoais_dataset(root, split, masks):
    write_images(root / split / "bin", "7", color=RGB, depth=DEPTH_MM * 10)
    image = {"id": 3, "file_name": "bin/color/7.png", "depth_file_name": "bin/depth/7.png", "height": 480, "width": 640}
    amodal = {"size": [480, 640], "counts": [0, 480 * 640]}
    annotations = [{"image_id": 3, "segmentation": amodal, "visible_mask": mask} for mask in masks]
    (root / "annotations").mkdir()
    annotation_path = root / f"annotations/coco_anns_uoais_sim_{split}.json"
    annotation_path.write_text(json.dumps({"images": [image], "annotations": annotations}))


@pytest.mark.parametrize(("split", "subdirectory"), [("train", ""), ("train", "train"), ("val", "val")])
def test_uoais_reads_visible_masks_and_scales_depth(tmp_path, split, subdirectory):
    coco = pytest.importorskip("pycocotools.mask")
    rle = coco.encode(np.asfortranarray(LABELS == 1, np.uint8))
    polygon = [[300, 250, 600, 250, 600, 400, 300, 400]]
    empty = {"size": [480, 640], "counts": [480 * 640]}
    write_uoais_dataset(tmp_path, split, [rle | {"counts": rle["counts"].decode()}, polygon, empty])
    (frame,) = open_files(tmp_path / subdirectory)
    assert frame.name == "bin_color_7"
    assert (frame.depth_mm == DEPTH_MM).all()
    assert (frame.labels == LABELS).all()


def test_uoais_mask_of_wrong_size_is_rejected(tmp_path):
    pytest.importorskip("pycocotools")
    write_uoais_dataset(tmp_path, "train", [{"size": [10**5, 10**5], "counts": "0"}])
    with pytest.raises(InputError, match="mask 1"):
        open_files(tmp_path)[0]


def test_real_frame_directories_have_plausible_depth(real_data):
    for name in ("ocid", "empty", "unlabelled"):
        assert all(0.2 < np.median(frame.depth[frame.depth > 0]) < 2 for frame in open_files(real_data / name))
