"""The base classes of frame sources."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from da_fusion_ros.errors import InputError
from da_fusion_ros.frame import Frame
from da_fusion_ros.intrinsics import Intrinsics

type Loader = Callable[[], Frame]
type Calibration = Intrinsics | Mapping[str, Intrinsics]
"""The intrinsics of all frames, or of each frame by name."""
type CaptureConverter = Callable[[], Capture]
RETRY_INTERVAL_S = 1.0


class Capture(NamedTuple):
    """An SDK's images, with the calibration that the device reports."""

    rgb: np.ndarray
    """(H, W, 3) uint8, in memory that the SDK does not reuse."""
    depth: np.ndarray
    """(H, W) uint16, aligned to `rgb`."""
    intrinsics: Intrinsics
    depth_scale: float
    """Metres per unit of `depth`."""


class Source(ABC):
    """Frames from files, a recording or a camera. Each iteration restarts, and releases the device when it ends."""

    live = False
    """Whether this is a camera, which produces frames in real time and never ends."""

    @abstractmethod
    def iter_loaders(self) -> Generator[tuple[str, Loader], None, None]:
        """Yield each frame's name and its loader, which is valid until the next item is requested."""

    def iter_frames(self, on_error: Callable[[InputError], object] | None = None) -> Iterator[Frame]:
        """Yield the frames in order. An invalid frame raises InputError, or is passed to `on_error` and skipped."""
        # Close explicitly: the traceback of a stored error keeps the generator, and so the device, alive.
        with closing(self.iter_loaders()) as loaders:
            for name, load_frame in loaders:
                try:
                    with prefix_errors(f"frame {name}"):
                        frame = load_frame()
                except InputError as error:
                    if on_error is None:
                        raise
                    on_error(error)
                else:
                    yield frame

    def __iter__(self) -> Iterator[Frame]:
        return self.iter_frames()


class Device(Source):
    """A camera or a recording, read through the vendor's SDK. A missing or disconnected camera is retried."""

    description: str
    """Identifies the device in error messages."""
    sdk_error_type: type[Exception]
    calibration: Calibration | None = None
    depth_scale = 0.0
    """If set, these two replace the device's own."""

    @abstractmethod
    def iter_captures(self) -> Generator[CaptureConverter, None, None]:
        """Open the device, and yield a converter for each capture."""

    def iter_loaders(self) -> Generator[tuple[str, Loader], None, None]:
        names = (f"{index:06d}" for index in count())
        name = None
        while True:
            try:
                with closing(self.iter_captures()) as converters:
                    for convert_capture in converters:
                        name = next(names)
                        yield name, partial(self._load_frame, convert_capture, name)
                if name is None:
                    raise InputError(f"{self.description}: the recording has no frame with both colour and depth")
                return
            except self.sdk_error_type as error:
                cause = " ".join(str(error).split()) or "the SDK reports a failure"
                failure = InputError(f"{self.description}: {cause}")
                if not self.live:
                    raise failure from error
            yield next(names), make_failing_loader(failure)
            time.sleep(RETRY_INTERVAL_S)

    def _load_frame(self, convert_capture: CaptureConverter, name: str) -> Frame:
        capture = convert_capture()
        intrinsics = select_intrinsics(self.calibration or capture.intrinsics, name)
        depth_scale = self.depth_scale or capture.depth_scale
        return Frame.from_arrays(capture.rgb, capture.depth, intrinsics, name, depth_scale=depth_scale, copy=False)


class FileSource(Source, Sequence[Frame]):
    """Frames that are read from disk by index. It holds no open file, so worker processes can share it."""

    names: list[str]
    """Each frame's name, which is unique and can serve as a file name."""
    has_labels: bool
    """Whether any frame has ground truth."""
    is_removal_sequence = False
    """Whether the frames show one scene, from which objects were removed."""

    @abstractmethod
    def read(self, name: str) -> Frame:
        """Read the frame called `name`."""

    @abstractmethod
    def is_labelled(self, name: str) -> bool:
        """Whether the frame called `name` has ground truth. This reads no image."""

    def has_draft(self, name: str) -> bool:
        """Whether the frame called `name` has a model's unchecked labels, which are never read as ground truth."""
        return False

    def read_ignored_mask(self, frame: Frame) -> np.ndarray | None:
        """Return the (H, W) bool mask of the pixels whose ground truth is unknown, if `frame` has any."""
        return None

    def iter_loaders(self) -> Generator[tuple[str, Loader], None, None]:
        return ((name, partial(self.read, name)) for name in self.names)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Frame:  # type: ignore[override]
        with prefix_errors(f"frame {self.names[index]}"):
            return self.read(self.names[index])


def select_intrinsics(calibration: Calibration, frame_name: str) -> Intrinsics:
    """Return the intrinsics of the frame called `frame_name`."""
    if isinstance(calibration, Intrinsics):
        return calibration
    if frame_name not in calibration:
        raise InputError("the calibration file has no entry for this frame")
    return calibration[frame_name]


@contextmanager
def prefix_errors(prefix: object) -> Iterator[None]:
    """Prepend `prefix`, such as a path, to the message of any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{prefix}: {error}") from error


def make_failing_loader(error: InputError) -> Loader:
    """Return a loader that raises `error`."""

    def load_frame() -> Frame:
        raise error

    return load_frame
