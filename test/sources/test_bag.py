import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from samples import CAMERA, assert_same_frame, make_frame, make_image_message, make_info_message

from da_fusion_ros import segmenter
from da_fusion_ros.cli import main
from da_fusion_ros.errors import InputError
from da_fusion_ros.masks import Masks
from da_fusion_ros.sources import SourceSettings, open_source
from da_fusion_ros.sources.calibration import serialize_intrinsics

rosbag2 = pytest.importorskip("rosbags.rosbag2")
typesys = pytest.importorskip("rosbags.typesys")

STORE = typesys.get_typestore(typesys.Stores.ROS2_JAZZY)
FRAMES = [make_frame(seed=seed) for seed in range(3)]
EPOCH_MS = 100_000
COLOR = "/cam/color/image_raw"
DEPTH = "/cam/aligned_depth_to_color/image_raw"
INFO = "/cam/color/camera_info"


def make_header(milliseconds, frame_id="optical"):
    stamp = STORE.types["builtin_interfaces/msg/Time"](*divmod(EPOCH_MS * 10**6 + round(milliseconds * 1e6), 10**9))
    return STORE.types["std_msgs/msg/Header"](stamp, frame_id)


def make_image(milliseconds, pixels, encoding, frame_id="optical", **changes):
    fields = vars(make_image_message(pixels, encoding, **changes)) | {"header": make_header(milliseconds, frame_id)}
    return STORE.types["sensor_msgs/msg/Image"](**fields | {"data": np.frombuffer(fields["data"], np.uint8)})


def make_camera_info(milliseconds=0, frame_id="optical", **changes):
    roi = STORE.types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
    fields = vars(make_info_message(d=np.zeros(5), r=np.zeros(9), p=np.zeros(12), roi=roi)) | changes
    return STORE.types["sensor_msgs/msg/CameraInfo"](**fields | {"header": make_header(milliseconds, frame_id)})


def make_recording(depth_delay=0.2):
    """Return the (topic, message) pairs of three frames at 5 Hz, with CameraInfo last. `depth_delay` is in ms."""
    messages = []
    for index, frame in enumerate(FRAMES):
        messages.append((COLOR, make_image(200 * index, frame.rgb, "rgb8")))
        messages.append((DEPTH, make_image(200 * index + depth_delay, frame.depth_mm, "16UC1")))
    return [*messages, (INFO, make_camera_info())]


def write_bag(path, messages, storage="MCAP", first_timestamp=0):
    connections = {}
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin[storage]) as writer:
        for timestamp, (topic, message) in enumerate(messages, first_timestamp):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, message.__msgtype__, typestore=STORE)
            data = message if isinstance(message, bytes) else STORE.serialize_cdr(message, message.__msgtype__)
            writer.write(connections[topic], timestamp, data)
    return path


def assert_same_frames(frames, expected=FRAMES):
    for frame, original in zip(frames, expected, strict=True):
        assert_same_frame(frame, original)


@pytest.mark.parametrize(("storage", "suffix"), [("MCAP", "mcap"), ("SQLITE3", "db3")])
def test_bag_opens_by_directory_or_file(tmp_path, storage, suffix):
    bag = write_bag(tmp_path / "bag", make_recording(), storage)
    assert_same_frames(open_source(bag))
    assert_same_frames(open_source(next(bag.glob(f"*.{suffix}"))))


def test_ros1_bag_is_read(tmp_path):
    from rosbags.convert.commands import command

    command([write_bag(tmp_path / "bag", make_recording())], tmp_path / "old.bag")
    assert_same_frames(open_source(tmp_path / "old.bag"))


def test_aligned_topics_are_selected_among_unrelated_topics(tmp_path):
    rgb = FRAMES[0].rgb[::-1]
    depth = FRAMES[0].depth_mm[::-1]
    unrelated_messages = [
        ("/cam/depth/image_rect_raw", make_image(0, depth, "16UC1", "depth_optical")),
        ("/cam/depth/camera_info", make_camera_info()),
        ("/cam/infra1/image_rect_raw", make_image(0, rgb[..., 0], "mono8")),
        ("/cam/infra1/camera_info", make_camera_info()),
        ("/da_fusion/labels", make_image(0, depth, "16UC1")),
        ("/da_fusion/overlay", make_image(0, rgb, "rgb8")),
    ]
    assert_same_frames(open_source(write_bag(tmp_path / "bag", unrelated_messages + make_recording())))


def test_compressed_topics_are_selected_and_decoded(tmp_path):
    message_type = STORE.types["sensor_msgs/msg/CompressedImage"]
    frame = FRAMES[0]
    color, depth = (cv2.imencode(".png", pixels)[1].ravel() for pixels in (frame.rgb[..., ::-1], frame.depth_mm))
    messages = [
        (f"{DEPTH}/compressedDepth", message_type(make_header(0), "16UC1; compressedDepth", np.pad(depth, (12, 0)))),
        (f"{COLOR}/compressed", message_type(make_header(0), "rgb8; png compressed bgr8", color)),
        (INFO, make_camera_info()),
    ]
    assert_same_frames(open_source(write_bag(tmp_path / "bag", messages)), [frame])


