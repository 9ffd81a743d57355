"""A ring buffer of samples on the training device, so that slow workers never stall a GPU."""

import logging
import math
import mmap
import multiprocessing
import os
import queue
import signal
from collections.abc import Iterator, Sequence
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from da_fusion_ros.errors import DaFusionError
from da_fusion_ros.training.samples import CHANNEL_COUNT, RAY_GRID_SIDE, Sample, SampleStream

CHUNK_SIZE = 4
"""Samples that a worker hands over at once."""
CHUNKS_PER_WORKER = 16
WRITE_ZONE_FRACTION = 1 / 8
"""Of the ring. It is never drawn from, so `refill` can write there while training steps run on other CUDA streams."""
MAX_CONSECUTIVE_FAILURES = 3
POLL_PERIOD_S = 1.0
WORKER_NICENESS = 5

logger = logging.getLogger(__name__)


class SampleBuffer:
    """Forked workers write chunks of samples to anonymous shared memory, and `refill` copies them to the device.

    A DataLoader would pass them through /dev/shm, which containers limit to 64 MB by default.
    """

    def __init__(
        self, stream: SampleStream, seed: Sequence[int], worker_count: int, device: torch.device, gigabytes: float
    ) -> None:
        width, height = stream.size
        layout = [
            ((CHANNEL_COUNT, height, width), np.uint8),
            ((1, height, width), np.int16),
            ((2, RAY_GRID_SIDE, RAY_GRID_SIDE), np.float32),
            ((1, 1, 1), np.bool_),
        ]
        slot_count = CHUNKS_PER_WORKER * worker_count
        self._slots = [_allocate_shared((slot_count, CHUNK_SIZE, *shape), dtype) for shape, dtype in layout]
        context = multiprocessing.get_context("fork")
        self._free_slots = context.Queue()
        self._ready_slots = context.Queue()
        self._workers = [
            context.Process(target=self._run_worker, args=(stream, [*seed, index], os.getpid()), daemon=True)
            for index in range(worker_count)
        ]
        for worker in self._workers:
            worker.start()
        for slot in range(slot_count):
            self._free_slots.put(slot)

        chunk_count = int(gigabytes * 1e9 / sum(slots[0].nbytes for slots in self._slots))
        self.device = device
        self.received_count = 0
        self._capacity = chunk_count * CHUNK_SIZE
        self._write_zone_size = int(chunk_count * WRITE_ZONE_FRACTION) * CHUNK_SIZE
        self._published_count = torch.zeros((), dtype=torch.int64, device=device)
        self._ring = [
            torch.empty(self._capacity, *slots.shape[2:], dtype=torch.from_numpy(slots).dtype, device=device)
            for slots in self._slots
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for worker in self._workers:
            worker.kill()
            worker.join()

    def refill(self, min_count: int, max_count: int) -> None:
        """Wait until `received_count` is `min_count`, then take the samples that are ready, up to `max_count`."""
        max_count = min(max_count, self.received_count + self._write_zone_size)
        while self.received_count < min_count or (self.received_count < max_count and not self._ready_slots.empty()):
            slot = self._wait_for_slot()
            start = self.received_count % self._capacity
            for ring, slots in zip(self._ring, self._slots, strict=True):
                ring[start : start + CHUNK_SIZE].copy_(torch.from_numpy(slots[slot]))
            self._free_slots.put(slot)
            self.received_count += CHUNK_SIZE
        self._published_count.fill_(self.received_count)

    def draw(self, count: int) -> list[Tensor]:
        """Return the fields of `count` random samples as batches, without synchronising with the device."""
        available_count = self._published_count.clamp(max=self._capacity - self._write_zone_size)
        age = torch.randint(2**62, (count,), device=self.device) % available_count
        index = (self._published_count - 1 - age) % self._capacity
        return [ring[index] for ring in self._ring]

    def _wait_for_slot(self) -> int:
        while True:
            try:
                message = self._ready_slots.get(timeout=POLL_PERIOD_S)
            except queue.Empty:
                if not any(worker.is_alive() for worker in self._workers):
                    raise DaFusionError(f"the sample workers exited with code {self._workers[0].exitcode}") from None
                continue
            if isinstance(message, DaFusionError):
                raise message
            return message

    def _run_worker(self, stream: SampleStream, seed: list[int], parent_pid: int) -> None:
        os.nice(WORKER_NICENESS)
        cv2.setNumThreads(0)
        for number in (signal.SIGINT, signal.SIGTERM):  # The parent saves a checkpoint first, then kills the workers.
            signal.signal(number, signal.SIG_IGN)
        samples = _iter_samples_with_retry(stream, seed)
        while os.getppid() == parent_pid:
            try:
                slot = self._free_slots.get(timeout=POLL_PERIOD_S)
                for row in range(CHUNK_SIZE):
                    for slots, array in zip(self._slots, next(samples), strict=True):
                        slots[slot, row] = array
            except queue.Empty:
                continue
            except DaFusionError as error:
                self._ready_slots.put(error)
                return
            self._ready_slots.put(slot)


def _allocate_shared(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    return np.frombuffer(mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


def _iter_samples_with_retry(stream: SampleStream, seed: list[int]) -> Iterator[Sample]:
    """Restart the stream after a degenerate random scene, which must not end a long run."""
    restart_count = 0
    failure_count = 0
    while True:
        try:
            for sample in stream.iter_samples([*seed, restart_count]):
                failure_count = 0
                yield sample
        except (ArithmeticError, IndexError, ValueError, cv2.error) as error:
            failure_count += 1
            if isinstance(error, DaFusionError) or failure_count == MAX_CONSECUTIVE_FAILURES:
                raise
            logger.warning("skipped a generated scene: %r", error)
            restart_count += 1
