"""Process a source's frames with a progress bar, continuing after invalid frames."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.sources.base import Loader, prefix_errors

type Completion = Callable[[], None]
"""The rest of a frame's work, such as writing its files."""

QUEUE_LENGTH = 4
"""Of the frames that are read ahead, and of those whose completion is pending."""
LOG_INTERVAL_S = 10
TERMINAL_OPTIONS: dict[str, Any] = {"leave": False}
LOG_FILE_OPTIONS: dict[str, Any] = {
    "delay": LOG_INTERVAL_S,
    "mininterval": LOG_INTERVAL_S,
    "bar_format": "{n_fmt}/{total_fmt} frames in {elapsed}\n",
}


def process_frames(
    loaders: Iterable[tuple[str, Loader]],
    frame_count: int | None,
    process_frame: Callable[[Frame], Completion | None],
    read_ahead: bool = False,
) -> int:
    """Call `process_frame` on each frame, and the completions that it returns, in order, on a background thread.

    Print each InputError on one line of stderr, and return their count. `read_ahead` runs the loaders on another
    thread, so they must stay valid, as those of a `FileSource` do.
    """
    is_terminal = sys.stderr.isatty()
    options = TERMINAL_OPTIONS if is_terminal else LOG_FILE_OPTIONS
    print_line = tqdm.write if is_terminal else print
    failure_count = 0
    pending: deque[tuple[str, Future[None]]] = deque()

    @contextmanager
    def report_failure(name: str) -> Iterator[None]:
        nonlocal failure_count
        try:
            with prefix_errors(f"frame {name}"):
                yield
        except InputError as error:
            failure_count += 1
            print_line(str(error), file=sys.stderr)

    def wait_for_completions(max_pending_count: int) -> None:
        while len(pending) > max_pending_count:
            name, future = pending.popleft()
            with report_failure(name):
                future.result()

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        if read_ahead:
            loaders = _prefetch_frames(loaders, reader)
        for name, load_frame in tqdm(loaders, total=frame_count, unit="frame", **options):
            with report_failure(name):
                if completion := process_frame(load_frame()):
                    pending.append((name, writer.submit(completion)))
            wait_for_completions(QUEUE_LENGTH)
        wait_for_completions(0)
    return failure_count


def _prefetch_frames(loaders: Iterable[tuple[str, Loader]], reader: ThreadPoolExecutor) -> Iterator[tuple[str, Loader]]:
    queue: deque[tuple[str, Loader]] = deque()
    for name, load_frame in loaders:
        queue.append((name, reader.submit(load_frame).result))
        if len(queue) > QUEUE_LENGTH:
            yield queue.popleft()
    yield from queue
