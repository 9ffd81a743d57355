"""Tunes glibc's allocator for the package's own processes. The library never calls it."""

import ctypes

# The parameter numbers of mallopt, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
MMAP_THRESHOLD_BYTES = 32 * 2**20
"""The largest value that glibc accepts."""
DEFAULT_RETAINED_BYTES = 256 * 2**20
MAX_RETAINED_BYTES = 2**31 - 1


def retain_freed_memory(byte_count: int = DEFAULT_RETAINED_BYTES) -> None:
    """Keep up to `byte_count` of freed buffers. By default glibc maps each one anew, at one fault for each page."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "mallopt"):
        libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
        libc.mallopt(M_TRIM_THRESHOLD, byte_count)
