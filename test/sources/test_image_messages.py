import json
import struct
import subprocess
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from samples import CAMERA, assert_same_frame, make_frame, make_image_message, make_info_message
from source_files import PROPERTY_SETTINGS

from da_fusion_ros.errors import InputError
from da_fusion_ros.sources.camera_info import decode_camera_info
from da_fusion_ros.sources.messages import (
    COLOR_ENCODINGS,
    decode_color,
    decode_depth,
    decode_frame,
)

FRAME = make_frame()
RGB = FRAME.rgb
DEPTH_MM = FRAME.depth_mm
BGR = np.ascontiguousarray(RGB[..., ::-1])
COLOR = make_image_message(RGB, "rgb8")
DEPTH = make_image_message(DEPTH_MM, "16UC1")


def make_compressed_message(format_field, pixels, suffix=".png", prefix=b""):
    return SimpleNamespace(
        header=COLOR.header, format=format_field, data=prefix + cv2.imencode(suffix, pixels)[1].tobytes()
    )


@pytest.mark.parametrize("padding", [0, 5])
@pytest.mark.parametrize(
    ("pixels", "encoding"),
    [(RGB, "rgb8"), (BGR, "bgr8"), (np.dstack([RGB, BGR[..., 0]]), "rgba8"), (np.dstack([BGR, RGB[..., 0]]), "bgra8")],
)
def test_every_channel_order_and_padding_gives_the_same_frame(pixels, encoding, padding):
    assert_same_frame(decode_frame(make_image_message(pixels, encoding, padding), DEPTH, make_info_message()), FRAME)


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("pixels", "encoding"),
    [
        (DEPTH_MM, "mono16"),
        (DEPTH_MM.astype(">u2"), "16UC1"),
        (np.where(DEPTH_MM, FRAME.depth, np.float32("nan")), "32FC1"),
        (np.where(DEPTH_MM, FRAME.depth, np.inf).astype(">f4"), "32FC1"),
        (DEPTH_MM / 1000, "64FC1"),
    ],
)
def test_every_depth_encoding_and_byte_order_gives_the_same_frame(pixels, encoding, padding):
    assert_same_frame(decode_frame(COLOR, make_image_message(pixels, encoding, padding), make_info_message()), FRAME)


@pytest.mark.parametrize(
    ("encoding", "pixels"),
    [
        ("yuyv", [[(81, 90), (81, 240)]]),
        ("yuv422", [[(90, 81), (240, 81)]]),
        ("bayer_rggb8", [[255, 0], [0, 0]]),
        ("bayer_bggr8", [[0, 0], [0, 255]]),
        ("bayer_grbg8", [[0, 255], [0, 0]]),
        ("bayer_gbrg8", [[0, 0], [255, 0]]),
    ],
)
def test_yuv_and_bayer_encodings_decode_to_rgb(encoding, pixels):
    tiled = np.tile(np.atleast_3d(np.uint8(pixels)), (4, 4, 1))
    assert np.abs(decode_color(make_image_message(tiled, encoding)) - np.array([255, 0, 0])).max() <= 2


@pytest.mark.parametrize(
    "message",
    [
        make_compressed_message("rgb8; png compressed bgr8", BGR),
        make_compressed_message("bgra8; png compressed bgr8", BGR),
        make_compressed_message("rgb8; png compressed rgb8", RGB),
        make_compressed_message("rgb8; tiff compressed ", RGB, ".tiff"),
        make_compressed_message("png", BGR),
    ],
)
def test_compressed_color_preserves_channel_order(message):
    np.testing.assert_array_equal(decode_color(message), RGB)


@pytest.mark.parametrize("stored_encoding", ["", "mono8", "bayer_grbg8"])
def test_compressed_bayer_is_demosaiced(stored_encoding):
    mosaic = np.tile(np.uint8([[0, 255], [0, 0]]), (4, 4))
    message = make_compressed_message(f"bayer_grbg8; png compressed {stored_encoding}", mosaic)
    assert (decode_color(message) == (255, 0, 0)).all()


def test_bayer_that_the_publisher_demosaiced_is_unchanged():
    np.testing.assert_array_equal(decode_color(make_compressed_message("bayer_grbg8; png compressed bgr8", BGR)), RGB)


@PROPERTY_SETTINGS
@given(
    depth=arrays(st.sampled_from(["<u2", ">u2", "<f4", ">f4"]), array_shapes(min_dims=2, max_dims=2, max_side=9)),
    padding=st.integers(0, 7),
)
def test_any_depth_layout_is_decoded_exactly(depth, padding):
    encoding = "32FC1" if depth.dtype.kind == "f" else "16UC1"
    np.testing.assert_array_equal(decode_depth(make_image_message(depth, encoding, padding)), depth)


