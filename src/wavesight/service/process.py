"""Allocator and garbage collector tuning for the `monitor` command. The library does not apply it."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_ARENA_MAX = -8


@contextmanager
def tune_process_startup() -> Iterator[None]:
    """Wrap the monitor's start-up, to reduce memory use and collection pauses afterwards."""
    glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if glibc:
        glibc.mallopt(_M_ARENA_MAX, 1)  # The GIL serializes threads, and each arena retains freed memory.
    yield
    # A full collection delays events by 0.1 s, so exclude start-up objects and raise the thresholds.
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    if glibc:
        glibc.malloc_trim(0)  # Compiling leaves tens of megabytes unused.
