"""Event ids that increase across restarts and steps of the system clock."""

import logging
import time
from pathlib import Path

from wavesight.core.errors import InputError
from wavesight.service.storage.state_directory import SlotFile

logger = logging.getLogger(__name__)

_LEASE_MS = 3_600_000


class EventIdAllocator:
    """Allocates ids that follow Unix time in milliseconds but never decrease.

    An upper bound of the ids is stored ahead of their use, at most once an hour. It preserves their order
    when the clock restarts in the past and the history is unreadable, damaged or restored from a backup.
    """

    def __init__(self, path: Path) -> None:
        self._file: SlotFile | None = None
        try:
            try:
                self._file = SlotFile(path)
            except InputError:
                logger.warning("%s is unreadable and is replaced", path)
                path.unlink()
                self._file = SlotFile(path)
        except OSError:
            logger.exception("cannot open %s; event ids continue from the history", path)
        self.last_id: int = self._file.loaded.get("max_id", 0) if self._file else 0
        self._max_id = self.last_id

    def allocate_id(self) -> int:
        """Return an id above all earlier ones."""
        self.last_id = max(self.last_id + 1, int(time.time() * 1000))
        if self._file and self.last_id > self._max_id:
            self._max_id = self.last_id + _LEASE_MS
            try:
                self._file.save({"max_id": self._max_id})
            except OSError:
                logger.exception("cannot write %s", self._file.path)
        return self.last_id
