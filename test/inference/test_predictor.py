import hashlib
import platform
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch._subclasses import FakeTensorMode

from da_fusion_ros.cli.synth import SynthSettings, generate_frames
from da_fusion_ros.errors import InputError
from da_fusion_ros.evaluation.metric import average_scores, compute_scores
from da_fusion_ros.frame import Frame
from da_fusion_ros.inference.checkpoint import RANGE_PREFIX, Checkpoint
from da_fusion_ros.inference.instances import Instances, build_example_inputs
from da_fusion_ros.inference.openvino_import import import_openvino
from da_fusion_ros.inference.openvino_runtime import get_cache_path, read_cache
from da_fusion_ros.inference.predictor import Predictor
from da_fusion_ros.inference.refinement import has_large_objects, merge_missed_masks, select_roi, select_second_pass_roi
from da_fusion_ros.inference.resizing import preprocess_frame, resize_depth, upsample_labels
from da_fusion_ros.inference.runtimes import select_runtime
from da_fusion_ros.inference.weights import load_extras, load_network, save_checkpoint
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.masks import Masks
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.sources import open_files

requires_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="int8 needs an x86 processor")


@pytest.fixture(scope="module")
def predictor():
    return Predictor("fast", "cpu", runtime="openvino")


@pytest.fixture(scope="module")
def scenes():
    return list(generate_frames(SynthSettings(count=3, seed=5, kind="table", layout="scattered", objects=6)))


def rotate_frame_90(frame):
    camera = frame.intrinsics
    width = frame.depth.shape[1]
    rotated = Intrinsics(camera.fy, camera.fx, camera.cy, width - 1 - camera.cx)
    return Frame.from_arrays(np.rot90(frame.rgb), np.rot90(frame.depth), rotated, labels=np.rot90(frame.labels))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(30, 130), st.floats(30, 80), st.floats(8, 25), st.sampled_from([(640, 480), (1280, 720), (333, 257)]))
def test_upsampled_boundaries_have_subcell_accuracy(x, y, radius, size):
    def compute_disc_distance(width, height):
        grid_x, grid_y = np.meshgrid((np.arange(width) + 0.5) * 160 / width, (np.arange(height) + 0.5) * 112 / height)
        return radius - np.hypot(grid_x - x, grid_y - y)

    coverage = cv2.resize(
        (compute_disc_distance(1280, 896) > 0).astype(np.float32), (160, 112), interpolation=cv2.INTER_AREA
    )
    labels = upsample_labels(7 * (coverage > 0.5).astype(np.uint16), np.maximum(coverage, 1 - coverage), size)
    assert set(np.unique(labels)) == {0, 7}
    assert np.abs(compute_disc_distance(*size)[(labels > 0) != (compute_disc_distance(*size) > 0)]).max(initial=0) < 0.4


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.sampled_from([(480, 640), (1280, 720), (240, 320)]), st.tuples(*[st.floats(0, 0.99)] * 4))
def test_the_roi_contains_every_object_and_limits_upsampling(shape, positions):
    labels = np.zeros(shape, np.uint16)
    labels[tuple((np.reshape(positions, (2, 2)) * shape).astype(int).T)] = 1
    roi = select_roi(labels, (320, 224)) or np.s_[:, :]
    assert labels[roi].sum() == labels.sum()
    assert 1.3 * min(labels[roi].shape) >= 224


def test_an_object_is_large_by_its_size_in_the_network():
    labels = np.zeros((480, 640), np.uint16)
    labels[200:260, 200:260] = 1
    assert not has_large_objects(labels, (448, 320), labels.size)
    labels[200:300, 200:300] = 1
    assert has_large_objects(labels, (448, 320), labels.size)


def test_the_second_pass_enlarges_the_workspace_and_cuts_none_of_its_objects():
    labels = np.zeros((1536, 2048), np.uint16)
    workspace_roi = np.s_[700:900, 900:1200]
    masks = Masks(labels, np.float32([0.8, 0.8]), np.zeros(4, np.float32))
    assert max(labels[select_second_pass_roi(masks, (448, 320), workspace_roi)].shape) < 500
    labels[:40, :40] = 1
    labels[800:820, 1190:1500] = 2
    cropped = labels[select_second_pass_roi(masks, (448, 320), workspace_roi)]
    assert cropped.sum() == labels[labels == 2].sum()


def test_the_roi_follows_the_objects_shape():
    labels = np.zeros((480, 640), np.uint16)
    labels[200:205, 40:600] = 1
    rows, columns = labels[select_roi(labels, (448, 320))].shape
    assert columns > 560 and rows < 380
    labels[:] = 0
    labels[20:460, 300:305] = 1
    rows, columns = labels[select_roi(labels, (448, 320))].shape
    assert rows > 440 and columns < 320


