from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from da_fusion_ros.errors import DaFusionError, InputError
from da_fusion_ros.synth.camera import Camera
from da_fusion_ros.synth.render import View
from da_fusion_ros.training.buffer import SampleBuffer
from da_fusion_ros.training.samples import RAY_GRID_SIDE, Sample, close_depth_gaps

SAMPLE_BYTES = 8 * 4 * 2 + 8 * RAY_GRID_SIDE**2 + 1
CAPACITY = 64


def build_numbered_sample(number):
    return Sample(np.full((6, 2, 4), number, np.uint8), np.full((1, 2, 4), number, np.int16), np.float32(number), True)


def open_buffer(iter_samples):
    stream = SimpleNamespace(size=(4, 2), iter_samples=iter_samples)
    return SampleBuffer(stream, [0], 1, torch.device("cpu"), (CAPACITY + 1) * SAMPLE_BYTES / 1e9)


def test_buffer_draws_recent_samples_outside_the_write_zone():
    torch.manual_seed(0)
    with open_buffer(lambda seed: (build_numbered_sample(number % 256) for number in count())) as buffer:
        for received_count, expected in ((8, range(8)), (100, range(44, 100))):
            buffer.refill(received_count, 0)
            channels, depth, rays, _ = buffer.draw(2000)
            assert set(rays[:, 0, 0, 0].tolist()) == set(expected)
            assert channels[:, 0, 0, 0].tolist() == depth[:, 0, 0, 0].tolist() == rays[:, 0, 0, 0].tolist()


def test_worker_restarts_its_stream_after_a_degenerate_scene():
    def iter_samples(seed):
        yield from [build_numbered_sample(seed[-1])] * 2
        raise ZeroDivisionError

    with open_buffer(iter_samples) as buffer:
        buffer.refill(8, 0)
        assert set(buffer.draw(200)[2][:, 0, 0, 0].tolist()) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("error", "message"), [(InputError("frame 7 is corrupt"), "frame 7 is corrupt"), (ValueError(), "exited with code")]
)
def test_worker_failure_is_raised_in_the_parent(error, message):
    def iter_samples(seed):
        raise error

    with open_buffer(iter_samples) as buffer, pytest.raises(DaFusionError, match=message):
        buffer.refill(4, 0)


def test_depth_gap_closing_fills_seams_and_keeps_thin_objects():
    depth = np.ones((48, 640), np.float32)
    depth[:, 100:102] = 1.1
    depth[:, 200:202] = 0.9
    camera = Camera.look_at(np.ones(3), np.zeros(3), 500, (640, 48))
    view = View(None, depth, None, depth, np.full(depth.shape, 255, np.uint8), camera)
    closed = close_depth_gaps(np.random.default_rng(0), view).sensor_depth
    assert (closed[:, :200] == 1).all()
    np.testing.assert_array_equal(closed[:, 200:], depth[:, 200:])
