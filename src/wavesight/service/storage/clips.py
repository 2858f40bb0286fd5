"""The packets of past motion events, stored so that the user's labels can train the source model."""

import logging
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from wavesight.core.errors import InputError
from wavesight.core.labels import SOURCE_LABELS
from wavesight.core.recording import Recording
from wavesight.io.export import write
from wavesight.io.reader import read
from wavesight.service.storage.state_directory import (
    CLIPS_NAME,
    FEEDBACK_NAME,
    RESERVE_BYTES,
    StateDirectory,
    create_private_directory,
    restrict_permissions,
    sync_file,
)

logger = logging.getLogger(__name__)

PRE_ROLL_S = 2.0
MAX_DURATION_S = 20.0
_MAX_CLIP_BYTES = 8 << 20
_MAX_PENDING_COUNT = 32


class ClipBuffer:
    """One link's latest `PRE_ROLL_S` without motion, and the beginning of a motion while it lasts.

    The source model reads only amplitudes, which halves the size. Chunks are held as plain arrays, because
    thousands of `Recording` objects would lengthen each garbage collection.
    """

    def __init__(self) -> None:
        self._chunks: deque[tuple[NDArray[Any], NDArray[np.float64]]] = deque()
        self._template: Recording | None = None
        self._size_bytes = 0

    def append_chunk(self, chunk: Recording, *, moving: bool) -> None:
        """Buffer a chunk. While `moving` the oldest chunks stay; otherwise the newest do."""
        chunks, start_s = self._chunks, chunk.time_s[0]
        if moving and chunks:
            if self._size_bytes > _MAX_CLIP_BYTES or start_s - chunks[0][1][0] > MAX_DURATION_S:
                return
        else:
            while chunks and (chunks[0][1][-1] < start_s - PRE_ROLL_S or self._size_bytes > _MAX_CLIP_BYTES):
                self._size_bytes -= chunks.popleft()[0].nbytes
        chunks.append((np.abs(chunk.csi), chunk.time_s.copy()))
        self._template, self._size_bytes = chunk, self._size_bytes + chunks[-1][0].nbytes

    def take_clip(self) -> Recording | None:
        """Empty the buffer and return its content, or None if it had none."""
        chunks, self._chunks, self._size_bytes = self._chunks, deque(), 0
        if not (chunks and self._template):
            return None
        csi, time_s = map(np.concatenate, zip(*chunks, strict=True))
        return replace(self._template, csi=csi, time_s=time_s, rssi_dbm=None)


class ClipStore:
    """`clips/` holds the latest clips up to `limit_mb`. A label moves one to `feedback/<site>/<label>/`."""

    def __init__(self, directory: StateDirectory, site: str, limit_mb: float) -> None:
        self._directory, self._limit_bytes = directory, limit_mb * 1e6
        self._unlabeled_directory = directory.path / CLIPS_NAME
        self._feedback_directory = directory.path / FEEDBACK_NAME / site
        paths = self._unlabeled_directory.glob("*.npz")
        self._size_bytes_by_id = {
            int(path.stem): path.stat().st_size for path in paths if path.stem.isdecimal()
        }
        self._pending_ids: set[int] = set()
        self._expired_id = 0
        # One worker keeps disk access off the sensing thread, and serializes saving and labeling.
        self._worker = ThreadPoolExecutor(1, "wavesight-clips")

    def save_clip(self, clip: Recording | None, event_id: int) -> bool:
        """Queue a clip for writing unless the disk is nearly full; return whether it was queued."""
        has_space = self._limit_bytes and self._directory.free_bytes > 4 * RESERVE_BYTES + _MAX_CLIP_BYTES
        if not (has_space and clip and len(self._pending_ids) < _MAX_PENDING_COUNT):
            return False
        self._pending_ids.add(event_id)
        self._worker.submit(self._write_clip, clip, event_id)
        return True

    def has_clip(self, event_id: int) -> bool:
        """Return whether the event's clip is stored or queued."""
        return event_id in self._pending_ids or self._find_clip(event_id) is not None

    def set_label(self, event_id: int, label: str | None) -> Recording:
        """Move a clip to the directory of `label`, or for None back to the unlabeled clips; return it."""
        if label is not None and label not in SOURCE_LABELS:
            raise InputError(f"label must be one of {', '.join(SOURCE_LABELS)}, got {label!r}")
        return self._worker.submit(self._move_clip, event_id, label).result()

    def delete_expired(self, expired_id: int) -> None:
        """Delete the unlabeled clips of events up to `expired_id`."""
        if expired_id != self._expired_id:
            self._expired_id = expired_id
            self._worker.submit(self._enforce_limits)

    def close(self) -> None:
        self._worker.shutdown()

    def _find_clip(self, event_id: int) -> Path | None:
        directories = [self._feedback_directory / label for label in SOURCE_LABELS]
        directories.append(self._unlabeled_directory)
        return next(filter(Path.is_file, (path / f"{event_id:d}.npz" for path in directories)), None)

    def _write_clip(self, clip: Recording, event_id: int) -> None:
        path = self._unlabeled_directory / f"{event_id:d}.npz"
        try:
            create_private_directory(path.parent)
            write(clip, path)
            restrict_permissions(path)
            self._size_bytes_by_id[event_id] = path.stat().st_size
            self._enforce_limits()
        except Exception:  # Nobody reads this future.
            logger.exception("cannot write %s", path)
        finally:
            self._pending_ids.discard(event_id)

    def _enforce_limits(self) -> None:
        excess_bytes = sum(self._size_bytes_by_id.values()) - self._limit_bytes
        for event_id in sorted(self._size_bytes_by_id):
            if excess_bytes > 0 or event_id <= self._expired_id:
                excess_bytes -= self._size_bytes_by_id.pop(event_id)
                try:
                    (self._unlabeled_directory / f"{event_id:d}.npz").unlink(missing_ok=True)
                except OSError:
                    logger.exception("cannot delete the clip of event %d", event_id)

    def _move_clip(self, event_id: int, label: str | None) -> Recording:
        source = self._find_clip(event_id)
        if source is None:
            raise InputError("that motion's packets are no longer stored; raise history.clips_mb")
        [clip] = read(source)
        target = (self._feedback_directory / label if label else self._unlabeled_directory) / source.name
        create_private_directory(target.parent)
        sync_file(source.replace(target))
        self._size_bytes_by_id.pop(event_id, None)
        if label is None:
            self._size_bytes_by_id[event_id] = target.stat().st_size
        if source.parent != self._unlabeled_directory and not any(source.parent.iterdir()):
            source.parent.rmdir()
        return clip
