"""The training loop: one or two models that draw from one sample buffer, until the schedule ends or a signal comes."""

import os
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from tqdm import tqdm

from da_fusion_ros.errors import InputError
from da_fusion_ros.inference.devices import select_device
from da_fusion_ros.inference.weights import load_extras
from da_fusion_ros.modeling.model import DAFusion
from da_fusion_ros.sources import FileSource
from da_fusion_ros.synth.assets import load_assets
from da_fusion_ros.training.buffer import SampleBuffer
from da_fusion_ros.training.config import TrainingConfig
from da_fusion_ros.training.holdout import exclude_frames, list_frame_keys, select_held_out_frames
from da_fusion_ros.training.run import Run
from da_fusion_ros.training.samples import SampleStream
from da_fusion_ros.training.trainer import Trainer
from da_fusion_ros.training.validation import LabelledFrame, Validator, compute_digest, read_held_out_frames

COMPANION_DIRECTORY = "companion"
STEPS_PER_ROUND = 10
"""Between two points of the curves."""
MAX_SAMPLE_WIDTH = 640
GPU_BUFFER_FRACTION = 0.15
CPU_BUFFER_GIGABYTES = 2
INITIAL_BATCH_COUNT = 2
PREFETCHED_BATCH_COUNT = 16
MIN_DRAWS_PER_SAMPLE = 2
"""New samples are taken no faster than this allows, which leaves a CPU free to train."""


class Job(NamedTuple):
    run: Run
    trainer: Trainer
    step_count: int
    """For each step of the main model."""


def open_runs(directory: Path, config: TrainingConfig, data_settings: dict[str, object]) -> list[Run]:
    """Return the main model's run, and then the companion's, if there is one."""
    runs = [Run(directory, config, data_settings)]
    if config.companion:
        companion_config = replace(config, init=config.companion, preset="auto", companion="", batch=0)
        runs.append(Run(directory / COMPANION_DIRECTORY, companion_config, data_settings))
    return runs


