"""Tuning of glibc's allocator for this package's processes. Other C libraries are unaffected."""

import ctypes
import gc
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # malloc.h


def retain_freed_buffers() -> None:
    """Makes malloc reuse image buffers: mapping new pages per frame takes longer than inference."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def release_memory() -> None:
    """Collects the reference cycles that hold a model's memory and threads, and trims the heap."""
    gc.collect()
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