def test_ambiguous_color_topic_requires_explicit_choice(tmp_path):
    second = [
        ("/wrist/color/image_raw", make_image(0, FRAMES[0].rgb, "rgb8")),
        ("/wrist/color/camera_info", make_camera_info()),
    ]
    bag = write_bag(tmp_path / "bag", make_recording() + second)
    with pytest.raises(InputError, match=r"/wrist/color/image_raw.*--color-topic"):
        open_source(bag)
    assert_same_frames(open_source(bag, SourceSettings(color_topic=COLOR)))


def test_dropped_image_does_not_shift_pairs(tmp_path):
    assert_same_frames(open_source(write_bag(tmp_path / "bag", make_recording()[1:])), FRAMES[1:])


def test_repeated_stamps_give_unique_frame_names(tmp_path):
    frames = list(open_source(write_bag(tmp_path / "bag", make_recording() * 2)))
    assert_same_frames(frames, FRAMES * 2)
    assert len({frame.name for frame in frames}) == 6


def test_unpairable_stamps_report_the_minimum_gap(tmp_path):
    bag = write_bag(tmp_path / "bag", make_recording(depth_delay=60))
    with pytest.raises(InputError, match="never closer than 60 ms"):
        list(open_source(bag))
    assert_same_frames(open_source(bag, SourceSettings(max_gap=0.07)))


@pytest.mark.parametrize("corrupt_message", [make_image(200, FRAMES[1].rgb, "rgb8", data=b"cut"), b"\0\1\0\0garbage"])
def test_corrupt_message_is_reported_and_skipped(tmp_path, corrupt_message):
    messages = make_recording()
    errors = []
    messages[2] = (COLOR, corrupt_message)
    assert_same_frames(open_source(write_bag(tmp_path / "bag", messages)).iter_frames(errors.append), FRAMES[::2])
    assert len(errors) == 1


