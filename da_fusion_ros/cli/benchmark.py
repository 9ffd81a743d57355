"""`da-fusion benchmark`: times each stage and the whole pipeline, and Open3D's plane removal and clustering."""

import argparse
import resource
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import batched, cycle, islice

import cv2
import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame, check_size
from da_fusion_ros.inference.resizing import preprocess_frame
from da_fusion_ros.intrinsics import Intrinsics
from da_fusion_ros.scene.analysis import build_segmentation
from da_fusion_ros.scene.result import Segmentation
from da_fusion_ros.scene.tracking import Tracker
from da_fusion_ros.segmenter import Segmenter
from da_fusion_ros.settings import Settings
from da_fusion_ros.sources import SOURCE_HELP, SourceSettings, open_source

MAX_FRAME_COUNT = 20
WARM_UP_RUN_COUNT = 5
WHOLE_STAGE = "whole: arrays to masks and clouds"
OPEN3D_STAGE = "Open3D"
OPEN3D_MAX_DEPTH_M = 1.5
OPEN3D_VOXEL_SIZE_M = 0.005
RANSAC_INLIER_DISTANCE_M = 0.01
RANSAC_SAMPLE_SIZE = 3
RANSAC_ITERATION_COUNT = 100
DBSCAN_RADIUS_M = 0.01
DBSCAN_MIN_POINT_COUNT = 10

type CameraArrays = tuple[np.ndarray, np.ndarray, Intrinsics]
"""(H, W, 3) uint8 RGB, (H, W) uint16 depth in millimetres, and the intrinsics."""


class StageTimer:
    def __init__(self) -> None:
        self.durations_ms: dict[str, list[float]] = defaultdict(list)

    @contextmanager
    def measure_stage(self, stage: str) -> Iterator[None]:
        start_time = time.perf_counter()
        yield
        self.durations_ms[stage].append(1000 * (time.perf_counter() - start_time))

    def compute_percentile(self, stage: str, percent: float) -> float:
        """In milliseconds, without the warm-up runs."""
        return float(np.percentile(self.durations_ms[stage][WARM_UP_RUN_COUNT:], percent))

    def print_table(self) -> None:
        print(f"{'ms':34}{'median':>8}{'99 %':>8}")
        for stage in self.durations_ms:
            print(f"{stage:34}{self.compute_percentile(stage, 50):8.1f}{self.compute_percentile(stage, 99):8.1f}")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help=f"{SOURCE_HELP}. Its first {MAX_FRAME_COUNT} frames are used")
    parser.add_argument("--resize", type=int, nargs=2, metavar=("WIDTH", "HEIGHT"), help="Resize the frames first")
    parser.add_argument("--runs", type=int, default=200, help="The number of timed runs (default: 200)")
    SourceSettings.add_options(parser)
    Settings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    frames = list(islice(open_source(args.input, SourceSettings.from_options(args)), MAX_FRAME_COUNT))
    if not frames or args.runs < 1:
        raise InputError(f"there is nothing to time: INPUT has {len(frames)} frames, and --runs is {args.runs}")
    if args.resize:
        frames = [resize_frame(frame, *args.resize) for frame in frames]
    segmenter = Segmenter.from_options(args)
    timer = StageTimer()
    mean_object_count = time_stages(segmenter, frames, args.runs, timer)
    peak_memory_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    has_open3d = find_spec("open3d") is not None
    time_pipelines(segmenter, frames, args.runs, timer, has_open3d)

    height, width = frames[0].depth.shape
    print(
        f"{segmenter.model_name} on {segmenter.device} ({segmenter.predictor.runtime}), {width}x{height}, "
        f"{mean_object_count:.0f} objects a frame, peak memory {peak_memory_mb:.0f} MB"
    )
    timer.print_table()
    if not has_open3d:
        print("pip install open3d to time its pipeline on the same frames")
    return 0


def time_pipelines(
    segmenter: Segmenter, frames: list[Frame], run_count: int, timer: StageTimer, includes_open3d: bool
) -> None:
    """Time WHOLE_STAGE and OPEN3D_STAGE in alternating blocks, so that a change of load affects both."""
    for block in batched(_repeat_inputs(frames, run_count), MAX_FRAME_COUNT):
        for arrays in block:
            with timer.measure_stage(WHOLE_STAGE):
                _compute_masks_and_clouds(segmenter(*arrays))
        for _, depth, intrinsics in block if includes_open3d else ():
            with timer.measure_stage(OPEN3D_STAGE):
                _cluster_with_open3d(depth, intrinsics)


