"""`da-fusion synth`: render labelled scenes into a frame directory."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from tqdm import trange

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import MAX_SIZE, Frame
from da_fusion_ros.output_directory import OutputDirectory, list_files
from da_fusion_ros.settings import declare_setting
from da_fusion_ros.sources.directory import write_frame_directory
from da_fusion_ros.synth.frames import simulate_camera
from da_fusion_ros.synth.render import Renderer
from da_fusion_ros.synth.scans import MeshOptions
from da_fusion_ros.synth.scene import KINDS, LAYOUTS, SceneGenerator

MAX_CAMERA_ATTEMPTS = 10


@dataclass(frozen=True)
class SynthSettings(MeshOptions):
    count: int = declare_setting(100, "Number of frames to generate", (1, 1e7))
    seed: int = declare_setting(0, "The same seed gives the same frames", (0, 2**31))
    kind: str = declare_setting("any", "Scene type", choices=("any", *KINDS))
    objects: int = declare_setting(0, "Objects tried in each scene; 0 varies it, empty scenes included", (0, 250))
    layout: str = declare_setting(
        "any", "Arrangement of the objects", choices=("any", *sorted(set().union(*LAYOUTS.values())))
    )
    overhead: bool = declare_setting(False, "Look from within 15 degrees of straight down")
    width: int = declare_setting(640, "Image width in pixels", (64, MAX_SIZE[0]))
    height: int = declare_setting(480, "Image height in pixels", (64, MAX_SIZE[1]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, required=True, help="the frame directory to create")
    SynthSettings.add_options(parser)


def run(args: argparse.Namespace) -> int:
    options = SynthSettings.from_options(args)
    if args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty; choose another --out")
    output_directory = OutputDirectory(args.out, {"command": "synth", **asdict(options)})
    try:
        write_frame_directory(args.out, generate_frames(options))
    finally:
        if written_paths := list_files(args.out):
            output_directory.record(written_paths)
    print(f"{options.count} frames in {args.out}")
    return 0


def generate_frames(options: SynthSettings) -> Iterator[Frame]:
    generator = SceneGenerator(options.seed, options.load_scans(), options.scan_share)
    kind, layout = (None if value == "any" else value for value in (options.kind, options.layout))
    for _ in trange(options.count, unit="frame", disable=None):
        scene = generator.sample_scene(kind, options.objects or None, layout)
        renderer = Renderer(scene, generator.random)
        for _ in range(MAX_CAMERA_ATTEMPTS):  # A wall or an arm can hide everything.
            view = renderer.render(generator.sample_camera(scene, (options.width, options.height), options.overhead))
            if view.labels.any() or not scene.objects:
                break
        yield simulate_camera(view, int(generator.random.integers(2**31)))