def test_depth_scale_applies_to_messages():
    depth = make_image_message(DEPTH_MM * 10, "16UC1")
    assert_same_frame(decode_frame(COLOR, depth, make_info_message(), depth_scale=1e-4), FRAME)


def test_frame_does_not_share_the_message_buffer():
    color = make_image_message(RGB, "rgb8", data=RGB.ravel().copy())
    assert not np.shares_memory(decode_frame(color, DEPTH, make_info_message()).rgb, color.data)


def test_jpeg_color_is_decoded():
    assert decode_color(make_compressed_message("rgb8; jpeg compressed bgr8", BGR, ".jpg"))[
        12, 15
    ].tolist() == pytest.approx((255, 0, 0), abs=25)


@pytest.mark.parametrize(
    "message",
    [
        make_compressed_message("16UC1; compressedDepth", DEPTH_MM, prefix=bytes(12)),
        make_compressed_message("16UC1; compressedDepth png", DEPTH_MM, prefix=bytes(range(12))),
        make_compressed_message("16UC1; png compressed ", DEPTH_MM),
        make_compressed_message("32FC1; tiff compressed ", FRAME.depth, ".tiff"),
    ],
)
def test_losslessly_compressed_depth_gives_the_same_frame(message):
    assert_same_frame(decode_frame(COLOR, message, make_info_message()), FRAME)


def test_compressed_float_depth_is_dequantized():
    quantization_a = 10100.0
    quantization_b = 1 - 10100 / 10
    codes = np.where(DEPTH_MM, quantization_a / np.maximum(FRAME.depth, 0.1) + quantization_b, 0).astype(np.uint16)
    message = make_compressed_message(
        "32FC1; compressedDepth png", codes, prefix=struct.pack("<iff", 0, quantization_a, quantization_b)
    )
    np.testing.assert_allclose(decode_depth(message), FRAME.depth, atol=1e-4)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"color": make_image_message(RGB, "rgb8", data=RGB.tobytes()[:-1])}, "truncated"),
        ({"color": make_image_message(RGB, "rgb8", step=10)}, "step"),
        ({"color": make_image_message(RGB, "rgb8", width=10**5, height=10**5)}, "over the limit"),
        ({"color": make_image_message(RGB, "nv24")}, "colour format to rgb8"),
        ({"color": DEPTH}, "swapped"),
        ({"color": SimpleNamespace(format="jpeg", data=b"")}, "not a PNG, JPEG"),
        ({"color": make_compressed_message("png", np.zeros((1, 5000), np.uint8))}, "over the limit"),
        ({"depth": COLOR}, "colorizer.enable"),
        ({"depth": make_compressed_message("rgb8; png compressed bgr8", BGR)}, "colorizer.enable"),
        ({"depth": make_image_message(DEPTH_MM.astype(np.float32), "32FC1")}, "millimetres"),
        ({"depth": make_image_message(DEPTH_MM[:24, :32], "16UC1")}, "align_depth.enable"),
        ({"depth": make_image_message(DEPTH_MM, "16UC1", frame_id="depth_optical")}, "depth_registration"),
        ({"depth": SimpleNamespace(format="16UC1; compressedDepth rvl", data=bytes(40))}, "compressedDepth.format"),
        (
            {"depth": make_compressed_message("16UC1; jpeg compressed mono8", RGB[..., 0], ".jpg")},
            "compressedDepth topic",
        ),
        ({"info": make_info_message(k=[0.0] * 9)}, "camera_info_url"),
        ({"info": make_info_message(k=[np.nan] * 9)}, "camera_info_url"),
        ({"info": make_info_message(width=128, height=96)}, "128x96.*camera_info"),
    ],
)
def test_invalid_message_error_names_the_fix(overrides, expected_message):
    with pytest.raises(InputError, match=expected_message):
        decode_frame(**{"color": COLOR, "depth": DEPTH, "info": make_info_message()} | overrides)


def test_frame_id_check_can_be_disabled():
    depth = make_image_message(DEPTH_MM, "16UC1", frame_id="depth_optical")
    assert_same_frame(decode_frame(COLOR, depth, make_info_message(), check_frame_ids=False), FRAME)


def test_roi_and_binning_preserve_rays():
    roi = SimpleNamespace(x_offset=10, y_offset=4, width=40, height=20)
    camera = decode_camera_info(make_info_message(roi=roi, binning_x=2, binning_y=2))
    assert camera.size == (20, 10)
    np.testing.assert_allclose(
        camera.get_rays(20, 10)[:, 0, 0], CAMERA.get_rays(64, 48)[:, 4:6, 10:12].mean((1, 2)), atol=1e-6
    )