def _repeat_inputs(frames: list[Frame], run_count: int) -> Iterator[CameraArrays]:
    inputs = [(frame.rgb, frame.depth_mm, frame.intrinsics) for frame in frames]
    return islice(cycle(inputs), WARM_UP_RUN_COUNT + run_count)


def time_stages(segmenter: Segmenter, frames: list[Frame], run_count: int, timer: StageTimer) -> float:
    """Run the pipeline stage by stage, in the node's order, and return the mean number of objects."""
    predictor = segmenter.predictor
    settings = segmenter.settings
    tracker = Tracker()
    has_ros = find_spec("sensor_msgs") is not None
    object_counts = []
    for rgb, depth, intrinsics in _repeat_inputs(frames, run_count):
        with timer.measure_stage("decoding"):
            frame = Frame.from_arrays(rgb, depth, intrinsics)
        with timer.measure_stage("resizing"):
            network_inputs = preprocess_frame(frame, predictor.size)
        with timer.measure_stage("HHA and network"):
            network_outputs = predictor.run_network(network_inputs, settings.score_threshold)
        with timer.measure_stage("masks"):
            masks = predictor.postprocess_masks(network_outputs, depth.shape)
        if predictor.second_pass:
            with timer.measure_stage("second pass"):
                masks = predictor.refine_in_roi(frame, masks, settings.score_threshold)
        if predictor.sam:
            with timer.measure_stage("splitting"):
                masks = predictor.split_masks(frame, masks, settings.score_threshold)
        with timer.measure_stage("pick order"):
            result = build_segmentation(frame, masks, settings)
        with timer.measure_stage("tracking"):
            result = tracker.update(result)
        with timer.measure_stage("clouds"):
            _compute_masks_and_clouds(result)
        with timer.measure_stage("boxes"):
            boxes = [instance.box for instance in result.objects]
        if has_ros:
            with timer.measure_stage("messages"):
                _build_messages(result)
        object_counts.append(len(boxes))
    return float(np.mean(object_counts))


def _compute_masks_and_clouds(result: Segmentation) -> object:
    """Read the attributes that `result` computes lazily."""
    return result.labels, [(instance.points, instance.colors) for instance in result.objects]


def resize_frame(frame: Frame, width: int, height: int) -> Frame:
    check_size(width, height)
    source_height, source_width = frame.depth.shape
    intrinsics = frame.intrinsics.rescale(width / source_width, height / source_height)
    rgb = cv2.resize(frame.rgb, (width, height))
    depth = cv2.resize(frame.depth, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return Frame(rgb, depth, intrinsics)


def _build_messages(result: Segmentation) -> list[object]:
    """The messages of ~/labels and ~/objects."""
    from da_fusion_ros.ros.messages import Header, build_cloud_message, build_image_message

    labels = build_image_message(Header(), result.labels, "16UC1")
    clouds = [build_cloud_message(Header(), instance.cloud) for instance in result.objects]
    return [labels, *clouds]


def _cluster_with_open3d(depth_mm: np.ndarray, intrinsics: Intrinsics) -> object:
    """Voxel downsampling, RANSAC plane removal and DBSCAN. It returns a cluster index for each point, not masks."""
    import open3d

    height, width = depth_mm.shape
    camera = open3d.camera.PinholeCameraIntrinsic(
        width, height, intrinsics.fx, intrinsics.fy, intrinsics.cx, intrinsics.cy
    )
    depth = open3d.geometry.Image(depth_mm)
    cloud = open3d.geometry.PointCloud.create_from_depth_image(depth, camera, depth_trunc=OPEN3D_MAX_DEPTH_M)
    cloud = cloud.voxel_down_sample(OPEN3D_VOXEL_SIZE_M)
    if len(cloud.points) < RANSAC_SAMPLE_SIZE:
        return []
    _, plane_indices = cloud.segment_plane(RANSAC_INLIER_DISTANCE_M, RANSAC_SAMPLE_SIZE, RANSAC_ITERATION_COUNT)
    return cloud.select_by_index(plane_indices, invert=True).cluster_dbscan(DBSCAN_RADIUS_M, DBSCAN_MIN_POINT_COUNT)
