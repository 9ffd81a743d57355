from functools import partial

import pytest

from da_fusion_ros.cli.progress import QUEUE_LENGTH, process_frames
from da_fusion_ros.errors import InputError

FRAME_COUNT = 50


@pytest.mark.parametrize("read_ahead", [False, True])
def test_completions_keep_their_order_and_a_failure_of_any_stage_skips_one_frame(read_ahead, capsys):
    completed = []

    def check_index(index, failing_index):
        if index == failing_index:
            raise InputError("invalid")
        return index

    def process_frame(index):
        check_index(index, 20)
        return lambda: completed.append(check_index(index, FRAME_COUNT - 1))

    loaders = [(str(index), partial(check_index, index, 3)) for index in range(FRAME_COUNT)]
    assert process_frames(loaders, FRAME_COUNT, process_frame, read_ahead) == 3
    assert completed == [index for index in range(FRAME_COUNT - 1) if index not in (3, 20)]
    assert capsys.readouterr().err.splitlines() == [f"frame {index}: invalid" for index in (3, 20, FRAME_COUNT - 1)]


def test_the_number_of_frames_in_memory_is_bounded():
    loaded = []
    pending_counts = []

    def complete_frame():
        pending_counts.append(len(loaded) - len(pending_counts))

    loaders = [(str(index), partial(loaded.append, index)) for index in range(FRAME_COUNT)]
    process_frames(loaders, FRAME_COUNT, lambda _: complete_frame, read_ahead=True)
    assert len(pending_counts) == FRAME_COUNT
    assert max(pending_counts) <= 2 * QUEUE_LENGTH + 1


def test_an_error_of_the_disk_in_a_completion_ends_the_run():
    def write_frame():
        raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        process_frames([("0", lambda: None)], 1, lambda _: write_frame)


def test_an_interruption_completes_the_frames_that_were_processed():
    completed = []

    def process_frame(index):
        if index == 7:
            raise KeyboardInterrupt
        return partial(completed.append, index)

    with pytest.raises(KeyboardInterrupt):
        process_frames([(str(index), partial(int, index)) for index in range(FRAME_COUNT)], FRAME_COUNT, process_frame)
    assert completed == list(range(7))
