"""Atomic file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wavesight.core.errors import InputError


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `target` on success and is deleted on failure.

    A symbolic link is followed. A pipe or device cannot be replaced, so it is yielded itself.
    """
    if target.is_dir():
        raise InputError(f"{target} is a directory; give the name of an output file")
    if target.exists() and not target.is_file():
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
