"""The one Numba decorator, with an on-disk cache whose failures are never fatal."""

import functools
import logging
import os
import stat
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba

logger = logging.getLogger(__name__)

CHECKSUM_SUFFIX = ".crc"


def compile_kernel[Function: Callable[..., Any]](**options: Any) -> Callable[[Function], Function]:
    """Compile a function with Numba, cached on disk and releasing the GIL; `options` go to `numba.njit`."""

    def decorate(function: Any) -> Any:
        source_directory = Path(function.__code__.co_filename).parent
        if not numba.config.DISABLE_JIT and _can_locate_cache(source_directory):  # type: ignore[attr-defined]
            try:
                kernel: Any = numba.njit(cache=True, nogil=True, **options)(function)
            except RuntimeError, OSError:
                _warn_once("no cache directory is writable")
            else:
                if _is_trusted(Path(kernel.stats.cache_path), source_directory):
                    kernel.compile = functools.partial(_compile_with_recovery, kernel, kernel.compile)
                    return kernel
                _warn_once("other users can write to the cache directory")
        return numba.njit(nogil=True, **options)(function)

    return cast(Callable[[Function], Function], decorate)


@functools.cache
def _warn_once(cause: str) -> None:
    logger.warning(
        "%s, so each start compiles the kernels; set NUMBA_CACHE_DIR to a private directory", cause
    )


@functools.cache
def _can_locate_cache(source_directory: Path) -> bool:
    """For a user with no home directory, Numba would create one named "~" in the working directory."""
    in_tree = source_directory / "__pycache__"
    if (
        os.access(in_tree if in_tree.exists() else source_directory, os.W_OK)
        or os.environ.keys() & {"NUMBA_CACHE_DIR", "XDG_CACHE_HOME"}
        or os.path.expanduser("~") != "~"  # noqa: PTH111
    ):
        return True
    _warn_once("the user has no home directory")
    return False


@functools.cache
def _is_trusted(cache_directory: Path, source_directory: Path) -> bool:
    """Numba executes its cache files, so no other user may be able to add or replace them."""
    if os.name != "posix" or cache_directory.parent == source_directory:  # As trusted as the bytecode there.
        return True
    cache_directory = cache_directory.resolve()
    for directory in (cache_directory, *cache_directory.parents):
        status = directory.stat()
        foreign_write_bits = stat.S_IWOTH | (0 if status.st_gid in (0, os.getegid()) else stat.S_IWGRP)
        is_sticky_parent = directory != cache_directory and status.st_mode & stat.S_ISVTX
        if status.st_uid not in (0, os.geteuid()) or (
            status.st_mode & foreign_write_bits and not is_sticky_parent
        ):
            return False
    return True


def _compile_with_recovery(kernel: Any, compile_signature: Callable[[Any], Any], signature: Any) -> Any:
    """Load or compile one signature. A cache that cannot be read or written is deleted."""
    directory = Path(kernel.stats.cache_path)
    prefix = f"{Path(kernel.py_func.__code__.co_filename).stem}.{kernel.py_func.__name__}-"
    # The first attempt may fail to load and the second to save, which leaves the compiled code in memory.
    for _ in range(2):
        try:
            # Corrupt machine code would crash the process instead of raising, hence the checksums.
            for checksum_path in directory.glob(f"{prefix}*{CHECKSUM_SUFFIX}"):
                if checksum_path.read_bytes() != _compute_checksum(checksum_path.with_suffix(".nbc")):
                    raise ValueError(f"the checksum in {checksum_path.name} does not match")
            miss_count = kernel.stats.cache_misses.total()
            entry_point = compile_signature(signature)
            if kernel.stats.cache_misses.total() > miss_count:
                for path in directory.glob(f"{prefix}*.nbc"):
                    path.with_suffix(CHECKSUM_SUFFIX).write_bytes(_compute_checksum(path))
            return entry_point
        except numba.NumbaError:
            raise
        except Exception as error:  # Unpickling a damaged file can raise any type.
            logger.info("deleting the cache %s*: %r", directory / prefix, error)
            for path in directory.glob(f"{prefix}*"):
                path.unlink(missing_ok=True)
    return compile_signature(signature)


def _compute_checksum(path: Path) -> bytes:
    return zlib.crc32(path.read_bytes()).to_bytes(4)
