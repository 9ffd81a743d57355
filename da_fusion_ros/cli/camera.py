"""`da-fusion camera`: publishes a source as a ROS camera driver would."""

import argparse
from contextlib import suppress
from dataclasses import dataclass

from da_fusion_ros.ros.presets import PRESETS, format_template
from da_fusion_ros.settings import declare_setting
from da_fusion_ros.sources import SOURCE_HELP, SourceSettings, open_source


@dataclass(frozen=True)
class CameraSettings(SourceSettings):
    rate: float = declare_setting(5.0, "Files and recordings: frames published per second", (0.01, 1000.0))
    loop: bool = declare_setting(True, "Restart at the end; when off, wait for a subscriber, play once and exit")
    frame_id: str = declare_setting(format_template(PRESETS["generic"].optical_frame), "The frame id of the images")
    latency: float = declare_setting(
        0.1, "Live cameras: seconds from exposure to delivery, subtracted from the stamps", (0.0, 10.0)
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    CameraSettings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from da_fusion_ros.ros.process import open_node
    from da_fusion_ros.ros.tools.camera import CameraPublisher

    settings = CameraSettings.from_options(args)
    source = open_source(args.source, settings)
    with suppress(KeyboardInterrupt), open_node("da_fusion_camera", args.ros_args) as node:
        camera = CameraPublisher(node, settings.frame_id)
        camera.play_source(source, settings.rate, settings.loop, settings.latency)
    return 0
