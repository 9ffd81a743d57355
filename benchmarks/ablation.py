"""Train the five ways of using RGB and depth at the `fast` size, on one stream of scenes and one equal budget.

Score the results with `da-fusion evaluate DATA --model OUT/NAME.safetensors`.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from da_fusion_ros.inference.devices import select_device
from da_fusion_ros.inference.weights import save_checkpoint
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.modeling.presets import ALL_LAYERS
from da_fusion_ros.synth.assets import load_assets
from da_fusion_ros.synth.scans import MeshOptions
from da_fusion_ros.training.buffer import SampleBuffer
from da_fusion_ros.training.losses import LossWeights
from da_fusion_ros.training.samples import SampleStream
from da_fusion_ros.training.trainer import Trainer

VARIANTS = {
    "rgb": ("rgb", "ds"),
    "depth": ("depth", "ds"),
    "concat": ("rgbd", "concat"),
    "ds": ("rgbd", "ds"),
    "ds_dc": ("rgbd", "ds+dc"),
}
BATCH_SIZE = 8
LEARNING_RATE = 1.5e-3
SAMPLE_SIZE = (480, 360)
BUFFER_GIGABYTES = 3
STEPS_PER_REPORT = 50


def build_trainer(variant: str, buffer: SampleBuffer) -> Trainer:
    inputs, fusion = VARIANTS[variant]
    torch.manual_seed(0)
    network = DAFusion(replace(ALL_LAYERS, inputs=inputs, fusion=fusion), pretrained=True)
    return Trainer(network, buffer, BATCH_SIZE, LEARNING_RATE, LossWeights())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--steps", type=int, default=750)
    parser.add_argument("--workers", type=int, default=1)
    MeshOptions.add_options(parser)
    args = parser.parse_args()
    meshes = MeshOptions.from_options(args)
    stream = SampleStream(SAMPLE_SIZE, load_assets("auto"), meshes.load_scans(), meshes.scan_share)
    with SampleBuffer(stream, [0], args.workers, torch.device(select_device("auto")), BUFFER_GIGABYTES) as buffer:
        torch.set_flush_denormal(True)
        trainers = {variant: build_trainer(variant, buffer) for variant in args.variants}
        for step in range(args.steps):  # Interleaved, so that every variant draws from the same samples.
            buffer.refill(16 * BATCH_SIZE + step * BATCH_SIZE // 2, 0)
            for variant, trainer in trainers.items():
                trainer.run_step(step / args.steps)
                metrics = trainer.collect_metrics()
                if metrics and step % STEPS_PER_REPORT == 0:
                    print(f"step {step}, {variant}: loss {metrics['loss']:.2f}", flush=True)
    for variant, trainer in trainers.items():
        save_checkpoint(trainer.network, args.out / f"{variant}.safetensors", {"samples": args.steps * BATCH_SIZE})


if __name__ == "__main__":
    main()