@pytest.mark.parametrize(
    ("dropped", "expected_message"), [(INFO, "no CameraInfo"), (DEPTH, "a colour and a depth topic")]
)
def test_missing_topic_error_names_the_topic(tmp_path, dropped, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_source(write_bag(tmp_path / "bag", [entry for entry in make_recording() if entry[0] != dropped]))


@pytest.mark.parametrize("name", ["x.mcap", "x.db3", "x.bag"])
def test_invalid_bag_file_is_rejected(tmp_path, name):
    (tmp_path / name).write_bytes(b"not a bag" * 20)
    with pytest.raises(InputError, match="cannot be read"):
        open_source(tmp_path / name)


def make_stream(stamps_ms, depth=FRAMES[0].depth_mm, color_topic=COLOR):
    """Return the messages of one frame for each (colour stamp, depth stamp)."""
    messages = []
    for color_stamp, depth_stamp in stamps_ms:
        messages.append((color_topic, make_image(color_stamp, FRAMES[0].rgb, "rgb8")))
        messages.append((DEPTH, make_image(depth_stamp, depth, "16UC1")))
    return messages


class LabelPredictor:
    def __init__(self, *settings):
        pass

    def __call__(self, frame, score_threshold, workspace_roi=None):
        return Masks(FRAMES[0].labels, np.float32([0.9, 0.9]), np.float32([0, 0, -1, 0.8]))


@pytest.fixture
def segment_bag(tmp_path, monkeypatch, capsys, caplog):
    """Return a function from messages and options to the exit status and the output of `segment`."""
    monkeypatch.setattr(segmenter, "Predictor", LabelPredictor)

    def run_segment(messages, *options):
        bag = write_bag(tmp_path / "bag", [(INFO, make_camera_info()), *messages])
        status = main(["segment", str(bag), "--out", str(tmp_path / "out"), "--write", "label", *options])
        return status, "".join(capsys.readouterr()) + caplog.text

    return run_segment


DRIFTING_STAMPS_MS = [(200 * index, 200 * index + gap) for index, gap in enumerate(np.linspace(13, 30, 40))]


def test_drifting_stamps_fail_with_the_count_and_the_setting(segment_bag):
    status, output = segment_bag(make_stream(DRIFTING_STAMPS_MS))
    assert status == 1
    assert "35 of 40 frames are lost: 35 colour and 35 depth images are unpaired within --max-gap" in output


def test_larger_max_gap_pairs_drifting_stamps(segment_bag):
    status, output = segment_bag(make_stream(DRIFTING_STAMPS_MS), "--max-gap", "0.031")
    assert status == 0
    assert "80 objects in 40 frames" in output


def test_frame_limit_still_reports_lost_frames(segment_bag):
    _, output = segment_bag(make_stream([(0, 0), (200, 230), (400, 400), (600, 600)]), "--frames", "2")
    assert "1 of 3 frames are lost" in output


def test_image_without_a_partner_is_counted_without_failure(segment_bag):
    status, output = segment_bag(make_stream([(0, 0), (200, 200)])[1:])
    assert status == 0
    assert "0 colour and 1 depth images are unpaired" in output


@pytest.mark.parametrize(
    ("depth_factor", "options", "expected_status", "expected_message"),
    [
        (0, [], 1, "no valid depth"),
        (10, [], 1, "0.0001 for 0.1 mm"),
        (10, ["--depth-scale", "0.0001"], 0, "2 objects in 1 frames"),
        (4, [], 0, "beyond max_depth (3 m), so its unit may be wrong"),
        (1, ["--max-depth", "0.5"], 0, "0 objects in 1 frames; 2 objects rejected (2 farther than max_depth)"),
        (1, ["--max-depth", "0.5"], 0, "2 objects, all farther than max_depth (0.700 m, limit 0.5 m)"),
        (1, ["--fps", "5"], 1, "--fps does not apply to a bag"),
    ],
)
def test_segment_explains_missing_objects(segment_bag, depth_factor, options, expected_status, expected_message):
    status, output = segment_bag(make_stream([(0, 0)], FRAMES[0].depth_mm * depth_factor), *options)
    assert status == expected_status
    assert output.count(expected_message) == 1


@pytest.mark.parametrize("lost_index", range(4))
def test_zero_stamps_give_an_error_and_no_frame(tmp_path, lost_index):
    messages = make_stream([(-EPOCH_MS, -EPOCH_MS)] * 4)
    del messages[lost_index]
    with pytest.raises(InputError, match=r"stamps of the .* images stay at 0"):
        next(iter(open_source(write_bag(tmp_path / "bag", [(INFO, make_camera_info()), *messages]))))


@pytest.mark.parametrize("info_index", [0, 1, 2])
def test_each_frame_uses_its_own_camera_info(tmp_path, info_index):
    messages = []
    for stamp, fx in ((0, 60), (200, 70), (400, 80)):
        frame_messages = make_stream([(stamp, stamp)])
        frame_messages.insert(info_index, (INFO, make_camera_info(stamp, k=replace(CAMERA, fx=fx).matrix.ravel())))
        messages += frame_messages
    assert [frame.intrinsics.fx for frame in open_source(write_bag(tmp_path / "bag", messages))] == [60, 70, 80]


@pytest.mark.parametrize("settings", [SourceSettings(), SourceSettings(depth_topic=DEPTH)])
def test_depth_imager_camera_info_is_rejected(tmp_path, settings):
    messages = [("/cam/depth/camera_info", make_camera_info(frame_id="depth_optical")), *make_stream([(0, 0)])]
    with pytest.raises(InputError, match=f"depth_optical.*{INFO}"):
        open_source(write_bag(tmp_path / "bag", messages), settings)


def test_rectified_topic_uses_the_projection_matrix(tmp_path):
    info = make_camera_info(d=np.array([-0.3, 0, 0, 0, 0]), p=(replace(CAMERA, fx=50).matrix @ np.eye(3, 4)).ravel())
    messages = [(INFO, info), *make_stream([(0, 0)], color_topic="/cam/color/image_rect_color")]
    (frame,) = open_source(write_bag(tmp_path / "bag", messages))
    assert frame.intrinsics == replace(CAMERA, fx=50, size=(64, 48))


@pytest.mark.parametrize("info_messages", [[], [(INFO, make_camera_info(k=np.zeros(9)))]])
def test_intrinsics_file_replaces_camera_info(tmp_path, info_messages):
    (tmp_path / "K.json").write_text(json.dumps(serialize_intrinsics(CAMERA) | {"depth_scale": 0.0001}))
    bag = write_bag(tmp_path / "bag", info_messages + make_stream([(0, 0)], FRAMES[0].depth_mm * 10))
    assert_same_frames(open_source(bag, SourceSettings(intrinsics=str(tmp_path / "K.json"))), FRAMES[:1])


@pytest.mark.parametrize(("storage", "suffix"), [("MCAP", "mcap"), ("SQLITE3", "db3")])
def test_split_bag_without_metadata_is_read(tmp_path, storage, suffix):
    messages = [(INFO, make_camera_info()), *make_recording()[:-1]]
    directory = tmp_path / "bag"
    directory.mkdir()
    for index, (start, stop) in enumerate([(0, 4), (4, 7)]):
        part = write_bag(tmp_path / f"part{index}", messages[start:stop], storage, first_timestamp=start)
        next(part.glob(f"*.{suffix}")).rename(directory / f"bag_{index}.{suffix}")
    assert_same_frames(open_source(directory))
    (directory / f"other_0.{suffix}").touch()
    with pytest.raises(InputError, match="several bags"):
        open_source(directory)


def test_unfinished_mcap_error_names_the_repair(tmp_path):
    bag = write_bag(tmp_path / "bag", make_recording())
    (bag / "metadata.yaml").unlink()
    path = next(bag.glob("*.mcap"))
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="mcap recover"):
        open_source(bag)
