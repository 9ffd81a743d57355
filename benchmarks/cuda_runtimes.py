"""Compare each CUDA runtime's masks with the CPU's, and time the network, the masks and the whole pipeline."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
import torch

from da_fusion_ros import Frame, Segmenter
from da_fusion_ros.evaluation.metric import compute_scores
from da_fusion_ros.inference.resizing import preprocess_frame
from da_fusion_ros.sources import open_files

WARM_UP_COUNT = 3
REPEAT_COUNT = 15
SCORE_THRESHOLD = 0.5


def measure_median_ms(function: Callable[[Frame], object], frames: list[Frame]) -> float:
    durations = []
    for frame in frames * REPEAT_COUNT:
        start_time = time.perf_counter()
        function(frame)
        durations.append(time.perf_counter() - start_time)
    return 1000 * float(np.median(durations[WARM_UP_COUNT:]))


def compute_clouds(segmenter: Segmenter, frame: Frame) -> list[np.ndarray]:
    result = segmenter.segment(frame)
    return [result.labels, *(found.points for found in result.objects)]


def report_runtime(segmenter: Segmenter, frames: list[Frame], expected_labels: list[np.ndarray]) -> None:
    predictor = segmenter.predictor
    agreements = [
        compute_scores(segmenter.segment(frame).labels, expected)["overlap_f"]
        for frame, expected in zip(frames, expected_labels, strict=True)
    ]
    inputs = preprocess_frame(frames[0], predictor.size)
    network_ms = measure_median_ms(lambda _: predictor.run_network(inputs, SCORE_THRESHOLD), frames)
    masks_ms = measure_median_ms(lambda frame: predictor(frame, SCORE_THRESHOLD), frames)
    clouds_ms = measure_median_ms(partial(compute_clouds, segmenter), frames)
    print(
        f"{segmenter.model_name} {predictor.runtime}: overlap F against the CPU {100 * np.mean(agreements):.2f} "
        f"(worst {100 * min(agreements):.2f}); network {network_ms:.2f} ms, masks {masks_ms:.2f} ms, "
        f"masks and clouds {clouds_ms:.2f} ms",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="A frame directory or a dataset")
    parser.add_argument("--models", nargs="+", default=["fast", "accurate"])
    parser.add_argument("--frames", type=int, default=6)
    args = parser.parse_args()
    frames = list(islice(open_files(args.data), args.frames))
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name()}")
    for model in args.models:
        reference = Segmenter(model, "cpu", runtime="torch")
        expected_labels = [reference.segment(frame).labels for frame in frames]
        for runtime in ("cuda-graph", "torch"):
            report_runtime(Segmenter(model, "cuda", runtime=runtime), frames, expected_labels)


if __name__ == "__main__":
    main()
