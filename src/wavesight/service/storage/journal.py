"""The event journal: each event is stored, then queued for delivery, then passed to the listeners."""

import logging
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, Protocol, cast

from wavesight.service.config.history import HistorySettings
from wavesight.service.events import LiveEvent, is_alert
from wavesight.service.storage import database
from wavesight.service.storage.database import HistoryDatabase, WriteOperation
from wavesight.service.storage.event_ids import EventIdAllocator
from wavesight.service.storage.state_directory import EVENT_ID_NAME, HISTORY_NAME, StateDirectory

logger = logging.getLogger(__name__)

MAX_PENDING_OPERATIONS = 50_000
_RETRY_INTERVAL_S = 1.0
_PRUNE_INTERVAL_S = 600.0


class OutboxQueue(Protocol):
    """A delivery queue whose undelivered events the journal stores under `channel`."""

    channel: str
    is_restored: bool
    accepts: Callable[[LiveEvent], bool]
    on_dequeue: Callable[[LiveEvent], None]

    def enqueue_event(self, event: LiveEvent) -> None: ...

    def restore_events(self, events: list[LiveEvent]) -> None: ...


class Journal:
    """Stores and distributes events. While the disk fails they are buffered in memory and still delivered.

    Retention counts the monitor's run time on the monotonic clock. After a restart, a step of the system
    clock cannot be told from downtime, so neither ages an event.

    Attributes
    ----------
    revision
        Changes whenever the stored history does.
    expired_id
        Events and clips with ids up to this one are older than `keep_days`.
    problem
        The cause of the current storage failure, or None.
    """

    def __init__(
        self, directory: StateDirectory, settings: HistorySettings, clock: Callable[[], float]
    ) -> None:
        self._directory, self._settings, self._clock = directory, settings, clock
        self._path = directory.path / HISTORY_NAME
        self._lock = threading.RLock()
        self._database: HistoryDatabase | None = None
        self._ids = EventIdAllocator(directory.path / EVENT_ID_NAME)
        self._pending: deque[WriteOperation] = deque(maxlen=MAX_PENDING_OPERATIONS)
        self._queues: list[OutboxQueue] = []
        self._retry_at_s = self._prune_at_s = -math.inf
        self._run_time_stored_at_s = time.monotonic()
        self._problem_reported = False
        self.listeners: list[Callable[[LiveEvent], None]] = []
        self.problem: str | None = None
        self.expired_id = 0
        self.revision = int(time.time() * 1e6)
        self._flush_pending()

    def add_outbox(self, queue: OutboxQueue) -> None:
        """Deliver events through `queue`, starting with those that the previous run left undelivered."""

        def delete_entry(event: LiveEvent) -> None:
            # Synced, or a power cut would repeat this alert after later ones.
            self._write_operation(database.delete_outbox_entry(queue.channel, event["id"]), is_alert(event))

        with self._lock:
            self._queues.append(queue)
            queue.on_dequeue = delete_entry
            self._restore_outboxes()

    def emit(
        self,
        event_type: str,
        link: str | None = None,
        /,
        save_clip: Callable[[int], bool] | None = None,
        **details: Any,
    ) -> None:
        """Store and distribute an event. `save_clip` receives its id and returns its `clip` field."""
        with self._lock:
            event_id = self._ids.allocate_id()
            if save_clip:
                details["clip"] = save_clip(event_id)
            fields = {"type": event_type, "link": link, "time": round(self._clock(), 3)}
            event = cast(LiveEvent, fields | details | {"id": event_id})
            queues = [queue for queue in self._queues if queue.accepts(event)]
            self._pending.append(database.insert_event(event))
            self._pending.extend(database.insert_outbox_entry(queue.channel, event_id) for queue in queues)
            self._flush_pending(sync=is_alert(event))
            for queue in queues:
                queue.enqueue_event(event)
            for listener in self.listeners:
                listener(event)

    def set_label(self, event_id: int, label: str | None) -> None:
        """Store the user's label of an event; None removes it."""
        self._write_operation(database.update_event_label(event_id, label), sync=False)

    def read_latest(
        self, count: int, types: Sequence[str] = (), before_id: int | None = None
    ) -> list[LiveEvent]:
        """Return stored events, newest first. A separate connection keeps readers from blocking `emit`."""
        with closing(HistoryDatabase(self._path, read_only=True)) as reader:
            return list(reader.select_events(types=types, before_id=before_id, newest_count=count))

    def run_periodic_tasks(self, other_error: OSError | None = None) -> None:
        """Retry writes, apply retention, and report when storage (or `other_error`) fails or recovers."""
        with self._lock:
            if other_error:
                self._directory.release_reserve()
                self.problem = self.problem or other_error.strerror
            if self.problem and not self._problem_reported:
                self._problem_reported = True
                self.emit("storage_failing", reason=self.problem)
            elif self.problem and time.monotonic() >= self._retry_at_s:
                self._flush_pending()
                self._retry_at_s = time.monotonic() + _RETRY_INTERVAL_S
                if not self._pending and not other_error and self._directory.allocate_reserve():
                    self.problem, self._problem_reported = None, False
                    self.emit("storage_ok")
            if time.monotonic() >= self._prune_at_s:
                self._apply_retention()

    def close(self) -> None:
        with self._lock:
            self._retry_at_s = -math.inf
            self._flush_pending(sync=True)
            self._apply_retention()
            self._close_database()
            self._retry_at_s = math.inf

    def _write_operation(self, operation: WriteOperation, sync: bool) -> None:
        with self._lock:
            self._pending.append(operation)
            self._flush_pending(sync=sync)

    def _apply_retention(self) -> None:
        if self._database is None:
            return
        elapsed_s = int(time.monotonic() - self._run_time_stored_at_s)
        self._run_time_stored_at_s += elapsed_s
        self._prune_at_s = time.monotonic() + _PRUNE_INTERVAL_S
        try:
            retention_s = self._settings.keep_days * 86400
            self.expired_id = self._database.add_run_time(elapsed_s, self._ids.last_id, retention_s)
            deleted_count = self._database.delete_old_events(self.expired_id, self._settings.max_events)
            if deleted_count >= database.DELETE_BATCH_SIZE:
                self._prune_at_s = time.monotonic() + _RETRY_INTERVAL_S
        except sqlite3.Error:  # The next write reports a failing disk.
            logger.exception("cannot delete old events from %s", self._path)

    def _flush_pending(self, *, sync: bool = False) -> None:
        if self._database is None and time.monotonic() < self._retry_at_s:
            return
        for _ in range(2):  # The second attempt has the reserve's space, or a new file.
            try:
                self._open_database().apply_operations(self._pending, sync=sync)
                self.revision += bool(self._pending)
                self._pending.clear()
                return
            except (sqlite3.Error, OSError) as error:
                if not self.problem:
                    logger.exception("cannot write to %s", self._path)
                    self.problem = str(error)
                self._close_database()
                self._directory.release_reserve()
                if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
                    self._rename_damaged_database()
        self._retry_at_s = time.monotonic() + _RETRY_INTERVAL_S

    def _open_database(self) -> HistoryDatabase:
        if self._database is None:
            self._database = HistoryDatabase(self._path)
            self._ids.last_id = max(self._ids.last_id, self._database.get_last_id())
            self._restore_outboxes()
        return self._database

    def _close_database(self) -> None:
        if self._database:
            self._database.close()
        self._database = None

    def _restore_outboxes(self) -> None:
        for queue in self._queues:
            if not queue.is_restored:
                try:  # Reading works even while writes fail, so old alerts still precede new ones.
                    with closing(HistoryDatabase(self._path, read_only=True)) as reader:
                        queue.restore_events(reader.read_outbox(queue.channel))
                except sqlite3.Error:
                    logger.exception("cannot read the outbox of %s", queue.channel)

    def _rename_damaged_database(self) -> None:
        prefix = f"damaged-{self._ids.allocate_id()}-"  # Unique, unlike the time.
        self.problem = f"the history was damaged and was renamed to {prefix}{HISTORY_NAME}"
        for path in list(self._path.parent.glob(f"{HISTORY_NAME}*")):
            try:
                path.rename(path.with_name(prefix + path.name))
            except OSError:
                logger.exception("cannot rename %s", path)