@pytest.mark.parametrize("shape", [(480, 640), (720, 1280)])
def test_a_grid_of_missing_depth_is_closed_but_holes_and_measured_depth_are_kept(shape):
    depth = np.random.default_rng(0).uniform(0.5, 0.6, shape).astype(np.float32)
    depth[: shape[0] // 2, : shape[1] // 2] = 0
    with_gaps = depth.copy()
    with_gaps[::5], with_gaps[:, ::5] = 0, 0
    plain = cv2.resize(with_gaps, (320, 224), interpolation=cv2.INTER_NEAREST_EXACT)
    closed = resize_depth(with_gaps, (320, 224))
    assert np.array_equal(closed[plain > 0], plain[plain > 0])
    assert not closed[:111, :159].any()
    assert closed[114:].min() >= 0.5


def test_flips_and_a_second_pass_preserve_the_masks_and_the_plane(predictor, scenes):
    accurate = Predictor("accurate", "cpu", runtime="torch", split_model="none")
    for frame in (scenes[0], rotate_frame_90(scenes[1])):
        actual, plain = accurate(frame, 0.5), predictor(frame, 0.5)
        assert compute_scores(actual.labels, frame.labels)["overlap_f"] > 0.8
        assert actual.plane == pytest.approx(plain.plane, abs=0.02)


def test_high_scoring_objects_that_the_second_pass_misses_are_kept():
    plane = np.zeros(4, np.float32)
    first = Masks(np.uint16([[1, 1, 0, 2, 2, 3, 3, 4]]), np.float32([0.9, 0.8, 0.7, 0.55]), plane)
    second = Masks(np.uint16([[1, 0, 1, 0, 0, 2, 2, 0]]), np.float32([0.95, 0.6]), plane)
    merged = merge_missed_masks(second, first)
    assert merged.labels.tolist() == [[1, 0, 1, 2, 2, 3, 3, 0]]
    assert merged.scores == pytest.approx([0.95, 0.8, 0.6])


def test_openvino_gives_the_masks_of_torch(predictor, scenes):
    reference = Predictor("fast", "cpu", runtime="torch")
    for frame in scenes:
        actual, expected = predictor(frame, 0.5), reference(frame, 0.5)
        assert expected.labels.any()
        assert compute_scores(actual.labels, expected.labels)["overlap_f"] > 0.999
        assert actual.plane == pytest.approx(expected.plane, abs=1e-3)


@pytest.mark.parametrize(("rows", "columns", "is_truncated"), [(6, 8, False), (12, 16, True)])
def test_masks_say_when_objects_outnumber_the_queries(predictor, rows, columns, is_truncated):
    rgb = np.full((480, 640, 3), 110, np.uint8)
    depth = np.full((480, 640), 0.7, np.float32)
    random = np.random.default_rng(0)
    for row, column in np.ndindex(rows, columns):
        block = np.s_[12 + 38 * row : 40 + 38 * row, 16 + 38 * column : 44 + 38 * column]
        rgb[block] = random.integers(0, 256, 3)
        depth[block] = 0.66
    masks = predictor(Frame.from_arrays(rgb, depth, Intrinsics(600, 600, 319.5, 239.5)), 0.5)
    assert len(masks.scores) >= 40
    assert masks.is_truncated == is_truncated


def test_weights_without_ranges_run_in_float32(tmp_path):
    save_checkpoint(load_network(Checkpoint.open("fast")), path := tmp_path / "plain.safetensors", {})
    assert select_runtime("auto", "cpu", Checkpoint.open(path)) == "openvino"
    with pytest.raises(InputError, match="'int8' cannot run plain"):
        Predictor(path, "cpu", runtime="int8")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("runtime", ["torch", "cuda-graph"])
def test_cuda_gives_the_masks_of_the_cpu(runtime, scenes):
    gpu, cpu = Predictor("fast", "cuda", runtime=runtime), Predictor("fast", "cpu", runtime="torch")
    assert (
        average_scores(compute_scores(gpu(frame, 0.5).labels, cpu(frame, 0.5).labels) for frame in scenes)["overlap_f"]
        > 0.99
    )


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="this torch has no CUDA")
def test_the_model_uses_one_device_and_never_synchronizes():
    """Fake tensors reject both a second device and any read of a value, as a CUDA graph does."""
    model = Instances(load_network(Checkpoint.open("accurate")), compact=False)
    tensors = dict([*model.named_parameters(), *model.named_buffers()])
    inputs = build_example_inputs(model.network.architecture)
    with FakeTensorMode():
        moved = [torch.empty(like.shape, dtype=like.dtype, device="cuda") for like in (*inputs, *tensors.values())]
        outputs = torch.func.functional_call(model, dict(zip(tensors, moved[4:], strict=True)), tuple(moved[:4]))
    assert [output.device.type for output in outputs] == ["cuda"] * 5


def test_the_onnx_export_has_fixed_shapes_and_gives_the_same_masks(predictor, scenes, tmp_path):
    subprocess.run([sys.executable, "-m", "da_fusion_ros", "export", "--out", tmp_path / "fast.onnx"], check=True)
    model = import_openvino().Core().read_model(tmp_path / "fast.onnx")
    assert not any(port.partial_shape.is_dynamic for port in (*model.inputs, *model.outputs))
    run = import_openvino().compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    outputs = run([*preprocess_frame(scenes[0], predictor.size), np.float32([0.5])])
    exported = predictor.postprocess_masks([*outputs.values(), np.array([False])], scenes[0].depth.shape)
    assert compute_scores(exported.labels, predictor(scenes[0], 0.5).labels)["overlap_f"] > 0.999