def test_random_layouts_decode_or_are_rejected():
    rng = np.random.default_rng(0)
    outcomes = set()
    for _ in range(2000):
        width, height, step = rng.integers(0, (7, 5, 30)).tolist()
        encoding = rng.choice([*COLOR_ENCODINGS, "16UC1", "32FC1"])
        data = rng.bytes(step * height + rng.choice([0, 0, 0, 1]))
        message = make_image_message(DEPTH_MM, encoding, width=width, height=height, step=step, data=data)
        try:
            assert (decode_color if encoding in COLOR_ENCODINGS else decode_depth)(message).shape[:2] == (height, width)
            outcomes.add("decoded")
        except InputError:
            outcomes.add("rejected")
    assert outcomes == {"decoded", "rejected"}


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tiff"])
def test_corrupt_compressed_images_decode_or_are_rejected(suffix):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(300):
        message = make_compressed_message("", BGR[:8, :8], suffix)
        data = np.frombuffer(message.data, np.uint8).copy()
        data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        message.data = data[: rng.choice([len(data), rng.integers(len(data))])].tobytes()
        try:
            assert decode_color(message).shape[2] == 3
        except InputError:
            rejected_count += 1
    assert rejected_count


CV_BRIDGE_SCRIPT = """
import json, sys, types
import cv_bridge, numpy
bridge = cv_bridge.CvBridge()
results = []
for fields, target_encoding in json.load(sys.stdin):
    message = types.SimpleNamespace(**{**fields, "data": bytes(fields["data"])})
    encoded = bridge.cv2_to_imgmsg(bridge.imgmsg_to_cv2(message), message.encoding)
    encoded_fields = {name: getattr(encoded, name) for name in fields} | {"data": list(encoded.data)}
    results.append([bridge.imgmsg_to_cv2(message, target_encoding).tolist(), encoded_fields])
json.dump(results, sys.stdout)
"""


def convert_with_cv_bridge(requests):
    """Return, for each (message, target encoding), the pixels that cv_bridge decodes and the message that it encodes.

    It runs in the system's Python, since its extension module needs the system's NumPy and OpenCV.
    """
    if subprocess.run(["/usr/bin/python3", "-c", "import cv_bridge"], capture_output=True).returncode:
        pytest.skip("the system's Python has no cv_bridge")
    names = ("height", "width", "step", "encoding", "is_bigendian")
    jobs = [
        ({name: getattr(message, name) for name in names} | {"data": list(message.data)}, target_encoding)
        for message, target_encoding in requests
    ]
    output = subprocess.check_output(["/usr/bin/python3", "-c", CV_BRIDGE_SCRIPT], input=json.dumps(jobs), text=True)
    return [
        (bridge_pixels, SimpleNamespace(**fields | {"data": bytes(fields["data"])}))
        for bridge_pixels, fields in json.loads(output)
    ]


def test_decoding_matches_cv_bridge():
    noise = np.random.default_rng(0).integers(0, 256, (8, 10, 4), np.uint8)
    encodings = ("rgb8", "bgr8", "rgba8", "bgra8", "mono8", "yuv422", "bayer_rggb8", "bayer_gbrg8")
    cases = [(make_image_message(noise[..., : COLOR_ENCODINGS[name][0]], name), "rgb8") for name in encodings]
    depths = (DEPTH, make_image_message(DEPTH_MM.astype(">u2"), "16UC1"), make_image_message(FRAME.depth, "32FC1"))
    cases += [(message, "passthrough") for message in depths]
    for (original_message, target_encoding), (bridge_pixels, bridge_message) in zip(
        cases, convert_with_cv_bridge(cases), strict=True
    ):
        decode = decode_color if target_encoding == "rgb8" else decode_depth
        np.testing.assert_array_equal(decode(original_message), bridge_pixels, original_message.encoding)
        np.testing.assert_array_equal(decode(bridge_message), bridge_pixels, original_message.encoding)


def test_cv_bridge_decodes_published_images():
    pytest.importorskip("rclpy")
    from std_msgs.msg import Header

    from da_fusion_ros.ros.messages import build_camera_messages

    color, depth, _ = build_camera_messages(Header(), FRAME)
    (rgb, _), (depth_pixels, _) = convert_with_cv_bridge([(color, "rgb8"), (depth, "passthrough")])
    np.testing.assert_array_equal(rgb, RGB)
    np.testing.assert_array_equal(depth_pixels, DEPTH_MM)