def train(runs: Sequence[Run], data: Sequence[FileSource], validation_data: Sequence[FileSource] = ()) -> None:
    """Train on the first run's schedule. SIGINT and SIGTERM save a checkpoint and end the training early."""
    config = runs[0].config
    data, held_out_frames = _hold_out_frames(runs, data, validation_data)
    rank, device = _initialize_process(config.device)
    torch.manual_seed(config.seed)
    networks = [run.build_network() for run in runs]
    gpu_gigabytes = torch.cuda.get_device_properties(device).total_memory / 1e9 if device.type == "cuda" else 0
    seed = (config.seed, runs[0].record.samples, rank)
    width = min(MAX_SAMPLE_WIDTH, max(network.architecture.size[0] for network in networks) * 3 // 2)
    stream = SampleStream(
        (width, width * 3 // 4),
        load_assets(config.assets),
        config.load_scans(),
        config.scan_share,
        data,
        config.data_share,
    )
    worker_count = config.workers or _select_worker_count(device)
    buffer_gigabytes = GPU_BUFFER_FRACTION * gpu_gigabytes or CPU_BUFFER_GIGABYTES
    with SampleBuffer(stream, seed, worker_count, device, buffer_gigabytes) as buffer:
        jobs = [
            Job(run, _build_trainer(run, network, buffer, gpu_gigabytes), step_count)
            for run, network, step_count in zip(runs, networks, (1, config.companion_steps), strict=False)
        ]
        validator = Validator(held_out_frames, stream, config.validation_scenes, device)
        if rank == 0:
            for run in runs:
                run.score_initial_weights(validator)
        torch.manual_seed(hash(seed) % 2**32)
        buffer.refill(INITIAL_BATCH_COUNT * jobs[0].trainer.batch_size, 0)
        torch.set_flush_denormal(True)
        try:
            with _catch_stop_signals() as stop_event:
                _run_schedule(jobs, buffer, validator, stop_event, writes_output=rank == 0)
        finally:
            torch.set_flush_denormal(False)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def _hold_out_frames(
    runs: Sequence[Run], data: Sequence[FileSource], validation_data: Sequence[FileSource]
) -> tuple[list[FileSource], list[LabelledFrame]]:
    """Return the training data and the held-out frames. A resumed run keeps its own, even if frames were added."""
    main_run = runs[0]
    if main_run.state and (main_run.history.held_out or not validation_data):
        keys = main_run.history.held_out
    elif validation_data:
        keys = list_frame_keys(validation_data)
    else:
        keys = select_held_out_frames(data, main_run.config.holdout)
    frames = read_held_out_frames(validation_data or data, keys)
    digest = compute_digest(frames)
    if main_run.history.held_out and digest != main_run.history.held_out_digest:
        raise InputError(
            f"the labels of the held-out frames of {main_run.directory} have changed; choose another --out"
        )
    for run in runs:
        run.history.held_out = keys
        run.history.held_out_digest = digest
    return exclude_frames(data, [] if validation_data else keys), frames


def _initialize_process(device_name: str) -> tuple[int, torch.device]:
    """Join the other processes that torchrun started, and return this one's rank and device."""
    device = torch.device(select_device(device_name))
    if "LOCAL_RANK" in os.environ and device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.index is not None:
        torch.cuda.set_device(device)
    if "LOCAL_RANK" in os.environ:
        torch.distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return int(os.environ.get("RANK", 0)), device


def _select_worker_count(device: torch.device) -> int:
    core_count = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    return max(1, core_count - 1) if device.type == "cuda" else 1


def _build_trainer(run: Run, network: DAFusion, buffer: SampleBuffer, gpu_gigabytes: float) -> Trainer:
    config = run.config
    batch_size = config.select_batch_size(network.architecture, gpu_gigabytes)
    learning_rate = config.select_learning_rate(network.architecture, batch_size)
    trainer = Trainer(network, buffer, batch_size, learning_rate, config, config.compile)
    if run.state:
        trainer.load_optimizer_state(load_extras(run.state))
    return trainer


@contextmanager
def _catch_stop_signals() -> Iterator[threading.Event]:
    stop_event = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM)
    previous_handlers = {number: signal.signal(number, lambda *_: stop_event.set()) for number in numbers}
    try:
        yield stop_event
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def _run_schedule(
    jobs: list[Job], buffer: SampleBuffer, validator: Validator, stop_event: threading.Event, writes_output: bool
) -> None:
    main_run = jobs[0].run
    bar_format = "{l_bar}{bar}| {elapsed}<{remaining}{postfix}"
    is_finished = False
    save_time = time.monotonic()
    with tqdm(total=100, bar_format=bar_format, disable=not writes_output, mininterval=5) as bar:
        while not is_finished:
            if torch.distributed.is_initialized():
                torch.distributed.barrier()  # The first process may still be scoring, which is not training time.
            start_time = time.monotonic()
            start_count = main_run.record.seen
            try:
                _start_round(jobs, buffer)
            except InputError:  # A frame of --data is unreadable. The steps before it are valid.
                if writes_output and all(job.trainer.collect_metrics() for job in jobs):
                    _save_runs(jobs, validator)
                raise
            all_metrics = [job.trainer.collect_metrics() for job in jobs]
            seconds, is_stopped = _agree_on_round(time.monotonic() - start_time, stop_event.is_set(), buffer.device)
            for job, metrics in zip(jobs, all_metrics, strict=True):
                job.run.record.seconds += seconds
                if metrics and writes_output:
                    job.run.log_metrics(metrics, buffer.received_count)
            if all_metrics[0]:
                sample_rate = (main_run.record.seen - start_count) / seconds
                bar.set_postfix_str(f"loss {all_metrics[0]['loss']:.3f}, {sample_rate:.1f} samples/s", refresh=False)
            bar.update(min(100, 100 * main_run.progress) - bar.n)
            is_finished = is_stopped or main_run.progress >= 1
            if writes_output and (is_finished or time.monotonic() - save_time > 60 * main_run.config.save_minutes):
                _save_runs(jobs, validator)
                save_time = time.monotonic()


def _save_runs(jobs: list[Job], validator: Validator) -> None:
    for job in jobs:
        job.run.save(job.trainer, validator)


def _start_round(jobs: list[Job], buffer: SampleBuffer) -> None:
    """Start up to STEPS_PER_ROUND steps of the main model, and refill the buffer while a GPU runs them."""
    process_count = torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1
    for _ in range(STEPS_PER_ROUND):
        progress = jobs[0].run.progress
        if progress >= 1:
            break
        for run, trainer, step_count in jobs:
            for _ in range(step_count):
                trainer.run_step(progress)
            sample_count = step_count * trainer.batch_size * process_count
            run.record.seen += sample_count
            run.record.samples += sample_count
    draw_count = sum(job.trainer.step_count * job.trainer.batch_size for job in jobs)
    buffer.refill(0, PREFETCHED_BATCH_COUNT * jobs[0].trainer.batch_size + draw_count // MIN_DRAWS_PER_SAMPLE)


def _agree_on_round(seconds: float, is_stopped: bool, device: torch.device) -> tuple[float, bool]:
    """Return the longest duration and any stop request of all processes, so that they stop at the same step."""
    if not torch.distributed.is_initialized():
        return seconds, is_stopped
    values = torch.tensor([seconds, is_stopped], device=device)
    torch.distributed.all_reduce(values, torch.distributed.ReduceOp.MAX)
    return values[0].item(), bool(values[1])