def test_a_portrait_frame_gives_the_same_objects_and_plane(predictor, scenes):
    landscape, portrait = predictor(scenes[0], 0.5), predictor(rotate_frame_90(scenes[0]), 0.5)
    assert compute_scores(portrait.labels, np.rot90(landscape.labels))["overlap_f"] > 0.9
    a, b, c, d = landscape.plane
    assert portrait.plane == pytest.approx([b, -a, c, d], abs=0.02)


@pytest.mark.parametrize("size", [(1, 1), (64, 48), (1920, 200)])
def test_a_blank_wall_of_any_size_contains_no_object(predictor, size):
    rgb, depth = np.full((*size[::-1], 3), 128, np.uint8), np.full(size[::-1], 0.8, np.float32)
    masks = predictor(Frame(rgb, depth, Intrinsics(size[0], size[0], size[0] / 2, size[1] / 2)), 0.5)
    assert masks.labels.shape == depth.shape
    assert not masks.labels.any()
    assert not len(masks.scores)


@pytest.mark.parametrize(("device", "message"), [("gpu", "must be auto, cpu"), ("cuda:99", "CUDA devices")])
def test_an_invalid_device_is_rejected(device, message):
    with pytest.raises(InputError, match=message):
        Predictor("fast", device)


@pytest.mark.parametrize(("model", "step"), [("fast", 1), ("accurate", 4)])
def test_shipped_weights_segment_real_tables(real_data, model, step):
    segmenter = Segmenter(model, "cpu")
    source = open_files(real_data / "osd")
    frames = map(source.read, source.names[::step])
    scores = average_scores(compute_scores(segmenter.segment(frame).labels, frame.labels) for frame in frames)
    assert scores["overlap_f"] >= 0.92
    assert scores["boundary_f"] >= 0.85
    assert scores["pct75"] >= 0.91


@requires_x86
def test_int8_is_the_default_and_gives_the_masks_of_float32(predictor):
    int8_predictor = Predictor("fast", "cpu")
    scenes = generate_frames(SynthSettings(count=24, seed=6, kind="table", objects=6))
    assert int8_predictor.runtime == "int8"
    # The median, since an object whose score is at the threshold can fall either way.
    assert (
        np.median(
            [compute_scores(int8_predictor(f, 0.5).labels, predictor(f, 0.5).labels)["overlap_f"] for f in scenes]
        )
        > 0.99
    )


@requires_x86
def test_int8_scores_as_float32_does_on_real_tables(predictor, real_data):
    int8_predictor = Predictor("fast", "cpu", runtime="int8")
    scenes = open_files(real_data / "osd")
    actual, expected = (
        average_scores(compute_scores(run(f, 0.5).labels, f.labels) for f in scenes)
        for run in (int8_predictor, predictor)
    )
    assert actual["overlap_f"] > expected["overlap_f"] - 0.003
    assert actual["boundary_f"] > expected["boundary_f"] - 0.005


@requires_x86
def test_quantized_convolutions_run_as_int8_kernels():
    graph = Predictor("fast", "cpu", runtime="int8")._run.compiled_model.get_runtime_model()
    layers = [operation.get_rt_info() for operation in graph.get_ops()]
    precisions = [
        info["runtimePrecision"].astype(str) for info in layers if info["layerType"].astype(str) == "Convolution"
    ]
    quantized_count = len(load_extras(Checkpoint.open("fast"), RANGE_PREFIX))
    assert sum(precision in ("u8", "i8") for precision in precisions) >= quantized_count > 0


def test_a_cached_model_runs_without_torch(predictor):
    code = """
import sys, numpy
from da_fusion_ros import Intrinsics, Segmenter
segmenter = Segmenter("fast", "cpu", runtime="openvino")
segmenter(numpy.zeros((48, 64, 3), "uint8"), numpy.ones((48, 64)), Intrinsics(60, 60, 32, 24)).scene
print("torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_corrupt_cache_file_is_rejected(tmp_path):
    blob = bytes(range(256))
    (path := tmp_path / "model.blob").write_bytes(hashlib.sha256(blob).digest() + blob)
    assert read_cache(path).read() == blob
    path.write_bytes(path.read_bytes()[:-64] + bytes(64))
    with pytest.raises(OSError, match="checksum"):
        read_cache(path)


def test_the_cache_path_depends_on_the_weights_the_precision_and_the_target(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    checkpoint = Checkpoint.open("fast")
    paths = {
        get_cache_path(checkpoint, False, "a"),
        get_cache_path(Checkpoint.open("fast"), False, "a"),
        get_cache_path(checkpoint, True, "a"),
        get_cache_path(checkpoint, False, "b"),
        get_cache_path(replace(checkpoint, digest="0"), False, "a"),
    }
    assert len(paths) == 4
    assert {path.parent for path in paths} == {tmp_path / "da_fusion_ros"}
