"""The camera presets, and the other modules that the launch file imports."""

import subprocess
import sys

import pytest

from da_fusion_ros.ros.presets import PRESETS, format_template, suggest_launch_arguments


@pytest.mark.parametrize(
    ("topics", "expected_advice"),
    [
        ("/camera/camera/color/image_raw /camera/camera/aligned_depth_to_color/image_raw", "with camera:=realsense"),
        ("/camera/camera/color/image_raw /camera/camera/depth/image_rect_raw", "align_depth.enable:=true"),
        ("/rgb/image_raw /depth_to_rgb/image_raw /depth/image_raw", "camera:=azure_kinect"),
        ("/bin/rgb/image_raw /bin/depth_to_rgb/image_raw", "azure_kinect namespace:=bin color:=/bin/rgb/image_raw"),
        ("/rgb/image_raw /depth_to_rgb/image_raw /wrist/wrist/color/image_raw", "with camera:=azure_kinect"),
        ("/left/color/image_raw /left/depth/image_raw", "camera:=femto_bolt namespace:=left"),
        ("/zed/rgb /zed/depth /thermal", "are /zed/depth, /zed/rgb: launch with color:="),
        ("", "ROS_DOMAIN_ID"),
    ],
)
def test_launch_arguments_are_suggested_from_published_topics(topics, expected_advice):
    assert expected_advice in suggest_launch_arguments(set(topics.split()))


@pytest.mark.parametrize(("starts_driver", "expected"), [(False, "/rgb/image_raw"), (True, "/bin/rgb/image_raw")])
def test_namespace_prefixes_kinect_topics_only_for_started_driver(starts_driver, expected):
    assert format_template(PRESETS["azure_kinect"].topics[0], "bin", starts_driver) == expected


def test_launch_file_dependencies_import_neither_torch_nor_rclpy():
    script = "import sys; from da_fusion_ros.ros import dds, presets, settings; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "da_fusion_ros.ros.settings" in modules
    assert not {"torch", "rclpy"} & set(modules)
